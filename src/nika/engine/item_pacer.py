"""`for_each.min_interval`: the minimum time between the starts of two items."""

import asyncio

from nika.engine.context import TaskContext, UnitContext
from nika.trace.unit_key import UnitKey


class ItemPacer:
    """Delays the items of `task` so that they start in order, at least `interval_seconds` apart.

    An item with recorded calls started in an earlier attempt, so a resume replays it without a delay.
    """

    def __init__(self, task: TaskContext, interval_seconds: float) -> None:
        self._clock = task.run.clock
        self._interval_seconds = interval_seconds
        self._lock = asyncio.Lock()
        self._last_start_ns: int | None = None
        task_key = task.unit.key
        self._recorded_items = {
            UnitKey(key[: len(task_key) + 1])
            for key, records in task.run.checkpoint.call_records.items()
            if records and key.is_within(task_key)
        }

    async def wait_for_start(self, context: UnitContext) -> None:
        """Return when the item of `context` may start. Raises RunAborted or TaskSuspended if the run stops first."""
        if context.unit.key in self._recorded_items:
            return
        async with self._lock:
            if self._last_start_ns is not None:
                elapsed_seconds = max(0.0, (self._clock.get_time_ns() - self._last_start_ns) / 1e9)
                if elapsed_seconds < self._interval_seconds:
                    await context.sleep(self._interval_seconds - elapsed_seconds, is_pausable=True)
            self._last_start_ns = self._clock.get_time_ns()
