"""The private temporary directory of a process."""

import fcntl
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_PREFIX = "nika-exec-"
_MIN_ABANDONED_AGE_SECONDS = 60  # a new directory is unlocked for a moment


@contextmanager
def create_temporary_directory() -> Iterator[str]:
    """Yield the real path of a new directory, and remove it afterwards.

    It is locked while in use, so that a later engine can recognize one that a killed engine abandoned.
    """
    _remove_abandoned_directories()
    directory = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX, dir=_get_parent_directory()))
    try:
        with _lock_directory(directory):
            yield directory
    finally:
        _remove_tree(directory)


def _get_parent_directory() -> str:
    """On macOS, $TMPDIR is too long for the path of a Unix socket in a subdirectory."""
    return "/tmp" if sys.platform == "darwin" else tempfile.gettempdir()


@contextmanager
def _lock_directory(directory: str) -> Iterator[None]:
    directory_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(directory_fd)


def _remove_tree(directory: str) -> None:
    with suppress(OSError):
        return os.rmdir(directory)
    with suppress(OSError, RecursionError):
        try:
            shutil.rmtree(directory)
        except PermissionError:  # some tools, Go among them, make their caches read-only
            os.chmod(directory, 0o700)
            for parent, names, _ in os.walk(directory):
                for path in (os.path.join(parent, name) for name in names):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
            shutil.rmtree(directory)


@cache
def _remove_abandoned_directories() -> None:
    with suppress(OSError), os.scandir(_get_parent_directory()) as entries:
        for entry in entries:
            if entry.name.startswith(_PREFIX):
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_uid == os.geteuid() and status.st_mtime < time.time() - _MIN_ABANDONED_AGE_SECONDS:
                        with _lock_directory(entry.path):
                            _remove_tree(entry.path)
