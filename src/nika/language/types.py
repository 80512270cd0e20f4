"""The language's types: subtyping, checking a value against a type, and conversion to JSON Schema."""

import math
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from nika.language.patterns import compile_pattern
from nika.language.value_types import describe_value_type
from nika.language.values import Bytes

type Type = Scalar | Enum | Array | Map | Object | Union | Unknown


class Scalar(Struct, frozen=True):
    """A primitive type. `minimum` and `maximum` are inclusive bounds on a number's value or a string's length."""

    name: str
    minimum: float = -math.inf
    maximum: float = math.inf
    pattern: str | None = None


class Enum(Struct, frozen=True):
    """One of a fixed set of strings."""

    members: tuple[str, ...]


class Array(Struct, frozen=True):
    """A list whose items have one type."""

    item: Type


class Map(Struct, frozen=True):
    """An object with arbitrary keys, whose values have one type."""

    item: Type


class Object(Struct, frozen=True):
    """An object with declared fields. With `additional`, it may have others too."""

    fields: dict[str, Type]
    optional: frozenset[str] = frozenset()
    additional: bool = False


class Union(Struct, frozen=True):
    """Any of two or more types. No member is a union, or a subtype of another member."""

    members: tuple[Type, ...]


class Unknown(Struct, frozen=True):
    """The type of a value about which nothing is known. It cannot be written in a file."""


UNKNOWN = Unknown()
NULL, BOOL, INTEGER, NUMBER, STRING, BYTES = map(Scalar, ("null", "bool", "integer", "number", "string", "bytes"))

_DURATION_COMPONENT = r"[0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h)"
PRIMITIVE_SCHEMAS: dict[str, dict[str, str]] = {
    "null": {"type": "null"},
    "bool": {"type": "boolean"},
    "integer": {"type": "integer"},
    "number": {"type": "number"},
    "string": {"type": "string"},
    "bytes": {"type": "string", "contentEncoding": "base64"},
    "uri": {"type": "string", "format": "uri"},
    "path": {"type": "string"},
    "duration": {"type": "string", "pattern": f"^{_DURATION_COMPONENT}({_DURATION_COMPONENT})*$"},
    "timestamp": {"type": "string", "format": "date-time"},
}
_SUPERTYPES = {"integer": "number", "uri": "string", "path": "string", "duration": "string", "timestamp": "string"}
_STRING_FORMATS = {
    "bytes": r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:\S*",
    "duration": f"(?:{_DURATION_COMPONENT})+",
    "timestamp": r"(?a)\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)",
}
_MAX_DESCRIBED_MEMBERS = 20


def get_union_members(type_: Type) -> tuple[Type, ...]:
    """Return the members of a union, or any other type by itself."""
    return type_.members if isinstance(type_, Union) else (type_,)


def can_hold_string(type_: Type) -> bool:
    """Return whether some string could be a value of `type_`."""
    return any(is_assignable(member, STRING) for member in get_union_members(type_))


def build_union(types: list[Type]) -> Type:
    """Return the narrowest type to which each of `types` is assignable."""
    members: list[Type] = []
    for candidate in (member for type_ in types for member in get_union_members(type_)):
        if isinstance(candidate, Unknown):
            return UNKNOWN
        if not any(is_assignable(candidate, member) for member in members):
            members = [*(member for member in members if not is_assignable(member, candidate)), candidate]
    return members[0] if len(members) == 1 else Union(tuple(members))


def is_assignable(source: Type, target: Type) -> bool:
    """Return whether every value of `source` is a value of `target`. `Unknown` is assignable in both directions."""
    match source, target:
        case (Unknown(), _) | (_, Unknown()):
            return True
        case Union(members), _:
            return all(is_assignable(member, target) for member in members)
        case Enum(values), Enum(allowed_values):
            return set(values) <= set(allowed_values)
        case Enum(values), _:
            return all(find_type_mismatch(value, target) is None for value in values)
        case _, Union(members):
            return any(is_assignable(source, member) for member in members)
        case Scalar() as source_scalar, Scalar() as target_scalar:
            return _is_scalar_assignable(source_scalar, target_scalar)
        case (Array(source_item), Array(target_item)) | (Map(source_item), Map(target_item)):
            return is_assignable(source_item, target_item)
        case Object(fields, _, additional), Map(item):
            return (not additional or item == UNKNOWN) and all(is_assignable(field, item) for field in fields.values())
        case Map(Unknown()), Object():
            return True
        case Object() as source_object, Object() as target_object:
            return _is_object_assignable(source_object, target_object)
    return False


def _is_scalar_assignable(source: Scalar, target: Scalar) -> bool:
    return (
        target.name in (source.name, _SUPERTYPES.get(source.name))
        and target.minimum <= source.minimum
        and source.maximum <= target.maximum
        and target.pattern in (None, source.pattern)
    )


