"""Decodes JSON that another program wrote, which may have cut a string in the middle of a surrogate pair."""

import re
from typing import Any

import msgspec

# An escaped backslash and a complete pair are matched too, so that no part of them is read as a lone surrogate.
_ESCAPE = rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"


def replace_lone_surrogates(data: bytes | bytearray) -> bytes:
    """Return the JSON `data` with U+FFFD in place of each escape of an unpaired surrogate."""
    if b"\\ud" not in data and b"\\uD" not in data:
        return bytes(data)
    return re.sub(_ESCAPE, lambda escape: rb"\ufffd" if escape[1] else escape[0], data)


def decode_external_json(data: str | bytes | bytearray) -> Any:
    """Return the value of the JSON `data`, with U+FFFD in place of each lone surrogate.

    Raises:
        msgspec.DecodeError: `data` is not JSON.
    """
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return msgspec.json.decode(replace_lone_surrogates(data.encode() if isinstance(data, str) else data))
