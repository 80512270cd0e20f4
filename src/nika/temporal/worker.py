"""A worker process. It has three event loops, so that no slow piece of work makes it look lost.

The caller's loop executes effects. A second loop runs the activities, and a third runs the workflows.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import FixedSizeSlotSupplier, UnsandboxedWorkflowRunner, Worker, WorkerTuner

from nika.temporal.cluster import RPC_TIMEOUT, Cluster
from nika.temporal.effect_activities import ComputeActivities, EffectActivities
from nika.temporal.effect_slots import EffectSlots
from nika.temporal.executor_cache import ExecutorCache
from nika.temporal.heartbeats import HEARTBEAT_INTERVAL
from nika.temporal.machine_cache import close_cached_machines
from nika.temporal.messages import get_trace_queue
from nika.temporal.probe import ProbeWorkflow, find_worker_error
from nika.temporal.trace_activities import forward_directives, write_trace_lines
from nika.temporal.workflow import RunWorkflow

SHUTDOWN_TIMEOUT = timedelta(seconds=30)  # for effects in flight, once the worker is told to stop
_MAX_TRACE_ACTIVITIES = 2000


async def run_worker(cluster: Cluster, concurrency: int, stop: threading.Event, on_ready: Callable[[], None]) -> None:
    """Serve the task queue of `cluster` until `stop` is set.

    Args:
        concurrency: The maximum number of effects that this worker executes at once.
        on_ready: Called once the server has accepted the connection.

    Raises:
        UsageError: The server cannot be reached, or refuses the worker.
    """
    client = await cluster.connect()
    try:
        request = DescribeNamespaceRequest(namespace=cluster.namespace)
        await client.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
    except RPCError as error:
        raise cluster.build_connection_error(error) from None
    executors = ExecutorCache()
    eviction = asyncio.ensure_future(executors.evict_executors())
    threads = asyncio.gather(
        asyncio.to_thread(asyncio.run, _serve_activities(client, cluster.task_queue, executors, concurrency, stop)),
        asyncio.to_thread(asyncio.run, _serve_workflows(client, cluster.task_queue, executors, stop)),
    )
    on_ready()
    try:
        await threads
        close_cached_machines()
    except (RuntimeError, RPCError) as error:
        raise cluster.build_connection_error(error) from None
    finally:
        stop.set()
        eviction.cancel()
        await asyncio.wait([eviction])


async def _serve_activities(
    client: Client, task_queue: str, executors: ExecutorCache, concurrency: int, stop: threading.Event
) -> None:
    slots, unused_slots = EffectSlots(concurrency), FixedSizeSlotSupplier(2)
    effects = EffectActivities(executors, slots)
    effect_worker = Worker(
        client,
        task_queue=task_queue,
        activities=[effects.execute_effects],
        tuner=WorkerTuner.create_composite(
            activity_supplier=slots,
            workflow_supplier=unused_slots,
            local_activity_supplier=unused_slots,
            nexus_supplier=unused_slots,
        ),
        graceful_shutdown_timeout=SHUTDOWN_TIMEOUT,
        max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL / 2,
    )
    trace_worker = Worker(
        client,
        task_queue=get_trace_queue(task_queue),
        activities=[write_trace_lines, forward_directives],
        max_concurrent_activities=_MAX_TRACE_ACTIVITIES,
        max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL / 2,
    )
    await _run_sdk_workers([effect_worker, trace_worker], stop, effects)


async def _serve_workflows(client: Client, task_queue: str, executors: ExecutorCache, stop: threading.Event) -> None:
    worker = Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow, ProbeWorkflow],
        activities=[ComputeActivities(executors).compute_batch, find_worker_error],
        no_remote_activities=True,
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=4),
        debug_mode=True,  # lifts the two-second limit on a step, which one large value would exceed at every attempt
    )
    await _run_sdk_workers([worker], stop)


async def _run_sdk_workers(
    workers: list[Worker], stop: threading.Event, effects_to_drain: EffectActivities | None = None
) -> None:
    """Run `workers` until `stop` is set or one of them fails, which sets `stop`."""
    running = asyncio.gather(*(worker.run() for worker in workers))
    running.add_done_callback(lambda _: stop.set())
    await asyncio.to_thread(stop.wait)
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT.total_seconds()
    if not running.done():
        await asyncio.gather(*(worker.shutdown() for worker in workers))
    if effects_to_drain:
        await effects_to_drain.drain_effects(deadline - time.monotonic())
    await running
