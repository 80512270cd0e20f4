"""The deliveries of a project and the progress of its schedules, in `.nika/triggers/queue.sqlite`.

Invariants:
- A trigger has at most one delivery with a given key. Rows are kept, so a key never starts a second run.
- `backlogs` counts each trigger's unfinished deliveries. SQL triggers maintain it, so no insert has to count rows.
- A finished delivery has no payload, unless it was refused and so can be queued again.
"""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from nika.storage.database import open_database, write_transaction
from nika.storage.deliveries import Delivery, DeliveryState, Payload
from nika.storage.layout import StateDirectory

TRIGGERS_DIRECTORY = "triggers"

_DATABASE_FILE = "queue.sqlite"
_DELIVERY_COLUMNS = ", ".join(f'"{name}"' for name in Delivery.__struct_fields__)
_MIGRATIONS = (
    (
        """CREATE TABLE deliveries (
            id INTEGER PRIMARY KEY, "trigger" TEXT NOT NULL, "key" TEXT, state TEXT NOT NULL,
            is_finished INTEGER NOT NULL DEFAULT 0, received_at TEXT NOT NULL, run_id TEXT, result TEXT, message TEXT,
            UNIQUE ("trigger", "key"))""",
        'CREATE INDEX history ON deliveries ("trigger", id)',
        'CREATE INDEX unfinished ON deliveries ("trigger", id) WHERE NOT is_finished',
        "CREATE TABLE payloads (delivery_id INTEGER PRIMARY KEY, json BLOB NOT NULL)",
        'CREATE TABLE backlogs ("trigger" TEXT PRIMARY KEY, delivery_count INTEGER NOT NULL)',
        """CREATE TRIGGER count_insert AFTER INSERT ON deliveries BEGIN
            INSERT INTO backlogs VALUES (new."trigger", 1)
            ON CONFLICT DO UPDATE SET delivery_count = delivery_count + 1;
        END""",
        """CREATE TRIGGER count_update AFTER UPDATE OF is_finished ON deliveries BEGIN
            UPDATE backlogs SET delivery_count = delivery_count + old.is_finished - new.is_finished
            WHERE "trigger" = new."trigger";
        END""",
        'CREATE TABLE schedules ("trigger" TEXT PRIMARY KEY, definition TEXT NOT NULL, checked_at TEXT NOT NULL)',
    ),
)


class Receipt(Struct, frozen=True):
    """The delivery that holds a firing. `is_new` is false if an earlier one has the same key."""

    delivery_id: int
    is_new: bool


def has_delivery_queue(directory: StateDirectory) -> bool:
    """Return whether the project has a queue, without creating one."""
    return os.path.exists(f"{directory.state_directory}/{TRIGGERS_DIRECTORY}/{_DATABASE_FILE}")


