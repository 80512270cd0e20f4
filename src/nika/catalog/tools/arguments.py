"""Validates a call's arguments against its tool's declaration, before the run and during it.

Declarations use a subset of JSON Schema: type, enum, properties, required, additionalProperties, items, and the bounds
on numbers, strings and arrays. A tool's `rules` run only on arguments that match the schema, so they can rely on types.
"""

from typing import Any

from nika.catalog.formatting import format_suggestion
from nika.catalog.tools.declaration import INVALID_ARGUMENT_CODE, UNKNOWN_VALUE, Args, ArgumentError, Tool

KeyPath = tuple[str | int, ...]

_JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    tuple: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_DESCRIPTIONS = {
    "string": "a string",
    "boolean": "a boolean",
    "integer": "an integer",
    "number": "a number",
    "array": "a list",
    "object": "an object",
    "null": "null",
    "bytes": "binary data",
}
_SIZE_KEYWORDS = {
    "string": ("minLength", "maxLength", "character"),
    "array": ("minItems", "maxItems", "item"),
    "object": ("minProperties", "maxProperties", "key"),
}


def validate_arguments(tool: Tool, args: Args) -> list[ArgumentError]:
    """Return every error in `args`, which may contain UNKNOWN_VALUE at any depth."""
    if not isinstance(args, dict):
        return [
            ArgumentError(
                INVALID_ARGUMENT_CODE, f"the arguments of {tool.name} must be an object, not {_describe_value(args)}"
            )
        ]
    errors: list[ArgumentError] = []
    _validate_properties(tool, tool.parameters, args, (), errors)
    if not errors:
        errors.extend(tool.find_argument_errors(args))
    return errors


def _describe_value(value: object) -> str:
    if isinstance(value, str):
        return f'the string "{value}"' if len(value) <= 40 else "a long string"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return _TYPE_DESCRIPTIONS[_JSON_TYPES.get(type(value), "bytes")]


def _format_key_path(key_path: KeyPath) -> str:
    return "`" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in key_path)[1:] + "`"


def _build_error(code: str, message: str, key_path: KeyPath) -> ArgumentError:
    return ArgumentError(code, message, str(key_path[0]), key_path[1:]) if key_path else ArgumentError(code, message)


def _validate_properties(
    tool: Tool, schema: dict[str, Any], value: dict[str, Any], key_path: KeyPath, errors: list[ArgumentError]
) -> None:
    properties, additional_schema = schema.get("properties", {}), schema.get("additionalProperties", True)
    if not properties and additional_schema is True:
        return
    suggestions = ""
    missing = [key for key in schema.get("required", ()) if key not in value]
    for key, item in value.items():
        property_schema = properties.get(key, additional_schema)
        if property_schema is False:
            advice = format_suggestion(str(key), properties.keys() - value.keys())
            if not advice and len(missing) == 1 and len(value.keys() - properties.keys()) == 1:
                advice = f" Did you mean `{missing[0]}`?"
            suggestions += advice
            advice = advice or f" It takes {', '.join(properties) or 'none'}."
            owner = f"{_format_key_path(key_path)} has no key" if key_path else f"{tool.name} has no argument"
            errors.append(_build_error(INVALID_ARGUMENT_CODE, f"{owner} `{key}`.{advice}", (*key_path, key)))
        elif property_schema is not True:
            _validate_value(tool, property_schema, item, (*key_path, key), errors)
    for key in missing:
        if f"`{key}`" not in suggestions:  # a misspelled key is one error, not two
            errors.append(
                _build_error(
                    INVALID_ARGUMENT_CODE,
                    f"{_format_key_path(key_path) if key_path else tool.name} needs `{key}`",
                    key_path,
                )
            )


def _validate_value(
    tool: Tool, schema: dict[str, Any], value: Any, key_path: KeyPath, errors: list[ArgumentError]
) -> None:
    if value is UNKNOWN_VALUE:
        return
    json_type = _JSON_TYPES.get(type(value), "bytes")
    if requirement := _find_violation(schema, value, json_type):
        code = tool.codes_by_argument.get(str(key_path[0]), tool.invalid_argument_code)
        errors.append(_build_error(code, f"{_format_key_path(key_path)} must {requirement}", key_path))
    elif json_type == "object":
        _validate_properties(tool, schema, value, key_path, errors)
    elif json_type == "array" and "items" in schema:
        for index, item in enumerate(value):
            _validate_value(tool, schema["items"], item, (*key_path, index), errors)


def _find_violation(schema: dict[str, Any], value: Any, json_type: str) -> str | None:
    """Return the requirement that `value` violates, ignoring its children, or None."""
    if "enum" in schema:
        if value in schema["enum"]:
            return None
        choices = [str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in schema["enum"]]
        advice = (
            format_suggestion(value.lower(), choices) or format_suggestion(value.upper(), choices)
            if json_type == "string"
            else ""
        )
        return f"be one of {', '.join(choices)}; not {_describe_value(value)}.{advice}"
    expected_type = schema.get("type", json_type)
    if expected_type != json_type:
        expected_types = [expected_type] if isinstance(expected_type, str) else expected_type
        if json_type not in expected_types and not (json_type == "integer" and "number" in expected_types):
            return (
                f"be {' or '.join(_TYPE_DESCRIPTIONS[name] for name in expected_types)}, not {_describe_value(value)}"
            )
    if json_type in _SIZE_KEYWORDS:
        min_keyword, max_keyword, unit = _SIZE_KEYWORDS[json_type]
        if len(value) < schema.get(min_keyword, 0):
            return f"have at least {schema[min_keyword]} {unit}s" if schema[min_keyword] > 1 else "not be empty"
        if max_keyword in schema and len(value) > schema[max_keyword]:
            return f"have at most {schema[max_keyword]} {unit}{'s' * (schema[max_keyword] > 1)}, not {len(value)}"
    elif json_type in ("integer", "number"):
        if value < schema.get("minimum", value):
            return f"be at least {schema['minimum']}, not {value}"
        if value > schema.get("maximum", value):
            return f"be at most {schema['maximum']}, not {value}"
    return None
