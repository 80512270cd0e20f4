"""Invalid templated settings, invalid usage counts and lost workers each end in a typed error."""

import json

import pytest
from support.model_server import Answer

from nika.engine.effects import WorkerLostError
from nika.executors.local import LocalExecutor

INVALID_COUNTS = [10**400, 10**12, -1, 1.5, "7", "", True, False, [], {"total": 7}]
REPLY_BUILDERS = {
    "openai": lambda count: {
        "choices": [{"message": {"content": "ok"}}],
        "usage": {"prompt_tokens": count, "completion_tokens": 1},
    },
    "anthropic": lambda count: {
        "type": "message",
        "content": [{"type": "text", "text": "ok"}],
        "usage": {"input_tokens": 1, "output_tokens": 1, "cache_read_input_tokens": count},
    },
    "ollama": lambda count: {"message": {"content": "ok"}, "done": True, "prompt_eval_count": 1, "eval_count": count},
}


def build_workflow(settings="", model="openai/m", value=None):
    return f"""
        nika: call
        model: {model}
        tasks:
          value: {{invoke: {{tool: "nika:jq", args: {{expression: '{json.dumps(value)}'}}}}}}
          ask:
            with: {{value: "${{{{ tasks.value.output }}}}"}}
            infer: {{prompt: go, {settings}}}
    """


@pytest.mark.parametrize(
    "key, value", [("enabled", "false"), ("enabled", 0), ("budget_tokens", "2000"), ("budget_tokens", -5)]
)
def test_templated_thinking_setting_of_the_wrong_type_is_rejected(project, model, key, value):
    result = project.run(build_workflow(f'thinking: {{{key}: "${{{{ with.value }}}}"}}', value=value))
    assert result.error["code"] == "NIKA-VAR-006"
    assert f"`thinking.{key}`" in result.error["message"]
    assert model.requests == []


def test_templated_false_turns_thinking_off(project, model):
    project.run(build_workflow('thinking: {enabled: "${{ with.value }}"}', value=False))
    assert model.requests[0].body["reasoning_effort"] == "none"


@pytest.mark.parametrize("provider", REPLY_BUILDERS)
@pytest.mark.parametrize("count", INVALID_COUNTS, ids=lambda count: repr(count)[:16])
def test_invalid_usage_count_fails_the_call_at_its_worst_case(project, model, provider, count):
    model.set_answers(Answer(raw=json.dumps(REPLY_BUILDERS[provider](count)).encode()))
    result = project.run(f"nika: call\ntasks: {{ask: {{infer: {{model: {provider}/m, prompt: go, max_tokens: 50}}}}}}")
    assert result.error["code"] == "NIKA-INFER-001"
    assert 50 < result.spend.tokens < 100


@pytest.mark.parametrize("count", [10**400, -1], ids=["huge", "negative"])
def test_invalid_usage_count_of_a_decision_model_fails_the_call(project, model, count):
    model.set_answers(
        Answer(raw=json.dumps({"answers": {}, "usage": {"input_tokens": count, "output_tokens": 1}}).encode())
    )
    result = project.run("""
        nika: call
        permits: {tools: ["nika:gate"]}
        tasks: {ask: {invoke: {tool: "nika:gate", args: {input: a, question: "Valid?", model: decision/m}}}}
    """)
    assert "`input_tokens` is not a count" in result.error["message"]
    assert 0 < result.spend.tokens < 1000


def test_call_is_repeated_a_bounded_number_of_times_after_lost_workers(project, model, monkeypatch):
    async def lose_worker(*_):
        raise WorkerLostError

    with monkeypatch.context() as patch:
        patch.setattr(LocalExecutor, "execute", lose_worker)
        result = project.run("nika: call\ntasks: {ask: {infer: {model: openai/m, prompt: go}}}")
    assert result.error["code"] == "NIKA-TEMPORAL-005"
    assert result.spend.model_calls == 3
    assert project.resume().state == "success"
