"""The files under `.nika/changes/`. Every function blocks.

    content/AB/DIGEST     file content, shared by all runs
    runs/RUN/START.log    one process's `Write` records; RUN is the ID of the run's first attempt
    runs/RUN/replaced/N/  the files that the Nth undo replaced
    windows/ID            the snapshot of an open write window; locked by its process, whose heartbeat is its mtime
    indexes/SCOPE         the snapshot of the latest closed window with these permits, which spares reading files again

Invariants:
- Content is on disk before the record that names it, and that record before the write that it precedes.
- No file has two writers, so the workers of a cluster can share the directory.
- Whoever adds content holds `lock_content` until a log or snapshot names it, and so keeps it from being removed.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

import msgspec
from msgspec import Struct

from nika.changes.records import FileIndex, Write
from nika.storage.blobs import read_blob
from nika.storage.layout import StateDirectory, sync_directory

UNDO_SUFFIX = "+undo"  # after a run ID, it names the log of the undos that the run did not make itself
_MAX_INDIVIDUAL_SYNCS = 256  # one flush of all file systems is faster than more
_decode_write = msgspec.json.Decoder(Write).decode


class WindowHeader(Struct, frozen=True, kw_only=True):
    """The first line of a snapshot file. The times have the meanings of `Write`."""

    run_id: str
    patterns: tuple[str, ...]
    ignored_files: tuple[str, ...]
    start_ns: int
    captured_ns: int


class LogFile(Struct, frozen=True):
    """A log, and the period in which it was in use."""

    path: str
    created_ns: int
    modified_ns: int


class ChangeStore:
    """The change logs and snapshots of the project at `root`. Creating this object touches no file."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.directory = f"{root}/.nika/changes"

    def ensure_directory(self, name: str) -> str:
        """Return the path of the subdirectory `name`, creating it if it is missing."""
        if not os.path.isdir(path := f"{self.directory}/{name}"):
            StateDirectory(self.root).ensure_directory("changes")
            os.makedirs(path, mode=0o700, exist_ok=True)
        return path

    def list_files(self, name: str) -> list[str]:
        """Return the path of each entry of the subdirectory `name`, except those that are still being written."""
        try:
            entries = sorted(os.listdir(f"{self.directory}/{name}"))
        except FileNotFoundError:
            return []
        return [f"{self.directory}/{name}/{entry}" for entry in entries if not entry.startswith(".")]

    # Content

    @contextmanager
    def lock_content(self, operation: int = fcntl.LOCK_SH) -> Iterator[None]:
        """Keep content from being removed during the block. `operation` is that of `flock`."""
        descriptor = os.open(f"{self.ensure_directory('content')}/.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, operation)
            yield
        finally:
            os.close(descriptor)

    def add_content(self, digest: str, data: bytes) -> str | None:
        """Store `data`, whose hash is `digest`. Return the path to pass to `sync_content`, or None if it was there."""
        path = f"{self.directory}/content/{digest[:2]}/{digest}"
        with suppress(FileNotFoundError):
            if os.stat(path).st_size == len(data):  # a power failure can truncate a file that was never synced
                return None
        temporary_path = f"{self.ensure_directory(f'content/{digest[:2]}')}/{os.urandom(8).hex()}.tmp"
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        os.replace(temporary_path, path)
        return path

    def sync_content(self, paths: list[str]) -> None:
        """Make the results of `add_content` survive a power failure."""
        if len(paths) > _MAX_INDIVIDUAL_SYNCS:
            os.sync()
            return
        for path in (*paths, *{os.path.dirname(path) for path in paths}):
            sync_directory(path)

    def read_content(self, digest: str | None) -> bytes | None:
        """Return the content with the hash `digest`, or None if it is not stored or is damaged."""
        with suppress(OSError, ValueError):
            return read_blob(f"{self.directory}/content/{digest[:2]}", digest) if digest else None
        return None

    # Logs

    def create_log_path(self, run_id: str) -> str:
        """Return the path of a new log of the run `run_id`."""
        return f"{self.ensure_directory(f'runs/{run_id}')}/{time.time_ns()}-{os.urandom(4).hex()}.log"

    def list_run_ids(self) -> list[str]:
        return [os.path.basename(path) for path in self.list_files("runs")]

    def read_writes(self, run_id: str) -> list[Write]:
        """Return the writes of the run `run_id`, over all its attempts."""
        return read_logs(log.path for log in self.list_logs([run_id]))

    def list_logs(self, run_ids: Iterable[str]) -> list[LogFile]:
        """Return the logs of the runs `run_ids`."""
        logs = []
        for run_id in run_ids:
            for path in self.list_files(f"runs/{run_id}"):
                created_ns = os.path.basename(path).partition("-")[0]
                with suppress(FileNotFoundError):
                    if created_ns.isdecimal():
                        logs.append(LogFile(path, int(created_ns), os.stat(path).st_mtime_ns))
        return logs

    # Snapshots

    def get_index_path(self, patterns: tuple[str, ...]) -> str:
        """Return where the latest snapshot of the write permits `patterns` is kept."""
        return f"{self.ensure_directory('indexes')}/{sha256(msgspec.json.encode(patterns)).hexdigest()[:32]}"

    def create_window(self, header: WindowHeader, index: FileIndex) -> tuple[str, int]:
        """Durably store a snapshot. Return its path, and a descriptor that holds its lock."""
        directory, name = self.ensure_directory("windows"), os.urandom(8).hex()
        descriptor = os.open(f"{directory}/.{name}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with open(descriptor, "wb", closefd=False) as file:
                file.writelines((msgspec.json.encode(header), b"\n", msgspec.msgpack.encode(index)))
            os.fsync(descriptor)
            os.rename(f"{directory}/.{name}", f"{directory}/{name}")
            sync_directory(directory)
        except BaseException:
            os.close(descriptor)
            raise
        return f"{directory}/{name}", descriptor

    def iter_snapshots(self, directory_name: str) -> Iterator[tuple[str, WindowHeader, int]]:
        """Yield the path, header and last heartbeat of each snapshot in `windows` or `indexes`."""
        for path in self.list_files(directory_name):
            try:
                with open(path, "rb") as file:
                    header = msgspec.json.decode(file.readline(), type=WindowHeader)
                    heartbeat_ns = os.fstat(file.fileno()).st_mtime_ns
            except FileNotFoundError, msgspec.DecodeError:
                continue
            yield path, header, heartbeat_ns


def read_index(path: str) -> FileIndex | None:
    """Return the files of the snapshot at `path`, or None if it is missing or damaged."""
    with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as file:
        file.readline()
        index: FileIndex = msgspec.msgpack.decode(file.read(), type=FileIndex)
        return index
    return None


def append_writes(path: str, writes: Iterable[Write], *, sync: bool) -> None:
    """Append `writes` to the log at `path`. With `sync`, they survive a power failure as well as a crash."""
    data = b"".join(b"\n" + msgspec.json.encode(write) for write in writes)  # a torn line never joins the next
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
        is_new = not file.tell()
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    if is_new:
        sync_directory(os.path.dirname(path))


def read_logs(paths: Iterable[str]) -> list[Write]:
    """Return the writes in the logs at `paths`, in the order in which their `before` states were captured."""
    writes: dict[tuple[bytes, int], Write] = {}
    for path in paths:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # the line that a crash cut off
                    write = _decode_write(line)
                    previous = writes.setdefault((write.name, write.start_ns), write)
                    if (write.end_ns or 0) > (previous.end_ns or 0):
                        writes[write.name, write.start_ns] = write
    return sorted(writes.values(), key=lambda write: write.captured_ns)
