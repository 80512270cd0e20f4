"""Handles the system calls that open, list or execute a file."""

import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress

from nika.language.globs import normalize_path
from nika.language.permits import Access
from nika.language.protected_paths import get_protection, has_key_extension
from nika.security.sandbox.linux.access_checker import AccessChecker
from nika.security.sandbox.linux.inode_pool import ExecutableInodePool
from nika.security.sandbox.linux.kernel import AT_FDCWD, read_directory_records
from nika.security.sandbox.linux.landlock import CREATE, LIST, READ_FILE, WRITE_FILE
from nika.security.sandbox.linux.notification import (
    ContinueSyscall,
    NewDescriptor,
    Notification,
    ProcPathError,
    ResolvedPath,
    to_c_int,
)
from nika.security.sandbox.linux.proc_files import open_proc_file
from nika.security.sandbox.linux.tracked_files import TrackedFileReader
from nika.security.sandbox.process_groups import ProcessGroups

# Most reads start with one of these. Landlock alone decides them, which saves resolving the path.
_SYSTEM_PREFIXES = ("/usr/lib/", "/usr/share/", "/usr/include/", "/lib/", "/etc/ld.so.cache", "/sys/", "/dev/null")
_DIRECTORY_RECORD_HEADER = struct.Struct("=QqHB")  # struct linux_dirent64, up to the name
_MAX_LISTING_BYTES = 2**16


