"""The values that flow between tasks: JSON, and opaque bytes.

In JSON text, `Bytes` is written as the tag `{"$nika:bytes":"BASE64"}`. User data can have the same shape, so there are
two encodings:

- `to_json` and `to_sorted_json` are for hashes, models and users. Their text is never decoded back to `Bytes`.
- `to_stored_json` is for text that `from_stored_json` will decode. It writes an object that only resembles the tag
  with a space after its opening brace. Any JSON parser sees the same data in both encodings.

Both rely on compact output, in which `{"$` can only begin an object, because a quote inside a string is escaped.
"""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from typing import Any

import msgspec

_TAG_KEY = "$nika:bytes"
_QUOTED_TAG_KEY = b'"$nika:bytes"'
_TAG_PREFIX = b'{"$nika:bytes":"'
_LOOKALIKE_PREFIX = b'{ "$nika:bytes":"'
_UNFINISHED_TAG_PREFIX = b'{\t"$nika:bytes":"'  # exists only inside `to_stored_json`


class Bytes:
    """Binary data. It passes from tool to tool, and is never converted to text implicitly."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bytes) and other.data == self.data

    def __hash__(self) -> int:
        return hash(self.data)


def _encode_base64(value: object) -> bytes:
    if not isinstance(value, Bytes):
        raise TypeError(f"a {type(value).__name__} is not a JSON value")
    return b2a_base64(value.data, newline=False)


def _build_tag(value: object) -> dict[str, str]:
    return {_TAG_KEY: _encode_base64(value).decode()}


def _build_unfinished_tag(value: object) -> msgspec.Raw:
    return msgspec.Raw(b'%b%b"}' % (_UNFINISHED_TAG_PREFIX, _encode_base64(value)))


to_json = msgspec.json.Encoder(enc_hook=_build_tag).encode
to_sorted_json = msgspec.json.Encoder(enc_hook=_build_tag, order="sorted").encode
_encode_with_unfinished_tags = msgspec.json.Encoder(enc_hook=_build_unfinished_tag).encode


def to_stored_json(value: Any) -> bytes:
    """Encode `value` so that `from_stored_json` can tell `Bytes` from an object with the same shape as its tag."""
    text = _encode_with_unfinished_tags(value)
    if text.find(_QUOTED_TAG_KEY) < 0:  # three times faster than `in`, for bytes
        return text
    return text.replace(_TAG_PREFIX, _LOOKALIKE_PREFIX).replace(_UNFINISHED_TAG_PREFIX, _TAG_PREFIX)


def from_stored_json(text: bytes | str) -> Any:
    """Decode the output of `to_stored_json`. Raises msgspec.DecodeError if `text` is not JSON."""
    data = text.encode() if isinstance(text, str) else text
    if _TAG_PREFIX not in data:
        return msgspec.json.decode(data)
    key = _TAG_KEY
    if _LOOKALIKE_PREFIX in data:
        from hashlib import sha256

        # Decoding drops the space, so the real tags first get a key that cannot occur in the text: its own hash.
        key = sha256(data).hexdigest()
        data = data.replace(_TAG_PREFIX, b'{"%b":"' % key.encode())
    return _replace_tags(msgspec.json.decode(data), key, _decode_payload)


def contains_bytes(text: bytes) -> bool:
    """Return whether the value encoded as `text` contains `Bytes`.

    The result is exact for `to_stored_json`. For `to_json` it is also true of an object that resembles the tag.
    """
    return text.find(_TAG_PREFIX) >= 0  # three times faster than `in`, for bytes


def restore_input_bytes(output: Any, stored_input: bytes) -> Any:
    """Restore the `Bytes` that passed through a program which handles only JSON.

    Args:
        output: The program's decoded output.
        stored_input: Its input, encoded by `to_stored_json`. Only the `Bytes` in it are restored.

    Raises:
        ValueError: A tag in `output` matches both `Bytes` and an ordinary object of the input.
    """
    if not contains_bytes(stored_input):
        return output
    payloads = _find_payloads(_TAG_PREFIX, stored_input)
    ambiguous_payloads = payloads & _find_payloads(_LOOKALIKE_PREFIX, stored_input)

    def decode_known_payload(payload: str) -> Bytes | None:
        if payload in ambiguous_payloads:
            raise ValueError(f"the input has both binary data and a `{_TAG_KEY}` object with the same content")
        return _decode_payload(payload) if payload in payloads else None

    return _replace_tags(output, _TAG_KEY, decode_known_payload)


def _find_payloads(prefix: bytes, text: bytes) -> set[str]:
    return {payload.decode() for payload in re.findall(re.escape(prefix) + rb'([^"]*)"\}', text)}


def _decode_payload(payload: str) -> Bytes | None:
    """Return None for invalid base64, which an older trace holds if it stored a lookalike without the space."""
    try:
        return Bytes(a2b_base64(payload, strict_mode=True))
    except ValueError:
        return None


def _replace_tags(value: Any, tag_key: str, decode: Callable[[str], Bytes | None]) -> Any:
    if isinstance(value, list):
        return [_replace_tags(item, tag_key, decode) for item in value]
    if isinstance(value, dict):
        if len(value) == 1 and isinstance(payload := value.get(tag_key), str):
            return decode(payload) or value
        return {key: _replace_tags(item, tag_key, decode) for key, item in value.items()}
    return value


def to_plain(value: Any) -> Any:
    """Convert structs and `Bytes` to the dicts that `to_json` would write. The `Bytes` cannot be restored."""
    return msgspec.to_builtins(value, enc_hook=_build_tag)


def to_builtins(value: Any) -> Any:
    """Convert structs to dicts, and keep `Bytes` as they are."""
    return msgspec.to_builtins(value, builtin_types=(Bytes,))


def map_text(
    value: Any,
    transform: Callable[[str], Any],
    transform_key: Callable[[str], Any] | None = None,
    transform_integer: Callable[[int], Any] | None = None,
) -> Any:
    """Return a copy of `value` with its text transformed.

    Args:
        value: Any value. Structs become dicts, and tuples become lists.
        change: Applied to each string, and to the content of each `Bytes` decoded as UTF-8.
        change_key: Applied to each mapping key. Defaults to `change`.
        change_integer: Applied to each integer. By default, integers are unchanged.
    """

    def visit(node: Any) -> Any:
        if isinstance(node, str):
            return transform(node)
        if isinstance(node, dict):
            return {(transform_key or transform)(key): visit(item) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [visit(item) for item in node]
        if isinstance(node, Bytes):
            return Bytes(str(transform(node.data.decode(errors="surrogateescape"))).encode(errors="surrogateescape"))
        if isinstance(node, msgspec.Struct):
            return visit(to_builtins(node))
        return transform_integer(node) if transform_integer and type(node) is int else node

    return visit(value)
