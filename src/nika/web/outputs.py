"""The outputs of a run, of its tasks and of their items."""

from typing import Any

from nika.trace.reducer import RunState, TaskState
from nika.trace.status import RunStatus, TaskStatus

NO_OUTPUT = object()  # None is a valid output


def get_run_outputs(state: RunState) -> Any:
    """Return the run's outputs, or `NO_OUTPUT` unless it has succeeded."""
    return state.ending.outputs if state.ending and state.status is RunStatus.SUCCESS else NO_OUTPUT


def get_task_output(task: TaskState, item_index: int | None) -> Any:
    """Return the output of the task or of one item, or `NO_OUTPUT` until the whole task has succeeded."""
    if task.status is not TaskStatus.SUCCESS:
        return NO_OUTPUT
    if item_index is None:
        return task.output
    has_item_outputs = isinstance(task.output, list) and len(task.output) == task.items
    return task.output[item_index] if has_item_outputs else NO_OUTPUT
