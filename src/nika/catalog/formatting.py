"""Formats numbers, lists and suggestions for messages."""

from collections.abc import Iterable
from math import ceil, floor, log10

_MAX_DECIMAL_PLACES = 12


def format_count(number: int, noun: str) -> str:
    """Return `number` with `noun` in the singular or the regular plural: `1 task`, `1,200 tasks`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_dollars(amount: float) -> str:
    """Format `amount` in cents, or with three significant digits below one dollar.

    It is rounded up, so that an upper bound stays one, and a nonzero cost never shows as zero.
    """
    decimal_places = min(_MAX_DECIMAL_PLACES, 2 - floor(log10(amount))) if 0 < amount < 1 else 2
    scale = 10**decimal_places
    integer_part, _, fraction = f"{ceil(round(amount * scale, 6)) / scale:,.{decimal_places}f}".partition(".")
    return f"${integer_part}.{fraction.rstrip('0'):0<2}"


def format_names(names: Iterable[str], separator: str = ", ", limit: int = 6) -> str:
    """Join the first `limit` distinct `names`, followed by the number that were omitted."""
    distinct_names = list(dict.fromkeys(names))
    omitted_count = len(distinct_names) - limit
    return separator.join(distinct_names[:limit] + ([f"… {omitted_count:,} more"] if omitted_count > 0 else []))


def format_duration(milliseconds: float) -> str:
    """Return a duration such as `250ms`, `1.5s` or `2m05s`."""
    if milliseconds < 1000:
        return f"{milliseconds:.0f}ms"
    minutes, remaining_seconds = divmod(milliseconds / 1000, 60)
    return f"{minutes:.0f}m{int(remaining_seconds):02d}s" if minutes else f"{remaining_seconds:.1f}s"


def find_closest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the one of `candidates` that is most similar to `name`, or None if none is close."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, list(candidates), n=1)), None)


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the closest of `candidates`; or an empty string."""
    closest_name = find_closest_name(name, candidates)
    return "" if closest_name is None else f" Did you mean `{closest_name}`?"
