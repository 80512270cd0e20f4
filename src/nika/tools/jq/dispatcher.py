"""Dispatches jq calls to this process's workers, which are kept for later runs.

The calls of one event loop run one at a time, so that a fan-out needs a single worker. A slow call loses its exclusive
slot, and the next call gets another worker. Waking a worker costs several times as much as a small call, so small calls
that are ready together are sent as one batch. jq has no side effects, so if a batch fails or is slow, each call is
repeated on its own.
"""

import asyncio
import atexit
import os
import threading
from contextlib import suppress
from importlib.util import find_spec
from time import monotonic

from nika.tools.jq import worker
from nika.tools.workers.pool import WorkerPool, WorkerSpec

MAX_CONCURRENT_CALLS = 16  # in each event loop
_BLOCK_MS = 1  # most replies take microseconds, which is less than one iteration of the event loop
_SLOT_TIMEOUT_SECONDS = 0.25
_MAX_BATCHED_REQUEST_BYTES = 1 << 14
_MAX_BATCH_SIZE = 64


def _build_worker_spec() -> WorkerSpec:
    library = find_spec("jq")
    assert library and library.origin
    environment = {"HOME": os.devnull, "TZ": "UTC"}  # libjq would load ~/.jq
    environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    environment["PYTHONPATH"] = os.path.dirname(library.origin)
    return WorkerSpec(
        handler_path=worker.__file__,
        memory_limit_bytes=worker.MEMORY_LIMIT_BYTES,
        interpreter_flags=("-P", "-S"),
        environment=environment,
        block_ms=_BLOCK_MS,
    )


class _Dispatcher:
    """The dispatcher of one event loop. After a fast call, the next one skips the queue, which would be slower."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._queue_lock = asyncio.Lock()
        self._slot_released = asyncio.Event()
        self._slot_holder: object = None
        self._active_count = 0
        self._last_call_was_fast = False
        self._has_timer = False
        self._batch: list[tuple[bytes, asyncio.Future[bytes | None]]] | None = None  # None unless a batch is open

    async def send_request(self, request: bytes) -> bytes:
        reply = None
        if self._last_call_was_fast and len(request) < _MAX_BATCHED_REQUEST_BYTES:
            if self._batch is None:
                reply = await self._send_batch(request)
            elif len(self._batch) < _MAX_BATCH_SIZE:
                self._batch.append((request, reply_future := self.loop.create_future()))
                reply = await reply_future
        return reply or await self._send_in_slot(request)

    async def _send_batch(self, request: bytes) -> bytes | None:
        """Send `request` in a batch with the calls that are ready now. None means that it must be sent on its own."""
        queued_requests = self._batch = []
        replies: list[bytes] = []
        try:
            try:
                await asyncio.sleep(0)
            finally:
                self._batch = None
            if queued_requests:
                requests = [request, *(queued_request for queued_request, _ in queued_requests)]
                with suppress(OSError):  # includes TimeoutError
                    async with asyncio.timeout(_SLOT_TIMEOUT_SECONDS):
                        replies = (await self._send_in_slot(b"\0".join(requests), len(requests))).split(b"\0")
        finally:
            for index, (_, reply_future) in enumerate(queued_requests, 1):
                if not reply_future.done():
                    reply_future.set_result(replies[index] if replies else None)
        return replies[0] if replies else None

    async def _send_in_slot(self, request: bytes, call_count: int = 1) -> bytes:
        if not (self._last_call_was_fast and self._is_slot_free()):
            async with self._queue_lock:
                while not self._is_slot_free():
                    self._slot_released.clear()
                    await self._slot_released.wait()
        self._slot_holder = token = object()
        self._active_count += 1
        if not self._has_timer:  # one shared timer: a timer per call would cost as much as a small call
            self._check_slot_timeout(None)
        start = monotonic()
        try:
            return await _pool.send_request(request)
        finally:
            self._last_call_was_fast = monotonic() - start < call_count * _BLOCK_MS / 1000
            self._active_count -= 1
            self._release_slot(token)

    def _is_slot_free(self) -> bool:
        return self._slot_holder is None and self._active_count < MAX_CONCURRENT_CALLS

    def _release_slot(self, token: object) -> None:
        if self._slot_holder is token:
            self._slot_holder = None
        self._slot_released.set()

    def _check_slot_timeout(self, previous_holder: object) -> None:
        """Release the slot if `previous_holder`, which had it at the last check, still has it."""
        self._release_slot(previous_holder)
        self._has_timer = self._slot_holder is not None
        if self._has_timer:
            self.loop.call_later(_SLOT_TIMEOUT_SECONDS, self._check_slot_timeout, self._slot_holder)


_pool = WorkerPool(_build_worker_spec())
atexit.register(_pool.close)
_thread_state = threading.local()
prestart_worker = _pool.prestart_worker


async def run_in_worker(source: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Run the jq `source` on the JSON `data`, and return the worker's status byte and text.

    Raises:
        ConnectionError: The worker died.
        OSError: No worker could start.
    """
    loop = asyncio.get_running_loop()
    dispatcher: _Dispatcher | None = getattr(_thread_state, "dispatcher", None)
    if dispatcher is None or dispatcher.loop is not loop:
        dispatcher = _thread_state.dispatcher = _Dispatcher(loop)
    reply = await dispatcher.send_request(b"\0".join((source, data)))
    return reply[:1], reply[1:]
