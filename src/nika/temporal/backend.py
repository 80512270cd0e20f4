"""The backend that executes runs on a Temporal cluster. This process starts a run, and then only reads its trace."""

import asyncio
import os
import shlex
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace
from temporalio.client import Client
from temporalio.service import RPCError

from nika.application.backend import RunCallbacks, RunHandle, RunRequest
from nika.application.preparation import PreparedRun
from nika.application.trace_opening import open_trace
from nika.errors import UsageError
from nika.language.model import Secret
from nika.security.secrets import read_secret
from nika.storage.atomic import write_atomically
from nika.temporal.cluster import RPC_TIMEOUT, Cluster
from nika.temporal.messages import RUN_WORKFLOW_TYPE, RunLocator, WorkflowInput, get_workflow_id
from nika.temporal.payloads import PayloadStore
from nika.temporal.probe import probe_workers
from nika.temporal.run_handle import TemporalRunHandle
from nika.temporal.snapshot import RunSnapshot, load_snapshot, save_snapshot
from nika.temporal.state_machine import RunStateMachine
from nika.trace.file import TraceFile
from nika.trace.status import RunStatus
from nika.trace.store import TraceStore, get_run_id


class TemporalBackend:
    """Implements `RunBackend` on `cluster`. Its runs share one connection."""

    is_remote = True

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client: Client | None = None

    def resolve_secret(self, name: str, secret: Secret, root: str) -> str:
        """Return the secret if it is set here, so that it is redacted in the inputs. Only the workers need it."""
        try:
            return read_secret(name, secret, root)
        except UsageError:
            return f"<{os.urandom(16).hex()}>"

    async def start_run(self, prepared: PreparedRun, request: RunRequest, callbacks: RunCallbacks) -> RunHandle:
        if request.options.get("tools"):
            raise UsageError("NIKA-USAGE-001", "`tools` cannot be used with `temporal`: a worker cannot call them.")
        cluster, client = self._cluster, await self._get_client()
        payloads = PayloadStore(prepared.project.root, prepared.spec.id)
        await asyncio.to_thread(payloads.trace_store.remove_abandoned_traces)  # of commands killed during the probe
        locator: RunLocator

        async def write_opening(file: TraceFile) -> None:
            nonlocal locator
            payloads.create_directory()
            locator = save_snapshot(_build_snapshot(prepared, callbacks), payloads)
            await probe_workers(client, cluster, locator)
            machine = RunStateMachine(load_snapshot(locator), prepared.secrets)
            machine.close()
            file.write(machine.opening_lines)
            write_atomically(payloads.marker_path, msgspec.json.encode(cluster), mode=0o600)

        handle = TemporalRunHandle(client, cluster, payloads, prepared.spec.user_name, callbacks)
        async with open_trace(prepared, write_opening) as file:
            await file.sync()
            try:
                await self._start_workflow(client, locator)
            except RPCError as error:  # the server may have started it nevertheless
                raise handle.add_attach_advice(cluster.build_connection_error(error)) from None
        return handle

    async def attach_run(self, store: TraceStore, trace: str, by: str, callbacks: RunCallbacks) -> RunHandle:
        run_id = get_run_id(trace)
        payloads = PayloadStore(store.root, run_id)
        if os.path.realpath(trace) != os.path.realpath(payloads.trace_path):
            raise UsageError(
                "NIKA-USAGE-001", f"run {run_id} belongs to another directory. Attach from where it was started."
            )
        cluster = self._cluster
        try:
            run_cluster = msgspec.json.decode(Path(payloads.marker_path).read_bytes(), type=Cluster)
        except FileNotFoundError:  # a run that has ended can still be attached to
            if store.read_summary(run_id).state in (RunStatus.RUNNING, RunStatus.INTERRUPTED):
                message = f"run {run_id} is not on a cluster. See `nika trace show {run_id}`."
                raise UsageError("NIKA-USAGE-001", message) from None
        else:
            if (run_cluster.address, run_cluster.namespace) != (cluster.address, cluster.namespace):
                flags = shlex.join(run_cluster.format_flags())
                raise UsageError("NIKA-USAGE-001", f"run {run_id} is on another cluster. Give: {flags}")
            cluster = replace(cluster, task_queue=run_cluster.task_queue)
        return TemporalRunHandle(await self._get_client(), cluster, payloads, by, callbacks)

    async def _get_client(self) -> Client:
        self._client = self._client or await self._cluster.connect()
        return self._client

    async def _start_workflow(self, client: Client, locator: RunLocator) -> None:
        await client.start_workflow(
            RUN_WORKFLOW_TYPE,
            WorkflowInput(locator),
            id=get_workflow_id(locator.run_id),
            task_queue=self._cluster.task_queue,
            rpc_timeout=RPC_TIMEOUT,
        )


def _build_snapshot(prepared: PreparedRun, callbacks: RunCallbacks) -> RunSnapshot:
    return RunSnapshot(
        workflow=prepared.workflow,
        project=prepared.project,
        spec=prepared.spec,
        started_ns=time.time_ns(),
        random_seed=int.from_bytes(os.urandom(8)),
        is_attended=callbacks.question_handler is not None,
    )
