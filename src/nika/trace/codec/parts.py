"""Cuts the JSON text of a large value into parts, so that what several values have in common is stored once.

Invariants:
- The parts, concatenated, are exactly `to_stored_json(value)`.
- A large member is cut in the same way wherever it occurs. So the result of a call, the task's output that lists it,
  and the record that a resume carries all name the same blobs.
- Among small members, the content decides where a part ends, so a changed member changes only the part that holds it.
"""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from nika.language.values import from_stored_json, to_stored_json

LARGE_VALUE_BYTES = 1 << 15
MIN_BLOB_BYTES = 1 << 12  # shorter text is not worth a file
_MIN_MEAN_PART_BYTES = 1 << 17
_PARTS_PER_VALUE = 32  # roughly, for a value that is too large for parts of the minimum size
_SLICE_LENGTH = 256  # the members of a list are encoded this many at a time
_SMALL_MEMBER_BYTES = 512
_ESTIMATED_MEMBER_BYTES = 128
_MAX_DEPTH = 8  # each level encodes its members again

type BlobWriter = Callable[[str, bytes], None]
type BlobLoader = Callable[[str], bytes]


class BlobPart(Struct, frozen=True, gc=False, omit_defaults=True):
    """The text in the blob `blob`. If `is_index`, the blob holds a list of further parts, none of them an index."""

    blob: str
    is_index: bool = False


type Part = str | BlobPart


class StoredValue(Struct, frozen=True):
    parts: list[Part]
    size: int  # of the JSON text, in bytes


def is_known_large(value: Any, depth: int = 4) -> bool:
    """Return True if a look at the top `depth` levels shows that `value` is large. False decides nothing."""
    if type(value) is dict:
        is_searched = depth > 0 and len(value) <= _SLICE_LENGTH
        return is_searched and any(is_known_large(member, depth - 1) for member in value.values())
    if type(value) is list:
        return len(value) > LARGE_VALUE_BYTES or (depth > 0 and bool(value) and is_known_large(value[0], depth - 1))
    return type(value) is str and len(value) > LARGE_VALUE_BYTES


def join_parts(parts: Iterable[Part], load_blob: BlobLoader) -> bytes:
    """Return the text that `parts` store, or raise ValueError if an index is invalid."""
    return b"".join(
        part.encode() if isinstance(part, str) else load_blob(part.blob) for part in _expand_indexes(parts, load_blob)
    )


def _expand_indexes(parts: Iterable[Part], load_blob: BlobLoader) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, BlobPart) and part.is_index:
            yield from msgspec.json.decode(load_blob(part.blob), type=list[Part])
        else:
            yield part


class ValueWriter:
    """Stores the large values of one trace. A value must not be modified after it has been stored."""

    _write_blob: BlobWriter

    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._size = 0
        self._pending_texts: list[bytes] = []
        # A task's output is usually the very list that its call has just returned.
        self._last_large_list: tuple[list[Any], StoredValue] | None = None

    def store_value(self, value: Any, write_blob: BlobWriter) -> StoredValue:
        """Store `value`, and return parts that are short enough for a line. Raises what `write_blob` raises."""
        self._write_blob, self._parts, self._size, self._pending_texts = write_blob, [], 0, []
        self._add_value(value, 0, _MIN_MEAN_PART_BYTES)
        self._end_part()
        index = msgspec.json.encode(self._parts)
        if len(index) > MIN_BLOB_BYTES:
            self._parts = [BlobPart(self._store_blob(index), is_index=True)]
        return StoredValue(self._parts, self._size)

    def _add_value(self, value: Any, depth: int, mean_part_bytes: int) -> None:
        if depth < _MAX_DEPTH and _is_divisible(value) and is_known_large(value):
            if type(value) is list:
                self._add_large_list(value, depth)
            else:
                self._add_container(value, depth, 0)
            return
        text = to_stored_json(value)
        size = len(text)
        if size <= LARGE_VALUE_BYTES:
            self._add_small_members(text, mean_part_bytes)
            return
        if isinstance(value, Struct | tuple):  # a resume stores it again in the form that it reads
            value = from_stored_json(text)
        if depth < _MAX_DEPTH and _is_divisible(value):
            del text  # so that a large value is never in memory in two encodings
            self._add_container(value, depth, size)
        else:
            self._end_part()
            self._pending_texts.append(text)
            self._end_part()

    def _add_large_list(self, members: list[Any], depth: int) -> None:
        self._end_part()
        if self._last_large_list and self._last_large_list[0] is members:
            self._parts += self._last_large_list[1].parts
            self._size += self._last_large_list[1].size
            return
        part_count, size = len(self._parts), self._size
        self._add_container(members, depth, len(members) * _ESTIMATED_MEMBER_BYTES)
        self._last_large_list = members, StoredValue(self._parts[part_count:], self._size - size)

    def _add_container(self, container: list[Any] | dict[str, Any], depth: int, size: int) -> None:
        mean_part_bytes = max(_MIN_MEAN_PART_BYTES, 1 << (size // _PARTS_PER_VALUE).bit_length())
        self._end_part()
        if isinstance(container, list):
            for start in range(0, len(container), _SLICE_LENGTH):
                self._pending_texts.append(b"," if start else b"[")
                self._add_slice(container[start : start + _SLICE_LENGTH], depth + 1, mean_part_bytes)
            self._pending_texts.append(b"]")
        else:
            for index, (key, member) in enumerate(container.items()):
                self._pending_texts += (b"," if index else b"{", to_stored_json(key), b":")
                self._add_value(member, depth + 1, mean_part_bytes)
            self._pending_texts.append(b"}")
        self._end_part()

    def _add_slice(self, members: list[Any], depth: int, mean_part_bytes: int) -> None:
        if not is_known_large(members):
            text = to_stored_json(members)
            if len(text) <= len(members) * _SMALL_MEMBER_BYTES:
                self._add_small_members(text[1:-1], mean_part_bytes)
                return
            del text
        for index, member in enumerate(members):
            if index:
                self._pending_texts.append(b",")
            self._add_value(member, depth, mean_part_bytes)

    def _add_small_members(self, text: bytes, mean_part_bytes: int) -> None:
        self._pending_texts.append(text)
        if crc32(text) % mean_part_bytes < len(text):
            self._end_part()

    def _end_part(self) -> None:
        text, self._pending_texts = b"".join(self._pending_texts), []
        self._size += len(text)
        if text:
            self._parts.append(BlobPart(self._store_blob(text)) if len(text) > MIN_BLOB_BYTES else text.decode())

    def _store_blob(self, data: bytes) -> str:
        name = sha256(data).hexdigest()
        self._write_blob(name, data)
        return name


def _is_divisible(value: Any) -> bool:
    """An object with a `$nika:` key may resemble the tag of `Bytes`, which only `to_stored_json` can escape."""
    if type(value) is dict:
        return all(type(key) is str and not key.startswith("$nika:") for key in value)
    return type(value) is list
