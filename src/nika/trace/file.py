"""The file of a trace that is being written."""

import asyncio
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

from nika.storage.layout import sync_directory
from nika.trace.blob_directories import UNPUBLISHED_SUFFIX, get_blob_directory, lock_against_deletion
from nika.trace.store import TraceStore, remove_unpublished_trace

_MAX_BUFFERED_BYTES = 1 << 16


def generate_run_id() -> str:
    """Return a new run ID. IDs sort by time, and the random suffix alone identifies a run."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{microseconds:06d}Z-{os.urandom(3).hex()}"


class TraceFile:
    """The sink of a local run. It is locked until `close`, and readers see it only after `publish`.

    `first_run_id` is that of the run's first attempt, if this is a later one.
    """

    def __init__(self, store: TraceStore, run_id: str, first_run_id: str | None = None) -> None:
        self._unsynced_directories = {store.ensure_directory("traces")}
        self.path = store.get_trace_path(run_id)
        self._blob_directory = get_blob_directory(self.path, first_run_id)
        self._blob_lock = ExitStack()
        self._descriptor = os.open(self.path + UNPUBLISHED_SUFFIX, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            if first_run_id:
                self._blob_lock.enter_context(lock_against_deletion(store))
        except BaseException:
            os.close(self._descriptor)
            remove_unpublished_trace(self.path)
            raise
        self._is_published = False
        self._buffer = bytearray()  # nothing depends on the lines of an unpublished trace, so they are written in bulk
        self._write_count = self._synced_write_count = 0
        self._sync_lock = asyncio.Lock()

    def publish(self) -> None:
        """Give the file its final name."""
        self._flush_buffer()
        os.rename(self.path + UNPUBLISHED_SUFFIX, self.path)
        self._is_published = True
        self._blob_lock.close()
        self._unsynced_directories.add(os.path.dirname(self.path))

    def write(self, line: bytes) -> None:
        self._write_count += 1
        if self._is_published or self._write_count == 1:  # a file that is not empty is known to have been locked
            self._write_fully(line)
            return
        self._buffer += line
        if len(self._buffer) > _MAX_BUFFERED_BYTES:
            self._flush_buffer()

    def store(self, name: str, data: bytes) -> None:
        from nika.storage.blobs import write_blob

        write_blob(self._blob_directory, name, data)  # durable first: a line must never name a missing blob

    async def sync(self) -> None:
        self._flush_buffer()
        required_write_count = self._write_count
        async with self._sync_lock:  # the callers that wait here share the next fsync
            if self._synced_write_count >= required_write_count and not self._unsynced_directories:
                return
            write_count, directories = self._write_count, self._unsynced_directories
            self._unsynced_directories = set()
            try:
                await _sync_in_thread(self._descriptor, directories)
            except BaseException:
                self._unsynced_directories |= directories
                raise
            self._synced_write_count = write_count

    def discard(self) -> None:
        """Delete the unpublished trace and its own blob directory, and close it."""
        try:
            remove_unpublished_trace(self.path)
        finally:
            self.close()

    def close(self) -> None:
        try:
            self._blob_lock.close()
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a sync in progress holds a duplicate of the descriptor
        finally:
            os.close(self._descriptor)

    def _flush_buffer(self) -> None:
        data = bytes(self._buffer)
        self._buffer.clear()
        self._write_fully(data)

    def _write_fully(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._descriptor, data) :]


@cache
def _get_sync_executor() -> ThreadPoolExecutor:
    """Return threads that outlive an event loop. A loop's own take longer to start and stop than a short run lasts."""
    return ThreadPoolExecutor(thread_name_prefix="nika-sync")


os.register_at_fork(after_in_child=_get_sync_executor.cache_clear)


def _sync_in_thread(descriptor: int, directories: set[str]) -> asyncio.Future[None]:
    duplicate = os.dup(descriptor)  # the caller may close its own while the thread runs
    try:
        job = _get_sync_executor().submit(_sync_files, duplicate, directories)
    except BaseException:
        os.close(duplicate)
        raise
    job.add_done_callback(lambda _: os.close(duplicate))  # also called if the job is cancelled before it starts
    return asyncio.wrap_future(job)


def _sync_files(descriptor: int, directories: set[str]) -> None:
    os.fsync(descriptor)
    for directory in directories:
        sync_directory(directory)
