"""Exit statuses."""

from enum import IntEnum


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    USAGE = 3
    PAUSED = 4
    INCOMPLETE = 5
    INTERRUPTED = 130
