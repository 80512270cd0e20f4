"""The options `scheduled_for` and `missed`, which a workflow reads as `run.scheduled_for` and `run.missed`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from nika.application.options import Options
from nika.engine.clock import format_run_time
from nika.errors import UsageError
from nika.trace.events import RunStarted


def apply_schedule_options(manifest: RunStarted, options: Options, previous: RunStarted | None) -> RunStarted:
    """Return `manifest` with the scheduled time of `options`, or that of the `previous` attempt.

    Raises:
        UsageError: A value is malformed, or differs from that of the previous attempt.
    """
    scheduled_for = _normalize_time("scheduled_for", options["scheduled_for"]) if "scheduled_for" in options else None
    missed = None if (provided_missed := options.get("missed")) is None else _normalize_missed(provided_missed)
    if previous is None:
        source = "slot" if scheduled_for else None
        return replace(manifest, scheduled_for=scheduled_for, scheduled_for_source=source, missed=missed)
    if scheduled_for not in (None, previous.scheduled_for) or missed not in (None, previous.missed):
        message = "a resume keeps the run's `scheduled_for` and `missed`. Remove the option, or start a new run."
        raise UsageError("NIKA-USAGE-001", message)
    return replace(
        manifest,
        scheduled_for=previous.scheduled_for,
        scheduled_for_source=previous.scheduled_for_source,
        missed=previous.missed,
    )


def _normalize_time(name: str, value: Any) -> str:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        if moment.utcoffset() is not None:
            return format_run_time(moment.astimezone(UTC))
    except TypeError, ValueError, OverflowError:
        pass
    message = f"`{name}` must be a time with a UTC offset, such as 2027-01-04T09:00:00Z, and is {str(value)[:80]}."
    raise UsageError("NIKA-USAGE-001", message)


def _normalize_missed(missed: Mapping[str, Any]) -> dict[str, Any]:
    if missed.keys() != {"first", "last", "count"} or type(missed["count"]) is not int or missed["count"] < 1:
        message = f"`missed` must have the times `first` and `last`, and a `count` above 0. It is {str(missed)[:200]}."
        raise UsageError("NIKA-USAGE-001", message)
    return {name: _normalize_time(f"missed.{name}", missed[name]) for name in ("first", "last")} | {
        "count": missed["count"]
    }
