"""Applies `deny_prompt` to every part of a request, and `deny_answer` to every part of a reply."""

from typing import Any

from nika.engine.context import UnitContext
from nika.models.messages import Reply, Request, ScoringRequest
from nika.models.response_text import extract_json, strip_reasoning


def apply_prompt_filter(context: UnitContext, request: Request | ScoringRequest) -> None:
    """Raise NikaError if `request` matches the unit's `deny_prompt`."""
    if patterns := context.task.policy.deny_prompt:
        from nika.security.filters import check_prompt

        check_prompt(patterns, _collect_input(request))


def apply_answer_filter(context: UnitContext, reply: Reply) -> None:
    """Raise NikaError if `reply` matches the unit's `deny_answer`."""
    if patterns := context.task.policy.deny_answer:
        from nika.security.filters import check_answer

        try:
            decoded = extract_json(reply.text)  # so that `^` and `$` apply to each value in it
        except ValueError:
            decoded = None
        arguments = [call.args for call in reply.calls]
        check_answer(patterns, (reply.text, strip_reasoning(reply.text), decoded, arguments, reply.rejection or None))


def _collect_input(request: Request | ScoringRequest) -> list[Any]:
    if isinstance(request, ScoringRequest):
        return [request.text]
    return [
        [(message.text, [call.args for call in message.calls]) for message in request.messages],
        [image.url or image.text for message in request.messages for image in message.images],
        [(tool.description, tool.parameters) for tool in request.tools],
        request.schema,
    ]
