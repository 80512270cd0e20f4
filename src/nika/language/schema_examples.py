"""Generates a value that satisfies a JSON Schema, for the mock model."""

import math
from typing import Any

from nika.language.schemas import find_schema_error, find_violations

_MAX_SIZE = 10_000  # a schema may refer to itself, or require millions of items
_MAX_DEPTH = 32
_MAX_OPTIONAL_DEPTH = 4  # below this depth, only required properties and items are generated
_EXAMPLES_BY_FORMAT = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "mock@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def generate_example(schema: Any) -> Any:
    """Return a small value that `schema` accepts. It may still violate a `pattern`, a `not` or a conditional."""
    return _ExampleGenerator(schema).generate_value(schema, 0)


class _ExampleGenerator:
    def __init__(self, root_schema: Any) -> None:
        self._root_schema = root_schema
        self._remaining_visits = _MAX_SIZE

    def generate_value(self, schema: Any, depth: int, variant: int = 0) -> Any:
        """Different values of `variant` give different results where possible, for `uniqueItems`."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._remaining_visits <= 0:
            return None
        schema = self._merge_subschemas(schema)
        if "const" in schema:
            return schema["const"]
        for candidate in (*schema.get("examples", ())[:1], *([schema["default"]] if "default" in schema else ())):
            if not variant and not find_schema_error(schema) and not find_violations(candidate, schema):
                return candidate
        if schema.get("enum"):
            return schema["enum"][variant % len(schema["enum"])]
        match type_name := _infer_type_name(schema):
            case "object":
                return self._generate_object(schema, depth, variant)
            case "array":
                return self._generate_array(schema, depth)
            case "string":
                return _generate_string(schema, variant)
            case "integer" | "number":
                return _generate_number(schema, type_name, variant)
            case "boolean":
                return variant % 2 == 1
        return None

    def _merge_subschemas(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Merge in the target of `$ref`, all of `allOf`, and the first alternative of `anyOf` and `oneOf`."""
        merged: dict[str, Any] = {}
        pending = [schema]
        while pending and self._remaining_visits > 0:
            self._remaining_visits -= 1
            if not isinstance(subschema := pending.pop(), dict):
                continue
            properties = subschema.get("properties", {}) | merged.get("properties", {})
            required = [*merged.get("required", ()), *subschema.get("required", ())]
            merged = subschema | merged | ({"properties": properties, "required": required} if properties else {})
            pending += [*subschema.get("allOf", ()), *subschema.get("anyOf", ())[:1], *subschema.get("oneOf", ())[:1]]
            if subschema.get("$ref", "").startswith("#"):
                pending.append(self._resolve_pointer(subschema["$ref"]))
        return merged

    def _resolve_pointer(self, pointer: str) -> Any:
        target = self._root_schema
        for segment in pointer.split("/")[1:]:
            target = target.get(segment.replace("~1", "/").replace("~0", "~")) if type(target) is dict else None
        return target

    def _generate_object(self, schema: dict[str, Any], depth: int, variant: int) -> dict[str, Any]:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        names = required if depth > _MAX_OPTIONAL_DEPTH else (*properties, *required)
        subschemas = {name: properties.get(name, schema.get("additionalProperties", {})) for name in names}
        return {
            name: self.generate_value(subschema, depth + 1, variant)
            for name, subschema in subschemas.items()
            if subschema is not False
        }

    def _generate_array(self, schema: dict[str, Any], depth: int) -> list[Any]:
        """Generate at least one item where that is allowed, so that a mocked run also exercises what reads items."""
        prefix_schemas, item_schema = schema.get("prefixItems", []), schema.get("items", {})
        has_optional_item = depth <= _MAX_OPTIONAL_DEPTH and isinstance(item_schema, dict)
        preferred_length = min(int(has_optional_item), schema.get("maxItems", 1))
        length = int(min(max(schema.get("minItems", 0), preferred_length), _MAX_SIZE))
        return [
            self.generate_value(
                prefix_schemas[index] if index < len(prefix_schemas) else item_schema,
                depth + 1,
                variant=index if schema.get("uniqueItems") else 0,
            )
            for index in range(length)
        ]


def _infer_type_name(schema: dict[str, Any]) -> Any:
    if declared := schema.get("type"):
        return declared[0] if isinstance(declared, list) else declared
    if "properties" in schema:
        return "object"
    return "array" if "items" in schema else "string"


def _generate_string(schema: dict[str, Any], variant: int) -> str:
    if schema.get("format") in _EXAMPLES_BY_FORMAT:
        return _EXAMPLES_BY_FORMAT[schema["format"]]
    text = f"{variant or ''}mock".ljust(int(min(schema.get("minLength", 0), _MAX_SIZE)), "x")
    text = text[: int(schema.get("maxLength", len(text)))]
    if "pattern" not in schema:
        return text
    constraints = {key: schema[key] for key in ("pattern", "minLength", "maxLength") if key in schema}
    candidates = (text, text.upper(), "1", "1s", *_EXAMPLES_BY_FORMAT.values())
    return next((candidate for candidate in candidates if not find_violations(candidate, constraints)), text)


def _generate_number(schema: dict[str, Any], type_name: str, variant: int) -> float:
    minimum = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    maximum = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    exclusive_bounds = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    step: float = schema.get("multipleOf", 1)
    multiple: int = math.ceil(min(max(0, minimum), maximum) / step) + variant
    for candidate in (multiple * step, (multiple + 1) * step, (multiple - 1) * step):
        if minimum <= candidate <= maximum and candidate not in exclusive_bounds:
            return candidate
    return float(minimum + maximum) / 2 if type_name == "number" else multiple
