"""Advisory file locks. The kernel releases a lock when its process dies, so a held lock proves a live owner."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager


def is_locked(path: str) -> bool:
    """Return whether a process holds an exclusive lock on the file at `path`.

    Raises:
        OSError: The file cannot be opened.
    """
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextmanager
def lock_file(path: str, *, create: bool = False, wait: bool = False) -> Iterator[int]:
    """Hold an exclusive lock on the file at `path`, and yield a descriptor that is open for reading and writing.

    Raises:
        BlockingIOError: The file is locked already, and `wait` is false.
    """
    descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)
