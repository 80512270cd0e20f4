"""Budgets that cannot be exceeded: a call's worst case is reserved before it is sent, and settled afterwards.

Invariants, for each account and each thing that it limits:
- spent + reserved never exceeds the limit at the moment of a reservation;
- a call waits only on an account that has a reservation in flight, whose settling serves the queue: so no deadlock;
- a call is clamped or refused only by accounts with nothing in flight, so only when waiting could not help.
Counts of calls are exact, so they are charged at once and never waited for.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from nika.catalog.formatting import format_count, format_dollars
from nika.errors import NikaError
from nika.language.model import Budget
from nika.trace.spend import Spend

type CallKind = Literal["model_calls", "tool_calls"]
type LimitName = Literal["cost_usd", "tokens"] | CallKind  # the fields of a Budget
type Shortage = tuple[Account, LimitName]
type Demand = Callable[[int], tuple[float, int]]  # a call's worst-case cost and tokens, given its output limit
BUDGET_EXHAUSTED_CODE = "NIKA-FENCE-001"
COST_TOLERANCE = 1e-12


class Account:
    """The spend and the reservations of one budget. `code` is the error code for its exhaustion."""

    def __init__(self, label: str, budget: Budget, spent: Spend, code: str = BUDGET_EXHAUSTED_CODE) -> None:
        self.label = label  # the setting, as the user knows it
        self.budget = budget
        self.code = code
        self.cost, self.tokens = spent.cost_usd, spent.tokens
        self.calls = {"model_calls": spent.model_calls, "tool_calls": spent.tool_calls}
        self.reserved_cost, self.reserved_tokens, self.in_flight = 0.0, 0, 0
        self.queue: deque[_PendingReservation] = deque()

    def find_exceeded_limit(self, cost: float, tokens: int) -> LimitName | None:
        """Return the name of the limit that reserving `cost` and `tokens` would exceed, if any."""
        budget = self.budget
        if budget.cost_usd is not None and self.cost + self.reserved_cost + cost > budget.cost_usd + COST_TOLERANCE:
            return "cost_usd"
        if budget.tokens is not None and self.tokens + self.reserved_tokens + tokens > budget.tokens:
            return "tokens"
        return None

    def build_exhausted_error(self, limit: LimitName, cause: str) -> NikaError:
        """Return the error that says `limit` is exhausted. `cause` completes its sentence."""
        allowed = getattr(self.budget, limit)
        if limit == "cost_usd":
            usage = f"{format_dollars(self.cost)} of {format_dollars(allowed)}"
        else:
            used = self.tokens if limit == "tokens" else self.calls[limit]
            usage = f"{used:,} of {format_count(allowed, limit.removesuffix('s').replace('_', ' '))}"
        return NikaError(
            self.code,
            f"{self.label} is exhausted: {usage} spent, and {cause}. Raise it and resume to go on.",
            details={"limit": limit},
            hard_stop=self.budget.hard_stop,
        )


class Reservation(Struct, frozen=True):
    """One call's worst case, reserved in each of `accounts`."""

    accounts: Sequence[Account]
    output_limit: int
    cost: float
    tokens: int
    clamped_by: Shortage | None  # the account and the limit that lowered the output limit


class _PendingReservation(Struct, frozen=True):
    accounts: Sequence[Account]
    demand: Demand
    requested_tokens: int
    future: asyncio.Future[Reservation]


def _find_shortages(accounts: Sequence[Account], cost: float, tokens: int) -> list[Shortage]:
    """Return each account that cannot cover `cost` and `tokens`, with the name of the limit."""
    return [(account, name) for account in accounts if (name := account.find_exceeded_limit(cost, tokens))]


def _select_shortage(shortages: list[Shortage]) -> Shortage:
    """Return the shortage to report: one with `hard_stop`, if there is any."""
    return max(shortages, key=lambda shortage: shortage[0].budget.hard_stop)


