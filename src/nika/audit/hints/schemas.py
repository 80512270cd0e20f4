"""A valid JSON Schema that probably differs from its author's intent, since validators ignore unknown keywords."""

from collections.abc import Iterator
from typing import Any

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import KeyPath
from nika.catalog.formatting import format_suggestion
from nika.language.findings import Hint
from nika.language.model import Agent, Infer, Task
from nika.language.yaml_tree import find_span

_Subschemas = dict[KeyPath, dict[str, Any]]  # by key path within the task

_KEYWORDS = """
    type enum const properties required additionalProperties patternProperties propertyNames unevaluatedProperties
    minProperties maxProperties dependentRequired dependentSchemas dependencies items prefixItems additionalItems
    unevaluatedItems contains minContains maxContains minItems maxItems uniqueItems minLength maxLength pattern format
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf allOf anyOf oneOf not if then else title description
    default examples deprecated readOnly writeOnly definitions contentEncoding contentMediaType contentSchema
"""


def check_schemas(context: AnalysisContext) -> Iterator[Hint]:
    """Hint, per `schema:`, at its first open object, first unknown keyword and first unsatisfiable `required`."""
    for task in context.workflow.tasks.values():
        if isinstance(task.verb, Infer | Agent) and task.verb.schema:
            subschemas = dict(_iter_subschemas(task.verb.schema, (task.verb.keyword, "schema")))
            for find_hint in (_find_open_object, _find_unknown_keyword, _find_undeclared_required_field):
                if hint := find_hint(task, subschemas):
                    yield hint


def _iter_subschemas(schema: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    if not isinstance(schema, dict):
        return
    yield key_path, schema
    for keyword in ("items", "additionalProperties"):
        yield from _iter_subschemas(schema.get(keyword), (*key_path, keyword))
    for keyword in ("properties", "$defs", "definitions", "anyOf", "oneOf", "prefixItems"):
        members = schema.get(keyword)
        if isinstance(members, dict | list) and not (_is_object_schema(schema) and keyword in ("anyOf", "oneOf")):
            for key, member in members.items() if isinstance(members, dict) else enumerate(members):
                yield from _iter_subschemas(member, (*key_path, keyword, key))


def _is_object_schema(schema: dict[str, Any]) -> bool:
    type_names = schema.get("type")
    return "properties" in schema or "object" in (type_names if isinstance(type_names, list) else [type_names])


def _find_open_object(task: Task, subschemas: _Subschemas) -> Hint | None:
    """An object whose additional properties have a schema is a deliberate map, and is not reported."""
    for key_path, schema in subschemas.items():
        additional = schema.get("additionalProperties", schema.get("unevaluatedProperties", True))
        if _is_object_schema(schema) and additional in (True, {}):
            location = f" at `{'.'.join(map(str, key_path[2:]))}`" if key_path[2:] else ""
            detail = f"The schema of `{task.name}` accepts keys that it does not declare{location}."
            span = find_span(task.node, *key_path, key=True)
            return Hint("open-schema", detail, span, task.name, "Add `additionalProperties: false`.")
    return None


def _find_unknown_keyword(task: Task, subschemas: _Subschemas) -> Hint | None:
    keywords = _KEYWORDS.split()
    for key_path, schema in subschemas.items():
        if unknown := next((key for key in schema if key not in keywords and not key.startswith(("$", "x-"))), None):
            suggestion = format_suggestion(unknown, keywords) if "type" in schema or len(schema) == 1 else ""
            detail = f"`{unknown}` is not a keyword of JSON Schema, so it constrains nothing.{suggestion}"
            fix = "Fields go under `properties:`. The task's `returns: {object: {NAME: TYPE}}` is shorter."
            span = find_span(task.node, *key_path, unknown, key=True)
            return Hint("no-effect", detail, span, task.name, "" if suggestion else fix)
    return None


def _find_undeclared_required_field(task: Task, subschemas: _Subschemas) -> Hint | None:
    for key_path, schema in subschemas.items():
        properties, required = schema.get("properties", {}), schema.get("required")
        is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        for index, field in enumerate(required) if is_closed and isinstance(required, list) else ():
            if field not in properties:
                detail = f"No answer can be valid: `{field}` is required, and `properties` does not allow it."
                span = find_span(task.node, *key_path, "required", index, key=True)
                return Hint(
                    "sure-failure", detail + format_suggestion(field, properties), span, task.name, "Declare it there."
                )
    return None
