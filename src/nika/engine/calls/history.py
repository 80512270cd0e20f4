"""The messages that an agent sends again at every turn, and the ways to make them shorter.

Invariants:
- The first messages, which are the system prompt and the task, are never changed.
- Every tool call keeps its result message, or both are removed.
- Each message is masked before it arrives here, so a truncation never leaves a part of a secret.
- Appending measures only the new messages, so the cost of a turn does not grow with the history.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from nika.catalog.token_allowances import IMAGE_ALLOWANCE
from nika.engine.calls.input_size import InputSize, measure_input
from nika.language.values import to_json
from nika.models.messages import Message, Request, Usage, remove_provider_metadata

_REMOVED_RESULT = "[old result removed]"
_IMAGE_TOKENS = 1600  # typical; budgets reserve the far higher IMAGE_ALLOWANCE
_MIN_PLAUSIBLE_SCALE = 0.25  # a lower ratio of reported to estimated tokens is a server that miscounts
_MIN_RESULT_CHARACTERS = 1000


def truncate_result(message: Message, max_characters: int) -> Message:
    """Return the tool result `message` with at most `max_characters`: its start, its end, and how to get the rest."""
    text = message.text
    if len(text) <= max_characters:
        return message
    if message.tool == "nika:read":
        advice = "Read them with `offset` and `limit`, in lines."
    else:
        advice = "To get them, call the tool with arguments that select less."

    def format_marker(start: int, end: int) -> str:
        first_line = text.count("\n", 0, start) + 1
        last_line = first_line + text.count("\n", start, end)
        return (
            f"\n[{end - start:,} characters omitted, in lines {first_line} to {last_line} of this result. {advice}]\n"
        )

    kept_length = max_characters - len(format_marker(0, len(text))) - len(str(len(text)))
    if kept_length <= 0:
        return replace(message, text=text[: max_characters - 1] + "…")
    start, end = kept_length * 2 // 3, len(text) - kept_length // 3
    return replace(message, text=text[:start] + format_marker(start, end) + text[end:])


def _estimate_context_tokens(size: InputSize, image_count: int) -> int:
    return size.estimated_tokens - image_count * (IMAGE_ALLOWANCE - _IMAGE_TOKENS)


class History:
    """An agent's messages, from its masked first `request` on.

    Attributes:
        size: What budgets reserve for a request with all of `messages`.
        omitted_characters: How much text was truncated or removed so far.
    """

    def __init__(self, request: Request) -> None:
        self.messages = list(request.messages)
        self.size = self._fixed_size = measure_input(request)
        self.omitted_characters = 0
        self._fixed_count = self._newest_index = self._unevicted_index = len(self.messages)
        self._message_tokens = [0] * self._fixed_count  # the estimate for each message after the fixed ones
        self._uncounted_image_count = sum(len(message.images) for message in self.messages)
        self._estimated_tokens = _estimate_context_tokens(self.size, self._uncounted_image_count)
        self._scale = 1.0  # the provider's count for each estimated token

    @property
    def token_count(self) -> float:
        """The best estimate of how much of the context window the history takes."""
        return self._estimated_tokens * self._scale

    @property
    def earlier_token_count(self) -> float:
        """The part of `token_count` that `replace_earlier_turns` would remove."""
        return sum(self._message_tokens[: self._newest_index]) * self._scale

    def append_turn(self, messages: Sequence[Message], max_result_characters: int) -> None:
        """Append the model's latest message and the responses to it, with each tool result truncated."""
        self._newest_index = len(self.messages)
        for message in messages:
            kept = truncate_result(message, max_result_characters) if message.role == "tool" else message
            self.omitted_characters += len(message.text) - len(kept.text)
            self._append_message(kept)

    def add_schema(self, schema: dict[str, object]) -> None:
        """Count `schema` as part of every later request."""
        self.size = self.size.add_text(to_json(schema))
        self._fixed_size = self._fixed_size.add_text(to_json(schema))

    def apply_usage(self, usage: Usage) -> None:
        """Replace the estimates with the provider's count for a request that held exactly these messages."""
        scale = usage.input_tokens / self._estimated_tokens
        if scale >= _MIN_PLAUSIBLE_SCALE:
            self._scale = scale
        # A server that leaves cached input out of its count must not make the history look shorter than it is.
        if usage.input_tokens >= (self.size.counted_tokens - self._uncounted_image_count * IMAGE_ALLOWANCE) // 2:
            self.size, self._uncounted_image_count = InputSize(usage.input_tokens), 0

    def remove_provider_metadata(self) -> None:
        """Remove what only the model that wrote the messages can read, such as signed reasoning."""
        self.messages = list(remove_provider_metadata(self.messages))

    def evict_results(self, target_tokens: float) -> None:
        """Replace the oldest tool results by a marker, until `target_tokens` remain. The newest turn is kept."""
        previous_tokens = self._estimated_tokens
        while self._unevicted_index < self._newest_index and self.token_count > target_tokens:
            message = self.messages[self._unevicted_index]
            if message.role == "tool" and (message.images or len(message.text) > len(_REMOVED_RESULT)):
                self._replace_message(self._unevicted_index, replace(message, text=_REMOVED_RESULT, images=()))
            self._unevicted_index += 1
        if self._estimated_tokens != previous_tokens:
            self._measure_again()

    def truncate_newest_results(self, target_tokens: float) -> None:
        """Halve the longest result of the newest turn, repeatedly, until `target_tokens` remain or all are short."""
        indexes = [
            index for index in range(self._newest_index, len(self.messages)) if self.messages[index].role == "tool"
        ]
        originals = {index: self.messages[index] for index in indexes}
        while indexes and self.token_count > target_tokens:
            index = max(indexes, key=lambda index: len(self.messages[index].text))
            length = len(self.messages[index].text) // 2
            if length < _MIN_RESULT_CHARACTERS:
                break
            self._replace_message(index, truncate_result(originals[index], length))
        if any(self.messages[index] is not original for index, original in originals.items()):
            self._measure_again()

    def format_transcript(self) -> str:
        """Return the turns before the newest as plain text."""
        lines = []
        for message in self.messages[self._fixed_count : self._newest_index]:
            if message.text and message.text != _REMOVED_RESULT:
                lines.append(f"{message.role}: {message.text}")
            lines += (f"call: {call.name} {to_json(call.args).decode()}" for call in message.calls)
        return "\n".join(lines)

    def replace_earlier_turns(self, summary: Message) -> None:
        """Replace every turn before the newest with `summary`."""
        first, newest = self._fixed_count, self._newest_index
        self.omitted_characters += sum(len(message.text) + 1 for message in self.messages[first:newest])
        self._estimated_tokens -= sum(self._message_tokens[first:newest])
        self.messages[first:newest], self._message_tokens[first:newest] = [Message("user")], [0]
        self._replace_message(first, summary)
        self._newest_index = self._unevicted_index = first + 1
        self._measure_again()

    def _append_message(self, message: Message) -> None:
        previous_tokens = self.size.estimated_tokens
        self.size = self.size.add_messages((message,))
        tokens = _estimate_context_tokens(self.size, len(message.images)) - previous_tokens
        self.messages.append(message)
        self._message_tokens.append(tokens)
        self._estimated_tokens += tokens
        self._uncounted_image_count += len(message.images)

    def _replace_message(self, index: int, message: Message) -> None:
        previous = self.messages[index]
        self.omitted_characters += abs(len(previous.text) - len(message.text)) + len(previous.images)
        tokens = _estimate_context_tokens(InputSize().add_messages((message,)), len(message.images))
        self._estimated_tokens += tokens - self._message_tokens[index]
        self.messages[index], self._message_tokens[index] = message, tokens

    def _measure_again(self) -> None:
        """The provider's count no longer describes the messages."""
        self.size = self._fixed_size.add_messages(self.messages[self._fixed_count :])
        self._uncounted_image_count = sum(len(message.images) for message in self.messages)
