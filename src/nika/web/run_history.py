"""A run as a whole: its attempts, and a unit's frames in all of them.

A resume replays finished calls without writing their events again, so each call is in exactly one attempt's trace. An
item's index may differ between attempts, so a unit is matched by its key.
"""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from nika.errors import UsageError
from nika.trace.blob_directories import is_run_id
from nika.trace.events import TraceEntry
from nika.trace.reducer import RunState, TaskState
from nika.trace.status import RunStatus
from nika.trace.store import RunSummary, TraceStore
from nika.web.trace_index import TraceIndex, TraceIndexCache
from nika.web.working_directories import WorkingDirectories


class AttemptFrames(NamedTuple):
    """The numbers of some frames in the trace of the attempt `run_id`."""

    run_id: str
    frame_numbers: Sequence[int]


def list_attempts(store: TraceStore, latest: RunSummary) -> list[RunSummary]:
    """Return the attempts of a run up to `latest`, oldest first, as far back as their traces remain."""
    attempts = {latest.id: latest}
    while (run_id := latest.resumed_from) and is_run_id(run_id) and run_id not in attempts:
        if not os.path.isfile(store.get_trace_path(run_id)):
            break
        latest = attempts[run_id] = store.read_summary(run_id)
    return list(reversed(attempts.values()))


def get_task(state: RunState, name: str, item_index: int | None = None) -> TaskState:
    """Return the task `name`, or raise UsageError if it or its item `item_index` does not exist."""
    task = state.tasks.get(name)
    if task is None:
        raise UsageError("NIKA-WORKSPACE-002", f"this run has no task `{name}`.")
    if item_index is not None and item_index >= (task.items or 0):
        raise UsageError("NIKA-WORKSPACE-002", f"task `{name}` has no item {item_index}.")
    return task


class RunHistory:
    """Reads the traces of all `directories` through one cache. Every method blocks, and locks one index at a time."""

    def __init__(self, directories: WorkingDirectories) -> None:
        self.directories = directories
        self._indexes = TraceIndexCache()

    def open_index(self, run_id: str, deadline: float | None = None) -> AbstractContextManager[TraceIndex]:
        """Open the index of one attempt, as `TraceIndexCache.open_index` does. Raises UsageError for an unknown one."""
        return self._indexes.open_index(self._get_trace_path(run_id), deadline)

    def index_attempts(self, run_id: str, timeout_seconds: float) -> float:
        """Index the attempts up to `run_id` for about `timeout_seconds`, and return the fraction that is indexed."""
        deadline, total_bytes, unread_bytes = time.monotonic() + timeout_seconds, 0, 0
        for attempt_id in reversed(self._list_attempt_ids(run_id)):
            with self.open_index(attempt_id, deadline) as index:
                total_bytes += index.size
                unread_bytes += index.unread_size
        return 1 - unread_bytes / total_bytes if unread_bytes else 1.0

    def find_frames(
        self, run_id: str, task: str, item_index: int | None, kinds: Collection[str]
    ) -> list[AttemptFrames]:
        """Return the frames of `kinds` of a task or an item in each attempt up to `run_id`, oldest first."""
        with self.open_index(run_id) as index:
            frames = index.frames_by_task[get_task(index.state, task, item_index).name]
            task_key, item_hash = frames.key, None if item_index is None else frames.item_hashes.get(item_index)
            latest = AttemptFrames(run_id, frames.find_frame_numbers(item_index, kinds))
        if task_key is None or (item_index is not None and item_hash is None):  # it has not begun in this attempt
            return [latest]
        found = []
        for attempt_id in self._list_attempt_ids(run_id)[:-1]:
            with self.open_index(attempt_id) as index:
                found.append(AttemptFrames(attempt_id, index.find_frames_by_key(task_key, item_hash, kinds)))
        return [*found, latest]

    def load_entries(self, frames: AttemptFrames) -> list[tuple[int, TraceEntry]]:
        """Return each of `frames` with its number."""
        with self.open_index(frames.run_id) as index:
            return list(index.load_entries(frames.frame_numbers))

    def _get_trace_path(self, run_id: str) -> str:
        return self.directories.get_run_service(run_id).project.get_trace_path(run_id)

    def _list_attempt_ids(self, run_id: str) -> list[str]:
        store = self.directories.get_run_service(run_id).project.store
        self._get_trace_path(run_id)  # raises for an unknown run
        earlier = list_attempts(store, store.read_summary(run_id))[:-1]
        return [*(attempt.id for attempt in earlier if attempt.state is not RunStatus.UNREADABLE), run_id]


def slice_frames(attempts: Sequence[AttemptFrames], offset: int, limit: int) -> Iterator[AttemptFrames]:
    """Yield the parts of `attempts` that hold the `limit` frames from `offset` on, counted over all of them."""
    for run_id, frame_numbers in attempts:
        if page := frame_numbers[max(0, offset) : max(0, offset + limit)]:
            yield AttemptFrames(run_id, page)
        offset -= len(frame_numbers)
