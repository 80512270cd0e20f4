"""What all the runs of a project have spent on each UTC day, for `daily_cost_usd`.

Invariants:
- A call's worst case is charged to its day before the call is sent, and never takes that day past the limit. Settling
  refunds the difference, so the call of a killed process stays charged at its worst case.
- A reservation has a lease, which its process renews. Other calls wait for a refund only while a lease is current.
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import closing

from msgspec import Struct

from nika.storage.database import open_database, write_transaction
from nika.storage.layout import StateDirectory

LEASE_SECONDS = 10.0
_UNITS_PER_DOLLAR = 10**12  # amounts are stored as integers, so that a refund is exact
_MIGRATIONS = (
    (
        "CREATE TABLE days (day TEXT PRIMARY KEY, amount INTEGER NOT NULL) WITHOUT ROWID",
        "CREATE TABLE leases (id INTEGER PRIMARY KEY AUTOINCREMENT, day TEXT NOT NULL, end_time REAL NOT NULL)",
    ),
)
_CHARGE = "INSERT INTO days VALUES (?, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"


class CostReservation(Struct, frozen=True):
    """`cost_usd` that is charged to `day` until it is settled."""

    lease_id: int
    day: str
    cost_usd: float


class Shortfall(Struct, frozen=True):
    """Why nothing was reserved. If `may_be_refunded`, a call in flight may still make room."""

    spent_usd: float
    may_be_refunded: bool


def _format_day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def read_daily_costs(root: str) -> dict[str, float]:
    """Return the US dollars that the project at `root` spent, by UTC day such as `2027-01-31`, newest first."""
    if not os.path.exists(f"{StateDirectory(root).state_directory}/spend"):
        return {}
    with closing(DailySpend(root)) as ledger:
        return ledger.read_costs()


def read_spent_cost(root: str) -> float:
    """Return the US dollars that the project at `root` has spent or reserved today."""
    return read_daily_costs(root).get(_format_day(time.time()), 0.0)


class DailySpend:
    """A connection to the ledger of the project at `root`. It must be closed."""

    def __init__(self, root: str, get_time: Callable[[], float] = time.time) -> None:
        path = f"{StateDirectory(root).ensure_directory('spend')}/spend.sqlite"
        self._connection = open_database(path, _MIGRATIONS, is_durable=False)
        self._get_time = get_time

    def close(self) -> None:
        self._connection.close()

    def read_costs(self) -> dict[str, float]:
        rows = self._connection.execute("SELECT day, amount FROM days ORDER BY day DESC")
        return {day: amount / _UNITS_PER_DOLLAR for day, amount in rows}

    def try_reserve(self, limit_usd: float, min_cost_usd: float, max_cost_usd: float) -> CostReservation | Shortfall:
        """Reserve `max_cost_usd`; or what is left of `limit_usd`, if that is `min_cost_usd` and cannot increase."""
        connection = self._connection
        with write_transaction(connection):
            now = self._get_time()
            day = _format_day(now)
            connection.execute("DELETE FROM leases WHERE end_time < ?", (now,))
            (spent,) = connection.execute("SELECT coalesce(sum(amount), 0) FROM days WHERE day = ?", (day,)).fetchone()
            available, amount = _to_units(limit_usd) - spent, _to_units(max_cost_usd)
            if amount > available:
                has_lease = bool(connection.execute("SELECT 1 FROM leases WHERE day = ?", (day,)).fetchone())
                if has_lease or _to_units(min_cost_usd) > available:
                    return Shortfall(spent / _UNITS_PER_DOLLAR, has_lease)
                amount = available
            connection.execute(_CHARGE, (day, amount))
            lease = connection.execute("INSERT INTO leases (day, end_time) VALUES (?, ?)", (day, now + LEASE_SECONDS))
        assert lease.lastrowid is not None
        return CostReservation(lease.lastrowid, day, amount / _UNITS_PER_DOLLAR)

    def settle_reservation(self, reservation: CostReservation, cost_usd: float) -> None:
        """Replace the charge of `reservation` with `cost_usd`."""
        with write_transaction(self._connection):
            self._connection.execute(_CHARGE, (reservation.day, _to_units(cost_usd) - _to_units(reservation.cost_usd)))
            self._connection.execute("DELETE FROM leases WHERE id = ?", (reservation.lease_id,))

    def renew_leases(self, reservations: Iterable[CostReservation]) -> None:
        end_time = self._get_time() + LEASE_SECONDS
        with write_transaction(self._connection):
            rows = [(reservation.lease_id, reservation.day, end_time) for reservation in reservations]
            self._connection.executemany("REPLACE INTO leases VALUES (?, ?, ?)", rows)


def _to_units(cost_usd: float) -> int:
    return round(cost_usd * _UNITS_PER_DOLLAR)
