"""Sends a Request to any provider, and returns its Reply.

A call that may have been billed is never repeated here: that is the job of the task's `retry:`. The catalog says what
known models accept, but any name passes through. When a server rejects a request and names an option that the call can
do without, the request is sent again without it, the run remembers that, and the Reply lists the option. The output
limit, the effort, the tools and the messages' text are never dropped.
"""

import re
from collections.abc import Callable
from weakref import WeakKeyDictionary

from msgspec import structs

from nika.catalog.capabilities import get_capabilities
from nika.catalog.providers import Provider
from nika.errors import NikaError
from nika.http.client import HttpClient
from nika.language.values import to_json
from nika.models.call_errors import build_call_error, build_reported_error, sanitize_server_text
from nika.models.endpoints import MIN_RESPONSES_OUTPUT_TOKENS, get_provider, resolve_request_url
from nika.models.failures import FailureKind, get_failure_kind, is_context_overflow
from nika.models.messages import Reply, Request, Usage
from nika.models.protocols.base import EndpointState, RequestBuilder
from nika.models.protocols.parsing import InvalidReplyError, ReplyParser, ReportedError
from nika.models.protocols.registry import select_protocol
from nika.models.request_fitting import check_request, discard_reasoning, fit_request
from nika.models.token_estimate import estimate_tokens
from nika.models.transport import MAX_REPLY_BYTES, build_headers, post_json

_STREAM_MEDIA_TYPES = ("text/event-stream", "application/x-ndjson")
_STALE_REASONING_PATTERN = r"(?i)`signature`|block_binding|encrypted content.*not be|of type 'reasoning'"
_THINKING_PATTERN = r"think|effort|\breasoning\b|chat_template_kwargs"
# How an error message names each option. The first match is dropped, so the more specific patterns come first.
_OPTION_PATTERNS = {
    "max_tokens": r"use .?max_completion_tokens",
    "thinking with tools": r"function tools with reasoning_effort.*'none'",
    "original call ids": r"tool.call.id|tool_use\.id|\.call_id|tool_calls\[\d+\]\.id",
    "absent reasoning": r"reasoning_content",
    "temperature": r"temperature",
    "logprobs": r"logprobs",
    "images": r"image|\bvision|multimodal",
    "encrypted reasoning": r"encrypted.content|\binclude\b",
    "seed": r"seed\b",
    "stream_options": r"stream_options",
    "cache_control": r"cache_control",
    "schema": r"response_format|output_config\.format|output.format|text\.format|schema|grammar",
    "thinking budget": r"thinking\.type|budget_tokens",
    "thinking": _THINKING_PATTERN,
    "no thinking": rf"{_THINKING_PATTERN}|'none'",
    "lowest effort": rf"{_THINKING_PATTERN}|output_config|'low'",
}
# The answer is the same without these, or another option's name already reports the loss.
_UNREPORTED_OPTIONS = (
    "max_tokens",
    "stream_options",
    "cache_control",
    "encrypted reasoning",
    "lowest effort",
    "original call ids",
    "absent reasoning",
)

_endpoint_states: WeakKeyDictionary[HttpClient, dict[tuple[str, bool], EndpointState]] = WeakKeyDictionary()


async def complete_chat(request: Request, http: HttpClient, on_progress: Callable[[str], None] | None = None) -> Reply:
    """Make one chat call.

    Args:
        request: What to send.
        http: The run's HTTP client. What the run learns about each model lives as long as it does.
        on_progress: Called with each new piece of the answer's text, and with "" for any other output.

    Raises:
        NikaError: The provider is unknown or unreachable, rejects the request, or sends an unusable reply.
    """
    provider = get_provider(request.model)
    if provider.protocol == "mock":
        from nika.models import mock

        return mock.build_reply(request)
    state = _get_endpoint_state(http, request, provider)
    check_request(request, state)
    # A whole reply is cheaper to parse. Over the internet, only a stream tells a slow model from a dead connection.
    stream = on_progress is not None or state.url.startswith("https:")
    stream &= request.schema is None or provider.streams_schema
    # What a model accepts depends on the rest of the request, and one task's rejection must not change another's call.
    request_kind = (request.thinking, bool(request.tools), (request.schema and to_json(request.schema)) or None)
    rejected_options = state.rejected_options.get(request_kind, frozenset())
    while True:
        builder = RequestBuilder(state, rejected_options)
        try:
            fitted = fit_request(request, builder)
            state.protocol.build_body(fitted, builder, stream)
            body = to_json(builder.body)
        except UnicodeEncodeError:
            raise build_call_error(request.model, "the prompt holds bytes that are not text.", unbilled=True) from None
        parser = state.protocol.create_parser(request)
        try:
            reply = await _send_request(state, body, http, parser, stream, on_progress)
        except NikaError as error:
            if request.tools and get_failure_kind(error) is FailureKind.MALFORMED_CALL:
                return _build_malformed_call_reply(error, body, parser)
            if parser.character_count:
                raise
            is_stale = re.search(_STALE_REASONING_PATTERN, error.details.get("provider_message", ""))
            if is_stale and discard_reasoning(fitted, state):
                continue
            option = _find_rejected_option(builder, error)
            if option is None:
                raise
            if option == "context":
                state.context_tokens = max(state.context_tokens, 2 * builder.body["options"]["num_ctx"])
            else:
                rejected_options |= {option}
            continue
        if rejected_options:
            state.rejected_options[request_kind] = rejected_options
        dropped = tuple(option for option in builder.dropped_options if option not in _UNREPORTED_OPTIONS)
        return structs.replace(reply, dropped=dropped) if dropped else reply


