"""The keys of `for_each.once_by`: those that a run has handled, and those that one has claimed.

Invariants:
- Within one task of one workflow, a key has at most one owner. A handled key is never also claimed.
- Each method is one transaction and is idempotent, so a Temporal worker may repeat it.

Each new key changes a page of its own, so copying the write-ahead log into the database is the slowest step. Only
`checkpoint` does that, which lets a run overlap it with its items.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec
from msgspec import Struct

from nika.storage.database import open_database, write_transaction
from nika.storage.layout import StateDirectory

_MAX_CACHE_KIBIBYTES = 16384
_MIGRATIONS = (
    (
        "CREATE TABLE tasks (id INTEGER PRIMARY KEY, workflow TEXT NOT NULL, path TEXT NOT NULL,"
        " UNIQUE (workflow, path))",
        "CREATE TABLE handled (task INTEGER, key TEXT, first_run_id TEXT NOT NULL, unit TEXT NOT NULL,"
        " time INTEGER NOT NULL, PRIMARY KEY (task, key)) WITHOUT ROWID",
        "CREATE TABLE claims (task INTEGER, key TEXT, first_run_id TEXT NOT NULL, unit TEXT NOT NULL,"
        " run_id TEXT NOT NULL, item_unit TEXT NOT NULL, PRIMARY KEY (task, key)) WITHOUT ROWID",
    ),
)
_AMONG_KEYS = "task = :task AND key IN (SELECT value FROM json_each(:keys))"
_SELECT_UNAVAILABLE = f"""
SELECT key, first_run_id = :first_run_id AND unit = :unit FROM handled WHERE {_AMONG_KEYS}
UNION ALL SELECT key, FALSE FROM claims WHERE {_AMONG_KEYS} AND (first_run_id, unit) != (:first_run_id, :unit)
"""
_OF_WORKFLOW = "task IN (SELECT id FROM tasks WHERE workflow = :workflow AND path = coalesce(:path, path))"
_SELECT_KEYS = f"""
SELECT path, key, run_id, NULL AS time FROM claims JOIN tasks ON task = tasks.id WHERE {_OF_WORKFLOW}
UNION ALL SELECT path, key, first_run_id, time FROM handled JOIN tasks ON task = tasks.id WHERE {_OF_WORKFLOW}
ORDER BY time DESC NULLS FIRST, path, key LIMIT :limit
"""
_COUNT_KEYS = """
SELECT workflow, path,
    (SELECT count(*) FROM handled WHERE task = tasks.id) AS handled_count,
    (SELECT count(*) FROM claims WHERE task = tasks.id) AS claimed_count
