"""Resolves the edges between tasks, from `with:`, `after:` and the list form's `depends_on`."""

from typing import Any, Literal

from nika.language.expressions.syntax_tree import Reference
from nika.language.findings import Span
from nika.language.graph import find_cycles
from nika.language.model import ALL_STATUSES, METADATA_FIELDS, Edge, Status, Task
from nika.language.parser.context import INVALID_VALUE_CODE, ParseContext
from nika.language.parser.tasks import UnlinkedTask, build_task
from nika.language.templates import iter_references
from nika.language.yaml_tree import find_span

type BindingKind = Literal["value", "terminal-observation", "failure-observation"]

VALUE_STATUSES: frozenset[Status] = frozenset(("success", "skipped"))  # those in which a task has an output
PREDICATE_STATUSES: dict[str, frozenset[Status]] = {
    "success": frozenset(("success",)),
    "failure": frozenset(("failure",)),
    "skipped": frozenset(("skipped",)),
    "terminal": ALL_STATUSES,
}
_ERROR_STATUSES: frozenset[Status] = frozenset(("failure", "skipped"))
_MAX_LISTED_CYCLE_LENGTH = 12


def classify_binding(path: tuple[str | int, ...]) -> tuple[frozenset[Status], BindingKind]:
    """Return the accepted statuses and the kind of the edge that a binding of `tasks.PATH` creates."""
    field = path[1] if len(path) > 1 else "output"
    if field == "error":
        return _ERROR_STATUSES, "failure-observation"
    if field in METADATA_FIELDS:
        return ALL_STATUSES, "terminal-observation"
    return VALUE_STATUSES, "value"


def link_tasks(context: ParseContext, unlinked_tasks: dict[str, UnlinkedTask]) -> dict[str, Task]:
    """Build each task with its edges. Cycles, and edges from a missing or unwind task, are reported to `context`."""
    return _TaskLinker(context, unlinked_tasks).link_all()


