"""Runs the queued deliveries of each trigger, oldest first and at most `concurrency` at once."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time, timedelta

from nika.application.triggers.problems import report_problem
from nika.application.triggers.queue_worker import QueueWorker
from nika.application.triggers.runner import DailyBudgetSpent, DeliveryDelayed, DeliveryRunner
from nika.errors import NikaError, build_internal_error
from nika.project.settings import Project
from nika.storage.deliveries import Delivery

_RETRY_DELAY = timedelta(seconds=5)

_logger = logging.getLogger("nika")

type Clock = Callable[[], datetime]  # returns the current time, in UTC


class Dispatcher:
    """Owns one asyncio task for each delivery that is being run. Only one server of a project has a dispatcher."""

    def __init__(self, runner: DeliveryRunner, worker: QueueWorker, settings: Project, clock: Clock) -> None:
        self._runner = runner
        self._worker = worker
        self._settings = settings
        self._clock = clock
        self._active_ids: dict[str, set[int]] = {}  # by trigger
        self._retry_times: dict[str, datetime] = {}  # by trigger; it starts no run before then
        self._delay_messages: dict[str, str] = {}  # by trigger; the last that was logged
        self._dispatching_triggers: set[str] = set()
        self._outdated_triggers: set[str] = set()  # their queue changed while it was being read
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    def apply_settings(self, settings: Project) -> None:
        """Start later runs under `settings`, and try each delayed trigger again."""
        self._settings = settings
        self._retry_times.clear()

    def notify_trigger(self, name: str) -> None:
        """Start the deliveries of the trigger `name` that can start now."""
        self._outdated_triggers.add(name)
        if name not in self._dispatching_triggers and self._count_free_slots(name):
            self._dispatching_triggers.add(name)
            self._track_task(asyncio.create_task(self._dispatch_trigger(name)))

    async def drain_deliveries(self, timeout_seconds: float | None) -> None:
        """Start no more deliveries, and wait for the active ones. They continue after the timeout."""
        self._is_stopping = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)

    async def aclose(self) -> None:
        """Stop following runs. Their deliveries stay unfinished, and the next dispatcher continues them."""
        for task in self._tasks:
            task.cancel()
        await self.drain_deliveries(None)

    def _track_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    def _count_free_slots(self, name: str) -> int:
        trigger, now = self._settings.triggers.get(name), self._clock()
        if trigger is None or self._is_stopping or now < self._retry_times.get(name, now):
            return 0
        return max(0, trigger.concurrency - len(self._active_ids.get(name, ())))

    async def _dispatch_trigger(self, name: str) -> None:
        try:
            while name in self._outdated_triggers and (slot_count := self._count_free_slots(name)):
                self._outdated_triggers.remove(name)
                with suppress(NikaError):  # the server's next poll meets the same error, and reports it
                    await self._start_deliveries(name, slot_count)
        finally:
            self._dispatching_triggers.remove(name)

    async def _start_deliveries(self, name: str, slot_count: int) -> None:
        active_ids = self._active_ids.setdefault(name, set())
        excluded_ids = active_ids.copy()  # one that finishes during the read may still be returned as unfinished
        deliveries = await self._worker.execute(
            lambda queue: queue.list_unfinished(name, len(excluded_ids) + slot_count)
        )
        for delivery in deliveries:
            if delivery.id not in excluded_ids and self._count_free_slots(name):
                active_ids.add(delivery.id)
                self._track_task(asyncio.create_task(self._run_delivery(delivery, self._settings)))

    async def _run_delivery(self, delivery: Delivery, settings: Project) -> None:
        try:
            await self._runner.run_delivery(delivery, settings)
            self._delay_messages.pop(delivery.trigger, None)
        except Exception as error:
            await self._delay_trigger(delivery, settings, error)
        finally:
            self._active_ids[delivery.trigger].remove(delivery.id)
        self.notify_trigger(delivery.trigger)

    async def _delay_trigger(self, delivery: Delivery, settings: Project, error: Exception) -> None:
        name, now = delivery.trigger, self._clock()
        retry_time = now + _RETRY_DELAY
        if isinstance(error, DailyBudgetSpent) and settings is self._settings:
            retry_time = datetime.combine(now.date() + timedelta(days=1), time(), now.tzinfo)
        self._retry_times[name] = max(retry_time, self._retry_times.get(name, retry_time))

        is_expected = isinstance(error, DeliveryDelayed | NikaError | OSError)
        message = str(error if is_expected else build_internal_error(error))
        if self._delay_messages.get(name) != message:
            self._delay_messages[name], text = message, f"trigger `{name}` is waiting: {message}"
            if isinstance(error, DeliveryDelayed):
                _logger.warning("%s", text)
            else:
                await report_problem(settings, settings.triggers[name], text)
        with suppress(NikaError):
            await self._worker.execute(lambda queue: queue.record_delay(delivery.id, message))