def _get_endpoint_state(http: HttpClient, request: Request, provider: Provider) -> EndpointState:
    states, model = _endpoint_states.setdefault(http, {}), request.model
    has_small_limit = request.max_tokens is not None and request.max_tokens < MIN_RESPONSES_OUTPUT_TOKENS
    if state := states.get((model, has_small_limit)):
        return state
    url = resolve_request_url(provider, has_small_limit=has_small_limit)
    state = next((other for key, other in states.items() if key[0] == model and other.url == url), None)
    states[model, has_small_limit] = state or EndpointState(
        provider=provider,
        model_name=model.partition("/")[2],
        url=url,
        headers=build_headers(provider, model, url),
        protocol=select_protocol(provider, url),
        capabilities=get_capabilities(model),
    )
    return states[model, has_small_limit]


def _build_malformed_call_reply(error: NikaError, body: bytes, parser: ReplyParser) -> Reply:
    """Return the turn whose tool call the provider rejected. It reports no usage for that, so both counts err high."""
    output_tokens = parser.character_count + error.details.get("rejected_characters", 0)
    usage = Usage(estimate_tokens(body), min(output_tokens, parser.request.max_tokens or output_tokens))
    return Reply(finish="malformed_call", rejection=error.details["provider_message"], usage=usage)


async def _send_request(
    state: EndpointState,
    body: bytes,
    http: HttpClient,
    parser: ReplyParser,
    stream: bool,
    on_progress: Callable[[str], None] | None,
) -> Reply:
    request, provider = parser.request, state.provider
    model = request.model

    def parse_chunk(chunk: bytes) -> None:
        previous_count, part_count = parser.character_count, len(parser.text_parts)
        parser.parse_chunk(chunk)
        if parser.buffered_size > MAX_REPLY_BYTES:
            raise InvalidReplyError(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes. Set `max_tokens`")
        if on_progress and parser.character_count > previous_count:
            on_progress("".join(parser.text_parts[part_count:]))

    on_chunk = parse_chunk if stream else None
    try:
        response = await post_json(
            provider,
            model,
            state.url,
            state.headers,
            body,
            http,
            has_task_timeout=request.has_task_timeout,
            on_chunk=on_chunk,
        )
        is_stream = response.media_type in _STREAM_MEDIA_TYPES or (stream and not response.body)
        if is_stream:
            parse_chunk(response.body + b"\n")  # the last line may have no terminator
        else:
            parser.parse_json(response.body)
        if not parser.is_complete:
            raise InvalidReplyError("the reply ended before it was complete", transient=True)
        reply = parser.build_reply()
    except ReportedError as error:
        raise build_reported_error(
            provider, model, state.url, error.body, has_output=parser.character_count > 0
        ) from None
    except InvalidReplyError as error:
        message = f"{sanitize_server_text(model, str(error))}."
        raise build_call_error(model, message, transient=error.transient) from None
    except ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError:
        message = f"the reply is truncated, or is not in {provider.title}'s format. Check {provider.url_variable}."
        raise build_call_error(model, message, transient=True) from None
    if on_progress and not is_stream:
        on_progress(reply.text)
    return reply


def _find_rejected_option(builder: RequestBuilder, error: NikaError) -> str | None:
    """Return the option of this request that the server's error message names, if any."""
    status, message = error.details.get("status_code"), error.details.get("provider_message", "")
    sent = builder.sent_options
    if is_context_overflow(error):
        return "context" if "context" in sent else None
    # Local servers report a schema or an image that they cannot use as a 500, OpenRouter reports a model without vision
    # as a 404, and OpenAI forbids log-probabilities with a 403.
    candidates = {400: sent, 422: sent, 403: ["logprobs"], 404: ["images"], 500: ["schema", "images"]}.get(
        status or 0, ()
    )
    if len(model_name := builder.endpoint.model_name) > 4:
        message = message.replace(model_name, "")  # a model called "…-thinking" names no option
    for option, pattern in _OPTION_PATTERNS.items():
        if option in candidates and option in sent and re.search(pattern, message, re.IGNORECASE):
            return option
    return None
