"""Converts workflow values to MCP tool arguments, and MCP results to workflow values."""

from binascii import a2b_base64, b2a_base64
from typing import Any

import mcp_types as types
import msgspec

from nika.errors import NikaError
from nika.language.schemas import find_schema_error, find_violations
from nika.language.values import Bytes
from nika.models.messages import ToolDefinition


def validate_arguments(definition: ToolDefinition, args: dict[str, Any]) -> dict[str, Any]:
    """Return `args` as JSON values that match the tool's schema. Raises NIKA-INVOKE-002."""
    properties = definition.parameters.get("properties", {})
    arguments = {
        name: _encode_argument(definition.name, name, value, properties.get(name)) for name, value in args.items()
    }
    # A schema that cannot be used offline is left to the server.
    if find_schema_error(definition.parameters) is None and (
        errors := find_violations(arguments, definition.parameters)
    ):
        parameter_names = ", ".join(f"`{name}`" for name in properties) or "no arguments"
        raise NikaError("NIKA-INVOKE-002", f"`{definition.name}`: {'; '.join(errors)}. It takes {parameter_names}.")
    return arguments


def _encode_argument(tool: str, name: str, value: Any, schema: Any) -> Any:
    accepts_base64 = isinstance(schema, dict) and (
        schema.get("contentEncoding") == "base64" or schema.get("format") == "byte"
    )
    if isinstance(value, Bytes) and accepts_base64:
        return b2a_base64(value.data, newline=False).decode()
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        raise NikaError(
            "NIKA-INVOKE-002",
            f"`{tool}`: `{name}` contains binary data, and the tool does not declare it as base64. "
            "Write the data to a file, and pass the path.",
        ) from None


def convert_result(tool: str, result: types.CallToolResult) -> Any:
    """Return the workflow value of `result`. Raises NIKA-MCP-002 if the tool reported an error."""
    try:
        parts = [_convert_block(block) for block in result.content]
    except ValueError:
        raise NikaError("NIKA-MCP-002", f"`{tool}` returned binary content that is not valid base64.") from None
    texts = [part for part in parts if isinstance(part, str)]
    if result.is_error:
        raise NikaError("NIKA-MCP-002", f"`{tool}` failed: " + ("\n".join(texts) or "it gave no reason."))
    if result.structured_content is not None and not any(isinstance(part, Bytes) for part in parts):
        return result.structured_content
    if len(texts) == len(parts):
        return "\n".join(texts)
    return parts[0] if len(parts) == 1 else parts


def _convert_block(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return Bytes(a2b_base64(block.data))
    if isinstance(block, types.EmbeddedResource):
        resource = block.resource
        return resource.text if isinstance(resource, types.TextResourceContents) else Bytes(a2b_base64(resource.blob))
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)
