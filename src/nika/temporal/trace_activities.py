"""The activities that write a run's trace and forward the directives of `nika control`."""

import asyncio
import logging
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from nika.application.alerts import read_run_alert, send_alert
from nika.application.control import POLL_INTERVAL_SECONDS, ControlQueue
from nika.errors import NikaError
from nika.temporal.cluster import RPC_TIMEOUT, has_closed
from nika.temporal.heartbeats import await_with_heartbeats
from nika.temporal.messages import (
    WRITE_ACTIVITY_TYPE,
    DirectiveReceived,
    RunLocator,
    WriteActivityInput,
    get_workflow_id,
)
from nika.temporal.payloads import PayloadStore
from nika.temporal.snapshot import load_snapshot


@activity.defn(name=WRITE_ACTIVITY_TYPE)
async def write_trace_lines(request: WriteActivityInput) -> None:
    """Write lines at their offset. It is idempotent, so even a worker that counts as lost may repeat it."""
    await await_with_heartbeats(asyncio.to_thread(_write_lines, request))
    if request.is_final:
        await await_with_heartbeats(_send_run_alert(request.locator))


async def _send_run_alert(locator: RunLocator) -> None:
    """The process that started the run may be gone, so the worker reports its end too. The queue keeps one alert."""
    try:
        snapshot = await asyncio.to_thread(load_snapshot, locator)
        if snapshot.project.alerts and not snapshot.is_attended:
            trace_path = PayloadStore(locator.project_root, locator.run_id).trace_path
            await send_alert(snapshot.project, await asyncio.to_thread(read_run_alert, locator.run_id, trace_path))
    except NikaError as error:
        logging.getLogger("nika").warning("run %s: %s", locator.run_id, error)


def _write_lines(request: WriteActivityInput) -> None:
    payloads = PayloadStore(request.locator.project_root, request.locator.run_id)
    lines = payloads.load_bytes(request.lines)
    try:
        file = open(payloads.trace_path, "r+b")  # noqa: SIM115
    except OSError as error:
        raise payloads.build_access_error(error) from None
    with file:
        file.seek(request.offset - request.previous_line.length)
        previous_line, existing_data = file.read(request.previous_line.length), file.read(len(lines))
        if sha256(previous_line[:-1]).hexdigest() != request.previous_line.sha256 or not lines.startswith(
            existing_data
        ):
            raise _build_abandoned_error("its trace differs: the file was edited, or the workers' secrets differ")
        if existing_data != lines and not os.path.exists(payloads.marker_path):
            raise _build_abandoned_error(f"{payloads.marker_path} was removed")
        file.seek(request.offset)
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())
    if request.is_final:
        ControlQueue(payloads.trace_store, request.locator.run_id).close()
        Path(payloads.marker_path).unlink(missing_ok=True)


def _build_abandoned_error(cause: str) -> ApplicationError:
    return ApplicationError(f"the cluster abandoned the run, because {cause}.", non_retryable=True)


@activity.defn(name="nika.control")
async def forward_directives(locator: RunLocator) -> None:
    """Send each directive in the run's control queue to its workflow, and delete the run's files once that closes."""
    await await_with_heartbeats(_poll_control_queue(locator))


async def _poll_control_queue(locator: RunLocator) -> None:
    payloads = PayloadStore(locator.project_root, locator.run_id)
    control_queue = ControlQueue(payloads.trace_store, locator.run_id)
    workflow = activity.client().get_workflow_handle(get_workflow_id(locator.run_id))
    try:
        os.stat(payloads.trace_path)
    except OSError as error:
        raise payloads.build_access_error(error) from None
    try:
        while True:
            for directive in control_queue.read_requests():
                await workflow.execute_update("control", DirectiveReceived(directive))
            await asyncio.sleep(2 * POLL_INTERVAL_SECONDS)
    finally:  # the end of an execution cancels this activity
        with suppress(RPCError):
            if has_closed(await workflow.describe(rpc_timeout=RPC_TIMEOUT)):
                payloads.remove_files()
