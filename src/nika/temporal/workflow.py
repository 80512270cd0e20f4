"""The Temporal workflow around a `RunStateMachine`. It turns effects into activities, and their results into steps.

Invariants:
- Every file that is read here is immutable, so a replay reads what the first pass did.
- Lines reach the trace through an ordinary activity, so only after the server has committed the steps behind them.
- An execution continues as new only when every line is written. It passes on its steps and its effects in flight.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from nika.temporal import messages
from nika.temporal.effect_activities import ComputeActivities
from nika.temporal.effect_dispatcher import EffectDispatcher, build_retry_policy
from nika.temporal.heartbeats import HEARTBEAT_TIMEOUT, UNLIMITED_TIMEOUT
from nika.temporal.machine_cache import cache_machine, restore_machine
from nika.temporal.messages import ContinuationState, EffectFinished, ExternalEvent, PayloadRef, Step, WorkflowInput
from nika.temporal.state_machine import RunStateMachine
from nika.temporal.trace_activities import forward_directives, write_trace_lines

_MAX_EFFECTS_IN_FLIGHT = 256
_MAX_BATCHES_PER_WRITE = 100  # all of them are part of one workflow task, which must stay small
_MAX_LINES_PER_EXECUTION = 20_000  # keeps a replay quick
_IDLE_NS = 10**9  # without a result, before a full execution continues as new; a result at that moment costs a replay
_MIN_TIMER_NS = 1_000_000


@workflow.defn(name=messages.RUN_WORKFLOW_TYPE)
class RunWorkflow:
    """One Temporal execution of a run."""

    @workflow.init
    def __init__(self, workflow_input: WorkflowInput) -> None:
        self._input, self._locator = workflow_input, workflow_input.locator
        self._pending_events: list[ExternalEvent] = []
        self._steps: list[Step] = []
        self._reports: list[messages.EffectReport] = []
        self._slow_effects: set[int] = set()  # pure, but too slow for a batch
        self._write_activity: workflow.ActivityHandle[None] | None = None
        self._batch_count = 0  # since the last write
        self._line_count = 0
        self._now_ns = 0
        self._timer_deadlines_ns: list[int] = []
        self._wakeup = asyncio.Event()
        self._machine: RunStateMachine
        self._effects: EffectDispatcher

    @workflow.update(name="control")
    def receive_directive(self, event: messages.DirectiveReceived) -> None:
        self._enqueue_event(event)

    @workflow.update(name="answer")
    def receive_terminal_response(self, event: messages.TerminalResponded) -> None:
        self._enqueue_event(event)

    @workflow.signal(name="interrupt")
    def receive_cancellation(self, event: messages.CancelRequested) -> None:
        """A signal, unlike an update, is accepted even while no worker is running."""
        self._enqueue_event(event)

    @workflow.signal(name="progress")
    def receive_report(self, report: messages.EffectReport) -> None:
        self._reports.append(report)
        self._wakeup.set()

    def _enqueue_event(self, event: ExternalEvent) -> None:
        self._pending_events.append(event)
        self._wakeup.set()

    @workflow.run
    async def run(self, workflow_input: WorkflowInput) -> str:
        """Return the run's final status, or continue as new."""
        execution = asyncio.ensure_future(self._execute_run())
        while not execution.done():
            try:
                await asyncio.shield(execution)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None or execution.cancelled():
                    raise
                self._enqueue_event(messages.CancelRequested("cancelled in Temporal"))
        if history_segments := execution.result():
            continuation = ContinuationState(self._pending_events, list(self._effects.in_flight))
            continuation_name = self._machine.payloads.write_blob(msgspec.json.encode(continuation))
            workflow.continue_as_new(WorkflowInput(self._locator, history_segments, continuation_name))
        return self._machine.run_status

    async def _execute_run(self) -> list[str] | None:
        """Return None when the run ends, or the history segments to continue from when the history is full."""
        machine = self._machine = await _call_outside_task(partial(restore_machine, self._input))
        self._effects = EffectDispatcher(self._locator, machine, self._wakeup.set)
        history_segments = None
        try:
            workflow.start_activity(forward_directives, self._locator, **_build_trace_activity_options())
            if self._input.continuation_name:
                data = machine.payloads.read_blob(self._input.continuation_name)
                continuation = msgspec.json.decode(data, type=ContinuationState)
                self._pending_events[:0] = continuation.pending_events
                self._effects.start_effects(continuation.effects_in_flight, is_inherited=True)
            await self._drive_machine()
            if not machine.has_ended:
                segment = machine.payloads.write_blob(msgspec.json.encode(self._steps))
                history_segments = [*self._input.history_segments, segment]
                cache_machine(self._locator, machine, history_segments)
            return history_segments
        finally:
            if history_segments is None:
                machine.close()

    async def _drive_machine(self) -> None:
        """Apply steps and start activities until the run ends or the history is full, with every line written."""
        machine = self._machine
        while True:
            self._wakeup.clear()
            self._now_ns = max(self._now_ns, workflow.time_ns())
            self._collect_results()
            is_full = self._is_history_full()
            is_stopping = machine.has_ended or (is_full and self._are_effects_idle())
            if not is_stopping and self._is_step_due():
                await self._apply_step()
            self._start_write()
            if is_stopping and not self._write_activity:
                return
            self._effects.cancel_unneeded_effects()
            if not is_full and not machine.has_ended:
                await self._start_effects()
            if self._wakeup.is_set():
                continue
            if not is_stopping:
                self._set_timer(machine.next_step_ns)
                if is_full and not self._effects.cancelled_ids:
                    self._set_timer(self._effects.last_change_ns + _IDLE_NS)
            await self._wakeup.wait()

    def _is_history_full(self) -> bool:
        return bool(self._steps) and (
            workflow.info().is_continue_as_new_suggested() or self._line_count > _MAX_LINES_PER_EXECUTION
        )

    def _are_effects_idle(self) -> bool:
        if not self._effects.in_flight:
            return True
        return not self._effects.cancelled_ids and self._effects.last_change_ns + _IDLE_NS <= self._now_ns

    def _is_step_due(self) -> bool:
        if self._pending_events:
            return True
        next_step_ns = self._machine.next_step_ns
        if next_step_ns == 0:  # work that never waits advances only as fast as its lines are written
            return not self._write_activity
        return next_step_ns is not None and next_step_ns <= self._now_ns

    async def _apply_step(self) -> None:
        step = Step(self._now_ns, self._pending_events)
        self._steps.append(step)
        self._pending_events = []
        await _call_outside_task(partial(self._machine.apply_step, step))
        self._wakeup.set()

    def _collect_results(self) -> None:
        """Queue the events of the reports, and of each activity that has finished."""
        reports, self._reports = self._reports, []
        self._pending_events += self._effects.collect_events(reports)
        if self._write_activity and self._write_activity.done():
            try:
                self._write_activity.result()
            except ActivityError as error:
                raise ApplicationError(str(error.cause), non_retryable=True) from None
            self._write_activity, self._batch_count = None, 0
            self._pending_events.append(messages.TraceWritten(self._machine.trace_size))

    def _set_timer(self, deadline_ns: int | None) -> None:
        """Wake up at `deadline_ns`. A timer that is no longer needed still fires, since cancelling costs as much."""

        def fire_timer(fired_ns: int) -> None:
            self._timer_deadlines_ns.remove(fired_ns)
            self._now_ns = max(self._now_ns, fired_ns)
            self._wakeup.set()

        if deadline_ns and all(deadline_ns < other_ns for other_ns in self._timer_deadlines_ns):
            self._timer_deadlines_ns.append(deadline_ns)
            delay_seconds = max(deadline_ns - self._now_ns, _MIN_TIMER_NS) / 1e9
            asyncio.get_running_loop().call_later(delay_seconds, fire_timer, deadline_ns)

    def _start_write(self) -> None:
        machine = self._machine
        if not machine.pending_lines or self._write_activity:
            return
        self._line_count += len(machine.pending_lines)
        offset, previous_line = machine.trace_size, machine.last_line
        lines = machine.payloads.store_bytes(machine.take_lines())
        request = messages.WriteActivityInput(self._locator, offset, previous_line, lines, machine.has_ended)
        self._write_activity = workflow.start_activity(write_trace_lines, request, **_build_trace_activity_options())
        self._write_activity.add_done_callback(lambda _: self._wakeup.set())

    async def _start_effects(self) -> None:
        """Start the machine's new effects. No effect may have its result among the pending events."""
        machine, batch, remote_ids = self._machine, {}, []
        unstarted = (
            effect_id for effect_id in machine.executor.pending_effects if effect_id not in self._effects.in_flight
        )
        for effect_id in list(islice(unstarted, _MAX_EFFECTS_IN_FLIGHT - len(self._effects.in_flight))):
            effect = machine.executor.pending_effects[effect_id]
            if effect.is_cancelled:
                self._enqueue_event(EffectFinished(effect_id, None))
            elif not effect.is_pure or effect_id in self._slow_effects:
                remote_ids.append(effect_id)
            elif self._batch_count < _MAX_BATCHES_PER_WRITE or not self._write_activity:
                batch[effect_id] = machine.executor.store_request(effect_id)
        self._effects.start_effects(remote_ids)
        if batch:
            await self._compute_batch(batch)

    async def _compute_batch(self, requests: dict[int, PayloadRef]) -> None:
        self._batch_count += 1
        results: dict[int, PayloadRef] = {}
        with suppress(ActivityError, ApplicationError):
            payload = await workflow.execute_local_activity_method(
                ComputeActivities.compute_batch,
                messages.ComputeActivityInput(self._locator, requests),
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
            results = msgspec.json.decode(self._machine.payloads.load_bytes(payload), type=dict[int, PayloadRef])
        self._slow_effects |= requests.keys() - results.keys()
        self._pending_events += [EffectFinished(effect_id, result) for effect_id, result in results.items()]
        self._wakeup.set()


def _build_trace_activity_options() -> dict[str, Any]:
    return {
        "task_queue": messages.get_trace_queue(workflow.info().task_queue),
        "start_to_close_timeout": UNLIMITED_TIMEOUT,
        "heartbeat_timeout": HEARTBEAT_TIMEOUT,
        "retry_policy": build_retry_policy(),
    }


async def _call_outside_task[T](function: Callable[[], T]) -> T:
    """Call `function` from a loop callback. A thread can be inside one task at a time, and the machine has its own."""
    result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def call_function() -> None:
        if not result.cancelled():
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

    asyncio.get_running_loop().call_soon(call_function)
    return await result
