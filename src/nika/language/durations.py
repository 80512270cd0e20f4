"""Durations in Go's notation: `500ms`, `2.5s`, `1h30m`."""

import re

_SECONDS_PER_UNIT = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9}
_COMPONENT_PATTERN = r"([0-9]+(?:\.[0-9]+)?)(ns|us|µs|μs|ms|s|m|h)"
_INFORMAL_PATTERN = r"([0-9.]{1,9}) *(?:(h)(?:ou)?r?s?|(m)(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)?"  # `30`, `5 min`
_MAX_LENGTH = 100


def parse_duration(text: str) -> float:
    """Return the number of seconds in `text`.

    Raises:
        ValueError: `text` is not a duration, or its units are not in descending order.
    """
    if len(text) > _MAX_LENGTH or not re.fullmatch(f"(?:{_COMPONENT_PATTERN})+", text):
        informal = re.fullmatch(_INFORMAL_PATTERN, text.lower())
        advice = " (units: h m s ms us ns)"
        if informal:
            advice = f". Write `{informal[1]}{informal[2] or informal[3] or 's'}`"
        raise ValueError(f"`{text[:_MAX_LENGTH]}` is not a duration such as `30s`, `5m` or `1h30m`{advice}")
    components = [(float(amount), _SECONDS_PER_UNIT[unit]) for amount, unit in re.findall(_COMPONENT_PATTERN, text)]
    units = [unit for _, unit in components]
    if units != sorted(set(units), reverse=True):
        raise ValueError(f"the units of `{text}` must go from largest to smallest, each at most once")
    return sum(amount * unit for amount, unit in components)


def parse_age(text: str) -> float:
    """Like `parse_duration`, but `text` may start with a number of days, as in `30d` or `1d12h`."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)d(.*)", text)
    try:
        if match is None:
            return parse_duration(text)
        return float(match[1]) * 86400 + (parse_duration(match[2]) if match[2] else 0)
    except ValueError:
        raise ValueError(f"`{text[:_MAX_LENGTH]}` is not a duration such as `30d`, `12h` or `1d12h`") from None
