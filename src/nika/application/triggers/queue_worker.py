"""Gives the event loop access to the queue. Operations that arrive during one commit share the next, and its fsync."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from nika.errors import NikaError
from nika.project.triggers import Trigger
from nika.storage.deliveries import Payload
from nika.storage.delivery_queue import DeliveryQueue, Receipt
from nika.storage.layout import StateDirectory

_UNAVAILABLE_CODE = "NIKA-TRIGGER-003"

type _Operation = Callable[[DeliveryQueue], Any]


class QueueWorker:
    """Executes operations on its own thread, which opens the database when the first one arrives."""

    def __init__(self, directory: StateDirectory) -> None:
        self._directory = directory
        self._queue: DeliveryQueue | None = None
        self._executor = ThreadPoolExecutor(1, "nika-queue")
        self._pending: list[tuple[_Operation, asyncio.Future[Any]]] = []
        self._commit_task: asyncio.Task[None] | None = None

    async def execute[T](self, operation: Callable[[DeliveryQueue], T]) -> T:
        """Return the result of `operation` once its writes are on disk. Cancelling this does not prevent them.

        Raises:
            NikaError: The database cannot be opened or written. Nothing was changed.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._pending.append((operation, future))
        if self._commit_task is None or self._commit_task.done():
            self._commit_task = asyncio.create_task(self._commit_pending())
        return await future

    async def add_delivery(self, trigger: Trigger, key: str | None, payload: Payload, now: datetime) -> Receipt:
        """Queue `payload`, unless a delivery of `trigger` has `key` already, and return once it is on disk.

        Raises:
            NikaError: The queue is full, or cannot be written.
        """
        name, max_queued = trigger.name, trigger.max_queued
        if receipt := await self.execute(lambda queue: queue.add_delivery(name, key, payload, now, max_queued)):
            return receipt
        message = f"the queue of trigger `{name}` holds `max_queued` ({max_queued:,}) deliveries. Try again later."
        raise NikaError(_UNAVAILABLE_CODE, message, transient=True)

    async def aclose(self) -> None:
        """Commit the pending operations, and close the database."""
        if self._commit_task:
            await self._commit_task
        self._executor.shutdown()
        if self._queue:
            self._queue.close()

    async def _commit_pending(self) -> None:
        loop = asyncio.get_running_loop()
        while self._pending:
            batch, self._pending = self._pending, []
            operations = [operation for operation, _ in batch]
            try:
                results = await loop.run_in_executor(self._executor, self._commit_batch, operations)
            except Exception as error:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)

    def _commit_batch(self, operations: list[_Operation]) -> list[Any]:
        try:
            queue = self._queue = self._queue or DeliveryQueue(self._directory)
            with queue.begin_transaction():
                return [operation(queue) for operation in operations]
        except (sqlite3.Error, OSError) as error:
            message = f"cannot write the queue in {self._directory.state_directory}: {error}."
            raise NikaError(_UNAVAILABLE_CODE, message, transient=True) from None
