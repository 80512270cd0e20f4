"""The workflow's side of the effects in flight: it puts them in activities, and turns the reports into events.

Invariants:
- One activity is responsible for each effect in flight. Its result may come from any, and only the first counts.
- Only model calls share an activity. Such a batch is never cancelled: each call is stopped through its claim.
"""

from collections.abc import Callable
from datetime import timedelta
from itertools import batched

from msgspec import Struct
from temporalio import workflow
from temporalio.common import RetryPolicy

from nika.temporal import messages
from nika.temporal.claims import EffectClaim
from nika.temporal.effect_activities import EffectActivities
from nika.temporal.heartbeats import HEARTBEAT_TIMEOUT, UNLIMITED_TIMEOUT
from nika.temporal.messages import EffectFinished, EffectProgressed, EffectReport, PayloadRef, RunLocator
from nika.temporal.state_machine import RunStateMachine

_MAX_EFFECT_ATTEMPTS = 5  # the effect itself may be what kills its workers
_MAX_BATCH_SIZE = 64  # with inline requests, a quarter of the 2 MB that the server takes in one payload


class _Activity(Struct, frozen=True):
    request: messages.EffectActivityInput
    handle: workflow.ActivityHandle[EffectReport]


class EffectDispatcher:
    """Starts the activities of the effects of `machine`, and calls `on_activity_end` when one ends.

    Attributes:
        in_flight: By effect ID, the activity that is responsible for it.
        cancelled_ids: The effects in flight that were told to stop.
        last_change_ns: When an effect last started or ended.
    """

    def __init__(self, locator: RunLocator, machine: RunStateMachine, on_activity_end: Callable[[], None]) -> None:
        self.in_flight: dict[int, _Activity] = {}
        self.cancelled_ids: set[int] = set()
        self.last_change_ns = 0
        self._locator, self._machine, self._on_activity_end = locator, machine, on_activity_end
        self._activities: dict[int, _Activity] = {}  # by number, those that have not ended
        self._activity_count = 0

    def start_effects(self, effect_ids: list[int], *, is_inherited: bool = False) -> None:
        """Start the pending effects `effect_ids`. If `is_inherited`, an earlier activity may have started them."""
        batchable_ids = []
        for effect_id in effect_ids:
            if self._machine.executor.pending_effects[effect_id].is_batchable:
                batchable_ids.append(effect_id)
            else:
                self._start_activity((effect_id,), is_inherited)
        for batch_ids in batched(batchable_ids, _MAX_BATCH_SIZE, strict=False):
            self._start_activity(batch_ids, is_inherited)

    def cancel_unneeded_effects(self) -> None:
        for effect_id, activity in list(self.in_flight.items()):
            if effect_id in self.cancelled_ids or self._is_needed(effect_id):
                continue
            if activity.request.is_batch:  # the engine does not wait for a cancelled model call
                self._finish_effect(effect_id, None)
            else:
                self.cancelled_ids.add(effect_id)
                EffectClaim(self._machine.payloads, effect_id).revoke()
                activity.handle.cancel()

    def collect_events(self, signalled_reports: list[EffectReport]) -> list[messages.ExternalEvent]:
        """Return the events of `signalled_reports`, and of the activities that have ended."""
        events = [event for report in signalled_reports for event in self._apply_report(report)]
        for number, activity in list(self._activities.items()):
            if (handle := activity.handle).done():
                if not handle.cancelled() and not handle.exception():
                    events += self._apply_report(handle.result())
                del self._activities[number]
                effect_ids = [effect.effect_id for effect in activity.request.effects]
                events += [self._finish_effect(lost_id, None) for lost_id in self._select_own(activity, effect_ids)]
        return events

    def _apply_report(self, report: EffectReport) -> list[messages.ExternalEvent]:
        events: list[messages.ExternalEvent] = [EffectProgressed(effect_id) for effect_id in report.progressed_ids]
        for effect_id, result in report.results.items():
            if effect_id in self.in_flight:
                events.append(self._finish_effect(effect_id, result))
        if activity := self._activities.get(report.activity_number):
            needed_ids = list(filter(self._is_needed, self._select_own(activity, report.deferred_ids)))
            self.start_effects(needed_ids, is_inherited=activity.request.is_batch)
        return events

    def _select_own(self, activity: _Activity, effect_ids: list[int]) -> list[int]:
        """Return those of `effect_ids` that `activity` is responsible for."""
        return [effect_id for effect_id in effect_ids if self.in_flight.get(effect_id) is activity]

    def _is_needed(self, effect_id: int) -> bool:
        effect = self._machine.executor.pending_effects.get(effect_id)
        return effect is not None and not effect.is_cancelled

    def _finish_effect(self, effect_id: int, result: PayloadRef | None) -> EffectFinished:
        del self.in_flight[effect_id]
        self.cancelled_ids.discard(effect_id)
        self.last_change_ns = workflow.time_ns()
        if result is None:  # a worker that counts as lost may still return to it
            EffectClaim(self._machine.payloads, effect_id).revoke()
        return EffectFinished(effect_id, result)

    def _start_activity(self, effect_ids: tuple[int, ...], is_inherited: bool) -> None:
        self._activity_count += 1
        effects = [self._machine.executor.build_effect_input(effect_id) for effect_id in effect_ids]
        request = messages.EffectActivityInput(self._locator, self._activity_count, effects, is_inherited)
        handle = workflow.start_activity_method(
            EffectActivities.execute_effects,
            request,
            start_to_close_timeout=UNLIMITED_TIMEOUT,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=build_retry_policy(_MAX_EFFECT_ATTEMPTS),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        handle.add_done_callback(lambda _: self._on_activity_end())
        activity = self._activities[self._activity_count] = _Activity(request, handle)
        self.in_flight |= dict.fromkeys(effect_ids, activity)
        self.last_change_ns = workflow.time_ns()


def build_retry_policy(max_attempts: int = 0) -> RetryPolicy:
    """Return a policy of quick retries. A `max_attempts` of 0 means no limit."""
    return RetryPolicy(
        initial_interval=timedelta(milliseconds=100),
        maximum_interval=timedelta(seconds=3),
        maximum_attempts=max_attempts,
    )
