"""The top-level tasks of a trace, found by a byte search that decodes no frame of an item and loads no blob.

The hash chain is not checked, so an outline is only for display while the trace is being indexed. No action may depend
on it. An invalid line is ignored here, because indexing reports it.
"""

import mmap
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from nika.language.values import from_stored_json
from nika.trace import events
from nika.trace.codec.decoding import decode_event
from nika.trace.codec.formats import CACHE_HIT_KIND, EVENT_FORMATS, TASK_END_KINDS, TASK_STARTED_KIND
from nika.trace.codec.lines import Frame, decode_line
from nika.trace.reducer import RunState, TaskState
from nika.trace.status import RunStatus
from nika.trace.store import RunSummary

_KIND_PREFIX = b'"kind":"task_'
_SCHEDULED_KIND = EVENT_FORMATS[events.TaskScheduled].kind
_PROGRESS_KINDS = (TASK_STARTED_KIND, EVENT_FORMATS[events.TaskWaiting].kind, CACHE_HIT_KIND, *TASK_END_KINDS.values())
_PROGRESS_MEMBERS = frozenset(f'"kind":"{kind}"'.encode() for kind in _PROGRESS_KINDS)
_SCHEDULED_MEMBER = f'"kind":"{_SCHEDULED_KIND}"'.encode()


def read_task_outline(summary: RunSummary) -> list[TaskState]:
    """Return the top-level tasks of the run that `summary` describes, without item counters, spend or large values."""
    state = RunState()
    for line in _iter_task_lines(summary.trace):
        with suppress(ValueError, msgspec.MsgspecError, RecursionError):
            frame = _decode_without_blobs(line)
            if frame.kind not in (_SCHEDULED_KIND, *_PROGRESS_KINDS):  # the search matched a value
                continue
            event = decode_event(frame)
            if isinstance(event, events.UnitEvent) and not event.unit.is_in_child_workflow:
                state.apply(event, frame.timestamp)
    if summary.state is not RunStatus.RUNNING:
        if summary.state is not RunStatus.INTERRUPTED:
            state.status = summary.state
        state.mark_writer_gone()
    return list(state.tasks.values())


def _iter_task_lines(trace: str) -> Iterator[bytes]:
    """Yield each complete line that may be about a top-level task. All of those are scheduled before one starts."""
    with (
        suppress(OSError, ValueError),
        open(trace, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        position, has_started = data.find(b"\n"), False  # the manifest is not searched
        while (start := data.find(_KIND_PREFIX, position)) >= 0:
            position = start + len(_KIND_PREFIX)
            member = data[start : data.find(b'"', position) + 1]
            if member in _PROGRESS_MEMBERS or (member == _SCHEDULED_MEMBER and not has_started):
                has_started = has_started or member != _SCHEDULED_MEMBER
                position = data.find(b"\n", start)
                if position < 0:
                    return
                yield data[data.rfind(b"\n", 0, start) + 1 : position]


def _decode_without_blobs(text: bytes) -> Frame:
    """A field that is stored in a blob is null in its line, except `outcome`, which keeps its class and cause there."""
    line = decode_line(text)
    fields = {field.key: field.value for field in line.fields if field.value is not None}
    if isinstance(outcome := fields.get("outcome"), str):
        fields["outcome"] = from_stored_json(outcome)
    return Frame(line.kind, fields, line.timestamp)
