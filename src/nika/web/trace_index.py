"""The reduced state of a trace and an index of its frames by task, updated incrementally as the trace grows.

Frames are not kept in memory. The index holds each task's frame numbers, and a copy of the `TraceReader` at regular
intervals. A frame is read again from the nearest copy, so the hash chain is checked again too.
"""

import os
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from threading import Lock

from nika.trace import events
from nika.trace.codec.encoding import encode_event
from nika.trace.codec.formats import get_base_kind
from nika.trace.reader import TraceReader
from nika.trace.reducer import RunState
from nika.trace.spend import ZERO_SPEND, Spend
from nika.trace.status import Decision, TaskStatus
from nika.trace.store import is_live
from nika.trace.unit_key import AccountKey, AccountScope, ItemHash, ItemIndex, Iteration, Unit, UnitKey

_MAX_CACHED_TRACES = 200
_MAX_CACHED_TRACE_BYTES = 1 << 30
_FRAMES_PER_SNAPSHOT = 32
_NO_ITEM = -1


class TaskFrameIndex:
    """The number, item index and kind of each frame of one task, in parallel arrays to save memory.

    Attributes:
        key: The task's key, once it is in the run's state.
        item_hashes: By index, the hash of each item that has a frame, or of all if some were replayed.
    """

    def __init__(self) -> None:
        self.key: UnitKey | None = None
        self.item_hashes: dict[int, ItemHash] = {}
        self._item_values: list[str] = []
        self.item_statuses: dict[int, TaskStatus] = {}
        self._frame_numbers = array("q")
        self._item_indexes = array("q")
        self._kinds: list[str] = []

    @property
    def last_frame_number(self) -> int:
        """The number of the task's latest frame, or 0 if it has none."""
        return self._frame_numbers[-1] if self._frame_numbers else 0

    def get_item_value(self, item_index: int) -> str | None:
        """Return the start of an item's value as text, or None if the trace is of a release that did not record it."""
        return self._item_values[item_index] if item_index < len(self._item_values) else None

    def add_entry(self, frame_number: int, entry: events.TraceEntry, unit: Unit) -> None:
        """Index `entry`, which is about `unit`, and update the status of its item."""
        item_index = unit.item_index
        self._frame_numbers.append(frame_number)
        self._item_indexes.append(_NO_ITEM if item_index is None else item_index)
        self._kinds.append(sys.intern(encode_event(entry.event, entry.timestamp_ns).kind))
        if isinstance(entry.event, events.TaskStarted):
            self._item_values = entry.event.item_values or []
        elif isinstance(entry.event, events.ItemsReplayed):
            self._add_replayed_items(entry.event)
        if item_index is None:
            return
        if item_index not in self.item_hashes:
            for segment in unit.key[len(unit.task_address) :]:
                if isinstance(segment, ItemHash):
                    self.item_hashes[item_index] = segment
        match entry.event:
            case events.ItemEnded(status=status):
                self.item_statuses[item_index] = status
            case events.QuestionOpened():
                self.item_statuses[item_index] = TaskStatus.WAITING
            case events.UnitEvent():
                self.item_statuses[item_index] = TaskStatus.RUNNING

    def _add_replayed_items(self, event: events.ItemsReplayed) -> None:
        self.item_hashes.update(enumerate(map(ItemHash.parse, event.item_hashes or ())))
        for status, ranges in ((TaskStatus.SUCCESS, event.succeeded), (TaskStatus.SKIPPED, event.skipped)):
            for start, end in ranges:
                self.item_statuses |= dict.fromkeys(range(start, min(end, len(self.item_hashes))), status)

    def find_frame_numbers(self, item_index: int | None, kinds: Collection[str] = ()) -> list[int]:
        """Return the numbers of the matching frames. None matches every item, and empty `kinds` every kind."""
        matching_kinds = {
            kind for kind in set(self._kinds) if not kinds or kind in kinds or get_base_kind(kind) in kinds
        }
        if not matching_kinds:
            return []
        rows = zip(self._frame_numbers, self._item_indexes, self._kinds, strict=True)
        return [
            number
            for number, index, kind in rows
            if (item_index is None or index == item_index) and kind in matching_kinds
        ]


