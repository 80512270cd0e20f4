"""Parses a type declaration, such as `string` or `{array: {enum: [a, b]}}`."""

import math
from collections.abc import Iterable
from typing import Any

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError
from nika.language.patterns import compile_pattern
from nika.language.types import (
    NULL,
    PRIMITIVE_SCHEMAS,
    Array,
    Enum,
    Map,
    Object,
    Scalar,
    Type,
    build_union,
    is_finite_number,
)
from nika.language.value_types import describe_value_type

MAX_TYPE_DEPTH = 32
MAX_UNION_MEMBERS = 100  # members are compared pairwise

_CONSTRUCTORS = ("array", "map", "object", "union", "enum", "integer", "number", "string")
_ADVICE_BY_NAME = {
    "boolean": "Write `bool`.",
    "float": "Write `number`.",
    "int": "Write `integer`.",
    "str": "Write `string`.",
    "array": "Give its item type: `{ array: string }`.",
    "list": "Write `{ array: string }`.",
    "map": "Give its value type: `{ map: string }`.",
    "object": "Name its fields: `{ object: { title: string } }`.",
    "optional": "`optional` marks a field of an object that may be absent. For null, write `{ union: [T, null] }`.",
    "artifact": "It is reserved, and not implemented.",
    "type": "This looks like JSON Schema. A type is written `string`, `{ array: T }` or `{ object: { field: T } }`.",
}


def parse_type(data: Any, depth: int = 0) -> Type:
    """Parse the YAML `data` of a type. `depth` is its nesting depth in an enclosing type.

    Raises:
        NikaError: NIKA-TYPE-001 for an invalid type; NIKA-TYPE-006 for an invalid `pattern`.
    """
    if depth > MAX_TYPE_DEPTH:
        raise _build_error(f"this type nests more than {MAX_TYPE_DEPTH} levels deep.")
    if data is None:
        return NULL
    if isinstance(data, str):
        if data not in PRIMITIVE_SCHEMAS:
            raise _build_unknown_name_error(data, PRIMITIVE_SCHEMAS)
        return Scalar(data)
    if not isinstance(data, dict):
        actual = describe_value_type(data)
        raise _build_error(f"a type is a name such as `string` or a mapping such as `{{ array: T }}`, not {actual}.")
    constructor = _get_constructor(data)
    argument = data[constructor]
    match constructor:
        case "array":
            return Array(parse_type(argument, depth + 1))
        case "map":
            return Map(parse_type(argument, depth + 1))
        case "object":
            return _parse_object(argument, data.get("additional", False), depth + 1)
        case "union":
            return _parse_union(argument, depth + 1)
        case "enum":
            return _parse_enum(argument)
    return _parse_constrained_scalar(constructor, argument)


def _get_constructor(data: dict[Any, Any]) -> str:
    names = [str(key) for key in data if key != "additional" or "object" not in data]
    for name in names:
        if name not in _CONSTRUCTORS:
            raise _build_unknown_name_error(name, _CONSTRUCTORS)
    if len(names) != 1:
        raise _build_error(f"a type has exactly one of the keys {', '.join(_CONSTRUCTORS)}.")
    return names[0]


def _parse_union(members: Any, depth: int) -> Type:
    if not isinstance(members, list) or not 2 <= len(members) <= MAX_UNION_MEMBERS:
        raise _build_error(f"`union` takes a list of two or more types, and at most {MAX_UNION_MEMBERS}.")
    return build_union([parse_type(member, depth) for member in members])


def _parse_enum(members: Any) -> Enum:
    if not (members and isinstance(members, list) and all(isinstance(member, str) for member in members)):
        raise _build_error("`enum` takes a list of one or more strings. Quote numbers, `true`, `false` and `null`.")
    if len(set(members)) < len(members):
        raise _build_error("`enum` lists a value twice.")
    return Enum(tuple(members))


def _parse_object(declarations: Any, additional: Any, depth: int) -> Object:
    if not isinstance(declarations, dict):
        raise _build_error("`object` takes a mapping from field names to types.")
    if not isinstance(additional, bool):
        raise _build_error("`additional` is `true` or `false`.")
    optional = {
        name: data["optional"] for name, data in declarations.items() if type(data) is dict and [*data] == ["optional"]
    }
    fields = {name: parse_type(optional.get(name, data), depth) for name, data in declarations.items()}
    return Object(fields, frozenset(optional), additional)


def _parse_constrained_scalar(name: str, constraints: Any) -> Scalar:
    is_string = name == "string"
    allowed_keys = ("min_len", "max_len", "pattern") if is_string else ("min", "max")
    minimum_key, maximum_key = allowed_keys[:2]
    if not isinstance(constraints, dict) or not set(constraints) <= set(allowed_keys):
        raise _build_error(f"`{name}` takes a mapping with any of: {', '.join(allowed_keys)}.")
    for key in (minimum_key, maximum_key):
        bound = constraints.get(key, 0)
        if is_string and (type(bound) is not int or bound < 0):
            raise _build_error(f"`{key}` must be a non-negative integer.")
        if not is_finite_number(bound):
            raise _build_error(f"`{key}` must be a number.")
    minimum, maximum = constraints.get(minimum_key, -math.inf), constraints.get(maximum_key, math.inf)
    if minimum > maximum:
        raise _build_error(f"`{minimum_key}` is above `{maximum_key}`, so no value could match.")
    if "pattern" in constraints:
        if not isinstance(constraints["pattern"], str):
            raise _build_error("`pattern` must be a string.")
        compile_pattern(constraints["pattern"])
    if is_string and minimum == 0:  # the same type as one without `min_len`
        minimum = -math.inf
    return Scalar(name, minimum, maximum, constraints.get("pattern"))


def _build_error(message: str) -> NikaError:
    return NikaError("NIKA-TYPE-001", message)


def _build_unknown_name_error(name: str, valid_names: Iterable[str]) -> NikaError:
    advice = _ADVICE_BY_NAME.get(name.partition("<")[0]) or format_suggestion(name, valid_names).strip()
    if not advice:
        advice = f"Types are written inline, from: {', '.join(dict.fromkeys((*PRIMITIVE_SCHEMAS, *_CONSTRUCTORS)))}."
    return _build_error(f"`{name}` is not a type. {advice}")
