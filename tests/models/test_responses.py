"""OpenAI's Responses protocol, and Azure's address for it."""

import json

import pytest
from msgspec.structs import replace
from support.model_calls import (
    READ_TOOL,
    append_tool_results,
    build_request,
    call_model,
    call_models,
    get_call_error,
)
from support.model_server import REASONING_ITEM, Answer, build_response

from nika.catalog.providers import PROVIDERS
from nika.models.endpoints import resolve_request_url
from nika.models.failures import has_served_nothing, is_context_overflow
from nika.models.messages import Usage

CALL_ITEM = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "nika_read", "arguments": '{"path":"a"}'}


@pytest.fixture(autouse=True)
def use_responses_url(model, monkeypatch):
    monkeypatch.setenv("NIKA_OPENAI_BASE_URL", f"{model.url}/v1/responses")


def build_message_item(text, **fields):
    return {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text}], **fields}


def encode_events(*events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def test_agent_carries_reasoning_between_turns_and_through_a_resume(project, model):
    project.write("a", "first line")
    workflow = """
        nika: reader
        model: openai/gpt-6-astra
        permits: {fs: {read: [a]}, tools: ["nika:read"]}
        tasks: {work: {agent: {prompt: Read it., tools: ["nika:read"]}}}
    """
    model.set_answers(
        build_response(REASONING_ITEM, CALL_ITEM), Answer(status=500), build_response(build_message_item("done"))
    )
    assert project.run(workflow).state == "failure"
    assert project.resume().tasks["work"].output == "done"
    body = model.requests[2].body
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert body["input"][-3:] == [
        REASONING_ITEM,
        CALL_ITEM,
        {"type": "function_call_output", "call_id": "c1", "output": "first line"},
    ]


def test_stream_reports_text_and_usage(model):
    usage = {"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 3}}
    response = {"status": "completed", "output": [build_message_item("Hello")], "usage": usage}
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in ("Hel", "lo")]
    model.set_answers(Answer(raw=encode_events(*deltas, {"type": "response.completed", "response": response})))
    pieces = []
    (reply,) = call_models(build_request("openai/m"), on_progress=pieces.append)
    assert (reply.text, "".join(pieces), reply.usage) == ("Hello", "Hello", Usage(9, 4, 3))


def test_commentary_is_not_part_of_the_final_answer(model):
    commentary, answer = (
        build_message_item("Checking.", phase="commentary"),
        build_message_item("4", phase="final_answer"),
    )
    model.set_answers(build_response(commentary, answer))
    assert call_model("openai/m").text == "4"


def test_reasoning_that_led_to_no_item_is_not_sent_back(model):
    model.set_answers(
        build_response(REASONING_ITEM, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    )
    reply = call_model("openai/m", tools=(READ_TOOL,))
    call_model("openai/m", messages=append_tool_results(build_request("").messages, reply, ""), tools=(READ_TOOL,))
    assert reply.finish == "length"
    assert model.requests[1].body["input"] == [{"role": "user", "content": "hello"}]


@pytest.mark.parametrize(("reason", "transient"), [("content_filter", False), ("reasoning_deadline_exceeded", True)])
def test_incomplete_response_is_an_error(model, reason, transient):
    model.set_answers(
        build_response(build_message_item("Ha"), status="incomplete", incomplete_details={"reason": reason})
    )
    error = get_call_error("openai/m")
    assert reason in error.message
    assert error.transient is transient


def test_failed_stream_is_classified(model):
    failure = {"status": "failed", "error": {"code": "context_length_exceeded", "message": "Too much."}}
    model.set_answers(Answer(raw=encode_events({"type": "response.failed", "response": failure})))
    assert is_context_overflow(get_call_error("openai/m", stream=True))


@pytest.mark.parametrize(("has_small_limit", "path"), [(False, "responses"), (True, "chat/completions")])
def test_openai_uses_responses_unless_it_refuses_the_output_limit(monkeypatch, has_small_limit, path):
    monkeypatch.delenv("NIKA_OPENAI_BASE_URL")
    assert (
        resolve_request_url(PROVIDERS["openai"], has_small_limit=has_small_limit) == f"https://api.openai.com/v1/{path}"
    )


@pytest.mark.parametrize("suffix", ["", "/", "/openai/v1/"])
def test_azure_sends_the_deployment_to_its_resource(model, monkeypatch, suffix):
    monkeypatch.delenv("NIKA_AZURE_BASE_URL")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", model.url + suffix)
    model.set_answers(build_response(build_message_item("hi")))
    call_model("azure/my-deployment")
    (request,) = model.requests
    assert (request.path, request.model) == ("/openai/v1/responses", "my-deployment")
    assert request.headers["api-key"] == "test-key-for-azure"


def test_output_limit_under_16_goes_to_chat_completions(model, monkeypatch):
    monkeypatch.delenv("NIKA_AZURE_BASE_URL")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", model.url)
    model.set_answers("ok", build_response(build_message_item("ok")))
    call_models(build_request("azure/m", max_tokens=15), build_request("azure/m", max_tokens=16))
    assert [request.path for request in model.requests] == ["/openai/v1/chat/completions", "/openai/v1/responses"]


def test_azure_without_an_address_names_the_variable(model, monkeypatch):
    for variable in ("NIKA_AZURE_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setitem(PROVIDERS, "azure", replace(PROVIDERS["azure"], url=f"{model.url}/openai/v1/responses"))
    error = get_call_error("azure/my-deployment")
    assert "Set AZURE_OPENAI_ENDPOINT" in error.message
    assert has_served_nothing(error)
    assert not model.requests
