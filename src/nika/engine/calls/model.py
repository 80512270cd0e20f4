"""One model call: mask, filter and hash it; then replay it, or send it on the first route that serves it.

Invariants:
- Every request to a model goes through `prepare_call` and `complete_call`, so none skips masking, filters or budgets.
- A call's hash covers all its routes, and not the one that served it. Only the last route's result takes a step.
- The inputs of a call's hash never change, because later releases must find the results that earlier ones stored.
"""

from collections.abc import Awaitable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.engine.calls import fallback
from nika.engine.calls.admission import check_effect_allowed
from nika.engine.calls.fallback import Routes
from nika.engine.calls.live_call import AgentTurn, CallOutcome, LiveCall
from nika.engine.calls.model_filters import apply_answer_filter, apply_prompt_filter
from nika.engine.calls.request_masking import mask_request
from nika.engine.context import UnitContext
from nika.engine.effects import EffectResult, unwrap_result
from nika.errors import NikaError
from nika.language.model import Agent, Infer
from nika.language.values import to_json
from nika.models.messages import Reply, Request, ScoringRequest, remove_provider_metadata
from nika.trace.events import CallOverridden

_ACCOUNT_LIMITS = ("cost_usd", "tokens", "model_calls")  # not `daily_cost_usd`, which time alone lifts
_ORIGINAL_BUILTINS = {  # those of release 0.2.0
    *("anomaly", "ask", "assert", "chart", "classify", "compose", "convert", "date", "decide", "dedupe", "done"),
    *("edit", "emit", "fetch", "gate", "glob", "grep", "hash", "image_fx", "image_generate", "inspect", "jq"),
    *("json_diff", "json_merge_patch", "log", "notify", "prompt", "read", "score", "tts_generate", "uuid"),
    *("validate", "wait", "write"),
}


class PreparedCall[R: Request | ScoringRequest](Struct, frozen=True):
    """A request that is masked, and that `deny_prompt` admits.

    Attributes:
        call_hash: A masked request has its own hash, so that adding `egress` does not reuse an answer to the mask.
        unmasked_hash: An answer to the unmasked request, which is all that release 0.1.0 stored, is still valid.
        routes: None if the request's own model is the only route.
        scoring_requests: By model: what a decision model among the routes receives in place of `request`.
    """

    request: R
    call_hash: str
    unmasked_hash: str
    input_text: str  # what the trace shows as the call's input
    routes: Routes | None
    scoring_requests: dict[str, ScoringRequest] = {}


async def call_model(context: UnitContext, request: Request | ScoringRequest, routes: Routes | None = None) -> Reply:
    """Return the model's reply to the unmasked `request`, from the trace if the same call is recorded there.

    Raises:
        NikaError: A filter or a budget refuses the call, or the call fails.
    """
    return await complete_call(context, prepare_call(context, request, routes))


def prepare_call[R: Request | ScoringRequest](
    context: UnitContext, request: R, routes: Routes | None
) -> PreparedCall[R]:
    """Mask, filter and hash `request`. Raises NikaError if `deny_prompt` refuses it."""
    masked: Any = mask_request(context, request)
    apply_prompt_filter(context, masked)
    calls, secrets = context.calls, context.run.secrets
    hash_input = _build_hash_input(context, request)
    if routes and routes.is_plain:
        routes = None
    if routes:
        hash_input.append(routes.entries)
    call_hash = unmasked_hash = calls.compute_hash(secrets.serialize_for_hash(hash_input))
    if masked is not request:
        content = masked.payload if isinstance(masked, ScoringRequest) else [item.text for item in masked.messages]
        call_hash = calls.compute_hash(secrets.serialize_for_hash([hash_input, content]))
    return PreparedCall(masked, call_hash, unmasked_hash, _format_input(masked), routes)


def add_scoring_requests(
    context: UnitContext, call: PreparedCall[Request], requests: list[ScoringRequest]
) -> PreparedCall[Request]:
    """Return `call` with `requests`, masked and filtered. Its hash stays, so they must be derived from its request."""
    masked_requests: dict[str, Any] = {request.model: mask_request(context, request) for request in requests}
    for masked in masked_requests.values():
        apply_prompt_filter(context, masked)
    return replace(call, scoring_requests=masked_requests)


