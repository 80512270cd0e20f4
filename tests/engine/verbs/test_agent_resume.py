"""A resume reuses an agent's turns only if the schema and commands that the model saw are unchanged.

`stored/agent-0.1.0.tar.gz` is a project in which release 0.1.0 ran `build_workflow()` against `answer_in_unit`.
"""

import json
import tarfile
from pathlib import Path

import pytest
from support.model_server import build_tool_call

STORED_RUN = Path(__file__).parent / "stored" / "agent-0.1.0.tar.gz"
METRES = "schema: {type: object, properties: {length: {type: integer, description: metres}}}"
MILLIMETRES = METRES.replace("metres", "millimetres")


def build_workflow(settings=METRES, task_settings="", label="first"):
    return f"""
        nika: measure
        model: openai/m
        secrets: {{token: {{source: env, key: SURVEY_TOKEN}}}}
        permits: {{tools: ["nika:read"], exec: [echo], fs: {{read: [./survey.txt]}}}}
        tasks:
          load: {{invoke: {{tool: "nika:read", args: {{path: ./survey.txt}}}}}}
          measure:
            with: {{survey: "${{{{ tasks.load.output }}}}"}}
            agent: {{prompt: "Measure ${{{{ with.survey }}}}", tools: ["nika:read", "nika:done"], {settings}}}
            {task_settings}
        outputs: {{result: "${{{{ tasks.measure.output }}}}", label: {label}}}
    """


def answer_in_unit(request):
    if not request.tool_results:
        return build_tool_call("nika:read", path="survey.txt")
    return build_tool_call("nika:done", result={"length": 3000 if "millimetres" in json.dumps(request.body) else 3})


@pytest.fixture(autouse=True)
def survey(project, model, monkeypatch):
    monkeypatch.setenv("SURVEY_TOKEN", "survey-token-5521")
    project.write("survey.txt", "the wall, survey-token-5521")
    model.script = answer_in_unit


@pytest.fixture
def stored_run(project):
    with tarfile.open(STORED_RUN) as archive:
        archive.extractall(project.root, filter="data")


@pytest.mark.parametrize(
    "before, after",
    [
        ((METRES,), (MILLIMETRES,)),
        (("",), (METRES,)),
        (("", "returns: {object: {length: integer}}"), ("", "returns: {object: {length: number}}")),
        (("commands: {check: [echo, a]}",), ("commands: {check: [echo, b]}",)),
    ],
)
def test_resume_reruns_agent_once_when_its_definitions_change(project, model, before, after):
    project.run(build_workflow(*before))
    assert project.resume(build_workflow(*after)).spend.model_calls == 2
    assert project.resume().tasks["measure"].cached


def test_resume_reuses_agent_when_only_other_parts_change(project, model):
    project.run(build_workflow())
    assert project.resume(build_workflow(f"{METRES}, max_turns: 5", label="second")).tasks["measure"].cached


@pytest.mark.parametrize("label", ["first", "second"])
def test_stored_run_with_the_same_schema_repeats_no_call(project, model, stored_run, label):
    assert project.resume(build_workflow(label=label)).outputs["result"] == {"length": 3}
    assert model.requests == []


def test_stored_run_detects_a_schema_change_after_its_first_resume(project, stored_run):
    project.resume()
    assert project.resume(build_workflow(MILLIMETRES)).outputs["result"] == {"length": 3000}


def test_stored_answer_that_does_not_match_the_new_schema_is_not_reused(project, stored_run):
    schema = MILLIMETRES.replace("type: integer", "type: integer, minimum: 100")
    assert project.resume(build_workflow(schema)).outputs["result"] == {"length": 3000}
