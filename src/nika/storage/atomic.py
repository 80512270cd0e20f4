"""Atomic whole-file writes. A reader sees the old content or the new, and never a part, even after a crash."""

import errno
import os
import stat
from contextlib import suppress


def write_atomically(path: str | os.PathLike[str], data: bytes, *, overwrite: bool = True, mode: int = 0o666) -> None:
    """Write `data` to `path`, and return once it is on disk.

    An existing file keeps its mode and owner. A new one gets `mode`, less the umask.

    Raises:
        OSError: `path` exists and is read-only or not a regular file, or `overwrite` is false; or the write failed.
    """
    directory, name = os.path.split(os.path.realpath(path))
    directory_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        write_in_directory(directory_fd, name, data, overwrite=overwrite, mode=mode)
    finally:
        os.close(directory_fd)


def write_in_directory(directory_fd: int, name: str, data: bytes, *, overwrite: bool = True, mode: int = 0o666) -> None:
    """Like `write_atomically`, for the entry `name` of the open directory `directory_fd`."""
    previous = _stat_replaceable_file(directory_fd, name, overwrite)
    temporary_name = f".nika-{os.urandom(8).hex()}.tmp"
    file_fd = os.open(
        temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if previous else mode, dir_fd=directory_fd
    )
    try:
        with open(file_fd, "wb") as file:
            if previous:
                with suppress(OSError):  # only root may change a file's owner
                    os.fchown(file_fd, previous.st_uid, previous.st_gid)
                os.fchmod(file_fd, previous.st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file_fd)
        install_file = os.replace if overwrite else os.link  # linking fails if `name` exists by now
        install_file(temporary_name, name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary_name, dir_fd=directory_fd)
    os.fsync(directory_fd)


def require_regular_file(status: os.stat_result) -> None:
    """Raise OSError unless `status` is that of a regular file."""
    if not stat.S_ISREG(status.st_mode):
        file_type = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe, socket, link or device"
        raise OSError(errno.EINVAL, f"it is {file_type}, not a regular file")


def _stat_replaceable_file(directory_fd: int, name: str, overwrite: bool) -> os.stat_result | None:
    """Return the status of the file to replace, or None if there is none. Raises OSError if it must be kept."""
    try:
        previous = os.lstat(name, dir_fd=directory_fd)
    except FileNotFoundError:
        return None
    if not overwrite:
        raise FileExistsError(errno.EEXIST, "it exists", name)
    require_regular_file(previous)
    if not os.access(name, os.W_OK, dir_fd=directory_fd):  # a rename would ignore the file's own mode
        raise PermissionError(errno.EACCES, "it is read-only", name)
    return previous
