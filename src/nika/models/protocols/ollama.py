"""Ollama's native chat protocol, the only one on which it can be told never to truncate a prompt."""

import os
from functools import lru_cache

from nika.catalog.providers import Provider
from nika.models.messages import Message, Reply, Request, Usage
from nika.models.protocols.base import ProviderProtocol, RequestBuilder
from nika.models.protocols.encoding import add_schema_instruction, build_function_tool, encode_cached, get_tool_alias
from nika.models.protocols.parsing import (
    Json,
    RawToolCall,
    ReplyParser,
    build_finish_error,
    parse_logprobs,
    parse_token_count,
)

_CHAT_PATH = "/api/chat"
_DEFAULT_PORT = "11434"
_MIN_CONTEXT_TOKENS = 8192
_DEFAULT_ANSWER_TOKENS = 4096  # room for the answer when the task sets no limit
_IMAGE_TOKENS = 2048
_BYTES_PER_TOKEN = 3  # a low guess costs only a rejected request, which is sent again with a larger context


class OllamaProtocol(ProviderProtocol):
    """An address from OLLAMA_HOST, and a stream of JSON lines."""

    def resolve_url(self, provider: Provider) -> str:
        if override := os.environ.get(provider.url_variable, "").strip():
            return _convert_to_native_url(override)
        return _parse_ollama_host(os.environ.get("OLLAMA_HOST", "")) + _CHAT_PATH

    def describe_url_variables(self, provider: Provider) -> str:
        return f"OLLAMA_HOST or {provider.url_variable}"

    def describe_missing_model_fix(self, model_name: str) -> str:
        return f"Run `ollama pull {model_name}`."

    def build_body(self, request: Request, builder: RequestBuilder, stream: bool) -> None:
        endpoint, body = builder.endpoint, builder.body
        messages = request.messages if request.schema is None else add_schema_instruction(request)
        encoded_messages = encode_cached(messages, _convert_message)
        encoded_tools = encode_cached(request.tools, build_function_tool)
        context_tokens = _grow_context(builder, request, sum(map(len, encoded_messages + encoded_tools)))
        options: Json = {"num_ctx": context_tokens}
        body |= {"model": endpoint.model_name, "messages": encoded_messages, "stream": stream, "options": options}
        body |= {"truncate": False, "shift": False}
        if encoded_tools:
            body["tools"] = encoded_tools
        if request.max_tokens is not None:
            options["num_predict"] = request.max_tokens
        if request.temperature is not None:
            options["temperature"] = request.temperature
        if request.seed is not None:
            options["seed"] = request.seed % 2**31
        if request.schema is not None:
            builder.add_option("schema", {"format": request.schema or "json"})
        if request.effort is not None:
            body["think"] = request.effort
        elif request.thinking is not None:
            builder.add_option("thinking" if request.thinking else "no thinking", {"think": request.thinking})
        if top_logprobs := min(request.top_logprobs, endpoint.provider.max_logprobs):
            builder.add_option("logprobs", {"logprobs": True, "top_logprobs": top_logprobs})

    def create_parser(self, request: Request) -> ReplyParser:
        return _Parser(request)


def _convert_to_native_url(url: str) -> str:
    """Replace Ollama's OpenAI-style route, which silently truncates a long prompt."""
    base = url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return base + _CHAT_PATH if base != url.rstrip("/") or base.count("/") == 2 else url


@lru_cache(maxsize=16)
def _parse_ollama_host(value: str) -> str:
    """Parse OLLAMA_HOST as Ollama does: every part is optional, and a scheme has its own default port."""
    scheme, has_scheme, rest = value.strip().strip("\"'").rpartition("://")
    authority, _, path = rest.partition("/")
    user, at_sign, authority = authority.rpartition("@")
    if authority.count(":") > 1 and not authority.startswith("["):
        authority = f"[{authority}]"
    host, port = (authority, "") if authority.endswith("]") or ":" not in authority else authority.rsplit(":", 1)
    # These tell the server to listen on every interface; a client reaches it on loopback.
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    port = port or ("" if has_scheme else _DEFAULT_PORT)
    return f"{scheme or 'http'}://{user}{at_sign}{host}{port and ':'}{port}/{path}".rstrip("/")


def _grow_context(builder: RequestBuilder, request: Request, encoded_bytes: int) -> int:
    """Return the `num_ctx` for `request`. Every change reloads the model, so it doubles and never shrinks in a run."""
    images = [image for message in request.messages for image in message.images]
    input_bytes = encoded_bytes + sum(_BYTES_PER_TOKEN * _IMAGE_TOKENS - len(image.base64) for image in images)
    needed_tokens = input_bytes // _BYTES_PER_TOKEN + (request.max_tokens or _DEFAULT_ANSWER_TOKENS)
    endpoint = builder.endpoint
    endpoint.context_tokens = max(endpoint.context_tokens, _MIN_CONTEXT_TOKENS, 1 << (needed_tokens - 1).bit_length())
    if endpoint.context_tokens < input_bytes:  # dense text has up to one token per byte
        builder.sent_options.append("context")
    return endpoint.context_tokens


def _convert_message(message: Message) -> Json:
    converted: Json = {"role": message.role, "content": message.text}
    if message.role == "tool":
        converted |= {"tool_name": get_tool_alias(message.tool), "tool_call_id": message.call_id}
    if message.images:
        converted["images"] = [image.base64 for image in message.images]
    if message.calls:
        converted["tool_calls"] = [
            {"id": call.id, "function": {"name": get_tool_alias(call.name), "arguments": call.args or {}}}
            for call in message.calls
        ]
    if isinstance(message.provider_metadata, str):
        converted["thinking"] = message.provider_metadata
    return converted


class _Parser(ReplyParser):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._thinking_parts: list[str] = []
        self._calls: list[Json] = []
        self._logprobs: list[dict[str, float]] = []
        self._final_event: Json = {}

    def parse_line(self, line: bytearray) -> None:
        if line.startswith(b"{"):
            self.parse_json(line)

    def handle_event(self, event: Json) -> None:
        message = event.get("message") or {}
        self.text_parts.append(message.get("content") or "")
        self._thinking_parts.append(message.get("thinking") or "")
        self.character_count += len(self.text_parts[-1]) + len(self._thinking_parts[-1])
        self._calls += [call["function"] for call in message.get("tool_calls") or ()]
        self._logprobs += parse_logprobs(event.get("logprobs") or ())
        if event.get("done"):
            self.is_complete, self._final_event = True, event

    def build_reply(self) -> Reply:
        final = self._final_event
        # Ollama's ids are random. With generated ones, a seeded run repeats exactly.
        calls = [RawToolCall("", call["name"], call.get("arguments") or {}) for call in self._calls]
        is_truncated = final.get("done_reason") == "length"
        if not is_truncated and final.get("done_reason") not in (None, "", "stop"):
            raise build_finish_error(final["done_reason"])
        if is_truncated and calls:  # Ollama parses the arguments itself, so nothing shows whether the last are complete
            calls[-1] = RawToolCall("", calls[-1].alias, None)
        has_usage = final.get("prompt_eval_count") is not None or final.get("eval_count") is not None  # it omits zeros
        return Reply(
            text="".join(self.text_parts),
            calls=self.build_tool_calls(calls),
            finish="length" if is_truncated else "stop",
            usage=Usage(parse_token_count(final, "prompt_eval_count"), parse_token_count(final, "eval_count"))
            if has_usage
            else None,
            provider_metadata=("".join(self._thinking_parts) or None) if self.request.tools else None,
            logprobs=tuple(self._logprobs),
        )
