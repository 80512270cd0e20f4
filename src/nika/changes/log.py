"""Writes a run's change log. Every function blocks, and may be called from several threads.

A built-in tool names its target, so the file is captured before and after the call. A process can write anything under
its permits, so it runs inside a *write window*: a snapshot when the window opens, and a scan when it closes.

Invariants:
- A change that a scan finds is the run's own only if its change time (ctime, which no program can set) is not in a
  period in which none of the window's processes ran.
- If the sandbox logged the writes of all those processes, each change also records whether it is in that log.
- A window that a crash left open is closed by whoever reads or continues the run, as of its last heartbeat.
- The writes to one file may overlap in time, or repeat each other. `history` merges them.
"""

import os
import stat
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

from msgspec.structs import replace

from nika.changes.capture import FileCapture
from nika.changes.file_system import CLOCK_TICK_NS, stat_file
from nika.changes.records import (
    FileIndex,
    FileState,
    Write,
    get_path,
    is_directory,
    is_file,
    is_same_state,
    list_ancestors,
)
from nika.changes.snapshot import scan_files, take_snapshot
from nika.changes.store import ChangeStore, WindowHeader, append_writes, read_index
from nika.language.permits import Permits
from nika.security.file_guard import FileAccessGuard
from nika.security.sandbox.write_log import WriteLog
from nika.security.secrets import Secrets
from nika.storage.locks import is_locked

HEARTBEAT_GRACE_NS = 500_000_000  # how long after its last heartbeat a window's process may still have written
_MAX_TOOL_WRITE_NS = 2_000_000_000  # how long after its start an interrupted tool call may still have written


class WriteWindow:
    """An open write window.

    Attributes:
        periods: The start and end of each period in which a process ran, in order.
        resources: Holds the locks of the snapshot file and of the content.
        write_log: What the processes that have ended asked to write. None if that is unknown for one of them.
    """

    def __init__(self, header: WindowHeader, index: FileIndex, path: str) -> None:
        self.header, self.index, self.path = header, index, path
        self.periods: list[tuple[int, int]] = []
        self.resources = ExitStack()
        self.write_log: WriteLog | None = None

    def add_write_logs(self, write_logs: Sequence[WriteLog]) -> None:
        """Add the logs of an effect that has ended. Without any, it may have written anything."""
        if not write_logs:
            self.write_log = None
        elif self.write_log:
            for write_log in write_logs:
                self.write_log.merge(write_log)

    def is_active_at(self, time_ns: int) -> bool:
        """Return whether a process ran at the file time `time_ns`."""
        period_count = bisect_right(self.periods, time_ns + CLOCK_TICK_NS, key=lambda period: period[0])
        return period_count > 0 and time_ns <= self.periods[period_count - 1][1]

    def list_unstored_names(self) -> list[bytes]:
        """Return the files and directories whose content is not in the snapshot."""
        states = ((name, state) for name, state in self.index.items() if state and state.digest is None)
        return [name for name, state in states if is_file(state) or _is_unreadable_directory(state)]

    def was_visible(self, name: bytes) -> bool:
        """Return whether the snapshot could tell if `name` existed."""
        return name in self.index or not any(map(_is_unreadable_directory, map(self.index.get, list_ancestors(name))))


def _is_unreadable_directory(state: FileState | None) -> bool:
    return state is not None and is_directory(state) and bool(~state.mode & (stat.S_IRUSR | stat.S_IXUSR))


