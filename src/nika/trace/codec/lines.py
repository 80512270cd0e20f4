"""Frames, and the hash-chained lines that store them (`trace_format: 2`)."""

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from nika.language.values import contains_bytes, from_stored_json, to_stored_json
from nika.trace.codec import parts
from nika.trace.codec.parts import BlobLoader, BlobPart, BlobWriter, Part

TRACE_FORMAT = 2
GENESIS_HASH = sha256(b"nika-trace-v1").hexdigest()  # the `chain` of the first line
MAX_LINE_BYTES = 1 << 20
_MAX_EXPANDED_LINE_BYTES = MAX_LINE_BYTES // 2
_OUTCOME = "outcome"  # the format stores this field as JSON text
_BLOB_RUN_ID = "blobs"
# Each attempt at a run writes these again, mostly unchanged, so a resume stores even short ones as blobs.
_REPEATED_FIELDS = frozenset((_OUTCOME, "outputs", "given", "memory", "files", "calls", "item_values", "item_hashes"))


class Frame(Struct, frozen=True, gc=False):
    """One event of a trace, with the kind and the field names that docs/traces.md lists."""

    kind: str
    fields: dict[str, Any]
    timestamp: int  # nanoseconds since the epoch


class _Field(Struct, gc=False, omit_defaults=True):
    key: str
    value: Any
    blob: str = ""  # the SHA-256 of the value's JSON, if that is stored as one blob
    parts: list[Part] | None = None  # the pieces of the value's JSON, if it has several
    size: int = 0  # of the value's JSON in bytes, if it is not in the line

    @property
    def stored_parts(self) -> list[Part] | None:
        return [BlobPart(self.blob)] if self.blob else self.parts


class _LineId(Struct, gc=False):
    uuid: str


class Line(Struct, gc=False, kw_only=True):
    """The JSON object on one line of a trace."""

    chain: str  # the SHA-256 of the previous line
    correlation: str | None = None
    fields: list[_Field]
    id: Any = None
    kind: str
    run: str | None = None
    timestamp: int

    @property
    def blob_run_id(self) -> object:
        """In a first line, the run whose blob directory the trace uses, if that is not its own."""
        return next((field.value for field in self.fields if field.key == _BLOB_RUN_ID), None)

    def to_frame(self, text: bytes, load_blob: BlobLoader) -> Frame:
        """Return the frame that this line stores.

        Args:
            text: The text that this line was decoded from.
            load_blob: Returns a blob's data, given its name.
        """
        if contains_bytes(text):
            fields = {field["key"]: field["value"] for field in from_stored_json(text)["fields"]}
        else:
            fields = {field.key: field.value for field in self.fields}
        for field in self.fields:
            if field.blob or field.parts:
                fields[field.key] = from_stored_json(parts.join_parts(field.stored_parts or (), load_blob))
        if isinstance(fields.get(_OUTCOME), str):
            fields[_OUTCOME] = from_stored_json(fields[_OUTCOME])
        return Frame(self.kind, fields, self.timestamp)


def decode_line(text: bytes) -> Line:
    """Parse one line of a trace, or raise a msgspec error."""
    return msgspec.json.decode(text, type=Line)


def names_blobs(text: bytes) -> bool:
    """Return False if the line `text` holds all its values. True can be a false positive."""
    return text.find(b',"size":') >= 0


def expand_line(text: bytes, frame: Frame) -> bytes:
    """Return the line `text` of `frame` with the values of its blobs in place, unless it would exceed 512 KiB."""
    line = decode_line(text)
    stored_size = sum(field.size for field in line.fields)
    if not stored_size or len(text) + stored_size > _MAX_EXPANDED_LINE_BYTES:
        return text
    line.fields = [_build_inline_field(key, value) for key, value in frame.fields.items()]
    return to_stored_json(line) + b"\n"


def _build_inline_field(key: str, value: Any) -> _Field:
    return _Field(key, to_stored_json(value).decode() if key == _OUTCOME else value)


class Chain:
    """Encodes frames as lines, each of which holds the hash of the previous one.

    Args:
        run_id: The `run` member of each line. None for a seeded run.
        nonce: The random bits of each line's UUID.
        correlation: The ID of the run that this one resumes.
    """

    def __init__(self, run_id: str | None, nonce: int, correlation: str | None = None) -> None:
        self.head = GENESIS_HASH
        self.line_count = 0
        self._run_id = run_id
        self._correlation = correlation
        self._uuid_nonce = f"7{nonce & 0xFFF:03x}-{0x8000 | nonce >> 12 & 0x3FFF:04x}-{nonce >> 26 & 0xFFF:03x}"
        self._uuid_prefix = ""
        self._uuid_time_ms = -1
        self._max_repeated_bytes = parts.MIN_BLOB_BYTES if correlation else parts.LARGE_VALUE_BYTES
        self._value_writer = parts.ValueWriter()

    def encode_frame(self, frame: Frame, write_blob: BlobWriter) -> bytes:
        """Return the line of `frame`, with its line ending. `write_blob` receives the parts of each large value."""
        fields = frame.fields
        # Whatever is likely to need a blob is not first encoded as a part of its line.
        if _OUTCOME in fields:
            outcome = fields[_OUTCOME]
            text = b"" if parts.is_known_large(outcome["payload"].get("value")) else to_stored_json(outcome)
            needs_blob = not text or len(text) > parts.LARGE_VALUE_BYTES
            if not needs_blob:
                fields = {**fields, _OUTCOME: text.decode()}
        else:
            value = fields.get("value")
            needs_blob = "outputs" in fields or (type(value) in (list, str) and parts.is_known_large(value))
        if (time_ms := frame.timestamp // 1_000_000) != self._uuid_time_ms:
            self._uuid_time_ms = time_ms
            self._uuid_prefix = f"{time_ms >> 16:08x}-{time_ms & 0xFFFF:04x}-{self._uuid_nonce}"
        line = Line(
            chain=self.head,
            correlation=self._correlation,
            fields=list(map(_Field, fields, fields.values(), strict=True)),
            id=_LineId(f"{self._uuid_prefix}{self.line_count:09x}"),  # version 7, ending in the line's index
            kind=frame.kind,
            run=self._run_id,
            timestamp=frame.timestamp,
        )
        text = b"" if needs_blob else to_stored_json(line)
        if needs_blob or len(text) > self._max_repeated_bytes:
            del text  # so that a large value is never in memory in two encodings
            line.fields = [self._build_field(key, value, write_blob) for key, value in frame.fields.items()]
            text = to_stored_json(line)
        self.head = sha256(text).hexdigest()
        self.line_count += 1
        return text + b"\n"

    def _build_field(self, key: str, value: Any, write_blob: BlobWriter) -> _Field:
        """Return the stored form of a field, after moving `value` to blobs if it is large."""
        max_bytes = self._max_repeated_bytes if key in _REPEATED_FIELDS else parts.LARGE_VALUE_BYTES
        if not parts.is_known_large(value) and len(to_stored_json(value)) <= max_bytes:
            return _build_inline_field(key, value)
        stored = self._value_writer.store_value(value, write_blob)
        placeholder = to_stored_json({**value, "payload": {}}).decode() if key == _OUTCOME else None
        match stored.parts:
            case [BlobPart(blob=name, is_index=False)]:
                return _Field(key, placeholder, blob=name, size=stored.size)
        return _Field(key, placeholder, parts=stored.parts, size=stored.size)
