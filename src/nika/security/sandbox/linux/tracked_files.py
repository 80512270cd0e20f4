"""Lets git read a file with a credential's name if its content is already staged, and so readable from `.git/`.

git reads a tracked file whenever its times differ from the index, as after a checkout or a copy. Without this,
`git add -A` would fail in every repository that tracks an `.npmrc` or a test key.

A process that writes the index could use the result to test a guess of the whole content. So each file is compared
once for a process and its descendants.
"""

import hashlib
import os
import stat
from contextlib import suppress

from nika.security.file_guard import open_verified_path
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.linux.notification import Notification, ResolvedPath

_MAX_FILE_BYTES = 2**20
_MAX_INDEX_BYTES = 2**27
_OBJECT_HASHES = ("sha1", "sha256")


class TrackedFileReader:
    """Opens withheld files for git, for one process and its descendants."""

    def __init__(self, policy: FilesystemPolicy) -> None:
        self._policy = policy
        self._staged_content: dict[str, bytes | None] = {}  # by path; None if it differed from the index

    def open_if_staged(self, call: Notification, entry: ResolvedPath) -> int | None:
        """Return a descriptor for a copy of `entry`, if git opens it and the repository holds that content."""
        with suppress(OSError):
            program = os.readlink(f"/proc/{call.thread_id}/exe")
            repository = os.readlink(f"/proc/{call.thread_id}/cwd")  # git changes to the top of the work tree
            is_git = os.path.basename(program) == "git" and self._policy.is_installed(program)
            if not (is_git and self._policy.allows_tree("read", f"{repository}/.git")):
                return None
            content = _read_regular_file(entry.path, _MAX_FILE_BYTES)
            if entry.path not in self._staged_content:
                index = _read_regular_file(f"{repository}/.git/index", _MAX_INDEX_BYTES)
                is_staged = _is_staged(index, os.fsencode(os.path.relpath(entry.path, repository)), content)
                self._staged_content[entry.path] = content if is_staged else None
            if self._staged_content[entry.path] == content:
                copy_fd = call.close_later(os.open(self._policy.temporary_directory, os.O_TMPFILE | os.O_RDWR, 0o600))
                os.pwrite(copy_fd, content, 0)
                return copy_fd
        return None


def _is_staged(index: bytes, name: bytes, content: bytes) -> bool:
    """In an index of version 2 or 3, an entry ends with the object's hash, the length of the name, and the name."""
    offset = index.find((len(name) & 0xFFF).to_bytes(2) + name + b"\0")
    blob = b"blob %d\0%b" % (len(content), content)
    return offset > 0 and any(index.endswith(hashlib.new(kind, blob).digest(), 0, offset) for kind in _OBJECT_HASHES)


def _read_regular_file(path: str, max_bytes: int) -> bytes:
    with open(open_verified_path(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > max_bytes:
            raise PermissionError(path)
        return file.read(max_bytes)
