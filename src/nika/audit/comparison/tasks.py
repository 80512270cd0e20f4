"""Compares two versions of a workflow task by task, child workflows included."""

from collections.abc import Iterable, Iterator

from nika.audit.comparison.authority import (
    PERSON_GATE,
    Authority,
    NestedTask,
    build_task_authority,
    build_workflow_authority,
    list_nested_tasks,
)
from nika.audit.comparison.changes import Change, ChangeKind, compare_abilities, compare_limits, describe_gains
from nika.audit.comparison.grants import iter_added_grants, iter_added_process_reads, list_added_tools
from nika.audit.context import AnalysisContext
from nika.audit.model_uses import get_model_uses
from nika.language.model import InvokeTool, Task


class TaskComparison:
    """Walks both trees together. A change is listed where it is made, and not again for each task that inherits it."""

    def __init__(self, root: str) -> None:
        self.changes: list[Change] = []
        self._root = root
        self._visited: set[tuple[AnalysisContext, AnalysisContext, Authority, Authority]] = set()

    def compare_workflows(
        self,
        old: AnalysisContext,
        new: AnalysisContext,
        old_caller: Authority | None,
        new_caller: Authority | None,
        address: str,
        inherited: frozenset[Change],
    ) -> None:
        """Compare the workflows that the task at `address` calls. `inherited` has the changes of its callers."""
        old_workflow, new_workflow = (
            build_workflow_authority(old, old_caller),
            build_workflow_authority(new, new_caller),
        )
        if (old, new, old_workflow, new_workflow) in self._visited:  # a child can have exponentially many callers
            return
        self._visited.add((old, new, old_workflow, new_workflow))
        inherited = self._add_changes(self._compare(old_workflow, new_workflow), address, inherited)
        old_tasks = {name: build_task_authority(old, task, old_workflow) for name, task in old.workflow.tasks.items()}
        old_names = _pair_tasks(old.workflow.tasks, new.workflow.tasks)
        prefix = address and f"{address}/"
        added_tasks: list[NestedTask] = []
        for name, task in new.workflow.tasks.items():
            authority = build_task_authority(new, task, new_workflow)
            if (old_name := old_names.get(name)) is None:
                self.changes.append(Change(ChangeKind.TASK, False, "is new", prefix + name))
                added_tasks += list_nested_tasks(new, task, authority, prefix + name)
                continue
            task_changes = self._add_changes(self._compare(old_tasks[old_name], authority), prefix + name, inherited)
            if old_name in old.children and name in new.children:
                old_child, new_child = old.children[old_name], new.children[name]
                self.compare_workflows(
                    old_child, new_child, old_tasks[old_name], authority, prefix + name, task_changes
                )
        removed_names = old_tasks.keys() - old_names.values()
        if not (added_tasks or removed_names):
            return
        nested_by_name = {
            name: list_nested_tasks(old, old.workflow.tasks[name], authority, prefix + name)
            for name, authority in old_tasks.items()
        }
        self.changes += (Change(ChangeKind.TASK, False, "is removed", prefix + name) for name in sorted(removed_names))
        removed_tasks = [nested for name in sorted(removed_names) for nested in nested_by_name[name]]
        previous_tasks = [nested for nested_tasks in nested_by_name.values() for nested in nested_tasks]
        self._compare_unpaired_tasks(added_tasks, removed_tasks, previous_tasks, inherited)

    def _compare_unpaired_tasks(
        self,
        added_tasks: list[NestedTask],
        removed_tasks: list[NestedTask],
        previous_tasks: list[NestedTask],
        inherited: frozenset[Change],
    ) -> None:
        """An added task with a removed one's name has moved into or out of a child, or has another verb."""
        removed_by_name = {nested.task.name: nested for nested in removed_tasks if not nested.is_call}
        added_names = {nested.task.name for nested in added_tasks if not nested.is_call}
        vanished_tasks = [nested for nested in removed_tasks if nested.is_call or nested.task.name not in added_names]
        for added in added_tasks:
            if not added.is_call and (moved := removed_by_name.get(added.task.name)):
                self._add_changes(self._compare(moved.authority, added.authority), added.address, inherited)
            else:
                changes = self._describe_new_task(added, vanished_tasks, previous_tasks)
                self._add_changes(dict.fromkeys(changes), added.address, inherited)
        for vanished in vanished_tasks:
            if vanished.task.fence.mandatory:
                self.changes.append(Change(ChangeKind.TASK, True, "was `mandatory`, and is removed", vanished.address))

    def _add_changes(self, changes: Iterable[Change], address: str, inherited: frozenset[Change]) -> frozenset[Change]:
        own_changes = [change for change in changes if change not in inherited]
        self.changes += (Change(item.kind, item.widens, item.description, address or None) for item in own_changes)
        return inherited.union(own_changes) if own_changes else inherited

    def _list_added_grants(self, old: Authority, new: Authority) -> list[str]:
        arguments = (old.permits, new.permits, self._root)
        return (
            []
            if old.permits == new.permits
            else [*iter_added_grants(*arguments), *iter_added_process_reads(*arguments)]
        )

    def _compare(self, old: Authority, new: Authority) -> Iterator[Change]:
        yield from describe_gains(
            ChangeKind.PERMIT, self._list_added_grants(old, new), self._list_added_grants(new, old)
        )
        yield from compare_limits(dict(old.shared_limits + old.limits), dict(new.shared_limits + new.limits))
        old_safeguards, new_safeguards = old.safeguards | old.own_safeguards, new.safeguards | new.own_safeguards
        for phrase in sorted(old_safeguards ^ new_safeguards):
            is_lost = phrase in old_safeguards
            yield Change(ChangeKind.SAFEGUARD, is_lost, f"{'no longer' if is_lost else 'now'} {phrase}")
        yield from compare_abilities(ChangeKind.ABILITY, old.abilities, new.abilities)
        if old.callable_tools != new.callable_tools:
            gained, lost = (
                [f"let a model call `{name}`" for name in list_added_tools(first.callable_tools, second.callable_tools)]
                for first, second in ((old, new), (new, old))
            )
            yield from describe_gains(ChangeKind.ABILITY, gained, lost)

    def _describe_new_task(
        self, added: NestedTask, vanished_tasks: list[NestedTask], previous_tasks: list[NestedTask]
    ) -> Iterator[Change]:
        """A new task widens only if it escapes what restricted the old ones, since the permits bound the rest."""
        authority = added.authority
        yield from compare_abilities(ChangeKind.ABILITY, (), authority.abilities)
        if authority.callable_tools:
            tool_sets = [old.authority.callable_tools for old in previous_tasks] or [()]
            added_tools = min((list_added_tools(tools, authority.callable_tools) for tools in tool_sets), key=len)
            yield from describe_gains(ChangeKind.ABILITY, (f"let a model call `{name}`" for name in added_tools), ())
        for is_peer in (_has_effects, _calls_model):
            if is_peer(added) and (peers := [old.authority for old in previous_tasks if is_peer(old)]):
                yield from min((_list_lost_fences(peer, authority) for peer in peers), key=len)
                for replaced in filter(is_peer, vanished_tasks):
                    yield from _list_lost_fences(replaced.authority, authority)
        if added.has_effects and (effectful := [old.authority for old in previous_tasks if old.has_effects]):
            if PERSON_GATE not in authority.safeguards and any(PERSON_GATE in old.safeguards for old in effectful):
                yield Change(ChangeKind.SAFEGUARD, True, "has effects without the person's approval that others need")
            added_grants = min((self._list_added_grants(old, authority) for old in effectful), key=len)
            yield from describe_gains(ChangeKind.PERMIT, added_grants, ())


