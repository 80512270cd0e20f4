"""The parts of a reply that every protocol reads in the same way."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from nika.language.external_json import decode_external_json
from nika.models.messages import Reply, Request, ToolCall
from nika.models.protocols.encoding import get_tool_alias

Json = dict[str, Any]

MAX_TOKEN_COUNT = 10**9  # far more than any model's context window
_MAX_COST_USD = 10**6
_REFUSAL_REASON = r"(?i)content_filter|refusal|safety|prohibited|blocklist|sensitive"


class InvalidReplyError(Exception):
    """The server answered HTTP 200, but the body holds a refusal, an unfinished answer or an invalid value."""

    def __init__(self, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient


class ReportedError(Exception):
    """The server answered HTTP 200, and then sent `body`, which holds an error."""

    def __init__(self, body: Json) -> None:
        super().__init__()
        self.body = body


class RawToolCall(Struct, frozen=True):
    """A tool call as the provider sent it."""

    id: str
    alias: str
    arguments: Any  # an object, its JSON text, or None if the output limit truncated it
    provider_metadata: Any = None


class ReplyParser(ABC):
    """Builds a Reply from a whole body, or from the events of a stream."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.is_complete = False  # the protocol's own end marker has arrived
        self.character_count = 0  # reasoning included
        self.text_parts: list[str] = []  # the answer so far, without reasoning
        self._partial_line = bytearray()

    @property
    def buffered_size(self) -> int:
        """The characters parsed so far, plus the bytes of the incomplete line."""
        return self.character_count + len(self._partial_line)

    @abstractmethod
    def parse_line(self, line: bytearray) -> None:
        """Parse one line of a stream."""

    @abstractmethod
    def handle_event(self, event: Json) -> None:
        """Accumulate one event of a stream, or a whole reply."""

    @abstractmethod
    def build_reply(self) -> Reply:
        """Return the accumulated reply.

        Raises:
            InvalidReplyError: The provider did not finish the answer, or reported an invalid token count.
        """

    def parse_chunk(self, chunk: bytes) -> None:
        """Parse part of a stream, which may end anywhere."""
        self._partial_line += chunk
        if b"\n" not in chunk:
            return
        *lines, self._partial_line = self._partial_line.split(b"\n")
        for line in lines:
            self.parse_line(line.removeprefix(BOM_UTF8))

    def parse_json(self, body: bytes | bytearray) -> None:
        """Parse a whole reply, or the payload of one event."""
        event = decode_external_json(body.removeprefix(BOM_UTF8))
        if isinstance(event, list):  # Gemini wraps an error in an array
            (event,) = event
        if event.get("error") or event.get("object") == "error":
            raise ReportedError(event)
        self.handle_event(event)

    def build_tool_calls(self, raw_calls: Iterable[RawToolCall]) -> tuple[ToolCall, ...]:
        """Return the calls with the tools' real names, decoded arguments, and ids that are unique in the history."""
        messages, calls = self.request.messages, []
        used_ids = {message.call_id for message in messages}
        for index, raw in enumerate(raw_calls):
            call_id = str(raw.id) if raw.id and str(raw.id) not in used_ids else f"call_{len(messages)}_{index}"
            while call_id in used_ids:  # a compacted history can return to an earlier length
                call_id += "0"
            used_ids.add(call_id)
            name = next((tool.name for tool in self.request.tools if get_tool_alias(tool.name) == raw.alias), raw.alias)
            calls.append(ToolCall(call_id, str(name), decode_arguments(raw.arguments), raw.provider_metadata))
        return tuple(calls)


class EventStreamParser(ReplyParser):
    """A parser for a protocol that streams server-sent events."""

    def parse_line(self, line: bytearray) -> None:
        payload = line.removeprefix(b"data:").strip()
        if payload == b"[DONE]":
            self.is_complete = True
        elif payload and line.startswith((b"data:", b"{")):  # a server may ignore `stream` and send plain JSON
            self.parse_json(payload)


def decode_arguments(arguments: Any) -> Json | None:
    """Return a call's `arguments`, given as an object or its JSON text; None if they are neither."""
    if isinstance(arguments, str):
        try:
            arguments = decode_external_json(arguments)
        except ValueError, RecursionError:
            return None
    return arguments if isinstance(arguments, dict) else None


def build_finish_error(reason: str) -> InvalidReplyError:
    """Return the error for a reply whose finish `reason` is neither a complete answer nor the output limit."""
    if re.search(_REFUSAL_REASON, reason) and "RECITATION" not in reason:  # another sample may recite nothing
        return InvalidReplyError(f"the provider refused to answer (`{reason}`)")
    return InvalidReplyError(f"the provider did not finish the answer (`{reason}`)", transient=True)


def parse_reported_cost(usage: Json) -> float | None:
    """Return the dollars that OpenRouter's `usage` says were billed, or None if it has no valid figure."""
    if "cost" not in usage:
        return None
    amounts = [usage["cost"]]
    if usage.get("is_byok"):  # the upstream provider bills the user's own key, and `cost` is only the fee
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    is_valid = all(type(amount) in (int, float) and 0 <= amount <= _MAX_COST_USD for amount in amounts)
    return float(sum(amounts)) if is_valid else None


def parse_logprobs(tokens: Iterable[Json]) -> list[dict[str, float]]:
    """Return, for each output token, the log-probabilities of that token and then of its alternatives."""
    distributions = []
    for token in tokens:
        candidates = {token["token"]: float(token["logprob"])}
        for alternative in token.get("top_logprobs") or ():
            if alternative["logprob"] is not None:  # JSON cannot represent minus infinity
                candidates.setdefault(alternative["token"], float(alternative["logprob"]))
        distributions.append(msgspec.convert(candidates, dict[str, float]))  # checks that each token is a string
    return distributions


def parse_token_count(counts: Json, key: str) -> int:
    """Return the token count `counts[key]`, or 0 if it is absent or null.

    Raises:
        InvalidReplyError: The value is not a whole number up to MAX_TOKEN_COUNT. It is billed, so none is guessed.
    """
    value = counts.get(key)
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value <= MAX_TOKEN_COUNT or value != int(value):
        raise InvalidReplyError(f"the reply's `{key}` is not a count of tokens from 0 to {MAX_TOKEN_COUNT:,}")
    return int(value)
