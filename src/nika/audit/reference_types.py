"""The static type of the value behind a reference, at three levels of strictness."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.member_types import describe_missing_member, get_member_type
from nika.audit.model_uses import DECISION_TOOL_NAMES
from nika.audit.template_fields import get_bare_reference, get_inline_workflow
from nika.catalog.tools.decisions import get_result_fields, get_route_values
from nika.language.classification import build_classification_schema
from nika.language.expressions.syntax_tree import Reference
from nika.language.model import ITEM_ROWS_FIELD, Agent, Exec, Infer, InvokeTool, InvokeWorkflow, Task, Workflow
from nika.language.templates import Template, TemplatedValue
from nika.language.types import (
    BOOL,
    INTEGER,
    STRING,
    UNKNOWN,
    Array,
    Enum,
    Map,
    Object,
    Scalar,
    Type,
    Union,
    build_union,
)

# A schema with one of these keywords may allow fields or items that it does not list.
_COMPOSITION_KEYWORDS = frozenset(
    ("$ref", "$dynamicRef", "oneOf", "anyOf", "allOf", "if", "dependentSchemas", "patternProperties", "prefixItems")
)
_LITERAL_TYPES: dict[type, Type] = {str: STRING, bool: BOOL, int: INTEGER, float: Scalar("number")}
_ERROR_TYPE = Object({"code": STRING, "category": STRING, "message": STRING, "details": UNKNOWN, "transient": BOOL})
_ROW_ERROR_TYPE = Union((_ERROR_TYPE, Scalar("null")))


class Resolution(NamedTuple):
    """The type of a reference, or the reason why its path cannot exist."""

    type: Type
    error: str | None = None


class ReferenceTypes:
    """The types of a workflow's inputs and task outputs. It is false if no type is known."""

    def __init__(
        self,
        workflow: Workflow,
        infer_output_type: Callable[[Task], Type | None],
        captured_types: dict[str, Type] | None = None,
        *,
        infers_expressions: bool = True,
    ) -> None:
        """Infer the types in `workflow`.

        Args:
            workflow: The workflow.
            infer_output_type: Types a task without `returns:`. Its types are fit for path checks, not comparisons.
            captured_types: For an inline workflow, the types of the values that it takes from its caller.
            infers_expressions: Whether computed values get types. These too are not fit for comparisons: the result
                of `a + b` is a `number` even if it is whole.
        """
        self._infers_expressions = infers_expressions
        self._infer_output_type = infer_output_type
        self._input_types = {name: declared.type for name, declared in workflow.inputs.items() if declared.type}
        self._input_types |= captured_types or {}
        self._verb_types: dict[str, Type] = {}  # of the result of one item or iteration
        self._previous_types: dict[str, Type] = {}  # of `loop.previous`
        self._output_types: dict[str, Type] = {}
        self._row_producers = {
            name
            for name, task in workflow.tasks.items()
            if task.for_each and task.for_each.has_row_readers and ITEM_ROWS_FIELD not in task.extract
        }
        for task in workflow.tasks.values():
            verb_type = task.returns or self._infer_inline_type(task) or infer_output_type(task)
            if verb_type := verb_type or self._infer_named_value_type(task):
                self._add_task(task, verb_type)

    def __bool__(self) -> bool:
        return bool(self._input_types or self._output_types or self._row_producers)

    def build_inline_types(self, task: Task) -> ReferenceTypes | None:
        """Return the types inside the inline workflow of `task`, or None if it has none."""
        match task.verb:
            case InvokeWorkflow(workflow=Workflow(is_inline=True) as child, args=args):
                captured_types = {name: self._infer_value_type(value, task) for name, value in args.items()}
                return ReferenceTypes(
                    child, self._infer_output_type, captured_types, infers_expressions=self._infers_expressions
                )
        return None

    def _add_task(self, task: Task, verb_type: Type) -> None:
        output_type = self._verb_types[task.name] = verb_type
        if loop := task.loop:
            initial_type = verb_type if loop.initial is None else self._infer_value_type(loop.initial, task)
            if initial_type != UNKNOWN:
                self._previous_types[task.name] = build_union([verb_type, initial_type])
            output_type = Array(verb_type) if loop.collect else verb_type
        self._output_types[task.name] = Array(output_type) if task.for_each else output_type

    def _infer_inline_type(self, task: Task) -> Type | None:
        child = get_inline_workflow(task)
        if child is None or (task.on_error and task.on_error.action == "recover"):
            return None
        types = self.build_inline_types(task)
        assert types is not None
        outputs = child.outputs.items()
        return Object({name: output.type or types._infer_value_type(output.value, None) for name, output in outputs})

    def resolve_reference(self, reference: Reference, task: Task | None) -> Resolution:
        """Follow the path of `reference`, which is written in `task`, through the known types."""
        current_type, head_length = self._resolve_head(reference, task)
        for index, step in enumerate(reference.path[head_length:], head_length):
            member_type = get_member_type(current_type, step)
            if member_type is None:
                return Resolution(UNKNOWN, describe_missing_member(current_type, step, reference.path[:index]))
            current_type = member_type
        return Resolution(current_type)

    def _infer_named_value_type(self, task: Task) -> Type | None:
        """Return the type of the argument of a `nika:value` task, as far as the earlier tasks determine it."""
        match task.verb:
            case InvokeTool(tool="nika:value", args={"value": value}) if not task.on_error:
                value_type = self._infer_value_type(value, task)
                return None if value_type == UNKNOWN else value_type
        return None

    def _infer_value_type(self, value: TemplatedValue, task: Task | None) -> Type:
        match value:
            case Template() if reference := get_bare_reference(value):
                return self.resolve_reference(reference, task).type
            case Template():
                return self.infer_computed_type(value, task) if value.sole_expression else STRING
            case dict():
                return Object({key: self._infer_value_type(item, task) for key, item in value.items()})
            case list():
                item_types = [self._infer_value_type(item, task) for item in value]
                return Array(build_union(item_types) if item_types and UNKNOWN not in item_types else UNKNOWN)
        return _LITERAL_TYPES.get(type(value), UNKNOWN)

    def infer_computed_type(
        self, value: TemplatedValue, task: Task | None, untyped_roots: tuple[str, ...] = ()
    ) -> Type:
        """Return the type of `value` if it is one expression with an operator or a function that this engine adds.

        A reference to one of `untyped_roots` has an unknown type, which keeps a circular definition from recursing.
        """
        expression = value.sole_expression if isinstance(value, Template) and self._infers_expressions else None
        if expression is None or value.extension is None:
            return UNKNOWN
        from nika.audit.expression_types import TypeChecker

        def get_reference_type(reference: Reference) -> Type:
            return UNKNOWN if reference.root in untyped_roots else self.resolve_reference(reference, task).type

        return TypeChecker(get_reference_type).infer_type(expression, {})

    def _resolve_head(self, reference: Reference, task: Task | None) -> tuple[Type, int]:
        """Return the type of the value that `reference` starts from, and the number of path steps that name it."""
        match reference.root, reference.path:
            case "tasks", (str(name), "output", *_):
                return self._output_types.get(name, UNKNOWN), 2
            case "tasks", (str(name), "items", *_) if name in self._row_producers:
                outputs = self._output_types.get(name)
                output_type = outputs.item if isinstance(outputs, Array) else UNKNOWN
                return Array(Object({"item": UNKNOWN, "output": output_type, "error": _ROW_ERROR_TYPE})), 2
            case "run", ("scheduled_for", *_):
                return STRING, 1
            case "error", () | (_,):  # `check_references` reports a longer path that cannot exist
                return _ERROR_TYPE, 0
            case "inputs", (str(name), *_):
                return self._input_types.get(name, UNKNOWN), 1
            case "with", (str(name), *_) if task and (target := get_bare_reference(task.bindings.get(name))):
                return self.resolve_reference(target, task if target.root == "loop" else None).type, 1
            case "with", (str(name), *_) if task:
                return self.infer_computed_type(task.bindings.get(name), task, ("with", "item")), 1
            case "loop", ("index", *_) if task and task.loop:
                return INTEGER, 1
            case "loop", ("previous" | "output" as field, *_) if task and task.loop:
                return (self._verb_types if field == "output" else self._previous_types).get(task.name, UNKNOWN), 1
            case "item", _ if task and task.for_each:
                if items := get_bare_reference(task.for_each.items):
                    items_type = self.resolve_reference(items, task).type if items.root != "item" else UNKNOWN
                else:
                    items_type = self.infer_computed_type(task.for_each.items, task, ("item",))
                return items_type.item if isinstance(items_type, Array) else UNKNOWN, 0
        return UNKNOWN, len(reference.path)