def charge_call(accounts: Sequence[Account], kind: CallKind) -> None:
    """Charge one call of `kind` to every account, or raise NikaError if one has none left."""
    exhausted: list[Shortage] = [
        (account, kind)
        for account in accounts
        if (maximum := getattr(account.budget, kind)) is not None and account.calls[kind] >= maximum
    ]
    if exhausted:
        raise _select_shortage(exhausted)[0].build_exhausted_error(kind, "another is needed")
    for account in accounts:
        account.calls[kind] += 1


def find_affordable_limit(accounts: Sequence[Account], demand: Demand, max_tokens: int) -> int:
    """Return the highest output limit, up to `max_tokens`, that every account can cover now; -1 if there is none."""
    if not _find_shortages(accounts, *demand(max_tokens)):
        return max_tokens
    return bisect_left(range(max_tokens), True, key=lambda limit: bool(_find_shortages(accounts, *demand(limit)))) - 1


def try_reserve(accounts: Sequence[Account], demand: Demand, requested_tokens: int) -> Reservation | Account:
    """Reserve a call's worst case in every account, or return the account to wait on.

    Args:
        accounts: Every budget that applies to the call.
        demand: Computes the worst case from an output limit.
        requested_tokens: The call's output limit, which is lowered if waiting could not make it fit.

    Raises:
        NikaError: The call cannot fit with any output limit.
    """
    cost, tokens = demand(requested_tokens)
    output_limit, clamped_by = requested_tokens, None
    if shortages := _find_shortages(accounts, cost, tokens):
        for account, _ in shortages:
            if account.in_flight:
                return account
        output_limit = find_affordable_limit(accounts, demand, requested_tokens)
        clamped_by = _select_shortage(_find_shortages(accounts, *demand(output_limit + 1)))
        if output_limit < min(1, requested_tokens):
            account, limit_name = clamped_by
            worst_case = format_dollars(cost) if limit_name == "cost_usd" else format_count(tokens, "token")
            raise account.build_exhausted_error(limit_name, f"the next call needs up to {worst_case}")
        cost, tokens = demand(output_limit)
    charge_call(accounts, "model_calls")
    for account in accounts:
        account.reserved_cost += cost
        account.reserved_tokens += tokens
        account.in_flight += 1
    return Reservation(accounts, output_limit, cost, tokens, clamped_by)


async def wait_to_reserve(
    blocking_account: Account, accounts: Sequence[Account], demand: Demand, requested_tokens: int
) -> Reservation:
    """Queue on the `blocking_account` that `try_reserve` returned, until the same reservation is made or refused."""
    pending = _PendingReservation(accounts, demand, requested_tokens, asyncio.get_running_loop().create_future())
    blocking_account.queue.append(pending)
    try:
        return await pending.future
    except asyncio.CancelledError:
        if pending.future.done() and not pending.future.cancelled() and pending.future.exception() is None:
            release_reservation(pending.future.result())
        raise


def release_reservation(reservation: Reservation) -> None:
    """Cancel the reservation of a call that was never sent."""
    for account in reservation.accounts:
        account.calls["model_calls"] -= 1
    settle_reservation(reservation, 0.0, 0)


def settle_reservation(reservation: Reservation, cost: float, tokens: int) -> None:
    """Replace `reservation` with the real `cost` and `tokens`, and serve the calls that wait."""
    for account in reservation.accounts:
        account.cost += cost
        account.tokens += tokens
        account.in_flight -= 1
        account.reserved_tokens -= reservation.tokens
        account.reserved_cost = account.reserved_cost - reservation.cost if account.in_flight else 0.0
    for account in reservation.accounts:
        _serve_queue(account)


def _serve_queue(account: Account) -> None:
    queue = account.queue
    while queue:
        pending = queue[0]
        if not pending.future.done():
            try:
                result = try_reserve(pending.accounts, pending.demand, pending.requested_tokens)
            except NikaError as error:
                pending.future.set_exception(error)
            else:
                if result is account:
                    return
                if isinstance(result, Account):
                    result.queue.append(pending)
                else:
                    pending.future.set_result(result)
        queue.popleft()
