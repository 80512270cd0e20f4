"""Why a model call failed. The kind is stored in the error's `details`, so it survives the trace and Temporal."""

from enum import StrEnum

from nika.errors import NikaError


class FailureKind(StrEnum):
    """The causes that the engine reacts to. An error with any other cause has no kind."""

    UNREACHABLE = "unreachable"  # no connection was made
    OVERLOADED = "overloaded"
    RATE_LIMITED = "rate_limited"
    QUOTA_EXHAUSTED = "quota_exhausted"  # no credit, or a limit that waiting a minute does not lift
    UNAUTHORIZED = "unauthorized"
    UNKNOWN_MODEL = "unknown_model"
    UNSUPPORTED_EFFORT = "unsupported_effort"
    CONTEXT_OVERFLOW = "context_overflow"
    MALFORMED_CALL = "malformed_call"  # the provider rejected the model's own tool call


def get_failure_kind(error: NikaError) -> FailureKind | None:
    """Return the kind of the failed model call's `error`, if it has one."""
    value = str(error.details.get("failure"))
    return FailureKind(value) if value in FailureKind else None


def has_served_nothing(error: NikaError) -> bool:
    """Return whether the model refused the call before it produced anything, so that another model may take over."""
    return error.unbilled and get_failure_kind(error) not in (
        None,
        FailureKind.CONTEXT_OVERFLOW,
        FailureKind.MALFORMED_CALL,
    )


def is_context_overflow(error: NikaError) -> bool:
    """Return whether the provider refused the request as too long."""
    return get_failure_kind(error) is FailureKind.CONTEXT_OVERFLOW
