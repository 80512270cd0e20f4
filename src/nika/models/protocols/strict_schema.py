"""Converts a schema to the subset that OpenAI and Anthropic can enforce."""

from typing import Any

from nika.models.protocols.tool_schema import describe_constraints

_SUPPORTED_KEYWORDS = {"type", "enum", "const", "description", "title", "required"}
_IGNORED_KEYWORDS = {"$schema", "$id", "$comment", "additionalProperties"}
# The decoder cannot enforce these, so they go into the description. The engine validates them afterwards.
_DESCRIBED_KEYWORDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"),
    *("format", "minItems", "maxItems", "uniqueItems", "default", "examples"),
}


class _UnsupportedSchemaError(Exception):
    """The schema cannot be expressed in the strict subset."""


def build_strict_schema(schema: dict[str, Any], *, all_required: bool) -> dict[str, Any] | None:
    """Return `schema` with its objects closed, or None if the subset would exclude a value that the author allows.

    With `all_required`, as OpenAI requires, an object with an optional property is unsupported.
    """
    try:
        return _convert_schema(schema, all_required)
    except _UnsupportedSchemaError:
        return None


def _convert_schema(schema: Any, all_required: bool) -> dict[str, Any]:
    if not isinstance(schema, dict) or not schema.keys() & {"type", "anyOf"}:
        raise _UnsupportedSchemaError
    result: dict[str, Any] = {}
    described = {}
    for key, value in schema.items():
        if key in _SUPPORTED_KEYWORDS:
            result[key] = value
        elif key in _DESCRIBED_KEYWORDS:
            described[key] = value
        elif key == "properties":
            result[key] = {name: _convert_schema(child, all_required) for name, child in value.items()}
        elif key == "items":
            result[key] = _convert_schema(value, all_required)
        elif key == "anyOf":
            result[key] = [_convert_schema(child, all_required) for child in value]
        elif key not in _IGNORED_KEYWORDS:
            raise _UnsupportedSchemaError
    types = schema.get("type", ())  # one name, or a list of them
    if "array" in types and "items" not in schema:
        raise _UnsupportedSchemaError
    if "object" in types:
        declared, required = set(schema.get("properties", ())), set(schema.get("required", ()))
        allows_extra_keys = schema.get("additionalProperties", False) is not False
        if not declared or allows_extra_keys or required - declared or (all_required and declared - required):
            raise _UnsupportedSchemaError
        result["additionalProperties"] = False
    return describe_constraints(result, described)
