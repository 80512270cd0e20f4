"""Anthropic's messages protocol."""

from collections import defaultdict
from functools import partial

from nika.catalog.providers import Provider
from nika.language.values import to_json
from nika.models.messages import Image, Message, Reply, Request, ToolDefinition, Usage
from nika.models.protocols.base import ProviderProtocol, RequestBuilder
from nika.models.protocols.encoding import (
    add_schema_instruction,
    encode_cached,
    get_tool_alias,
    unwrap_array,
)
from nika.models.protocols.parsing import (
    EventStreamParser,
    Json,
    RawToolCall,
    ReplyParser,
    build_finish_error,
    parse_token_count,
)
from nika.models.protocols.reasoning import disable_thinking
from nika.models.protocols.strict_schema import build_strict_schema
from nika.models.protocols.tool_schema import build_portable_schema

_API_VERSION = "2023-06-01"
_DEFAULT_MAX_TOKENS = 8192  # the protocol requires a limit
_MIN_THINKING_BUDGET = 1024


class AnthropicProtocol(ProviderProtocol):
    """Authentication by `x-api-key`, and server-sent events."""

    def build_headers(self, provider: Provider, api_key: str) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | super().build_headers(provider, api_key)

    def build_body(self, request: Request, builder: RequestBuilder, stream: bool) -> None:
        max_tokens = request.max_tokens or _DEFAULT_MAX_TOKENS
        endpoint, body = builder.endpoint, builder.body
        body |= {"model": endpoint.model_name, "max_tokens": max_tokens}
        model_sees_schema = request.schema is None or _add_output_format(builder, request.schema)
        messages = request.messages if model_sees_schema else add_schema_instruction(request)
        if system := "\n\n".join(message.text for message in messages if message.role == "system"):
            body["system"] = system
        body["messages"] = _build_turns(messages if request.tools else tuple(map(_flatten_tool_use, messages)))
        if request.tools:
            body["tools"] = encode_cached(request.tools, _convert_tool)
            if len(messages) > 2:  # an agent loop, whose next turn reads this prefix again at the cached price
                builder.add_option("cache_control", {"cache_control": {"type": "ephemeral"}})
        if request.thinking:
            budget = max(request.thinking_budget or max_tokens // 2, _MIN_THINKING_BUDGET)
            _enable_thinking(builder, min(budget, max_tokens - 1))
        elif request.thinking is False:
            disable_thinking(builder, {"thinking": {"type": "disabled"}}, partial(_format_effort, body))
        if request.effort is not None:
            body |= _format_effort(body, request.effort)
        if request.temperature is not None and request.thinking:
            builder.dropped_options.append("temperature")  # no model accepts both
        elif request.temperature is not None:
            temperature = min(request.temperature, endpoint.provider.max_temperature)
            builder.add_option("temperature", {"temperature": temperature})
        if stream:
            body["stream"] = True

    def create_parser(self, request: Request) -> ReplyParser:
        return _Parser(request)


def _add_output_format(builder: RequestBuilder, schema: Json) -> bool:
    """Request `schema`, and return whether the provider enforces it."""
    strict_schema = build_strict_schema(schema, all_required=False)
    if not strict_schema:
        return False
    return builder.add_option("schema", {"output_config": {"format": {"type": "json_schema", "schema": strict_schema}}})


def _format_effort(body: Json, effort: str) -> Json:
    return {"output_config": body.get("output_config", {}) | {"effort": effort}}


def _enable_thinking(builder: RequestBuilder, budget: int) -> None:
    """Older models accept only a fixed budget, and newer ones only adaptive thinking."""
    fixed_budget = {"thinking": {"type": "enabled", "budget_tokens": budget}}
    reasoning = builder.endpoint.capabilities.reasoning
    accepts_budget = budget >= _MIN_THINKING_BUDGET and (reasoning is None or reasoning.has_budget)
    if not accepts_budget or not builder.add_option("thinking budget", fixed_budget):
        builder.add_option("thinking", {"thinking": {"type": "adaptive"}})


def _flatten_tool_use(message: Message) -> Message:
    """Return a tool's call or result as plain text, for a request that declares no tools."""
    if message.role == "tool":
        return Message("user", f"Result of {message.tool}: {message.text}", message.images)
    if message.role == "assistant":
        calls = (f"Called {call.name} with {to_json(call.args or {}).decode()}" for call in message.calls)
        return Message("assistant", "\n".join([message.text, *calls]).strip())
    return message


def _build_turns(messages: tuple[Message, ...]) -> list[Json]:
    """Merge consecutive messages of one role, because roles must alternate."""
    turns: list[Json] = []
    for message, blocks in zip(messages, encode_cached(messages, _convert_to_blocks), strict=True):
        if message.role == "system" or len(blocks) == len(b"[]"):
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"].append(unwrap_array(blocks))
    return turns


def _convert_to_blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.call_id, "is_error": message.failed}
        text, images = message.text or "(empty)", list(map(_convert_image, message.images))
        return [{**result, "content": [{"type": "text", "text": text}, *images] if images else text}]
    blocks = [_convert_image(image) for image in message.images]
    if message.text.strip():
        blocks.append({"type": "text", "text": message.text})
    for call in message.calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": get_tool_alias(call.name), "input": call.args or {}})
    for index, block in message.provider_metadata if isinstance(message.provider_metadata, list) else ():
        blocks.insert(index, block)
    return blocks


