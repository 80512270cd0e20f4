"""Turns the files that match a pattern into deliveries, one for each content.

A file event only starts a scan. What is delivered depends on the scan alone, so a lost event delays a file and never
loses it, and a file that arrived while no server was running is found like any other.
"""

import asyncio
import glob
import logging
import os
import stat
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from msgspec import Struct
from watchfiles import awatch

from nika.errors import NikaError
from nika.language.globs import get_literal_prefix, is_within
from nika.project.triggers import FilePattern
from nika.storage.deliveries import Payload
from nika.storage.fingerprints import ABSENT, compute_fingerprint, get_content_digest

_POLL_INTERVAL_MS = 500
_RESCAN_INTERVAL_SECONDS = 30  # a network file system sends no events
_TEMPORARY_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".tmp", "~")
_LOCK_FILE_PREFIX = "~$"  # Microsoft Office

_logger = logging.getLogger("nika")

type DeliveryHandler = Callable[[str, Payload], Awaitable[object]]  # takes the key; raises NikaError to get it again


class _ObservedFile(Struct):
    """A file since its last change. `fingerprint` is empty until the file has settled."""

    signature: tuple[int, int, int]
    changed_at: float
    fingerprint: str = ""
    is_delivered: bool = False


class FileWatcher:
    """Calls `deliver` for each file under `root` that matches `source`, once it has stopped changing."""

    def __init__(self, root: str, source: FilePattern, deliver: DeliveryHandler) -> None:
        self._root = root
        self.source = source
        self._deliver = deliver
        self._files: dict[str, _ObservedFile] = {}  # by path, as the pattern spells it
        self._next_scan_at = 0.0

    def redeliver_content(self, digest: str) -> None:
        """Deliver the files with `digest` again. The file that was queued for it has been renamed or changed."""
        for file in list(self._files.values()):
            if get_content_digest(file.fingerprint) == digest:
                file.is_delivered = False
        self._next_scan_at = 0.0

    async def watch_files(self) -> None:
        """Deliver files until cancelled."""
        directory_pattern = os.path.dirname(self.source.pattern) or "."
        directory = os.path.realpath(os.path.join(self._root, get_literal_prefix(directory_pattern)))
        while True:
            await self._deliver_settled_files()
            try:
                await self._follow_events(
                    directory, recursive=glob.has_magic(directory_pattern) or "**" in self.source.pattern
                )
            except* OSError, RuntimeError:  # no directory yet, no watch left, or an event's path is not UTF-8
                await asyncio.sleep(1)

    async def _follow_events(self, directory: str, *, recursive: bool) -> None:
        """Scan after each change in `directory`. Return, or raise OSError, once it has been replaced or removed."""
        inode, state_directory = os.stat(directory).st_ino, f"{self._root}/.nika"
        batches = awatch(
            directory,
            watch_filter=lambda _, path: not is_within(path, state_directory),
            debounce=_POLL_INTERVAL_MS,
            step=_POLL_INTERVAL_MS // 5,
            rust_timeout=_POLL_INTERVAL_MS,
            yield_on_timeout=True,
            recursive=recursive,
            ignore_permission_denied=True,
        )
        self._next_scan_at = 0.0  # a file may arrive before the watch begins
        async with aclosing(batches):
            async for changes in batches:
                if os.stat(directory).st_ino != inode or any(path == directory for _, path in changes):
                    return
                if changes or time.monotonic() >= self._next_scan_at:
                    await self._deliver_settled_files()

    async def _deliver_settled_files(self) -> None:
        self._next_scan_at = time.monotonic() + _RESCAN_INTERVAL_SECONDS
        settled_files = await asyncio.to_thread(self._scan_files)
        await asyncio.gather(*(self._deliver_file(path, file) for path, file in settled_files))

    async def _deliver_file(self, path: str, file: _ObservedFile) -> None:
        file.is_delivered = True
        payload = Payload(values={"path": path}, fingerprint=file.fingerprint)
        try:
            await self._deliver(get_content_digest(file.fingerprint), payload)
        except NikaError:  # the queue is full, so a later scan delivers it
            file.is_delivered = False

    def _scan_files(self) -> list[tuple[str, _ObservedFile]]:
        """Update the observed files, and return those that have settled and are not delivered, oldest first."""
        files, now = {}, time.monotonic()
        for path in glob.iglob(self.source.pattern, root_dir=self._root, recursive=True):
            if not self._is_temporary(path) and (signature := self._read_signature(path)):
                previous = self._files.get(path)
                files[path] = (
                    previous if previous and previous.signature == signature else _ObservedFile(signature, now)
                )
        self._files = files
        settled_files = []
        for path, file in files.items():
            if now < (settles_at := file.changed_at + self.source.settle_seconds):
                self._next_scan_at = min(self._next_scan_at, settles_at)
            elif not file.is_delivered and self._read_fingerprint(path, file):
                settled_files.append((path, file))
        return sorted(settled_files, key=lambda entry: entry[1].signature)

    def _is_temporary(self, path: str) -> bool:
        is_partial = path.endswith(_TEMPORARY_SUFFIXES) and not self.source.pattern.endswith(_TEMPORARY_SUFFIXES)
        return is_partial or os.path.basename(path).startswith(_LOCK_FILE_PREFIX)

    def _read_signature(self, path: str) -> tuple[int, int, int] | None:
        """Return what changes with the file's content; None unless it is a regular file that has some."""
        try:
            status = os.stat(os.path.join(self._root, path))
        except OSError:
            return None
        has_content = stat.S_ISREG(status.st_mode) and status.st_size > 0
        return (status.st_mtime_ns, status.st_ctime_ns, status.st_size) if has_content else None

    def _read_fingerprint(self, path: str, file: _ObservedFile) -> bool:
        """Set the fingerprint of `file`, and return whether it can be delivered."""
        if file.fingerprint:
            return True
        fingerprint = compute_fingerprint(os.path.join(self._root, path))
        if self._read_signature(path) != file.signature:
            return False
        if fingerprint == ABSENT or path != path.encode(errors="replace").decode():
            _logger.warning("%r starts no run: it is not readable, or its name is not UTF-8.", path)
            file.is_delivered = True
            return False
        file.fingerprint = fingerprint
        return True
