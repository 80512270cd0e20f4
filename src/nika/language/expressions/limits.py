"""Bounds the work of one evaluation and the size of what it builds.

Work is counted in steps and never in time, so that a resume or a replay reaches the same verdict. A step is one node
of the syntax tree, or an operation of about the same cost.
"""

from nika.errors import NikaError

MAX_STEPS = 10_000_000
MAX_VALUE_SIZE = 64 << 20  # a character counts 1, and every value ITEM_SIZE more
MAX_VALUE_DEPTH = 128
ITEM_SIZE = 8
_COPIED_SIZE_PER_STEP = 64


class LimitExceededError(NikaError):
    """An evaluation passed a limit. No operator or macro suppresses this error."""

    def __init__(self, reason: str) -> None:
        super().__init__("NIKA-EXPR-002", f"{reason}. Split the data with `for_each`, or use `nika:jq`")


class WorkBudget:
    """What one evaluation may still do.

    Attributes:
        step_count: The steps taken so far.
        is_enforced: Whether the limits apply. They start to with the first operation that can multiply work or data,
            so a comparison of two large values is never refused.
    """

    __slots__ = ("_charged_keys", "_max_size", "_max_steps", "is_enforced", "step_count")

    def __init__(self, max_steps: int = MAX_STEPS, max_size: int = MAX_VALUE_SIZE) -> None:
        self._max_steps = max_steps
        self._max_size = max_size
        self._charged_keys: set[str] = set()
        self.step_count = 0
        self.is_enforced = False

    def charge_steps(self, step_count: int) -> None:
        """Count `step_count` steps, before they are taken. Raises LimitExceededError."""
        self.step_count += step_count
        if self.step_count > self._max_steps and self.is_enforced:
            raise LimitExceededError(f"it takes more than {self._max_steps:,} steps")

    def charge_once(self, key: str, step_count: int) -> None:
        """Like `charge_steps`, for work whose result is cached under `key`. Only the first use counts."""
        if key not in self._charged_keys:
            self._charged_keys.add(key)
            self.charge_steps(step_count)

    def charge_allocation(self, size: int) -> None:
        """Count the building of a string or a list of `size`, before it is built. Raises LimitExceededError."""
        self.check_size(size)
        self.charge_steps(size // _COPIED_SIZE_PER_STEP)

    def check_size(self, size: int) -> None:
        """Raise LimitExceededError if no value may have `size`."""
        if size > self._max_size:
            raise LimitExceededError(f"it builds a value of more than {self._max_size >> 20} MiB")
