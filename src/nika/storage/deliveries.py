"""A delivery is one firing of a trigger: a scheduled time, a webhook's request or a file's content."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Any

from msgspec import Struct


class DeliveryState(StrEnum):
    """The stored state of a delivery. The first three are unfinished."""

    QUEUED = auto()
    STARTING = auto()  # it names a run, whose trace may never have been published
    STARTED = auto()
    ENDED = auto()  # its run ended or paused
    FILTERED = auto()  # `when` was false
    SKIPPED = auto()  # the previous run had not ended, or the file had changed again
    REFUSED = auto()  # its values gave no valid inputs


class Payload(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that a run needs from its delivery. It is stored as JSON, under these field names.

    Attributes:
        values: The members of `trigger`, apart from `name`.
        missed: The value of `run.missed`.
        fingerprint: Of the file, when it was delivered.
    """

    values: dict[str, Any] = {}
    missed: dict[str, Any] | None = None
    fingerprint: str | None = None


class Delivery(Struct, frozen=True, kw_only=True):
    """A row of the queue, without its payload.

    Attributes:
        key: Unique among the trigger's deliveries: a time, a sender's ID or a digest. None if it has none.
        run_id: The latest attempt that a server started for it.
        result: The status with which that attempt ended.
        message: Why it is waiting, or started no run.
    """

    id: int
    trigger: str
    key: str | None
    state: DeliveryState
    received_at: datetime
    run_id: str | None
    result: str | None
    message: str | None
