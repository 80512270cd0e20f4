"""A system call in which a confined process is blocked, and safe access to its arguments.

The process can change its memory and its files while it waits. So a path is copied once, its parent directory is
pinned by a descriptor, and every check and operation uses that descriptor.
"""

import errno
import fcntl
import os
import re
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nika.security.sandbox.linux.kernel import AT_FDCWD, SYSCALL_NUMBERS, open_path_handle

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104  # SECCOMP_IOCTL_NOTIF_*
_CONTINUE_FLAG, _SYNC_WAKE_UP_FLAG = 1, 1
_ADD_FD_REPLACE, _ADD_FD_SEND = 1, 2
_REQUEST = struct.Struct("QIIiIQ6Q")  # struct seccomp_notif
_RESPONSE = struct.Struct("QqiI")  # struct seccomp_notif_resp
_ADD_FD_REQUEST = struct.Struct("QIIII")  # struct seccomp_notif_addfd
_SYSCALL_NAMES = {number: name for name, number in SYSCALL_NUMBERS.items()}
_OWN_DESCRIPTOR_PATH = re.compile(r"/proc/self/fd/(\d+)")
_MAX_SYMLINKS = 40
_SHORT_PATH_BYTES, _MAX_PATH_BYTES = 256, 4096


class ContinueSyscall(Exception):
    """Raised by a handler to let the kernel execute the call, under Landlock's rules."""


class ProcPathError(PermissionError):
    """A path leads into /proc, where it may name another file for the engine than for the process."""


class NewDescriptor(NamedTuple):
    """The result of a call that opens something: the process receives a duplicate of `fd`."""

    fd: int
    flags: int  # the call's flags, of which O_CLOEXEC applies to the duplicate


class BlockingOperation(NamedTuple):
    """An operation that completes a call, and that may wait for another call of the same task."""

    perform: Callable[[], int]


class ResolvedPath(NamedTuple):
    """A directory entry, which need not exist."""

    directory_fd: int
    name: str
    path: str  # real and absolute
    status: os.stat_result | None  # from `lstat`, when it was resolved

    @property
    def file_type(self) -> int | None:
        """One of `stat.S_IF*`, or None if the entry did not exist."""
        return stat.S_IFMT(self.status.st_mode) if self.status else None

    @property
    def is_directory(self) -> bool:
        """Whether the entry was a directory."""
        return self.file_type == stat.S_IFDIR


def enable_synchronous_wakeup(listener_fd: int) -> None:
    """Make the scheduler switch directly between the process and the broker."""
    fcntl.ioctl(listener_fd, _SET_FLAGS, _SYNC_WAKE_UP_FLAG)


def to_c_int(word: int) -> int:
    """Return the value of a 64-bit argument whose C type is `int`."""
    return ((word + 2**31) & 0xFFFFFFFF) - 2**31


def parse_descriptor_path(path: str) -> int | None:
    """Return N if `path` is `/proc/self/fd/N`."""
    match = _OWN_DESCRIPTOR_PATH.fullmatch(path)
    return int(match[1]) if match else None


def get_real_path(fd: int) -> str:
    """Return the path of the engine's descriptor `fd`. Raises OSError for a pipe or a socket."""
    path = os.readlink(f"/proc/self/fd/{fd}")
    if not path.startswith("/"):
        raise OSError(errno.EPERM, "the descriptor is not a file")
    return path


def get_entry_status(directory_fd: int, name: str) -> os.stat_result | None:
    """Return the `lstat` of a directory entry, or None if it is missing or inaccessible."""
    with suppress(OSError):
        return os.lstat(name, dir_fd=directory_fd)
    return None


