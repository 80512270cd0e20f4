"""What skipping a task, or restarting from it, does to the other tasks of a run."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from nika.engine.directives import find_directive_error, iter_cancelled_tasks
from nika.engine.workflow_tree import find_downstream_paths, iter_tasks_on_path
from nika.language.model import Workflow
from nika.trace.unit_key import TaskName, UnitKey


class TaskImpact(Struct, frozen=True, kw_only=True):
    """The effects of both actions on one task. Other tasks are named by their paths, without items.

    Attributes:
        skip_denial: Why the task may not be skipped, or None if it may.
        skip_cancels: The tasks that a skip cancels, because they need its success.
        restart_repeats: The other tasks that a restart runs again.
        restart_leaves_skipped: The tasks downstream that stay skipped in a restart, by an earlier request.
        restart_leaves_cancelled: The tasks downstream that an earlier skip still cancels.
    """

    skip_denial: str | None
    skip_cancels: list[str]
    restart_repeats: list[str]
    restart_leaves_skipped: list[str]
    restart_leaves_cancelled: list[str]


def compute_task_impact(workflow: Workflow, address: UnitKey, skips: Sequence[UnitKey]) -> TaskImpact:
    """Return the impact for the task or item at `address`, in a run of `workflow` that has the requested `skips`."""
    path = address.strip_items()
    is_known = len(list(iter_tasks_on_path(workflow, path))) == len(path)
    downstream = find_downstream_paths(workflow, path) - {path} if is_known else set()
    skipped = {skip.strip_items() for skip in skips if not skip.is_item} - {path}
    cancelled = {task for skip in skipped for task in _iter_cancelled_paths(workflow, skip)} - skipped
    return TaskImpact(
        skip_denial=find_directive_error(workflow, "skip", str(address)),
        skip_cancels=[] if address.is_item else sorted(map(str, _iter_cancelled_paths(workflow, path))),
        restart_repeats=sorted(map(str, downstream - skipped - cancelled)),
        restart_leaves_skipped=sorted(map(str, downstream & skipped)),
        restart_leaves_cancelled=sorted(map(str, (downstream | {path}) & cancelled)),
    )


def _iter_cancelled_paths(workflow: Workflow, skipped_path: UnitKey) -> Iterator[UnitKey]:
    tasks = list(iter_tasks_on_path(workflow, skipped_path))
    if len(tasks) == len(skipped_path):
        for task in iter_cancelled_tasks(*tasks[-1]):
            yield skipped_path.caller.join(TaskName(task.name))