@cached_analysis
def get_declared_types(context: AnalysisContext) -> ReferenceTypes:
    """Return the types from `inputs:` and `returns:` only."""
    return _get_inline_types(context, get_declared_types) or ReferenceTypes(
        context.workflow, lambda task: None, infers_expressions=False
    )


@cached_analysis
def get_inferred_types(context: AnalysisContext) -> ReferenceTypes:
    """Return the declared types, plus those of outputs with a schema or a fixed structure."""
    return _get_inline_types(context, get_inferred_types) or ReferenceTypes(context.workflow, _infer_output_type)


@cached_analysis
def get_hint_types(context: AnalysisContext) -> ReferenceTypes:
    """Return the inferred types, plus plain-text outputs. The specification checks those only at run time."""
    return _get_inline_types(context, get_hint_types) or ReferenceTypes(
        context.workflow, lambda task: _infer_output_type(task) or _infer_text_type(task)
    )


def _get_inline_types(
    context: AnalysisContext, get_types: Callable[[AnalysisContext], ReferenceTypes]
) -> ReferenceTypes | None:
    if context.caller is None:
        return None
    caller_context, task = context.caller
    return get_types(caller_context).build_inline_types(task)


def _infer_text_type(task: Task) -> Type | None:
    if task.on_error and task.on_error.action == "recover":
        return None
    match task.verb:
        case Infer(schema=None) | Exec(decode="text"):
            return STRING
        case InvokeTool(tool="nika:read", args=dict(args)) if "binary" not in args:
            return STRING
    return None


