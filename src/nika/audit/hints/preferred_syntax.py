"""The specification's `one-obvious-way` lints: constructs for which the language has a preferred equivalent."""

import re
from collections.abc import Iterator
from posixpath import basename

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import (
    get_bare_reference,
    get_inline_workflow,
    get_literal_argv,
    get_verb_values,
    resolve_binding,
)
from nika.catalog.hints import HINTS
from nika.language.findings import Hint
from nika.language.model import ITEM_ROWS_FIELD, Exec, InvokeTool, InvokeWorkflow, Task, Workflow
from nika.language.templates import find_templates, iter_references, map_templates
from nika.language.yaml_tree import find_span

_MIN_UNROLLED_CHAIN_LENGTH = 3
# A jq program that ends by iterating, or that is a path through an iteration.
_JQ_STREAM_PATTERN = r"""(?s).*[\w.)\]"?]\[\]\??|\.[\w.]*+\[\][\w.?]*"""


def check_preferred_syntax(context: AnalysisContext) -> Iterator[Hint]:
    """Apply every `one-obvious-way` lint."""
    workflow = context.workflow
    yield from _check_unhandled_skips(workflow)
    yield from _check_unrolled_loops(workflow)
    extract_key = "output" if workflow.form == "list" else "extract"
    for task in workflow.tasks.values():
        if task.edges:
            yield from _check_control_edges(task, workflow)
        if task.for_each and _get_program_name(task) in ("timeout", "gtimeout"):
            yield _build_hint("006", f"`{task.name}` limits the time of each item with a program.", task, "exec")
        for name, program in task.extract.items():
            if "[]" in program and re.fullmatch(_JQ_STREAM_PATTERN, program.strip()):
                detail = f"`{name}` gives one value for each item, and must give just one."
                yield _build_hint("009", detail, task, extract_key, name)
        if task.on_error and str(get_bare_reference(task.on_error.recover)) == "error.message":
            yield _build_hint("014", f"The error message of `{task.name}` looks like its output.", task, "on_error")
        if producer := _find_transposed_producer(task, workflow):
            detail = f"`{task.name}` pairs the outputs of `{producer}` with another list, by index."
            yield _build_hint("015", detail, task, "invoke")
        if task.for_each and task.for_each.has_row_readers and ITEM_ROWS_FIELD in task.extract:
            detail = f"`tasks.{task.name}.items` is this extract, which hides the rows of the `for_each`."
            span = find_span(task.node, extract_key, ITEM_ROWS_FIELD, key=True)
            yield Hint("one-obvious-way/015", detail, span, task.name, "To read the rows, rename the extract.")
        if producer := _find_extract_candidate(task, workflow):
            detail = f"`{task.name}` is a separate task that only transforms the output of `{producer}`."
            yield _build_hint("013", detail, task, "invoke")


def _build_hint(rule_number: str, detail: str, task: Task, *key_path: str) -> Hint:
    rule = f"one-obvious-way/{rule_number}"
    return Hint(rule, detail, find_span(task.node, *key_path, key=True), task.name, HINTS[rule].remedy)


def _get_program_name(task: Task) -> str:
    argv = get_literal_argv(task.verb) if isinstance(task.verb, Exec) else []
    return basename(argv[0]) if argv else ""


def _serialize_verb(task: Task) -> str:
    """Return the verb of `task` as text that does not depend on where it is written."""
    verb = task.verb
    if get_inline_workflow(task):
        return str((task.node.get("invoke") or task.node).to_data())
    name = (
        verb.tool if isinstance(verb, InvokeTool) else verb.target if isinstance(verb, InvokeWorkflow) else verb.keyword
    )
    return f"{name} {map_templates(get_verb_values(verb), str)}"


def _check_unhandled_skips(workflow: Workflow) -> Iterator[Hint]:
    """Hint once at each `on_error.skip` task that has a dependent which does not allow for its null output."""
    tasks = workflow.tasks
    unreported = {name for name, task in tasks.items() if task.on_error and task.on_error.action == "skip"}
    for task in tasks.values() if unreported else ():
        handled = _find_tested_producers(task)
        for edge in task.edges:
            name = edge.producer
            if edge.kind == "value" and name in unreported and name not in handled and not tasks[name].for_each:
                unreported.remove(name)
                detail = f"If `{name}` fails it is skipped, and `{task.name}` then runs on null."
                yield _build_hint("002", detail, tasks[name], "on_error")


def _find_tested_producers(task: Task) -> set[str]:
    """Return the producers whose outcome `task` tests, with an edge or in its `when:`."""
    explicit_edges = (edge for edge in task.edges if (edge.kind, edge.label) != ("control", "depends_on"))
    producers = {edge.producer for edge in explicit_edges if edge.kind != "value"}
    for reference in iter_references(task.when):
        if reference.root == "with" and reference.path:
            targets = iter_references(task.bindings.get(str(reference.path[0])))
            producers.update(str(target.path[0]) for target in targets if target.root == "tasks" and target.path)
    return producers


