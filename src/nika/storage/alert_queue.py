"""The alerts that wait for delivery. An ID is remembered after its delivery, so no alert is queued twice."""

import os
from collections.abc import Callable

from nika.storage.database import open_database, write_transaction
from nika.storage.layout import StateDirectory

_EXPIRY_SECONDS = 7 * 86400
_MAX_DELAY_SECONDS = 600
_LEASE_SECONDS = 30  # longer than a request may take
_MIGRATIONS = (
    (
        "CREATE TABLE alerts (id TEXT PRIMARY KEY, body BLOB, queued_time REAL NOT NULL, due_time REAL,"
        " failure_count INTEGER NOT NULL DEFAULT 0)",
        "CREATE INDEX due_alerts ON alerts (due_time) WHERE due_time IS NOT NULL",
        "CREATE INDEX alerts_by_age ON alerts (queued_time)",
    ),
    ("CREATE TABLE watched_runs (id TEXT PRIMARY KEY, page_url TEXT, start_time REAL NOT NULL)",),
)


def has_alert_queue(root: str) -> bool:
    """Return whether the project at `root` has ever queued an alert."""
    return os.path.exists(f"{StateDirectory(root).state_directory}/alerts/alerts.sqlite")


class AlertQueue:
    """A connection to the queue of the project at `root`. It must be closed."""

    def __init__(self, root: str, get_time: Callable[[], float]) -> None:
        path = f"{StateDirectory(root).ensure_directory('alerts')}/alerts.sqlite"
        self._connection = open_database(path, _MIGRATIONS)
        self._get_time = get_time

    def close(self) -> None:
        self._connection.close()

    def add_alert(self, alert_id: str, body: bytes) -> None:
        """Queue `body`, unless `alert_id` was queued before. Alerts older than a week are dropped."""
        now = self._get_time()
        with write_transaction(self._connection):
            self._connection.execute("DELETE FROM alerts WHERE queued_time < ?", (now - _EXPIRY_SECONDS,))
            self._connection.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?, 0)", (alert_id, body, now, now))

    def add_watched_run(self, run_id: str, page_url: str | None) -> None:
        """Record that the end of the run `run_id` may need an alert, whose link starts with `page_url`."""
        statement = "INSERT OR IGNORE INTO watched_runs VALUES (?, ?, ?)"
        self._connection.execute(statement, (run_id, page_url, self._get_time()))

    def list_watched_runs(self) -> list[tuple[str, str | None, float]]:
        """Return the ID, the page's URL and the age in seconds of each watched run."""
        query = "SELECT id, page_url, ? - start_time FROM watched_runs"
        return self._connection.execute(query, (self._get_time(),)).fetchall()

    def remove_watched_runs(self, run_ids: list[str]) -> None:
        with write_transaction(self._connection):
            self._connection.executemany("DELETE FROM watched_runs WHERE id = ?", zip(run_ids, strict=True))

    def has_due_alert(self) -> bool:
        query = "SELECT 1 FROM alerts WHERE due_time <= ?"
        return bool(self._connection.execute(query, (self._get_time(),)).fetchall())

    def take_due_alert(self) -> tuple[str, bytes] | None:
        """Return the ID and body of the alert that has been due longest. No other process takes it during its lease."""
        now = self._get_time()
        rows = self._connection.execute(
            "UPDATE alerts SET due_time = ? WHERE id = (SELECT id FROM alerts WHERE due_time <= ? ORDER BY due_time)"
            " RETURNING id, body",
            (now + _LEASE_SECONDS, now),
        ).fetchall()
        return rows[0] if rows else None

    def record_delivery(self, alert_id: str) -> None:
        self._connection.execute("UPDATE alerts SET body = NULL, due_time = NULL WHERE id = ?", (alert_id,))

    def record_failure(self, alert_id: str, min_delay_seconds: float) -> None:
        """Make the alert due again after a delay that doubles from one second, and is at least `min_delay_seconds`."""
        self._connection.execute(
            "UPDATE alerts SET due_time = ? + min(max(1 << min(failure_count, 20), ?), ?),"
            " failure_count = failure_count + 1 WHERE id = ? AND due_time IS NOT NULL",
            (self._get_time(), min_delay_seconds, _MAX_DELAY_SECONDS, alert_id),
        )
