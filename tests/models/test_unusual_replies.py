"""Replies and errors that real providers send, beyond what their protocols describe."""

import json

import pytest
from support.model_calls import READ_TOOL, append_tool_results, build_request, call_model, get_call_error
from support.model_server import Answer

from nika.language.external_json import decode_external_json
from nika.models.failures import get_failure_kind, has_served_nothing
from nika.models.messages import Usage
from nika.models.response_text import extract_json, strip_reasoning

BILLING_TEXT = "You exceeded your current quota, please check your plan and billing details."


def build_completion(finish_reason="stop", usage=None, **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def build_answer(body, **fields):
    return Answer(raw=json.dumps(body, indent=2).encode(), headers={"Content-Type": "application/json"}, **fields)


def build_stream(*events):
    chunks = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
    return Answer(raw=chunks, headers={"Content-Type": "text/event-stream; charset=utf-8"})


def build_delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def build_google_error(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "7.5s"}]
    return [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": BILLING_TEXT, "details": details}}]


@pytest.mark.parametrize("stream", [False, True])
def test_reply_is_read_by_its_content_type(model, stream):
    model.set_answers(
        build_answer(build_completion(content="whole")), build_stream(build_delta("stop", content="parts"))
    )
    assert [call_model("openai/m", stream=stream).text for _ in range(2)] == ["whole", "parts"]


@pytest.mark.parametrize(
    ("name", "body", "reason", "transient"),
    [
        ("gemini/m", build_completion("content_filter: RECITATION"), "RECITATION", True),
        ("gemini/m", build_completion("content_filter: SAFETY"), "SAFETY", False),
        ("gemini/m", build_completion("function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED", True),
        ("openai/m", build_completion("something_new"), "something_new", True),
        ("anthropic/m", {"type": "message", "content": [], "stop_reason": "pause_turn"}, "pause_turn", True),
        ("ollama/m", {"done": True, "done_reason": "unload"}, "unload", True),
    ],
)
def test_unknown_finish_reason_is_quoted_in_an_error(model, name, body, reason, transient):
    model.set_answers(build_answer(body))
    error = get_call_error(name)
    assert reason in error.message
    assert error.transient is transient


@pytest.mark.parametrize(
    ("answer", "rejection"),
    [
        (build_answer(build_completion("function_call_filter: MALFORMED_FUNCTION_CALL")), "MALFORMED"),
        (build_answer({"error": {"code": "tool_use_failed", "message": "no `path`"}}, status=400), "no `path`"),
        (build_stream({"error": {"code": "tool_use_failed", "message": "no `path`", "status_code": 400}}), "no `path`"),
    ],
)
def test_rejected_tool_call_is_a_reply_that_can_be_corrected(model, answer, rejection):
    model.set_answers(answer)
    reply = call_model("groq/m", tools=(READ_TOOL,))
    assert reply.finish == "malformed_call"
    assert rejection in reply.rejection


@pytest.mark.parametrize(
    ("status", "body", "kind", "delay"),
    [
        (429, build_google_error("RequestsPerMinute"), "rate_limited", 7.5),
        (429, build_google_error("RequestsPerDayPerProject"), "quota_exhausted", 7.5),
        (429, {"error": {"code": "insufficient_quota", "message": "No."}}, "quota_exhausted", None),
        (429, {"error": {"message": "Please try again in 1m2.5s."}}, "rate_limited", 62.5),
        (429, {"error": {"message": "Please try again in 250ms."}}, "rate_limited", 0.25),
        (429, {"error": {"message": "Request too large for m on tokens per min"}}, "context_overflow", None),
        (400, {"error": {"message": "Your credit balance is too low"}}, "quota_exhausted", None),
        (400, {"object": "error", "message": "Invalid model: m"}, "unknown_model", None),
        (403, {"error": {"message": "Your input was flagged"}}, None, None),
        (500, {"error": {"message": "Oops"}}, None, None),
    ],
)
def test_error_is_classified(model, status, body, kind, delay):
    model.set_answers(build_answer(body, status=status))
    error = get_call_error("openai/m")
    assert (get_failure_kind(error), error.details.get("retry_after_secs")) == (kind, delay)


@pytest.mark.parametrize(
    ("error_fields", "transient"),
    [({"code": 400}, False), ({"type": "invalid_request_error"}, False), ({"code": 502}, True), ({}, True)],
)
def test_error_inside_a_stream_is_transient_only_if_its_status_is(model, error_fields, transient):
    model.set_answers(build_stream({"error": {"message": "No.", **error_fields}}))
    assert get_call_error("openai/m").transient is transient


@pytest.mark.parametrize(("text", "served_nothing"), [("", True), ("So", False)])
def test_overload_inside_a_stream_served_nothing_only_before_any_output(model, text, served_nothing):
    model.set_answers(build_stream(build_delta(content=text), {"error": {"type": "overloaded_error"}}))
    assert has_served_nothing(get_call_error("openai/m")) is served_nothing


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"num_cached_tokens": 4}, Usage(9, 2, 4)),
        ({"cost": 0.005}, Usage(9, 2, cost_usd=0.005)),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, Usage(9, 2, cost_usd=2.25)),
        ({"cost": -1}, Usage(9, 2)),
        ({"cost": {"total": 1}}, Usage(9, 2)),
    ],
)
def test_reported_cost_and_cache_count_are_read(model, fields, expected):
    model.set_answers(build_answer(build_completion(usage={"prompt_tokens": 9, "completion_tokens": 2, **fields})))
    assert call_model("openrouter/a/b").usage == expected


