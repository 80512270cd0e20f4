"""`TriggerServer`: the part of `nika serve` that fires triggers.

Every server of a project accepts deliveries into the shared queue. The one that holds `.nika/triggers/leader.lock` also
evaluates schedules, watches files and starts runs. The kernel releases that lock when its holder dies, and another
server then takes it at its next poll.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from nika.application.service import WorkflowService
from nika.application.triggers.dispatcher import Clock
from nika.application.triggers.leader import Leader
from nika.application.triggers.live_settings import LiveSettings
from nika.application.triggers.queue_worker import QueueWorker
from nika.application.triggers.run_requests import build_manual_payload
from nika.errors import NikaError, build_internal_error
from nika.project.triggers import Trigger
from nika.storage.deliveries import Payload
from nika.storage.delivery_queue import TRIGGERS_DIRECTORY, Receipt
from nika.storage.locks import lock_file

_POLL_INTERVAL_SECONDS = 1.0
_DRAIN_TIMEOUT_SECONDS = 10.0

_logger = logging.getLogger("nika")


class TriggerServer:
    """Fires the triggers of the project of `service`. Creating it validates them, and blocks.

    Args:
        service: Executes the runs.
        clock: Returns the current time in UTC.
        poll_interval_seconds: How often the settings, the schedules and other servers' deliveries are checked.
        drain_timeout_seconds: How long local runs may continue at shutdown. The next server resumes the others.

    Raises:
        UsageError: A trigger is invalid, or the project is not trusted (UntrustedProjectError).
    """

    def __init__(
        self,
        service: WorkflowService,
        *,
        clock: Clock = partial(datetime.now, UTC),  # noqa: B008
        poll_interval_seconds: float = _POLL_INTERVAL_SECONDS,
        drain_timeout_seconds: float = _DRAIN_TIMEOUT_SECONDS,
    ) -> None:
        self.settings = LiveSettings(service.project)
        self.clock = clock
        self._service = service
        self._poll_interval_seconds = poll_interval_seconds
        self._drain_timeout_seconds = 0 if service.is_remote else drain_timeout_seconds
        self._worker = QueueWorker(service.project.store)
        self._leader: Leader | None = None
        self._leader_lock = ExitStack()
        self._poll_lock = asyncio.Lock()

    @asynccontextmanager
    async def serve_triggers(self) -> AsyncIterator[None]:
        """Fire triggers during the block. At its end, close the service too."""
        poller = asyncio.create_task(self._poll_forever())
        with self._leader_lock:
            try:
                yield
            finally:
                poller.cancel()
                await asyncio.wait([poller])
                if self._leader:
                    await self._leader.dispatcher.drain_deliveries(self._drain_timeout_seconds)
                    await self._leader.aclose()
                await self._service.aclose()
                await self._worker.aclose()

    async def poll_triggers(self) -> None:
        """Take up edited settings, become the leader if there is none, and do the leader's periodic work once."""
        async with self._poll_lock:
            await asyncio.to_thread(self.settings.reload_if_changed)
            settings = self.settings.current
            if self._leader is None and settings.triggers:
                directory = self._service.project.store.ensure_directory(TRIGGERS_DIRECTORY)
                with suppress(BlockingIOError):
                    self._leader_lock.enter_context(lock_file(f"{directory}/leader.lock", create=True))
                    self._leader = Leader(self._service, self._worker, settings, self.clock)
            if self._leader:
                await self._leader.poll_triggers(settings)

    async def accept_delivery(self, trigger: Trigger, key: str | None, payload: Payload) -> Receipt:
        """Queue a run of `trigger`, unless `key` has been delivered before, and return once that is on disk.

        Raises:
            NikaError: The queue is full, or cannot be written.
        """
        receipt = await self._worker.add_delivery(trigger, key, payload, self.clock())
        if self._leader:
            self._leader.dispatcher.notify_trigger(trigger.name)
        return receipt

    async def fire_trigger(
        self, name: str, key: str | None = None, *, body: Any = None, path: str | None = None
    ) -> Receipt:
        """Queue a run of the trigger `name` on a person's request; see `build_manual_payload` and `accept_delivery`."""
        trigger = self.settings.current.get_trigger(name)
        return await self.accept_delivery(trigger, key, build_manual_payload(trigger, self.clock(), body, path))

    async def retry_refused(self, name: str) -> int:
        """Queue the refused deliveries of the trigger `name` again, and return their number."""
        trigger = self.settings.current.get_trigger(name)
        return await self._worker.execute(lambda queue: queue.requeue_refused(trigger.name))

    async def _poll_forever(self) -> None:
        logged_message = None
        while True:
            message = None
            try:
                await self.poll_triggers()
            except (NikaError, OSError) as error:
                message = str(error)
            except Exception as error:
                message = str(build_internal_error(error))
            if message and message != logged_message:
                _logger.warning("triggers cannot fire: %s", message)
            logged_message = message
            await asyncio.sleep(self._poll_interval_seconds)
