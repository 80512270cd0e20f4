"""Provider-neutral requests and replies. All are plain data, so they can be stored and sent to a worker."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

if TYPE_CHECKING:
    from nika.catalog.prices import Price


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A model's request to call a tool."""

    id: str  # never empty, and the same for the same reply
    name: str  # the real name (`nika:read`); or the model's text, if no tool has that alias
    args: dict[str, Any] | None  # None when the arguments were truncated or are not a JSON object
    provider_metadata: Any = field(default=None, name="echo")  # must be sent back with this call


class Image(Struct, frozen=True, omit_defaults=True):
    """An image in a message: either a URL, or inline data. A PDF is inline data that counts as one image a page."""

    url: str = ""  # a remote image, which the provider fetches
    media_type: str = ""
    base64: str = ""
    page_count: int = 0  # of a PDF
    text: str = ""  # of a PDF; it is never sent, but filters and the secret check search it

    @property
    def is_pdf(self) -> bool:
        return self.page_count > 0


class _CachesEncoding(Struct, frozen=True, dict=True):
    @cached_property
    def encoded(self) -> dict[object, Any]:
        """The JSON for each protocol, cached because an agent sends the same item at every turn."""
        return {}


class Message(_CachesEncoding, frozen=True, omit_defaults=True):
    """One message of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()  # roles `user` and `tool`
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # role `tool`: the call that this answers
    tool: str = ""  # role `tool`: that call's tool
    failed: bool = False  # role `tool`
    provider_metadata: Any = field(default=None, name="echo")  # role `assistant`: from its Reply


def remove_provider_metadata(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Return `messages` without what only the model that wrote them can read, such as signed reasoning."""
    return tuple(
        replace(
            message,
            provider_metadata=None,
            calls=tuple(replace(call, provider_metadata=None) for call in message.calls),
        )
        if message.role == "assistant"
        else message
        for message in messages
    )


class ToolDefinition(_CachesEncoding, frozen=True):
    """A tool as a model sees it."""

    name: str  # the real name; protocols send an alias
    description: str
    parameters: dict[str, Any]


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A chat request."""

    model: str  # provider/name
    messages: tuple[Message, ...]
    tools: tuple[ToolDefinition, ...] = ()
    schema: dict[str, Any] | None = None  # constrains the text; never set together with `tools`
    max_tokens: int | None = None  # all output, reasoning included; a protocol never sends more
    temperature: float | None = None
    thinking: bool | None = None
    thinking_budget: int | None = None
    effort: str | None = None  # the model's own reasoning effort; it is sent as it is, and never dropped
    seed: int | None = None
    top_logprobs: int = 0
    has_task_timeout: bool = field(default=False, name="governed")  # if so, no idle timeout applies


class Usage(Struct, frozen=True, omit_defaults=True):
    """The token counts that a provider reported for one call."""

    input_tokens: int  # cached ones included
    output_tokens: int  # reasoning included
    cached_tokens: int = 0
    cache_write_tokens: int = field(default=0, name="written_tokens")  # these may cost more
    cost_usd: float | None = None  # what the provider says that it billed

    def compute_cost(self, price: Price) -> float:
        """Return what the provider says that it billed, or else the cost at `price`."""
        if self.cost_usd is not None:
            return self.cost_usd
        return price.compute_cost(self.input_tokens, self.output_tokens, self.cached_tokens, self.cache_write_tokens)


class Reply(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A model's reply. The trace stores it, so its serialized field names never change."""

    text: str = ""  # without the reasoning that the provider returns separately
    calls: tuple[ToolCall, ...] = ()
    finish: Literal["stop", "length", "malformed_call"] = "stop"
    rejection: str = ""  # with `malformed_call`: why the provider rejected the model's own tool call
    usage: Usage | None = None  # None when the provider reported none
    provider_metadata: Any = field(default=None, name="echo")  # must be sent back, such as signed reasoning
    logprobs: tuple[dict[str, float], ...] = ()  # for each output token: itself, then the top alternatives
    dropped: tuple[str, ...] = ()  # settings that the model rejected, and so ran without
    scores: Any = None  # the answer to a Scoring
    # The engine sets the rest, for a resume to read:
    model: str = ""  # which of several routes gave the reply
    omitted_characters: int = 0  # the text of an agent's history that the request left out
    rules_version: int = 0  # of the rules that judged an agent's reply or a truncated one; 0 before release 0.3.0

    @property
    def has_original_rules(self) -> bool:
        """Whether a release before 0.3.0 judged the reply. A resume must reach the verdict that it reached."""
        return self.rules_version == 0


class ScoringRequest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A request to a decision backend that is not a chat. Its Reply carries `scores`."""

    model: str  # embedded/NAME or decision/NAME
    text: str  # all the text that reach the model, for filters and budgets
    payload: dict[str, Any]
    has_task_timeout: bool = field(default=False, name="governed")
