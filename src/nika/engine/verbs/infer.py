"""`infer`: one model call, and a bounded number of repair calls if the answer does not match its schema."""

from typing import Any

import msgspec
from msgspec.structs import replace

from nika.engine.calls.computation import compute
from nika.engine.calls.fallback import Routes
from nika.engine.calls.model import add_scoring_requests, call_model, complete_call, prepare_call
from nika.engine.context import Scope, UnitContext
from nika.engine.verbs import answers, settings
from nika.errors import NikaError
from nika.language.classification import is_decision_model
from nika.language.model import MAX_SCHEMA_REPAIRS, Classify, Infer
from nika.language.templates import render_value
from nika.models.messages import Image, Message, Reply, Request
from nika.models.response_text import strip_reasoning
from nika.tools.computations import Computation


async def run_infer(context: UnitContext, verb: Infer, scope: Scope) -> Any:
    """Return the model's answer: text, a value that matches the schema, or the tool calls that it proposes."""
    system = settings.render_text(verb.system, scope)
    images = await _load_images(context, verb, scope) if verb.vision else ()
    prompt = Message("user", settings.render_text(verb.prompt, scope), images)
    thinking, thinking_budget = settings.render_thinking(verb, scope)
    routes = settings.render_routes(context, verb, scope)
    request = Request(
        model=routes.entries[0].model,
        messages=(Message("system", system), prompt) if system else (prompt,),
        max_tokens=settings.render_positive_integer("max_tokens", verb.max_tokens, scope),
        temperature=settings.render_temperature(verb, scope),
        thinking=thinking,
        thinking_budget=thinking_budget,
        seed=context.task.workflow.definition.seed,
    )
    if verb.classify:
        return await _request_classification(context, request, routes, verb.classify, scope)
    if verb.propose is not None:
        from nika.engine.verbs.available_tools import list_available_tools

        tools = await list_available_tools(context, verb.propose)
        return await _request_proposal(context, replace(request, tools=tools), routes)
    schema = settings.get_answer_schema(context, verb)
    if schema is None:
        return await _request_text(context, request, routes)
    request = replace(request, schema=schema)
    return await _parse_or_repair(context, request, routes, await call_model(context, request, routes))


async def _request_classification(
    context: UnitContext, request: Request, routes: Routes, classify: Classify, scope: Scope
) -> dict[str, Any]:
    from nika.engine.verbs.classify import Classification

    classification = Classification(classify, scope)
    chat_request = classification.build_chat_request(request)
    scoring_requests = [
        classification.build_scoring_request(replace(request, model=route.model))
        for route in routes.entries
        if is_decision_model(route.model)
    ]
    call = add_scoring_requests(context, prepare_call(context, chat_request, routes), scoring_requests)
    reply = await complete_call(context, call)
    if is_decision_model(model := reply.model or request.model):
        return classification.accept_scores(reply, model)
    return classification.accept_answer(await _parse_or_repair(context, chat_request, routes, reply), model)


async def _request_text(context: UnitContext, request: Request, routes: Routes) -> str:
    reply = await call_model(context, request, routes)
    text = answers.get_answer_text(reply, request.model)
    answers.require_complete_answer(reply, request)
    return text


async def _parse_or_repair(context: UnitContext, request: Request, routes: Routes, reply: Reply) -> Any:
    """Return the value in `reply` if it matches the schema of `request`, or else that of a repair call."""
    assert request.schema is not None
    schema = request.schema
    repairs_left = MAX_SCHEMA_REPAIRS
    while True:
        text = answers.get_answer_text(reply, request.model)
        try:
            value = answers.parse_answer(reply.text, schema)
        except answers.SchemaMismatchError as mismatch:
            if not repairs_left or reply.finish == "length":
                raise answers.build_schema_error(mismatch, reply) from None
            repair = (Message("assistant", text), Message("user", answers.build_repair_prompt(mismatch)))
        else:
            answers.require_complete_answer(reply, request)  # a truncated number is still a number
            return value
        request = replace(request, messages=request.messages + repair)
        reply = await call_model(context, request, routes)
        repairs_left -= 1


async def _request_proposal(context: UnitContext, request: Request, routes: Routes) -> dict[str, Any]:
    reply = await call_model(context, request, routes)
    tool_names = {tool.name for tool in request.tools}
    for call in reply.calls:
        if call.name not in tool_names:
            raise NikaError("NIKA-SEC-002", f"the model proposed `{call.name}`, which is not in `propose`.")
    if reply.finish == "malformed_call":
        message = f"the provider rejected the model's malformed tool call ({reply.rejection}). `retry:` asks again."
        raise NikaError("NIKA-INFER-002", message, transient=True)
    if any(call.args is None for call in reply.calls) or (reply.calls and reply.finish == "length"):
        raise NikaError(
            "NIKA-INFER-002", "the proposed calls are cut off or are not JSON, so none is used. Raise `max_tokens`."
        )
    text = strip_reasoning(reply.text) if reply.calls else answers.get_answer_text(reply, request.model)
    return {"text": text, "actions": [{"id": call.id, "tool": call.name, "args": call.args} for call in reply.calls]}


async def _load_images(context: UnitContext, verb: Infer, scope: Scope) -> tuple[Image, ...]:
    loaded = await compute(context, Computation.LOAD_IMAGES, {"images": render_value(verb.vision, scope)})
    return msgspec.convert(loaded, tuple[Image, ...])
