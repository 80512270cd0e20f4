"""The size of a model's input, as budgets and rate limits reserve it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from nika.catalog.token_allowances import IMAGE_ALLOWANCE, MESSAGE_ALLOWANCE, TOOLS_ALLOWANCE
from nika.language.values import to_json
from nika.models.messages import Message, Request, ScoringRequest
from nika.models.token_estimate import estimate_tokens


class InputSize(Struct, frozen=True):
    """The size of a request's input, in two parts: what is known in tokens, and text that nobody has tokenized yet."""

    counted_tokens: int = 0  # reported by the provider, or allowed for its chat template and for images
    uncounted_bytes: int = 0
    uncounted_tokens: int = 0  # the estimate for `uncounted_bytes`

    @property
    def max_tokens(self) -> int:
        """An upper bound, for cost: no tokenizer exceeds one token per byte."""
        return self.counted_tokens + self.uncounted_bytes

    @property
    def estimated_tokens(self) -> int:
        """The estimate that token budgets and rate limits reserve."""
        return self.counted_tokens + self.uncounted_tokens

    def add_text(self, text: bytes, allowance: int = 0) -> InputSize:
        """Return this size plus `text` and a fixed `allowance` of tokens."""
        return InputSize(
            self.counted_tokens + allowance,
            self.uncounted_bytes + len(text),
            self.uncounted_tokens + estimate_tokens(text),
        )

    def add_messages(self, messages: Sequence[Message]) -> InputSize:
        """Return this size plus `messages`."""
        counted_tokens, byte_count, estimate = self.counted_tokens, self.uncounted_bytes, self.uncounted_tokens
        for message in messages:
            counted_tokens += MESSAGE_ALLOWANCE
            if message.images:
                counted_tokens += IMAGE_ALLOWANCE * sum(image.page_count or 1 for image in message.images)
            encoded = to_json(replace(message, images=()) if message.images else message)
            byte_count += len(encoded)
            estimate += estimate_tokens(
                encoded if message.calls or message.provider_metadata else message.text.encode()
            )
        return InputSize(counted_tokens, byte_count, estimate)


def measure_input(request: Request | ScoringRequest) -> InputSize:
    """Return the size of everything in `request` that a model reads."""
    if isinstance(request, ScoringRequest):
        return InputSize().add_text(to_json(request.text), MESSAGE_ALLOWANCE)
    size = InputSize()
    if request.tools or request.schema:
        size = size.add_text(to_json((request.tools, request.schema)), TOOLS_ALLOWANCE)
    size = size.add_messages(request.messages)
    if any(image.is_pdf for message in request.messages for image in message.images):
        from nika.catalog.prices import get_context_window

        # The allowance for many pages may exceed what the model can read, which also bounds the audit's ceiling.
        if (window := get_context_window(request.model)) and size.max_tokens > window:
            return InputSize(window)
    return size
