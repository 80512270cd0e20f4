"""The OpenAI chat completions protocol, in the dialects that `catalog.providers` describes."""

from collections.abc import Iterator, Sequence

from nika.language.values import to_json
from nika.models.messages import Image, Message, Request, ToolCall
from nika.models.protocols.base import ProviderProtocol, RequestBuilder
from nika.models.protocols.encoding import (
    add_schema_instruction,
    build_function_tool,
    build_gemini_function_tool,
    encode_cached,
    format_image_url,
    format_pdf_file,
    get_tool_alias,
)
from nika.models.protocols.openai_reply import ChatParser
from nika.models.protocols.parsing import Json, ReplyParser
from nika.models.protocols.reasoning import disable_thinking, enable_thinking

_REASONING_FIELDS = ("reasoning_content", "reasoning_details")
_GEMINI_STAND_IN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_ACKNOWLEDGEMENT = Message("assistant", "Noted.")


class OpenAIProtocol(ProviderProtocol):
    """Bearer authentication, and server-sent events."""

    def build_body(self, request: Request, builder: RequestBuilder, stream: bool) -> None:
        provider, body = builder.endpoint.provider, builder.body
        body["model"] = builder.endpoint.model_name
        model_sees_schema = request.schema is None or _add_response_format(builder, request.schema)
        messages = request.messages if model_sees_schema else add_schema_instruction(request)
        if "images" in builder.sent_options:
            messages = tuple(_move_tool_images(messages))
        convert_message = _convert_gemini_message if provider.name == "gemini" else _convert_message
        if request.tools and not builder.allow_option("absent reasoning"):
            convert_message = _convert_message_with_reasoning
        body["messages"] = encode_cached(
            _alternate_roles(messages) if provider.requires_alternating_roles else messages, convert_message
        )
        if request.tools:
            is_gemini = "gemini" in request.model  # also through a router, which passes the schema on
            convert_tool = build_gemini_function_tool if is_gemini else build_function_tool
            body["tools"] = encode_cached(request.tools, convert_tool)
        if request.max_tokens is not None:
            _add_output_limit(builder, request.max_tokens)
        if request.temperature is not None:
            builder.add_option("temperature", {"temperature": min(request.temperature, provider.max_temperature)})
        if request.seed is not None and provider.seed_field:
            builder.add_option("seed", {provider.seed_field: request.seed % 2**31})
        if top_logprobs := min(request.top_logprobs, provider.max_logprobs):
            builder.add_option("logprobs", {"logprobs": True, "top_logprobs": top_logprobs})
        _add_thinking(builder, request)
        if stream:
            body["stream"] = True
            if provider.needs_stream_options:
                builder.add_option("stream_options", {"stream_options": {"include_usage": True}})

    def create_parser(self, request: Request) -> ReplyParser:
        return ChatParser(request)


def _add_output_limit(builder: RequestBuilder, max_tokens: int) -> None:
    provider, reasoning = builder.endpoint.provider, builder.endpoint.capabilities.reasoning
    is_vendor_model = builder.endpoint.url == provider.url or (reasoning is not None and bool(reasoning.efforts))
    # Another server behind `openai/` may know only the old field, and would silently ignore the new one.
    field = provider.max_tokens_field if is_vendor_model else "max_tokens"
    if field != "max_tokens" or not builder.add_option("max_tokens", {field: max_tokens}):
        builder.body["max_completion_tokens"] = max_tokens


def _add_thinking(builder: RequestBuilder, request: Request) -> None:
    provider = builder.endpoint.provider
    format_effort = _format_openrouter_effort if provider.name == "openrouter" else _format_effort
    if request.effort is not None:
        builder.body |= format_effort(request.effort)
    elif request.tools and not builder.add_option("thinking with tools", {"tools": builder.body["tools"]}):
        builder.body |= format_effort("none")
    elif request.thinking and request.thinking_budget and provider.name == "openrouter":
        builder.add_option("thinking", {"reasoning": {"max_tokens": request.thinking_budget}})
    elif request.thinking:
        enable_thinking(builder, provider.thinking_on_fields, format_effort)
    elif request.thinking is not None:
        disable_thinking(builder, provider.thinking_off_fields, format_effort)


def _format_effort(effort: str) -> Json:
    return {"reasoning_effort": effort}


def _format_openrouter_effort(effort: str) -> Json:
    return {"reasoning": {"effort": effort}}


def _add_response_format(builder: RequestBuilder, schema: Json) -> bool:
    """Request `schema`, and return whether the provider shows it to the model. A local server only enforces it."""
    from nika.models.protocols.strict_schema import build_strict_schema

    provider = builder.endpoint.provider
    if not provider.is_local and schema.get("type") != "object":
        return False
    if provider.schema == "json_object" or not builder.endpoint.capabilities.accepts_schema:
        builder.add_option("schema", {"response_format": {"type": "json_object"}})
        return False
    strict_schema = schema if provider.is_local else build_strict_schema(schema, all_required=True)
    json_schema = {"name": "answer", "schema": strict_schema or schema, "strict": strict_schema is not None}
    is_sent = builder.add_option("schema", {"response_format": {"type": "json_schema", "json_schema": json_schema}})
    return is_sent and not provider.is_local


def _move_tool_images(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield `messages`, with the images of each turn's tool results in a user message, since a tool's has only text."""
    images: list[Image] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        yield message
        if message.role == "tool":
            images += message.images
        if images and (following is None or following.role != "tool"):
            yield Message("user", "These images are part of the tool results above.", tuple(images))
            images = []


def _alternate_roles(messages: tuple[Message, ...]) -> list[Message]:
    """Drop empty assistant messages, and insert one between a tool's result and a user message."""
    result: list[Message] = []
    for message in messages:
        if message.role == "user" and result and result[-1].role == "tool":
            result.append(_ACKNOWLEDGEMENT)
        if message.role != "assistant" or message.text or message.calls:
            result.append(message)
    return result


def _convert_message(message: Message) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    converted: Json = {"role": message.role, "content": message.text}
    if message.images:
        converted["content"] = [{"type": "text", "text": message.text}, *map(_convert_image, message.images)]
    if message.calls:
        converted |= {"content": message.text or None, "tool_calls": [_convert_call(call) for call in message.calls]}
    if isinstance(metadata := message.provider_metadata, dict):
        converted |= {key: metadata[key] for key in _REASONING_FIELDS if key in metadata}
    return converted


def _convert_gemini_message(message: Message) -> Json:
    """Gemini refuses a turn's first call without a signature, and documents a stand-in for another model's calls."""
    converted = _convert_message(message)
    if message.calls:
        converted["tool_calls"][0].setdefault("extra_content", _GEMINI_STAND_IN_SIGNATURE)
    return converted


def _convert_message_with_reasoning(message: Message) -> Json:
    """Some reasoning models refuse an earlier turn without `reasoning_content`, even if another model wrote it."""
    return ({"reasoning_content": ""} if message.role == "assistant" else {}) | _convert_message(message)


def _convert_image(image: Image) -> Json:
    if image.is_pdf:
        return {"type": "file", "file": format_pdf_file(image)}
    return {"type": "image_url", "image_url": {"url": format_image_url(image)}}


def _convert_call(call: ToolCall) -> Json:
    function = {"name": get_tool_alias(call.name), "arguments": to_json(call.args or {}).decode()}
    return {"id": call.id, "type": "function", "function": function, **(call.provider_metadata or {})}
