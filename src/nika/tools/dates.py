"""nika:date. Years, months, weeks and days move the calendar; hours and smaller units are elapsed time."""

import re
from calendar import monthrange
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError
from nika.tools.context import ToolContext

_ERROR_CODE = "NIKA-BUILTIN-DATE-001"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_ALIASES = {
    "years": "y yr yrs year",
    "months": "mo mos month",
    "weeks": "w wk wks week",
    "days": "d day",
    "hours": "h hr hrs hour",
    "minutes": "m min mins minute",
    "seconds": "s sec secs second",
    "milliseconds": "ms millisecond",
    "microseconds": "us µs microsecond",
}
_UNITS = {alias: unit for unit, aliases in _UNIT_ALIASES.items() for alias in (unit, *aliases.split())}
_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_ISO_DURATION = "P(?=.)(?:({0})Y)?(?:({0})M)?(?:({0})W)?(?:({0})D)?(?:T(?=.)(?:({0})H)?(?:({0})M)?(?:({0})S)?)?"
# `fromisoformat` accepts any separator before the time, so it would read epoch milliseconds as a date in the 1700s.
_ISO_TIMESTAMP = r"\d{4}-?(\d\d-?\d\d|W\d\d(-?\d)?)([T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? ?(Z|[+-]\d\d(:?\d\d){0,2})?)?"
_UTC_NAME = r"UTC|GMT|Z$"
# `strptime` ignores or misreads each of these directives unless one of the listed ones is present too.
_COMPANION_DIRECTIVES = {"%p": "%I", "%I": "%p", "%U": "%a %A %u %w", "%W": "%a %A %u %w"}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"}
_PARSE_ALIASES = {"%e": "%d", "%:z": "%z"}
_DIRECTIVE = r"(?s)%[-_^:]?.?"
_FORMAT_DIRECTIVE = r"%[-_^]?[aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyYzZ]|%[f%]"


async def run_date(args: dict[str, Any], context: ToolContext) -> str | int:
    """Perform the operation `op`. Raises NIKA-BUILTIN-DATE-001 for an invalid or ambiguous argument."""
    zone = _load_zone(args["tz"]) if "tz" in args else None
    try:
        return _run_operation(args, zone, context.effect.now_ns)
    except OverflowError, ValueError:
        raise NikaError(_ERROR_CODE, "the result falls outside the years 1 to 9999") from None


