"""The closed sets of states that a trace records. Each member equals its stored string, which the public API shows."""

from enum import StrEnum, auto


class _PublicEnum(StrEnum):
    """An enum that prints like a plain string inside a list or a dict too."""

    __repr__ = str.__repr__


class RunStatus(_PublicEnum):
    RUNNING = auto()
    SUCCESS = auto()
    FAILURE = auto()
    CANCELLED = auto()
    PAUSED = auto()
    INTERRUPTED = auto()  # the writer died before the final event
    UNREADABLE = auto()  # only in a `RunSummary`


class TaskStatus(_PublicEnum):
    PENDING = auto()
    RUNNING = auto()
    WAITING = auto()
    INTERRUPTED = auto()
    SUCCESS = auto()
    FAILURE = auto()
    SKIPPED = auto()
    CANCELLED = auto()


class Cause(_PublicEnum):
    """Why a task ended with its status."""

    NORMAL = auto()
    RECOVERED = auto()
    VERB_ERROR = auto()
    TIMEOUT = auto()
    RETRY_EXHAUSTED = auto()
    GATE = auto()
    ERROR_SKIP = auto()
    UPSTREAM = auto()
    OPERATOR = auto()
    BUDGET = auto()


class WaitReason(_PublicEnum):
    """Why a unit is left for a resume."""

    PAUSE = auto()
    QUESTION = auto()
    APPROVAL = auto()
    INDETERMINATE_EFFECT = "doubt"
    BREAKPOINT = "hold"
    STALE_APPROVAL = "stale"


class Decision(_PublicEnum):
    """The result of checking an effect against the permits, or a directive against the workflow."""

    ALLOW = auto()
    DENY = auto()
