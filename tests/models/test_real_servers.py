"""The adapters against real servers, when NIKA_TEST_OLLAMA or NIKA_TEST_LLAMACPP names one. See .ci/real-models."""

import json
import math
import os

import pytest
from support.model_calls import (
    CITY_SCHEMA,
    READ_TOOL,
    append_tool_results,
    build_request,
    call_model,
    call_models,
    get_call_error,
)

from nika.catalog.tools import TOOLS
from nika.models.messages import Message, ToolDefinition

CAPITAL_PROMPT = "What is the capital of France?"
SETTINGS = {"temperature": 0, "seed": 1}


def configure_real_server(provider, monkeypatch):
    variable = f"NIKA_TEST_{provider.upper()}"
    url = os.environ.get(variable) or pytest.skip(f"{variable} names no server")
    url = url if "://" in url else f"http://{url}"
    monkeypatch.setenv(f"NIKA_{provider.upper()}_BASE_URL", f"{url.rstrip('/')}/v1/chat/completions")
    return f"{provider}/smol"


@pytest.fixture(params=["ollama", "llamacpp"])
def smol(request, monkeypatch):
    return configure_real_server(request.param, monkeypatch)


def test_text_is_the_same_whole_and_streamed(smol):
    pieces = []
    # The limit ends the answer at "Paris". After that, the server's prompt cache can change the likeliest token.
    whole = call_model(smol, CAPITAL_PROMPT, max_tokens=6, **SETTINGS)
    (streamed,) = call_models(build_request(smol, CAPITAL_PROMPT, max_tokens=6, **SETTINGS), on_progress=pieces.append)
    assert "Paris" in whole.text
    assert streamed.text == whole.text
    assert "".join(pieces) == whole.text
    assert len(pieces) > 1
    assert streamed.usage.input_tokens == whole.usage.input_tokens > 0


def test_output_limit_is_enforced(smol):
    reply = call_model(smol, "Write a long story.", max_tokens=3, **SETTINGS)
    assert (reply.finish, reply.usage.output_tokens) == ("length", 3)


def test_schema_is_enforced(smol):
    schema = {**CITY_SCHEMA, "properties": {"city": {"enum": ["Paris", "Lima"]}}, "additionalProperties": False}
    reply = call_model(smol, CAPITAL_PROMPT, schema=schema, max_tokens=30, **SETTINGS)
    assert json.loads(reply.text) == {"city": "Paris"}
    assert not reply.dropped


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_match_the_text(smol, stream):
    reply = call_model(smol, CAPITAL_PROMPT, max_tokens=3, top_logprobs=5, thinking=False, stream=stream, **SETTINGS)
    assert "".join(next(iter(token)) for token in reply.logprobs) == reply.text
    assert all(len(token) > 1 for token in reply.logprobs)
    assert all(0 < sum(map(math.exp, token.values())) <= 1.001 for token in reply.logprobs)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_call_and_result_round_trip(smol, stream):
    first = (Message("user", "Call the nika_read tool with path notes.txt"),)
    reply = call_model(smol, messages=first, tools=(READ_TOOL,), max_tokens=60, stream=stream, **SETTINGS)
    assert reply.calls[0].name == "nika:read"
    assert reply.calls[0].args["path"].endswith("notes.txt")  # the model may invent a directory
    after = call_model(
        smol, messages=append_tool_results(first, reply, "Buy milk."), tools=(READ_TOOL,), max_tokens=2, **SETTINGS
    )
    assert after.usage.input_tokens > reply.usage.input_tokens


def test_prompt_over_the_context_window_is_rejected(smol):
    error = get_call_error(smol, "word " * 9000, max_tokens=2)
    assert error.details["status_code"] == 400
    assert "Shorten the prompt" in error.message
    assert not error.transient


def test_ollama_accepts_every_built_in_tool_schema(monkeypatch):
    smol = configure_real_server("ollama", monkeypatch)
    tools = tuple(ToolDefinition(tool.name, tool.description, tool.parameters) for tool in TOOLS.values())
    # The long prompt ends the call once the tools have been read, before any slow work.
    assert "Shorten the prompt" in get_call_error(smol, "word " * 9000, tools=tools).message


def test_ollama_names_a_model_that_is_not_pulled(monkeypatch):
    configure_real_server("ollama", monkeypatch)
    assert "Run `ollama pull absent:1b`" in get_call_error("ollama/absent:1b").message


def test_ollama_drops_thinking_for_a_model_without_it(monkeypatch):
    assert call_model(configure_real_server("ollama", monkeypatch), thinking=True, max_tokens=1).dropped == (
        "thinking",
    )
