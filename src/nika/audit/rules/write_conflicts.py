"""Two writes to one path are ordered by the graph.

A set of writers is a bit mask, so computing which of them precede a task costs one operation per edge.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from msgspec import structs

from nika.audit.context import AnalysisContext
from nika.audit.effects import ResourceAccess, get_effects
from nika.audit.inline_scopes import get_inline_child
from nika.audit.route_fields import get_access_value
from nika.audit.template_fields import get_bare_reference
from nika.language.findings import Finding, Hint, downgrade_unless_portable
from nika.language.globs import normalize_path
from nika.language.model import InvokeTool, Task
from nika.language.templates import is_item_dependent
from nika.language.yaml_tree import find_span

_Writes = dict[str, ResourceAccess]  # by absolute path, or by the reference to an input that has no default
_OVERWRITERS = ("nika:write", "nika:write_table")


def check_write_conflicts(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report paths that every item of a concurrent fan-out writes, or that two tasks write in no fixed order."""
    tasks = context.workflow.tasks
    writes_by_task = {name: writes for name, task in tasks.items() if (writes := _find_known_writes(context, task))}
    for name, task in tasks.items():
        if task.for_each and (task.for_each.max_parallel != 1 or context.portable):
            yield from _check_fan_out(task, writes_by_task.get(name, {}))
    writer_counts = Counter(path for writes in writes_by_task.values() for path in writes)
    contended_writes = {
        name: writes for name, writes in writes_by_task.items() if any(writer_counts[path] > 1 for path in writes)
    }
    if contended_writes:
        yield from _check_order(context, contended_writes)


def _find_known_writes(context: AnalysisContext, task: Task) -> _Writes:
    writes: _Writes = {}
    for access in get_effects(context)[task.name].accesses:
        if access.mode != "write" or access.kind != "file" or access.is_deferred:
            continue
        if access.exact_target:
            writes[normalize_path(access.exact_target, context.project.root)] = access
        elif (reference := get_bare_reference(get_access_value(task, access))) and reference.root == "inputs":
            writes[str(reference)] = structs.replace(access, target=str(reference))
    if child := get_inline_child(context, task):  # it shares the file's inputs
        inner_writes = (_find_known_writes(child, inner_task) for inner_task in child.workflow.tasks.values())
        for key, access in chain.from_iterable(map(dict.items, inner_writes)):
            if key.startswith("inputs."):
                writes[key] = structs.replace(access, key_path=("invoke", "tasks"))
    return writes


def _check_fan_out(task: Task, writes: _Writes) -> Iterator[Finding]:
    shared_writes, verb = list(writes.values()), task.verb
    if not shared_writes and isinstance(verb, InvokeTool) and verb.tool in _OVERWRITERS and isinstance(verb.args, dict):
        path = verb.args.get("path")  # unknown before the run, but it may still be the same for every item
        item_bindings = {name: value for name, value in task.bindings.items() if is_item_dependent(value)}
        if path is not None and not is_item_dependent(path, item_bindings):
            shared_writes = [ResourceAccess("write", str(path), ("invoke", "args", "path"))]
    for access in shared_writes:
        detail = f"Every item of `{task.name}` writes `{access.target}`, so one could overwrite another's result."
        fix = "Put `${{ index }}` in the path, or write once, after the fan-out."
        if task.for_each and task.for_each.max_parallel != 1:
            fix += " With `max_parallel: 1`, the items write in order."
        yield Finding("NIKA-SEC-012", detail, find_span(task.node, *access.key_path), task.name, fix)


def _check_order(context: AnalysisContext, writes_by_task: dict[str, _Writes]) -> Iterator[Finding | Hint]:
    writer_bits = {name: 1 << index for index, name in enumerate(writes_by_task)}
    finished_masks: dict[str, int] = {}  # the writers that have finished by the time that each task has
    last_writers: dict[str, str] = {}  # by path; if each writer follows the previous one, all are ordered
    for task in context.sorted_tasks:
        name, preceding_mask = task.name, 0
        unwind_targets = () if context.portable else task.unwind_targets  # the specification gives them no order
        for producer in unwind_targets or (edge.producer for edge in task.edges):
            preceding_mask |= finished_masks.get(producer, 0)
        for path, access in writes_by_task.get(name, {}).items():
            other = last_writers.get(path)
            if other and not preceding_mask & writer_bits[other]:
                detail = f"`{other}` and `{name}` both write `{access.target}`, and neither waits for the other."
                fix = f"Add `after: {{{other}: terminal}}`, or use another path."
                finding = Finding("NIKA-SEC-012", detail, find_span(task.node, *access.key_path), name, fix)
                # Earlier releases compared only paths, and two conditions may exclude each other.
                is_certain = path.startswith("/") or True in (task.when, context.workflow.tasks[other].when)
                yield finding if is_certain else downgrade_unless_portable(finding, portable=context.portable)
            last_writers[path] = name
        finished_masks[name] = preceding_mask | writer_bits.get(name, 0)
        for producer in unwind_targets:  # a task finishes only after its unwind tasks
            finished_masks[producer] = finished_masks.get(producer, 0) | finished_masks[name]
