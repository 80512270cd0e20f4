"""The engine's pool of worker processes.

A worker serves one call at a time, and is killed if that call is cancelled, so no other call fails. An idle worker
belongs to no event loop or thread.
"""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress

from msgspec import Struct

from nika.tools.workers import child

_MAX_IDLE_WORKERS = 4
_MAX_REUSABLE_BYTES = 8 << 20  # a worker never releases memory, so it is discarded after this much
_CHUNK_BYTES = 1 << 16


class WorkerSpec(Struct, frozen=True, kw_only=True):
    """How to start a worker process."""

    handler_path: str  # the module that defines `handle_request`
    memory_limit_bytes: int
    interpreter_flags: tuple[str, ...]  # for the interpreter
    environment: dict[str, str] | None = None  # by default, the engine's
    block_ms: int = 0  # how long to block for a reply before yielding to the event loop


class _Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self._block_ms = spec.block_ms
        self._socket, worker_socket = socket.socketpair()
        liveness_read_fd, self._liveness_write_fd = os.pipe()
        try:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    *spec.interpreter_flags,
                    child.__file__,
                    str(spec.memory_limit_bytes),
                    spec.handler_path,
                ],
                stdin=worker_socket.fileno(),
                stdout=liveness_read_fd,
                stderr=subprocess.DEVNULL,
                env=spec.environment,
                start_new_session=True,  # Ctrl-C is the engine's to handle
            )
        except OSError:
            self.close_descriptors()
            raise
        finally:
            worker_socket.close()
            os.close(liveness_read_fd)
        self._socket.setblocking(False)
        self._peer = child.SocketPoller(self._socket.fileno())
        _live_workers.add(self)

    @property
    def is_usable(self) -> bool:
        # An idle worker's socket is readable only at EOF.
        return self in _live_workers and not self._peer.poller.poll(0)

    def close_descriptors(self) -> None:
        self._socket.close()
        os.close(self._liveness_write_fd)

    def kill(self) -> None:
        if self in _live_workers:
            _live_workers.remove(self)
            self._process.kill()
            self.close_descriptors()
            self._process.wait()

    async def send_request(self, request: bytes) -> bytes:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(self._socket, child.LENGTH_PREFIX.pack(len(request)) + request)
        if self._block_ms:
            self._peer.spin_until_readable()
            self._peer.poller.poll(self._block_ms)
        reply, header_size, size = bytearray(), child.LENGTH_PREFIX.size, 0
        while len(reply) < header_size + size:
            if not (chunk := await loop.sock_recv(self._socket, _CHUNK_BYTES)):
                raise ConnectionResetError
            reply += chunk
            if len(reply) >= header_size:
                (size,) = child.LENGTH_PREFIX.unpack_from(reply)
        return bytes(reply[header_size:])


class WorkerPool:
    """Starts a worker whenever none is idle, so the caller must limit the number of concurrent requests."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._idle: list[_Worker] = []  # only appended to and popped, which are atomic

    async def send_request(self, request: bytes) -> bytes:
        """Return a worker's reply to `request`.

        Raises:
            ConnectionError: The worker died.
            OSError: No worker could start.
        """
        worker, is_reusable = self._acquire_worker(), False
        try:
            reply = await worker.send_request(request)
            is_reusable = len(self._idle) < _MAX_IDLE_WORKERS and len(request) + len(reply) < _MAX_REUSABLE_BYTES
            return reply
        finally:
            if is_reusable:
                self._idle.append(worker)
            else:
                worker.kill()

    def prestart_worker(self) -> None:
        """Start a worker unless one is idle, without waiting for it. A failure is left for the first request."""
        if not self._idle:
            with suppress(OSError):
                self._idle.append(_Worker(self._spec))

    def close(self) -> None:
        """Kill the idle workers."""
        while self._idle:
            self._idle.pop().kill()

    def _acquire_worker(self) -> _Worker:
        with suppress(IndexError):
            while not (worker := self._idle.pop()).is_usable:
                worker.kill()
            return worker
        return _Worker(self._spec)


_live_workers: set[_Worker] = set()


def _release_inherited_workers() -> None:
    """Close inherited descriptors after a fork, so that the child neither uses the workers nor keeps them alive."""
    while _live_workers:
        _live_workers.pop().close_descriptors()


os.register_at_fork(after_in_child=_release_inherited_workers)
