"""Removes traces: those that the user names, and those past an age."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from nika.changes.retention import release_changes
from nika.errors import NikaError, RefusedError
from nika.project.settings import Project
from nika.storage.delivery_queue import DeliveryQueue, has_delivery_queue
from nika.storage.item_store import ItemStore, has_item_store
from nika.trace.abandoned_claims import end_abandoned_claims
from nika.trace.reader import TraceReader
from nika.trace.status import RunStatus
from nika.trace.store import RunSummary, TraceStore, get_run_id, is_live

_MAX_INTERVAL_SECONDS = 3600


def remove_named_traces(store: TraceStore, traces: list[str], *, force: bool) -> Iterator[str]:
    """Remove the traces at the paths `traces`, and yield the ID of each.

    Raises:
        RefusedError: A run is live, or is still needed and `force` is false. Nothing is removed then.
    """
    awaited_runs = _find_awaited_runs(store)
    for trace in traces:
        run_id = get_run_id(trace)
        if is_live(trace):
            message = f"run {run_id} is still running, so its trace stays. To stop it: nika control {run_id} stop"
            raise RefusedError("NIKA-TRACE-004", message)
        is_checked = not force and os.path.realpath(trace) == store.get_trace_path(run_id)  # a copy is never needed
        if is_checked and (reason := _find_reason_to_keep(store.read_summary(run_id), awaited_runs)):
            raise RefusedError("NIKA-TRACE-004", f"run {run_id} {reason}. Resume it, or remove it with --force.")
    for trace in traces:
        store.remove_trace(trace)
        yield get_run_id(trace)
    _remove_unreferenced_files(store)


def remove_old_traces(store: TraceStore, cutoff_time: float) -> Iterator[str]:
    """Remove each trace that was last written before `cutoff_time` and is no longer needed, and yield its ID."""
    awaited_runs = _find_awaited_runs(store)
    for run_id in store.list_run_ids():  # newest first, so a successor is decided before the attempt that it resumed
        with suppress(FileNotFoundError):  # another process removed it
            trace = store.get_trace_path(run_id)
            if os.stat(trace).st_mtime >= cutoff_time or is_live(trace):
                continue
            summary = store.read_summary(run_id)
            has_successor = summary.resumed_by and os.path.exists(store.get_trace_path(summary.resumed_by))
            is_unreadable = summary.state is RunStatus.UNREADABLE
            if not (has_successor or is_unreadable or _find_reason_to_keep(summary, awaited_runs)):
                store.remove_trace(trace)
                yield run_id
    _remove_unreferenced_files(store)


def apply_retention(project: Project, max_cutoff_time: float) -> None:
    """Apply `traces.keep`, unless that was done recently. Traces written since `max_cutoff_time` stay. It blocks."""
    if project.traces is None:
        return
    store, now = TraceStore(project.root), time.time()
    marker = Path(store.ensure_directory("retention"), "applied")
    if marker.exists() and 0 <= now - marker.stat().st_mtime < min(project.traces.keep, _MAX_INTERVAL_SECONDS):
        return
    marker.touch()
    for _ in remove_old_traces(store, min(now - project.traces.keep, max_cutoff_time)):
        pass


def _remove_unreferenced_files(store: TraceStore) -> None:
    store.remove_abandoned_traces()
    store.remove_unused_blobs()
    release_changes(store)


def _find_awaited_runs(store: TraceStore) -> dict[str, str]:
    """Return the runs for whose resume something waits, each with a phrase that says what."""
    return {
        **dict.fromkeys(_list_triggered_runs(store), "belongs to a trigger's delivery that is not finished"),
        **dict.fromkeys(_end_abandoned_claims(store), "stopped in the middle of an item of `once_by`"),
    }


def _list_triggered_runs(store: TraceStore) -> list[str]:
    """Return the latest attempt of each unfinished delivery."""
    if not has_delivery_queue(store):
        return []
    with closing(DeliveryQueue(store)) as queue:
        return [store.read_latest_attempt(run_id).id for run_id in queue.list_unfinished_run_ids()]


def _end_abandoned_claims(store: TraceStore) -> set[str]:
    """Store the `once_by` keys that only traces show as handled. Return the runs whose claims wait for a resume."""
    if not has_item_store(store.root):
        return set()
    with ItemStore(store.root) as items:
        return set(end_abandoned_claims(items, store, items.list_claims()))


def _find_reason_to_keep(summary: RunSummary, awaited_runs: dict[str, str]) -> str | None:
    if summary.resumed_by or summary.state is RunStatus.UNREADABLE:
        return None
    if summary.state is RunStatus.PAUSED:
        return "is paused"
    if summary.id in awaited_runs:
        return awaited_runs[summary.id]
    if summary.state is RunStatus.SUCCESS:
        return None
    try:
        has_indeterminate_effect = bool(TraceReader(summary.trace).read_state().checkpoint.indeterminate_effects)
    except NikaError:
        return "has a damaged trace"
    return "has an effect that may or may not have happened" if has_indeterminate_effect else None
