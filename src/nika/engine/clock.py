"""A run's clock: the executor's, or a virtual one that only sleeping advances."""

from collections.abc import Callable
from datetime import datetime


class Clock:
    """Tells the time that a run records.

    Args:
        get_real_time_ns: The executor's clock.
        virtual_ns: The start of a virtual clock, in nanoseconds since the epoch. None selects the executor's clock.
    """

    def __init__(self, get_real_time_ns: Callable[[], int], virtual_ns: int | None) -> None:
        self.virtual_ns = virtual_ns
        self._get_real_time_ns = get_real_time_ns

    def get_time_ns(self) -> int:
        return self._get_real_time_ns() if self.virtual_ns is None else self.virtual_ns

    def try_advance(self, seconds: float) -> bool:
        """Move a virtual clock forward by `seconds`, and return True. Return False for a real clock."""
        if self.virtual_ns is None:
            return False
        self.virtual_ns += round(seconds * 1e9)
        return True


def format_run_time(moment: datetime) -> str:
    """Return `moment`, which is in UTC, as `run.scheduled_for` gives it: RFC 3339, in whole seconds."""
    return moment.isoformat(timespec="seconds").removesuffix("+00:00") + "Z"
