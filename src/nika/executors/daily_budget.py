"""`daily_cost_usd`: reserves each model call's worst case in the ledger that all the project's runs share.

It follows the rules of `engine.budget`. A call that does not fit waits for the calls in flight, in any process. When
there are none, its output limit is lowered to what is left, or it is refused.
"""

import asyncio
import sqlite3
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from nika.catalog.formatting import format_dollars
from nika.catalog.prices import Price, get_price
from nika.engine.budget import BUDGET_EXHAUSTED_CODE, COST_TOLERANCE
from nika.engine.effects import ChatEffect, ScoreEffect, TimeoutSuspender
from nika.errors import NikaError
from nika.language.values import to_builtins
from nika.models.messages import Reply
from nika.project.settings import Project
from nika.storage.daily_spend import LEASE_SECONDS, CostReservation, DailySpend
from nika.trace.spend import ZERO_SPEND, Spend

_POLL_SECONDS = 0.02

type _ModelEffect = ChatEffect | ScoreEffect


class DailyBudget:
    """One run's share of the `daily_cost_usd` of `project`. It must be closed."""

    def __init__(self, project: Project) -> None:
        assert project.daily_cost_usd is not None
        self._project, self._limit_usd = project, project.daily_cost_usd
        self._ledger: DailySpend | None = None
        self._reservations: set[CostReservation] = set()
        self._queue_lock = asyncio.Lock()  # only this run's first waiting call polls the ledger
        self._renewal = asyncio.ensure_future(self._renew_leases())

    async def send_within_budget(
        self,
        effect: _ModelEffect,
        send: Callable[[_ModelEffect], Awaitable[Reply]],
        suspend_timeout: TimeoutSuspender | None,
    ) -> Reply:
        """Return the result of `send`, which receives `effect` with an output limit that the day's budget covers.

        Raises:
            NikaError: The call failed, does not fit, or its answer was cut at the lowered limit.
        """
        price, size = get_price(effect.request.model, self._project.prices), effect.max_size
        if price is None or size is None or not price.compute_cost(size.input_tokens, size.output_tokens):
            return await send(effect)

        def compute_worst_case(output_limit: int) -> float:
            return price.compute_cost(size.input_tokens, output_limit)

        min_limit = 1 if isinstance(effect, ChatEffect) else size.output_tokens
        with (suspend_timeout or nullcontext)():
            reservation = await self._reserve(compute_worst_case(min_limit), compute_worst_case(size.output_tokens))
        limits = range(1, size.output_tokens + 1)
        output_limit = bisect_right(limits, reservation.cost_usd + COST_TOLERANCE, key=compute_worst_case)
        if isinstance(effect, ChatEffect):
            effect = replace(effect, request=replace(effect.request, max_tokens=output_limit))
        cost_usd = reservation.cost_usd  # applies if no usage is reported
        try:
            reply = await send(effect)
            spend = _compute_spend(reply, price, reservation)
            cost_usd = spend.cost_usd
        except NikaError as error:
            cost_usd = 0.0 if error.unbilled else cost_usd
            raise
        finally:
            self._settle(reservation, cost_usd)
        if reply.finish == "length" and output_limit < size.output_tokens:
            raise self._build_exhausted_error(f"the answer was cut at the {output_limit:,} tokens left for it", spend)
        return reply

    async def aclose(self) -> None:
        self._renewal.cancel()
        if self._ledger:
            self._ledger.close()

    async def _reserve(self, min_cost_usd: float, max_cost_usd: float) -> CostReservation:
        async with self._queue_lock:
            while True:
                try:
                    self._ledger = self._ledger or DailySpend(self._project.root)
                    result = self._ledger.try_reserve(self._limit_usd, min_cost_usd, max_cost_usd)
                except (sqlite3.Error, OSError, NikaError) as error:
                    cause = error.message.rstrip(".") if isinstance(error, NikaError) else error
                    message = f"`daily_cost_usd` cannot be applied, because .nika/spend is unusable: {cause}."
                    raise NikaError("NIKA-USAGE-002", message, details={"spend": {}}, unbilled=True) from None
                if isinstance(result, CostReservation):
                    self._reservations.add(result)
                    return result
                if not result.may_be_refunded:
                    spent, worst_case = format_dollars(result.spent_usd), format_dollars(max_cost_usd)
                    cause = f"{spent} is spent today, and the next call needs up to {worst_case}"
                    raise self._build_exhausted_error(cause, ZERO_SPEND)
                await asyncio.sleep(_POLL_SECONDS)

    def _settle(self, reservation: CostReservation, cost_usd: float) -> None:
        assert self._ledger is not None
        self._reservations.remove(reservation)
        with suppress(sqlite3.Error):  # the call then stays charged at its worst case
            self._ledger.settle_reservation(reservation, cost_usd)

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 4)
            if self._ledger and self._reservations:
                with suppress(sqlite3.Error):
                    self._ledger.renew_leases(self._reservations)

    def _build_exhausted_error(self, cause: str, spend: Spend) -> NikaError:
        return NikaError(
            BUDGET_EXHAUSTED_CODE,
            f"the project's `daily_cost_usd` of {format_dollars(self._limit_usd)} is exhausted: {cause}. Resume after "
            "midnight UTC, or raise it in nika.yaml.",
            details={"limit": "daily_cost_usd", "spend": to_builtins(spend)},
            hard_stop=False,
        )


def _compute_spend(reply: Reply, price: Price, reservation: CostReservation) -> Spend:
    if usage := reply.usage:
        return Spend(usage.compute_cost(price), usage.input_tokens + usage.output_tokens, 1)
    return Spend(reservation.cost_usd, model_calls=1)