def _infer_output_type(task: Task) -> Type | None:
    verb = task.verb
    if isinstance(verb, Agent) and verb.images:
        return _build_untyped_object(("message", "images"))
    if isinstance(verb, Infer) and verb.classify:
        return _convert_schema(build_classification_schema(verb.classify, verb.classify.options))
    if isinstance(verb, Infer | Agent) and verb.schema:
        return _convert_schema(verb.schema)
    if task.on_error and task.on_error.action == "recover":
        return None
    match verb:
        case Infer(propose=tuple()):
            return Object({"text": STRING, "actions": Array(_build_untyped_object(("id", "tool", "args")))})
        case Exec(capture="structured"):
            return Object({"stdout": STRING, "stderr": STRING, "exit_code": INTEGER})
        case InvokeWorkflow(workflow=Workflow(outputs=outputs)):
            return _build_untyped_object(outputs)
        case InvokeTool(tool=tool, args=dict(args)) if tool in DECISION_TOOL_NAMES:
            kind = tool.removeprefix("nika:")
            fields, labels = get_result_fields(kind), get_route_values(kind, args)
            result = Object(_build_untyped_object(fields).fields | ({fields[0]: Enum(labels)} if labels else {}))
            return Array(result) if "inputs" in args else result
    return None


def _build_untyped_object(fields: Iterable[str]) -> Object:
    return Object(dict.fromkeys(fields, UNKNOWN))


def _convert_schema(schema: Any) -> Type:
    """Return the part of a JSON Schema that a path can be checked against. An object with `properties` is closed."""
    if not isinstance(schema, dict) or not schema.get("type") or not _COMPOSITION_KEYWORDS.isdisjoint(schema):
        return UNKNOWN
    type_names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    members = tuple(_convert_schema_type(schema, type_name) for type_name in type_names)
    return members[0] if len(members) == 1 else Union(members)


def _convert_schema_type(schema: dict[str, Any], type_name: Any) -> Type:
    match type_name:
        case "array":
            return Array(_convert_schema(schema.get("items")))
        case "object":
            return _convert_object_schema(schema)
        case "string" if isinstance(members := schema.get("enum"), list):
            return Enum(tuple(map(str, members)))
        case "string" | "number" | "integer" | "null":
            return Scalar(type_name)
        case "boolean":
            return BOOL
    return UNKNOWN


def _convert_object_schema(schema: dict[str, Any]) -> Type:
    properties, additional = schema.get("properties"), schema.get("additionalProperties")
    if not isinstance(properties, dict):
        return Object({}) if additional is False else Map(UNKNOWN)
    fields = {name: _convert_schema(field_schema) for name, field_schema in properties.items()}
    return Object(fields, additional=additional not in (None, False))
