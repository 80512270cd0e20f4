"""Handles the system calls that create, bind and connect sockets, so that a task reaches only its own listeners.

Invariants:
- The broker creates every TCP socket, bound to the loopback device. No packet of the process leaves the machine.
- `connect` never continues: Landlock does not check the path of a Unix socket, and the process could change the
  address after the check. The broker connects its own duplicate of the socket, to its own copy of the address.
- The broker closes that duplicate at `connect` or `listen`, so that it never keeps a connection or a listener open.
  It does not fetch one with `pidfd_getfd`, which Docker's default profile denies.
- Datagram sockets are denied, because each message names its own destination.
"""

import errno
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from nika.security.sandbox.denials import SocketDenial
from nika.security.sandbox.linux import kernel, landlock
from nika.security.sandbox.linux.access_checker import AccessChecker
from nika.security.sandbox.linux.listeners import FILE_INODE_MASK, find_tcp_listeners, list_unix_listeners
from nika.security.sandbox.linux.notification import (
    BlockingOperation,
    ContinueSyscall,
    NewDescriptor,
    Notification,
    to_c_int,
)

_SOCKET_TYPE_MASK = 0xF
_MAX_ADDRESS_BYTES = 128
_MAX_PENDING_SOCKETS = 512  # the broker does not see `close`, so it discards the oldest duplicates
_INTERNET_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_PROXY_HOST = IPv4Address("127.0.0.1")


class _PendingSocket(NamedTuple):
    """The broker's duplicate of a socket that neither listens nor is connected yet."""

    fd: int
    family: int


