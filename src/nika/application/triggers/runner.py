"""Takes one delivery from the queue to the end of its run.

Invariants:
- A run's ID is on disk, as STARTING, before its trace is published, and an unpublished trace has executed no effect.
  So a STARTING delivery without a trace starts again, and every other one continues the run that it names.
- What to do next depends only on the stored delivery and its traces. Recovery after a crash is the normal path.
"""

import asyncio
import os
from collections.abc import Callable

from nika.application.backend import RunRequest
from nika.application.preparation import InvalidWorkflowError, PreparedRun
from nika.application.service import SHUTDOWN_REASON, WorkflowService
from nika.application.triggers.problems import report_problem
from nika.application.triggers.queue_worker import QueueWorker
from nika.application.triggers.run_requests import INVALID_DELIVERY_CODE, build_run_request
from nika.application.triggers.validation import require_unattended_start
from nika.errors import NikaError, RefusedError, build_internal_error
from nika.project.settings import Project
from nika.project.triggers import Trigger
from nika.storage.deliveries import Delivery, DeliveryState, Payload
from nika.storage.delivery_queue import DeliveryQueue
from nika.storage.fingerprints import compute_fingerprint, get_content_digest, has_same_content
from nika.trace.status import RunStatus
from nika.trace.store import RunSummary

_INVALID_INPUT_CODES = (INVALID_DELIVERY_CODE, "NIKA-USAGE-003")
_CONCURRENT_RESUME_CODES = ("NIKA-TRACE-004", "NIKA-TRACE-005")


class DeliveryDelayed(Exception):
    """The delivery stays in the queue, for the reason that is this exception's text."""


class DailyBudgetSpent(DeliveryDelayed):
    """The delivery waits for the next UTC day, or for a change of the settings."""


