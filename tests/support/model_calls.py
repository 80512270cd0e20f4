"""Calls a model as the engine does, without a workflow around it."""

import asyncio

import pytest

from nika.errors import NikaError
from nika.http.client import HttpClient
from nika.models.client import complete_chat
from nika.models.messages import Message, Request, ToolDefinition

READ_TOOL = ToolDefinition(
    "nika:read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
)
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def build_request(model, prompt="hello", **fields):
    return Request(model=model, **{"messages": (Message("user", prompt),), **fields})


def call_models(*requests, on_progress=None):
    """Send `requests` in order through one HTTP client, as one run does, and return the replies."""

    async def send_requests():
        http = HttpClient()
        try:
            return [await complete_chat(request, http, on_progress) for request in requests]
        finally:
            await http.aclose()

    return asyncio.run(send_requests())


def call_model(model, prompt="hello", *, stream=False, **fields):
    return call_models(build_request(model, prompt, **fields), on_progress=[].append if stream else None)[0]


def get_call_error(model, prompt="hello", **fields):
    """Return the error of a call that must fail."""
    with pytest.raises(NikaError) as caught:
        call_model(model, prompt, **fields)
    assert "\n" not in caught.value.message
    return caught.value


def append_tool_results(messages, reply, result):
    """Return `messages` plus the `reply` and one `result` for each of its tool calls."""
    results = (Message("tool", result, call_id=call.id, tool=call.name) for call in reply.calls)
    return (
        *messages,
        Message("assistant", reply.text, calls=reply.calls, provider_metadata=reply.provider_metadata),
        *results,
    )
