"""Our requests, checked against the types in the vendors' own SDKs."""

from collections.abc import Iterator

from msgspec.structs import replace
from pydantic import TypeAdapter
from support.model_calls import CITY_SCHEMA, READ_TOOL, append_tool_results, call_model
from support.model_server import REASONING_ITEM, Answer, build_response

from nika.models.messages import Image, Message

IMAGE = Image(media_type="image/png", base64="aGk=")


def collect_request_bodies(server, provider, *images, answer=None):
    """Return the bodies of requests that together use every feature."""
    thinking = "hm" * (provider != "openai")
    server.set_answers(answer or Answer("Looking.", calls=[("nika:read", {"path": "a"})], thinking=thinking))
    initial_messages = (Message("system", "Be brief."), Message("user", "What is this?", images))
    name = f"{provider}/m"
    reply = call_model(
        name, messages=initial_messages, tools=(READ_TOOL,), max_tokens=2000, thinking=True, thinking_budget=1500
    )
    *earlier_messages, result = append_tool_results(initial_messages, reply, "text")
    history = (*earlier_messages, replace(result, images=(IMAGE,)))
    call_model(name, messages=history, tools=(READ_TOOL,), effort="high")
    call_model(name, messages=history, tools=(READ_TOOL,), temperature=0.5, seed=2**40 + 1, stream=True)
    call_model(
        name, messages=(*history, Message("user", "Now answer.")), schema=CITY_SCHEMA, top_logprobs=3, thinking=False
    )
    return [request.body for request in server.requests]


def materialize(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: materialize(item) for key, item in value.items()}
    return [materialize(item) for item in value] if isinstance(value, list | Iterator) else value


def assert_matches_type(body, sdk_type):
    adapter = TypeAdapter(sdk_type)
    assert materialize(adapter.validate_python(body)) == body  # a key that the type does not know would be missing


def test_openai_requests_match_sdk_types(model):
    from openai.types.chat import completion_create_params as params

    for body in collect_request_bodies(model, "openai", IMAGE, Image(url=f"{model.url}/a.png")):
        sdk_type = (
            params.CompletionCreateParamsStreaming if "stream" in body else params.CompletionCreateParamsNonStreaming
        )
        assert_matches_type(body, sdk_type)


def test_responses_requests_match_sdk_types(model, monkeypatch):
    from openai.types.responses import response_create_params as params

    monkeypatch.setenv("NIKA_OPENAI_BASE_URL", f"{model.url}/v1/responses")
    content = [{"type": "output_text", "text": "Looking."}]
    message = {"type": "message", "id": "msg_1", "phase": "commentary", "content": content}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "nika_read", "arguments": "{}"}
    for body in collect_request_bodies(model, "openai", IMAGE, answer=build_response(REASONING_ITEM, message, call)):
        sdk_type = params.ResponseCreateParamsStreaming if "stream" in body else params.ResponseCreateParamsNonStreaming
        assert_matches_type(body, sdk_type)


def test_anthropic_requests_match_sdk_types(model):
    from anthropic.types import message_create_params as params

    for body in collect_request_bodies(model, "anthropic", IMAGE, Image(url=f"{model.url}/a.png")):
        body.pop("temperature", None)  # the SDK has dropped it, since only the older models take it
        sdk_type = params.MessageCreateParamsStreaming if "stream" in body else params.MessageCreateParamsNonStreaming
        assert_matches_type(body, sdk_type)


def test_ollama_requests_match_sdk_types(model):
    from ollama import _types as types

    for body in collect_request_bodies(model, "ollama", IMAGE):
        types.ChatRequest.model_validate(body)
        # The server has these three fields, and the Python SDK does not.
        assert body.keys() - types.ChatRequest.model_fields.keys() <= {"truncate", "shift"}
        assert types.Options.model_validate(body["options"]).model_dump(exclude_none=True) == body["options"]
        for message in body["messages"]:
            images = [types.Image(value=image) for image in message.get("images", ())]
            assert types.Message.model_validate({**message, "images": images}).role == message["role"]
            assert message.keys() - types.Message.model_fields.keys() <= {"tool_call_id"}