FROM tasks WHERE handled_count OR claimed_count ORDER BY workflow, path
"""


class Claim(Struct, frozen=True):
    """A key that the attempt `run_id` has claimed, for the item whose unit has the printed key `item_unit`."""

    task_id: int
    key: str
    run_id: str
    item_unit: str


class StoredKey(Struct, frozen=True):
    """A key of the task at `task`. `handled_time` is in seconds since the epoch, and None while it is only claimed."""

    task: str
    key: str
    run_id: str
    handled_time: int | None


class KeyCounts(Struct, frozen=True):
    """The number of keys of one task."""

    workflow: str
    task: str
    handled: int
    claimed: int


def has_item_store(root: str) -> bool:
    """Return whether a run of the project at `root` has ever used `once_by`."""
    return os.path.exists(f"{StateDirectory(root).state_directory}/items/items.sqlite")


class ItemStore:
    """A connection to the keys of the project at `root`. Use it as a context manager, on one thread at a time."""

    def __init__(self, root: str) -> None:
        self._connection = open_database(f"{StateDirectory(root).ensure_directory('items')}/items.sqlite", _MIGRATIONS)
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        self._connection.execute("PRAGMA wal_autocheckpoint = 0")
        self._connection.execute(f"PRAGMA cache_size = -{_MAX_CACHE_KIBIBYTES}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def checkpoint(self) -> None:
        """Copy the write-ahead log into the database, and empty it."""
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def claim_keys(
        self, workflow: str, path: str, item_units: dict[str, str], *, first_run_id: str, unit: str, run_id: str
    ) -> list[str]:
        """Claim each key that has no other owner, and return those keys, with the ones that this owner has handled.

        Args:
            workflow: The name of the root workflow.
            path: The task's names, such as `caller/task`.
            item_units: By key, the printed key of the item's unit.
            first_run_id: With `unit`, identifies the owner through all the attempts at a run.
            unit: The printed key of the task's unit, which differs between the iterations of a caller.
            run_id: The attempt, whose trace shows what became of each item.
        """
        connection, keys_json = self._connection, msgspec.json.encode(list(item_units)).decode()
        with write_transaction(connection):
            names = (workflow, path)
            connection.execute("INSERT OR IGNORE INTO tasks (workflow, path) VALUES (?, ?)", names)
            (task_id,) = connection.execute("SELECT id FROM tasks WHERE workflow = ? AND path = ?", names).fetchone()
            values = {"task": task_id, "keys": keys_json, "first_run_id": first_run_id, "unit": unit}
            is_owned = dict(connection.execute(_SELECT_UNAVAILABLE, values))  # by each key that cannot be claimed
            new_keys = sorted(item_units.keys() - is_owned.keys())
            claims = [(task_id, key, first_run_id, unit, run_id, item_units[key]) for key in new_keys]
            connection.executemany("REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?)", claims)
        return [key for key in item_units if is_owned.get(key, True)]

    def list_claims(self, workflow: str | None = None, path: str | None = None) -> list[Claim]:
        """Return the claims of the project, of `workflow`, or of its task at `path`."""
        query = "SELECT task, key, run_id, item_unit FROM claims" + (f" WHERE {_OF_WORKFLOW}" if workflow else "")
        return [Claim(*row) for row in self._connection.execute(query, {"workflow": workflow, "path": path})]

    def end_claims(self, handled: Iterable[Claim], released: Iterable[Claim]) -> None:
        """Record the keys of `handled` as handled, and free those of `released`. A claim that is gone is ignored."""
        handled_rows, released_rows = (
            [(claim.task_id, claim.key, claim.run_id) for claim in claims] for claims in (handled, released)
        )
        if not handled_rows and not released_rows:
            return
        same_claim = "FROM claims WHERE task = ? AND key = ? AND run_id = ?"
        with write_transaction(self._connection):
            insert = f"INSERT INTO handled SELECT task, key, first_run_id, unit, {int(time.time())} {same_claim}"
            self._connection.executemany(insert, handled_rows)
            self._connection.executemany(f"DELETE {same_claim}", handled_rows + released_rows)

    def count_keys(self) -> list[KeyCounts]:
        """Return the counts of each task that has a key."""
        return [KeyCounts(*row) for row in self._connection.execute(_COUNT_KEYS)]

    def iter_keys(self, workflow: str, path: str | None, limit: int | None) -> Iterator[StoredKey]:
        """Yield at most `limit` keys of `workflow` or its task at `path`: the claimed ones, then the latest handled."""
        values = {"workflow": workflow, "path": path, "limit": -1 if limit is None else limit}
        return (StoredKey(*row) for row in self._connection.execute(_SELECT_KEYS, values))

    def remove_keys(self, workflow: str, path: str | None, key: str | None) -> int:
        """Remove `key`, or every key, from `workflow` or its task at `path`. Return how many were removed."""
        condition = _OF_WORKFLOW if key is None else f"{_OF_WORKFLOW} AND key = :key"
        values = {"workflow": workflow, "path": path, "key": key}
        with write_transaction(self._connection):
            return sum(
                self._connection.execute(f"DELETE FROM {table} WHERE {condition}", values).rowcount
                for table in ("handled", "claims")
            )
