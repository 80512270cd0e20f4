"""A worker's executors: one for each run that it serves, so that connections and MCP sessions are reused."""

import asyncio
import os
import time

import msgspec
from msgspec import Struct

from nika.application.preparation import resolve_secrets
from nika.engine.effects import Effect, EffectRequest, EffectResult, ProgressCallback
from nika.errors import NikaError
from nika.executors.local import LocalExecutor
from nika.language.values import to_stored_json
from nika.security.secrets import Secrets
from nika.temporal.messages import PayloadRef, RunLocator
from nika.temporal.payloads import PayloadStore
from nika.temporal.snapshot import load_snapshot
from nika.tools.context import EffectContext

_IDLE_TIMEOUT_SECONDS = 600.0
_EVICTION_INTERVAL_SECONDS = 1.0


def build_unstarted_result(error: NikaError) -> PayloadRef:
    """Return the result of an effect that this worker cannot start. It is transient, since another worker may."""
    error.unbilled = error.transient = True
    return PayloadRef(plaintext=to_stored_json(EffectResult(error=error.to_record())).decode())


class _CacheEntry(Struct):
    executor: LocalExecutor
    secrets: Secrets
    payloads: PayloadStore
    active_count: int = 0
    last_used_at: float = 0.0


class ExecutorCache:
    """Executes effects on the event loop that created it, so that one which blocks that loop delays no heartbeat."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._entries: dict[RunLocator, _CacheEntry] = {}

    async def execute(
        self, locator: RunLocator, request: PayloadRef, on_progress: ProgressCallback | None = None
    ) -> PayloadRef:
        """Return the result of `request`. It may be called from any loop, and a cancellation awaits the clean-up."""
        cancelled = asyncio.Event()
        coroutine = self._execute_until_cancelled(cancelled, locator, request, on_progress)
        execution = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))
        try:
            return await asyncio.shield(execution)
        except asyncio.CancelledError:
            self._loop.call_soon_threadsafe(cancelled.set)
            await asyncio.wait([execution])
            raise

    async def evict_executors(self) -> None:
        """Keep closing the executors of runs that have ended or are idle. When cancelled, close all of them."""
        try:
            while True:
                await asyncio.sleep(_EVICTION_INTERVAL_SECONDS)
                for locator, entry in list(self._entries.items()):
                    is_idle = time.monotonic() - entry.last_used_at > _IDLE_TIMEOUT_SECONDS
                    if not entry.active_count and (is_idle or not os.path.exists(entry.payloads.marker_path)):
                        await self._entries.pop(locator).executor.aclose()
        finally:
            while self._entries:
                _, entry = self._entries.popitem()
                await entry.executor.aclose()

    async def _execute_until_cancelled(
        self, cancelled: asyncio.Event, locator: RunLocator, request: PayloadRef, on_progress: ProgressCallback | None
    ) -> PayloadRef:
        execution = asyncio.ensure_future(self._execute_request(locator, request, on_progress))
        cancellation = asyncio.ensure_future(cancelled.wait())
        cancellation.add_done_callback(lambda _: execution.cancel())
        try:
            return await execution
        finally:
            cancellation.cancel()

    async def _execute_request(
        self, locator: RunLocator, request: PayloadRef, on_progress: ProgressCallback | None
    ) -> PayloadRef:
        try:
            entry = self._entries.get(locator) or self._create_entry(locator)
            effect, context = msgspec.convert(
                entry.payloads.load_value(request, entry.secrets), tuple[Effect, EffectContext]
            )
        except NikaError as error:
            return build_unstarted_result(error)
        entry.active_count += 1
        try:
            result = await entry.executor.execute(EffectRequest(effect, context), on_progress)
            return entry.payloads.store_value(result, entry.secrets)
        finally:
            entry.active_count -= 1
            entry.last_used_at = time.monotonic()

    def _create_entry(self, locator: RunLocator) -> _CacheEntry:
        snapshot = load_snapshot(locator)
        secrets = resolve_secrets(snapshot.workflow, snapshot.project)
        payloads = PayloadStore(locator.project_root, locator.run_id)
        executor = LocalExecutor(snapshot.project, secrets, spec=snapshot.spec)
        entry = self._entries[locator] = _CacheEntry(executor, secrets, payloads)
        return entry
