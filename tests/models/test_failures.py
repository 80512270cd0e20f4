"""Every failed call raises a one-line error with the cause and the fix, and says whether it is transient."""

import json
import time
from email.utils import formatdate

import pytest
from msgspec.structs import replace
from support.model_calls import CITY_SCHEMA, READ_TOOL, build_request, call_model, call_models, get_call_error
from support.model_server import Answer, reserve_closed_url

from nika.catalog.providers import PROVIDERS, Provider
from nika.models.endpoints import list_api_keys, read_api_key, resolve_endpoint_url

parametrize_protocol = pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
parametrize_streaming = pytest.mark.parametrize("stream", [False, True])


def test_unreachable_server_error_names_the_start_command(model, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", url := reserve_closed_url())
    error = get_call_error("ollama/m")
    assert f"Ollama is not running at {url}" in error.message
    assert "`ollama serve`" in error.message
    assert (error.code, error.transient, error.details) == (
        "NIKA-INFER-001",
        True,
        {"unbilled": True, "failure": "unreachable"},
    )


@pytest.mark.parametrize(
    ("name", "status", "message", "advice", "transient"),
    [
        ("ollama/a:1b", 404, "model 'a:1b' not found", "Run `ollama pull a:1b`", False),
        ("ollama/m", 400, "library/m does not support tools", "Choose a model that can call tools", False),
        ("openai/m", 404, "The model `m` does not exist", "Check the model's name", False),
        ("openai/m", 404, "no such page", "NIKA_OPENAI_BASE_URL", False),
        ("openai/m", 307, "moved", "redirects are not followed", False),
        ("openai/m", 429, "slow down", "`limits.openai`", True),
        ("openai/m", 429, "You exceeded your current quota, please check your plan", "credit", False),
        ("anthropic/m", 400, "prompt is too long: 9 tokens > 8", "Shorten the prompt", False),
        ("anthropic/m", 529, "Overloaded", "may be temporary", True),
        ("groq/m", 408, "too slow", "may be temporary", True),
    ],
)
def test_error_status_has_advice_and_transience(model, name, status, message, advice, transient):
    model.set_answers(Answer(message, status=status, headers={"Location": model.url}))
    error = get_call_error(name, tools=(READ_TOOL,), stream=True)
    assert f"HTTP {status}: {message}" in error.message
    assert advice in error.message
    assert (error.transient, error.details["status_code"], error.details["unbilled"]) == (transient, status, True)
    assert len(model.requests) == 1


def test_retry_after_is_parsed_as_seconds_or_date(model):
    def get_retry_delay(value):
        model.set_answers(Answer(status=503, headers={"Retry-After": value}))
        return get_call_error("openai/m").details.get("retry_after_secs")

    assert [get_retry_delay(value) for value in ("7", "0.5", formatdate(0, usegmt=True))] == [7, 0.5, 0]
    assert "It asks for a wait of 0s." in get_call_error("openai/m").message
    assert 3500 < get_retry_delay(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert [get_retry_delay(value) for value in ("soon", "-1", "nan", "inf")] == [None] * 4


def test_missing_key_is_named_before_sending(model, monkeypatch):
    monkeypatch.setitem(
        PROVIDERS, "groq", Provider(name="groq", title="Groq", url=model.url, key_variables=("GROQ_API_KEY",))
    )
    for variable in ("NIKA_GROQ_BASE_URL", "NIKA_GROQ_API_KEY", "GROQ_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    assert "Set GROQ_API_KEY" in get_call_error("groq/m").message
    assert not model.requests


def test_each_protocol_sends_its_key_and_a_gateway_needs_none(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-vendor-key")
    monkeypatch.setenv("NIKA_XAI_API_KEY", " padded\n")
    monkeypatch.delenv("NIKA_OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for name in ("anthropic/m", "xai/m", "openai/m"):
        call_model(name)
    anthropic, xai, keyless = (request.headers for request in model.requests)
    assert (anthropic["x-api-key"], xai["authorization"]) == ("test-key-for-anthropic", "Bearer padded")
    assert "authorization" not in keyless
    assert list_api_keys("anthropic/m") == ["test-key-for-anthropic", "the-vendor-key"]


def test_openai_key_is_not_sent_to_another_vendor(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.delenv("NIKA_OPENAI_API_KEY", raising=False)
    openai = PROVIDERS["openai"]
    urls = [openai.url, "https://eu.api.openai.com/v1", "http://localhost:4000/v1", "https://openai.com.example/v1"]
    assert [read_api_key(openai, url) for url in urls] == ["for-openai", "for-openai", "for-openai", ""]


@pytest.mark.parametrize("status", [200, 400, 401])
def test_error_contains_no_secret(model, monkeypatch, status):
    monkeypatch.setenv("NIKA_OPENAI_BASE_URL", model.url.replace("//", "//me:hunter2@") + "/chat?token=hunter2")
    model.set_answers(Answer(raw=b'{"error": {"message": "bad key test-key-for-openai\\n\\u001b[2J"}}', status=status))
    record_json = json.dumps(get_call_error("openai/m").to_record())
    assert "test-key" not in record_json
    assert "hunter2" not in record_json
    assert "u001b" not in record_json


@pytest.mark.parametrize(
    ("variable", "value"), [("NIKA_OPENAI_API_KEY", "sk-“hunter2”"), ("NIKA_OPENAI_BASE_URL", "hunter2 not a url")]
)
def test_invalid_environment_variable_is_named(model, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    error = get_call_error("openai/m")
    assert variable in error.message
    assert "hunter2" not in error.message
    assert error.details["unbilled"]


def test_unknown_provider_error_suggests_the_nearest():
    error = get_call_error("antropic/m")
    assert error.code == "NIKA-PROVIDER-001"
    assert "`anthropic`" in error.message


def test_prompt_with_invalid_unicode_is_rejected(model):
    assert "not text" in get_call_error("openai/m", "\udcff").message


@parametrize_streaming
def test_idle_timeout_applies_only_without_a_task_timeout(model, monkeypatch, stream):
    monkeypatch.setitem(PROVIDERS, "ollama", replace(PROVIDERS["ollama"], idle_timeout_seconds=0.02))
    model.set_answers(Answer("late", delay=0.25))
    error = get_call_error("ollama/m", stream=stream)
    assert "`timeout:`" in error.message
    assert error.details == {"status_code": 408}
    assert call_model("ollama/m", has_task_timeout=True, stream=stream).text == "late"


@parametrize_protocol
@parametrize_streaming
def test_incomplete_reply_is_a_transient_error(model, provider, stream):
    model.set_answers(Answer("half of it", incomplete=True))
    error = get_call_error(f"{provider}/m", stream=stream)
    assert error.transient
    assert "unbilled" not in error.details


@parametrize_protocol
@parametrize_streaming
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Sign in</html>",
        b"[]",
        b'{"choices": [1], "type": "message", "content": [1], "message": 1}',
        b'{"a":' * 5000,
        b'{"choices": [{"message": {}}], "type": "message", "content": [], "done": true, "eval_count": -5,'
        b' "usage": {"prompt_tokens": -5, "input_tokens": 1, "output_tokens": "many"}}',
    ],
    ids=range(6),
)
def test_malformed_reply_is_a_typed_error(model, provider, stream, body):
    model.set_answers(Answer(raw=body))
    assert get_call_error(f"{provider}/m", stream=stream).code == "NIKA-INFER-001"


def test_error_event_in_a_stream_fails_the_call(model):
    model.set_answers(Answer(raw=[b'{"message": {"content": "so"}}\n', b'{"error": "out of memory"}\n']))
    assert "out of memory" in get_call_error("ollama/m", stream=True).message


def test_model_refusal_is_a_permanent_error(model):
    model.set_answers(Answer(raw=b'{"choices": [{"message": {"refusal": "I cannot"}, "finish_reason": "stop"}]}'))
    error = get_call_error("openai/m")
    assert "refused to answer: I cannot" in error.message
    assert not error.transient


@parametrize_streaming
def test_reply_size_is_limited(model, stream):
    model.set_answers(Answer(raw=[b" " * 2**20] * 33))
    error = get_call_error("openai/m", stream=stream)
    assert "larger than 33,554,432 bytes" in error.message
    assert not error.transient


def build_rejecting_script(field, message):
    return lambda request: Answer(message, status=400) if field in request.body else "ok"


@pytest.mark.parametrize(
    ("name", "fields", "field", "message", "dropped"),
    [
        ("openai/m", {"temperature": 0}, "temperature", "'temperature' does not support 0", ("temperature",)),
        ("openai/m", {"top_logprobs": 5}, "logprobs", "Unsupported parameter: 'logprobs'", ("logprobs",)),
        ("openai/m", {"thinking": False}, "reasoning_effort", "Unrecognized: reasoning_effort", ("no thinking",)),
        ("openai/m", {}, "max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead.", ()),
        ("groq/m", {"schema": CITY_SCHEMA}, "response_format", "no support for `json_schema`", ("schema",)),
        ("ollama/m", {"thinking": True}, "think", '"m" does not support thinking', ("thinking",)),
    ],
)
def test_rejected_option_is_dropped_for_the_rest_of_the_run(model, name, fields, field, message, dropped):
    model.script = build_rejecting_script(field, message)
    replies = call_models(*[build_request(name, max_tokens=9, **fields)] * 2)
    assert [reply.dropped for reply in replies] == [dropped] * 2
    assert [request.max_tokens for request in model.requests] == [9] * (4 if dropped == ("no thinking",) else 3)


def test_rejected_option_does_not_affect_a_different_request(model):
    model.script = lambda request: (
        Answer("bad schema", status=400) if "odd" in str(request.body.get("format")) else "ok"
    )
    odd, plain = call_models(
        build_request("ollama/m", schema={"title": "odd"}), build_request("ollama/m", schema=CITY_SCHEMA)
    )
    assert (odd.dropped, plain.dropped) == (("schema",), ())


def test_rejected_thinking_option_falls_back_to_the_supported_form(model):
    budget = Answer('"thinking.type.enabled" is not supported for this model', status=400)
    tools = Answer("Function tools with reasoning_effort are not supported. Set it to 'none'.", status=400)
    model.set_answers(budget, "ok", tools, "ok")
    call_model("anthropic/m", thinking=True)
    call_model("openai/m", tools=(READ_TOOL,))
    assert model.requests[1].body["thinking"] == {"type": "adaptive"}
    assert model.requests[3].body["reasoning_effort"] == "none"
    assert model.requests[3].tools == ["nika_read"]


def test_rejection_that_names_no_sent_option_is_not_retried(model):
    model.set_answers(Answer("qwen-thinking is retired, whatever the seed", status=400))
    get_call_error("vllm/qwen-thinking", thinking=True, temperature=0)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("value", "base"),
    [
        ("", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        (" 'box:99' ", "http://box:99"),
        (":99", "http://127.0.0.1:99"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("http://0.0.0.0:99/", "http://127.0.0.1:99"),
        ("https://box", "https://box"),
        ("https://me:pw@box/ollama/", "https://me:pw@box/ollama"),
        ("::1", "http://[::1]:11434"),
        ("[::]:99", "http://[::1]:99"),
    ],
)
def test_ollama_host_accepts_every_spelling(monkeypatch, value, base):
    monkeypatch.delenv("NIKA_OLLAMA_BASE_URL", raising=False)
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert resolve_endpoint_url("ollama") == f"{base}/api/chat"


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/chat/completions", "/api/chat"])
def test_ollama_url_always_uses_the_native_route(monkeypatch, path):
    monkeypatch.setenv("NIKA_OLLAMA_BASE_URL", f"http://box:1{path}")
    assert resolve_endpoint_url("ollama") == "http://box:1/api/chat"
