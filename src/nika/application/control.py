"""Sends directives to a live run from another process.

A request is a line appended to `.nika/control/RUN`. Only the owner can enter that directory, and no permit or sandboxed
process reaches it. The run's reply is the `RunControlled` event in its trace.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec
from msgspec import Struct

from nika.errors import UsageError
from nika.trace.codec.lines import decode_line
from nika.trace.events import RunControlled
from nika.trace.store import REMOTE_MARKER_SUFFIX, TraceStore, get_run_id, is_live

POLL_INTERVAL_SECONDS = 0.05
_CLUSTER_TIMEOUT_SECONDS = 15  # for a worker to accept a request; a failover takes less


class ControlRequest(Struct, frozen=True):
    """One line of a control queue. `task` is an address, and `request` an ID that the reply repeats."""

    directive: str
    task: str | None
    by: str
    request: str


def get_login_name() -> str:
    """Return the name of the user who runs this process."""
    from getpass import getuser

    try:
        return getuser()
    except KeyError, OSError:  # a container's user may have no name
        return f"user {os.getuid()}"


class ControlQueue:
    """The file through which one run receives its directives."""

    def __init__(self, store: TraceStore, run_id: str) -> None:
        self._store = store
        self._path = f"{store.state_directory}/control/{run_id}"
        self._offset = 0

    def append_request(self, request: ControlRequest) -> None:
        with self._open_for_append() as file:
            file.write(msgspec.json.encode(request) + b"\n")

    def read_requests(self) -> Iterator[ControlRequest]:
        """Yield the requests that arrived since the previous call. Malformed lines are skipped."""
        lines = []
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        for line in lines:
            self._offset += len(line)
            with suppress(msgspec.MsgspecError):
                yield msgspec.json.decode(line, type=ControlRequest)

    def record_heartbeat(self) -> None:
        """Mark the run as alive now. After a crash, the last heartbeat bounds what its processes can have written."""
        with suppress(OSError), self._open_for_append() as file:
            os.utime(file.fileno())

    def get_last_heartbeat_ns(self) -> int:
        """Return the time of the last heartbeat, or 0 if there was none."""
        try:
            return os.stat(self._path).st_mtime_ns
        except OSError:
            return 0

    def close(self) -> None:
        """Remove the file, if there is one."""
        with suppress(OSError):
            os.unlink(self._path)

    def _open_for_append(self) -> BinaryIO:
        self._store.ensure_directory("control")
        return open(self._path, "ab")


def send_control_request(store: TraceStore, trace: str, directive: str, task: str | None, by: str) -> None:
    """Send a directive to the run whose trace is at the path `trace`, and block until the run has accepted it.

    Raises:
        UsageError: The run denies the directive, is not live, belongs to another project, or has no worker.
    """
    run_id = get_run_id(trace)
    if os.path.realpath(trace) != os.path.realpath(store.get_trace_path(run_id)):
        message = f"run {run_id} belongs to another directory. Control it from where it was started."
        raise UsageError("NIKA-USAGE-001", message)
    if is_live(trace):
        queue, request = ControlQueue(store, run_id), ControlRequest(directive, task, by, os.urandom(8).hex())
        with open(trace, "rb") as file:
            file.seek(0, os.SEEK_END)
            queue.append_request(request)
            reply = _wait_for_reply(file, trace, request.request)
        if reply is None:
            queue.close()
        elif reason := reply.denial_reason:
            raise UsageError("NIKA-FENCE-004", reason if reason.endswith("?") else f"{reason}.")
        else:
            return
    raise UsageError("NIKA-USAGE-001", f"run {run_id} is not running. See `nika trace ls`.")


def _wait_for_reply(file: BinaryIO, trace: str, request_id: str) -> RunControlled | None:
    """Follow `file`, the open trace, until the reply to `request_id`. Return None if the run ends without one."""
    from nika.trace.codec.decoding import decode_event

    deadline = time.monotonic() + _CLUSTER_TIMEOUT_SECONDS
    line, is_running = b"", True
    while True:
        line += file.readline()
        if line.endswith(b"\n"):
            if request_id.encode() in line:
                event = decode_event(decode_line(line).to_frame(line, lambda name: b"null"))
                if isinstance(event, RunControlled):
                    return event
            line = b""
        elif not is_running:
            return None
        elif time.monotonic() > deadline and os.path.exists(trace + REMOTE_MARKER_SUFFIX):
            raise UsageError(
                "NIKA-TEMPORAL-002",
                f"run {get_run_id(trace)} is on a Temporal cluster, and no worker has taken this yet. It takes effect "
                "once the server and a worker are up.",
            )
        else:
            time.sleep(POLL_INTERVAL_SECONDS / 2)
            is_running = is_live(trace)
