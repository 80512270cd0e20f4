"""Removes the change logs of runs that have no trace any more, and the content that only they needed. It blocks."""

import fcntl
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress

from nika.changes.history import select_concurrent_logs
from nika.changes.records import FileState
from nika.changes.store import UNDO_SUFFIX, ChangeStore, read_index
from nika.trace.store import TraceStore


def release_changes(traces: TraceStore) -> None:
    """Remove what no remaining trace needs. While a run is adding content, that is left for the next call."""
    store = ChangeStore(traces.root)
    if not os.path.isdir(store.directory):
        return
    removed_run_ids = {run_id for run_id in store.list_run_ids() if not _has_trace(traces, run_id)}
    if not removed_run_ids:
        return
    with suppress(BlockingIOError), store.lock_content(fcntl.LOCK_EX | fcntl.LOCK_NB):
        digests: set[str | None] = set()
        evidence_paths: set[str] = set()  # they keep a remaining run from undoing what a removed one wrote
        removed_logs = store.list_logs(removed_run_ids)
        for run_id in set(store.list_run_ids()) - removed_run_ids:
            writes = store.read_writes(run_id)
            digests |= _collect_digests(state for write in writes for state in (write.before, write.after))
            evidence_paths.update(select_concurrent_logs(writes, removed_logs))
        for path, header, _ in (*store.iter_snapshots("windows"), *store.iter_snapshots("indexes")):
            if header.run_id in removed_run_ids:
                os.unlink(path)
            else:
                digests |= _collect_digests((read_index(path) or {}).values())
        for directory in store.list_files("content"):
            for name in set(os.listdir(directory)) - digests:
                os.unlink(f"{directory}/{name}")
        for run_id in removed_run_ids:
            _remove_run(store, run_id, evidence_paths)


def _has_trace(traces: TraceStore, first_run_id: str) -> bool:
    """Return whether the trace of any attempt at the run exists."""
    run_id: str | None = first_run_id.removesuffix(UNDO_SUFFIX)
    while run_id and not os.path.exists(traces.get_trace_path(run_id)):
        run_id = traces.find_successor(run_id)
    return run_id is not None


def _collect_digests(states: Iterable[FileState | None]) -> set[str | None]:
    return {digest for state in states if state for digest in (state.digest, state.masked_digest)}


def _remove_run(store: ChangeStore, run_id: str, evidence_paths: set[str]) -> None:
    for path in set(store.list_files(f"runs/{run_id}")) - evidence_paths:
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    with suppress(OSError):  # it still holds evidence
        os.rmdir(f"{store.directory}/runs/{run_id}")
