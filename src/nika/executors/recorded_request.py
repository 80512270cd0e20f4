"""The form in which a recording holds a model request: what decides the reply, line by line, for a readable diff.

Invariant: the form of a request never changes, because its hash names the files that users have committed.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from nika.catalog.tools import TOOLS
from nika.language.values import to_json, to_plain, to_sorted_json
from nika.models.messages import Message, Request, ScoringRequest, ToolDefinition

# Budgets lower `max_tokens`, so a recording checks it against the reply and leaves it out of the hash.
_SETTINGS = ("schema", "temperature", "thinking", "thinking_budget", "effort", "seed")


def compute_digest(value: Any) -> str:
    """Return a short hash of the JSON `value`."""
    return sha256(to_sorted_json(value)).hexdigest()[:20]


def describe_request(request: Request | ScoringRequest, normalize: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the recorded form of `request`. `normalize` removes secrets and machine paths from a JSON value.

    Of an agent's history only the last turn is spelled out, so that its recordings do not grow quadratically.
    """
    if isinstance(request, ScoringRequest):
        return {"model": request.model, "payload": normalize(to_plain(request.payload))}
    messages = normalize([_describe_message(message) for message in request.messages])
    turn_start = max((index for index, message in enumerate(messages) if message["role"] == "assistant"), default=0)
    description: dict[str, Any] = {"model": request.model}
    if turn_start:
        description["earlier_messages"] = compute_digest(messages[:turn_start])
    description["messages"] = [message | {"text": message["text"].split("\n")} for message in messages[turn_start:]]
    if request.tools:
        description["tools"] = [_describe_tool(tool) for tool in request.tools]
    description |= normalize({name: value for name in _SETTINGS if (value := getattr(request, name)) is not None})
    return description


def format_description(description: dict[str, Any]) -> list[str]:
    """Return the lines in which two requests are compared."""
    lines: list[str] = []
    for name, value in description.items():
        if name == "messages":
            for message in value:
                lines += (f"{message['role']}: {line}" for line in message["text"])
                lines += (f"{key}: {to_json(message[key]).decode()}" for key in ("calls", "images") if key in message)
        elif name == "payload":
            lines += (f"{key}: {to_json(entry).decode()}" for key, entry in value.items())
        else:
            lines.append(f"{name}: {to_json(value).decode()}")
    return lines


def _describe_message(message: Message) -> dict[str, Any]:
    description: dict[str, Any] = {"role": message.role, "text": message.text}
    if message.calls:
        description["calls"] = [{"name": call.name, "args": call.args} for call in message.calls]
    if message.images:
        description["images"] = [image.url or compute_digest(image.base64) for image in message.images]
    return description


def _describe_tool(tool: ToolDefinition) -> str:
    """A built-in tool is only named, so that a release that rewords it invalidates no recording."""
    is_fixed = tool.name in TOOLS and tool.name != "nika:done"  # that one has the agent's schema
    return tool.name if is_fixed else f"{tool.name} {compute_digest([tool.description, tool.parameters])[:8]}"
