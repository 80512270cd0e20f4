"""Validates the directives that a person can give to a run, and the task addresses that they name."""

from collections.abc import Iterator

from nika.catalog.formatting import format_suggestion
from nika.engine.workflow_tree import get_child_workflow, iter_tasks_on_path
from nika.language.directives import get_skip_denial_reason
from nika.language.graph import get_consumers
from nika.language.model import Task, Workflow
from nika.trace.unit_key import ItemIndex, Iteration, TaskName, UnitKey

_RUN_DIRECTIVES = ("pause", "stop")
_TASK_DIRECTIVES = ("pause-before", "skip")


def find_address_error(workflow: Workflow, address: str) -> str | None:
    """Return why `address`, such as `task`, `task[3]`, `task@2` or `caller/task`, names no unit; or else None."""
    try:
        segments = UnitKey.parse(address)
    except ValueError as error:
        return f"there is no task `{address}`: {error}"
    current: Workflow | None = workflow
    task: Task | None = None
    for length, segment in enumerate(segments, 1):
        if isinstance(segment, TaskName):
            if current is None or segment.name not in current.tasks:
                suggestion = format_suggestion(segment.name, current.tasks) if current else ""
                return f"there is no task `{address}`{'.' if suggestion else ''}{suggestion}"
            task = current.tasks[segment.name]
            current = get_child_workflow(task)
        elif isinstance(segment, Iteration):
            if not (task and task.loop and segment.index < task.loop.max_iterations):
                return f"`{UnitKey(segments[:length])}` is not an iteration of a `loop`, which counts from 0"
            if task.for_each and not isinstance(segments[length - 2], ItemIndex):
                return f"`{task.name}` has a loop for each item, so name one, as in `{task.name}[0]@{segment.index}`"
        elif not (isinstance(segment, ItemIndex) and task and task.for_each):
            return f"`{UnitKey(segments[:length])}` is not an item of a `for_each`"
    return None


def find_directive_error(workflow: Workflow, directive: str, address: str | None) -> str | None:
    """Return why `workflow` does not allow `directive` for the unit at `address`, or None if it does."""
    if directive in _RUN_DIRECTIVES:
        return f"`{directive}` is for the whole run, and takes no task" if address else None
    if directive not in _TASK_DIRECTIVES:
        return f"`{directive}` is not one of {', '.join(_RUN_DIRECTIVES + _TASK_DIRECTIVES)}"
    if not address:
        return f"`{directive}` needs a task"
    if address_error := find_address_error(workflow, address):
        return address_error
    key = UnitKey.parse(address)
    if directive == "pause-before":
        return "a pause comes before a whole task, not an item or an iteration" if key.is_item else None
    return find_skip_error(workflow, key)


def find_skip_error(workflow: Workflow, key: UnitKey) -> str | None:
    """Return why the unit with the address or key `key` may not be skipped, or None if it may."""
    path = list(iter_tasks_on_path(workflow, key))
    if len(path) < len(key.task_names):
        return f"there is no task `{key}`"
    parent, task = path[-1]
    if key.is_item and not (task.loop if isinstance(key[-1], Iteration) else task.for_each):
        return f"there is no task `{key}`"
    return get_skip_denial_reason(task) or (None if key.is_item else find_mandatory_dependent_error(parent, task))


def find_mandatory_dependent_error(workflow: Workflow, skipped: Task) -> str | None:
    """Return a message if skipping the task `skipped` would cancel a mandatory task, or else None."""
    mandatory = next((task for task in iter_cancelled_tasks(workflow, skipped) if task.fence.mandatory), None)
    return f"skipping `{skipped.name}` would cancel `{mandatory.name}`, which is mandatory" if mandatory else None


def iter_cancelled_tasks(workflow: Workflow, skipped: Task) -> Iterator[Task]:
    """Yield each task of `workflow` that is cancelled if the task `skipped` is skipped."""
    consumers = get_consumers(workflow)
    statuses, stack = {skipped.name: "skipped"}, [skipped.name]
    while stack:
        producer = stack.pop()
        for name, edge in consumers.get(producer, ()):
            if statuses[producer] not in edge.accepted_statuses and name not in statuses:
                yield workflow.tasks[name]
                statuses[name] = "cancelled"
                stack.append(name)