async def complete_call(context: UnitContext, call: PreparedCall[Any], turn: AgentTurn | None = None) -> Reply:
    """Return the recorded reply to `call`, or else make the call. `turn` is set for an agent's call."""
    calls, equivalent_hash = context.calls, call.unmasked_hash
    if calls.has_next_record and calls.records[calls.step].error:
        refusal_hash = _compute_refusal_hash(context, call, turn)
        equivalent_hash = refusal_hash if calls.records[calls.step].call_hash == refusal_hash else equivalent_hash
    if record := calls.find_recorded_result(call.call_hash, equivalent_hash):
        recorded = unwrap_result(record)
        reply = recorded if isinstance(recorded, Reply) else msgspec.convert(recorded, Reply)
        apply_answer_filter(context, reply)
        if call.routes:
            fallback.note_replayed_reply(context, call.routes, reply)
        return reply
    check_effect_allowed(context)
    try:
        if call.routes:
            outcome = await _call_routes(context, call, call.routes, turn)
        else:
            outcome = await _send_request(context, call, call.request, turn)
        _record_outcome(context, outcome)
        accepted: Reply = unwrap_result(outcome.result)
    except NikaError as error:
        is_account_exhausted = error.category == "budget_error" and error.details.get("limit") in _ACCOUNT_LIMITS
        if is_account_exhausted and not error.hard_stop:
            refusal = CallOverridden(context.unit, call_hash=_compute_refusal_hash(context, call, turn))
            calls.record_result(refusal, EffectResult(error=error.to_record()), is_new_work=False)
        raise
    return accepted


def _compute_refusal_hash(context: UnitContext, call: PreparedCall[Any], turn: AgentTurn | None) -> str:
    """Return the hash under which a budget's refusal of `call` is recorded. It changes with any of the budgets.

    The refusal's message has the spend at that moment, and `on_error` may pass it on. So a resume replays it.
    """
    accounts = (*context.task.policy.accounts, *([turn.token_budget.account] if turn and turn.token_budget else ()))
    return context.calls.compute_hash(to_json([call.call_hash, [account.budget for account in accounts]]))


async def _call_routes(
    context: UnitContext, call: PreparedCall[Request], routes: Routes, turn: AgentTurn | None
) -> CallOutcome:
    """Call the route in force, and each next route that may take over. Return the last outcome, not yet recorded."""
    while True:
        route = routes.entries[context.route_index]
        request = replace(call.request, model=route.model, effort=route.effort)
        if turn and turn.author != route.model:
            request = replace(request, messages=remove_provider_metadata(request.messages))
        outcome = await _send_request(context, call, request, turn)
        if outcome.result.error is None:
            context.has_route_served = True
            reply = replace(outcome.result.value, model=route.model)
            return replace(outcome, result=replace(outcome.result, value=reply))
        error = NikaError.from_record(outcome.result.error)
        context.has_route_served |= not error.unbilled
        if not fallback.can_take_over(context, routes, error):
            return outcome
        _record_outcome(context, replace(outcome, is_reusable=False))
        fallback.select_next_route(context, routes, error)


def _send_request(
    context: UnitContext, call: PreparedCall[Any], request: Request | ScoringRequest, turn: AgentTurn | None
) -> Awaitable[CallOutcome]:
    request = call.scoring_requests.get(request.model, request)
    if context.task.has_task_timeout:
        request = replace(request, has_task_timeout=True)
    return LiveCall(context, request, call.call_hash, call.input_text, turn).execute()


def _record_outcome(context: UnitContext, outcome: CallOutcome) -> None:
    if outcome.is_reusable:
        context.calls.record_result(outcome.event, outcome.result)
        return
    context.calls.pending_call = None
    context.task_calls.mark_executed()
    context.run.journal.append(replace(outcome.event, call_hash=None, error=outcome.result.error))


def _build_hash_input(context: UnitContext, request: Request | ScoringRequest) -> list[Any]:
    """Return what makes two requests the same. It is spelled out because stored runs depend on it."""
    if isinstance(request, ScoringRequest):
        return [request.model, request.payload]
    # An agent's own messages and its tools' results come from the calls before this one, which were the same.
    messages = [
        [message.role, message.text, *(image.url or image.base64 for image in message.images)]
        for message in request.messages
        if message.role in ("system", "user")
    ]
    settings = [request.max_tokens, request.temperature, request.thinking, request.thinking_budget, request.seed]
    tool_names = [tool.name for tool in request.tools if _is_hashed_tool(context, tool.name)]
    return [request.model, messages, tool_names, request.schema, settings]


def _is_hashed_tool(context: UnitContext, name: str) -> bool:
    """A built-in tool that a release adds to the matches of a glob must not invalidate stored calls."""
    if not name.startswith("nika:") or name.removeprefix("nika:") in _ORIGINAL_BUILTINS:
        return True
    match context.task.definition.verb:
        case Agent(tools=patterns) | Infer(propose=tuple(patterns)):
            return name in patterns
    return True


def _format_input(request: Request | ScoringRequest) -> str:
    if isinstance(request, ScoringRequest):
        return request.text
    return "\n\n".join(message.text for message in request.messages if message.role in ("system", "user"))