class ChangeLog:
    """The change log of the run whose first attempt has the ID `run_id`.

    Args:
        config: The directory that holds nika.yaml.
        load_secrets: Returns the run's secrets, or None if they are not available. It is called at most once.
        ignored_files: The files that the command's own output goes to.
    """

    def __init__(
        self,
        store: ChangeStore,
        run_id: str,
        config: str,
        load_secrets: Callable[[], Secrets | None],
        ignored_files: Sequence[str] = (),
    ) -> None:
        self.store, self.run_id = store, run_id
        self._config, self._load_secrets, self._ignored_files = config, load_secrets, tuple(ignored_files)
        self._secret_digests: set[str] = set()
        self._latest_writes: dict[bytes, Write] = {}
        self._log_path = ""
        self._lock = threading.RLock()

    def prepare_writing(self) -> None:
        """Take over what earlier attempts left. Only the first call does anything."""
        with self._lock:
            if not self._log_path:
                self._log_path = self.store.create_log_path(self.run_id)
                self.exclude_secret_content(write.after for write in self.read_writes())

    def exclude_secret_content(self, states: Iterable[FileState | None]) -> None:
        """Never store the content of those `states` that hold a secret which the run wrote."""
        self._secret_digests |= {state.digest for state in states if state and state.masked_digest and state.digest}

    # Tool calls

    def begin_writes(self, names: Iterable[bytes]) -> list[Write]:
        """Durably record the files `names`, and their missing directories, before a tool writes them."""
        self.prepare_writing()
        start_ns, capture, states = time.time_ns(), self._create_capture(), {}
        with self.store.lock_content():
            for name in names:
                states[name] = capture.mask_state(capture.capture_before(name, self._stat_name(name)))
                states |= {parent: None for parent in list_ancestors(name) if not self._exists(parent)}
            writes = [
                Write(
                    name=name,
                    masked_name=capture.mask_name(name),
                    before=state,
                    start_ns=start_ns,
                    captured_ns=time.time_ns(),
                )
                for name, state in states.items()
            ]
            self._append_writes(writes, capture, sync=any(states.values()))
        return writes

    def end_writes(self, writes: list[Write]) -> None:
        """Record the files of a result of `begin_writes` after the tool has ended, whether or not it succeeded."""
        capture = self._create_capture()
        with self.store.lock_content():
            self._append_writes([self._complete_write(write, capture) for write in writes], capture, sync=False)

    def _complete_write(self, write: Write, capture: FileCapture) -> Write:
        end_ns = time.time_ns()
        return replace(write, after=capture.capture_after(write.name, self._stat_name(write.name)), end_ns=end_ns)

    # Write windows

    def open_window(self, patterns: tuple[str, ...]) -> WriteWindow:
        """Durably snapshot all that the write permits `patterns` cover."""
        self.prepare_writing()
        start_ns, capture = time.time_ns(), self._create_capture()
        with ExitStack() as resources:
            resources.enter_context(self.store.lock_content())
            previous = read_index(self.store.get_index_path(patterns)) or {}
            index = take_snapshot(self._create_guard(patterns), previous, capture)
            capture.sync_content()
            header = WindowHeader(
                run_id=self.run_id,
                patterns=patterns,
                ignored_files=self._ignored_files,
                start_ns=start_ns,
                captured_ns=time.time_ns(),
            )
            path, descriptor = self.store.create_window(header, index)
            resources.callback(os.close, descriptor)
            window = WriteWindow(header, index, path)
            window.resources, window.write_log = resources.pop_all(), WriteLog()
        return window

    def close_window(self, window: WriteWindow, last_write_ns: int) -> None:
        """Record what the processes of `window` changed. The run wrote nothing at all after `last_write_ns`."""
        with window.resources:
            capture = self._create_capture()
            writes = self._scan_window(window, capture, dict(self._latest_writes), last_write_ns, time.time_ns())
            self._append_writes(writes, capture, sync=True)
            os.replace(window.path, self.store.get_index_path(window.header.patterns))

    def _scan_window(
        self, window: WriteWindow, capture: FileCapture, latest: dict[bytes, Write], last_write_ns: int, end_ns: int
    ) -> list[Write]:
        """Return the writes of `window`. `latest` holds the run's latest other write to each file."""
        header, baseline = window.header, window.index
        guard = self._create_guard(header.patterns)
        index = scan_files(guard, baseline, capture.capture_after)
        names = {name for name, state in index.items() if state is not (old := baseline.get(name)) and state != old}
        names = {
            name
            for name in names | (baseline.keys() - index.keys())
            if not is_same_state(baseline.get(name), index.get(name))
        }
        # If a process reverted another write, only this window can tell that the file is as it was.
        overlapping = {name: write for name, write in latest.items() if (write.end_ns or end_ns) >= header.start_ns}
        names.update(name for name in overlapping if self._is_in_snapshot(name, guard))
        writes, is_logged_by_name = [], self._match_write_log(window, index, names - overlapping.keys())
        for name in sorted(names.difference(map(os.fsencode, header.ignored_files))):
            after, changed_ns = index.get(name), self._get_change_time(name)
            is_known = name in overlapping and is_same_state(overlapping[name].after, after)
            # The files of a renamed directory keep their times. A deletion leaves only the time of its directory.
            is_own = is_known or changed_ns < header.start_ns or window.is_active_at(changed_ns)
            if (is_own or not is_file(after)) and window.was_visible(name):
                write = Write(
                    name=name,
                    masked_name=capture.mask_name(name),
                    before=capture.mask_state(baseline.get(name)),
                    after=capture.mask_state(after) if after is baseline.get(name) else after,
                    start_ns=header.start_ns,
                    captured_ns=header.captured_ns,
                    end_ns=end_ns,
                    changed_ns=changed_ns,
                    is_uncertain=not is_own and changed_ns > last_write_ns,
                    is_logged=is_logged_by_name.get(name),
                )
                writes.append(write)
        return writes

    def _match_write_log(self, window: WriteWindow, index: FileIndex, names: set[bytes]) -> dict[bytes, bool]:
        """Return whether the window's processes asked to write each of `names`, where that is known."""
        if not (write_log := window.write_log):
            return {}
        states = {name: (window.index.get(name), index.get(name)) for name in names}
        inodes = {name: {state.inode for state in states[name] if state and is_file(state)} for name in names}
        logged_names = {name for name in names if write_log.has_path(get_path(name, self.store.root))}
        logged_inodes = {inode for name in logged_names for inode in inodes[name]}
        matches = dict.fromkeys(logged_names, True)
        for name in names - logged_names:
            is_hard_link = len(inodes[name]) == 1 and all(states[name]) and inodes[name] <= logged_inodes
            is_directory_now = not inodes[name] and name in index  # the engine creates those of the permits
            if not (is_hard_link or is_directory_now):
                matches[name] = False
        return matches

    def _is_in_snapshot(self, name: bytes, guard: FileAccessGuard) -> bool:
        return b".git" not in name.split(b"/") and guard.allows_path("write", get_path(name, self.store.root))

    # Reading

    def read_writes(self, *, persist: bool = True) -> list[Write]:
        """Return the run's writes, including those of tool calls and windows that are in progress or were interrupted.

        Without `persist`, the writes of a live window are not added to the log.
        """
        windows = [entry for entry in self.store.iter_snapshots("windows") if entry[1].run_id == self.run_id]
        writes = self.store.read_writes(self.run_id)  # second, so that a window which closes now is in one of the two
        if not windows and all(write.end_ns for write in writes):
            return writes
        with self.store.lock_content():
            writes = self._complete_interrupted_writes(writes)
            latest = {write.name: write for write in writes}
            for window_entry in windows:
                writes += self._recover_window(*window_entry, latest, persist=persist)
        return sorted(writes, key=lambda write: write.captured_ns)

    def _complete_interrupted_writes(self, writes: list[Write]) -> list[Write]:
        """Give each unfinished tool call the state in which its file was next seen."""
        capture, next_writes, completed_writes = self._create_capture(), dict[bytes, Write](), []
        for write in reversed(writes):
            if write.end_ns is None and (next_write := next_writes.get(write.name)):
                write = replace(write, after=next_write.before, end_ns=write.captured_ns)
            elif write.end_ns is None:
                is_uncertain = self._get_change_time(write.name) > write.captured_ns + _MAX_TOOL_WRITE_NS
                write = replace(self._complete_write(write, capture), is_uncertain=is_uncertain)
            next_writes[write.name] = write
            completed_writes.append(write)
        return completed_writes[::-1]

    def _recover_window(
        self, path: str, header: WindowHeader, heartbeat_ns: int, latest: dict[bytes, Write], *, persist: bool
    ) -> list[Write]:
        """Return the writes so far of a window that is not closed. Close it if its process has died."""
        try:
            is_live, index = is_locked(path), read_index(path)
        except FileNotFoundError:
            index = None
        if index is None:  # it has just been closed
            return [write for write in self.store.read_writes(self.run_id) if write.start_ns == header.start_ns]
        end_ns, capture = min(heartbeat_ns + HEARTBEAT_GRACE_NS, time.time_ns()), self._create_capture()
        window = WriteWindow(header, index, path)
        window.periods.append((header.start_ns, end_ns))
        writes = self._scan_window(window, capture, latest, end_ns, end_ns)
        if persist or not is_live:
            self._append_writes(writes, capture, sync=True)
        if not is_live:
            with suppress(FileNotFoundError):
                os.replace(path, self.store.get_index_path(header.patterns))
        return writes

    # Shared steps

    @cached_property
    def _secrets(self) -> Secrets | None:
        return self._load_secrets()

    def _create_capture(self) -> FileCapture:
        return FileCapture(self.store, self._secrets, self._secret_digests)

    def _create_guard(self, patterns: tuple[str, ...]) -> FileAccessGuard:
        return FileAccessGuard(Permits(write=patterns), self.store.root, self._config)

    def _append_writes(self, writes: list[Write], capture: FileCapture, *, sync: bool) -> None:
        if not writes:
            return
        if sync:
            capture.sync_content()
        append_writes(self._log_path or self.store.create_log_path(self.run_id), writes, sync=sync)
        self._latest_writes.update((write.name, write) for write in writes)

    def _stat_name(self, name: bytes) -> os.stat_result | None:
        return stat_file(get_path(name, self.store.root))

    def _exists(self, name: bytes) -> bool:
        return os.path.lexists(get_path(name, self.store.root))

    def _get_change_time(self, name: bytes) -> int:
        """Return the change time of `name`, or of its nearest directory that exists."""
        path = get_path(name, self.store.root)
        while not (status := stat_file(path)):
            path = os.path.dirname(path)
        return status.st_ctime_ns