@pytest.mark.parametrize(("fields", "expected"), [({"reasoning_content": ""}, ""), ({"reasoning_content": None}, None)])
def test_empty_reasoning_differs_from_none(model, fields, expected):
    call = {"id": "a", "function": {"name": "nika_read", "arguments": "{}"}}
    model.set_answers(build_answer(build_completion(tool_calls=[call], **fields)))
    history = append_tool_results(build_request("").messages, call_model("deepseek/m", tools=(READ_TOOL,)), "text")
    call_model("deepseek/m", messages=history, tools=(READ_TOOL,))
    assert model.requests[1].body["messages"][1].get("reasoning_content") == expected


@pytest.mark.parametrize(
    "labels",
    [
        [(0, "a"), (0, None), (1, "b"), (1, None)],
        [(None, None)] * 4,
        [(0, None)] * 4,
        [(0, "a")] * 4,
        [(0, "a"), (0, "a"), (1, "a"), (1, "a")],
        [(0, "a"), (0, "b"), (1, "c"), (1, "d")],
        [(0, "a"), (1, None), (2, "b"), (3, None)],
    ],
    ids=str,
)
def test_streamed_calls_stay_separate_whatever_their_ids_and_indexes(model, labels):
    start = {"name": "nika_read", "arguments": '{"path": '}
    functions = [start, {"arguments": '{"a": 1}}'}, start, {"arguments": '"b"}'}]
    entries = [
        {"index": index, "id": call_id, "function": function}
        for (index, call_id), function in zip(labels, functions, strict=True)
    ]
    model.set_answers(build_stream(*(build_delta(tool_calls=[entry]) for entry in entries), build_delta("tool_calls")))
    first = call_model("openai/m", tools=(READ_TOOL,))
    second = call_model("openai/m", messages=append_tool_results((), first, "text"), tools=(READ_TOOL,))
    assert [call.args for call in first.calls] == [{"path": {"a": 1}}, {"path": "b"}]
    assert len({call.id for call in first.calls + second.calls}) == 4


def test_text_before_a_lone_closing_tag_is_reasoning():
    assert extract_json('Perhaps {"a": 1}?\n</think>\n\n{"a": 2}') == {"a": 2}


@pytest.mark.parametrize("text", ["End it with `</think>`.", "Models write <think>so</think> first."])
def test_answer_about_the_tag_is_kept(text):
    assert strip_reasoning(text) == text


@pytest.mark.parametrize(
    ("escaped", "expected"),
    [(r"a\ud83d b", "a\ufffd b"), (r"\uDE00\ud83d\ude00", "\ufffd😀"), (r"\\ud83d\ud83d", "\\ud83d\ufffd")],
)
def test_lone_surrogate_is_replaced(escaped, expected):
    assert decode_external_json(f'"{escaped}"') == expected


def test_lone_surrogate_in_a_reply_or_its_arguments_is_replaced(model):
    model.set_answers(Answer("so \ud83d", calls=[("nika:read", {"path": "\udc00"})]))
    reply = call_model("openai/m", tools=(READ_TOOL,))
    assert (reply.text, reply.calls[0].args) == ("so \ufffd", {"path": "\ufffd"})


def test_lone_surrogate_in_the_output_of_a_process_is_replaced(project):
    project.write("data.json", r'["a\ud83d"]')
    result = project.run("""
        nika: cut
        permits: {exec: [cat], fs: {read: [data.json]}}
        tasks: {read: {exec: {command: [cat, data.json], decode: json}}}
    """)
    assert result.tasks["read"].output == ["a\ufffd"]
