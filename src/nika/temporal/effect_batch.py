"""Executes the effects of one activity, each on its own, and reports each result as soon as it exists.

Invariants:
- An effect is claimed only when it has a slot, so a lost worker leaves in doubt only what it had begun.
- An effect that finds no slot is deferred: the workflow puts it in a new activity, which is then responsible for it.
  A batch still executes its deferred effects if it claims them first, so no worker waits for the server meanwhile.
- Every result is in its claim file before it is reported, so a report may be lost or repeated.
"""

import asyncio
from contextlib import suppress
from functools import partial

from temporalio import activity
from temporalio.service import RPCError

from nika.temporal.claims import RENEWAL_INTERVAL_SECONDS, ClaimStatus, EffectClaim, acquire_claims
from nika.temporal.effect_slots import EffectSlots
from nika.temporal.executor_cache import ExecutorCache, build_unstarted_result
from nika.temporal.messages import EffectActivityInput, EffectInput, EffectReport, PayloadRef, get_workflow_id
from nika.temporal.payloads import PayloadStore

_PROGRESS_INTERVAL_SECONDS = 1.0
_REPORT_DELAY_SECONDS = 0.02  # results that arrive this close together share one write to the server's database


class EffectBatch:
    """The effects of the current activity, which they may outlive."""

    def __init__(self, request: EffectActivityInput, executors: ExecutorCache, slots: EffectSlots) -> None:
        self._request, self._executors, self._slots = request, executors, slots
        self._payloads = PayloadStore(request.locator.project_root, request.locator.run_id)
        self._results: dict[int, PayloadRef | None] = {}  # this and the next two hold what is not reported yet
        self._progressed_ids: set[int] = set()  # the executors' thread adds to it
        self._deferred_ids: list[int] = []
        self._has_deferred = False
        self._report_due = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    async def execute(self) -> EffectReport:
        """Return what no signal has reported, once every effect has ended or is another activity's.

        Raises:
            UsageError: The run's files are inaccessible, and another worker may have started an effect.
        """
        reporter = asyncio.ensure_future(self._send_reports())
        try:
            async with self._tasks:
                await self._start_effects()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            reporter.cancel()
        return self._build_report()

    async def _start_effects(self) -> None:
        remaining = await self._start_unclaimed(self._request.effects)
        if not remaining:
            return
        self._deferred_ids, self._has_deferred = [effect.effect_id for effect in remaining], True
        self._report_due.set()
        while remaining and self._request.is_batch:
            await self._slots.wait_for_slot()
            if activity.is_worker_shutdown():
                return
            remaining = await self._start_unclaimed(remaining)

    async def _start_unclaimed(self, effects: list[EffectInput]) -> list[EffectInput]:
        """Start as many of `effects` as there are free slots, and return those that nobody has claimed."""
        slot_count, effect_ids = self._slots.take_slots(len(effects)), [effect.effect_id for effect in effects]
        try:
            statuses = await asyncio.to_thread(acquire_claims, self._payloads, effect_ids, slot_count)
        except OSError as error:
            self._fail_unstarted(effect_ids, error)
            return []
        finally:
            self._slots.return_slots(slot_count)
        remaining = []
        for effect, status in zip(effects, statuses, strict=True):
            if status is ClaimStatus.ACQUIRED:
                self._start_execution(effect)
            elif status is ClaimStatus.UNCLAIMED:
                remaining.append(effect)
            elif not self._has_deferred:
                self._tasks.create_task(self._take_over(effect))
        return remaining

    def _fail_unstarted(self, effect_ids: list[int], error: OSError) -> None:
        if self._has_deferred:
            return
        access_error = self._payloads.build_access_error(error)
        if self._request.is_inherited or activity.info().attempt > 1:  # another worker may have started one
            raise access_error from None
        self._results |= dict.fromkeys(effect_ids, build_unstarted_result(access_error))

    async def _take_over(self, effect: EffectInput) -> None:
        """Report the result of an effect that another activity claimed. If that is lost, repeat it if it is safe."""
        claim = EffectClaim(self._payloads, effect.effect_id)
        result = await claim.wait_for_result()
        if not result and not effect.is_at_most_once:
            await self._slots.wait_for_slot()
            if claim.renew():
                return self._start_execution(effect)
        self._add_result(effect, result)

    def _start_execution(self, effect: EffectInput) -> None:
        slot_count = self._slots.take_slots(1)
        task = self._tasks.create_task(self._execute_under_claim(effect))
        task.add_done_callback(lambda _: self._slots.return_slots(slot_count))

    async def _execute_under_claim(self, effect: EffectInput) -> None:
        """Execute the effect until it ends or its claim is revoked, and write the result to the claim."""
        claim = EffectClaim(self._payloads, effect.effect_id)
        if effect.reports_start:
            self._progressed_ids.add(effect.effect_id)
            self._report_due.set()
        on_progress = partial(self._note_progress, effect.effect_id) if effect.reports_progress else None
        execution = asyncio.ensure_future(self._executors.execute(self._request.locator, effect.request, on_progress))
        try:
            while not execution.done():
                if not claim.renew() and not execution.cancelling():
                    execution.cancel()
                await asyncio.wait([execution], timeout=RENEWAL_INTERVAL_SECONDS)
        finally:
            if not execution.done():
                if not execution.cancelling():
                    execution.cancel()
                await asyncio.wait([execution])
        result = None if execution.cancelled() else execution.result()
        claim.write_result(result)
        self._add_result(effect, result)

    def _note_progress(self, effect_id: int, text: str) -> None:
        self._progressed_ids.add(effect_id)

    def _add_result(self, effect: EffectInput, result: PayloadRef | None) -> None:
        self._results[effect.effect_id] = result
        self._report_due.set()

    def _build_report(self) -> EffectReport:
        progressed_ids = sorted(self._progressed_ids.copy())
        return EffectReport(self._request.activity_number, dict(self._results), progressed_ids, self._deferred_ids)

    async def _send_reports(self) -> None:
        workflow = activity.client().get_workflow_handle(get_workflow_id(self._request.locator.run_id))
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._report_due.wait(), _PROGRESS_INTERVAL_SECONDS)
            await asyncio.sleep(_REPORT_DELAY_SECONDS)
            self._report_due.clear()
            report = self._build_report()
            if not (report.results or report.progressed_ids or report.deferred_ids):
                continue
            with suppress(RPCError):  # the next report repeats this one
                await workflow.signal("progress", report)
                for effect_id in report.results:
                    del self._results[effect_id]
                self._progressed_ids.difference_update(report.progressed_ids)
                if report.deferred_ids:
                    self._deferred_ids = []
