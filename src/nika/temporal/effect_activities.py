"""The activities that execute a run's effects."""

import asyncio

import msgspec
from temporalio import activity

from nika.temporal.effect_batch import EffectBatch
from nika.temporal.effect_slots import EffectSlots
from nika.temporal.executor_cache import ExecutorCache
from nika.temporal.heartbeats import await_with_heartbeats
from nika.temporal.messages import (
    EFFECT_ACTIVITY_TYPE,
    ComputeActivityInput,
    EffectActivityInput,
    EffectReport,
    PayloadRef,
)
from nika.temporal.payloads import PayloadStore

_BATCH_TIMEOUT_SECONDS = 2.0  # a batch blocks its whole run, so a slower pure effect becomes an ordinary activity


class EffectActivities:
    """Executes effects in `slots`. It belongs to the event loop of `slots`."""

    def __init__(self, executors: ExecutorCache, slots: EffectSlots) -> None:
        self._executors, self._slots = executors, slots
        self._executions: set[asyncio.Future[EffectReport]] = set()

    @activity.defn(name=EFFECT_ACTIVITY_TYPE)
    async def execute_effects(self, request: EffectActivityInput) -> EffectReport:
        """Return the results that no signal has reported."""
        execution = asyncio.ensure_future(EffectBatch(request, self._executors, self._slots).execute())
        self._executions.add(execution)
        execution.add_done_callback(self._executions.discard)
        try:
            with self._slots.track_activity():
                return await await_with_heartbeats(asyncio.shield(execution))
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            is_abandoned = details and (details.not_found or details.timed_out)  # the next activity takes the result
            if not is_abandoned:
                execution.cancel()
                await await_with_heartbeats(asyncio.wait([execution]))
            raise

    async def drain_effects(self, timeout_seconds: float) -> None:
        """Wait for the effects that outlived their activities, and cancel those that exceed `timeout_seconds`."""
        if self._executions:
            _, unfinished = await asyncio.wait(self._executions, timeout=timeout_seconds)
            for execution in unfinished:
                execution.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)


class ComputeActivities:
    """Executes pure effects as local activities, which take no slot."""

    def __init__(self, executors: ExecutorCache) -> None:
        self._executors = executors

    @activity.defn(name="nika.compute")
    async def compute_batch(self, batch: ComputeActivityInput) -> PayloadRef:
        """Return the JSON of the results by effect ID. An effect that exceeds the batch's timeout is omitted."""
        executions = {
            effect_id: asyncio.ensure_future(self._executors.execute(batch.locator, request))
            for effect_id, request in batch.requests.items()
        }
        try:
            await asyncio.wait(executions.values(), timeout=_BATCH_TIMEOUT_SECONDS)
            results = {effect_id: execution.result() for effect_id, execution in executions.items() if execution.done()}
        finally:
            for execution in executions.values():
                execution.cancel()
        return PayloadStore(batch.locator.project_root, batch.locator.run_id).store_bytes(msgspec.json.encode(results))
