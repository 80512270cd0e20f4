"""Scans everything that a list of write permits covers. Every function blocks."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from nika.changes.capture import FileCapture
from nika.changes.file_system import TEMPORARY_NAME, is_virtual_directory, stat_file
from nika.changes.records import FileIndex, FileState, get_name, get_path, list_ancestors
from nika.language.globs import get_literal_prefix, normalize_path, parse_literal
from nika.security.file_guard import FileAccessGuard

type CaptureFunction = Callable[[bytes, os.stat_result], FileState | None]


def take_snapshot(guard: FileAccessGuard, previous: FileIndex, capture: FileCapture) -> FileIndex:
    """Return the state of each file that `guard` lets a process write, and store the content that is new."""
    statuses: dict[bytes, os.stat_result] = {}
    index = scan_files(guard, previous, statuses.__setitem__)
    capture.remaining_bytes -= sum(state.size for state in index.values() if state and state.digest)
    # If not everything fits, the small files are more likely to be work that cannot be generated again.
    for name, status in sorted(statuses.items(), key=lambda item: item[1].st_size):
        if state := capture.capture_before(name, status):
            index[name] = state
    return index


def scan_files(guard: FileAccessGuard, previous: FileIndex, capture_file: CaptureFunction) -> FileIndex:
    """Return an index of the files that `guard` lets a process write, and of the directories that lead to them.

    A file whose status is as in `previous` keeps its state object, and `capture_file` is called for any other.
    No symbolic link is followed.
    """
    scan = _Scan(guard, previous, capture_file)
    for pattern in guard.permits.write:
        scan.add_pattern(pattern)
    return scan.index


class _Scan:
    def __init__(self, guard: FileAccessGuard, previous: FileIndex, capture_file: CaptureFunction) -> None:
        self.index: FileIndex = {}
        self._guard, self._root, self._previous, self._capture_file = guard, guard.root, previous, capture_file

    def add_pattern(self, pattern: str) -> None:
        prefix = get_literal_prefix(pattern)
        base_path = normalize_path(prefix, self._root)
        base_name = get_name(base_path, self._root)
        is_root = base_path == self._root
        for name in () if is_root else (base_name, *list_ancestors(base_name)):  # the sandbox creates missing ones
            if status := stat_file(get_path(name, self._root)):
                self._add_entry(name, status)
        if parse_literal(pattern) is not None or os.path.realpath(base_path) != base_path:
            return
        if is_root or (b".git" not in base_name.split(b"/") and self._can_enter(base_name)):
            depth = float("inf") if "**" in pattern else pattern.count("/") - prefix.count("/") + 1
            self._add_tree(b"" if is_root else base_name.rstrip(b"/") + b"/", depth)

    def _add_tree(self, base_prefix: bytes, depth: float) -> None:
        """Add the entries whose names start with `base_prefix`. The loop over files is what a warm snapshot costs."""
        root, index, get_previous = os.fsencode(self._root), self.index, self._previous.get
        pending = [(base_prefix, depth)]
        while pending:
            name_prefix, remaining_depth = pending.pop()
            for entry_name, status in _list_directory(os.path.join(root, name_prefix)):
                name = name_prefix + entry_name
                state = get_previous(name)
                if (
                    state is not None
                    and state.ctime_ns == status.st_ctime_ns
                    and state.mtime_ns == status.st_mtime_ns
                    and state.size == status.st_size
                    and state.inode == status.st_ino
                ):
                    index[name] = state
                elif self._add_entry(name, status) and remaining_depth > 1:
                    pending.append((name + b"/", remaining_depth - 1))

    def _add_entry(self, name: bytes, status: os.stat_result) -> bool:
        """Add one entry, and return whether it is a directory to scan."""
        previous = self._previous.get(name)
        if not stat.S_ISDIR(status.st_mode):
            is_known_denial = previous is None and name in self._previous
            if is_known_denial or not self._is_covered(name):
                self.index[name] = None
            elif name not in self.index and (state := self._capture_file(name, status)):
                self.index[name] = state
            return False
        if name == b".git" or name.endswith(b"/.git"):
            reflog_status = stat_file(get_path(name + b"/logs/HEAD", self._root))
            self.index[name] = FileState(
                status.st_mode, reflog_status.st_size if reflog_status else 0, is_repository=True
            )
            return False
        if previous and previous.mode == status.st_mode:
            self.index[name] = previous
        elif self._can_enter(name):
            self.index[name] = FileState(status.st_mode)
        return name in self.index

    def _can_enter(self, name: bytes) -> bool:
        path = get_path(name, self._root)
        return not (self._guard.is_reserved("read", path) or is_virtual_directory(path, self._root))

    def _is_covered(self, name: bytes) -> bool:
        path = get_path(name, self._root)
        return self._guard.allows_path("write", path) and not TEMPORARY_NAME.fullmatch(os.path.basename(path))


def _list_directory(directory: bytes) -> list[tuple[bytes, os.stat_result]]:
    entries = []
    with suppress(OSError), os.scandir(directory) as listing:
        for entry in listing:
            try:
                entries.append((entry.name, entry.stat(follow_symlinks=False)))
            except FileNotFoundError:
                continue
    return entries