class DeliveryRunner:
    """Starts, resumes and follows the runs of deliveries.

    Args:
        service: Executes the runs.
        worker: The queue.
        on_content_skipped: Called with a trigger's name and a digest when a queued file no longer has that content.
    """

    def __init__(
        self, service: WorkflowService, worker: QueueWorker, on_content_skipped: Callable[[str, str], None]
    ) -> None:
        self._service = service
        self._store = service.project.store
        self._worker = worker
        self._on_content_skipped = on_content_skipped

    async def run_delivery(self, delivery: Delivery, settings: Project) -> None:
        """Return once `delivery`, whose trigger `settings` declare, is finished.

        Raises:
            DeliveryDelayed: Its run has not reached its end.
            NikaError: No run of its trigger can start now, as when the workflow is invalid or the cluster is down.
        """
        if started_run_id := self._find_started_run(delivery):
            run_id = await self._continue_run(delivery, started_run_id, settings)
        else:
            run_id = await self._start_run(delivery, settings.triggers[delivery.trigger], settings)
        if run_id is None:
            return
        await self._worker.execute(lambda queue: queue.record_run(delivery.id, DeliveryState.STARTED, run_id))
        await self._service.wait_for_run(run_id)
        attempt = self._store.read_summary(run_id)
        if delay := await self._find_delay(attempt):
            raise delay
        if attempt.state is RunStatus.UNREADABLE:
            message = f"the trace of run {run_id} is missing or damaged, so its result is unknown."
            return await self._reject_delivery(delivery, DeliveryState.ENDED, message, settings)
        await self._worker.execute(
            lambda queue: queue.finish_delivery(delivery.id, DeliveryState.ENDED, result=attempt.state)
        )

    def _find_started_run(self, delivery: Delivery) -> str | None:
        """Return the run that `delivery` names, unless that run's trace was never published."""
        run_id = delivery.run_id
        if run_id and (delivery.state is DeliveryState.STARTED or os.path.exists(self._store.get_trace_path(run_id))):
            return run_id
        return None

    async def _start_run(self, delivery: Delivery, trigger: Trigger, settings: Project) -> str | None:
        """Return the ID of the delivery's first attempt, or finish the delivery without one and return None."""

        async def record_pending_run(prepared: PreparedRun) -> None:
            await asyncio.to_thread(require_unattended_start, trigger, prepared.workflow, settings)
            run_id = prepared.spec.id
            await self._worker.execute(lambda queue: queue.record_run(delivery.id, DeliveryState.STARTING, run_id))

        payload = await self._worker.execute(lambda queue: queue.read_payload(delivery.id))
        if await self._skip_changed_file(delivery, payload):
            return None
        try:
            if request := build_run_request(trigger, payload, settings):
                return await self._service.submit_run(request, record_pending_run)
        except RecursionError as error:
            await self._reject_delivery(delivery, DeliveryState.REFUSED, build_internal_error(error).message, settings)
        except NikaError as error:
            if error.code not in _INVALID_INPUT_CODES:
                raise
            await self._reject_delivery(delivery, DeliveryState.REFUSED, error.message, settings)
        else:
            await self._worker.execute(lambda queue: queue.finish_delivery(delivery.id, DeliveryState.FILTERED))
        return None

    async def _skip_changed_file(self, delivery: Delivery, payload: Payload) -> bool:
        """Skip the delivery of a file that has other content by now, since that content gets a delivery of its own."""
        if payload.fingerprint is None:
            return False
        path = os.path.join(self._store.root, payload.values["path"])
        if has_same_content(await asyncio.to_thread(compute_fingerprint, path), payload.fingerprint):
            return False

        def skip_delivery(queue: DeliveryQueue) -> None:
            message = f"{payload.values['path']} was changed or removed before its run started."
            queue.finish_delivery(delivery.id, DeliveryState.SKIPPED, message=message)
            queue.release_key(delivery.id)

        await self._worker.execute(skip_delivery)
        self._on_content_skipped(delivery.trigger, get_content_digest(payload.fingerprint))
        return True

    async def _continue_run(self, delivery: Delivery, run_id: str, settings: Project) -> str | None:
        """Return the attempt to wait for, which is a new one if the latest was cut off. None if none can follow it."""
        attempt = self._store.read_latest_attempt(run_id)
        if attempt.state is RunStatus.RUNNING or not await self._find_delay(attempt):
            return attempt.id
        try:
            return await self._service.submit_run(
                RunRequest(attempt.file, {"resume": attempt.trace}, settings=settings)
            )
        except RefusedError as error:
            if isinstance(error, InvalidWorkflowError) or error.code in _CONCURRENT_RESUME_CODES:
                raise
            message = f"its run cannot be resumed: {error.message}"
            await self._reject_delivery(delivery, DeliveryState.ENDED, message, settings)
            return None

    async def _find_delay(self, attempt: RunSummary) -> DeliveryDelayed | None:
        """Return why `attempt` is not the end of its run, or None if it is."""
        if attempt.state in (RunStatus.RUNNING, RunStatus.INTERRUPTED):
            return DeliveryDelayed(f"run {attempt.id} is {attempt.state}.")
        if attempt.state not in (RunStatus.CANCELLED, RunStatus.FAILURE):
            return None
        try:
            result = await asyncio.to_thread(self._service.get_run, attempt.trace)
        except RefusedError:  # the trace is damaged, so it cannot be resumed either
            return None
        if result.reason == SHUTDOWN_REASON:
            return DeliveryDelayed(f"{SHUTDOWN_REASON}. The next one resumes run {attempt.id}.")
        if result.error and result.error.get("details", {}).get("limit") == "daily_cost_usd":
            return DailyBudgetSpent(f"`daily_cost_usd` is spent. Run {attempt.id} resumes at 00:00 UTC.")
        return None

    async def _reject_delivery(self, delivery: Delivery, state: DeliveryState, message: str, settings: Project) -> None:
        await self._worker.execute(lambda queue: queue.finish_delivery(delivery.id, state, message=message))
        text = f"delivery {delivery.id} of trigger `{delivery.trigger}` is {state}: {message}"
        await report_problem(settings, settings.triggers[delivery.trigger], text)