def _run_operation(args: dict[str, Any], zone: tzinfo | None, now_ns: int | None) -> str | int:
    pattern = args.get("format")
    match args["op"]:
        case "diff":
            start, end = (_parse_iso_timestamp(args[name], name, zone) for name in ("start", "end"))
            if (unit := args.get("unit", "seconds")) not in (
                "days",
                "weeks",
            ):  # within a zone, `-` uses wall-clock time
                start, end = start.astimezone(UTC), end.astimezone(UTC)
            unit_count = abs(end - start) // timedelta(**{unit: 1})
            return -unit_count if end < start else unit_count
        case "now":
            timestamp = datetime.now(UTC) if now_ns is None else _EPOCH + timedelta(microseconds=now_ns // 1000)
            timestamp = _localize_timestamp(timestamp, zone)
        case "parse" if pattern is not None:
            timestamp, pattern = _localize_timestamp(_parse_with_format(args["input"], pattern), zone), None
        case "parse" | "format":
            timestamp = _parse_iso_timestamp(args["input"], "input", zone)
        case op:
            timestamp = _add_duration(
                _parse_iso_timestamp(args["base"], "base", zone),
                _parse_duration(args["duration"], 1 if op == "add" else -1),
            )
    return timestamp.isoformat().replace("+00:00", "Z") if pattern is None else _format_timestamp(timestamp, pattern)


def _load_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        advice = format_suggestion(name[:100], available_timezones()) or " Use a name such as `Europe/Paris`."
        raise NikaError(_ERROR_CODE, f"`{name[:100]}` is not an IANA time zone.{advice}") from None


def _localize_timestamp(timestamp: datetime, zone: tzinfo | None) -> datetime:
    """Convert `timestamp` to `zone`, if given. A local time that a clock change skips moves forward."""
    if timestamp.tzinfo is None:
        timestamp = timestamp.replace(tzinfo=zone or UTC)
    return timestamp.astimezone(UTC).astimezone(zone) if zone else timestamp


def _parse_iso_timestamp(text: str, name: str, zone: tzinfo | None) -> datetime:
    try:
        if not re.fullmatch(_ISO_TIMESTAMP, normalized := text.strip().upper()):
            raise ValueError(text)
        timestamp = datetime.fromisoformat(normalized)
    except ValueError:
        advice = "Get the time with `op: now`" if text == "now" else "Read it first with `op: parse` and a `format`"
        message = f"`{name}` is {text[:60]!r}, not an ISO 8601 timestamp such as 2030-01-31T09:00:00Z. {advice}"
        raise NikaError(_ERROR_CODE, message) from None
    return _localize_timestamp(timestamp, zone)


def _parse_duration(text: str, sign: int) -> dict[str, float]:
    """Return the signed amount of each unit in the duration `text`."""
    unsigned = text.strip().removeprefix("+").removeprefix("-")
    sign *= -1 if text.strip().startswith("-") else 1
    part_pattern, parts = rf"({_AMOUNT}) ?([a-zµ]+),? ?", []
    if iso_match := re.fullmatch(_ISO_DURATION.format(_AMOUNT), unsigned):
        parts = [(amount, unit) for amount, unit in zip(iso_match.groups(), _UNIT_ALIASES, strict=False) if amount]
    elif len(unsigned) < 200 and not re.sub(part_pattern, "", unsigned):
        parts = re.findall(part_pattern, unsigned)
    amounts = {_UNITS[alias]: sign * float(amount) for amount, alias in parts if alias in _UNITS}
    if not parts or len(amounts) < len(parts) or amounts.get("years", 0) % 1 or amounts.get("months", 0) % 1:
        raise NikaError(
            _ERROR_CODE, f"{text[:60]!r} is not a duration such as `90m`, `1d12h`, `2w`, `3mo`, `1y` or `P1DT2H`"
        )
    return amounts


def _add_duration(timestamp: datetime, amounts: dict[str, float]) -> datetime:
    if months := int(amounts.pop("years", 0) * 12 + amounts.pop("months", 0)):
        year, month = divmod(timestamp.year * 12 + timestamp.month - 1 + months, 12)
        timestamp = timestamp.replace(year, month + 1, min(timestamp.day, monthrange(year, month + 1)[1]))
    if days := amounts.pop("weeks", 0) * 7 + amounts.pop("days", 0):
        timestamp += timedelta(days)
    return (timestamp.astimezone(UTC) + timedelta(**amounts)).astimezone(timestamp.tzinfo)


def _parse_with_format(text: str, pattern: str) -> datetime:
    strptime_pattern = re.sub(
        _DIRECTIVE, lambda match: (_SHORTHANDS | _PARSE_ALIASES).get(match[0], match[0].replace("-", "")), pattern
    )
    directives = set(re.findall(_DIRECTIVE, strptime_pattern))
    if not {"%Y", "%y", "%G", "%c", "%x", "%s"} & directives:
        raise NikaError(_ERROR_CODE, f"the format {pattern[:60]!r} has no year, so it cannot identify a timestamp")
    for directive, companions in _COMPANION_DIRECTIVES.items():
        if directive in directives and directives.isdisjoint(companions.split()):
            expected = " or ".join(f"`{companion}`" for companion in companions.split())
            raise NikaError(_ERROR_CODE, f"in the format {pattern[:60]!r}, `{directive}` needs {expected} too")
    if "%Z" in directives and "%z" not in directives and not re.search("(?i)UTC|GMT", text):
        raise NikaError(
            _ERROR_CODE,
            f"`%Z` reads only UTC and GMT. For {text[:60]!r}, write the zone's name literally in `format` and set `tz`",
        )
    is_utc = "%z" not in directives and ("%Z" in directives or re.search(_UTC_NAME, strptime_pattern))
    try:
        if pattern == "%s":
            return _EPOCH + timedelta(seconds=int(text))
        timestamp = datetime.strptime(text.strip(), strptime_pattern)
        return timestamp.replace(tzinfo=UTC) if is_utc else timestamp
    except (ValueError, re.error) as error:
        reason = "" if str(error).startswith("time data") else f" ({str(error)[:100]})"
        raise NikaError(_ERROR_CODE, f"{text[:60]!r} does not match the format {pattern[:60]!r}{reason}") from None


def _format_timestamp(timestamp: datetime, pattern: str) -> str:
    def format_directive(match: re.Match[str]) -> str:
        if match[0] == "%s":  # the C library would use the system's time zone
            return str((timestamp - _EPOCH) // timedelta(seconds=1))
        if match[0] == "%:z":
            return timestamp.isoformat()[-6:]
        if not re.fullmatch(_FORMAT_DIRECTIVE, match[0]):
            raise NikaError(_ERROR_CODE, f"`{match[0]}` is not a strftime field. For a percent sign, write `%%`")
        return timestamp.strftime(match[0])

    if pattern and "%" not in pattern:
        raise NikaError(
            _ERROR_CODE, f"the format {pattern[:60]!r} has no strftime field. For example, a date is `%Y-%m-%d`"
        )
    return re.sub(_DIRECTIVE, format_directive, pattern)
