"""Lets a process execute a program that it has just built, in a directory for which Landlock has no rule.

The broker can open a file for a process but cannot execute one for it, and no rule can be added after the start.
So a few anonymous files get a rule in advance, and a new program is copied into one when it is first executed.
"""

import os
import stat
from contextlib import ExitStack, suppress

from nika.security.sandbox.linux.landlock import READ_FILE, Ruleset
from nika.security.sandbox.linux.notification import ResolvedPath

_POOL_SIZE = 16


class ExecutableInodePool:
    """Anonymous files that the process may read and execute."""

    def __init__(self) -> None:
        self._fds: list[int] = []

    def allocate_inodes(self, ruleset: Ruleset, directory: str) -> None:
        """Create the files on the file system of `directory`, and add their rules to `ruleset`."""
        with suppress(OSError):  # some file systems lack O_TMPFILE
            for _ in range(_POOL_SIZE):
                self._fds.append(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o600))
                ruleset.allow_descriptor(self._fds[-1], READ_FILE)

    def replace_executable(self, entry: ResolvedPath) -> None:
        """Replace the executable file `entry` with a copy that has a rule. Does nothing once the pool is empty."""
        with ExitStack() as stack:
            source_fd = os.open(entry.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=entry.directory_fd)
            stack.callback(os.close, source_fd)
            status = os.fstat(source_fd)
            if not (self._fds and status.st_mode & stat.S_IXUSR):
                return
            copy_fd = self._fds.pop()
            stack.callback(os.close, copy_fd)
            while os.sendfile(copy_fd, source_fd, None, 2**30):
                pass
            os.chmod(copy_fd, status.st_mode & 0o777)
            os.utime(copy_fd, ns=(status.st_atime_ns, status.st_mtime_ns))
            temporary_name = f".nika-{os.fstat(copy_fd).st_ino}"
            os.link(f"/proc/self/fd/{copy_fd}", temporary_name, dst_dir_fd=entry.directory_fd, follow_symlinks=True)
            os.rename(temporary_name, entry.name, src_dir_fd=entry.directory_fd, dst_dir_fd=entry.directory_fd)

    def close(self) -> None:
        """Delete the unused files."""
        while self._fds:
            os.close(self._fds.pop())
