"""Moves `tasks.*` references into `with:`, and replaces `depends_on` with equivalent edges.

In the map form, a binding also restricts the producer's statuses under which the task runs. So a task is rewritten
only if it would run under exactly the same statuses as before.
"""

import re
from typing import Any, NamedTuple

from nika.audit.repairs.editor import CannotRepairError, YamlEditor, get_entries
from nika.audit.repairs.references import get_body_nodes, iter_references
from nika.language.expressions.syntax_tree import Reference
from nika.language.findings import FILE_START
from nika.language.model import ALL_STATUSES, Status
from nika.language.parser.edges import PREDICATE_STATUSES, VALUE_STATUSES, classify_binding
from nika.language.parser.list_form import ReferenceHoister
from nika.language.yaml_tree import Node

_StatusSets = dict[str, frozenset[Status]]  # the statuses of each producer under which a task runs


class EdgeRewrite(NamedTuple):
    """The result of `rewrite_edges`."""

    rewritten_tasks: list[str]
    failure_reasons: list[str]  # one for each task that was left unchanged


def get_possible_statuses(task: Node) -> frozenset[Status]:
    """Return the statuses that `task` can end in, based on its own keys only."""
    when = task.get("when")
    can_skip = (when and when.value is not True) or task.get("for_each") or "skip" in get_entries(task.get("on_error"))
    return ALL_STATUSES if can_skip else ALL_STATUSES - {"skipped"}


def rewrite_edges(editor: YamlEditor) -> EdgeRewrite:
    """Add the bindings and `after:` entries that each task needs. `remove_depends_on` completes the change."""
    result = EdgeRewrite([], [])
    for name, task in editor.tasks.items():
        if any(predicate.value == "unwind" for predicate in get_entries(task.get("after")).values()):
            continue
        try:
            _TaskEdges(editor, name, task).rewrite()
        except CannotRepairError as error:
            result.failure_reasons.append(f"`{name}` {error}")
        else:
            result.rewritten_tasks.append(name)
    return result


def remove_depends_on(editor: YamlEditor, task_names: list[str]) -> None:
    """Remove `depends_on` from the tasks that `rewrite_edges` has rewritten."""
    for name in task_names:
        task = editor.tasks[name]
        if depends_on := task.get("depends_on"):
            editor.remove_entry_keeping_comments(task, depends_on)


