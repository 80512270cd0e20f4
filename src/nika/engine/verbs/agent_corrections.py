"""The turns that are neither an answer nor a usable tool call: what the model is told, and when the agent gives up.

The prompts are part of the next call's hash, so their text never changes.
"""

from msgspec import Struct

from nika.errors import NikaError
from nika.models.messages import Reply, ToolDefinition
from nika.models.protocols.encoding import get_tool_alias

CONSTRAINED_ANSWER_PROMPT = "Give your final answer now, from the results above, as only the JSON value."
_MAX_LISTED_TOOLS = 8


class Correction(Struct, frozen=True):
    """The response to one kind of unusable turn.

    Attributes:
        reason: Names the kind, in the trace.
        prompt: What the model is told.
        error: Ends the agent when `max_repeats` corrections of this kind in a row did not help.
        may_be_finished: Whether the model may have finished its work, and only failed to deliver the answer.
    """

    reason: str
    prompt: str
    error: NikaError
    max_repeats: int = 2
    may_be_finished: bool = False


def correct_empty_turn(
    reply: Reply, model: str, tools: tuple[ToolDefinition, ...], has_tool_result: bool
) -> Correction:
    """Return the correction of a `reply` with no text and no call. Some servers silently discard an invalid call."""
    prompt = "Your last turn was empty. Give your final answer."
    if tools:
        prompt = (
            "Your last turn was empty, or called a tool that does not exist, so nothing happened. "
            "Call one of your tools, with its exact name and JSON arguments, or give your final answer."
        )
    if 0 < len(tools) <= _MAX_LISTED_TOOLS:
        prompt += f" Your tools are: {', '.join(get_tool_alias(tool.name) for tool in tools)}."
    token_count = f" The last had {reply.usage.output_tokens:,} output tokens." if reply.usage else ""
    message = (
        f"`{model}` gave no visible answer and no tool call in 3 turns in a row.{token_count} "
        "Its server may have discarded invalid tool calls. Use another `model`, or give it fewer `tools`."
    )
    return Correction("an empty turn", prompt, NikaError("NIKA-INFER-004", message), may_be_finished=has_tool_result)


def correct_text_without_done(text: str, model: str) -> Correction:
    """Return the correction of a reply that is only `text`, from an agent that must end with `nika:done`."""
    prompt = "You have not finished. Continue with your tools, or call `nika_done` with your final answer."
    message = (
        f"`{model}` replied with only text in 3 turns in a row, and did not call `nika:done`. "
        'To end on a text reply, remove `nika:done` from `tools`, or add "!nika:done" after a pattern.'
    )
    error = NikaError("NIKA-AGENT-001", message, details={"partial_output": text})
    return Correction("text without `nika:done`", prompt, error, may_be_finished=True)


def correct_rejected_call(reply: Reply, model: str) -> Correction:
    """Return the correction of a `reply` whose tool call the provider itself rejected."""
    prompt = f"Your tool call was malformed, so it did not run ({reply.rejection}). Send it again, with JSON arguments."
    message = (
        f"the provider rejected a malformed tool call of `{model}` in 3 turns in a row ({reply.rejection}). "
        "Use another `model`, or give it fewer `tools`."
    )
    return Correction("a malformed tool call", prompt, NikaError("NIKA-AGENT-006", message, transient=True))


def correct_call_as_text(text: str, model: str) -> Correction:
    """Return the correction of a tool call that the model wrote as the plain `text`."""
    prompt = "That was plain text, so no tool ran. Make a real tool call, or give your final answer."
    message = (
        f"`{model}` wrote a tool call as plain text twice in a row, so nothing ran. Use a model that supports tools."
    )
    error = NikaError("NIKA-AGENT-006", message, details={"partial_output": text})
    return Correction("a tool call written as text", prompt, error, max_repeats=1)


def build_arguments_prompt(tool_names: list[str]) -> str:
    """Return the prompt that asks again for the calls of `tool_names`, whose arguments could not be parsed."""
    return (
        f"Your call of {', '.join(tool_names)} did not run: its arguments were cut off or were not JSON. Send it again."
    )
