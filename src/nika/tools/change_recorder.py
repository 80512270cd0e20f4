"""Records the files that a run's effects write, for `nika diff` and `nika undo`.

Processes with the same write permits share one write window, which stays open for a moment after the last of them.
A fan-out or a chain of processes therefore scans the files twice, however many processes it has.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress

from nika.changes.capture import MAX_FILE_BYTES, MAX_SNAPSHOT_BYTES
from nika.changes.history import list_changes, select_permitted_changes
from nika.changes.log import ChangeLog, WriteWindow
from nika.changes.records import Change, Write, format_name, get_name, is_file
from nika.changes.undo import format_paths
from nika.errors import NikaError
from nika.language.permits import Permits
from nika.security.sandbox.write_log import WriteLog
from nika.tools.offloading import run_shielded

_HEARTBEAT_INTERVAL_SECONDS = 0.05
_IDLE_TIMEOUT_PER_SNAPSHOT_TIME = 4  # so that scanning takes a bounded share of the run's time
_MIN_IDLE_TIMEOUT_NS = 50_000_000
_MAX_IDLE_TIMEOUT_NS = 1_000_000_000
_IN_PROGRESS_NS = 1 << 62  # the end of a period that has not ended


class SnapshotIncompleteError(Exception):
    """The effect was not started, so that the user is first told which files an undo cannot restore."""


class _Scope:
    """The processes that have the write permits `patterns`."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.patterns = patterns
        self.window: WriteWindow | None = None
        self.active_count = 0
        self.lock = asyncio.Lock()  # held while the window opens or closes

    def get_idle_ns(self) -> int:
        """Return how long no process has run in the open window."""
        if self.window is None or self.active_count:
            return 0
        return time.time_ns() - (self.window.periods[-1][1] if self.window.periods else self.window.header.captured_ns)


class ChangeRecorder:
    """Writes `log` around the effects of one executor. It must be closed."""

    def __init__(self, log: ChangeLog) -> None:
        self.log = log
        self._scopes: dict[tuple[str, ...], _Scope] = {}
        self._monitors: set[asyncio.Task[None]] = set()
        self._reported_names: set[bytes] = set()
        self._writer_count = 0
        self._last_write_ns = 0

    @asynccontextmanager
    async def record_paths(self, real_paths: Sequence[str]) -> AsyncIterator[None]:
        """Record what the block does to the files at `real_paths`.

        Raises:
            SnapshotIncompleteError: A file is too large. This is raised once for each file.
            NikaError: NIKA-CHANGES-003, if the files cannot be recorded.
        """
        writes: list[Write] = []
        names = [get_name(path, self.log.store.root) for path in real_paths]
        try:
            with self._translate_errors():
                await run_shielded(lambda: writes.extend(self.log.begin_writes(names)))
            befores = ((write.name, write.before) for write in writes)
            self._report_unstored([name for name, state in befores if state and is_file(state) and not state.digest])
            with self._count_writer():
                yield
        finally:
            with suppress(OSError):  # a reader completes the record
                await run_shielded(self.log.end_writes, writes)

    @asynccontextmanager
    async def record_process(
        self,
        patterns: tuple[str, ...],
        write_logs: Sequence[WriteLog],
        suspend_timeout: Callable[[], AbstractContextManager[None]],
    ) -> AsyncIterator[None]:
        """Record what the block does to the files that `patterns` match. It raises as `record_paths` does.

        `write_logs` is read after the block. If it is empty, the block may have written any of those files.
        """
        scope = self._scopes.get(patterns) or self._scopes.setdefault(patterns, _Scope(patterns))
        with suspend_timeout():
            async with scope.lock:
                window = scope.window or await self._open_window(scope)
        if not scope.active_count:
            _record_heartbeat(window)
            window.periods.append((time.time_ns(), _IN_PROGRESS_NS))
        scope.active_count += 1
        try:
            with self._count_writer():
                yield
        finally:
            window.add_write_logs(write_logs)
            scope.active_count -= 1
            if not scope.active_count:
                window.periods[-1] = (window.periods[-1][0], time.time_ns())
                _record_heartbeat(window)

    async def list_changes(self, permits: Permits) -> list[Change]:
        """Return the run's net changes so far to the files that `permits` can write."""
        for scope in list(self._scopes.values()):
            await self._close_if_idle(scope, 0)
        with self._translate_errors():
            changes = await run_shielded(list_changes, self.log, persist=True)
        return await asyncio.to_thread(select_permitted_changes, changes, permits, self.log.store.root)

    async def aclose(self) -> None:
        """Close every window."""
        for scope in self._scopes.values():
            await self._close_if_idle(scope, 0)
        for monitor in self._monitors:
            monitor.cancel()

    async def _open_window(self, scope: _Scope) -> WriteWindow:
        def open_window() -> WriteWindow:
            scope.window = self.log.open_window(scope.patterns)  # in the thread, so that a cancellation loses nothing
            return scope.window

        try:
            with self._translate_errors():
                window = await run_shielded(open_window)
        finally:
            if scope.window:
                self._monitors.add(monitor := asyncio.create_task(self._monitor_window(scope, scope.window)))
                monitor.add_done_callback(self._monitors.discard)
        self._report_unstored(window.list_unstored_names())
        return window

    async def _monitor_window(self, scope: _Scope, window: WriteWindow) -> None:
        timeout_ns = (window.header.captured_ns - window.header.start_ns) * _IDLE_TIMEOUT_PER_SNAPSHOT_TIME
        timeout_ns = min(max(timeout_ns, _MIN_IDLE_TIMEOUT_NS), _MAX_IDLE_TIMEOUT_NS)
        while scope.window is window:
            await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            if scope.active_count:
                _record_heartbeat(window)
            else:
                await self._close_if_idle(scope, timeout_ns)

    async def _close_if_idle(self, scope: _Scope, timeout_ns: int) -> None:
        async with scope.lock:
            if (window := scope.window) and not scope.active_count and scope.get_idle_ns() >= timeout_ns:
                scope.window = None
                with suppress(OSError):  # the snapshot stays, and a reader closes the window
                    await run_shielded(self.log.close_window, window, self._get_last_write_ns())

    def _get_last_write_ns(self) -> int:
        return _IN_PROGRESS_NS if self._writer_count else self._last_write_ns

    @contextmanager
    def _count_writer(self) -> Iterator[None]:
        self._writer_count += 1
        try:
            yield
        finally:
            self._last_write_ns = time.time_ns()
            self._writer_count -= 1

    def _report_unstored(self, names: list[bytes]) -> None:
        if new_names := sorted(set(names) - self._reported_names):
            self._reported_names.update(new_names)
            raise SnapshotIncompleteError(
                f"an undo cannot restore {format_paths([format_name(name) for name in new_names])}. A snapshot holds "
                f"readable files of up to {MAX_FILE_BYTES >> 20} MiB each, and {MAX_SNAPSHOT_BYTES >> 30} GiB in all."
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot record file changes in {self.log.store.directory}: {error.strerror}."
            raise NikaError("NIKA-CHANGES-003", message) from None


def _record_heartbeat(window: WriteWindow) -> None:
    with suppress(OSError):  # without it, only the recovery after a crash is less exact
        os.utime(window.path)
