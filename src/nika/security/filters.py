"""`deny_prompt` and `deny_answer`. An error names the pattern, never the text that matched it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from nika.errors import NikaError
from nika.language.regex import compile_regex

_JSON_ESCAPE = r'\\(?:u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[nrt"/\\])'


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _iter_strings(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_strings(item)
    elif value is not None:
        yield str(value)


def _decode_escape(match: re.Match[str]) -> str:
    code = match[0][1:]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)


def _find_matching_pattern(patterns: Iterable[str], value: Any) -> str | None:
    texts = list(_iter_strings(value))
    texts += [re.sub(_JSON_ESCAPE, _decode_escape, text) for text in texts if "\\" in text]  # in case it is JSON text
    return next((pattern for pattern in patterns if any(map(compile_regex(pattern).search, texts))), None)


def check_prompt(patterns: Iterable[str], value: Any) -> None:
    """Raise NIKA-FENCE-002 if any text in `value` matches one of `patterns`."""
    if (pattern := _find_matching_pattern(patterns, value)) is not None:
        raise NikaError("NIKA-FENCE-002", f"the prompt matches `{pattern}` in `deny_prompt`, so it was not sent.")


def check_answer(patterns: Iterable[str], value: Any) -> None:
    """Raise NIKA-FENCE-003 if any text in `value` matches one of `patterns`."""
    if (pattern := _find_matching_pattern(patterns, value)) is not None:
        raise NikaError("NIKA-FENCE-003", f"the answer matches `{pattern}` in `deny_answer`, so it was discarded.")
