"""Every reference names something that is declared, and is written where that is in scope.

The parser reports an edge to an unknown task or group, since it builds the graph.
"""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import get_supervisor_values, get_verb_values, get_via
from nika.catalog.formatting import format_suggestion
from nika.language.expressions.syntax_tree import Index, Reference, iter_nodes
from nika.language.findings import Finding, Hint, downgrade_unless_portable
from nika.language.model import (
    ERROR_FIELDS,
    ITEM_ROWS_FIELD,
    LOOP_BODY_FIELDS,
    RECORD_FIELDS,
    RUN_FIELDS,
    Task,
    Workflow,
)
from nika.language.templates import TemplatedValue, find_templates, is_item_dependent, iter_references
from nika.language.yaml_tree import find_span

_Section = Literal[
    "with", "for_each", "once_by", "when", "initial", "body", "until", "recover", "outputs", "model", "supervisor"
]

_NAMESPACES = ("inputs", "const", "secrets", "with", "tasks", "group", "item", "index", "loop", "run", "error")
_SECTIONS_BEFORE_LOOP = {"for_each": "for_each", "once_by": "once_by", "when": "when", "initial": "loop.initial"}
_LIST_FORM_KEYS = {"inputs": "vars", "const": "env"}
_UNRESOLVED = "NIKA-VAR-001"
_OUT_OF_SCOPE = "NIKA-VAR-021"
_NAMESPACE_ADVICE = "A caller's value is in `inputs`, a fixed one in `const`, and a secret in `secrets`."
_OUTER_TASK_ADVICE = "To read a task outside this inline workflow, bind it in the caller's `with:`."
_MAX_SUGGESTION_COMPARISONS = 100_000  # over the entire file


class _ReferenceError(NamedTuple):
    code: str
    detail: str
    fix: str = ""