class _TaskLinker:
    def __init__(self, context: ParseContext, tasks: dict[str, UnlinkedTask]) -> None:
        self._context = context
        self._tasks = tasks
        self._unwind_names = {name for name, task in tasks.items() if "unwind" in task.fields.get("after", {}).values()}
        self._producer_names = tasks.keys() - self._unwind_names
        self._group_members: dict[str, list[str]] = {}
        # A large workflow repeats the same edges, so each distinct one is allocated once.
        self._interned_edges: dict[Edge, Edge] = {}
        self._fan_in_edges: dict[tuple[str, str], list[Edge]] = {}  # by group and label
        for name, task in tasks.items():
            if "group" in task.fields:
                members = self._group_members.setdefault(task.fields["group"], [])
                if name not in self._unwind_names:
                    members.append(name)

    def link_all(self) -> dict[str, Task]:
        linked_tasks = {}
        for name, task in self._tasks.items():
            self._context.task = name
            if name in self._unwind_names:
                linked_tasks[name] = build_task(self._context, task, (), self._resolve_unwind_targets(task))
            else:
                linked_tasks[name] = build_task(self._context, task, self._resolve_edges(task), ())
        self._report_cycles(linked_tasks)
        self._context.task = None
        return linked_tasks

    def _resolve_edges(self, task: UnlinkedTask) -> tuple[Edge, ...]:
        edges = self._resolve_binding_edges(task)
        if self._context.is_list_form:
            edges = self._apply_depends_on(task, edges)
        for producer, predicate in task.fields.get("after", {}).items():
            if producer in self._producer_names:
                edges.append(Edge(producer, PREDICATE_STATUSES[predicate], "control", predicate))
            else:
                self._report_invalid_producer(producer, find_span(task.node, "after", producer, key=True))
        return tuple([self._interned_edges.setdefault(edge, edge) for edge in dict.fromkeys(edges)])

    def _resolve_binding_edges(self, task: UnlinkedTask) -> list[Edge]:
        edges: list[Edge] = []
        for label, value in task.fields.get("with", {}).items():
            for reference in iter_references(value):
                if reference.root == "group":
                    edges += self._resolve_fan_in_edges(reference, label)
                elif reference.root == "tasks" and reference.path:
                    if (producer := str(reference.path[0])) in self._producer_names:
                        edges.append(Edge(producer, *classify_binding(reference.path), label))
                    else:
                        self._report_invalid_producer(producer, reference.span)
        return edges

    def _apply_depends_on(self, task: UnlinkedTask, binding_edges: list[Edge]) -> list[Edge]:
        """In the list form, `depends_on` alone decides which statuses are accepted, whatever the task reads."""
        statuses = ALL_STATUSES if "when" in task.fields else VALUE_STATUSES
        dependency_indexes = {name: index for index, name in enumerate(task.fields.get("depends_on", ()))}
        after = task.fields.get("after", {})
        edges, bound_producers = [], set()
        for edge in binding_edges:
            if edge.kind == "fan-in":
                edges.append(edge)
                continue
            producer = edge.producer
            is_dependency = producer in dependency_indexes
            if not is_dependency and producer not in after and producer not in bound_producers:
                self._report_undeclared_dependency(task, edge)
            bound_producers.add(producer)
            edges.append(Edge(producer, statuses if is_dependency else ALL_STATUSES, edge.kind, edge.label))
        for producer, index in dependency_indexes.items():
            if producer not in self._producer_names:
                self._report_invalid_producer(producer, find_span(task.node, "depends_on", index))
            elif producer not in bound_producers:
                edges.append(Edge(producer, statuses, "control", "depends_on"))
        return edges

    def _resolve_fan_in_edges(self, reference: Reference, label: str) -> list[Edge]:
        group: Any = reference.path[0] if reference.path else None
        if group not in self._group_members:
            detail = f"No task is in a group `{group}`.{self._context.suggest_name(str(group), self._group_members)}"
            fix = "Read `group.NAME`, and give each of its members `group: NAME`."
            self._context.add("NIKA-DAG-008", reference.span, detail if group else "`group` alone names no group.", fix)
            return []
        if (group, label) not in self._fan_in_edges:
            members = self._group_members[group]
            self._fan_in_edges[group, label] = [Edge(member, ALL_STATUSES, "fan-in", label) for member in members]
        return self._fan_in_edges[group, label]

    def _resolve_unwind_targets(self, task: UnlinkedTask) -> tuple[str, ...]:
        if "group" in task.fields:
            detail = "An unwind task is outside the plan, so it cannot be in a group."
            self._context.add("NIKA-DAG-009", find_span(task.node, "group"), detail, "Remove `group`.")
            del task.fields["group"]
        for reference in iter_references(task.fields.get("with")):
            if reference.root == "group":
                self._resolve_fan_in_edges(reference, "")  # only to report an unknown group
        targets = []
        for producer, predicate in task.fields["after"].items():
            if producer not in self._tasks:
                self._report_invalid_producer(producer, find_span(task.node, "after", producer, key=True))
            elif predicate == "unwind":
                targets.append(producer)
            else:
                span = find_span(task.node, "after", producer)
                detail = f"An unwind task runs at once when its task ends, so it cannot also wait for `{producer}`."
                self._context.add(INVALID_VALUE_CODE, span, detail, "Remove one of the two.")
        return tuple(targets)

    def _report_undeclared_dependency(self, task: UnlinkedTask, edge: Edge) -> None:
        binding = task.fields["with"][edge.label]
        span = next(reference.span for reference in iter_references(binding) if reference.path[:1] == (edge.producer,))
        detail = f"`{task.name}` reads `{edge.producer}`, but does not depend on it."
        self._context.add("NIKA-DAG-003", span, detail, f"Add `{edge.producer}` to its `depends_on`.")

    def _report_invalid_producer(self, name: str, span: Span) -> None:
        if name in self._unwind_names:
            detail = f"`{name}` is an unwind task, which is outside the plan: nothing can wait for it or read it."
            self._context.add("NIKA-DAG-002", span, detail, "Wait for the task that it cleans up after.")
        else:
            detail = f"There is no task `{name}`.{self._context.suggest_name(name, self._tasks)}"
            fix = "Name a task of this file."
            if self._context.inline_depth:
                fix = "Name a task of this inline workflow. To read one outside it, bind that in the caller's `with:`."
            self._context.add("NIKA-DAG-002", span, detail, fix)

    def _report_cycles(self, tasks: dict[str, Task]) -> None:
        dependencies = {
            name: [target for target in task.unwind_targets if target in self._unwind_names]
            if task.unwind_targets
            else [edge.producer for edge in task.edges]
            for name, task in tasks.items()
        }
        for cycle in find_cycles(dependencies):
            path = [*cycle, cycle[0]]
            self._context.task = path[0]
            span = _find_edge_span(tasks[path[0]], producer=path[1])
            self._context.add("NIKA-DAG-001", span, _describe_cycle(path), "Remove one of these edges.")


def _describe_cycle(path: list[str]) -> str:
    if path[0] == path[1]:
        return f"`{path[0]}` waits for itself."
    if len(path) > _MAX_LISTED_CYCLE_LENGTH:
        head, tail = path[:6], path[-5:]
        path = [*head, f"({len(path) - len(head) - len(tail)} more)", *tail]
    return f"These tasks wait for each other, so none can start: {' → '.join(path)}."


def _find_edge_span(task: Task, producer: str) -> Span:
    for reference in iter_references(task.bindings):
        if reference.root == "tasks" and reference.path[:1] == (producer,):
            return reference.span
    if (after := task.node.get("after")) and (entry := after.get(producer)):
        return entry.key_span
    return (task.node.get("depends_on") or task.node).key_span
