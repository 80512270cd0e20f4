"""Lists the listening sockets of the network namespace, through the kernel's `sock_diag` interface."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_DUMP_REQUEST_FLAGS = 0x301  # NLM_F_REQUEST | NLM_F_DUMP
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_LISTEN_STATE_MASK = 1 << 10
_SHOW_NAME_AND_FILE = 0b11
_NAME_ATTRIBUTE, _FILE_ATTRIBUTE = 0, 1
_MESSAGE_HEADER = struct.Struct("IHHII")  # struct nlmsghdr
_ATTRIBUTE_HEADER = struct.Struct("HH")  # struct nlattr
_TCP_REQUEST = struct.Struct("BB2xI48x")  # struct inet_diag_req_v2
_TCP_REPLY = struct.Struct("4x2s62xI")  # struct inet_diag_msg: the port and the inode number
_UNIX_REQUEST = struct.Struct("B3xI4xI8x")  # struct unix_diag_req
_UNIX_REPLY = struct.Struct("4xI8x")  # struct unix_diag_msg: the inode number
_RECEIVE_BYTES = 2**16

FILE_INODE_MASK = 0xFFFFFFFF  # `sock_diag` reports only these bits of a socket file's inode number


class UnixListener(NamedTuple):
    """A listening Unix socket."""

    socket_inode: int
    name: bytes  # starts with NUL in the abstract namespace
    file_inode: int | None


def find_tcp_listeners(port: int) -> set[int]:
    """Return the inode numbers of the sockets that listen on `port`, at any IPv4 or IPv6 address."""
    requests = [
        _TCP_REQUEST.pack(family, socket.IPPROTO_TCP, _LISTEN_STATE_MASK)
        for family in (socket.AF_INET, socket.AF_INET6)
    ]
    replies = (_TCP_REPLY.unpack_from(reply) for request in requests for reply in _iter_replies(request))
    return {inode for listener_port, inode in replies if int.from_bytes(listener_port) == port}


def list_unix_listeners() -> list[UnixListener]:
    """Return every listening Unix socket."""
    listeners = []
    for reply in _iter_replies(_UNIX_REQUEST.pack(socket.AF_UNIX, _LISTEN_STATE_MASK, _SHOW_NAME_AND_FILE)):
        attributes = dict(_iter_records(reply[_UNIX_REPLY.size :], _ATTRIBUTE_HEADER))
        file_inode = struct.unpack_from("I", attributes[_FILE_ATTRIBUTE])[0] if _FILE_ATTRIBUTE in attributes else None
        (socket_inode,) = _UNIX_REPLY.unpack_from(reply)
        listeners.append(UnixListener(socket_inode, attributes.get(_NAME_ATTRIBUTE, b""), file_inode))
    return listeners


def _iter_replies(request: bytes) -> Iterator[bytes]:
    header = _MESSAGE_HEADER.pack(_MESSAGE_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST_FLAGS, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        while True:
            for message_type, payload in _iter_records(kernel.recv(_RECEIVE_BYTES), _MESSAGE_HEADER):
                if message_type not in (_NLMSG_DONE, _NLMSG_ERROR):
                    yield payload
                elif error_number := -struct.unpack_from("i", payload)[0]:
                    raise OSError(error_number, os.strerror(error_number))
                else:
                    return


def _iter_records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Yield the type and payload of each netlink message or attribute. Both start with their size and type."""
    offset = 0
    while offset < len(data):
        size, record_type, *_ = header.unpack_from(data, offset)
        yield record_type, data[offset + header.size : offset + size]
        offset += size + -size % 4
