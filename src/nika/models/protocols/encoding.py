"""The parts of a request that every protocol writes in the same way."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from nika.language.values import to_json
from nika.models.messages import Image, Message, Request, ToolDefinition

_MAX_ALIAS_LENGTH = 64
_HASH_LENGTH = 10
# Names that stay distinct when `:` and `/` become `_`.
_UNAMBIGUOUS_NAME = r"(?a)nika:[\w-]+|mcp:[A-Za-z0-9-]+/[\w-]+|(?!nika_|mcp_)[A-Za-z][\w-]*"


@lru_cache(maxsize=4096)
def get_tool_alias(name: str) -> str:
    """Return a tool's name in a form that providers accept. It depends on `name` alone, so every turn agrees."""
    alias = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    if len(alias) <= _MAX_ALIAS_LENGTH and re.fullmatch(_UNAMBIGUOUS_NAME, name):
        return alias
    from hashlib import sha256

    prefix = re.sub(r"^[^A-Za-z]+", "", alias[-(_MAX_ALIAS_LENGTH - _HASH_LENGTH - 1) :]) or "tool"
    return f"{prefix}_{sha256(name.encode()).hexdigest()[:_HASH_LENGTH]}"


def encode_cached[Item: (Message, ToolDefinition)](items: Sequence[Item], convert: Callable[[Item], Any]) -> list[Raw]:
    """Return the JSON of `convert(item)` for each item, computed once per item."""
    return [
        item.encoded.get(convert) or item.encoded.setdefault(convert, Raw(to_json(convert(item)))) for item in items
    ]


def unwrap_array(array: Raw) -> Raw:
    """Return the items of the JSON `array` without its brackets, to be spliced into another array."""
    return Raw(memoryview(array)[1:-1])


def format_image_url(image: Image) -> str:
    """Return the URL of `image`: its own, or one that holds its data."""
    return image.url or f"data:{image.media_type};base64,{image.base64}"


def format_pdf_file(pdf: Image) -> dict[str, str]:
    """Return the fields with which both of OpenAI's protocols take a PDF."""
    return {"filename": "document.pdf", "file_data": format_image_url(pdf)}


def build_function_tool(tool: ToolDefinition) -> dict[str, Any]:
    """Return `tool` as the OpenAI and Ollama protocols declare it."""
    from nika.models.protocols.tool_schema import build_portable_schema

    return _declare_function(tool, build_portable_schema(tool.parameters))


def build_gemini_function_tool(tool: ToolDefinition) -> dict[str, Any]:
    """Return `tool` as the OpenAI protocol declares it, with a schema that Gemini accepts."""
    from nika.models.protocols.tool_schema import build_gemini_schema

    return _declare_function(tool, build_gemini_schema(tool.parameters))


def _declare_function(tool: ToolDefinition, parameters: dict[str, Any]) -> dict[str, Any]:
    function = {"name": get_tool_alias(tool.name), "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def add_schema_instruction(request: Request) -> tuple[Message, ...]:
    """Return the messages with the schema appended to the first, for a server that would not show it to the model."""
    first, *rest = request.messages
    text = f"{first.text}\n\nAnswer with only JSON that fits this schema: {to_json(request.schema).decode()}"
    return (replace(first, text=text), *rest)