def _check_control_edges(task: Task, workflow: Workflow) -> Iterator[Hint]:
    control_edges = [edge for edge in task.edges if edge.kind == "control"]
    value_producers = {edge.producer for edge in task.edges if edge.kind == "value"}
    for edge in control_edges:
        name = edge.producer
        if edge.label == "failure" and _is_duplicate(task, workflow.tasks[name]):
            yield _build_hint("003", f"`{task.name}` repeats `{name}` when that fails.", task, "after", name)
        elif edge.label == "failure" and _returns_constant(task):
            yield _build_hint("004", f"`{task.name}` only supplies a fallback value for `{name}`.", task, "after", name)
        elif edge.label == "terminal" and name in value_producers:
            detail = f"`{name}: terminal` adds nothing to the binding of its output."
            yield _build_hint("010", detail, task, "after", name)
    follows_all_tasks = len(control_edges) == len(task.edges) == len(workflow.tasks) - 1 > 1
    if follows_all_tasks and all(edge.label == "terminal" for edge in control_edges):
        detail = f"`{task.name}` follows every other task, whatever happens, and reads none."
        yield _build_hint("005", detail, task, "after")


def _is_duplicate(task: Task, other: Task) -> bool:
    has_same_bindings = map_templates(task.bindings, str) == map_templates(other.bindings, str)
    return has_same_bindings and _serialize_verb(task) == _serialize_verb(other)


def _returns_constant(task: Task) -> bool:
    verb = task.verb
    only_prints = isinstance(verb, Exec) and _get_program_name(task) in ("echo", "printf") and not _has_operators(verb)
    only_computes = isinstance(verb, InvokeTool) and verb.tool in ("nika:jq", "nika:value")
    return (only_prints or only_computes) and not find_templates(get_verb_values(verb))


def _has_operators(verb: Exec) -> bool:
    return isinstance(verb.shell, str) and any(operator in verb.shell for operator in "|>;&\n")


def _check_unrolled_loops(workflow: Workflow) -> Iterator[Hint]:
    """Hint at each chain of tasks, linked only by control edges, that differ only in their numbers."""
    tasks = workflow.tasks
    successors: dict[str, str] = {}
    for name, task in tasks.items():
        if len(task.edges) == 1 and task.edges[0].kind == "control" and "success" in task.edges[0].accepted_statuses:
            previous = tasks[task.edges[0].producer]
            if previous.name not in successors and _differs_only_in_numbers(previous, task):
                successors[previous.name] = name
    for head in successors.keys() - successors.values():
        length, name = 1, head
        while name in successors:
            length, name = length + 1, successors[name]
        if length >= _MIN_UNROLLED_CHAIN_LENGTH:
            detail = f"`{head}` starts a chain of {length} tasks that differ only in a number."
            yield _build_hint("007", detail, tasks[head])


def _differs_only_in_numbers(task: Task, other: Task) -> bool:
    if type(task.verb) is not type(other.verb):
        return False
    text, other_text = _serialize_verb(task), _serialize_verb(other)
    return text != other_text and re.sub(r"\d+", "", text) == re.sub(r"\d+", "", other_text)


def _find_transposed_producer(task: Task, workflow: Workflow) -> str | None:
    """Return a `for_each` task whose output `task` binds, if that is a `nika:jq` task that calls `transpose`."""
    match task.verb:
        case InvokeTool(tool="nika:jq", args={"expression": str(program)}) if re.search(r"\btranspose\b", program):
            for reference in iter_references(task.bindings):
                producer = workflow.tasks.get(str(reference.path[0])) if reference.path[1:] == ("output",) else None
                if reference.root == "tasks" and producer and producer.for_each:
                    return producer.name
    return None


def _find_extract_candidate(task: Task, workflow: Workflow) -> str | None:
    """Return the producer on which an `extract:` could replace `task`, if that is a `nika:jq` task."""
    verb = task.verb
    if not (isinstance(verb, InvokeTool) and verb.tool == "nika:jq" and isinstance(verb.args, dict)):
        return None
    has_own_policy = task.when is not True or task.for_each or task.on_error or task.retry or task.returns or task.group
    if has_own_policy or task.loop or len(task.edges) != 1 or not isinstance(verb.args.get("expression"), str):
        return None
    reference = resolve_binding(get_bare_reference(verb.args.get("input")), task)
    producer = task.edges[0].producer
    if reference and reference.root == "tasks" and reference.path == (producer, "output"):
        return None if workflow.tasks[producer].for_each else producer
    return None
