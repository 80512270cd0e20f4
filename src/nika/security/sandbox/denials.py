"""The accesses that a sandbox denied to one process, from which the advice for its failure is built."""

from enum import Enum, auto

from nika.language.permits import Access

_MAX_RECORDED_PATHS = 200


class SocketDenial(Enum):
    """The kind of a denied socket operation."""

    REMOTE_HOST = auto()
    FOREIGN_PORT = auto()  # a loopback port on which another task or program listens
    FOREIGN_UNIX_SOCKET = auto()
    UNWRITABLE_PATH = auto()  # for a new Unix socket
    DATAGRAM = auto()  # which includes a DNS query
    ANY_UNIX_SOCKET = auto()  # by a backend that cannot distinguish between them
    ANY_LISTENER = auto()


class DenialLog:
    """Denied paths and sockets. A program attempts many accesses that it does not need, so few of them matter."""

    def __init__(self) -> None:
        self.paths: dict[Access, dict[str, bool]] = {"read": {}, "write": {}}  # by path: whether it is a directory
        self.sockets: dict[SocketDenial, str] = {}  # the latest address of each kind

    def record_path(self, access: Access, path: str, *, is_directory: bool) -> None:
        """Record that `access` to the real path `path` was denied."""
        if len(self.paths[access]) < _MAX_RECORDED_PATHS and "__pycache__" not in path:
            self.paths[access][path] = is_directory

    def record_socket(self, denial: SocketDenial, address: str = "") -> None:
        """Record that a socket operation was denied."""
        self.sockets[denial] = address
