"""The file access state of one running process, which the broker's handlers share."""

import errno
import os

from nika.language.permits import Access
from nika.security.sandbox.denials import DenialLog
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.linux.landlock import Ruleset
from nika.security.sandbox.linux.notification import ResolvedPath
from nika.security.sandbox.write_log import WriteLog

_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_MAX_CACHED_DIRECTORIES = 10_000


class AccessChecker:
    """Checks paths against `policy` and `ruleset`, and records the denials for the advice."""

    def __init__(self, policy: FilesystemPolicy, ruleset: Ruleset) -> None:
        self.policy = policy
        self.denials = DenialLog()
        self.writes = WriteLog()
        self.shared_memory_paths: set[str] = set()  # created by this process, for semaphores and the like
        self._ruleset = ruleset
        self._directory_rights: dict[tuple[str, int], int] = {}  # by path and inode number

    def has_rights(self, entry: ResolvedPath, rights: int) -> bool:
        """Whether Landlock itself grants `rights` on `entry`, so that the kernel can execute the call."""
        own_rights = self._ruleset.get_inode_rights(entry.status) if entry.status else 0
        return not rights & ~(own_rights | self._get_parent_rights(entry))

    def has_parent_rights(self, entry: ResolvedPath, rights: int) -> bool:
        """Whether Landlock itself grants `rights` on the directory that contains `entry`."""
        return not rights & ~self._get_parent_rights(entry)

    def check_access(self, access: Access, path: str, *, is_directory: bool = False) -> bool:
        """Return whether the policy allows `access` to `path`, and record a denial."""
        if path in self.shared_memory_paths or self.policy.allows_path(access, path, is_directory=is_directory):
            return True
        self.denials.record_path(access, path, is_directory=is_directory)
        return False

    def reject_withheld(self, access: Access, path: str) -> None:
        """Raise EACCES for a protected file without a literal permit, even if a Landlock rule covers it."""
        if self.policy.is_withheld(access, path):
            self.denials.record_path(access, path, is_directory=False)
            raise OSError(errno.EACCES, "only a literal permit grants the path")

    def record_write(self, path: str, *, is_rename: bool = False) -> None:
        """Log that the process asks to write `path`, unless that is in its temporary directory."""
        if not self.policy.is_temporary(path):
            (self.writes.renamed_paths if is_rename else self.writes.paths).add(path)

    def claim_shared_memory(self, entry: ResolvedPath) -> None:
        """Grant `entry` to the process if it is a new name in /dev/shm. It is removed when the process ends."""
        is_new = os.path.dirname(entry.path) == _SHARED_MEMORY_DIRECTORY and entry.status is None
        if is_new and not self.policy.allows_path("write", entry.path):
            self.shared_memory_paths.add(entry.path)

    def _get_parent_rights(self, entry: ResolvedPath) -> int:
        parent = entry.path.rpartition("/")[0]
        key = (parent, os.fstat(entry.directory_fd).st_ino)  # a directory that is created again has no rule
        if key not in self._directory_rights:
            if len(self._directory_rights) >= _MAX_CACHED_DIRECTORIES:
                self._directory_rights.clear()
            self._directory_rights[key] = self._ruleset.get_path_rights(parent)
        return self._directory_rights[key]
