"""A secret that reaches a task by a route that the audit cannot follow is masked in the request to the model."""

import base64
import json
from urllib.parse import quote

import pytest
from support.model_server import Answer, build_tool_call

SECRET = "t0ken/with+odd=chars-91c4"
MASK = "••••••"
INFER = 'infer: {prompt: "Check ${{ with.text }}"}'
AGENT = 'agent: {prompt: "Check ${{ with.text }}"}'
READING_AGENT = 'agent: {prompt: Read it, tools: ["nika:read"]}'
DECISION = 'invoke: {tool: "nika:gate", args: {input: "${{ with.text }}", question: "Valid?", model: MODEL}}'


def build_workflow(verb, egress="[]", variable="SERVICE_TOKEN"):
    return f"""
        nika: masking
        model: openai/m
        secrets: {{token: {{source: env, key: {variable}, egress: {egress}}}}}
        permits: {{tools: ["nika:read", "nika:gate"], fs: {{read: [./config.txt, ./scan.png]}}}}
        tasks:
          load: {{invoke: {{tool: "nika:read", args: {{path: ./config.txt}}}}}}
          ask:
            with: {{text: "${{{{ tasks.load.output }}}}"}}
            {verb}
    """


def get_sent_text(model):
    return json.dumps([request.body for request in model.requests], ensure_ascii=False)


@pytest.fixture(autouse=True)
def secret_file(project, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    project.write("config.txt", f"token = {SECRET}")


@pytest.mark.parametrize(
    "verb",
    [
        INFER,
        AGENT,
        'infer: {prompt: Check, system: "${{ with.text }}"}',
        'infer: {prompt: Check, vision: [{source: url, url: "https://example.com/?${{ with.text }}"}]}',
        f'infer: {{prompt: Check, schema: {{type: string, description: "{SECRET}"}}}}',
        f'agent: {{prompt: Check, tools: ["nika:done"], schema: {{type: string, description: "{SECRET}"}}}}',
        DECISION.replace("MODEL", "openai/m"),
        DECISION.replace("MODEL", "decision/m"),
    ],
)
def test_secret_is_masked_in_every_part_of_a_request(project, model, verb):
    project.run(build_workflow(verb))
    assert MASK in get_sent_text(model)
    assert SECRET not in get_sent_text(model)


@pytest.mark.parametrize(
    "encoded", [base64.b64encode(SECRET.encode()).decode(), SECRET.encode().hex(), quote(SECRET, safe="")]
)
def test_encoded_secret_is_masked(project, model, encoded):
    project.write("config.txt", encoded)
    project.run(build_workflow(INFER))
    assert model.requests[0].prompt == f"Check {MASK}"


def test_secret_is_overwritten_in_an_image_file(project, model):
    project.write("scan.png", f"<{SECRET}>")
    project.run(build_workflow("infer: {prompt: Look, vision: [{source: file, path: ./scan.png}]}"))
    url = model.requests[0].body["messages"][0]["content"][1]["image_url"]["url"]
    assert base64.b64decode(url.partition(",")[2]).decode() == f"<{'*' * len(SECRET)}>"


@pytest.mark.parametrize(
    "verb, egress, is_sent",
    [
        (INFER, "infer", True),
        (INFER, "agent", False),
        (AGENT, "agent", True),
        (AGENT, "infer", False),
        (READING_AGENT, "agent", True),
        (READING_AGENT, "exec", False),
        (DECISION.replace("MODEL", "openai/m"), "infer", True),
        (DECISION.replace("MODEL", "openai/m"), "nika:gate", True),
        (DECISION.replace("MODEL", "openai/m"), "agent", False),
    ],
)
def test_egress_exempts_only_the_verb_that_it_names(project, model, verb, egress, is_sent):
    model.set_answers(*([build_tool_call("nika:read", path="config.txt")] if verb == READING_AGENT else []), "ok")
    project.run(build_workflow(verb, f'[{{to: "{egress}"}}]'))
    assert (SECRET in get_sent_text(model)) == is_sent
    assert (MASK in get_sent_text(model)) != is_sent


@pytest.mark.parametrize("egress", ["[]", "[{to: infer}]"])
def test_provider_key_is_masked_whatever_the_egress(project, model, egress):
    project.write("config.txt", model.env["NIKA_GROQ_API_KEY"])
    project.run(build_workflow(INFER, egress, variable="NIKA_GROQ_API_KEY"))
    assert model.requests[0].prompt == f"Check {MASK}"


@pytest.mark.parametrize(
    "parent_egress, child_egress, expected",
    [("[{to: infer}]", "[]", f"Check token = {MASK}"), ("[]", "[{to: infer}]", f"Check token = {SECRET}")],
)
def test_child_workflow_follows_its_own_egress(project, model, parent_egress, child_egress, expected):
    project.write("child.nika.yaml", build_workflow(INFER, child_egress))
    project.run(build_workflow("invoke: {workflow: ./child.nika.yaml}", parent_egress))
    assert model.requests[0].prompt == expected


def test_resume_asks_again_only_after_egress_is_added(project, model):
    model.script = lambda request: Answer("masked" if MASK in request.prompt else "clear")
    project.run(build_workflow(INFER))
    assert project.resume().tasks["ask"].cached
    assert project.resume(build_workflow(INFER, "[{to: infer}]")).tasks["ask"].output == "clear"
    assert project.resume(build_workflow(INFER)).tasks["ask"].cached
