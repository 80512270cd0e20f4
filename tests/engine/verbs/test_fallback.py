"""A list of models, and the specification's `access` and `reasoning`."""

import pytest
from support.model_server import Answer, build_tool_call, reserve_closed_url
from support.project import WORKFLOW_FILE

import nika

UNKNOWN_MODEL = Answer("no such model", status=404)
ACCESS = "access: {via: openai, protocol: api, fallback: [{via: anthropic, protocol: api, model: anthropic/second}]}"
PRICES = "nika: p\nprices:\n  openai/first: {input: 1, output: 1}\n  anthropic/second: {input: 9, output: 9}\n"


def build_workflow(verb="infer: {prompt: go, max_tokens: 9}", models="[openai/first, anthropic/second]", top=""):
    return f"""
        nika: fallback
        model: {models}
        permits: {{tools: ["nika:read"], fs: {{read: [./notes.txt]}}}}
        {top}
        tasks:
          work: {{{verb}}}
    """


def list_models(model):
    return [request.model for request in model.requests]


def check_workflow(project, text, **options):
    return nika.check(project.write_workflow(text), cwd=project.root, **options)


@pytest.mark.parametrize("status", [401, 402, 404])
def test_next_model_takes_over_and_a_resume_repeats_nothing(project, model, status):
    model.set_answers(Answer("no such model", status=status), "served")
    assert project.run(build_workflow()).tasks["work"].output == "served"
    assert "`anthropic/second` takes over" in project.read_frames("task_logged")[0]["message"]
    assert project.resume().tasks["work"].cached
    assert list_models(model) == ["first", "second"]


def test_each_model_gets_all_its_retries(project, model, monkeypatch):
    monkeypatch.setenv("NIKA_OPENAI_BASE_URL", reserve_closed_url())
    model.set_answers(Answer(status=500), "served")
    result = project.run(build_workflow("retry: {max_attempts: 2, backoff_ms: 1}, infer: {prompt: go}"))
    assert result.tasks["work"].output == "served"
    assert [frame["model"] for frame in project.read_frames("model_replied")] == [
        *["openai/first"] * 2,
        *["anthropic/second"] * 2,
    ]


@pytest.mark.parametrize(
    ("answer", "verb", "code"),
    [
        (Answer(status=500), "infer: {prompt: go}", "NIKA-INFER-001"),
        ("text", "infer: {prompt: go, schema: {type: object}}", "NIKA-INFER-002"),
        ("forbidden", "infer: {prompt: go}, fence: {deny_answer: [forbidden]}", "NIKA-FENCE-003"),
    ],
)
def test_no_model_takes_over_after_work_began(project, model, answer, verb, code):
    model.set_answers(answer)
    assert project.run(build_workflow(verb)).error["code"] == code
    assert set(list_models(model)) == {"first"}


def test_agent_changes_model_without_repeating_a_tool_or_sending_signed_reasoning(project, model):
    project.write("notes.txt", "the note")
    first_turn = Answer(calls=[("nika:read", {"path": "notes.txt"})], thinking="private")
    model.set_answers(first_turn, UNKNOWN_MODEL, "served")
    workflow = build_workflow('agent: {prompt: go, tools: ["nika:read"]}', "[anthropic/first, anthropic/second]")
    assert project.run(workflow).spend.tool_calls == 1
    assert "private" in model.requests[1].text
    assert "private" not in model.requests[2].text
    assert "the note" in model.requests[2].text


def test_access_fallback_takes_over_only_before_the_first_reply(project, model):
    project.write("notes.txt", "the note")
    workflow = build_workflow(f'agent: {{prompt: go, tools: ["nika:read"], {ACCESS}}}', "openai/first")
    model.set_answers(UNKNOWN_MODEL, "served")
    assert project.run(workflow).tasks["work"].output == "served"
    model.set_answers(build_tool_call("nika:read", path="notes.txt"), UNKNOWN_MODEL, "served")
    assert project.run().error["code"] == "NIKA-INFER-001"


def test_effort_belongs_to_its_route_and_to_the_hash(project, model):
    model.set_answers(UNKNOWN_MODEL, "served")
    access = "{via: openai, protocol: api, fallback: [{via: openai, protocol: api, model: openai/second}]}"
    workflow = build_workflow(models="openai/first", top=f"run: {{access: {access}, reasoning: {{effort: high}}}}")
    project.run(workflow)
    assert [request.body.get("reasoning_effort") for request in model.requests] == ["high", None]
    assert not project.resume(workflow.replace("high", "low")).tasks["work"].cached


@pytest.mark.parametrize(
    ("access", "expected_text"),
    [
        ("{via: codex, protocol: acp}", "protocol: acp"),
        ("{service_tier: fast}", "service_tier"),
        ("{via: groq}", "groq"),
    ],
)
def test_unsupported_route_is_refused_by_name_before_the_run(project, model, access, expected_text):
    workflow = build_workflow(models="openai/first", top=f"run: {{access: {access}}}")
    assert check_workflow(project, workflow, portable=True).valid
    with pytest.raises(nika.RefusedError, match=expected_text):
        project.run()
    assert project.run(model="mock/echo").state == "success"


def test_route_input_must_be_a_closed_choice(project):
    top = (
        'inputs: {via: {type: TYPE, default: openai}}\n        run: {access: {via: "${{ inputs.via }}", protocol: api}}'
    )
    workflow = build_workflow(models="openai/first", top=top)
    assert not check_workflow(project, workflow.replace("TYPE", "string")).valid
    assert project.run(workflow.replace("TYPE", "{enum: [openai, groq]}")).state == "success"
    assert project.run(inputs={"via": "groq"}).error["code"] == "NIKA-USAGE-008"


def test_ceiling_is_that_of_the_most_expensive_model(project):
    project.write("nika.yaml", PRICES)
    expected = check_workflow(project, build_workflow(models="anthropic/second")).cost.ceiling_usd
    assert check_workflow(project, build_workflow()).cost.ceiling_usd == expected


@pytest.mark.parametrize(
    ("models", "options", "code"),
    [
        ("[openai/first, nobody/second]", "", "NIKA-PROVIDER-001"),
        ("[openai/first, openai/unpriced]", "cost_usd: 1", "NIKA-COST-001"),
    ],
)
def test_audit_covers_every_model(project, models, options, code):
    project.write("nika.yaml", PRICES)
    report = check_workflow(project, build_workflow(models=models, top=f"fence: {{budget: {{tokens: 99, {options}}}}}"))
    assert [finding.code for finding in report.errors] == [code]


def test_list_of_models_is_not_portable(project):
    project.write_workflow(build_workflow())
    assert not nika.check(WORKFLOW_FILE, cwd=project.root, portable=True).valid


def test_decision_step_falls_back(project, model):
    model.set_answers(UNKNOWN_MODEL, '{"answer_1": "yes", "percent_1": 99}')
    args = '{input: hi, question: "Is it polite?", model: [openai/first, openai/second]}'
    workflow = build_workflow(f'invoke: {{tool: "nika:gate", args: {args}}}').replace("nika:read", "nika:gate")
    assert project.run(workflow).state == "success"
    request_count = len(model.requests)
    assert project.resume().state == "success"
    assert list_models(model) == ["first", *["second"] * (request_count - 1)]
