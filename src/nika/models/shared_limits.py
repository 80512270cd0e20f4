"""Holds `limits` across all the processes of a project, in a SQLite file under `.nika/`.

Each call is a row with a lease, which its process renews while the call waits or runs. So a killed process gives up
its slots when their leases end. A row counts for one more minute after that. Calls are admitted in order of arrival.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import TYPE_CHECKING

from nika.errors import NikaError, UsageError
from nika.storage.database import open_database, write_transaction
from nika.storage.layout import StateDirectory

if TYPE_CHECKING:
    from nika.project.settings import ProviderLimits

_WINDOW_SECONDS = 60.0
_LEASE_SECONDS = 10.0
_POLL_SECONDS = 0.02
_MIGRATIONS = (
    (
        "CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY AUTOINCREMENT, provider TEXT, tokens INTEGER,"
        " start_time REAL, lease_end REAL)",
    ),
)
_SELECT_LOAD = """
SELECT
    total(start_time IS NULL AND lease_end > :now AND id < :id),
    total(start_time IS NOT NULL AND lease_end > :now),
    total(start_time > :window_start),
    total(tokens * (start_time IS NOT NULL AND lease_end > :window_start))
FROM calls WHERE provider = :provider
"""


class SharedLimits:
    """One run's connection to the project's record of recent model calls. It must be closed."""

    def __init__(self, project_root: str, get_time: Callable[[], float] = time.time) -> None:
        self._path = f"{StateDirectory(project_root).ensure_directory('limits')}/calls.sqlite"
        self._get_time = get_time
        self._connection: sqlite3.Connection | None = None
        self._queue_locks: dict[str, asyncio.Lock] = {}  # only this run's first waiting call of a provider has a row
        self._leased_ids: set[int] = set()
        self._renewal = asyncio.ensure_future(self._renew_leases())

    async def acquire(self, provider: str, limits: ProviderLimits, tokens: int) -> int:
        """Wait until a call that may use `tokens` fits the `limits` of `provider`, and return its id, to release."""
        async with self._queue_locks.setdefault(provider, asyncio.Lock()):
            with self._open_transaction() as connection:
                now = self._get_time()
                connection.execute("DELETE FROM calls WHERE lease_end < ?", (now - _WINDOW_SECONDS,))
                call_id = connection.execute(
                    "INSERT INTO calls (provider, tokens, lease_end) VALUES (?, ?, ?)",
                    (provider, tokens, now + _LEASE_SECONDS),
                ).lastrowid
            assert call_id is not None
            self._leased_ids.add(call_id)
            try:
                while not self._try_start(call_id, provider, limits, tokens):
                    await asyncio.sleep(_POLL_SECONDS)
            except BaseException:
                self.release(call_id, 0)
                raise
            return call_id

    def release(self, call_id: int, used_tokens: int) -> None:
        """End the call `call_id`. Its `used_tokens` count for another minute. If this fails, the lease ends it."""
        self._leased_ids.discard(call_id)
        with suppress(NikaError), self._open_transaction() as connection:
            values = (used_tokens, self._get_time(), call_id)
            connection.execute("UPDATE calls SET tokens = ?, lease_end = ? WHERE id = ?", values)

    async def aclose(self) -> None:
        self._renewal.cancel()
        if self._connection:
            self._connection.close()

    def _try_start(self, call_id: int, provider: str, limits: ProviderLimits, tokens: int) -> bool:
        with self._open_transaction() as connection:
            now = self._get_time()
            values = {"id": call_id, "provider": provider, "now": now, "window_start": now - _WINDOW_SECONDS}
            ahead_count, running_count, request_count, token_count = connection.execute(_SELECT_LOAD, values).fetchone()
            if (
                ahead_count
                or running_count >= (limits.concurrency or inf)
                or request_count >= (limits.requests_per_minute or inf)
                or (token_count and token_count + tokens > (limits.tokens_per_minute or inf))
            ):
                return False
            row = (call_id, provider, tokens, now, now + _LEASE_SECONDS)
            connection.execute("REPLACE INTO calls VALUES (?, ?, ?, ?, ?)", row)  # a suspended process's row is gone
            return True

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 4)
            if self._leased_ids:
                with suppress(NikaError), self._open_transaction() as connection:
                    rows = [(self._get_time() + _LEASE_SECONDS, call_id) for call_id in self._leased_ids]
                    connection.executemany("UPDATE calls SET lease_end = ? WHERE id = ?", rows)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or open_database(self._path, _MIGRATIONS, is_durable=False)
            with write_transaction(self._connection):
                yield self._connection
        except (sqlite3.Error, UsageError) as error:
            message = f"`limits` cannot be applied, because {self._path} is unusable ({error}). Delete that file."
            raise NikaError("NIKA-INFER-001", message, transient=True, unbilled=True) from None