class SocketCallHandler:
    """Each `handle_*` method takes the arguments of its system call."""

    def __init__(self, checker: AccessChecker, proxy_port: int | None) -> None:
        self._checker = checker
        self._denials = checker.denials
        self._proxy_port = proxy_port
        self._pending: dict[int, _PendingSocket] = {}  # by inode number, oldest first
        self._listener_inodes: set[int] = set()
        self._bound_files: set[tuple[int, int]] = set()  # the device and inode numbers

    def handle_socket(self, call: Notification, family: int, flags: int, protocol: int, *_: int) -> NewDescriptor:
        """Handle `socket`."""
        family, protocol, socket_type = to_c_int(family), to_c_int(protocol), flags & _SOCKET_TYPE_MASK
        if family == socket.AF_NETLINK and protocol == socket.NETLINK_ROUTE:
            raise ContinueSyscall  # lists the network interfaces; a change would need a capability
        is_stream = socket_type == socket.SOCK_STREAM
        is_tcp = family in _INTERNET_FAMILIES and is_stream and protocol in (0, socket.IPPROTO_TCP)
        is_unix = family == socket.AF_UNIX and (is_stream or socket_type == socket.SOCK_SEQPACKET)
        if not (is_tcp or is_unix):
            if socket_type == socket.SOCK_DGRAM:
                self._denials.record_socket(SocketDenial.DATAGRAM)
            raise OSError(errno.EACCES, "the socket type is not confined")
        fd = call.close_later(kernel.invoke_syscall("socket", family, flags | socket.SOCK_CLOEXEC, protocol))
        if is_tcp:
            kernel.invoke_syscall("setsockopt", fd, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo", len(b"lo"))
        if len(self._pending) >= _MAX_PENDING_SOCKETS:
            self._release_socket(next(iter(self._pending)))
        self._pending[os.fstat(fd).st_ino] = _PendingSocket(os.dup(fd), family)
        return NewDescriptor(fd, flags)

    def handle_bind(self, call: Notification, fd: int, address_pointer: int, size: int, *_: int) -> None:
        """Handle `bind`."""
        pending = self._pending.get(_get_socket_inode(call, fd))
        if pending is None:
            raise ContinueSyscall  # Landlock denies TCP, and no process can connect to a file that is bound this way
        address = _read_address(call, address_pointer, size, pending.family)
        if pending.family != socket.AF_UNIX:
            self._bind_port(pending.fd, address)
        elif path := _parse_socket_path(address):
            self._bind_path(call, pending.fd, address, path)
        else:
            kernel.invoke_syscall("bind", pending.fd, address, len(address))

    def handle_listen(self, call: Notification, fd: int, *_: int) -> None:
        """Handle `listen`."""
        inode = _get_socket_inode(call, fd)
        self._listener_inodes.add(inode)
        self._release_socket(inode)
        raise ContinueSyscall

    def handle_connect(
        self, call: Notification, fd: int, address_pointer: int, size: int, *_: int
    ) -> BlockingOperation:
        """Handle `connect`. The listener of another task or program refuses the connection, as a closed port does."""
        inode = _get_socket_inode(call, fd)
        if (pending := self._pending.get(inode)) is None:
            raise OSError(errno.EISCONN, "the socket is connected or listening")
        address = _read_address(call, address_pointer, size, pending.family)
        if pending.family != socket.AF_UNIX:
            self._require_own_port(address)
        elif path := _parse_socket_path(address):
            address = address[:2] + os.fsencode(self._pin_own_socket_file(call, path))
        else:
            inodes = {listener.socket_inode for listener in list_unix_listeners() if listener.name == address[2:]}
            self._require_own_listeners(inodes, SocketDenial.FOREIGN_UNIX_SOCKET, f"@{os.fsdecode(address[3:])}")
        call.close_later(self._pending.pop(inode).fd)
        return BlockingOperation(partial(kernel.invoke_syscall, "connect", pending.fd, address, len(address)))

    def close(self) -> None:
        """Close the remaining duplicates."""
        for inode in list(self._pending):
            self._release_socket(inode)

    def _release_socket(self, inode: int) -> None:
        if pending := self._pending.pop(inode, None):
            os.close(pending.fd)

    def _bind_port(self, fd: int, address: bytes) -> None:
        _, port = _parse_internet_address(address)
        if port and find_tcp_listeners(port) - self._listener_inodes:
            raise OSError(errno.EADDRINUSE, "SO_REUSEPORT would take the connections of another program")
        try:
            kernel.invoke_syscall("bind", fd, address, len(address))
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not port:
                raise
            # Programs find a free port by binding and closing a socket, whose duplicate then still holds the port.
            for inode, pending in list(self._pending.items()):
                if pending.family != socket.AF_UNIX and kernel.get_bound_port(pending.fd) == port:
                    self._release_socket(inode)
            kernel.invoke_syscall("bind", fd, address, len(address))

    def _bind_path(self, call: Notification, fd: int, address: bytes, path: str) -> None:
        entry = call.resolve_path(kernel.AT_FDCWD, path, follow_symlinks=False)
        if not self._checker.check_access("write", entry.path):
            self._denials.record_socket(SocketDenial.UNWRITABLE_PATH, entry.path)
            raise OSError(errno.EACCES, "the path is outside the permits")
        cwd_link, umask = call.get_descriptor_link(kernel.AT_FDCWD), call.get_umask()

        # `getsockname` must return the path as written, so the kernel resolves it again. The thread confines itself,
        # so that a race with the process cannot create the file outside the checked directory.
        def bind_in_directory() -> None:
            os.unshare(os.CLONE_FS)
            os.chdir(cwd_link)
            os.umask(umask)
            with closing(landlock.Ruleset()) as ruleset:
                ruleset.allow_descriptor(entry.directory_fd, landlock.MAKE_SOCKET)
                ruleset.enforce()
            kernel.invoke_syscall("bind", fd, address, len(address))

        with ThreadPoolExecutor(1, "nika-bind") as thread:
            thread.submit(bind_in_directory).result()
        status = os.lstat(entry.name, dir_fd=entry.directory_fd)
        self._bound_files.add((status.st_dev, status.st_ino))

    def _require_own_port(self, address: bytes) -> None:
        host, port = _parse_internet_address(address)
        if not (host.is_loopback or host.is_unspecified):
            self._denials.record_socket(SocketDenial.REMOTE_HOST)
            raise OSError(errno.ENETUNREACH, "the address is not on loopback")
        if (host, port) != (_PROXY_HOST, self._proxy_port):
            self._require_own_listeners(find_tcp_listeners(port), SocketDenial.FOREIGN_PORT, f"port {port} of {host}")

    def _pin_own_socket_file(self, call: Notification, path: str) -> str:
        """Return a path that stays bound to the socket file at `path`, on which this task listens."""
        fd, real_path = call.pin_file(kernel.AT_FDCWD, path, follow_symlinks=True)
        status = os.fstat(fd)
        file_inode = status.st_ino & FILE_INODE_MASK
        inodes = {listener.socket_inode for listener in list_unix_listeners() if listener.file_inode == file_inode}
        if (status.st_dev, status.st_ino) not in self._bound_files:
            inodes -= self._listener_inodes  # files on different devices can have the same inode number
        elif inodes & self._listener_inodes:
            inodes &= self._listener_inodes
        self._require_own_listeners(inodes, SocketDenial.FOREIGN_UNIX_SOCKET, real_path)
        return f"/proc/self/fd/{fd}"

    def _require_own_listeners(self, inodes: set[int], denial: SocketDenial, target: str) -> None:
        if inodes - self._listener_inodes:
            self._denials.record_socket(denial, target)
        elif inodes:
            return
        raise OSError(errno.ECONNREFUSED, "the task has no listener at the address")


def _get_socket_inode(call: Notification, fd: int) -> int:
    try:
        target = os.readlink(call.get_descriptor_link(fd))
    except FileNotFoundError:
        raise OSError(errno.EBADF, "the descriptor is not open") from None
    if not target.startswith("socket:["):
        raise OSError(errno.ENOTSOCK, "the descriptor is not a socket")
    return int(target.removeprefix("socket:[").removesuffix("]"))


def _read_address(call: Notification, address_pointer: int, size: int, family: int) -> bytes:
    """Return a copy of the `struct sockaddr` of the call, which must be of `family`."""
    if not 0 < to_c_int(size) <= _MAX_ADDRESS_BYTES:
        raise OSError(errno.EINVAL, "the address has an invalid size")
    address = call.read_memory(address_pointer, to_c_int(size))
    if not address.startswith(struct.pack("H", family)):
        raise OSError(errno.EAFNOSUPPORT, "the address is of another family than the socket")
    return address


def _parse_socket_path(address: bytes) -> str:
    """Return the path in a `struct sockaddr_un`, which is empty for the abstract namespace."""
    return os.fsdecode(address[2:].partition(b"\0")[0])


def _parse_internet_address(address: bytes) -> tuple[IPv4Address | IPv6Address, int]:
    """Return the host and port of a `struct sockaddr_in` or `sockaddr_in6`. Raises ValueError if it is truncated."""
    port = int.from_bytes(address[2:4])
    if address.startswith(struct.pack("H", socket.AF_INET)):
        return IPv4Address(address[4:8]), port
    host = IPv6Address(address[8:24])
    return host.ipv4_mapped or host, port
