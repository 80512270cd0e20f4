"""JSON Schema validation. A schema never causes a network request, and its patterns run in linear time."""

from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from nika.catalog.formatting import format_suggestion
from nika.language.values import to_json, to_plain

MAX_VIOLATIONS = 20
_MAX_MESSAGE_LENGTH = 600
_TYPE_NAMES = ("string", "number", "integer", "boolean", "array", "object", "null")
_TYPE_SYNONYMS = {"text": "string", "float": "number", "list": "array", "dict": "object", "map": "object"}


@lru_cache(maxsize=512)
def _compile_validator(schema_json: bytes) -> Any:
    import jsonschema_rs

    schema = msgspec.json.decode(schema_json)
    return jsonschema_rs.validator_for(
        schema, offline=True, validate_formats=True, pattern_options=jsonschema_rs.RegexOptions()
    )


def _format_instance_path(error: Any) -> str:
    return "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in error.instance_path)


def _format_violation(error: Any) -> str:
    path, message = _format_instance_path(error), str(error.message)
    if len(message) > _MAX_MESSAGE_LENGTH:  # it quotes the value, and redaction would miss a truncated secret
        message = f"the value does not meet the schema's `{error.kind.name}`"
    return f"at `{path}`: {message}" if path else message


def find_schema_error(schema: Any) -> str | None:
    """Return why `schema` is not a usable JSON Schema, or None."""
    import jsonschema_rs

    if not isinstance(schema, dict | bool):
        return "a schema is a mapping"
    try:
        _compile_validator(to_json(schema))
    except jsonschema_rs.ValidationError as error:
        return _describe_schema_error(error)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error)
    return None


def _describe_schema_error(error: Any) -> str:
    if error.kind.name == "$ref":
        return f"{error.message.rstrip('.')}. Nothing is fetched: a `$ref` must point inside the schema"
    if list(error.instance_path)[-1:] == ["type"] and not isinstance(error.instance, dict):
        type_name = str(error.instance).strip().lower()
        advice = format_suggestion(_TYPE_SYNONYMS.get(type_name, type_name), _TYPE_NAMES)
        advice = advice or f" The types are {', '.join(_TYPE_NAMES)}"
        return f"at `{_format_instance_path(error)}`: {to_json(error.instance).decode()[:60]} is not a type.{advice}"
    advice = ". Lookaround and backreferences are not supported" if '"regex"' in error.message else ""
    return _format_violation(error) + advice


def find_schema_error_path(schema: Any) -> tuple[str | int, ...]:
    """Return the key path of the error in `schema`; empty if there is no error, or its location is unknown."""
    try:
        _compile_validator(to_json(schema))
    except Exception as error:
        return tuple(getattr(error, "instance_path", ()))
    return ()


def find_violations(value: Any, schema: Any) -> list[str]:
    """Return up to `MAX_VIOLATIONS` messages that say how `value` violates `schema`, which must be valid."""
    validator, instance = _compile_validator(to_json(schema)), to_plain(value)
    try:
        if validator.is_valid(instance):
            return []
        return [_format_violation(error) for error in islice(validator.iter_errors(instance), MAX_VIOLATIONS)]
    except ValueError as error:  # the value is nested too deeply
        return [str(error)]
