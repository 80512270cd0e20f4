"""Rewrites a tool's schema into one that providers accept.

The result accepts at least what the original does. A constraint that it cannot hold moves into the description, where
the model still reads it, and the engine validates every call against the original.
"""

import re
from typing import Any

from nika.language.values import to_json

type Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "not", "enum", "const", "$ref")
_SCHEMA_MAPS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
_SCHEMA_LISTS = (*_COMBINATORS, "prefixItems")
_SCHEMA_VALUES = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
# Lookarounds, named groups, back-references and Unicode properties, which OpenAI refuses.
_REFUSED_REGEX_SYNTAX = r"\(\?[=!<]|\\[pPk0-9]|\\u\{"

_GEMINI_KEYWORDS = frozenset(
    ("type", "description", "title", "nullable", "pattern", "minimum", "maximum", "minLength", "maxLength")
) | {"minItems", "maxItems"}
_GEMINI_SCALARS = [{"type": name} for name in ("string", "number", "boolean", "object")]
_GEMINI_ANY = {"anyOf": [*_GEMINI_SCALARS, {"type": "array", "items": {"anyOf": _GEMINI_SCALARS}}]}
_MAX_INLINED_REFERENCES = 200  # definitions that refer to each other can expand exponentially


def build_portable_schema(schema: Schema) -> Schema:
    """Return `schema` as one object without root combinators, with `items` on every array and only simple patterns."""
    portable: Schema = _convert_portable(_flatten_root(schema))
    return portable


def build_gemini_schema(schema: Schema) -> Schema:
    """Return `schema` in the subset of OpenAPI that Gemini accepts, which has no references and no untyped value."""
    portable = build_portable_schema(schema)
    return _GeminiConverter(portable).convert(portable, ())


def describe_constraints(schema: Schema, constraints: Schema) -> Schema:
    """Return `schema` with the JSON of `constraints` at the end of its description."""
    if not constraints:
        return schema
    return schema | {"description": f"{schema.get('description', '')} {to_json(constraints).decode()}".lstrip()}


def _get_field[T](schema: Any, key: str, expected_type: type[T]) -> T:
    """Return `schema[key]`, or an empty value if it is not an `expected_type`: a server may send any JSON."""
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, expected_type) else expected_type()


def _resolve_reference(schema: Any, root: Schema) -> Schema:
    """Return `schema` merged into the part of `root` that its `$ref` names."""
    if not isinstance(schema, dict) or "$ref" not in schema:
        return schema if isinstance(schema, dict) else {}
    target = root
    for segment in str(schema["$ref"]).split("/")[1:]:
        target = _get_field(target, segment.replace("~1", "/").replace("~0", "~"), dict)
    return target | {key: value for key, value in schema.items() if key != "$ref"}


def _flatten_root(schema: Schema) -> Schema:
    root = _resolve_reference(schema, schema)
    properties = dict(_get_field(root, "properties", dict))
    variants_by_name: dict[str, list[Any]] = {}
    for keyword in _COMBINATORS:
        for branch in _get_field(root, keyword, list):
            for name, child in _get_field(_resolve_reference(branch, schema), "properties", dict).items():
                if child not in (variants := variants_by_name.setdefault(name, [])):
                    variants.append(child)
    for name, variants in variants_by_name.items():
        properties.setdefault(name, variants[0] if len(variants) == 1 else {"anyOf": variants})
    kept = {key: value for key, value in root.items() if key not in _REFUSED_AT_ROOT}
    removed = {key: root[key] for key in _REFUSED_AT_ROOT if key in root}
    return describe_constraints({"type": "object"} | kept | {"type": "object", "properties": properties}, removed)


def _convert_portable(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            result[key] = {name: _convert_portable(child) for name, child in value.items()}
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            result[key] = [_convert_portable(child) for child in value]
        elif key in _SCHEMA_VALUES:
            result[key] = _convert_portable(value)
    removed = {}
    if re.search(_REFUSED_REGEX_SYNTAX, _get_field(result, "pattern", str)):
        removed["pattern"] = result.pop("pattern")
    if isinstance(result.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        removed["prefixItems"] = result.pop("items")
    if "array" in _list_types(result):
        result.setdefault("items", {})
    return describe_constraints(result, removed)


def _list_types(schema: Schema) -> list[Any]:
    return _get_field(schema, "type", list) or ([schema["type"]] if "type" in schema else [])


class _GeminiConverter:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._inlined_count = 0

    def convert(self, schema: Any, open_references: tuple[str, ...]) -> Schema:
        """Return `schema` in Gemini's subset. `open_references` are being inlined around it."""
        if reference := _get_field(schema, "$ref", str):
            self._inlined_count += 1
            if reference in open_references or self._inlined_count > _MAX_INLINED_REFERENCES:
                return _GEMINI_ANY
            return self.convert(_resolve_reference(schema, self._root), (*open_references, reference))
        fields = dict(schema) if isinstance(schema, dict) else {}
        if len(_get_field(fields, "allOf", list)) == 1 and isinstance(fields["allOf"][0], dict):
            return self.convert(fields.pop("allOf")[0] | fields, open_references)
        if "const" in fields:
            fields["enum"] = [fields.pop("const")]
        branches = _get_field(fields, "anyOf", list) or _get_field(fields, "oneOf", list)
        if not branches and isinstance(fields.get("type"), list):
            branches = [fields | {"type": name, "description": ""} for name in fields["type"]]
        if (branches and "properties" not in fields) or isinstance(fields.get("type"), list):
            return self._convert_union(fields, branches, open_references)
        return self._convert_single_type(fields, open_references)

    def _convert_union(self, fields: Schema, branches: list[Any], open_references: tuple[str, ...]) -> Schema:
        """Gemini allows nothing but a description beside `anyOf`, and has `nullable` in place of the null type."""
        non_null = [branch for branch in branches if _get_field(branch, "type", str) != "null"]
        converted = [self.convert(branch, open_references) for branch in non_null] or [_GEMINI_ANY]
        result = converted[0] if len(converted) == 1 else {"anyOf": converted}
        if len(non_null) < len(branches) and "type" in result:
            result = result | {"nullable": True}
        return result | ({"description": fields["description"]} if fields.get("description") else {})

    def _convert_single_type(self, fields: Schema, open_references: tuple[str, ...]) -> Schema:
        result = {key: value for key, value in fields.items() if key in _GEMINI_KEYWORDS and value != ""}
        values = _get_field(fields, "enum", list)
        if values and all(isinstance(value, str) for value in values):
            result |= {"type": "string", "enum": values}
        if "properties" in fields:
            children = _get_field(fields, "properties", dict).items()
            properties = {name: self.convert(child, open_references) for name, child in children}
            result |= {"type": "object", "properties": properties}
            if required := [name for name in _get_field(fields, "required", list) if str(name) in properties]:
                result["required"] = required
        if result.get("type") == "array":
            result["items"] = self.convert(fields.get("items"), open_references)
        if result.get("type") in (None, "null"):
            result = _GEMINI_ANY | {key: result[key] for key in result.keys() & {"description"}}
        removed = {
            key: value
            for key, value in fields.items()
            if key not in result and not key.startswith("$") and key not in ("definitions", "description")
        }
        return describe_constraints(result, removed)
