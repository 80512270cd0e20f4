"""The work of the one server that holds a project's trigger lock: schedules, file watches and the dispatcher."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from nika.application.service import WorkflowService
from nika.application.triggers.dispatcher import Clock, Dispatcher
from nika.application.triggers.queue_worker import QueueWorker
from nika.application.triggers.runner import DeliveryRunner
from nika.application.triggers.schedules import Scheduler
from nika.project.settings import Project
from nika.project.triggers import FilePattern
from nika.storage.deliveries import Payload
from nika.storage.delivery_queue import DeliveryQueue

if TYPE_CHECKING:
    from nika.application.triggers.files import FileWatcher


class Leader:
    """Fires the triggers of `settings`, and runs the deliveries that any server of the project has queued."""

    def __init__(self, service: WorkflowService, worker: QueueWorker, settings: Project, clock: Clock) -> None:
        self.dispatcher = Dispatcher(DeliveryRunner(service, worker, self._redeliver_content), worker, settings, clock)
        self._worker = worker
        self._settings = settings
        self._clock = clock
        self._scheduler = Scheduler(settings.triggers.values(), worker)
        self._watchers: dict[str, FileWatcher] = {}  # by trigger
        self._watch_tasks: dict[str, asyncio.Task[None]] = {}
        self._update_watchers()

    async def poll_triggers(self, settings: Project) -> None:
        """Put `settings` in force, queue the times that have come due, and start what is queued."""
        if settings is not self._settings:
            self._settings = settings
            self._scheduler = Scheduler(settings.triggers.values(), self._worker)
            self.dispatcher.apply_settings(settings)
            self._update_watchers()
        await self._scheduler.queue_due_times(self._clock())
        for name in await self._worker.execute(DeliveryQueue.list_backlogged_triggers):
            self.dispatcher.notify_trigger(name)

    async def aclose(self) -> None:
        """Stop watching files and following runs."""
        for task in self._watch_tasks.values():
            task.cancel()
        await asyncio.gather(*self._watch_tasks.values(), return_exceptions=True)
        await self.dispatcher.aclose()

    def _update_watchers(self) -> None:
        """Watch the patterns of the current settings. An unchanged watcher is kept, with the digests that it knows."""
        triggers = self._settings.triggers
        for name, watcher in list(self._watchers.items()):
            if name not in triggers or triggers[name].source != watcher.source:
                del self._watchers[name]
                self._watch_tasks.pop(name).cancel()
        for name, trigger in triggers.items():
            if isinstance(trigger.source, FilePattern) and name not in self._watchers:
                from nika.application.triggers.files import FileWatcher

                watcher = FileWatcher(self._settings.root, trigger.source, partial(self._deliver_file, name))
                self._watchers[name], self._watch_tasks[name] = watcher, asyncio.create_task(watcher.watch_files())

    async def _deliver_file(self, name: str, key: str, payload: Payload) -> None:
        await self._worker.add_delivery(self._settings.triggers[name], key, payload, self._clock())
        self.dispatcher.notify_trigger(name)

    def _redeliver_content(self, name: str, digest: str) -> None:
        if watcher := self._watchers.get(name):
            watcher.redeliver_content(digest)
