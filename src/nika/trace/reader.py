"""Reads a trace line by line and checks its hash chain. Memory use does not grow with the file."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from nika.errors import RefusedError, UsageError
from nika.storage.blobs import CorruptBlobError, read_blob
from nika.trace.blob_directories import get_blob_directory
from nika.trace.codec.decoding import decode_event, get_event_type, is_final_frame, is_first_frame
from nika.trace.codec.lines import GENESIS_HASH, MAX_LINE_BYTES, TRACE_FORMAT, Frame, decode_line
from nika.trace.events import PermitChecked, RunStarted, TaskEnded, TraceEntry
from nika.trace.reducer import RunState
from nika.trace.status import Cause
from nika.trace.store import is_live

type BrokenVerdict = Literal["forged", "refused"]


class VerificationResult(Struct, frozen=True):
    """The result of `verify_trace`. docs/traces.md describes each verdict."""

    verdict: Literal["clean", "finding", "incomplete", "forged", "refused"]
    head: str | None  # the hash of the last line
    line: int | None  # the number of the offending line
    detail: str


class BrokenTraceError(RefusedError):
    """A trace was modified (`forged`), or cannot be read as a trace (`refused`)."""

    def __init__(self, verdict: BrokenVerdict, path: str, line_number: int, cause: str) -> None:
        code = "NIKA-TRACE-002" if verdict == "forged" else "NIKA-TRACE-003"
        super().__init__(code, f"{path}, line {line_number}: {cause}")
        self.result = VerificationResult(verdict, None, line_number, cause)


class TraceReader:
    """Reads the trace at `path`. Each method continues after the last line read, so it can follow a live trace.

    The methods raise UsageError if the file cannot be opened, and BrokenTraceError at the first invalid line. A copy of
    a reader is a bookmark.

    Attributes:
        head: The hash of the last line read.
        has_ended: Whether the run's final event has been read.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.head = GENESIS_HASH
        self.line_count = 0
        self.has_ended = False
        self._offset = 0
        self._blob_directory = ""  # the first line decides it

    def read_frames(self) -> Iterator[Frame]:
        """Yield the unread frames as they are stored, including any fields that this engine does not know."""
        return (frame for frame, _ in self._read_lines())

    def read_entries(self) -> Iterator[TraceEntry]:
        """Yield the unread events."""
        for frame, line in self._read_lines():
            try:
                event = decode_event(frame)
            except ValueError:
                raise self._build_fields_error(f"this `{frame.kind}` frame") from None
            yield TraceEntry(event, frame.timestamp, line)
        if not self.line_count:
            raise self._build_error("refused", "the file is empty.")

    def reduce_entries(self, state: RunState) -> Iterator[TraceEntry]:
        """Yield the unread events, each after applying it to `state`."""
        for entry in self.read_entries():
            try:
                state.apply(entry.event, entry.timestamp_ns)
            except LookupError, ValueError, msgspec.ValidationError:
                raise self._build_fields_error("this frame") from None
            yield entry

    def read_state(
        self, *, keep_call_records: bool = False, observer: Callable[[TraceEntry], object] | None = None
    ) -> RunState:
        """Return the state of the whole run. `observer` is called with each event."""
        was_live = is_live(self.path)
        state = RunState(keep_call_records=keep_call_records)
        for entry in self.reduce_entries(state):
            if observer:
                observer(entry)
        if not was_live:
            state.mark_writer_gone()
        return state

    def _read_lines(self) -> Iterator[tuple[Frame, bytes]]:
        try:
            file = open(self.path, "rb")  # noqa: SIM115
        except OSError as error:
            raise UsageError("NIKA-USAGE-002", f"cannot read {self.path}: {error.strerror}.") from None
        with file:
            file.seek(self._offset)
            while line := file.readline(MAX_LINE_BYTES + 2):
                text = line.removesuffix(b"\n")
                frame = self._decode_frame(text, has_line_ending=len(text) < len(line))
                if frame is None:
                    return
                self.head = sha256(text).hexdigest()
                self.line_count += 1
                self._offset += len(line)
                self.has_ended = self.has_ended or is_final_frame(frame)
                yield frame, line

    def _decode_frame(self, text: bytes, *, has_line_ending: bool) -> Frame | None:
        """Return the frame of the next line, or None for the partial line of a crash or a write in progress."""
        if len(text) > MAX_LINE_BYTES:
            raise self._build_error("refused", "the line is longer than 1 MiB, which is the limit for a trace.")
        if not has_line_ending and self.line_count and is_live(self.path):
            return None
        try:
            line = decode_line(text)
        except msgspec.MsgspecError, UnicodeError, RecursionError:
            if not self.line_count:
                raise self._build_error("refused", "this is not a trace: its first line is not a frame.") from None
            if not has_line_ending and not self.has_ended:
                return None
            raise self._build_error("forged", "the line is not a frame, so the trace was changed.") from None
        if line.chain != self.head:
            raise self._build_error("forged", "the chain breaks here, so this line or the one before it was changed.")
        if text.endswith(b"\r"):
            raise self._build_error("forged", "the line endings were changed to CRLF, and the chain covers every byte.")
        if not self.line_count:
            self._blob_directory = get_blob_directory(self.path, line.blob_run_id)
        try:
            frame = line.to_frame(text, self._load_blob)
        except ValueError:
            raise self._build_error("refused", "a field holds invalid JSON or an invalid blob name.") from None
        if not self.line_count and not is_first_frame(frame):
            raise self._build_error("refused", f"the first frame does not start a run in trace format {TRACE_FORMAT}.")
        return frame

    def _load_blob(self, name: str) -> bytes:
        directory = self._blob_directory
        try:
            return read_blob(directory, name)
        except OSError:
            raise self._build_error("refused", f"its value is in {directory}/{name}, which is missing.") from None
        except CorruptBlobError:
            raise self._build_error("forged", f"its value, stored in {directory}/{name}, was changed.") from None

    def _build_error(self, verdict: BrokenVerdict, cause: str) -> BrokenTraceError:
        """Return the error for the line that is being read."""
        return BrokenTraceError(verdict, self.path, self.line_count + 1, cause)

    def _build_fields_error(self, subject: str) -> BrokenTraceError:
        """Return the error for the line that was just read."""
        return BrokenTraceError("refused", self.path, self.line_count, f"{subject} has missing or invalid fields.")


