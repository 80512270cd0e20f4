"""Keys that make a request to start a run safe to repeat, across restarts and between servers.

Each key is a file in `.nika/keys/`, locked while its request is served. It holds `FINGERPRINT RUN_ID`, followed by
` pending` from before the run's trace is created until the run has started. A pending key counts only if that trace
exists, so a crash leaves either a key that names its run, or no run. A confirmed key counts even after `trace rm`.
"""

import asyncio
import fcntl
import os
from collections.abc import Awaitable, Callable
from hashlib import sha256

from msgspec import Struct

from nika.application.launcher import StartHook
from nika.application.preparation import PreparedRun
from nika.errors import UsageError
from nika.language.values import to_sorted_json
from nika.storage.layout import sync_directory
from nika.trace.store import TraceStore

MAX_KEY_LENGTH = 255
_MAX_RECORD_BYTES = 512
_LOCK_RETRY_SECONDS = 0.02
_PENDING_SUFFIX = " pending"

type RunStarter = Callable[[StartHook | None], Awaitable[str]]  # starts a run with the given hook, and returns its ID


class Submission(Struct, frozen=True):
    """The run that serves a request. `is_new` is false if an earlier request with the same key started it."""

    run_id: str
    is_new: bool


async def start_once(store: TraceStore, key: str, request_body: object, start_run: RunStarter) -> Submission:
    """Call `start_run` unless `key` has already started a run.

    Raises:
        UsageError: `key` is empty or too long, or was used with a different `request_body`.
    """
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise UsageError("NIKA-WEB-003", f"an Idempotency-Key must have from 1 to {MAX_KEY_LENGTH} characters.")
    fingerprint = sha256(to_sorted_json(request_body)).hexdigest()
    directory = store.ensure_directory("keys")
    descriptor = os.open(f"{directory}/{sha256(key.encode()).hexdigest()}", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        await _acquire_lock(descriptor)
        recorded_fingerprint, run_id = _read_record(descriptor, store)
        if run_id and recorded_fingerprint != fingerprint:
            raise UsageError("NIKA-WEB-004", f"this Idempotency-Key started run {run_id} for a different request.")
        if run_id:
            return Submission(run_id, is_new=False)

        async def record_pending_run(prepared: PreparedRun) -> None:
            record = f"{fingerprint} {prepared.spec.id}{_PENDING_SUFFIX}"
            await asyncio.to_thread(_write_record, descriptor, directory, record)

        run_id = await start_run(record_pending_run)
        # This needs no fsync: if it is lost, the pending record and the trace still name the run.
        os.ftruncate(descriptor, len(f"{fingerprint} {run_id}"))
        return Submission(run_id, is_new=True)
    finally:
        os.close(descriptor)


def _read_record(descriptor: int, store: TraceStore) -> tuple[str, str]:
    """Return the request fingerprint and the run ID. The ID is empty if the key has started no run."""
    record = os.pread(descriptor, _MAX_RECORD_BYTES, 0).decode(errors="replace")
    fingerprint, _, run_id = record.removesuffix(_PENDING_SUFFIX).partition(" ")
    if record.endswith(_PENDING_SUFFIX) and not os.path.exists(store.get_trace_path(run_id)):
        return fingerprint, ""
    return fingerprint, run_id


def _write_record(descriptor: int, directory: str, record: str) -> None:
    os.ftruncate(descriptor, 0)
    os.pwrite(descriptor, record.encode(), 0)
    os.fsync(descriptor)
    sync_directory(directory)


async def _acquire_lock(descriptor: int) -> None:
    """Poll instead of blocking a worker thread, because the lock's holder needs one to finish."""
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(_LOCK_RETRY_SECONDS)
