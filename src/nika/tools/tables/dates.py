"""Parses dates as people write them: `2027-03-31`, `31.03.2027`, `3/31/27`, `31 March 2027`."""

import re
from datetime import date

DATE_ORDERS = ("dmy", "mdy")

# English, German, French and Spanish. Any unique prefix of three letters or more is an abbreviation.
_MONTH_NAMES = (
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_TIME = re.compile(r"(?:t|,? +)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?$")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年](?=\d+\D)|(?=\d{4}$))(\d{1,2})[-/.月]?(\d{1,2})日?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)")
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er)?"
_MONTH = r"(?P<month>[^\W\d]{3,})"
_GAP = r"(?: de | of |[-/., ]+)"
_NAMED_MONTH = (
    re.compile(rf"{_DAY}{_GAP}{_MONTH}{_GAP}(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"{_MONTH}{_GAP}{_DAY}{_GAP}(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}"),
)
_FIRST_TWO_DIGIT_YEAR = 1969  # as in POSIX
_MAX_CHARACTERS = 100


def parse_date(text: str) -> dict[str, str]:
    """Return `text` as an ISO 8601 date under each order of day and month with which it is one. A time is dropped."""
    text = _WEEKDAY.sub("", _TIME.sub("", " ".join(text[:_MAX_CHARACTERS].lower().split())))
    if match := _YEAR_FIRST.fullmatch(text):
        return _build_readings(DATE_ORDERS, match[1], int(match[2]), int(match[3]))
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), match[4]
        return _build_readings(("dmy",), year, second, first) | _build_readings(("mdy",), year, first, second)
    for pattern in _NAMED_MONTH:
        if match := pattern.fullmatch(text):
            return _build_readings(DATE_ORDERS, match["year"], _find_month(match["month"]), int(match["day"]))
    return {}


def get_customary_order(text: str) -> str | None:
    """Return `dmy` for a date such as `01.04.2027`, which no locale writes with the month first."""
    return "dmy" if re.match(r"\d+\. ?\d+\.", text) else None


def _find_month(prefix: str) -> int:
    """Return the number of the only month with a name that starts with `prefix`, or else 0."""
    months = [number for number, names in enumerate(_MONTH_NAMES, 1) if f" {prefix}" in f" {names}"]
    return months[0] if len(months) == 1 else 0


def _build_readings(orders: tuple[str, ...], year_text: str, month: int, day: int) -> dict[str, str]:
    year = int(year_text)
    if len(year_text) == 2:
        year = _FIRST_TWO_DIGIT_YEAR + (year - _FIRST_TWO_DIGIT_YEAR) % 100
    try:
        return dict.fromkeys(orders, date(year, month, day).isoformat())
    except ValueError:
        return {}
