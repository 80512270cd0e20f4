"""A short workflow that checks, before a run starts, that its task queue has a worker which can serve it."""

import asyncio
import os
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from nika.application.preparation import resolve_secrets
from nika.errors import NikaError, UsageError
from nika.temporal.cluster import RPC_TIMEOUT, Cluster
from nika.temporal.heartbeats import UNLIMITED_TIMEOUT
from nika.temporal.messages import PROBE_WORKFLOW_TYPE, RunLocator, get_workflow_id
from nika.temporal.snapshot import load_snapshot

_PROBE_TIMEOUT = timedelta(seconds=15)


@activity.defn(name="nika.inspect")
async def find_worker_error(locator: RunLocator) -> dict[str, Any] | None:
    """Return the record of the error that keeps this worker from serving the run, if there is one."""
    try:
        snapshot = load_snapshot(locator)
    except NikaError as error:
        return error.to_record()
    try:
        resolve_secrets(snapshot.workflow, snapshot.project)
    except NikaError as error:
        return UsageError(error.code, f"on the worker on {os.uname().nodename}, {error.message}").to_record()
    return None


@workflow.defn(name=PROBE_WORKFLOW_TYPE)
class ProbeWorkflow:
    @workflow.run
    async def run(self, locator: RunLocator) -> dict[str, Any] | None:
        return await workflow.execute_local_activity(
            find_worker_error, locator, start_to_close_timeout=UNLIMITED_TIMEOUT
        )


async def probe_workers(client: Client, cluster: Cluster, locator: RunLocator) -> None:
    """Raise UsageError unless a worker of `cluster` can serve the run at `locator`."""
    try:
        async with asyncio.timeout((_PROBE_TIMEOUT + 2 * RPC_TIMEOUT).total_seconds()):
            worker_error = await client.execute_workflow(
                PROBE_WORKFLOW_TYPE,
                locator,
                id=f"{get_workflow_id(locator.run_id)}-probe",
                task_queue=cluster.task_queue,
                execution_timeout=_PROBE_TIMEOUT,
                task_timeout=_PROBE_TIMEOUT / 3,
                rpc_timeout=_PROBE_TIMEOUT + RPC_TIMEOUT,
            )
    except RPCError as error:
        raise cluster.build_connection_error(error) from None
    except TimeoutError:
        raise cluster.build_connection_error(RuntimeError("it stopped answering")) from None
    except WorkflowFailureError:
        raise cluster.build_no_worker_error() from None
    if worker_error:
        raise UsageError(worker_error["code"], worker_error["message"])
