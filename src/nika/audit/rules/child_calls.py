"""A call of a child workflow is type-checked: `args` against its inputs, and its outputs against `returns:`."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.reference_types import ReferenceTypes, get_declared_types
from nika.audit.template_fields import get_bare_reference
from nika.catalog.formatting import format_suggestion
from nika.language.findings import Finding
from nika.language.model import InvokeWorkflow, Task, Workflow
from nika.language.templates import Template, TemplatedValue, find_templates
from nika.language.types import (
    UNKNOWN,
    Array,
    Map,
    Object,
    Type,
    can_hold_string,
    describe_type,
    find_type_mismatch,
    is_assignable,
)
from nika.language.yaml_tree import find_span

_CODE = "NIKA-COMP-004"


def check_child_calls(context: AnalysisContext) -> Iterator[Finding]:
    """Report missing, unknown and mistyped arguments, and a `returns:` that the child's outputs do not satisfy."""
    for task in context.workflow.tasks.values():
        call = task.verb
        if isinstance(call, InvokeWorkflow) and call.workflow:
            if isinstance(call.args, dict) and not call.workflow.is_inline:
                yield from _check_arguments(task, call, call.workflow, get_declared_types(context))
            if task.returns:
                yield from _check_outputs(task, call, call.workflow, task.returns)


def _check_arguments(task: Task, call: InvokeWorkflow, child: Workflow, types: ReferenceTypes) -> Iterator[Finding]:
    for name, value in call.args.items():
        if name not in child.inputs:
            detail = f"`{call.target}` has no input `{name}`.{format_suggestion(name, child.inputs)}"
            yield Finding(_CODE, detail, find_span(task.node, "invoke", "args", name, key=True), task.name)
        elif mismatch := _find_argument_mismatch(value, child.inputs[name].type or UNKNOWN, task, types):
            detail = f"`{name}` does not match the input of `{call.target}`: {mismatch}."
            yield Finding(_CODE, detail, find_span(task.node, "invoke", "args", name), task.name)
    for name, declared in child.inputs.items():
        if declared.required and declared.default is None and name not in call.args:
            detail = f"`{call.target}` requires the input `{name}`."
            yield Finding(_CODE, detail, find_span(task.node, "invoke", "workflow"), task.name, "Add it to `args:`.")


def _find_argument_mismatch(value: TemplatedValue, expected: Type, task: Task, types: ReferenceTypes) -> str | None:
    """Check the part of `value` that is known statically. The run checks the rest."""
    if not find_templates(value):
        return find_type_mismatch(value, expected)
    if isinstance(value, Template):
        if value.sole_expression is None:
            return None if can_hold_string(expected) else f"expected {describe_type(expected)}, got text"
        reference = get_bare_reference(value)
        return _compare_types(types.resolve_reference(reference, task).type if reference else UNKNOWN, expected)
    match expected, value:
        case Array(item_type), list():
            members = [(item, item_type) for item in value]
        case Map(item_type), dict():
            members = [(item, item_type) for item in value.values()]
        case Object(fields, optional, additional), dict():
            if key_mismatch := find_type_mismatch(value, Object(dict.fromkeys(fields, UNKNOWN), optional, additional)):
                return key_mismatch
            members = [(item, fields.get(name, UNKNOWN)) for name, item in value.items()]
        case _:
            return _compare_types(Array(UNKNOWN) if isinstance(value, list) else Map(UNKNOWN), expected)
    mismatches = (_find_argument_mismatch(member, member_type, task, types) for member, member_type in members)
    return next(filter(None, mismatches), None)


def _compare_types(actual: Type, expected: Type) -> str | None:
    return (
        None if is_assignable(actual, expected) else f"expected {describe_type(expected)}, got {describe_type(actual)}"
    )


def _check_outputs(task: Task, call: InvokeWorkflow, child: Workflow, expected: Type) -> Iterator[Finding]:
    actual = Object({name: output.type or UNKNOWN for name, output in child.outputs.items()})
    if not is_assignable(actual, expected):
        listing = ", ".join(f"`{name}` ({describe_type(field_type)})" for name, field_type in actual.fields.items())
        subject = "The inline workflow" if child.is_inline else f"`{call.target}`"
        detail = f"{subject} returns {listing or 'nothing'}, which does not match `returns:`."
        fix = "Match its `outputs:`. To name only some of them, add `additional: true`."
        yield Finding(_CODE, detail, find_span(task.node, "returns", key=True), task.name, fix)
