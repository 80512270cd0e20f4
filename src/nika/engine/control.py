"""Whether a run is pausing or aborting, and the exceptions that stop a unit of work without failing it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal

from nika.errors import NikaError
from nika.trace.journal import Journal
from nika.trace.status import Cause, WaitReason

type OverridingDirective = Literal["stop", "skip", "retry"]


class TaskSuspended(Exception):
    """The unit cannot continue in this attempt, and is left for a resume. A `message` is shown to the user."""

    def __init__(self, reason: WaitReason, message: str = "") -> None:
        self.reason = reason
        self.message = message


class RunAborted(Exception):
    """The run is ending, so the unit is cancelled with `cause`."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class DirectiveIssued(Exception):
    """A supervisor overrides the unit.

    Attributes:
        error: The supervisor's reason.
        restart: Whether a retry discards all recorded calls, instead of repeating only the last.
    """

    def __init__(self, directive: OverridingDirective, error: NikaError, *, restart: bool = False) -> None:
        self.directive = directive
        self.error = error
        self.restart = restart


class RunControl:
    """The pause and abort state of a run. The first pause and the first abort win, and neither is ever undone.

    Attributes:
        abort_cause: `OPERATOR` after `cancel`, or `BUDGET` after `abort_for_budget`.
        is_forced: Whether unwind tasks are cancelled too.
        on_cancel: Interrupts the running tasks. It is called by each `cancel`.
    """

    def __init__(self, journal: Journal) -> None:
        self.pause_reason: str | None = None
        self.abort_cause: Cause | None = None
        self.cancel_reason: str | None = None
        self.budget_error: NikaError | None = None
        self.is_forced = False
        self.on_cancel: Callable[[Cause], None] | None = None
        self._journal = journal
        self._idle_waits: dict[asyncio.Timeout, bool] = {}  # the value says whether a pause ends the wait too

    def raise_if_stopping(self, *, is_unwinding: bool) -> None:
        """Return only if new work may begin. Unwind tasks continue through a pause or an abort.

        Raises:
            RunAborted: The run is aborting, or its trace cannot be written.
            TaskSuspended: The run is pausing.
        """
        if self._journal.write_error:
            self.cancel("the trace cannot be written")
            raise RunAborted(Cause.OPERATOR)
        if is_unwinding:
            return
        if self.abort_cause:
            raise RunAborted(self.abort_cause)
        if self.pause_reason:
            raise TaskSuspended(WaitReason.PAUSE)

    def pause(self, reason: str) -> None:
        """Let the calls in flight finish, and leave all other work for a resume."""
        self.pause_reason = self.pause_reason or reason
        self._end_idle_waits()

    def abort_for_budget(self, error: NikaError) -> None:
        """Let the calls in flight finish, run the unwind tasks, and fail the run with `error`."""
        if self.abort_cause is None:
            self.abort_cause, self.budget_error = Cause.BUDGET, error
            self._end_idle_waits()

    def cancel(self, reason: str, *, force: bool = False) -> None:
        """Interrupt the calls in flight. Unwind tasks still run, unless `force` is true."""
        if self.abort_cause is None:
            self.abort_cause, self.cancel_reason = Cause.OPERATOR, reason
        self.is_forced |= force
        if self.on_cancel:
            self.on_cancel(self.abort_cause)

    @asynccontextmanager
    async def interrupt_when_stopping(self, *, is_unwinding: bool, is_pausable: bool) -> AsyncIterator[None]:
        """Wrap a wait with no call in flight, so that an abort, or a pause if `is_pausable`, ends it at once.

        Raises:
            RunAborted, TaskSuspended: As `raise_if_stopping` does.
        """
        if is_pausable:
            self.raise_if_stopping(is_unwinding=is_unwinding)
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                if not is_unwinding:
                    self._idle_waits[timeout] = is_pausable
                yield
        except TimeoutError:
            self.raise_if_stopping(is_unwinding=False)
            raise
        finally:
            self._idle_waits.pop(timeout, None)

    def _end_idle_waits(self) -> None:
        for timeout, is_pausable in self._idle_waits.items():
            if (is_pausable or self.abort_cause) and not timeout.expired():
                timeout.reschedule(asyncio.get_running_loop().time())
