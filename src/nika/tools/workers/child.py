"""A worker process: `child.py MEMORY_BYTES FILE` passes each request to FILE's `handle_request(bytes) -> bytes`.

FILE's `initialize()`, if it has one, runs before the first request.

It imports nothing from the engine, so it can start without `site`. Standard input is a socket that carries requests and
replies, one at a time. Standard output is the read end of a pipe whose other end only the engine holds.
"""

import fcntl
import os
import resource
import select
import signal
import struct
import sys
from importlib.util import module_from_spec, spec_from_file_location
from time import monotonic

LENGTH_PREFIX = struct.Struct("<Q")  # before each request and each reply
_SPIN_SECONDS = 0.0008


class SocketPoller:
    """Polls the other end of the socket. Waking an idle core takes several times as long as a small call."""

    def __init__(self, descriptor: int) -> None:
        self.poller = select.poll()
        self.poller.register(descriptor, select.POLLIN)
        self._miss_count = self._skip_count = 0

    def spin_until_readable(self) -> None:
        """Busy-wait briefly for the next message. Each miss, as on a loaded machine, doubles the waits then skipped."""
        if self._skip_count or self.poller.poll(0):
            self._skip_count = max(self._skip_count - 1, 0)
            return
        deadline = monotonic() + _SPIN_SECONDS
        while not self.poller.poll(0):
            if monotonic() > deadline:
                self._skip_count, self._miss_count = (1 << self._miss_count) - 1, min(self._miss_count + 1, 8)
                return
        self._miss_count = max(self._miss_count - 1, 0)


def _exit_with_engine() -> None:
    """Request SIGIO when the pipe's last writer closes. It terminates the process even inside C code."""
    if sys.platform == "linux":
        signal.signal(signal.SIGIO, signal.SIG_DFL)
    else:  # the default action is to ignore it, and a Python handler would wait for the C code
        import ctypes

        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGIO, libc._exit)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    fcntl.fcntl(1, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(1, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    try:
        os.read(1, 1)
    except BlockingIOError:
        return
    sys.exit()  # the engine exited before the signal was armed


def _set_resource_limits(memory_bytes: int) -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
    limit = memory_bytes if hard_limit == resource.RLIM_INFINITY else min(memory_bytes, hard_limit)
    if sys.platform != "darwin":  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a C library aborts when memory runs out


def _serve_requests(handler_path: str) -> None:
    spec = spec_from_file_location("worker", handler_path)
    assert spec and spec.loader
    spec.loader.exec_module(handler_module := module_from_spec(spec))
    if initialize := getattr(handler_module, "initialize", None):
        initialize()
    engine = SocketPoller(0)
    with open(0, "rb") as requests, open(0, "wb", closefd=False) as replies:
        while header := requests.read(LENGTH_PREFIX.size):
            reply = handler_module.handle_request(requests.read(*LENGTH_PREFIX.unpack(header)))
            replies.write(LENGTH_PREFIX.pack(len(reply)) + reply)
            replies.flush()
            engine.spin_until_readable()


if __name__ == "__main__":
    sys.stdout = sys.stderr
    _exit_with_engine()
    _set_resource_limits(int(sys.argv[1]))
    _serve_requests(sys.argv[2])
