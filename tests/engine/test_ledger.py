"""The budget ledger: concurrent reservations never overspend or deadlock."""

import asyncio
import random

import pytest

from nika.engine import budget
from nika.errors import NikaError
from nika.language.model import Budget
from nika.trace.spend import Spend


def build_random_budget(rng):
    limits = {"cost_usd": rng.uniform(0, 5), "tokens": rng.randint(0, 4000), "model_calls": rng.randint(0, 40)}
    return Budget(**{name: value for name, value in limits.items() if rng.random() < 0.6})


async def run_concurrent_reservations(rng):
    """Calls of random sizes, on overlapping accounts, that finish or are cancelled at random moments."""
    run = budget.Account("run", build_random_budget(rng), Spend())
    tasks = [budget.Account(f"task {n}", build_random_budget(rng), Spend()) for n in range(3)]
    used = {account: Spend() for account in (run, *tasks)}

    async def run_call(accounts, input_tokens, requested_tokens):
        def compute_demand(limit):
            return (input_tokens + 3 * limit) / 1000, input_tokens + limit

        for _ in range(rng.randint(0, 5)):
            await asyncio.sleep(0)
        try:
            reservation = budget.try_reserve(accounts, compute_demand, requested_tokens)
            if isinstance(reservation, budget.Account):
                reservation = await budget.wait_to_reserve(reservation, accounts, compute_demand, requested_tokens)
        except NikaError as error:
            assert error.code == "NIKA-FENCE-001"
            return
        assert 1 <= reservation.output_limit <= requested_tokens
        assert (reservation.output_limit < requested_tokens) == bool(reservation.clamped_by)
        cost, tokens = reservation.cost, reservation.tokens
        try:
            for _ in range(rng.randint(0, 8)):
                await asyncio.sleep(0)
            cost, tokens = compute_demand(rng.randint(0, reservation.output_limit))
        finally:
            for account in accounts:
                used[account] += Spend(cost, tokens, 1)
            budget.settle_reservation(reservation, cost, tokens)

    calls = [
        asyncio.create_task(run_call((run, rng.choice(tasks)), rng.randint(1, 200), rng.randint(1, 600)))
        for _ in range(50)
    ]
    for _ in range(2000):  # a deadlock would outlast any number of iterations of the event loop
        await asyncio.sleep(0)
        if rng.random() < 0.2:
            rng.choice(calls).cancel()
        if all(call.done() for call in calls):
            break
    assert all(call.cancelled() or call.result() is None for call in calls)
    for account, spend in used.items():
        assert (account.in_flight, account.reserved_tokens, account.tokens) == (0, 0, spend.tokens)
        assert account.calls["model_calls"] == spend.model_calls
        for limit in ("cost_usd", "tokens", "model_calls"):
            maximum = getattr(account.budget, limit)
            assert maximum is None or getattr(spend, limit) <= maximum + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_ledger_never_overspends_or_deadlocks(seed):
    rng = random.Random(seed)
    for _ in range(100):
        asyncio.run(run_concurrent_reservations(rng))


def test_call_is_clamped_only_when_none_is_in_flight():
    account = budget.Account("it", Budget(tokens=100), Spend())

    def compute_demand(limit):
        return 0.0, 10 + limit

    first = budget.try_reserve([account], compute_demand, 60)
    assert budget.try_reserve([account], compute_demand, 60) is account
    budget.settle_reservation(first, 0.0, 50)
    assert budget.try_reserve([account], compute_demand, 60).output_limit == 40