class Notification:
    """One pending call, received from `listener_fd`. Send exactly one response, then `close` it."""

    def __init__(self, listener_fd: int) -> None:
        self._listener_fd = listener_fd
        self._owned_fds: list[int] = []
        request = fcntl.ioctl(listener_fd, _RECEIVE, bytes(_REQUEST.size))
        self._id, thread_id, _, number, _, _, *args = _REQUEST.unpack(request)
        self.thread_id: int = thread_id
        self.name = _SYSCALL_NAMES[number]
        self.args: list[int] = args

    def send_continue(self) -> None:
        """Let the kernel execute the call, under Landlock's rules."""
        fcntl.ioctl(self._listener_fd, _SEND, _RESPONSE.pack(self._id, 0, 0, _CONTINUE_FLAG))

    def send_result(self, value: int = 0, *, error_number: int = 0) -> None:
        """Complete the call with the result `value`, or fail it with `error_number`."""
        fcntl.ioctl(self._listener_fd, _SEND, _RESPONSE.pack(self._id, value, -error_number, 0))

    def send_descriptor(self, descriptor: NewDescriptor) -> None:
        """Complete the call with a duplicate of `descriptor` as its result."""
        self._add_descriptor(_ADD_FD_SEND, descriptor, 0)

    def replace_descriptor(self, number: int, descriptor: NewDescriptor) -> None:
        """Replace the process's descriptor `number`, as `dup2` would. The call stays pending."""
        self._add_descriptor(_ADD_FD_REPLACE, descriptor, number)

    def close_later(self, fd: int) -> int:
        """Close `fd` with this notification, and return it."""
        self._owned_fds.append(fd)
        return fd

    def duplicate_listener(self) -> None:
        """Keep the call answerable after the broker has closed its listener descriptor."""
        self._listener_fd = self.close_later(os.dup(self._listener_fd))

    def close(self) -> None:
        """Close the descriptors that were opened to handle the call."""
        for fd in self._owned_fds:
            os.close(fd)

    def read_memory(self, address: int, size: int) -> bytes:
        """Return at most `size` bytes of the process's memory."""
        return os.pread(self._open_memory(address, os.O_RDONLY), size, address)

    def write_memory(self, address: int, data: bytes) -> None:
        """Fill a buffer that the process passed to the call."""
        if os.pwrite(self._open_memory(address, os.O_WRONLY), data, address) < len(data):
            raise OSError(errno.EFAULT, "the buffer is not mapped")

    def read_path(self, address: int) -> str:
        """Return the NUL-terminated path at `address`."""
        for size in (_SHORT_PATH_BYTES, _MAX_PATH_BYTES):
            path, terminator, _ = self.read_memory(address, size).partition(b"\0")
            if terminator:
                return os.fsdecode(path)
        raise OSError(errno.ENAMETOOLONG, "the path is too long")

    def get_umask(self) -> int:
        """Return the umask of the process."""
        return int(self.read_proc_field("status", b"Umask"), 8)

    def get_process_id(self) -> int:
        """Return the id of the process to which the calling thread belongs."""
        return int(self.read_proc_field("status", b"Tgid"))

    def read_proc_field(self, file_name: str, field: bytes) -> bytes:
        """Return the value on the `field:` line of a file in the thread's /proc directory."""
        content = os.read(self.close_later(os.open(f"/proc/{self.thread_id}/{file_name}", os.O_RDONLY)), 4096)
        return (b"\n" + content).partition(b"\n" + field + b":")[2].partition(b"\n")[0]

    def get_descriptor_link(self, number: int) -> str:
        """Return the /proc link to the process's descriptor `number`, which may be AT_FDCWD."""
        number = to_c_int(number)
        return f"/proc/{self.thread_id}/" + ("cwd" if number == AT_FDCWD else f"fd/{number}")

    def open_base_directory(self, base_fd: int, path: str) -> int:
        """Return the engine's descriptor for the directory at which `path` starts, given the process's `base_fd`."""
        if path.startswith("/"):
            return AT_FDCWD
        return self.close_later(os.open(self.get_descriptor_link(base_fd), os.O_PATH))

    def resolve_path(self, base_fd: int, path: str, *, follow_symlinks: bool) -> ResolvedPath:
        """Resolve `path` from the process's descriptor `base_fd`. Its last segment need not exist. Raises OSError."""
        if not path:
            raise OSError(errno.ENOENT, "the path is empty")
        directory_fd = self.open_base_directory(base_fd, path)
        for _ in range(_MAX_SYMLINKS):
            parent, name = os.path.split(path.rstrip("/"))
            if name in ("", ".", ".."):
                parent, name = path, "."
            if parent:
                directory_fd = self.close_later(open_path_handle(parent, directory_fd, os.O_DIRECTORY))
            directory = get_real_path(directory_fd)
            if f"{directory}/".startswith("/proc/"):
                raise ProcPathError(errno.EACCES, "the path leads into /proc")
            status = get_entry_status(directory_fd, name)
            if not (follow_symlinks and status and stat.S_ISLNK(status.st_mode)):
                real_path = directory if name == "." else f"{directory.rstrip('/')}/{name}"
                return ResolvedPath(directory_fd, name, real_path, status)
            path = os.readlink(name, dir_fd=directory_fd)
        raise OSError(errno.ELOOP, "too many symbolic links")

    def resolve_argument(self, base_fd: int, address: int, *, follow_symlinks: bool = False) -> ResolvedPath:
        """Resolve the path at `address`. If that fails, raise ContinueSyscall, so that the kernel reports the error."""
        try:
            return self.resolve_path(base_fd, self.read_path(address), follow_symlinks=follow_symlinks)
        except OSError:
            raise ContinueSyscall from None

    def pin_file(self, base_fd: int, path: str, *, follow_symlinks: bool) -> tuple[int, str]:
        """Return an O_PATH descriptor for an existing file, and its real path. An empty `path` means `base_fd`."""
        if (own_fd := parse_descriptor_path(path)) is not None:
            base_fd, path = own_fd, ""
        if path:
            entry = self.resolve_path(base_fd, path, follow_symlinks=follow_symlinks)
            fd = os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.directory_fd)
            return self.close_later(fd), entry.path
        fd = self.close_later(os.open(self.get_descriptor_link(base_fd), os.O_PATH))
        return fd, get_real_path(fd)

    def _open_memory(self, address: int, flags: int) -> int:
        if address >= 2**63:
            raise OSError(errno.EFAULT, "the address is outside user space")
        return self.close_later(os.open(f"/proc/{self.thread_id}/mem", flags))

    def _add_descriptor(self, operation: int, descriptor: NewDescriptor, number: int) -> None:
        request = _ADD_FD_REQUEST.pack(self._id, operation, descriptor.fd, number, descriptor.flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener_fd, _ADD_FD, request)
