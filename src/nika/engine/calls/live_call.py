"""A model call that is not in the trace: reserve its worst case, wait for the rate limit, send it, and settle.

Invariant: a reservation is always released or settled. A sent call with no usable token count is settled at its worst
case.
"""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.prices import Price, get_price, is_free
from nika.catalog.providers import PROVIDERS
from nika.engine import budget
from nika.engine.budget import Account, Reservation
from nika.engine.calls.admission import check_effect_allowed
from nika.engine.calls.input_size import InputSize, measure_input
from nika.engine.calls.model_filters import apply_answer_filter
from nika.engine.calls.response_stream import ResponseStream
from nika.engine.context import UnitContext
from nika.engine.effects import CallSize, ChatEffect, EffectResult, ScoreEffect, WorkerLostError
from nika.errors import NikaError
from nika.language.model import DEFAULT_MAX_TOKENS
from nika.models.messages import Reply, Request, ScoringRequest, Usage
from nika.trace.events import EffectStarted, ModelReplied
from nika.trace.spend import Spend
from nika.trace.unit_key import AccountKey, SupervisorCall

_RULES_VERSION = 1  # see `Reply.rules_version`
_MAX_SCORING_TOKENS = 256  # the output of a decision model for one question
_MAX_LOST_WORKERS = 3  # each lost call may have been billed, so this is lower than for other effects


class TokenBudget(Struct, frozen=True):
    """The account of an agent's `max_tokens_total`, and its key in the trace."""

    key: AccountKey
    account: Account


class AgentTurn(Struct, frozen=True):
    """What an agent already knows about its request.

    Attributes:
        author: The model that wrote the provider metadata in the request's messages.
        omitted_characters: Stored in the reply.
        is_summary: Whether the call compacts the history, so that its text is not an answer to stream.
    """

    size: InputSize
    token_budget: TokenBudget | None
    author: str
    omitted_characters: int = 0
    is_summary: bool = False


class CallOutcome(Struct, frozen=True):
    """A settled call, not yet recorded. Unless it `is_reusable`, only its spend counts, and a resume repeats it."""

    event: ModelReplied
    result: EffectResult
    is_reusable: bool = True


