"""Executes a ScoringRequest, with the in-process encoder or with a decision model on a server."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from nika.catalog.providers import PROVIDERS
from nika.catalog.tools.decisions import EMBEDDED_MODEL, get_encoder_directory
from nika.errors import NikaError, build_missing_extra_error
from nika.models.messages import Reply, ScoringRequest, Usage
from nika.tools.computations import Computation
from nika.tools.decisions.questions import build_malformed_error

if TYPE_CHECKING:
    from nika.tools.context import ToolContext
    from nika.tools.decisions.embedded import EmbeddedBackend


class _SystemOneResponse(Struct, frozen=True):
    answers: Any = None
    usage: dict[str, Any] | None = None


async def request_scores(request: ScoringRequest, context: ToolContext) -> Reply:
    """Return the reply of the embedded, served or mock decision model that `request` names."""
    if request.model.startswith("mock/"):
        from nika.models.mock_decision import build_decision_reply

        return build_decision_reply(request)
    if request.model.startswith(("decision/", "typesafe/")):
        return await _request_served_scores(request, context)
    try:
        return await get_embedded_backend(request.model, context).score_payload(request.payload, context)
    except NikaError as error:
        error.unbilled = True
        raise


def get_embedded_backend(model: str, context: ToolContext) -> EmbeddedBackend:
    """Return the run's backend for the embedded `model`, creating it on first use."""

    def create_backend() -> EmbeddedBackend:
        try:
            from nika.tools.decisions.embedded import EmbeddedBackend
        except ModuleNotFoundError:
            raise build_missing_extra_error("embedded") from None
        return EmbeddedBackend(model, context)

    # An encoder from a directory is shared only among tasks with the permits that it was loaded under.
    return context.resources.get_or_create(
        (model, context.effect.permits if get_encoder_directory(model) else None), create_backend
    )


async def run_cascade_computation(computation: Computation, args: dict[str, Any], context: ToolContext) -> Any:
    """Return the result of one of the computations in `cascade.computations`, as a JSON value."""
    backend = get_embedded_backend(EMBEDDED_MODEL, context)  # names the extra, if it is missing
    from nika.tools.decisions.cascade.computations import COMPUTATIONS

    result = await backend.run_on_thread(lambda: COMPUTATIONS[computation](backend, args))
    return msgspec.to_builtins(result, str_keys=True)


async def _request_served_scores(request: ScoringRequest, context: ToolContext) -> Reply:
    from nika.http.client import HttpClient
    from nika.models.endpoints import resolve_endpoint_url, resolve_ollama_base_url
    from nika.models.transport import build_headers, post_json

    is_ollama = request.model.startswith("decision/")
    provider, body = PROVIDERS["ollama" if is_ollama else "typesafe"], msgspec.json.encode(request.payload)
    url = f"{resolve_ollama_base_url()}/v1/systemone" if is_ollama else resolve_endpoint_url(provider)
    http = context.resources.get_or_create(HttpClient, HttpClient)
    try:
        http_response = await post_json(
            provider,
            request.model,
            url,
            build_headers(provider, request.model, url),
            body,
            http,
            has_task_timeout=request.has_task_timeout,
        )
    except NikaError as error:
        is_missing_route = error.details.get("status_code") == 404 and "model" not in error.details["provider_message"]
        if is_ollama and is_missing_route:
            message = (
                f"`{request.model}` needs /v1/systemone, which this server does not have. Upgrade Ollama to 0.35 or "
                "later, give the step `examples`, or set its `model` to a chat model."
            )
            raise NikaError(error.code, message, details=error.details) from None
        raise
    try:
        response = msgspec.json.decode(http_response.body, type=_SystemOneResponse)
    except msgspec.DecodeError, RecursionError:
        raise build_malformed_error(request.model, "the reply is not in the format of /v1/systemone") from None
    return Reply(scores=response.answers, usage=_parse_usage(request.model, response.usage))


def _parse_usage(model: str, usage: dict[str, Any] | None) -> Usage | None:
    from nika.models.protocols.parsing import InvalidReplyError, parse_token_count

    if usage is None or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    try:
        return Usage(parse_token_count(usage, "input_tokens"), parse_token_count(usage, "output_tokens"))
    except InvalidReplyError as error:
        raise build_malformed_error(model, str(error)) from None