def _convert_image(image: Image) -> Json:
    inline = {"type": "base64", "media_type": image.media_type, "data": image.base64}
    if image.is_pdf:
        return {"type": "document", "source": inline}
    return {"type": "image", "source": {"type": "url", "url": image.url} if image.url else inline}


def _convert_tool(tool: ToolDefinition) -> Json:
    schema = build_portable_schema(tool.parameters)
    return {"name": get_tool_alias(tool.name), "description": tool.description, "input_schema": schema}


class _Parser(EventStreamParser):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._blocks: dict[int, Json] = {}
        self._deltas: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # by block index and field
        self._stop_reason = ""
        self._usage: Json = {}

    def handle_event(self, event: Json) -> None:
        match event.get("type"):
            case "message":
                self._blocks = dict(enumerate(event["content"]))
                self._stop_reason, self._usage = event.get("stop_reason") or "", event.get("usage") or {}
                self.is_complete = True
            case "message_start":
                self._usage = {**(event["message"].get("usage") or {}), "output_tokens": None}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self.text_parts.append(event["content_block"].get("text", ""))
            case "content_block_delta":
                for field in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    self._deltas[event["index"], field].append(event["delta"][field])
                    self.character_count += len(event["delta"][field])
                self.text_parts.append(event["delta"].get("text", ""))
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            case "message_stop":
                self.is_complete = True

    def build_reply(self) -> Reply:
        is_truncated = self._stop_reason in ("max_tokens", "model_context_window_exceeded")
        if not is_truncated and self._stop_reason not in ("", "end_turn", "tool_use", "stop_sequence"):
            raise build_finish_error(self._stop_reason)
        for (index, field), parts in self._deltas.items():
            self._blocks[index][field] = self._blocks[index].get(field, "") + "".join(parts)
        texts: list[str] = []
        calls: list[RawToolCall] = []
        signed_blocks: list[list[object]] = []  # [index, block]: each must be sent back unchanged, at its index
        for block_number, block in enumerate(self._blocks.values(), 1):
            if block["type"] == "text":
                texts.append(block["text"])
            elif block["type"] == "tool_use":
                # A call that the output limit truncated still arrives as a valid object, with some of its keys.
                is_partial = is_truncated and block_number == len(self._blocks)
                arguments = None if is_partial else block.get("partial_json") or block["input"]
                calls.append(RawToolCall(block["id"], block["name"], arguments))
            elif block["type"] == "redacted_thinking" or block.get("signature"):
                signed_blocks.append([bool(texts) + len(calls) + len(signed_blocks), block])
        return Reply(
            text="".join(texts),
            calls=self.build_tool_calls(calls),
            finish="length" if is_truncated else "stop",
            usage=_parse_usage(self._usage),
            provider_metadata=signed_blocks if signed_blocks and self.request.tools else None,
        )


def _parse_usage(usage: Json) -> Usage | None:
    if usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    cache_reads, cache_writes = (
        parse_token_count(usage, "cache_read_input_tokens"),
        parse_token_count(usage, "cache_creation_input_tokens"),
    )
    input_tokens = parse_token_count(usage, "input_tokens") + cache_reads + cache_writes
    return Usage(input_tokens, parse_token_count(usage, "output_tokens"), cache_reads, cache_writes)
