"""Merges a run's writes into its net changes, without what a concurrent run wrote. Every function blocks."""

import os
from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from nika.changes.file_system import CLOCK_TICK_NS
from nika.changes.log import HEARTBEAT_GRACE_NS, ChangeLog
from nika.changes.records import Change, Write, format_name, is_same_state, list_ancestors
from nika.changes.store import ChangeStore, LogFile, read_logs
from nika.language.permits import Permits


def list_changes(log: ChangeLog, *, persist: bool = False) -> list[Change]:
    """Return the net changes of a run, sorted by name. `persist` is that of `ChangeLog.read_writes`."""
    writes = _attribute_writes(log.read_writes(persist=persist), log.store, log.run_id)
    changes = (_merge_writes(file_writes) for _, file_writes in sorted(_group_by_name(writes).items()))
    return [change for change in changes if not is_same_state(change.before, change.after)]


def select_permitted_changes(changes: list[Change], permits: Permits, root: str) -> list[Change]:
    """Return the changes to the files that `permits` can write, and to the directories that lead to those."""
    names = {
        change.name
        for change in changes
        if permits.allows_path("write", os.fsdecode(change.name), root, is_directory=not change.has_file)
    }
    directories = {ancestor for name in names for ancestor in list_ancestors(name)}
    return [
        change for change in changes if change.name in names or (change.name in directories and not change.has_file)
    ]


def select_concurrent_logs(writes: Iterable[Write], logs: Iterable[LogFile]) -> list[str]:
    """Return the paths of those `logs` that may show who else wrote during the write windows among `writes`."""
    scanned_writes = [write for write in writes if write.changed_ns is not None]
    if not scanned_writes:
        return []
    start_ns = min(write.start_ns for write in scanned_writes) - CLOCK_TICK_NS
    end_ns = max(write.end_ns or 0 for write in scanned_writes)
    return [log.path for log in logs if log.created_ns <= end_ns and log.modified_ns >= start_ns]


def _group_by_name(writes: Iterable[Write]) -> dict[bytes, list[Write]]:
    groups: dict[bytes, list[Write]] = {}
    for write in writes:
        groups.setdefault(write.name, []).append(write)
    return groups


def _attribute_writes(writes: list[Write], store: ChangeStore, run_id: str) -> list[Write]:
    """Drop each change that a scan found and other writes account for. Mark those that others may have made."""
    open_windows = [entry for entry in store.iter_snapshots("windows") if entry[1].run_id != run_id]
    own_keys = {(write.name, write.start_ns) for write in writes}
    concurrent_writes = _group_by_name(read_logs(select_concurrent_logs(writes, store.list_logs(store.list_run_ids()))))
    get_permits = cache(lambda patterns: Permits(write=patterns))

    def is_in_open_window(name: bytes, changed_ns: int) -> bool:
        return any(
            header.captured_ns - CLOCK_TICK_NS <= changed_ns <= heartbeat_ns + HEARTBEAT_GRACE_NS
            and get_permits(header.patterns).allows_path("write", os.fsdecode(name), store.root)
            for _, header, heartbeat_ns in open_windows
        )

    attributed_writes = []
    for write in writes:
        if write.changed_ns is not None:
            overlapping = [other for other in concurrent_writes.get(write.name, ()) if _is_overlapping(write, other)]
            if _is_explained(write, [other for other in overlapping if _is_better_evidence(other, write)]):
                continue
            writer_keys = {(other.name, other.start_ns) for other in overlapping if other.is_logged is not False}
            has_other_writer = not writer_keys <= own_keys or (write.is_logged is False and not writer_keys)
            if has_other_writer or is_in_open_window(write.name, write.changed_ns):
                write = replace(write, is_uncertain=True)
        attributed_writes.append(write)
    return attributed_writes


def _is_overlapping(write: Write, other: Write) -> bool:
    return other.start_ns <= (write.end_ns or 0) and write.start_ns <= (other.end_ns or other.captured_ns)


def _is_better_evidence(other: Write, write: Write) -> bool:
    """Return whether `other` is a tool call, or is in the write log of its window while `write` is not."""
    return other.changed_ns is None or (other.is_logged is True and write.is_logged is False)


def _is_explained(write: Write, others: list[Write]) -> bool:
    if not others:
        return False
    return is_same_state(others[0].before, write.before) and is_same_state(others[-1].after, write.after)


def _merge_writes(writes: list[Write]) -> Change:
    """Return the net effect of the writes to one file, given in the order of their `captured_ns`."""
    change, end_ns = _start_change(writes[0]), writes[0].end_ns or 0
    for write in writes[1:]:
        is_later = write.start_ns >= end_ns
        if is_later and (is_same_state(change.before, write.before) or is_same_state(change.before, change.after)):
            change = _start_change(write)  # the earlier writes were reverted
        else:
            change = replace(
                change,
                after=write.after if (write.end_ns or 0) >= end_ns else change.after,
                is_uncertain=change.is_uncertain or write.is_uncertain,
                is_interleaved=change.is_interleaved or (is_later and not is_same_state(change.after, write.before)),
            )
        end_ns = max(end_ns, write.end_ns or 0)
    return change


def _start_change(write: Write) -> Change:
    path = write.masked_name or format_name(write.name)
    return Change(name=write.name, path=path, before=write.before, after=write.after, is_uncertain=write.is_uncertain)
