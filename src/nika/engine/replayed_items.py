"""Records the items of a large `for_each` that a resume only replayed, as ranges instead of one event each."""

import asyncio

from nika.engine.context import TaskContext, UnitContext
from nika.engine.outcome import Outcome
from nika.trace.events import ItemsReplayed
from nika.trace.status import TaskStatus
from nika.trace.unit_key import ItemHash

MIN_ITEM_COUNT = 32  # a smaller fan-out keeps one event for each item


class ReplayedItems:
    """Collects items of `task` until the event loop's next turn. `item_hashes` has the hash of every item."""

    def __init__(self, task: TaskContext, item_hashes: list[ItemHash]) -> None:
        self._task = task
        self._unwritten_hashes: list[ItemHash] | None = item_hashes
        self._succeeded: list[tuple[int, int]] = []
        self._skipped: list[tuple[int, int]] = []

    def add_if_replayed(self, context: UnitContext, index: int, outcome: Outcome) -> bool:
        """Add the item and return True, unless it made a new call or its `ItemEnded` would say more than its status."""
        is_skipped = outcome.status is TaskStatus.SKIPPED
        if outcome.error or outcome.committed_count is not None or not (is_skipped or context.calls.is_replaying):
            return False
        attempts = self._task.run.checkpoint.attempts
        if attempts and context.unit.key in attempts:
            return False
        if not (self._succeeded or self._skipped):
            asyncio.get_running_loop().call_soon(self.write_event)
        ranges = self._skipped if is_skipped else self._succeeded
        if ranges and ranges[-1][1] == index:
            ranges[-1] = (ranges[-1][0], index + 1)
        else:
            ranges.append((index, index + 1))
        return True

    def write_event(self) -> None:
        """Write the items that have been added since the last event, if there are any."""
        if not (self._succeeded or self._skipped):
            return
        event = ItemsReplayed(
            self._task.unit,
            succeeded=self._succeeded,
            skipped=self._skipped,
            item_hashes=list(map(str, self._unwritten_hashes)) if self._unwritten_hashes else None,
        )
        self._succeeded, self._skipped, self._unwritten_hashes = [], [], None
        self._task.run.journal.append(event)
