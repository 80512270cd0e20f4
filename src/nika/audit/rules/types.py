"""Declared types are consistent: defaults match them, `returns:` can be satisfied, and referenced paths exist."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.reference_types import get_inferred_types
from nika.audit.template_fields import iter_template_values
from nika.language.findings import Finding
from nika.language.model import Agent, Exec, Infer, Task, Workflow
from nika.language.recovery import RECOVERY_MISMATCH_CODE, find_recovery_mismatch
from nika.language.templates import TemplatedValue, find_templates, iter_references
from nika.language.types import (
    BYTES,
    UNKNOWN,
    Array,
    Map,
    Object,
    Type,
    can_hold_string,
    describe_type,
    find_type_mismatch,
    get_union_members,
)
from nika.language.yaml_tree import find_span

_STRUCTURED_FIELDS = frozenset(("stdout", "stderr", "exit_code"))


def check_types(context: AnalysisContext) -> Iterator[Finding]:
    """Check input defaults, typed constants, each task's `returns:`, and every path into a typed value."""
    workflow = context.workflow
    yield from _check_declarations(workflow)
    for task in workflow.tasks.values():
        if task.returns:
            yield from _check_return_type(task, task.returns)
        if task.on_error and task.on_error.action == "recover":
            yield from _check_recovery_value(context, task, task.on_error.recover)
    yield from _check_paths(context)


def _check_recovery_value(context: AnalysisContext, task: Task, recover: TemplatedValue) -> Iterator[Finding]:
    if find_templates(recover):  # the run checks it, once it is rendered
        return
    classify = task.verb.classify if isinstance(task.verb, Infer) else None
    options = context.constant_evaluator.evaluate_value(task, classify.options) if classify else None
    if mismatch := find_recovery_mismatch(task, recover, options):
        detail = f"The `recover` value does not fit the task's type: {mismatch}."
        span, fix = find_span(task.node, "on_error", "recover"), "Write a value of that type, or `null`."
        yield Finding(RECOVERY_MISMATCH_CODE, detail, span, task.name, fix)


def _check_declarations(workflow: Workflow) -> Iterator[Finding]:
    inputs_key = "vars" if workflow.form == "list" else "inputs"
    for name, declared in workflow.inputs.items():
        if declared.default is not None and (
            mismatch := find_type_mismatch(declared.default, declared.type or UNKNOWN)
        ):
            span = find_span(workflow.node, inputs_key, name, "default")
            yield Finding("NIKA-DEFAULT-001", f"The default of `{name}` does not match its type: {mismatch}.", span)
    for name, const_type in workflow.const_types.items():
        if mismatch := find_type_mismatch(workflow.const[name], const_type):
            span = find_span(workflow.node, "const", name, "value")
            yield Finding("NIKA-DEFAULT-001", f"The value of `{name}` does not match its type: {mismatch}.", span)


def _check_return_type(task: Task, return_type: Type) -> Iterator[Finding]:
    verb = task.verb
    if isinstance(verb, Infer | Agent) and verb.schema is not None:
        detail = "This task has both `returns:` and `schema:`, which say the same thing."
        yield Finding(
            "NIKA-TYPE-003", detail, find_span(task.node, "returns", key=True), task.name, "Keep one of them."
        )
    elif isinstance(verb, Exec) and not any(_can_produce(verb, member) for member in get_union_members(return_type)):
        if verb.capture == "structured":
            setting, fix = "`capture: structured`", "It gives an object of `stdout`, `stderr` and `exit_code`."
        else:
            setting, fix = f"`decode: {verb.decode}`", "`text` gives a string, `json` any value, `jsonl` an array."
        detail = f"{setting} can never produce what `returns:` expects: {describe_type(return_type)}."
        yield Finding("NIKA-TYPE-004", detail, find_span(task.node, "returns"), task.name, fix)


def _can_produce(verb: Exec, expected: Type) -> bool:
    if expected == UNKNOWN:
        return True
    if verb.capture == "structured":
        if not isinstance(expected, Object):
            return isinstance(expected, Map)
        fields = expected.fields.keys()
        return fields - expected.optional <= _STRUCTURED_FIELDS and (
            expected.additional or fields >= _STRUCTURED_FIELDS
        )
    match verb.decode:
        case "text":
            return can_hold_string(expected)
        case "json":
            return True
        case "jsonl":
            return isinstance(expected, Array)
        case "bytes":
            return expected == BYTES


def _check_paths(context: AnalysisContext) -> Iterator[Finding]:
    types = get_inferred_types(context)
    for task, value in iter_template_values(context.workflow) if types else ():
        for reference in iter_references(value):
            accesses_member = len(reference.path) > 1 or reference.root == "item"
            if accesses_member and (error := types.resolve_reference(reference, task).error):
                detail = f"This path cannot exist: {error}"
                yield Finding("NIKA-VAR-003", detail, reference.span, task.name if task else None)
