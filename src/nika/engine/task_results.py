"""The results of the tasks of one workflow invocation, and the tasks that wait for another's result."""

import asyncio
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from nika.engine.control import TaskSuspended
from nika.engine.outcome import Outcome
from nika.errors import NikaError
from nika.language.model import ITEM_ROWS_FIELD, Task
from nika.trace.status import TaskStatus, WaitReason


class TaskResults:
    """Collects each task's result as the task ends.

    Attributes:
        values: What expressions read as `tasks`: the status, output, error and times of each ended task, by name.
        failures: The name and error of each failed task, in the order they ended. Unwind tasks are not listed.
        suspended: The names of the tasks that are left for a resume.
        on_blocked: Called when a task starts to wait in `wait_for_task`.
    """

    def __init__(self, upstream_work_ns: int = 0) -> None:
        """`upstream_work_ns` is when a task upstream of the whole invocation last finished real work."""
        self._upstream_work_ns = upstream_work_ns
        self.values: dict[str, dict[str, Any]] = {}
        self.failures: list[tuple[str, NikaError]] = []
        self.suspended: set[str] = set()
        self.on_blocked: Callable[[], None] | None = None
        self._last_work_ns: dict[str, int] = {}
        self._waiters: dict[str, list[tuple[str, asyncio.Future[None]]]] = {}  # by the awaited task
        self._wait_counts: Counter[str] = Counter()  # by the waiting task, whose items may each wait

    @property
    def blocked_task_count(self) -> int:
        """The number of tasks that wait in `wait_for_task`."""
        return len(self._wait_counts)

    def add_result(self, task: Task, outcome: Outcome, times: tuple[int, int] | None, *, has_worked: bool) -> None:
        """Store the result of `task`.

        Args:
            task: The task that ended.
            outcome: How it ended.
            times: When its work began and ended, in nanoseconds. None if it never started.
            has_worked: Whether it made or replayed a call.
        """
        error = None
        if outcome.error:
            error = {**outcome.error.to_record(), "task_id": task.name, "attempt": outcome.attempt_count}
        self.values[task.name] = {
            **dict.fromkeys(task.extract),
            **(outcome.extracts or {}),
            "started_at": _format_timestamp(times[0]) if times else None,
            "ended_at": _format_timestamp(times[1]) if times else None,
            "duration_ms": (times[1] - times[0]) // 1_000_000 if times else 0,
            "error": error,
            "status": outcome.status.value,
            "cause": outcome.cause.value,
            "output": outcome.value,
        }
        if task.for_each:
            self.values[task.name].setdefault(ITEM_ROWS_FIELD, outcome.item_rows)  # an extract of that name wins
        own_work_ns = times[1] if times and has_worked else 0
        self._last_work_ns[task.name] = max(own_work_ns, self.get_upstream_work_ns(task))

    def get_status(self, name: str) -> TaskStatus:
        """Return the status of the ended task `name`."""
        return TaskStatus(self.values[name]["status"])

    def get_upstream_work_ns(self, task: Task) -> int:
        """Return when a task upstream of `task` last finished real work, or 0 if none did."""
        return max([self._last_work_ns.get(edge.producer, 0) for edge in task.edges], default=self._upstream_work_ns)

    async def wait_for_task(self, name: str, waiting_task: str) -> bool:
        """Wait until task `name` has ended or never can, and return whether it has ended.

        Raises:
            TaskSuspended: It has not ended, but might after a resume.
        """
        if name not in self.values:
            future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters.setdefault(name, []).append((waiting_task, future))
            self._wait_counts[waiting_task] += 1
            if self.on_blocked:
                self.on_blocked()
            try:
                await future
            except asyncio.CancelledError:
                if future.cancelled():
                    self._end_wait(waiting_task)
                raise
        if name not in self.values and self.suspended:
            raise TaskSuspended(WaitReason.PAUSE)
        return name in self.values

    def wake_waiters(self, name: str) -> None:
        """End every wait for task `name`."""
        for waiting_task, future in self._waiters.pop(name, ()):
            if not future.done():
                future.set_result(None)
                self._end_wait(waiting_task)

    def wake_all_waiters(self) -> None:
        for name in list(self._waiters):
            self.wake_waiters(name)

    def _end_wait(self, waiting_task: str) -> None:
        self._wait_counts[waiting_task] -= 1
        if not self._wait_counts[waiting_task]:
            del self._wait_counts[waiting_task]


def _format_timestamp(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / 1e9, UTC).isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"
