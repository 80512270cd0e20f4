"""Cron expressions in time zones, with the daylight-saving rules of Debian's cron."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from nika.catalog.formatting import format_suggestion

_FIELD_COUNT = 5
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def parse_cron(text: str) -> str:
    """Return the five fields of `text`, which may be an alias such as `@daily`, or raise ValueError."""
    fields = _ALIASES.get(text.strip(), text).split()
    if len(fields) != _FIELD_COUNT:
        raise ValueError(
            f"`{text}` has {len(fields)} field(s), and a cron expression has five: minute, hour, day of month, month "
            "and day of week, as in `0 9 * * 1-5`"
        )
    expression = " ".join(fields)
    try:
        first_time = next(CronSim(expression, datetime(2000, 1, 1)), None)
    except CronSimError as error:
        raise ValueError(f"`{text}` is not a valid cron expression: {str(error).lower()}") from None
    if first_time is None:
        raise ValueError(f"`{text}` matches no date")
    return expression


def parse_timezone(name: str) -> str:
    """Return `name` if it is an IANA time zone, or raise ValueError."""
    try:
        return ZoneInfo(name).key
    except ZoneInfoNotFoundError, ValueError, OSError:
        advice = format_suggestion(name, available_timezones()) or " Write a name such as `Europe/Paris`."
        raise ValueError(f"there is no time zone `{name}`.{advice}") from None


def iter_times(expression: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """Yield the times of `expression` in `timezone` that are later than `after`, in UTC."""
    for local_time in CronSim(expression, after.astimezone(ZoneInfo(timezone))):
        # From within a repeated hour, cronsim yields that hour's first occurrence, which has passed.
        if (utc_time := local_time.astimezone(UTC)) > after:
            yield utc_time
