"""Per-unit timers that stop while the unit waits: its `timeout:`, and the inactivity that a supervisor watches.

Running units form a tree, in which the units of a child workflow are the children of the unit that called it. A unit
is waiting if it has a wait of its own, or if it has children and every one of them is waiting.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self


class WaitTracker:
    """A node in the tree of running units. `parent` is the node of the calling unit, if that has one."""

    def __init__(self, parent: Self | None) -> None:
        self.is_waiting = False
        self._parent = parent
        self._wait_count = 0
        self._child_count = 0
        self._waiting_child_count = 0

    def begin_wait(self) -> None:
        self._wait_count += 1
        self._update()

    def end_wait(self) -> None:
        self._wait_count -= 1
        self._update()

    def attach(self) -> None:
        """Count this unit among its parent's children. It must not be waiting."""
        if self._parent:
            self._parent._child_count += 1
            self._parent._update()

    def detach(self) -> None:
        """Undo `attach`. The unit must not be waiting."""
        if self._parent:
            self._parent._child_count -= 1
            self._parent._update()

    def _update(self) -> None:
        is_waiting = self._wait_count > 0 or 0 < self._child_count == self._waiting_child_count
        if is_waiting == self.is_waiting:
            return
        self.is_waiting = is_waiting
        self._on_waiting_changed()
        if self._parent:
            self._parent._waiting_child_count += 1 if is_waiting else -1
            self._parent._update()

    def _on_waiting_changed(self) -> None:
        """React to a change of `is_waiting`."""


class Deadline(WaitTracker):
    """A unit's `timeout:`. Time in a queue or at a question does not count against it."""

    _timeout: asyncio.Timeout | None = None
    _remaining_seconds = 0.0  # while the timeout is suspended

    @asynccontextmanager
    async def enforce(self, timeout_seconds: float) -> AsyncIterator[None]:
        """Cancel the block, and raise TimeoutError, once it has been active for `timeout_seconds`."""
        try:
            async with asyncio.timeout(timeout_seconds) as self._timeout:
                yield
        finally:
            self._timeout = None

    def expires_within(self, seconds: float) -> bool:
        """Return whether the timeout would expire during a sleep of `seconds`."""
        expiry = self._timeout.when() if self._timeout else None
        return expiry is not None and asyncio.get_running_loop().time() + seconds > expiry

    def consume(self, seconds: float) -> None:
        """Count `seconds` of virtual time against this deadline and those of all callers."""
        timeout = self._timeout
        if timeout and (expiry := timeout.when()) is not None and not timeout.expired():
            timeout.reschedule(expiry - seconds)
        if self._parent:
            self._parent.consume(seconds)

    def _on_waiting_changed(self) -> None:
        timeout = self._timeout
        if timeout is None or timeout.expired():
            return
        now, expiry = asyncio.get_running_loop().time(), timeout.when()
        if not self.is_waiting:
            timeout.reschedule(now + self._remaining_seconds)
        elif expiry is not None:
            self._remaining_seconds = expiry - now
            timeout.reschedule(None)


class ActivityTracker(WaitTracker):
    """When a supervised unit last made progress. A wait or a deliberate sleep is not a stall."""

    last_activity_time = 0.0  # by the event loop's clock

    def record_activity(self) -> None:
        """Record progress of this unit, which is also progress of all its callers."""
        self.last_activity_time = asyncio.get_running_loop().time()
        if self._parent:
            self._parent.record_activity()

    def _on_waiting_changed(self) -> None:
        self.record_activity()
