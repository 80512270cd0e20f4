"""Strict parsing of users' JSON. Input that parsing would alter is rejected, and a syntax error names its line."""

import json
import math
from collections import Counter
from typing import Any

from nika.language.values import to_json


def parse_json(text: str) -> Any:
    """Parse `text` with the standard library, which, unlike msgspec, reports lines and exposes duplicate keys.

    Raises:
        ValueError: `text` is not JSON, or has a duplicate key, a non-finite number or a lone surrogate.
    """
    if not (text := text.removeprefix("\ufeff")).strip():
        raise ValueError("it is empty")
    try:
        value = json.loads(
            text, object_pairs_hook=_build_object, parse_float=parse_finite_float, parse_constant=parse_finite_float
        )
        return ensure_serializable(value)
    except json.JSONDecodeError as error:
        excerpt = text[error.pos : error.pos + 20]
        raise ValueError(f"line {error.lineno}: {_describe_syntax_error(error)}, at {excerpt!r}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    remaining_text = error.doc[error.pos :]
    if remaining_text.startswith("```"):
        return "remove the Markdown fence"
    if remaining_text.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if "trailing comma" in error.msg:
        return "JSON allows no comma before a closing bracket"
    if remaining_text.startswith(("'", "“")):
        return 'JSON takes only straight double quotes (")'
    if error.msg == "Extra data" and remaining_text.startswith(("{", "[")):
        return "a second document starts here, as in JSON Lines"
    return error.msg.lower().removesuffix(" at")


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((duplicate_key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {duplicate_key[:60]!r} twice. Remove one")
    return mapping


def ensure_serializable(value: Any) -> Any:
    """Return `value`, or raise ValueError if a trace could not store it."""
    try:
        to_json(value)
    except UnicodeError:
        raise ValueError("it has an escape for half of a character (a lone surrogate)") from None
    except ValueError:
        raise ValueError("it has a number with too many digits") from None
    return value


def parse_finite_float(text: str) -> float:
    """Parse `text` as a float, raising ValueError for NaN, an infinity or an overflow."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"`{text}` is not a number that JSON has")
    return number
