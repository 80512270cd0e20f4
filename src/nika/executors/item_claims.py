"""Executes the effects of `for_each.once_by`, against the project's keys or against none."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from nika.engine.effects import ClaimItemsEffect, ReleaseItemsEffect
from nika.errors import NikaError
from nika.storage.item_store import ItemStore
from nika.tools.offloading import run_shielded
from nika.trace.abandoned_claims import end_abandoned_claims
from nika.trace.store import TraceStore

type _ClaimResult = tuple[list[str], dict[str, int]]


class StoredItemClaims:
    """One run's access to the keys of the project at `root`. It must be closed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._store: ItemStore | None = None
        self._lock = asyncio.Lock()
        self._checkpoint: asyncio.Future[None] | None = None

    async def claim_items(self, effect: ClaimItemsEffect) -> _ClaimResult:
        def claim(store: ItemStore) -> _ClaimResult:
            task = effect.task
            claims = store.list_claims(task.workflow, task.path)
            retained_counts = end_abandoned_claims(store, TraceStore(self._root), claims)
            owned_keys = store.claim_keys(
                task.workflow,
                task.path,
                effect.item_units,
                first_run_id=effect.first_run_id,
                unit=effect.unit,
                run_id=task.run_id,
            )
            return owned_keys, retained_counts

        result = await self._use_store(claim)
        if self._checkpoint is None or self._checkpoint.done():
            self._checkpoint = asyncio.ensure_future(self._run_checkpoint())
        return result

    async def release_items(self, effect: ReleaseItemsEffect) -> None:
        def release(store: ItemStore) -> None:
            task, outcomes = effect.task, effect.has_succeeded
            claims = store.list_claims(task.workflow, task.path)
            ended = [claim for claim in claims if claim.run_id == task.run_id and claim.item_unit in outcomes]
            store.end_claims(
                handled=(claim for claim in ended if outcomes[claim.item_unit]),
                released=(claim for claim in ended if not outcomes[claim.item_unit]),
            )

        await self._use_store(release)

    async def aclose(self) -> None:
        if self._checkpoint:
            await self._checkpoint
        if self._store:
            self._store.close()

    async def _run_checkpoint(self) -> None:
        with suppress(NikaError):  # the log keeps the data, and the next claim tries again
            await self._use_store(ItemStore.checkpoint)

    async def _use_store[T](self, operation: Callable[[ItemStore], T]) -> T:
        async with self._lock:
            try:
                self._store = self._store or await run_shielded(ItemStore, self._root)
                return await run_shielded(operation, self._store)
            except (sqlite3.Error, OSError) as error:
                message = f"the keys of `once_by` in {self._root}/.nika/items cannot be read or written: {error}."
                raise NikaError("NIKA-USAGE-002", message) from None


class TransientItemClaims:
    """Stands for the keys of a project that has had no other run."""

    def __init__(self) -> None:
        self._owners: dict[tuple[str, str], tuple[str, str]] = {}  # by task and key: the task's and the item's unit

    async def claim_items(self, effect: ClaimItemsEffect) -> _ClaimResult:
        owned_keys = []
        for key, item_unit in effect.item_units.items():
            if self._owners.setdefault((effect.task.path, key), (effect.unit, item_unit))[0] == effect.unit:
                owned_keys.append(key)
        return owned_keys, {}

    async def release_items(self, effect: ReleaseItemsEffect) -> None:
        self._owners = {key: units for key, units in self._owners.items() if effect.has_succeeded.get(units[1], True)}
