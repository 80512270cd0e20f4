"""Describes triggers and their deliveries as JSON, for `nika triggers` and the API. Every function blocks."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from typing import Any

from nika.engine.clock import format_run_time
from nika.project.cron import iter_times
from nika.project.settings import Project
from nika.project.triggers import Schedule, Trigger
from nika.storage.deliveries import Delivery, DeliveryState
from nika.storage.delivery_queue import DeliveryQueue, has_delivery_queue
from nika.trace.status import RunStatus
from nika.trace.store import TraceStore

_NEXT_TIME_COUNT = 3


def describe_triggers(settings: Project, now: datetime) -> list[dict[str, Any]]:
    """Return each trigger of `settings`, with its backlog, its last result and its next times after `now`."""
    store = TraceStore(settings.root)
    with _open_existing_queue(store) as queue:
        return [
            _describe_definition(trigger, now) | _describe_progress(trigger, queue, store)
            for trigger in settings.triggers.values()
        ]


def describe_deliveries(store: TraceStore, trigger: Trigger, limit: int, offset: int = 0) -> dict[str, Any]:
    """Return a page of the trigger's deliveries, newest first, under `deliveries`, and their number under `total`."""
    with _open_existing_queue(store) as queue:
        deliveries = queue.list_deliveries(trigger.name, limit, offset) if queue else []
        return {
            "deliveries": [_describe_delivery(delivery, store) for delivery in deliveries],
            "total": queue.count_deliveries(trigger.name) if queue else 0,
        }


@contextmanager
def _open_existing_queue(store: TraceStore) -> Iterator[DeliveryQueue | None]:
    if not has_delivery_queue(store):
        yield None
        return
    with closing(DeliveryQueue(store)) as queue:
        yield queue


def _describe_definition(trigger: Trigger, now: datetime) -> dict[str, Any]:
    source = trigger.source
    times = iter_times(source.cron, source.timezone, now) if isinstance(source, Schedule) else iter(())
    return {
        "name": trigger.name,
        "kind": source.kind,
        "source": trigger.format_source(),
        "workflow": trigger.workflow,
        "max_cost_usd": trigger.max_cost_usd,
        "next": [format_run_time(time) for time in islice(times, _NEXT_TIME_COUNT)],
    }


def _describe_progress(trigger: Trigger, queue: DeliveryQueue | None, store: TraceStore) -> dict[str, Any]:
    if queue is None:
        return {"unfinished": 0, "waiting": None, "last": None}
    oldest_deliveries = queue.list_unfinished(trigger.name, trigger.concurrency)
    last_delivery = queue.find_last_attempted(trigger.name)
    return {
        "unfinished": queue.count_unfinished(trigger.name),
        "waiting": next((delivery.message for delivery in oldest_deliveries if delivery.message), None),
        "last": last_delivery and _describe_delivery(last_delivery, store),
    }


def _describe_delivery(delivery: Delivery, store: TraceStore) -> dict[str, Any]:
    """The `state` of a delivery that has a run is that of its latest attempt, which a person may have started."""
    run_id, state = None, "queued" if delivery.state is DeliveryState.STARTING else delivery.state.value
    if delivery.run_id and delivery.state in (DeliveryState.STARTED, DeliveryState.ENDED):
        attempt = store.read_latest_attempt(delivery.run_id)
        is_removed = attempt.state is RunStatus.UNREADABLE and delivery.result
        run_id, state = attempt.id, str(delivery.result if is_removed else attempt.state)
    return {
        "id": delivery.id,
        "key": delivery.key,
        "time": format_run_time(delivery.received_at),
        "state": state,
        "run": run_id,
        "message": delivery.message,
    }