def _is_object_assignable(source: Object, target: Object) -> bool:
    if not target.additional and (source.additional or not source.fields.keys() <= target.fields.keys()):
        return False
    for name, target_field in target.fields.items():
        is_required = name not in target.optional
        if name not in source.fields:
            if source.additional or is_required:
                return False
        elif (is_required and name in source.optional) or not is_assignable(source.fields[name], target_field):
            return False
    return True


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is a JSON number. A boolean is not one."""
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_primitive_instance(value: Any, type_name: str) -> bool:
    if type_name == "null":
        return value is None
    if type_name == "bool":
        return isinstance(value, bool)
    if type_name in ("number", "integer"):
        return is_finite_number(value) and (type_name == "number" or value == int(value))
    if not isinstance(value, str):
        return type_name == "bytes" and isinstance(value, Bytes)
    if type_name in _STRING_FORMATS and not re.fullmatch(_STRING_FORMATS[type_name], value):
        return False
    return type_name != "timestamp" or _is_valid_datetime(value)


def _is_valid_datetime(timestamp: str) -> bool:
    from datetime import datetime

    try:
        datetime.fromisoformat(timestamp.upper())
    except ValueError:
        return False
    return True


def _is_scalar_instance(value: Any, scalar: Scalar) -> bool:
    if not _is_primitive_instance(value, scalar.name):
        return False
    if scalar.name == "string":
        if scalar.pattern is not None and not compile_pattern(scalar.pattern).search(value.encode(errors="replace")):
            return False
        return scalar.minimum <= len(value) <= scalar.maximum
    return not is_finite_number(value) or scalar.minimum <= value <= scalar.maximum


def find_type_mismatch(value: Any, type_: Type, path: str = "") -> str | None:
    """Describe the first way in which `value` does not match `type_`, or return None.

    `path` is the location of `value` in the outermost value, such as `.rows[1]`, and prefixes the description.
    """
    if mismatch := _find_shallow_mismatch(value, type_):
        return f"at `{path}`: {mismatch}" if path else mismatch
    for element, element_type, element_path in _iter_typed_elements(value, type_, path):
        if mismatch := find_type_mismatch(element, element_type, element_path):
            return mismatch
    return None


def _find_shallow_mismatch(value: Any, type_: Type) -> str | None:
    """Check `value` itself, but not the elements of an array, map or object."""
    match type_:
        case Unknown():
            is_match = True
        case Scalar():
            is_match = _is_scalar_instance(value, type_)
        case Enum(members):
            is_match = isinstance(value, str) and value in members
        case Union(members):
            is_match = any(find_type_mismatch(value, member) is None for member in members)
        case Array():
            is_match = isinstance(value, list | tuple)
        case Object() if isinstance(value, dict):
            return _find_key_mismatch(value, type_)
        case Map() | Object():
            is_match = isinstance(value, dict)
    return None if is_match else f"expected {describe_type(type_)}, got {_describe_value(value)}"


def _iter_typed_elements(value: Any, type_: Type, path: str) -> Iterator[tuple[Any, Type, str]]:
    match type_:
        case Array(item):
            yield from ((element, item, f"{path}[{index}]") for index, element in enumerate(value))
        case Map(item):
            yield from ((element, item, f"{path}.{key}") for key, element in value.items())
        case Object(fields):
            yield from ((element, fields[key], f"{path}.{key}") for key, element in value.items() if key in fields)


def _find_key_mismatch(value: dict[str, Any], type_: Object) -> str | None:
    if missing := [name for name in type_.fields if name not in value and name not in type_.optional]:
        return f"the field `{missing[0]}` is missing"
    if not type_.additional and (undeclared := [name for name in value if name not in type_.fields]):
        return f"the field `{undeclared[0]}` is not declared"
    return None


def _describe_value(value: Any) -> str:
    """Never quote a string: it could be a secret, which redaction would miss if the message were truncated."""
    if isinstance(value, str):
        return f"a string of {len(value)} character(s)"
    return str(value).lower() if isinstance(value, int | float) else describe_value_type(value)


def _get_constraints(scalar: Scalar, minimum_key: str, maximum_key: str) -> dict[str, Any]:
    constraints = {minimum_key: scalar.minimum, maximum_key: scalar.maximum, "pattern": scalar.pattern}
    return {key: value for key, value in constraints.items() if value not in (None, math.inf, -math.inf)}


def describe_type(type_: Type) -> str:
    """Return a short description of `type_` for an error message."""
    match type_:
        case Unknown():
            return "anything"
        case Scalar(name):
            keys = ("min_len", "max_len") if name == "string" else ("min", "max")
            constraints = ", ".join(f"{key} {value}" for key, value in _get_constraints(type_, *keys).items())
            return f"{name} ({constraints})" if constraints else name
        case Enum(values):
            ellipsis = ", ..." if len(values) > _MAX_DESCRIBED_MEMBERS else ""
            return f"one of {', '.join(values[:_MAX_DESCRIBED_MEMBERS])}{ellipsis}"
        case Array(item):
            return "array" if item == UNKNOWN else f"array of {describe_type(item)}"
        case Map(item):
            return "object" if item == UNKNOWN else f"map of {describe_type(item)}"
        case Object(fields):
            return f"object {{{', '.join(fields)}}}"
        case Union(members):
            return " or ".join(map(describe_type, members))


def to_json_schema(type_: Type) -> dict[str, Any]:
    """Return a JSON Schema that accepts the same values as `type_`."""
    match type_:
        case Unknown():
            return {}
        case Scalar("string"):
            return {"type": "string", **_get_constraints(type_, "minLength", "maxLength")}
        case Scalar(name):
            return {**PRIMITIVE_SCHEMAS[name], **_get_constraints(type_, "minimum", "maximum")}
        case Enum(values):
            return {"type": "string", "enum": list(values)}
        case Array(item):
            return {"type": "array", "items": to_json_schema(item)}
        case Map(item):
            return {"type": "object", "additionalProperties": to_json_schema(item)}
        case Object(fields, optional, additional):
            return {
                "type": "object",
                "properties": {name: to_json_schema(field) for name, field in fields.items()},
                "required": [name for name in fields if name not in optional],
                **({} if additional else {"additionalProperties": False}),
            }
        case Union(members):
            return {"anyOf": [to_json_schema(member) for member in members]}