class OpenCallHandler:
    """Each `handle_*` method takes the arguments of its system call."""

    def __init__(self, checker: AccessChecker, inode_pool: ExecutableInodePool, groups: ProcessGroups) -> None:
        self._checker = checker
        self._policy = checker.policy
        self._inode_pool = inode_pool
        self._groups = groups
        self._tracked_files = TrackedFileReader(checker.policy)
        self._filtered_inodes: set[tuple[int, int]] = set()  # directories of which only granted entries are listed

    def handle_open(
        self, call: Notification, base_fd: int, address: int, flags: int, mode: int, *_: int
    ) -> NewDescriptor:
        """Handle `openat`: deny a withheld file, and open an allowed one that no Landlock rule covers."""
        flags = to_c_int(flags)
        is_write = bool(flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC))
        if flags & os.O_PATH:
            raise ContinueSyscall
        try:
            path = call.read_path(address)
        except OSError:
            raise ContinueSyscall from None
        if not is_write and path.startswith(_SYSTEM_PREFIXES):
            raise ContinueSyscall
        try:
            entry = call.resolve_path(base_fd, path, follow_symlinks=not flags & (os.O_NOFOLLOW | os.O_EXCL))
        except OSError as error:
            if not is_write and (isinstance(error, ProcPathError) or path.startswith("/proc/")):
                return open_proc_file(call, base_fd, path, flags, self._groups)
            raise ContinueSyscall from None
        if entry.is_directory and not is_write:
            return self._open_directory(call, entry, flags)
        is_creation = entry.status is None and bool(flags & os.O_CREAT)
        if not (is_creation or entry.file_type == stat.S_IFREG) or path.endswith("/"):
            raise ContinueSyscall
        is_read = flags & os.O_ACCMODE != os.O_WRONLY
        if is_write:
            self._reject_withheld("write", call, base_fd, path, entry)
            self._checker.record_write(entry.path)
        if is_read and not is_creation:
            try:
                self._reject_withheld("read", call, base_fd, path, entry)
            except PermissionError:
                if is_write or (copy_fd := self._tracked_files.open_if_staged(call, entry)) is None:
                    raise
                return NewDescriptor(copy_fd, flags)
        return self._open_file(call, entry, flags, mode, is_read=is_read, is_write=is_write)

    def handle_listing(self, call: Notification, fd: int, address: int, size: int, *_: int) -> int:
        """Handle `getdents64`. Landlock lets `.nika/` be listed with its parent, so here it appears empty."""
        link = call.get_descriptor_link(fd)
        try:
            directory = os.readlink(link)
            if self._policy.guard.is_reserved("read", directory):
                return 0
            is_filtered = bool(self._filtered_inodes) and _get_inode(os.stat(link)) in self._filtered_inodes
        except OSError:
            raise ContinueSyscall from None
        if not is_filtered:
            raise ContinueSyscall
        # The broker cannot advance the offset of the process's descriptor, so it reads a new one and installs that.
        fd = to_c_int(fd)
        directory_fd = call.close_later(os.open(link, os.O_RDONLY | os.O_DIRECTORY))
        os.lseek(directory_fd, int(call.read_proc_field(f"fdinfo/{fd}", b"pos")), os.SEEK_SET)
        visible = b""
        while not visible and (records := read_directory_records(directory_fd, min(size, _MAX_LISTING_BYTES))):
            visible = b"".join(record for name, record in _iter_records(records) if self._is_visible(directory, name))
        call.write_memory(address, visible)
        flags = int(call.read_proc_field(f"fdinfo/{fd}", b"flags"), 8)
        call.replace_descriptor(fd, NewDescriptor(directory_fd, flags))
        return len(visible)

    def handle_execute(self, call: Notification, address: int, *_: int) -> None:
        """Handle `execve`: give a rule to a program that the process may have built itself."""
        entry = call.resolve_argument(AT_FDCWD, address, follow_symlinks=True)
        needs_rule = entry.file_type == stat.S_IFREG and not self._checker.has_rights(entry, READ_FILE)
        if needs_rule and self._checker.check_access("read", entry.path):
            with suppress(OSError):
                if self._policy.allows_path("write", entry.path):
                    self._inode_pool.replace_executable(entry)
        raise ContinueSyscall

    def _reject_withheld(
        self, access: Access, call: Notification, base_fd: int, path: str, entry: ResolvedPath
    ) -> None:
        """Check both the real path and `path` as written, which differ for a link such as `.env -> settings/live`."""
        if not get_protection(access, entry.path) and not get_protection(access, f"/{path}"):
            return
        is_world_readable = entry.status is not None and entry.status.st_mode & stat.S_IROTH
        if access == "read" and is_world_readable and has_key_extension(path) and self._policy.is_installed(entry.path):
            return  # a certificate or a public key that the system ships
        self._checker.reject_withheld(access, entry.path)
        base_directory = "/" if path.startswith("/") else os.readlink(call.get_descriptor_link(base_fd))
        self._checker.reject_withheld(access, normalize_path(path, base_directory))

    def _open_file(
        self, call: Notification, entry: ResolvedPath, flags: int, mode: int, *, is_read: bool, is_write: bool
    ) -> NewDescriptor:
        is_creation = entry.status is None
        rights = (READ_FILE if is_read else 0) | (WRITE_FILE if is_write else 0) | (CREATE if is_creation else 0)
        if self._checker.has_rights(entry, rights):
            raise ContinueSyscall
        if flags & os.O_EXCL:
            self._checker.claim_shared_memory(entry)
        if is_write and not self._checker.check_access("write", entry.path):
            raise ContinueSyscall
        if is_read and not self._checker.has_rights(entry, READ_FILE):
            if is_creation and not self._policy.allows_path("read", entry.path):
                flags |= os.O_EXCL  # a file that the process creates holds only what it writes
            elif not self._checker.check_access("read", entry.path):
                raise ContinueSyscall
        mode = mode & 0o777 & ~call.get_umask() if flags & os.O_CREAT else 0
        return _open_entry(call, entry, flags, mode)

    def _open_directory(self, call: Notification, entry: ResolvedPath, flags: int) -> NewDescriptor:
        if self._checker.has_rights(entry, LIST):
            raise ContinueSyscall
        if self._policy.allows_path("read", entry.path, is_directory=True):
            return _open_entry(call, entry, flags | os.O_DIRECTORY)
        if not self._policy.allows_filtered_listing(entry.path):
            self._checker.denials.record_path("read", entry.path, is_directory=True)
            raise ContinueSyscall
        descriptor = _open_entry(call, entry, flags | os.O_DIRECTORY)
        self._filtered_inodes.add(_get_inode(os.fstat(descriptor.fd)))
        return descriptor

    def _is_visible(self, directory: str, name: str) -> bool:
        path = os.path.join(directory, name)
        if name in (".", ".."):
            return True
        is_directory = os.path.isdir(path)
        if self._policy.allows_path("read", path, is_directory=is_directory):
            return True
        if is_directory:
            return self._policy.allows_descendant("read", path)
        return self._policy.allows_path("write", path)


def _open_entry(call: Notification, entry: ResolvedPath, flags: int, mode: int = 0) -> NewDescriptor:
    # Without O_NONBLOCK, a FIFO that replaced the entry after its resolution would block the broker.
    fd = call.close_later(os.open(entry.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=entry.directory_fd))
    if stat.S_ISDIR(os.fstat(fd).st_mode) and not flags & os.O_DIRECTORY:
        raise OSError(errno.EISDIR, "a directory replaced the file")
    os.set_blocking(fd, not flags & os.O_NONBLOCK)
    return NewDescriptor(fd, flags)


def _get_inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _iter_records(records: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of each `struct linux_dirent64`."""
    offset = 0
    while offset < len(records):
        _, _, size, _ = _DIRECTORY_RECORD_HEADER.unpack_from(records, offset)
        record = records[offset : offset + size]
        yield os.fsdecode(record[_DIRECTORY_RECORD_HEADER.size :].partition(b"\0")[0]), record
        offset += size
