"""OpenAI's Responses protocol, used statelessly.

The provider stores nothing. So a turn's encrypted reasoning is kept in its Reply, together with the order and the ids
of the turn's other items, and all are sent back. Text and arguments always come from the Message, which is masked.
"""

from nika.language.values import to_json
from nika.models.messages import Image, Message, Reply, Request, ToolCall, ToolDefinition, Usage
from nika.models.protocols.base import ProviderProtocol, RequestBuilder
from nika.models.protocols.encoding import (
    add_schema_instruction,
    encode_cached,
    format_image_url,
    format_pdf_file,
    get_tool_alias,
    unwrap_array,
)
from nika.models.protocols.parsing import (
    EventStreamParser,
    InvalidReplyError,
    Json,
    RawToolCall,
    ReplyParser,
    ReportedError,
    build_finish_error,
    parse_logprobs,
    parse_reported_cost,
    parse_token_count,
)
from nika.models.protocols.reasoning import disable_thinking, enable_thinking
from nika.models.protocols.strict_schema import build_strict_schema
from nika.models.protocols.tool_schema import build_portable_schema

_METADATA_KEY = "output_items"


class ResponsesProtocol(ProviderProtocol):
    """A list of typed items in each direction, and server-sent events."""

    def build_body(self, request: Request, builder: RequestBuilder, stream: bool) -> None:
        endpoint, body = builder.endpoint, builder.body
        body |= {"model": endpoint.model_name, "store": False}
        model_sees_schema = request.schema is None or _add_text_format(builder, request.schema)
        messages = request.messages if model_sees_schema else add_schema_instruction(request)
        body["input"] = [
            items for array in encode_cached(messages, _convert_to_items) if (items := unwrap_array(array))
        ]
        if request.tools:
            body["tools"] = encode_cached(request.tools, _convert_tool)
            builder.add_option("encrypted reasoning", {"include": ["reasoning.encrypted_content"]})
        if request.max_tokens is not None:
            body["max_output_tokens"] = request.max_tokens
        if request.temperature is not None:
            builder.add_option("temperature", {"temperature": request.temperature})
        if request.seed is not None:
            builder.dropped_options.append("seed")
        if top_logprobs := min(request.top_logprobs, endpoint.provider.max_logprobs):
            include = [*body.get("include", ()), "message.output_text.logprobs"]
            builder.add_option("logprobs", {"include": include, "top_logprobs": top_logprobs})
        if request.effort is not None:
            body |= _format_effort(request.effort)
        elif request.thinking:
            enable_thinking(builder, _format_effort("medium"), _format_effort)
        elif request.thinking is not None:
            disable_thinking(builder, _format_effort("none"), _format_effort)
        if stream:
            body["stream"] = True

    def create_parser(self, request: Request) -> ReplyParser:
        return _Parser(request)


def _format_effort(effort: str) -> Json:
    return {"reasoning": {"effort": effort}}


def _add_text_format(builder: RequestBuilder, schema: Json) -> bool:
    """Request `schema`, and return whether the provider shows it to the model."""
    if schema.get("type") != "object":
        return False
    strict_schema = build_strict_schema(schema, all_required=True)
    text_format = {"name": "answer", "schema": strict_schema or schema, "strict": strict_schema is not None}
    is_sent = builder.add_option("schema", {"text": {"format": {"type": "json_schema", **text_format}}})
    return is_sent and not builder.endpoint.provider.is_local


def _convert_tool(tool: ToolDefinition) -> Json:
    # Without `strict: false`, this protocol makes every optional argument required.
    declaration = {"type": "function", "name": get_tool_alias(tool.name), "description": tool.description}
    return declaration | {"parameters": build_portable_schema(tool.parameters), "strict": False}


def _convert_to_items(message: Message) -> list[Json]:
    if message.role == "assistant":
        return _convert_assistant_turn(message)
    content: str | list[Json] = message.text
    if message.images:
        content = [{"type": "input_text", "text": message.text}, *map(_convert_image, message.images)]
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
    return [{"role": message.role, "content": content}]


def _convert_image(image: Image) -> Json:
    if image.is_pdf:
        return {"type": "input_file", **format_pdf_file(image)}
    return {"type": "input_image", "image_url": format_image_url(image), "detail": "auto"}