class DeliveryQueue:
    """A connection to the queue. Methods block, and those that write must be called inside `begin_transaction`.

    Raises:
        UsageError: The database cannot be opened.
    """

    def __init__(self, directory: StateDirectory) -> None:
        path = f"{directory.ensure_directory(TRIGGERS_DIRECTORY)}/{_DATABASE_FILE}"
        self._connection = open_database(path, _MIGRATIONS)
        self._execute = self._connection.execute

    def close(self) -> None:
        self._connection.close()

    def begin_transaction(self) -> AbstractContextManager[None]:
        """Return a context whose writes are on disk when it exits, or are all undone if it raises."""
        return write_transaction(self._connection)

    # Adding and updating deliveries

    def add_delivery(
        self, trigger: str, key: str | None, payload: Payload, now: datetime, max_queued: int | None
    ) -> Receipt | None:
        """Queue `payload` unless `key` is known. Return None if `max_queued` deliveries are unfinished."""
        if row := self._execute(
            'SELECT id FROM deliveries WHERE "trigger" = ? AND "key" = ?', (trigger, key)
        ).fetchone():
            return Receipt(row[0], is_new=False)
        if max_queued is not None and self.count_unfinished(trigger) >= max_queued:
            return None
        delivery_id = self._insert_delivery(trigger, key, now)
        self._execute("INSERT INTO payloads VALUES (?, ?)", (delivery_id, msgspec.json.encode(payload)))
        return Receipt(delivery_id, is_new=True)

    def add_manual_run(self, trigger: str, started_at: datetime, run_id: str, result: str) -> None:
        """Add a run that `nika triggers fire` has executed to the history."""
        delivery_id = self._insert_delivery(trigger, None, started_at)
        self.record_run(delivery_id, DeliveryState.STARTED, run_id)
        self.finish_delivery(delivery_id, DeliveryState.ENDED, result=result)

    def _insert_delivery(self, trigger: str, key: str | None, now: datetime) -> int:
        statement = 'INSERT INTO deliveries ("trigger", "key", state, received_at) VALUES (?, ?, ?, ?) RETURNING id'
        ((delivery_id,),) = self._execute(statement, (trigger, key, DeliveryState.QUEUED, now.isoformat()))
        return int(delivery_id)

    def record_run(self, delivery_id: int, state: DeliveryState, run_id: str) -> None:
        """Name the delivery's latest attempt. `state` is STARTING or STARTED."""
        statement = "UPDATE deliveries SET state = ?, run_id = ?, message = NULL WHERE id = ?"
        self._execute(statement, (state, run_id, delivery_id))

    def record_delay(self, delivery_id: int, message: str) -> None:
        """Record why an unfinished delivery cannot proceed now."""
        statement = "UPDATE deliveries SET message = :message WHERE id = :id AND message IS NOT :message"
        self._execute(statement, {"message": message, "id": delivery_id})

    def finish_delivery(
        self, delivery_id: int, state: DeliveryState, *, result: str | None = None, message: str | None = None
    ) -> None:
        """Give the delivery its final `state`."""
        statement = "UPDATE deliveries SET state = ?, is_finished = 1, result = ?, message = ? WHERE id = ?"
        self._execute(statement, (state, result, message, delivery_id))
        if state is not DeliveryState.REFUSED:
            self._execute("DELETE FROM payloads WHERE delivery_id = ?", (delivery_id,))

    def release_key(self, delivery_id: int) -> None:
        """Let a later delivery have the key of this one, which started no run."""
        self._execute('UPDATE deliveries SET "key" = NULL WHERE id = ?', (delivery_id,))

    def requeue_refused(self, trigger: str) -> int:
        """Queue each refused delivery of `trigger` again, and return their number."""
        statement = 'UPDATE deliveries SET state = ?, is_finished = 0, message = NULL WHERE "trigger" = ? AND state = ?'
        return self._execute(statement, (DeliveryState.QUEUED, trigger, DeliveryState.REFUSED)).rowcount

    # Reading deliveries

    def count_unfinished(self, trigger: str) -> int:
        row = self._execute('SELECT delivery_count FROM backlogs WHERE "trigger" = ?', (trigger,)).fetchone()
        return int(row[0]) if row else 0

    def count_deliveries(self, trigger: str) -> int:
        return int(self._execute('SELECT count(*) FROM deliveries WHERE "trigger" = ?', (trigger,)).fetchone()[0])

    def list_backlogged_triggers(self) -> list[str]:
        """Return the names of the triggers that have unfinished deliveries."""
        return [name for (name,) in self._execute('SELECT "trigger" FROM backlogs WHERE delivery_count > 0')]

    def list_unfinished(self, trigger: str, limit: int) -> list[Delivery]:
        """Return the oldest unfinished deliveries."""
        return self._select(
            'INDEXED BY unfinished WHERE "trigger" = ? AND NOT is_finished ORDER BY id LIMIT ?', trigger, limit
        )

    def list_deliveries(self, trigger: str, limit: int, offset: int = 0) -> list[Delivery]:
        """Return deliveries in any state, newest first."""
        return self._select('WHERE "trigger" = ? ORDER BY id DESC LIMIT ? OFFSET ?', trigger, limit, offset)

    def find_last_attempted(self, trigger: str) -> Delivery | None:
        """Return the newest delivery that has a run or was refused."""
        clauses = 'WHERE "trigger" = ? AND (run_id IS NOT NULL OR state = ?) ORDER BY id DESC LIMIT 1'
        return next(iter(self._select(clauses, trigger, DeliveryState.REFUSED)), None)

    def list_unfinished_run_ids(self) -> list[str]:
        """Return the runs that the unfinished deliveries of all triggers name."""
        statement = "SELECT run_id FROM deliveries INDEXED BY unfinished WHERE NOT is_finished AND run_id IS NOT NULL"
        return [run_id for (run_id,) in self._execute(statement)]

    def read_payload(self, delivery_id: int) -> Payload:
        """Return the payload of an unfinished delivery."""
        ((data,),) = self._execute("SELECT json FROM payloads WHERE delivery_id = ?", (delivery_id,))
        return msgspec.json.decode(data, type=Payload)

    def _select(self, clauses: str, *parameters: Any) -> list[Delivery]:
        rows = self._execute(f"SELECT {_DELIVERY_COLUMNS} FROM deliveries {clauses}", parameters)
        return [msgspec.convert(dict(zip(Delivery.__struct_fields__, row, strict=True)), Delivery) for row in rows]

    # Schedules

    def find_schedule_cursor(self, trigger: str, definition: str) -> datetime | None:
        """Return the time up to which the schedule has been processed; None if it is new or has been redefined."""
        statement = 'SELECT checked_at FROM schedules WHERE "trigger" = ? AND definition = ?'
        row = self._execute(statement, (trigger, definition)).fetchone()
        return datetime.fromisoformat(row[0]) if row else None

    def set_schedule_cursor(self, trigger: str, definition: str, checked_at: datetime) -> None:
        self._execute("REPLACE INTO schedules VALUES (?, ?, ?)", (trigger, definition, checked_at.isoformat()))

    def remove_other_schedules(self, triggers: Collection[str]) -> None:
        """Forget every schedule except `triggers`, so that one that is declared again has missed nothing."""
        statement = 'DELETE FROM schedules WHERE "trigger" NOT IN (SELECT value FROM json_each(?))'
        self._execute(statement, (msgspec.json.encode(list(triggers)).decode(),))
