"""Handles the system calls that create, remove or move a directory entry, or change its metadata.

Outside the temporary directory Landlock lets a process create no file, directory or link. So each new name is checked
and then created here, and a call that continues instead is denied by the kernel.
"""

import errno
import os
import stat

from nika.language.protected_paths import can_be_git_directory
from nika.security.sandbox.linux.access_checker import AccessChecker
from nika.security.sandbox.linux.kernel import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    invoke_syscall,
)
from nika.security.sandbox.linux.landlock import CREATE, READ_FILE, REMOVE
from nika.security.sandbox.linux.notification import (
    ContinueSyscall,
    Notification,
    ResolvedPath,
    get_entry_status,
    parse_descriptor_path,
    to_c_int,
)

_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_TIMESPEC_PAIR_BYTES = 32


class EntryCallHandler:
    """Each `handle_*` method takes the arguments of its system call, and returns if it has performed the call."""

    def __init__(self, checker: AccessChecker) -> None:
        self._checker = checker
        self._policy = checker.policy

    def handle_mkdir(self, call: Notification, base_fd: int, address: int, mode: int, *_: int) -> None:
        """Handle `mkdirat`. A directory that leads to a write permit may be created too."""
        entry = self._resolve_target(call, base_fd, address)
        if self._is_granted_tree(entry) and not os.listdir(entry.path):
            return
        if entry.status or self._checker.has_parent_rights(entry, CREATE):
            raise ContinueSyscall
        is_allowed = self._policy.allows_path("write", entry.path, is_directory=True)
        if not is_allowed and not self._policy.allows_descendant("write", entry.path):
            self._checker.denials.record_path("write", entry.path, is_directory=True)
            raise ContinueSyscall
        os.mkdir(entry.name, mode & 0o1777 & ~call.get_umask(), dir_fd=entry.directory_fd)

    def handle_unlink(self, call: Notification, base_fd: int, address: int, flags: int, *_: int) -> None:
        """Handle `unlinkat`, which also removes directories."""
        entry = self._resolve_target(call, base_fd, address)
        if entry.status is None:
            raise ContinueSyscall
        if not entry.is_directory:
            self._checker.reject_withheld("write", entry.path)
        if self._checker.has_parent_rights(entry, REMOVE):
            raise ContinueSyscall
        self._require_writable(entry, is_directory=entry.is_directory)
        if not flags & AT_REMOVEDIR:
            os.unlink(entry.name, dir_fd=entry.directory_fd)
            self._checker.shared_memory_paths.discard(entry.path)
        elif not self._is_granted_tree(entry) or os.listdir(entry.path):
            os.rmdir(entry.name, dir_fd=entry.directory_fd)

    def handle_symlink(self, call: Notification, target_address: int, base_fd: int, address: int, *_: int) -> None:
        """Handle `symlinkat`. The target needs no check, because every later access resolves it."""
        entry = self._resolve_target(call, base_fd, address)
        if self._checker.has_parent_rights(entry, CREATE):
            raise ContinueSyscall
        self._require_writable(entry)
        if can_be_git_directory(entry.path):
            raise OSError(errno.EACCES, "the link could redirect git to other settings")
        os.symlink(call.read_path(target_address), entry.name, dir_fd=entry.directory_fd)

    def handle_rename(
        self, call: Notification, base_fd: int, address: int, new_base_fd: int, new_address: int, flags: int, *_: int
    ) -> None:
        """Handle `renameat2`."""
        source, target = call.resolve_argument(base_fd, address), call.resolve_argument(new_base_fd, new_address)
        for entry in (source, target):
            self._checker.record_write(entry.path, is_rename=True)
        flags = to_c_int(flags)
        self._require_brokered_move(source, target)
        is_from_temporary = self._policy.is_temporary(source.path)
        if flags == _RENAME_EXCHANGE and not is_from_temporary and not self._policy.is_temporary(target.path):
            self._require_brokered_move(target, source)
        elif flags not in (0, _RENAME_NOREPLACE):
            raise OSError(errno.EINVAL, "unsupported rename flags")
        _rename_entry(source, target, flags)
        if is_from_temporary and not self._can_keep_moved_entry(source, target):
            _rename_entry(target, source, 0)
            raise OSError(errno.EXDEV, "the source changed during the rename")

    def handle_link(
        self, call: Notification, base_fd: int, address: int, new_base_fd: int, new_address: int, flags: int, *_: int
    ) -> None:
        """Handle `linkat`."""
        target = self._resolve_target(call, new_base_fd, new_address)
        source_fd = parse_descriptor_path(call.read_path(address))
        if source_fd is not None and flags & AT_SYMLINK_FOLLOW:
            return self._link_anonymous_file(call, source_fd, target)
        source = call.resolve_argument(base_fd, address, follow_symlinks=bool(flags & AT_SYMLINK_FOLLOW))
        if source.path in self._checker.shared_memory_paths:
            self._checker.claim_shared_memory(target)
        # The descriptor pins the inode, so the file type that is checked is the one that is linked.
        source_fd = call.close_later(os.open(source.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=source.directory_fd))
        self._require_brokered_move(source._replace(status=os.fstat(source_fd)), target)
        _link_descriptor(source_fd, target)

    def handle_chmod(self, call: Notification, base_fd: int, address: int, mode: int, flags: int, *_: int) -> None:
        """Handle `fchmodat2`. Set-user-id and set-group-id bits are dropped."""
        os.chmod(self._pin_writable(call, base_fd, address, flags), mode & 0o1777)

    def handle_chown(
        self, call: Notification, base_fd: int, address: int, user_id: int, group_id: int, flags: int, *_: int
    ) -> None:
        """Handle `fchownat`."""
        path = self._pin_writable(call, base_fd, address, flags)
        try:
            os.chown(path, max(to_c_int(user_id), -1), max(to_c_int(group_id), -1))
        except PermissionError:
            if os.geteuid() != 0:  # as root, `tar` and `cp` treat a failed chown as fatal
                raise

    def handle_utime(
        self, call: Notification, base_fd: int, address: int, times_address: int, flags: int, *_: int
    ) -> None:
        """Handle `utimensat`."""
        path = self._pin_writable(call, base_fd, address, flags)
        times = None
        if times_address:
            times = call.read_memory(times_address, _TIMESPEC_PAIR_BYTES).ljust(_TIMESPEC_PAIR_BYTES, b"\0")
        invoke_syscall("utimensat", AT_FDCWD, path.encode(), times, 0)

    def handle_truncate(self, call: Notification, address: int, *_: int) -> None:
        """Handle `truncate`, which is only logged here."""
        self._checker.record_write(call.resolve_argument(AT_FDCWD, address, follow_symlinks=True).path)
        raise ContinueSyscall

    def _resolve_target(self, call: Notification, base_fd: int, address: int) -> ResolvedPath:
        """Resolve and log the entry that the call creates or removes."""
        entry = call.resolve_argument(base_fd, address)
        self._checker.record_write(entry.path)
        return entry

    def _is_granted_tree(self, entry: ResolvedPath) -> bool:
        """Such a directory is never removed, which would lose its rule: `rmdir` and `mkdir` only need it empty."""
        return entry.is_directory and entry.path in self._policy.trees["write"]

    def _require_writable(self, entry: ResolvedPath, *, is_directory: bool = False) -> None:
        if not self._checker.check_access("write", entry.path, is_directory=is_directory):
            raise ContinueSyscall

    def _require_brokered_move(self, source: ResolvedPath, target: ResolvedPath) -> None:
        """Return only if the broker must, and may, rename or link `source` to `target`."""
        if source.status is None or all(self._checker.has_parent_rights(entry, CREATE) for entry in (source, target)):
            raise ContinueSyscall
        self._require_writable(source, is_directory=source.is_directory)
        self._require_writable(target, is_directory=source.is_directory)
        if not self._can_move(source, target):
            raise OSError(errno.EXDEV, "the move would exceed the permits")  # `mv` then copies file by file

    def _can_move(self, source: ResolvedPath, target: ResolvedPath) -> bool:
        policy = self._policy
        if source.file_type != stat.S_IFREG and can_be_git_directory(target.path):
            return False
        if self._is_granted_tree(source) or self._is_granted_tree(target):
            return False
        is_target_readable = policy.allows_path("read", target.path) or self._checker.has_rights(target, READ_FILE)
        if not source.is_directory:
            return policy.allows_path("read", source.path) or not is_target_readable
        if not policy.allows_tree("write", source.path) or not policy.allows_tree("write", target.path):
            return False
        could_expose_content = is_target_readable or policy.allows_descendant("read", target.path)
        if could_expose_content and not policy.allows_tree("read", source.path):
            return False
        return not self._has_withheld_descendant(source.path, (source.path, target.path))

    def _can_keep_moved_entry(self, source: ResolvedPath, target: ResolvedPath) -> bool:
        """Repeat the checks after a move out of the temporary directory, where the process could race with them."""
        moved = target._replace(status=get_entry_status(target.directory_fd, target.name))
        if moved.file_type != source.file_type:
            return False
        return not moved.is_directory or not self._has_withheld_descendant(moved.path, (moved.path,))

    def _has_withheld_descendant(self, directory: str, locations: tuple[str, ...]) -> bool:
        """Whether a descendant of `directory` would be withheld, were `directory` at one of `locations`."""
        pending = [directory]
        while pending:
            try:
                with os.scandir(pending.pop()) as listing:
                    entries = list(listing)
            except OSError:
                return True
            for entry in entries:
                is_directory = entry.is_dir(follow_symlinks=False)
                for path in (location + entry.path.removeprefix(directory) for location in locations):
                    if self._policy.is_withheld("write", path, is_directory=is_directory):
                        return True
                    if self._policy.is_withheld("read", path, is_directory=is_directory):
                        return True
                    if entry.is_symlink() and can_be_git_directory(path):
                        return True
                if is_directory:
                    pending.append(entry.path)
        return False

    def _link_anonymous_file(self, call: Notification, fd: int, target: ResolvedPath) -> None:
        """Name a file that the process opened with O_TMPFILE. The kernel links no other file without a name."""
        source_fd = call.close_later(os.open(call.get_descriptor_link(fd), os.O_PATH))
        if os.fstat(source_fd).st_nlink:
            raise ContinueSyscall
        self._require_writable(target)
        _link_descriptor(source_fd, target)

    def _pin_writable(self, call: Notification, base_fd: int, address: int, flags: int) -> str:
        """Return a path that stays bound to the call's file. Raises EACCES if that file is not writable."""
        path = call.read_path(address) if address else ""
        if address and not path and not flags & AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "the path is empty")
        fd, real_path = call.pin_file(base_fd, path, follow_symlinks=not flags & AT_SYMLINK_NOFOLLOW)
        status = os.fstat(fd)
        is_directory = stat.S_ISDIR(status.st_mode)
        if status.st_nlink and not self._checker.check_access("write", real_path, is_directory=is_directory):
            raise OSError(errno.EACCES, "the path is outside the permits")
        self._checker.record_write(real_path)
        return f"/proc/self/fd/{fd}"


def _rename_entry(source: ResolvedPath, target: ResolvedPath, flags: int) -> None:
    source_name, target_name = os.fsencode(source.name), os.fsencode(target.name)
    invoke_syscall("renameat2", source.directory_fd, source_name, target.directory_fd, target_name, flags)


def _link_descriptor(source_fd: int, target: ResolvedPath) -> None:
    os.link(f"/proc/self/fd/{source_fd}", target.name, dst_dir_fd=target.directory_fd, follow_symlinks=True)