def check_references(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report references that are unresolved, out of scope or circular."""
    workflow = context.workflow
    checker = _ReferenceChecker(workflow)
    yield from checker.check_value((workflow.model, get_via(workflow.access)), "model")
    yield from checker.check_value(get_supervisor_values(workflow), "supervisor")
    for task in workflow.tasks.values():
        if task.bindings:
            yield from checker.check_value(task.bindings, "with", task)
        if task.for_each:
            yield from checker.check_value(task.for_each.items, "for_each", task)
            if task.for_each.once_by:
                yield from checker.check_value(task.for_each.once_by, "once_by", task)
                yield from _check_item_key(task, task.for_each.once_by)
        if task.when is not True:
            yield from checker.check_value(task.when, "when", task)
            yield from _check_item_condition(context, task)
        if task.loop:
            yield from checker.check_value(task.loop.initial, "initial", task)
            yield from checker.check_value(task.loop.until, "until", task)
        yield from checker.check_value(get_verb_values(task.verb), "body", task)
        if task.on_error:
            yield from checker.check_value(task.on_error.recover, "recover", task)
            yield from _check_computed_error_fields(task.on_error.recover, task)
    yield from checker.check_value([output.value for output in workflow.outputs.values()], "outputs")


def _check_item_key(task: Task, once_by: TemplatedValue) -> Iterator[Finding]:
    """A key that is the same for all items, or for whichever item is at one index, would leave out new items."""
    bindings = [
        task.bindings.get(str(ref.path[0])) for ref in iter_references(once_by) if ref.root == "with" and ref.path
    ]
    roots = {reference.root for reference in iter_references([once_by, *bindings])}
    if "item" not in roots or "index" in roots:
        detail = "`once_by` must identify an item by its content, so it must read `item` and cannot read `index`."
        span = find_span(task.node, "for_each", "once_by")
        yield Finding("NIKA-VAR-005", detail, span, task.name, "Write a key such as `${{ item.id }}`.")


def _check_item_condition(context: AnalysisContext, task: Task) -> Iterator[Finding | Hint]:
    """This engine evaluates such a `when` for each item. The specification evaluates it once, before any item."""
    item_bindings = {name: value for name, value in task.bindings.items() if is_item_dependent(value)}
    if task.for_each and is_item_dependent(task.when, item_bindings):
        fix = "Filter the list before `for_each`."
        finding = Finding(_UNRESOLVED, "`when` depends on the item.", find_span(task.node, "when"), task.name, fix)
        yield downgrade_unless_portable(finding, portable=context.portable)


class _ReferenceChecker:
    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._declarations: dict[str, Collection[str]] = {
            "inputs": workflow.inputs,
            "const": workflow.const,
            "secrets": workflow.secrets,
        }
        self._source_keys = _LIST_FORM_KEYS if workflow.form == "list" else {}
        self._comparison_count = 0

    def check_value(self, value: TemplatedValue, section: _Section, task: Task | None = None) -> Iterator[Finding]:
        for reference in iter_references(value):
            if error := self._check_reference(reference, section, task):
                task_name = task.name if task else None
                yield Finding(error.code, error.detail, reference.span, task_name, error.fix)
                if error.code == _UNRESOLVED and reference.root not in _NAMESPACES:  # the specification requires both
                    detail = f"Values are not declared under `{reference.root}`."
                    yield Finding("NIKA-VALUES-003", detail, reference.span, task_name, error.fix)

    def _check_reference(self, reference: Reference, section: _Section, task: Task | None) -> _ReferenceError | None:
        match reference.root:
            case "inputs" | "const" | "secrets":
                return self._check_declared(reference, self._declarations[reference.root])
            case "tasks":
                return self._check_task_scope(reference, section, task) or self._check_task_path(reference, section)
            case "with":
                return self._check_binding(reference, section, task)
            case "item" | "index":
                return _check_iteration_variable(reference, section, task)
            case "loop":
                return _check_loop_variable(reference, section, task)
            case "group":
                return _check_group(reference, section, task)
            case "run":
                return self._check_run_value(reference)
            case "error":
                return self._check_error(reference, section)
            case "signal" if section == "supervisor":
                return None
        return self._describe_unknown_namespace(reference, task)

    def _suggest_name(self, name: str | int, candidates: Collection[str]) -> str:
        self._comparison_count += len(candidates)
        return format_suggestion(str(name), candidates) if self._comparison_count <= _MAX_SUGGESTION_COMPARISONS else ""

    def _check_declared(self, reference: Reference, declared: Collection[str]) -> _ReferenceError | None:
        if reference.path and reference.path[0] in declared:
            return None
        key = self._source_keys.get(reference.root, reference.root)
        if not reference.path:
            return _ReferenceError(
                _UNRESOLVED, f"`{key}` is a namespace, not a value.", f"Name one entry: `{key}.NAME`."
            )
        name = reference.path[0]
        detail = f"`{name}` is not declared under `{key}:`.{self._suggest_name(name, declared)}"
        return _ReferenceError(_UNRESOLVED, detail)

    def _check_run_value(self, reference: Reference) -> _ReferenceError | None:
        match reference.path:
            case ("scheduled_for",) | ("missed",) | ("missed", "first" | "last" | "count"):
                return None
        fix = "Read `run.scheduled_for`, or `run.missed`, which is null or `{first, last, count}`."
        suggestion = self._suggest_name(reference.path[0], RUN_FIELDS) if len(reference.path) == 1 else ""
        return _ReferenceError(_UNRESOLVED, f"`{reference}` is not a value.{suggestion}", fix)

    def _check_error(self, reference: Reference, section: _Section) -> _ReferenceError | None:
        if section != "recover":
            fix = "To read another task's error, bind `tasks.NAME.error` under `with:`."
            return _ReferenceError(_UNRESOLVED, "`error` exists only in `on_error.recover`.", fix)
        path = reference.path
        if not path or path[0] == "details" or (len(path) == 1 and path[0] in ERROR_FIELDS):
            return None
        suggestion = self._suggest_name(path[0], ERROR_FIELDS) if len(path) == 1 else ""
        fix = f"`error` has {', '.join(ERROR_FIELDS)}. Only `details` has fields of its own."
        return _ReferenceError(_UNRESOLVED, f"`{reference}` is not a value.{suggestion}", fix)

    def _check_binding(self, reference: Reference, section: _Section, task: Task | None) -> _ReferenceError | None:
        if task is None:
            return _ReferenceError(_UNRESOLVED, f"`{reference}` is outside any task, so it has no `with:` to read.")
        if section == "with":
            detail = f"A binding cannot read another: `{reference}`."
            return _ReferenceError(_UNRESOLVED, detail, "Repeat the other's expression.")
        if error := self._check_declared(reference, task.bindings):
            return error
        for inner in () if section in ("body", "until") else iter_references(task.bindings[str(reference.path[0])]):
            if inner.root == "loop" and task.loop:
                detail = f"`{reference}` reads `{inner}`, so only the task's verb and `loop.until` can read it."
                return _ReferenceError(_OUT_OF_SCOPE, detail, "Read a binding that is the same in every iteration.")
            if section == "for_each" and inner.root in ("item", "index"):
                detail = f"The collection reads `{reference}`, which reads `{inner.root}`: that is circular."
                return _ReferenceError("NIKA-VAR-005", detail, "Give the collection a binding of its own.")
        return None

    def _check_task_scope(self, reference: Reference, section: _Section, task: Task | None) -> _ReferenceError | None:
        path = reference.path
        unwound_tasks = task.unwind_targets if task and section != "recover" else ()
        if unwound_tasks:
            if not path or path[0] in unwound_tasks or self._is_list_form_dependency(unwound_tasks, path[0]):
                return None
            name = unwound_tasks[0]
            detail = f"An unwind task may read only what it cleans up after, which is `{name}` and not `{path[0]}`."
            return _ReferenceError(_OUT_OF_SCOPE, detail, f"Read `tasks.{name}`, or make this an ordinary task.")
        if section in ("with", "recover", "outputs"):
            return None
        detail = f"`{reference}` cannot be read here: a task's result enters through `with:`."
        fix = "Bind it under `with:` and read `with.NAME`; `nika check --fix` does that." if task else ""
        return _ReferenceError(_OUT_OF_SCOPE, detail, fix)

    def _is_list_form_dependency(self, task_names: tuple[str, ...], producer: str | int) -> bool:
        """In the list form, an `on_finally` step may also read what its task depends on."""
        tasks = self._workflow.tasks
        edges = (edge for name in task_names if name in tasks for edge in tasks[name].edges)
        return self._workflow.form == "list" and any(edge.producer == producer for edge in edges)

    def _check_task_path(self, reference: Reference, section: _Section) -> _ReferenceError | None:
        path, tasks = reference.path, self._workflow.tasks
        if not path:
            return _ReferenceError("NIKA-VAR-020", "`tasks` is a namespace, not a value.", "Write `tasks.NAME.output`.")
        producer = tasks.get(str(path[0]))
        if producer is None:
            if section == "with":
                return None
            detail = f"There is no task `{path[0]}`.{self._suggest_name(path[0], tasks)}"
            return _ReferenceError(_UNRESOLVED, detail, _OUTER_TASK_ADVICE if self._workflow.is_inline else "")
        if len(path) == 1:
            detail = f"`{reference}` is a task's record, not a value."
            return _ReferenceError("NIKA-VAR-020", detail, f"Write `{reference}.output`.")
        fields = (*RECORD_FIELDS, *producer.extract, *((ITEM_ROWS_FIELD,) if producer.for_each else ()))
        if path[1] in fields:
            return None
        detail = f"The task `{path[0]}` has no `{path[1]}`.{self._suggest_name(path[1], fields)}"
        fix = f"It has {', '.join(fields)}. A field of its result is under `.output`."
        return _ReferenceError(_UNRESOLVED, detail, fix)

    def _describe_unknown_namespace(self, reference: Reference, task: Task | None) -> _ReferenceError:
        root = reference.root
        if root == "env":
            detail = "There is no `env` to read: only the list form has one, for its constants."
            fix = f"{_NAMESPACE_ADVICE} A secret can come from the environment: `{{source: env, key: NAME}}`."
            return _ReferenceError("NIKA-VALUES-002", detail, fix)
        if root == "vars":
            detail = "`vars` belongs to the list form, and this file is in the map form."
            return _ReferenceError("NIKA-VALUES-001", detail, _NAMESPACE_ADVICE)
        scopes = {**self._declarations, "with": task.bindings if task else (), "tasks": self._workflow.tasks}
        namespace = next((name for name, declared in scopes.items() if root in declared), None)
        if namespace:
            suggestion = f" Did you mean `{self._source_keys.get(namespace, namespace)}.{reference}`?"
        else:
            suggestion = self._suggest_name(root, [self._source_keys.get(name, name) for name in _NAMESPACES])
        if root in ("steps", "needs", "jobs"):
            fix = "Bind `tasks.NAME.output` under `with:`, and read `with.NAME`."
        elif task and task.for_each and not namespace:
            fix = "The current item of `for_each` is `item`."
        else:
            fix = "" if suggestion or self._workflow.form == "list" else _NAMESPACE_ADVICE
        return _ReferenceError(_UNRESOLVED, f"`{root}` is not a namespace.{suggestion}", fix)


def _check_computed_error_fields(recover: TemplatedValue, task: Task) -> Iterator[Finding]:
    """The safety rules treat `error.code` and `error.message` differently, so the file must say which is read."""
    expressions = (part for template in find_templates(recover) for part in template.parts if not isinstance(part, str))
    for node in (node for expression in expressions for node in iter_nodes(expression)):
        match node:
            case Index(target=Reference(root="error", path=path, span=span)) if path[:1] != ("details",):
                detail = "A field of `error` cannot be chosen by an expression."
                yield Finding(_UNRESOLVED, detail, span, task.name, "Write its name, as in `error.code`.")


def _check_iteration_variable(reference: Reference, section: _Section, task: Task | None) -> _ReferenceError | None:
    if task is None or task.for_each is None:
        return _ReferenceError(_UNRESOLVED, f"`{reference.root}` exists only in a task that has `for_each:`.")
    if section == "for_each":
        return _ReferenceError("NIKA-VAR-005", f"The collection cannot read `{reference.root}`, which comes from it.")
    return None


def _check_loop_variable(reference: Reference, section: _Section, task: Task | None) -> _ReferenceError | None:
    field = reference.path[0] if reference.path else None
    if field == "output":
        if section == "until":
            return None
        detail = "`loop.output` exists only in `loop.until`, when an iteration has ended."
        return _ReferenceError(_OUT_OF_SCOPE, detail, "The output of the iteration before is `loop.previous`.")
    if field not in LOOP_BODY_FIELDS:
        detail = f"`loop` has no `{field}`." if field is not None else "`loop` is a namespace, not a value."
        return _ReferenceError(
            _UNRESOLVED, detail, "Read `loop.index` or `loop.previous`, or `loop.output` in `until`."
        )
    if task is None or task.loop is None:
        return _ReferenceError(_UNRESOLVED, f"`loop.{field}` exists only in a task that has `loop:`.")
    if key := _SECTIONS_BEFORE_LOOP.get(section):
        detail = f"`{key}` is evaluated once, before the first iteration, so it cannot read `loop.{field}`."
        return _ReferenceError(_OUT_OF_SCOPE, detail, "To end the loop on a condition, write `loop.until`.")
    return None


def _check_group(reference: Reference, section: _Section, task: Task | None) -> _ReferenceError | None:
    if section == "with" and task and not task.unwind_targets:
        return None
    if not reference.path:
        return _ReferenceError("NIKA-DAG-008", "`group` alone names no group.", "Bind `group.NAME` under `with:`.")
    detail = f"`{reference}` can be read only under `with:`, in a task that is not an unwind task."
    return _ReferenceError(_OUT_OF_SCOPE, detail, "Bind it under `with:`, and read the binding.")