def read_manifest(path: str) -> RunStarted:
    """Return the first event of the trace at `path`."""
    state = RunState()
    next(TraceReader(path).reduce_entries(state))
    return state.manifest


def verify_trace(path: str, head: str | None = None) -> VerificationResult:
    """Check the hash chain of the trace at `path`. `head` is the expected hash of its last line, if that is known."""
    reader = TraceReader(path)
    needs_permit_check = has_permit_check = False
    try:
        for frame in reader.read_frames():
            has_permit_check = has_permit_check or get_event_type(frame) is PermitChecked
            needs_permit_check = needs_permit_check or _needs_permit_check(frame)
    except BrokenTraceError as error:
        return error.result
    if not reader.line_count:
        return VerificationResult("refused", None, 1, "the file is empty.")
    if head is not None and head.lower() != reader.head:
        detail = "the last line is not the one that the given head names."
        return VerificationResult("forged", reader.head, reader.line_count, detail)
    if not reader.has_ended:
        cause = "it is still running" if is_live(path) else "it was killed, or the file lost its tail"
        return VerificationResult("incomplete", reader.head, None, f"the chain holds, but the run has no end: {cause}.")
    if needs_permit_check and not has_permit_check:
        detail = "the chain holds, but effects ran with no permit check on record."
        return VerificationResult("finding", reader.head, None, detail)
    return VerificationResult("clean", reader.head, None, f"the chain holds over {reader.line_count:,} frames.")


def _needs_permit_check(frame: Frame) -> bool:
    """Return whether `frame` ends a task of the root workflow that executed an effect which the permits must admit."""
    if get_event_type(frame) is TaskEnded:
        with suppress(ValueError):  # verification judges the chain, whatever the fields are
            match decode_event(frame):
                case TaskEnded(unit=unit, cause=Cause.NORMAL, needs_permit=True, is_cached=False, is_idle=False):
                    return not unit.is_in_child_workflow
    return False
