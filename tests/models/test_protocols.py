"""What each provider is sent, and how its reply is parsed."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.model_calls import (
    CITY_SCHEMA,
    READ_TOOL,
    append_tool_results,
    build_request,
    call_model,
    call_models,
    get_call_error,
)
from support.model_server import Answer, build_tool_call

from nika.catalog.providers import PROVIDERS
from nika.catalog.tools import TOOLS
from nika.models.messages import Image, Message, ToolDefinition, Usage
from nika.models.protocols.encoding import get_tool_alias

HTTP_PROVIDERS = [name for name in PROVIDERS if name not in ("mock", "typesafe")]
PROTOCOLS = ["openai", "anthropic", "ollama"]
parametrize_protocol = pytest.mark.parametrize("provider", PROTOCOLS)
parametrize_streaming = pytest.mark.parametrize("stream", [False, True])


def encode_events(*payloads):
    return [f"data: {json.dumps(payload)}\n\n".encode() for payload in payloads]


def build_delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def encode_reply(usage, **message):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}).encode()


@pytest.mark.parametrize("provider", HTTP_PROVIDERS)
def test_every_provider_answers_whole_and_streamed(model, provider):
    model.set_answers(Answer("héllo wörld", thinking="hidden", tokens=9, input_tokens=40))
    for stream in (False, True):
        reply = call_model(f"{provider}/org/name:tag", max_tokens=50, stream=stream)
        assert (reply.text, reply.finish, reply.usage) == ("héllo wörld", "stop", Usage(40, 9))
    assert [(request.model, request.prompt, request.max_tokens) for request in model.requests] == [
        ("org/name:tag", "hello", 50)
    ] * 2


@parametrize_protocol
def test_progress_reports_answer_text_and_enables_streaming(model, provider):
    model.set_answers(Answer("twelve chars", thinking="hmm"))
    pieces = []
    call_models(build_request(f"{provider}/m"), on_progress=pieces.append)
    call_model(f"{provider}/m")
    assert "".join(pieces) == "twelve chars"
    assert [bool(request.body.get("stream")) for request in model.requests] == [True, False]


def test_stream_may_be_split_at_any_byte(model):
    text = b"\xef\xbb\xbf" + b": keep-alive\n\n".join(
        encode_events(build_delta(content="é"), build_delta("stop", content="\u2028ü"))
    )
    text = text.replace(b"\\u00e9", "é".encode()).replace(b"\n", b"\r\n")
    model.set_answers(Answer(raw=[bytes([byte]) for byte in text]))
    assert call_model("openai/m", stream=True).text == "é\u2028ü"


@parametrize_protocol
@parametrize_streaming
def test_tool_aliases_are_sent_and_mapped_back(model, provider, stream):
    tools = (READ_TOOL, ToolDefinition("mcp:git/git_log", "Log.", {"type": "object"}))
    calls = [("mcp:git/git_log", {}), ("nika:read", {"path": "é"}), ("made.up", {"a": 1})]
    model.set_answers(Answer("Looking.", calls=calls))
    reply = call_model(f"{provider}/m", tools=tools, stream=stream)
    assert model.requests[0].tools == ["nika_read", "mcp_git_git_log"]
    assert [(item.name, item.args) for item in reply.calls] == calls
    assert reply.text == "Looking."
    assert len({item.id for item in reply.calls if item.id}) == 3

    call_model(f"{provider}/m", messages=append_tool_results(build_request("").messages, reply, "found"), tools=tools)
    assert model.requests[1].tool_results == ["found"] * 3
    assert "nika:read" not in model.requests[1].text


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sets(st.lists(st.sampled_from(["nika", "mcp", ":", "/", "_", "-", ".", "a", "é", "x" * 40])).map("".join)))
def test_aliases_are_valid_and_distinct(names):
    aliases = {get_tool_alias(name) for name in names}
    assert len(aliases) == len(names)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", item) for item in aliases)


def test_similar_tool_names_have_distinct_aliases(model):
    names = ["mcp:a/b_c", "mcp:a_b/c", "mcp:a/b.c", "mcp_a_b_c", f"mcp:{'long-' * 20}/search_issues"]
    model.script = lambda request: Answer(calls=[(name, {}) for name in request.tools])
    reply = call_model("openai/m", tools=tuple(ToolDefinition(name, "", {}) for name in names))
    assert [item.name for item in reply.calls] == names
    assert "search_issues" in model.requests[0].tools[-1]


@parametrize_protocol
@parametrize_streaming
def test_truncated_arguments_are_not_repaired_or_sent_back(model, provider, stream):
    model.set_answers(Answer(calls=[("nika:read", {"path": "whole"}), ("nika:read", '{"path": "brok')], tokens=99))
    reply = call_model(f"{provider}/m", tools=(READ_TOOL,), max_tokens=20, stream=stream)
    assert [item.args for item in reply.calls] == [{"path": "whole"}, None]
    assert reply.finish == "length"
    call_model(
        f"{provider}/m", messages=append_tool_results(build_request("").messages, reply, "error"), tools=(READ_TOOL,)
    )
    assert "brok" not in model.requests[1].text


@pytest.mark.parametrize(("arguments", "expected"), [("", {}), ("[1]", None), ("{'path': 'a'}", None), ("null", None)])
def test_arguments_must_be_an_object(model, arguments, expected):
    model.set_answers(Answer(calls=[("nika:read", arguments)]))
    assert call_model("openai/m", tools=(READ_TOOL,)).calls[0].args == expected


@parametrize_protocol
@parametrize_streaming
def test_reasoning_that_exhausts_the_limit_is_billed_without_text(model, provider, stream):
    model.set_answers(Answer(thinking="on and on", tokens=500))
    reply = call_model(f"{provider}/m", max_tokens=64, stream=stream)
    assert (reply.text, reply.finish, reply.usage.output_tokens) == ("", "length", 64)


@parametrize_protocol
@parametrize_streaming
def test_unknown_usage_is_not_zero(model, provider, stream):
    model.set_answers(Answer("hi", usage=False))
    assert call_model(f"{provider}/m", stream=stream).usage is None


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 10}, None),
        ({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 112}, Usage(10, 102)),
        ({"prompt_tokens": 10, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}, Usage(10, 2, 4)),
        (
            {
                "prompt_tokens": 9,
                "completion_tokens": 2,
                "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3},
            },
            Usage(9, 2, 4, 3),
        ),
    ],
)
def test_usage_includes_reasoning_and_the_cache(model, reported, usage):
    model.set_answers(Answer(raw=encode_reply(reported, content="hi")))
    assert call_model("xai/m").usage == usage


def test_anthropic_input_tokens_include_cache_reads_and_writes(model):
    usage = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    model.set_answers(Answer(raw=json.dumps({"type": "message", "content": [], "usage": usage}).encode()))
    assert call_model("anthropic/m").usage == Usage(125, 2, 100, 20)


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("deepseek", '"reasoning_content": "a plan"'),
        ("anthropic", '[{"type": "thinking", "thinking": "a plan", "signature": "signed"}, {"type": "tool_use"'),
        ("ollama", '"thinking": "a plan"'),
    ],
)
@parametrize_streaming
def test_reasoning_is_sent_back_with_its_tool_call(model, provider, expected, stream):
    model.set_answers(Answer(calls=[("nika:read", {"path": "a"})], thinking="a plan"))
    reply = call_model(f"{provider}/m", tools=(READ_TOOL,), stream=stream)
    call_model(
        f"{provider}/m", messages=append_tool_results(build_request("").messages, reply, "text"), tools=(READ_TOOL,)
    )
    assert expected in model.requests[1].text


def test_gemini_calls_with_one_index_stay_distinct_and_signed(model):
    signature = {"google": {"thought_signature": "abc"}}
    first = {"index": 0, "id": "a", "function": {"name": "nika_read", "arguments": "{}"}, "extra_content": signature}
    second = {"index": 0, "id": "b", "function": {"name": "nika_read", "arguments": '{"path": "b"}'}}
    model.set_answers(
        Answer(raw=encode_events(build_delta(tool_calls=[first]), build_delta("stop", tool_calls=[second]))), "ok"
    )
    reply = call_model("gemini/m", tools=(READ_TOOL,), stream=True)
    assert [(item.id, item.args) for item in reply.calls] == [("a", {}), ("b", {"path": "b"})]
    call_model("gemini/m", messages=append_tool_results(build_request("").messages, reply, "text"), tools=(READ_TOOL,))
    assert model.requests[1].body["messages"][1]["tool_calls"][0]["extra_content"] == signature


def test_openrouter_reasoning_details_are_joined(model):
    pieces = [{"text": "a "}, {"text": "plan"}, {"signature": "abc"}]
    deltas = [build_delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    model.set_answers(Answer(raw=encode_events(*deltas, build_delta("stop", content="ok"))))
    (detail,) = call_model("openrouter/a/b", tools=(READ_TOOL,), stream=True).provider_metadata["reasoning_details"]
    assert (detail["text"], detail["signature"]) == ("a plan", "abc")


def test_mistral_dialect_is_applied(model):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "Paris"}]
    model.set_answers(build_tool_call("nika:read", path="a"), Answer(raw=encode_reply(None, content=parts)))
    reply = call_model("mistral/m", tools=(READ_TOOL,), seed=7, temperature=2, top_logprobs=5, stream=True)
    body = model.requests[0].body
    assert (body["random_seed"], body["temperature"]) == (7, 1.5)
    assert not body.keys() & {"seed", "stream_options", "logprobs"}
    history = (
        *append_tool_results(build_request("").messages, reply, "text"),
        Message("assistant"),
        Message("user", "again"),
    )
    assert call_model("mistral/m", messages=history).text == "Paris"
    roles = [message["role"] for message in model.requests[1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


def test_anthropic_gets_alternating_turns_and_no_tool_blocks_without_tools(model):
    model.set_answers(Answer(calls=[("nika:read", {"path": "a"}), ("nika:read", {"path": "b"})]), "{}")
    initial_messages = (Message("system", "Be brief."), Message("user", "go"))
    history = (
        *append_tool_results(initial_messages, call_model("anthropic/m", tools=(READ_TOOL,)), "found"),
        Message("user", "now answer"),
    )
    call_model("anthropic/m", messages=history, tools=(READ_TOOL,))
    call_model("anthropic/m", messages=history, schema=CITY_SCHEMA)
    _, loop_body, final = (request.body for request in model.requests)
    assert loop_body["system"] == "Be brief."
    assert loop_body["cache_control"] == {"type": "ephemeral"}
    block_types = [[block["type"] for block in turn["content"]] for turn in loop_body["messages"]]
    assert block_types == [["text"], ["tool_use", "tool_use"], ["tool_result", "tool_result", "text"]]
    assert {block["type"] for turn in final["messages"] for block in turn["content"]} == {"text"}
    assert "Result of nika:read: found" in model.requests[2].text


@pytest.mark.parametrize(
    ("limit", "budget", "sent"),
    [
        (8000, 4000, {"type": "enabled", "budget_tokens": 4000}),
        (2000, 4000, {"type": "enabled", "budget_tokens": 1999}),
        (2000, 10, {"type": "enabled", "budget_tokens": 1024}),
        (500, 4000, {"type": "adaptive"}),
    ],
)
def test_thinking_budget_never_raises_the_output_limit(model, limit, budget, sent):
    reply = call_model("anthropic/m", max_tokens=limit, thinking=True, thinking_budget=budget, temperature=0.2)
    (request,) = model.requests
    assert (request.body["thinking"], request.max_tokens, reply.dropped) == (sent, limit, ("temperature",))


@pytest.mark.parametrize("provider", ["openai", "ollama"])
@parametrize_streaming
def test_logprobs_start_with_the_sampled_token(model, provider, stream):
    model.set_answers(Answer("no", logprobs=[{"no": -2.0, "yes": -0.2}]))
    (token,) = call_model(f"{provider}/m", top_logprobs=50, stream=stream).logprobs
    assert list(token.items()) == [("no", -2.0), ("yes", -0.2)]
    assert model.requests[0].body["top_logprobs"] == 20


def test_schema_is_strict_only_if_equivalent(model):
    limited = {**CITY_SCHEMA, "properties": {"city": {"type": "string", "maxLength": 9}}}
    optional = {**CITY_SCHEMA, "required": []}
    for schema in (limited, optional):
        call_model("openai/m", schema=schema)
    strict, loose = (request.body["response_format"]["json_schema"] for request in model.requests)
    described = {"city": {"type": "string", "description": '{"maxLength":9}'}}
    assert strict["strict"]
    assert strict["schema"] == {**CITY_SCHEMA, "properties": described, "additionalProperties": False}
    assert (loose["strict"], loose["schema"]) == (False, optional)


@pytest.mark.parametrize(
    ("provider", "schema", "field"),
    [
        ("ollama", CITY_SCHEMA, "format"),
        ("llamacpp", CITY_SCHEMA, "response_format"),
        ("deepseek", CITY_SCHEMA, "response_format"),
        ("openai", {"type": "array", "items": CITY_SCHEMA}, None),
        ("anthropic", {"type": "object"}, None),
        ("anthropic", {**CITY_SCHEMA, "additionalProperties": {"type": "number"}}, None),
    ],
)
def test_schema_is_added_to_the_prompt_if_the_provider_hides_it(model, provider, schema, field):
    call_model(f"{provider}/m", schema=schema)
    (request,) = model.requests
    assert json.loads(request.prompt.partition("this schema: ")[2]) == schema
    assert request.body.keys() & {"format", "response_format", "output_config"} == ({field} if field else set())


def test_image_url_is_rejected_if_the_provider_ignores_it(model):
    error = get_call_error("ollama/m", messages=(Message("user", "look", (Image(url=f"{model.url}/a.png"),)),))
    assert "source: file" in error.message
    assert error.details["unbilled"]
    assert not model.requests


def test_ollama_context_doubles_and_truncation_is_off(model):
    image_message = Message("user", "look", (Image(media_type="image/png", base64="A" * 400_000),))
    prompts = [build_request("ollama/m", text, max_tokens=10) for text in ("hi", "word " * 8000, "word " * 8100, "hi")]
    call_models(build_request("ollama/m", messages=(image_message,)), *prompts)
    assert [request.body["options"]["num_ctx"] for request in model.requests] == [8192, 8192, 16384, 16384, 16384]
    assert all(request.body["truncate"] is request.body["shift"] is False for request in model.requests)


def test_ollama_context_grows_after_an_overflow_error(model):
    too_long = Answer("the input length exceeds the context length", status=400)
    model.script = lambda request: too_long if request.body["options"]["num_ctx"] < 20_000 else "ok"
    assert call_model("ollama/m", "7" * 20_000, max_tokens=10).text == "ok"
    assert [request.body["options"]["num_ctx"] for request in model.requests] == [8192, 16384, 32768]

    model.set_answers(too_long)
    assert "Shorten the prompt" in get_call_error("ollama/m", "7" * 20_000).message


def test_mock_echoes_the_prompt_or_matches_the_schema():
    assert call_model("mock/echo", "Hi").text == "mock(echo) · Hi"
    assert isinstance(json.loads(call_model("mock/echo", schema=CITY_SCHEMA).text)["city"], str)


def test_mock_calls_its_first_tool_until_it_succeeds():
    tools = (ToolDefinition("nika:jq", "", TOOLS["nika:jq"].parameters),)
    initial_messages = build_request("").messages
    reply = call_model("mock/echo", tools=tools)
    assert [(item.name, item.args) for item in reply.calls] == [("nika:jq", {"expression": "."})]
    failed = (*initial_messages, Message("assistant", calls=reply.calls), Message("tool", "no", failed=True))
    assert call_model("mock/echo", messages=failed, tools=tools).calls[0].id != reply.calls[0].id
    assert (
        call_model("mock/echo", messages=append_tool_results(initial_messages, reply, "null"), tools=tools).text
        == "mock(echo) · hello"
    )

    done = ToolDefinition("nika:done", "", {"properties": {"result": CITY_SCHEMA}})
    (last,) = call_model(
        "mock/echo", messages=append_tool_results(initial_messages, reply, "null"), tools=(*tools, done)
    ).calls
    assert last.name == "nika:done"
    assert list(last.args["result"]) == ["city"]