def _convert_call(call: ToolCall) -> Json:
    function = {"name": get_tool_alias(call.name), "arguments": to_json(call.args or {}).decode()}
    return {"type": "function_call", "call_id": call.id, **function}


def _convert_assistant_turn(message: Message) -> list[Json]:
    metadata = message.provider_metadata if isinstance(message.provider_metadata, dict) else {}
    text, calls = message.text, list(map(_convert_call, message.calls))
    items: list[Json] = []
    for stored in metadata.get(_METADATA_KEY, ()):
        if stored["type"] == "reasoning":
            items.append(stored)
        elif stored["type"] == "function_call" and calls:
            items.append(stored | calls.pop(0))
        elif stored["type"] == "message" and text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            items.append(stored | {"role": "assistant", "status": "completed", "content": content})
            text = ""
    while items and items[-1]["type"] == "reasoning":  # it is refused without the item that it led to
        items.pop()
    return items + ([{"role": "assistant", "content": text}] if text else []) + calls


class _Parser(EventStreamParser):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._response: Json = {}
        self._streamed_items: list[Json] = []

    def handle_event(self, event: Json) -> None:
        match event.get("type"):
            case None:
                self._response, self.is_complete = event, True
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response, self.is_complete = event["response"], True
            case "response.output_item.done":
                self._streamed_items.append(event["item"])
            case "response.output_text.delta":
                self.text_parts.append(event["delta"])
                self.character_count += len(event["delta"])
            case "error":
                raise ReportedError(event)
            case _ if isinstance(event.get("delta"), str):
                self.character_count += len(event["delta"])

    def build_reply(self) -> Reply:
        is_truncated = self._check_status()
        items = self._response.get("output") or self._streamed_items
        messages = [item for item in items if item["type"] == "message"]
        answers = [item for item in messages if item.get("phase") != "commentary"] or messages
        parts = [part for item in answers for part in item["content"]]
        if refusal := "".join(part["refusal"] for part in parts if part["type"] == "refusal"):
            raise InvalidReplyError(f"the provider refused to answer: {refusal}")
        text_parts = [part for part in parts if part["type"] == "output_text"]
        calls = (
            RawToolCall(item.get("call_id") or "", item["name"], item["arguments"] or (None if is_truncated else "{}"))
            for item in items
            if item["type"] == "function_call"
        )
        return Reply(
            text="".join(part["text"] for part in text_parts),
            calls=self.build_tool_calls(calls),
            finish="length" if is_truncated else "stop",
            usage=_parse_usage(self._response.get("usage") or {}),
            provider_metadata=_build_metadata(items) if self.request.tools else None,
            logprobs=tuple(parse_logprobs(token for part in text_parts for token in part.get("logprobs") or ())),
        )

    def _check_status(self) -> bool:
        """Return whether the output limit truncated the response, or raise if anything else ended it early."""
        response = self._response
        if response.get("error"):
            raise ReportedError(response)
        status = response.get("status") or ("completed" if "output" in response else "no status")
        if status == "completed":
            return False
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        if reason != "max_output_tokens":
            raise build_finish_error(reason)
        return True


def _build_metadata(items: list[Json]) -> Json | None:
    """Return what the next request needs of `items`, besides their text and arguments."""
    stored: list[Json] = []
    for item in items:
        if item["type"] == "reasoning" and item.get("encrypted_content"):
            stored.append({key: item[key] for key in ("type", "id", "summary", "encrypted_content") if key in item})
        elif item["type"] in ("message", "function_call"):
            stored.append({key: item[key] for key in ("type", "id", "phase") if item.get(key)})
    return {_METADATA_KEY: stored} if stored else None


def _parse_usage(usage: Json) -> Usage | None:
    input_tokens = parse_token_count(usage, "input_tokens")
    if not input_tokens or usage.get("output_tokens") is None:
        return None
    details = usage.get("input_tokens_details") or {}
    cache_reads, cache_writes = (parse_token_count(details, key) for key in ("cached_tokens", "cache_write_tokens"))
    output_tokens = parse_token_count(usage, "output_tokens")
    return Usage(input_tokens, output_tokens, cache_reads, cache_writes, parse_reported_cost(usage))