class _TaskEdges:
    """The edges of one task."""

    def __init__(self, editor: YamlEditor, name: str, task: Node) -> None:
        self._editor, self._name, self._task = editor, name, task
        self._depends_on = task.get("depends_on")
        self._body_references = self._find_task_references(get_body_nodes(task))
        self._bound_references = self._find_task_references([task.get("with")])
        predicates = get_entries(task.get("after"))
        self._after = {
            producer: PREDICATE_STATUSES.get(str(node.value), ALL_STATUSES) for producer, node in predicates.items()
        }
        self._hoister = ReferenceHoister(get_entries(task.get("with")))

    def rewrite(self) -> None:
        """Queue the edits, or raise CannotRepairError before queuing any."""
        if not self._body_references and self._depends_on is None:
            return
        dependencies = self._parse_depends_on()
        if any((node := self._task.get(key)) and not isinstance(node.value, dict) for key in ("with", "after")):
            raise CannotRepairError("has a `with` or an `after` that is not a mapping")
        new_predicates = self._plan_edges(self._get_expected_statuses(dependencies))
        for match in self._body_references:
            binding = self._hoister(Reference("tasks", (match["name"], match["field"]), FILE_START))
            self._editor.replace_text(*match.span(), str(binding))
        new_bindings = {label: str(template) for label, template in self._hoister.added_bindings.items()}
        self._insert_entries({"with": new_bindings, "after": new_predicates})
        if self._body_references:
            self._editor.notes.append(f"`{self._name}`: moved its `tasks.*` references into `with`")
        if self._depends_on:
            self._editor.notes.append(f"`{self._name}`: replaced `depends_on` with equivalent edges")

    def _find_task_references(self, nodes: list[Node | None]) -> list[re.Match[str]]:
        matches = iter_references(self._editor, nodes)
        return [match for match in matches if match["root"] == "tasks" and match["name"] in self._editor.tasks]

    def _parse_depends_on(self) -> list[str]:
        names: Any = self._depends_on.to_data() if self._depends_on else []
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list) or not all(
            isinstance(name, str) and name in self._editor.tasks for name in names
        ):
            raise CannotRepairError("depends on something that is not a task")
        return names

    def _get_expected_statuses(self, dependencies: list[str]) -> _StatusSets:
        """Return the statuses under which the task runs as it is written."""
        has_condition = self._task.get("when") is not None
        if has_condition and not self._editor.was_list_form:
            self._require_explicit_failure_handling(dependencies)
        expected = _apply_bindings(self._after, [] if self._depends_on else self._bound_references)
        for producer in dependencies:  # a `when:` replaces the default restriction of `depends_on`
            expected[producer] = self._after.get(producer, ALL_STATUSES) & (
                ALL_STATUSES if has_condition else VALUE_STATUSES
            )
        return expected

    def _require_explicit_failure_handling(self, dependencies: list[str]) -> None:
        references = self._find_task_references([self._task.get("when")]) + self._bound_references
        observed = {match["name"] for match in references if match["field"] in ("status", "error")}
        for producer in dependencies:
            if producer not in self._after and producer not in observed:
                raise CannotRepairError(
                    f"has both `when` and `depends_on`, so it is unclear whether it should run after `{producer}` "
                    f"fails. Write `after: {{{producer}: success}}` or `after: {{{producer}: terminal}}`"
                )

    def _plan_edges(self, expected: _StatusSets) -> dict[str, str]:
        """Return the `after:` entries to add, and hoist the bindings, that make the task run exactly as `expected`."""
        admitted = _apply_bindings(self._after, self._bound_references + self._body_references)
        predicates = {}
        for producer, expected_statuses in expected.items():
            producer_node = self._editor.tasks.get(producer)
            possible = get_possible_statuses(producer_node) if producer_node else ALL_STATUSES - {"skipped"}
            admitted_statuses = admitted.get(producer, ALL_STATUSES)
            if excluded := (expected_statuses - admitted_statuses) & possible:
                raise CannotRepairError(self._describe_excluded_statuses(producer, excluded))
            if expected_statuses == ALL_STATUSES and producer not in admitted:
                predicates[producer] = "terminal"
            elif (admitted_statuses - expected_statuses) & possible:
                if "skipped" in possible or producer in self._after:  # only a binding admits just success and skipped
                    self._hoister(Reference("tasks", (producer, "output"), FILE_START))
                else:
                    predicates[producer] = "success"
        return predicates

    def _describe_excluded_statuses(self, producer: str, excluded: frozenset[Status]) -> str:
        matches = (match for match in self._bound_references + self._body_references if match["name"] == producer)
        field = next(match["field"] for match in matches if excluded - _get_binding_statuses(match))
        predicate = "failure" if field == "error" else "success"
        return (
            f"may run after `{producer}` ends as {' or '.join(sorted(excluded))}, which a binding of its `{field}` "
            f"would rule out. If it is meant only for a {predicate}, add `after: {{{producer}: {predicate}}}` to it, "
            "and repair the file again"
        )

    def _insert_entries(self, entries_by_key: dict[str, dict[str, str]]) -> None:
        new_blocks = {}
        for key, entries in entries_by_key.items():
            if block := self._task.get(key):
                self._editor.insert_entries(block, entries, next(reversed(block.value.values()), None))
            elif entries:
                new_blocks[key] = entries
        self._editor.insert_entries(self._task, new_blocks, self._depends_on)


def _get_binding_statuses(match: re.Match[str]) -> frozenset[Status]:
    return classify_binding((match["name"], match["field"]))[0]


def _apply_bindings(statuses: _StatusSets, references: list[re.Match[str]]) -> _StatusSets:
    """Return `statuses`, restricted as a binding of each of `references` would restrict them."""
    statuses = dict(statuses)
    for match in references:
        statuses[match["name"]] = statuses.get(match["name"], ALL_STATUSES) & _get_binding_statuses(match)
    return statuses
