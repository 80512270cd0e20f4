"""Limits the effects that a worker executes at once. One activity may carry many, so the SDK cannot count them."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)


class EffectSlots(CustomSlotSupplier):
    """A worker's `limit` slots. The SDK polls for an activity only while a slot is free that nothing else waits for.

    A batch may take the slot that an open poll counted on, so an activity can still arrive at a full worker.
    """

    def __init__(self, limit: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._free_count = limit
        self._poll_count = 0  # the SDK's permits whose activity is not running
        self._waiter_count = 0
        self._changed = asyncio.Event()

    def take_slots(self, max_count: int) -> int:
        """Take up to `max_count` free slots, and return how many."""
        count = min(max_count, self._free_count)
        self._free_count -= count
        return count

    def return_slots(self, count: int) -> None:
        self._free_count += count
        self._changed.set()

    async def wait_for_slot(self) -> None:
        """Return once a slot is free. Until then the worker polls for nothing."""
        self._waiter_count += 1
        try:
            await self._wait_until(lambda: self._free_count > 0)
        finally:
            self._waiter_count -= 1
            self._changed.set()

    @contextmanager
    def track_activity(self) -> Iterator[None]:
        """Stop counting the current activity's permit as a poll, since the activity takes its own slots."""
        self._end_poll()
        try:
            yield
        finally:
            self._poll_count += 1  # until the SDK releases the permit

    def _end_poll(self) -> None:
        self._poll_count -= 1
        self._changed.set()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    # The SDK's interface. It calls all but `reserve_slot` from threads of its own.

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._wait_until(lambda: self._free_count > self._poll_count and not self._waiter_count)
        self._poll_count += 1
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Refuse eager execution, which a worker without workflows is never offered."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """Do nothing, since the activity itself calls `track_activity`."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._end_poll)