class TraceIndex:
    """One trace, as far as it has been read. Hold `lock` while using it.

    Attributes:
        frames_by_task: By task address.
        tasks_by_caller: The task addresses under each calling unit, in order. `ROOT_KEY` has the top-level tasks.
        pending_directive: `pause` or `stop`, once the run has accepted one.
        size: The size of the trace in bytes, when it was last read.
        unread_size: The number of those bytes that a deadline left unread.
    """

    def __init__(self, trace: str) -> None:
        self.trace = trace
        self.lock = Lock()
        self._reset()

    def _reset(self) -> None:
        self.reader = TraceReader(self.trace)
        self.state = RunState()
        self.frames_by_task: defaultdict[str, TaskFrameIndex] = defaultdict(TaskFrameIndex)
        self.tasks_by_caller: defaultdict[UnitKey, dict[str, None]] = defaultdict(dict)
        self.pending_directive: str | None = None
        self.size = self.unread_size = 0
        self._task_names_by_key: dict[UnitKey, str] = {}
        self._read_size = 0
        self._reader_snapshots = [copy(self.reader)]
        self._final_version: tuple[int, int] | None = None  # the file's size and ctime, once it has no writer

    def read_new_frames(self, deadline: float | None = None) -> None:
        """Bring the index up to date, or stop soon after the monotonic time `deadline`.

        A finished trace that has changed is read again from its start.
        """
        has_writer, file_status = is_live(self.trace), os.stat(self.trace)
        version = file_status.st_size, file_status.st_ctime_ns
        if self._final_version == version:
            return
        if self._final_version:
            self._reset()
        self.size, self.unread_size = file_status.st_size, 0
        try:
            for entry in self.reader.reduce_entries(self.state):
                self._index_entry(entry)
                if deadline and self._read_size < self.size and time.monotonic() > deadline:
                    self.unread_size = self.size - self._read_size
                    return
        except BaseException:
            self._reset()
            raise
        if not has_writer:
            self.state.mark_writer_gone()
            self._final_version = version

    def load_entries(self, frame_numbers: Iterable[int]) -> Iterator[tuple[int, events.TraceEntry]]:
        """Yield each number with its entry. `frame_numbers` start at 1, and must be ascending."""
        reader = None
        for frame_number in frame_numbers:
            snapshot = self._reader_snapshots[(frame_number - 1) // _FRAMES_PER_SNAPSHOT]
            if reader is None or reader.line_count < snapshot.line_count:
                reader = copy(snapshot)
            for entry in reader.read_entries():
                if reader.line_count == frame_number:
                    yield frame_number, entry
                    break

    def find_frames_by_key(self, task_key: UnitKey, item_hash: ItemHash | None, kinds: Collection[str]) -> list[int]:
        """Return the numbers of the frames of `kinds` of the task at `task_key`, or of its item `item_hash`."""
        if task_key not in self._task_names_by_key:
            return []
        frames = self.frames_by_task[self._task_names_by_key[task_key]]
        if item_hash is None:
            return frames.find_frame_numbers(None, kinds)
        item_index = next((index for index, other in frames.item_hashes.items() if other == item_hash), None)
        return [] if item_index is None else frames.find_frame_numbers(item_index, kinds)

    def find_item_value(self, address: UnitKey) -> str | None:
        """Return the value of the innermost item that `address` is in, as `TaskFrameIndex.get_item_value` does."""
        for length, segment in reversed(list(enumerate(address))):
            if isinstance(segment, ItemIndex):
                return self.frames_by_task[str(UnitKey(address[:length]))].get_item_value(segment.index)
        return None

    def get_total_spend(self, task_name: str) -> Spend:
        """Return the spend of a task and its child workflow, over this attempt and those that it resumes."""
        key = self.frames_by_task[task_name].key or UnitKey.parse(task_name)
        return self.state.checkpoint.spend.get(AccountKey(AccountScope.TASK, key), ZERO_SPEND)

    def _index_entry(self, entry: events.TraceEntry) -> None:
        self._read_size += len(entry.line)
        frame_number, event = self.reader.line_count, entry.event
        if frame_number % _FRAMES_PER_SNAPSHOT == 0:
            self._reader_snapshots.append(copy(self.reader))
        if isinstance(event, events.RunControlled) and event.decision is Decision.ALLOW and event.target is None:
            self.pending_directive = event.directive
        unit = _find_unit(event)
        if unit is None:
            return
        frames = self.frames_by_task[unit.task_text]
        if frames.key is None and isinstance(event, events.UnitEvent) and unit.task_text in self.state.tasks:
            frames.key = unit.key.task
            self._task_names_by_key[frames.key] = unit.task_text
            self.tasks_by_caller[get_calling_unit(unit.task_address)][unit.task_text] = None
        is_granted_permit = isinstance(event, events.PermitChecked) and event.decision is Decision.ALLOW
        if not is_granted_permit and not isinstance(event, events.TaskScheduled):
            frames.add_entry(frame_number, entry, unit)


def get_calling_unit(address: UnitKey) -> UnitKey:
    """Return the task or item under which the task at `address` is listed, whichever iteration called it."""
    caller = address.caller
    return UnitKey(caller[:-1]) if caller and isinstance(caller[-1], Iteration) else caller


def _find_unit(event: events.TraceEvent) -> Unit | None:
    """Return the task or item that `event` is about, if any."""
    if isinstance(event, events.UnitEvent):
        return event.unit
    if isinstance(event, events.RunControlled | events.SupervisorDirected) and event.target:
        item_index = event.item_index if isinstance(event, events.SupervisorDirected) else None
        with suppress(ValueError):  # a denied directive may have any target
            return Unit.parse(event.target, None, item_index)
    return None


class TraceIndexCache:
    """The indexes of the most recently requested traces. Thread-safe."""

    def __init__(self) -> None:
        self._indexes: dict[str, TraceIndex] = {}  # least recently used first
        self._lock = Lock()

    @contextmanager
    def open_index(self, trace: str, deadline: float | None = None) -> Iterator[TraceIndex]:
        """Yield the index of `trace`, locked for the block. It is up to date, unless `deadline` passed first."""
        with self._lock:
            index = self._indexes.pop(trace, None) or TraceIndex(trace)
            while (
                len(self._indexes) >= _MAX_CACHED_TRACES
                or sum(other.size for other in self._indexes.values()) > _MAX_CACHED_TRACE_BYTES
            ):
                del self._indexes[next(iter(self._indexes))]
            self._indexes[trace] = index
        with index.lock:
            index.read_new_frames(deadline)
            yield index
