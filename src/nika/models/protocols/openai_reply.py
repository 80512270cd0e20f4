"""Reads a reply of the OpenAI chat completions protocol, whole or streamed."""

from typing import Any

from msgspec import Struct

from nika.language.values import to_json
from nika.models.messages import Reply, Request, Usage
from nika.models.protocols.parsing import (
    EventStreamParser,
    InvalidReplyError,
    Json,
    RawToolCall,
    ReportedError,
    build_finish_error,
    decode_arguments,
    parse_logprobs,
    parse_reported_cost,
    parse_token_count,
)

_COMPLETE_REASONS = ("", "stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn")
_TRUNCATED_REASONS = ("length", "model_length", "max_tokens")
_MALFORMED_CALL_REASONS = ("malformed_function_call", "unexpected_tool_call")  # Gemini's, after a prefix


class _PartialCall(Struct):
    id: str
    index: Any
    alias: str = ""
    argument_parts: list[str] = []
    provider_metadata: Json | None = None

    def has_complete_arguments(self) -> bool:
        return decode_arguments("".join(self.argument_parts)) is not None


class ChatParser(EventStreamParser):
    """Accumulates the first choice's message."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._refusal_parts: list[str] = []
        self._reasoning_parts: list[str] = []  # empty if the field was absent, which differs from an empty string
        self._reasoning_details: list[Json] = []
        self._calls: list[_PartialCall] = []
        self._logprobs: list[dict[str, float]] = []
        self._finish_reason = ""
        self._native_finish_reason = ""  # OpenRouter's upstream provider's
        self._usage: Json | None = None

    def handle_event(self, event: Json) -> None:
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("error"):
                raise ReportedError(choice)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._native_finish_reason = choice.get("native_finish_reason") or self._native_finish_reason
            self._usage = choice.get("usage") or self._usage  # where Moonshot's streams put it
            is_whole_message = "delta" not in choice and "message" in choice
            self.is_complete |= is_whole_message or bool(self._finish_reason)
            self._add_delta(choice.get("delta") or choice.get("message") or {}, is_whole_message)
            if self.request.top_logprobs:
                self._logprobs += parse_logprobs((choice.get("logprobs") or {}).get("content") or ())

    def _add_delta(self, delta: Json, is_whole_message: bool) -> None:
        text = delta.get("content") or ""
        if isinstance(text, list):  # Mistral's reasoning models
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if (reasoning := delta.get("reasoning_content")) is not None:
            self._reasoning_parts.append(reasoning)
        self.text_parts.append(text)
        self._refusal_parts.append(delta.get("refusal") or "")
        self.character_count += len(text) + len(reasoning or delta.get("reasoning") or "")
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        for entry in delta.get("tool_calls") or ():
            self._add_call_delta(entry, is_whole_message)

    def _add_call_delta(self, entry: Json, is_whole_message: bool) -> None:
        function = entry.get("function") or {}
        call_id, index, alias = entry.get("id") or "", entry.get("index"), function.get("name") or ""
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else to_json(arguments).decode()
        call = None if is_whole_message else self._find_continued_call(call_id, index, alias)
        if call is None:
            self._calls.append(call := _PartialCall(call_id, index))
        elif arguments.startswith("{") and call.has_complete_arguments():  # only its arguments tell it apart
            self._calls.append(call := _PartialCall(call_id, index, call.alias))
        call.alias = alias or call.alias
        call.argument_parts.append(arguments)
        self.character_count += len(arguments)
        if entry.get("extra_content"):
            call.provider_metadata = {"extra_content": entry["extra_content"]}

    def _find_continued_call(self, call_id: str, index: Any, alias: str) -> _PartialCall | None:
        """Return the call that a delta continues, or None if it starts one. Servers omit and repeat ids and indexes."""
        at_index = [call for call in self._calls if call.index == index]
        with_id = [call for call in at_index or self._calls if call_id and call.id == call_id]
        if not alias:
            candidates = with_id or at_index or ([] if call_id else self._calls)
            return candidates[-1] if candidates else None
        candidates = with_id if call_id else at_index
        return candidates[-1] if at_index and candidates and candidates[-1].alias in ("", alias) else None

    def _add_reasoning_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block of reasoning in pieces, and requires it back in one piece."""
        previous = self._reasoning_details[-1] if self._reasoning_details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if field and all(previous.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (previous.get(field) or "") + (detail.get(field) or "")
            previous.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            self._reasoning_details.append(detail)

    def build_reply(self) -> Reply:
        if refusal := "".join(self._refusal_parts):
            raise InvalidReplyError(f"the provider refused to answer: {refusal}")
        text, usage = "".join(self.text_parts), _parse_usage(self._usage or {})
        for reason in (self._finish_reason, self._native_finish_reason):
            if self.request.tools and reason.lower().endswith(_MALFORMED_CALL_REASONS):
                return Reply(text=text, finish="malformed_call", rejection=reason, usage=usage)
        is_truncated = self._finish_reason.lower() in _TRUNCATED_REASONS
        if not is_truncated and self._finish_reason.lower() not in _COMPLETE_REASONS:
            raise build_finish_error(self._finish_reason)
        default_arguments = None if is_truncated else "{}"  # none were needed, unless the reply ended there
        calls = (
            RawToolCall(call.id, call.alias, "".join(call.argument_parts) or default_arguments, call.provider_metadata)
            for call in self._calls
        )
        return Reply(
            text=text,
            calls=self.build_tool_calls(calls) if self._calls else (),
            finish="length" if is_truncated else "stop",
            usage=usage,
            provider_metadata=self._build_metadata() if self.request.tools else None,
            logprobs=tuple(self._logprobs),
        )

    def _build_metadata(self) -> Json | None:
        metadata: Json = {"reasoning_content": "".join(self._reasoning_parts)} if self._reasoning_parts else {}
        if self._reasoning_details:
            metadata["reasoning_details"] = self._reasoning_details
        return metadata or None


def _parse_usage(usage: Json) -> Usage | None:
    input_tokens = parse_token_count(usage, "prompt_tokens")
    # xAI and Gemini leave reasoning out of `completion_tokens`, though they bill it and count it in the total.
    output_tokens = max(
        parse_token_count(usage, "completion_tokens"), parse_token_count(usage, "total_tokens") - input_tokens
    )
    if not input_tokens or (not output_tokens and usage.get("completion_tokens") is None):
        return None  # no prompt is empty, so a zero here is a placeholder
    details = usage.get("prompt_tokens_details") or {}
    cache_reads = (
        parse_token_count(details, "cached_tokens")
        or parse_token_count(usage, "prompt_cache_hit_tokens")  # DeepSeek
        or parse_token_count(usage, "cached_tokens")  # Moonshot
        or parse_token_count(usage, "num_cached_tokens")  # Mistral
    )
    cache_writes = parse_token_count(details, "cache_write_tokens")
    return Usage(input_tokens, output_tokens, cache_reads, cache_writes, parse_reported_cost(usage))
