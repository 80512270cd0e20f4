"""Where the blobs of a trace are, and when they can be deleted.

Invariants:
- The attempts of a run share the blob directory of the first one. A later attempt names it in its first line.
- A writer stores every blob that its trace names, so no trace depends on the file of another.
- A directory is deleted only when no trace beside it uses it. Until a resume is published, its first line does not
  count, so it holds a shared lock that excludes deletion.
"""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from nika.storage.layout import StateDirectory
from nika.storage.locks import lock_file
from nika.trace.codec.lines import MAX_LINE_BYTES, decode_line

TRACE_SUFFIX = ".ndjson"
UNPUBLISHED_SUFFIX = ".part"
BLOB_DIRECTORY_SUFFIX = ".blobs"


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}", text) is not None


def get_blob_directory(trace: str, blob_run_id: object = None) -> str:
    """Return the blob directory of the run `blob_run_id` beside the path `trace`, or by default that of `trace`."""
    if is_run_id(blob_run_id):
        return os.path.join(os.path.dirname(trace), f"{blob_run_id}{BLOB_DIRECTORY_SUFFIX}")
    return trace.removesuffix(TRACE_SUFFIX) + BLOB_DIRECTORY_SUFFIX


def read_blob_directory(trace: str) -> str:
    """Return the blob directory that the trace at the path `trace` uses, or raise OSError."""
    with open(trace, "rb") as file:
        first_line = file.readline(MAX_LINE_BYTES + 1)
    try:
        return get_blob_directory(trace, decode_line(first_line).blob_run_id)
    except msgspec.MsgspecError, UnicodeError, RecursionError:
        return get_blob_directory(trace)


@contextmanager
def lock_against_deletion(state: StateDirectory) -> Iterator[None]:
    """Keep every blob directory of the project from being deleted during the block."""
    with open(os.open(_get_lock_path(state), os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a forked process may hold a duplicate of the descriptor


def remove_unused_blobs(state: StateDirectory, directory: str, names: Iterable[str]) -> None:
    """Delete those of the blob directories `names` that no trace in `directory` uses.

    If a resume is starting, or a trace cannot be read, they are left for a later call.
    """
    import shutil

    unused = {name for name in names if not _has_own_trace(os.path.join(directory, name))}
    if not unused:
        return
    with suppress(OSError), lock_file(_get_lock_path(state), create=True):
        for name in os.listdir(directory):
            if name.endswith(TRACE_SUFFIX):
                with suppress(FileNotFoundError):
                    unused.discard(os.path.basename(read_blob_directory(os.path.join(directory, name))))
        for name in unused:
            shutil.rmtree(os.path.join(directory, name), ignore_errors=True)


def _has_own_trace(blob_directory: str) -> bool:
    trace = blob_directory.removesuffix(BLOB_DIRECTORY_SUFFIX) + TRACE_SUFFIX
    return os.path.exists(trace + UNPUBLISHED_SUFFIX) or os.path.exists(trace)  # in the order of the rename


def _get_lock_path(state: StateDirectory) -> str:
    return f"{state.ensure_directory('resumed')}/blobs.lock"
