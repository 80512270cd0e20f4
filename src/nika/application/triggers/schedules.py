"""Turns the times of schedules into deliveries.

Invariants:
- A schedule's cursor and the deliveries for the times before it are written in one transaction.
- A delivery's key is its time, so a clock that is set back repeats none.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from nika.application.triggers.queue_worker import QueueWorker
from nika.engine.clock import format_run_time
from nika.project.cron import iter_times
from nika.project.triggers import MissedPolicy, OverlapPolicy, Schedule, Trigger
from nika.storage.deliveries import DeliveryState, Payload
from nika.storage.delivery_queue import DeliveryQueue

_MAX_DELAY = timedelta(minutes=1)  # a time that is noticed later counts as missed
_NEVER = datetime.max.replace(tzinfo=UTC)


class Scheduler:
    """Queues the due times of the schedules among `triggers`."""

    def __init__(self, triggers: Iterable[Trigger], worker: QueueWorker) -> None:
        self._schedules = [(trigger, trigger.source) for trigger in triggers if isinstance(trigger.source, Schedule)]
        self._worker = worker
        self._next_times: dict[str, datetime] = {}  # by trigger
        self._checked_at: datetime | None = None

    async def queue_due_times(self, now: datetime) -> None:
        """Queue what has come due up to `now`. A schedule that no server has seen before starts at `now`."""
        if self._checked_at is None:
            names = [trigger.name for trigger, _ in self._schedules]
            await self._worker.execute(lambda queue: queue.remove_other_schedules(names))
        elif now < self._checked_at:
            self._next_times.clear()
        self._checked_at = now
        due = [entry for entry in self._schedules if self._next_times.get(entry[0].name, now) <= now]
        await asyncio.gather(*(self._advance_schedule(trigger, schedule, now) for trigger, schedule in due))

    async def _advance_schedule(self, trigger: Trigger, schedule: Schedule, now: datetime) -> None:
        definition = f"TZ={schedule.timezone} {schedule.cron}"
        cursor = await self._worker.execute(lambda queue: queue.find_schedule_cursor(trigger.name, definition))
        payloads = await asyncio.to_thread(_select_payloads, schedule, cursor or now, now, trigger.max_catch_up_runs)

        def record_times(queue: DeliveryQueue) -> None:
            _add_deliveries(queue, trigger, schedule, payloads, now)
            queue.set_schedule_cursor(trigger.name, definition, now)

        await self._worker.execute(record_times)
        self._next_times[trigger.name] = next(iter_times(schedule.cron, schedule.timezone, now), _NEVER)


def _select_payloads(schedule: Schedule, cursor: datetime, now: datetime, max_count: int) -> list[Payload]:
    """Return the runs that the schedule's `missed` policy selects for the times after `cursor`, oldest first."""
    latest_times: deque[datetime] = deque(maxlen=max(1, max_count))
    first_time, time_count = now, 0
    for time in takewhile(lambda time: time <= now, iter_times(schedule.cron, schedule.timezone, cursor)):
        first_time, time_count = min(first_time, time), time_count + 1
        latest_times.append(time)
    if not latest_times or (schedule.missed is MissedPolicy.SKIP and now - latest_times[-1] > _MAX_DELAY):
        return []
    missed = None
    if schedule.missed is MissedPolicy.COMBINE and now - first_time > _MAX_DELAY:
        missed = {"first": format_run_time(first_time), "last": format_run_time(latest_times[-1]), "count": time_count}
    return [Payload(values={"scheduled_for": format_run_time(time)}, missed=missed) for time in latest_times]


def _add_deliveries(
    queue: DeliveryQueue, trigger: Trigger, schedule: Schedule, payloads: list[Payload], now: datetime
) -> None:
    """Add a delivery for each of `payloads`. One that may not run is added as skipped, so that the history shows it."""
    for payload in payloads:
        key, unfinished_count = payload.values["scheduled_for"], queue.count_unfinished(trigger.name)
        is_on_time = len(payloads) == 1 and not payload.missed and now - datetime.fromisoformat(key) <= _MAX_DELAY
        skip_reason = None
        if unfinished_count and is_on_time and schedule.overlap is OverlapPolicy.SKIP:
            skip_reason = "the previous run had not ended."
        elif unfinished_count >= trigger.max_queued:
            skip_reason = f"the queue held `max_queued` ({trigger.max_queued:,}) deliveries."
        receipt = queue.add_delivery(trigger.name, key, payload, now, max_queued=None)
        if receipt and receipt.is_new and skip_reason:
            queue.finish_delivery(receipt.delivery_id, DeliveryState.SKIPPED, message=skip_reason)
