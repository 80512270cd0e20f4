"""How a task, or one item of it, ended."""

from typing import Any

from msgspec import Struct

from nika.errors import NikaError
from nika.trace.status import Cause, TaskStatus

TIMEOUT_CODE = "NIKA-TIMEOUT-001"
_MAX_MESSAGE_BYTES = 4096


class Outcome(Struct, frozen=True):
    """The terminal state of a unit.

    Attributes:
        error: The failure, or the error that `on_error` handled.
        extracts: The values of the task's `extract:` programs, by name.
        item_rows: The value of `tasks.NAME.items`, if the task has items and an expression reads it.
        committed_count: After a failure, the number of recorded calls that a resume may replay.
        is_task_override: Whether a supervisor's directive produced it. It then applies to all items of the task.
    """

    status: TaskStatus
    cause: Cause
    value: Any = None
    error: NikaError | None = None
    attempt_count: int = 1
    extracts: dict[str, Any] | None = None
    committed_count: int | None = None
    is_task_override: bool = False
    item_rows: list[dict[str, Any]] | None = None


SKIPPED = Outcome(TaskStatus.SKIPPED, Cause.GATE)


def build_failure(error: NikaError, attempt_count: int = 1, committed_count: int | None = None) -> Outcome:
    """Return the outcome of a unit that failed with `error`."""
    if error.code == TIMEOUT_CODE:
        cause = Cause.TIMEOUT
    else:
        cause = Cause.RETRY_EXHAUSTED if attempt_count > 1 else Cause.VERB_ERROR
    return Outcome(TaskStatus.FAILURE, cause, None, error, attempt_count, committed_count=committed_count)


def build_cancellation(cause: Cause) -> Outcome:
    """Return the outcome of a unit that `cause` cancelled."""
    return Outcome(TaskStatus.CANCELLED, cause)


def build_error_value(error: NikaError) -> dict[str, Any]:
    """Return `error` as a recovery and an item's row read it: with every field, and a message of bounded length."""
    message = error.message
    if len(encoded := message.encode(errors="replace")) > _MAX_MESSAGE_BYTES:
        message = encoded[: _MAX_MESSAGE_BYTES - len("…".encode())].decode(errors="ignore") + "…"
    return {"details": None, **error.to_record(), "message": message}