class LiveCall:
    """One masked request to one model, from its reservation to its outcome."""

    def __init__(
        self,
        context: UnitContext,
        request: Request | ScoringRequest,
        call_hash: str,
        input_text: str,
        turn: AgentTurn | None,
    ) -> None:
        self.context, self.request, self.call_hash, self.input_text = context, request, call_hash, input_text
        self.turn = turn
        self.size = turn.size if turn else measure_input(request)
        self.price: Price | None = get_price(request.model, context.run.project.prices)
        self.is_unpriced = self.price is None and not is_free(request.model)
        self.accounts = context.task.policy.accounts
        self.agent_account: AccountKey | None = None
        if turn and turn.token_budget:
            self.agent_account = turn.token_budget.key
            self.accounts += (turn.token_budget.account,)
        self.stream: ResponseStream | None = None

    async def execute(self) -> CallOutcome:
        """Make the call, and repeat it a bounded number of times if its Temporal worker is lost.

        Raises:
            NikaError: A budget refuses the call, or too many workers are lost.
        """
        for _ in range(_MAX_LOST_WORKERS):
            with suppress(WorkerLostError):  # the lost call stays settled at its worst case
                return await self._send_with_stream()
        self.context.calls.pending_call = None
        raise NikaError(
            "NIKA-TEMPORAL-005",
            f"{_MAX_LOST_WORKERS} workers in a row were lost during the call to `{self.request.model}`, and each call "
            "is counted at its worst case. See the workers' logs, then resume.",
            transient=True,
        )

    async def _send_with_stream(self) -> CallOutcome:
        context, responses = self.context, self.context.run.responses
        is_internal = isinstance(context.unit.key[-1], SupervisorCall) or (self.turn and self.turn.is_summary)
        if responses is None or is_internal:
            return await self._send()
        self.stream = ResponseStream(responses, context.unit, context.run.secrets, context.task.policy.deny_answer)
        try:
            outcome = await self._send()
            if outcome.result.error is None:
                self.stream.publish_remainder(outcome.result.value.text)
            return outcome
        finally:
            responses.end_response(context.unit)

    def _compute_worst_case(self, output_limit: int) -> tuple[float, int]:
        cost = self.price.compute_cost(self.size.max_tokens, output_limit) if self.price else 0.0
        return cost, self.size.estimated_tokens + output_limit

    def _select_output_limit(self) -> int:
        request = self.request
        if isinstance(request, ScoringRequest):
            return 0 if request.model.startswith("embedded/") else _MAX_SCORING_TOKENS
        if request.max_tokens is None and self.turn and self._is_limit_required():
            return self._select_turn_limit()
        return request.max_tokens or DEFAULT_MAX_TOKENS

    def _is_limit_required(self) -> bool:
        """Return whether the request must state its output limit: for a budget, or for an agent on Anthropic's API."""
        if self.accounts or self.turn is None:
            return bool(self.accounts)
        provider = PROVIDERS.get(self.request.model.partition("/")[0])
        return provider is not None and provider.protocol == "anthropic"

    def _select_turn_limit(self) -> int:
        """Return what the model allows, but at most half of a shared budget, so that other tasks need not wait."""
        from nika.catalog.capabilities import get_context_window, get_output_limit

        model_limit = get_output_limit(self.request.model) or DEFAULT_MAX_TOKENS
        free_tokens = (get_context_window(self.request.model) or 0) - self.size.estimated_tokens
        affordable_tokens = budget.find_affordable_limit(
            self.context.task.policy.accounts, self._compute_worst_case, 2 * model_limit
        )
        return min(model_limit, max(DEFAULT_MAX_TOKENS, min(free_tokens, affordable_tokens // 2)))

    async def _reserve(self) -> Reservation:
        """Reserve the worst case in every budget, then take a slot from the provider's rate limiter."""
        context, model = self.context, self.request.model
        if self.is_unpriced and any(account.budget.cost_usd is not None for account in self.accounts):
            raise NikaError(
                budget.BUDGET_EXHAUSTED_CODE,
                f"`{model}` has no known price, so a cost budget cannot hold. Add it to `prices` in nika.yaml.",
            )
        demand = (self.accounts, self._compute_worst_case, self._select_output_limit())
        reservation = budget.try_reserve(*demand)
        if isinstance(reservation, Account):
            with context.suspend_timeout():
                reservation = await budget.wait_to_reserve(reservation, *demand)
        rate_limiter = context.run.executor.rate_limiter
        try:
            if isinstance(self.request, ScoringRequest) and reservation.clamped_by:
                account, limit_name = reservation.clamped_by
                raise account.build_exhausted_error(limit_name, "the next decision does not fit")
            if not rate_limiter.try_acquire(model, reservation.tokens):
                with context.suspend_timeout():
                    await rate_limiter.acquire(model, reservation.tokens)
        except BaseException:
            budget.release_reservation(reservation)
            raise
        return reservation

    async def _send(self) -> CallOutcome:
        context = self.context
        reservation = await self._reserve()
        spend: Spend | None = None  # None until the call is sent
        try:
            effect = self._record_start(reservation)
            spend = self._build_spend(reservation.cost, reservation.tokens)  # applies if no reply arrives
            on_progress = self._report_progress if self.stream or context.activity else None
            result = await context.execute_effect(effect, self.call_hash, on_progress)
            spend = self._compute_billed_spend(result, spend)
        finally:
            context.run.executor.rate_limiter.release(
                self.request.model, reservation.tokens, spend.tokens if spend else 0
            )
            if spend is None:
                budget.release_reservation(reservation)
            else:
                budget.settle_reservation(reservation, spend.cost_usd, spend.tokens)
        event = self._build_result_event(spend)
        if result.error:
            return CallOutcome(event, result, is_reusable=result.error["code"] != budget.BUDGET_EXHAUSTED_CODE)
        return self._check_reply(event, result, reservation)

    def _record_start(self, reservation: Reservation) -> ChatEffect | ScoreEffect:
        """Write `EffectStarted`, and return the effect to execute."""
        context, run, request = self.context, self.context.run, self.request
        check_effect_allowed(context)
        worst_case = self._build_spend(reservation.cost, reservation.tokens)
        started = EffectStarted(
            context.unit,
            step=context.calls.step,
            model=request.model,
            agent_account=self.agent_account,
            input_text=run.secrets.mask_secrets(self.input_text) or None,
            spend=worst_case,
        )
        run.journal.append(started)
        if run.journal.write_error:
            check_effect_allowed(context)
        context.calls.pending_call = self._build_result_event(worst_case)
        has_daily_budget = run.project.daily_cost_usd is not None
        max_size = CallSize(self.size.max_tokens, reservation.output_limit) if has_daily_budget else None
        if isinstance(request, ScoringRequest):
            return ScoreEffect(request, max_size)
        if self._is_limit_required():
            request = replace(request, max_tokens=reservation.output_limit)
        return ChatEffect(request, max_size)

    def _build_result_event(self, spend: Spend) -> ModelReplied:
        return ModelReplied(
            self.context.unit,
            model=self.request.model,
            agent_account=self.agent_account,
            call_hash=self.call_hash,
            spend=spend,
        )

    def _report_progress(self, text: str) -> None:
        self.context.record_activity()
        if self.stream and text:
            self.stream.add_text(text)

    def _build_spend(self, cost: float, tokens: int) -> Spend:
        return Spend(cost, tokens, 1, 0, int(self.is_unpriced))

    def _compute_billed_spend(self, result: EffectResult, worst_case: Spend) -> Spend:
        if result.error is not None:
            error = NikaError.from_record(result.error)
            if "spend" in error.details:  # `daily_cost_usd` refused the call, or cut its answer
                return Spend(**error.details["spend"])
            return Spend(model_calls=1) if error.unbilled else worst_case
        usage: Usage | None = result.value.usage
        if usage is None:
            return worst_case
        tokens = usage.input_tokens + usage.output_tokens
        if usage.cost_usd is not None:
            return Spend(usage.cost_usd, tokens, 1)
        return self._build_spend(usage.compute_cost(self.price) if self.price else 0.0, tokens)

    def _check_reply(self, event: ModelReplied, result: EffectResult, reservation: Reservation) -> CallOutcome:
        """Return the outcome of the reply in `result`, which is an error if a budget truncated it or it is rejected."""
        reply: Reply = result.value
        self._report_dropped_options(reply)
        if reply.finish == "length" and reservation.clamped_by:
            account, limit_name = reservation.clamped_by
            cause = f"the answer was cut at the {reservation.output_limit:,} tokens left for it"
            error = account.build_exhausted_error(limit_name, cause)
            return CallOutcome(event, EffectResult(error=error.to_record()), is_reusable=False)
        try:
            self._require_usage(reply)
            apply_answer_filter(self.context, reply)
        except NikaError as error:
            return CallOutcome(event, EffectResult(error=error.to_record()))
        if self.turn or reply.finish == "length":
            omitted_characters = self.turn.omitted_characters if self.turn else 0
            reply = replace(reply, omitted_characters=omitted_characters, rules_version=_RULES_VERSION)
        return CallOutcome(event, replace(result, value=reply))

    def _report_dropped_options(self, reply: Reply) -> None:
        model = self.request.model
        for option in reply.dropped:
            self.context.warn_once(
                (model, option), f"`{model}` does not accept the option `{option}`, and ran without it."
            )

    def _require_usage(self, reply: Reply) -> None:
        if reply.usage is None and self.price is not None and reply.finish != "malformed_call":
            raise NikaError(
                "NIKA-AGENT-005" if self.turn else "NIKA-INFER-003",
                f"`{self.request.model}` has a price but its server reported no token usage, so the call is "
                "counted at its worst case and its answer is not used. Use a server that reports usage.",
            )
