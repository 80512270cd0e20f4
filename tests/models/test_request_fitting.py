"""A request holds only what its model and provider accept."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.model_calls import READ_TOOL, append_tool_results, build_request, call_model, call_models, get_call_error
from support.model_server import Answer

from nika.catalog.capabilities import get_context_window, get_output_limit
from nika.catalog.tools import TOOLS
from nika.models.failures import has_served_nothing
from nika.models.messages import Image, Message, ToolCall, ToolDefinition
from nika.models.protocols.tool_schema import build_gemini_schema, build_portable_schema

GEMINI_KEYWORDS = {
    *("type", "description", "title", "nullable", "enum", "properties", "required", "items", "anyOf", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
}


def test_catalog_has_limits_of_known_models_only():
    assert (get_context_window("openai/gpt-4o"), get_output_limit("openai/gpt-4o")) == (128_000, 16_384)
    assert get_output_limit("openai/gpt-4o-2099-01-01") == 16_384
    assert get_output_limit("openai/gpt-4o-like") is None


@pytest.mark.parametrize(
    ("name", "fields", "expected", "dropped"),
    [
        ("openai/gpt-6-luna", {"thinking": False}, {"reasoning_effort": "none"}, ()),
        ("openai/gpt-6-astra", {"thinking": False}, {"reasoning_effort": "low"}, ("no thinking",)),
        ("openai/gpt-6-astra", {"temperature": 0}, {"temperature": None}, ("temperature",)),
        ("openai/gpt-4o", {"thinking": True}, {"reasoning_effort": None}, ("thinking",)),
        ("openai/gpt-4o", {"thinking": False}, {"reasoning_effort": None}, ()),
        ("openai/gpt-4o", {"max_tokens": 50_000}, {"max_tokens": 16_384}, ()),
        ("gemini/gemini-3.5-flash", {"thinking": False}, {"reasoning_effort": "minimal"}, ("no thinking",)),
        ("xai/grok-4.7", {"thinking": True}, {"reasoning_effort": "medium"}, ()),
        ("anthropic/claude-sonnet-5", {"thinking": False}, {"thinking": {"type": "disabled"}}, ()),
        ("anthropic/claude-sonnet-5-5", {"thinking": True}, {"thinking": {"type": "adaptive"}}, ()),
        (
            "anthropic/claude-sonnet-5-5",
            {"thinking": False},
            {"thinking": None, "output_config": {"effort": "low"}},
            ("no thinking",),
        ),
        ("anthropic/claude-sonnet-5-5", {"effort": "max"}, {"output_config": {"effort": "max"}}, ()),
        ("openrouter/a/b", {"effort": "high"}, {"reasoning": {"effort": "high"}}, ()),
        ("ollama/m", {"effort": "high"}, {"think": "high"}, ()),
    ],
)
def test_first_request_fits_the_model(model, name, fields, expected, dropped):
    reply = call_model(name, **fields)
    (request,) = model.requests
    assert {key: request.body.get(key) for key in expected} == expected
    assert reply.dropped == dropped


def test_unknown_model_that_refuses_thinking_off_gets_the_lowest_effort(model):
    model.set_answers(Answer("Unsupported value: 'none' is not supported with this model.", status=400), "ok")
    assert call_model("openai/m", thinking=False).dropped == ("no thinking",)
    assert model.requests[1].body["reasoning_effort"] == "low"


def test_effort_that_the_model_does_not_offer_is_refused_before_sending(model):
    error = get_call_error("openai/gpt-6-astra", effort="none")
    assert "low, medium, high" in error.message
    assert has_served_nothing(error)
    assert not model.requests


def test_rejected_effort_is_never_dropped(model):
    model.set_answers(Answer("Invalid reasoning_effort", status=400), "ok")
    assert "reasoning_effort" in get_call_error("openai/m", effort="extreme").message


def test_refused_signed_reasoning_is_left_out_of_later_turns(model):
    first_turn = Answer(calls=[("nika:read", {"path": "a"})], thinking="a plan")
    model.set_answers(first_turn, Answer("Invalid `signature` in `thinking` block.", status=400), "ok")
    reply = call_model("anthropic/m", tools=(READ_TOOL,))
    history = append_tool_results(build_request("").messages, reply, "text")
    call_models(*[build_request("anthropic/m", messages=history, tools=(READ_TOOL,))] * 2)
    assert ["a plan" in request.text for request in model.requests] == [False, True, False, False]


def build_image_history(media_type="image/png"):
    calls = (ToolCall("a", "nika:read", {}), ToolCall("b", "nika:read", {}))
    image = Image(media_type=media_type, base64="aW1hZ2U=")
    results = (Message("tool", "page", (image,), call_id="a"), Message("tool", "text", call_id="b"))
    return (Message("user", "look"), Message("assistant", calls=calls), *results)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
def test_tool_image_reaches_the_model(model, provider):
    call_model(f"{provider}/m", messages=build_image_history(), tools=(READ_TOOL,))
    assert "aW1hZ2U=" in model.requests[0].text


def test_chat_completions_gets_tool_images_after_all_the_results(model):
    call_model("openai/m", messages=build_image_history(), tools=(READ_TOOL,))
    roles = [message["role"] for message in model.requests[0].body["messages"]]
    assert roles == ["user", "assistant", "tool", "tool", "user"]


@pytest.mark.parametrize(
    ("name", "media_type", "request_count"),
    [("groq/openai/gpt-oss-20b", "image/png", 1), ("openai/m", "image/tiff", 1), ("openai/m", "image/png", 2)],
)
def test_unreadable_tool_image_becomes_a_placeholder(model, name, media_type, request_count):
    model.script = lambda request: Answer("no image input", status=400) if "aW1hZ2U=" in request.text else "ok"
    call_model(name, messages=build_image_history(media_type), tools=(READ_TOOL,))
    assert len(model.requests) == request_count
    assert f"page\n[An image ({media_type}) is omitted" in model.requests[-1].tool_results[0]


@pytest.mark.parametrize(
    ("name", "rejection", "expected"),
    [
        ("gemini/m", None, '"thought_signature": "skip_thought_signature_validator"'),
        ("deepseek/m", "The `reasoning_content` in the thinking mode must be passed back", '"reasoning_content": ""'),
        ("mistral/m", "Tool call id was a but must have a length of 9", '"tool_call_id": "ca978112c"'),
    ],
)
def test_history_that_another_model_wrote_is_made_acceptable(model, name, rejection, expected):
    model.set_answers(*([Answer(rejection, status=400)] if rejection else []), "ok")
    assert call_model(name, messages=build_image_history(), tools=(READ_TOOL,)).dropped == ()
    assert expected in model.requests[-1].text


def test_root_combinator_becomes_properties_and_a_description():
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    schema = {
        "oneOf": [{"$ref": "#/$defs/by_id"}, {"properties": {"id": {"type": "string"}}}],
        "$defs": {"by_id": by_id},
    }
    portable = build_portable_schema(schema)
    assert portable["properties"] == {"id": {"anyOf": [{"type": "integer"}, {"type": "string"}]}}
    assert json.loads(portable["description"]) == {"oneOf": schema["oneOf"]}
    assert "oneOf" not in portable


def test_only_a_refused_pattern_moves_into_the_description():
    properties = {"pattern": {"pattern": "^a+$"}, "email": {"pattern": "^(?!x)"}, "tags": {"type": "array"}}
    assert build_portable_schema({"properties": properties})["properties"] == {
        "pattern": {"pattern": "^a+$"},
        "email": {"description": '{"pattern":"^(?!x)"}'},
        "tags": {"type": "array", "items": {}},
    }


def assert_is_gemini_schema(schema):
    assert schema.keys() <= GEMINI_KEYWORDS
    assert "anyOf" in schema or schema["type"] in ("string", "number", "integer", "boolean", "array", "object")
    assert (schema.get("type") == "array") == ("items" in schema)
    assert all(isinstance(value, str) for value in schema.get("enum", ()))
    children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for child in children + ([schema["items"]] if "items" in schema else []):
        assert_is_gemini_schema(child)


def test_gemini_gets_every_built_in_tool_in_its_subset(model):
    call_model("gemini/m", tools=tuple(ToolDefinition(name, "", tool.parameters) for name, tool in TOOLS.items()))
    for tool in model.requests[0].body["tools"]:
        assert_is_gemini_schema(tool["function"]["parameters"])


def test_gemini_schema_inlines_references_and_ends_recursion():
    node = {"type": "object", "properties": {"size": {"type": ["integer", "null"]}, "next": {"$ref": "#/$defs/node"}}}
    converted = build_gemini_schema({"properties": {"root": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}})
    assert_is_gemini_schema(converted)
    assert converted["properties"]["root"]["properties"]["size"] == {"type": "integer", "nullable": True}


SCHEMA_KEYS = st.sampled_from(
    ["type", "properties", "items", "anyOf", "oneOf", "allOf", "$ref", "$defs", "enum", "const", "required", "pattern"]
)
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 1, "array", "object", "null", "#", "#/$defs/type", "(?="]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(SCHEMA_KEYS, children, max_size=4),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(SCHEMA_KEYS, JSON_VALUES, max_size=4))
def test_any_json_object_becomes_an_object_schema(schema):
    assert build_gemini_schema(schema)["type"] == "object"