def _has_effects(nested: NestedTask) -> bool:
    return nested.has_effects


def _calls_model(nested: NestedTask) -> bool:
    return any(use.caller is nested.task for use in get_model_uses(nested.context))


def _list_lost_fences(old: Authority, new: Authority) -> list[Change]:
    """Return a widening for each safeguard and fence limit of the task `old` that the unrelated task `new` escapes."""
    lost_safeguards = sorted(old.safeguards - new.safeguards)
    limit_changes = compare_limits(dict(old.shared_limits), dict(new.shared_limits))
    return [
        *(Change(ChangeKind.SAFEGUARD, True, f"is unlike an old task, which {phrase}") for phrase in lost_safeguards),
        *(change for change in limit_changes if change.widens),
    ]


def _pair_tasks(old: dict[str, Task], new: dict[str, Task]) -> dict[str, str]:
    """Return the old name of each new task that has one. A removed and an added task of one kind are a renaming."""
    old_names = {name: name for name in new if name in old and type(old[name].verb) is type(new[name].verb)}
    removed_names: dict[tuple[type, str], list[str]] = {}
    for name, task in old.items():
        if name not in old_names:
            removed_names.setdefault(_get_kind(task), []).append(name)
    for name, task in new.items():
        if name not in old_names and (candidates := removed_names.get(_get_kind(task))):
            old_names[name] = candidates.pop(0)
    return old_names


def _get_kind(task: Task) -> tuple[type, str]:
    return type(task.verb), task.verb.tool if isinstance(task.verb, InvokeTool) else ""
