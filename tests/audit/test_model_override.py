"""`--model`, in `check` and in `run`."""

import json
import tarfile
from pathlib import Path

import pytest
from support.project import WORKFLOW_FILE

import nika
from nika.errors import UsageError

STORED_RUN = Path(__file__).with_name("model_override_0.1.0.tar.gz")

NESTED = """
    nika: top
    model: openai/top
    tasks:
      outer: {invoke: {workflow: ./middle.nika}}
"""
MIDDLE = """
    nika: middle
    model: openai/middle
    tasks:
      inherits: {infer: {prompt: inherits, max_tokens: 9}}
      inner: {invoke: {workflow: ./leaf.nika}}
"""
LEAF = """
    nika: leaf
    model: anthropic/leaf
    tasks:
      deep: {agent: {prompt: deep}}
      pinned: {infer: {model: openai/pinned, prompt: pinned, max_tokens: 9}}
"""
ONLY_PINNED = "nika: pinned\ntasks: {ask: {infer: {model: openai/pinned, prompt: go, max_tokens: 9}}}\n"


@pytest.fixture
def nested_project(project):
    for name, text in {WORKFLOW_FILE: NESTED, "middle.nika": MIDDLE, "leaf.nika": LEAF}.items():
        project.write(name, text)
    return project


def get_models_by_prompt(model):
    return sorted((request.prompt, request.model) for request in model.requests)


def test_run_replaces_default_at_every_depth_and_names_the_rest(nested_project, model):
    process = nested_project.run_cli("run", WORKFLOW_FILE, "--model", "openai/new")

    assert process.returncode == 0
    assert get_models_by_prompt(model) == [("deep", "new"), ("inherits", "new"), ("pinned", "pinned")]
    assert "`outer/inner/pinned` (openai/pinned)" in process.stderr


def test_check_reports_the_models_that_the_run_calls(nested_project):
    process = nested_project.run_cli("check", WORKFLOW_FILE, "--json", "--model", "openai/new")

    report = json.loads(process.stdout)
    assert report["models"] == ["openai/new", "openai/pinned"]
    assert report["retained_models"] == {"outer/inner/pinned": "openai/pinned"}
    assert "outer/inner/pinned" in process.stderr


def test_mock_replaces_models_at_every_depth(nested_project, model):
    assert nested_project.run(model="mock/echo").state == "success"
    assert model.requests == []


@pytest.mark.parametrize(
    "task",
    [
        '{infer: {model: "${{ inputs.model }}", prompt: go}}',
        '{agent: {model: anthropic/own, prompt: go, tools: ["nika:gate"], max_turns: 3}}',
        '{invoke: {tool: "nika:gate", args: {input: x, question: "Good?"}}}',
        '{invoke: {tool: "nika:gate", args: {input: x, question: "Good?", model: "${{ inputs.model }}"}}}',
        '{invoke: {tool: "nika:gate", args: {input: x, question: "Good?", model: decision/served}}}',
        '{invoke: {allow: ["nika:gate"], request: "${{ const.request }}"}}',
        '{invoke: {tool: "nika:ask", args: {input: x, model: openai/own, questions: "${{ const.questions }}"}}}',
    ],
)
def test_mock_replaces_every_kind_of_model(project, model, task):
    project.write("nika.yaml", "nika: scratch\ndecision_model: openai/configured\n")
    workflow = """
        nika: kinds
        inputs: {model: {type: string, default: openai/templated}}
        const:
          request: {tool: "nika:gate", args: {input: x, question: "Good?", model: openai/requested}}
          questions:
            topic: {type: classify, accuracy: 0.9, examples: [{text: a, label: one}, {text: b, label: two}]}
        tasks:
          work: TASK
    """.replace("TASK", task)

    result = project.run(workflow, model="mock/echo")

    assert result.total.model_calls >= 1
    assert model.requests == []
    assert nika.check(WORKFLOW_FILE, model="mock/echo", cwd=project.root).models == ["mock/echo"]


def test_mock_replaces_supervisor_model(project, model):
    workflow = """
        nika: supervised
        permits: {exec: ["false"]}
        fence:
          supervisors:
            guard: {owns: [work], may: [stop], model: openai/own, rules: [{watch: failures, after: 1, do: decide}]}
        tasks:
          work: {exec: {command: ["false"]}}
    """
    assert project.run(workflow, model="mock/echo").total.model_calls == 1
    assert model.requests == []


def test_mock_keeps_embedded_encoder(project):
    project.write_workflow(
        'nika: e\ntasks: {same: {invoke: {tool: "nika:classify", args: {input: x, examples: ./x.csv}}}}\n'
    )
    report = nika.check(WORKFLOW_FILE, model="mock/echo", cwd=project.root)
    assert report.retained_models == {"same": "embedded/all-MiniLM-L6-v2"}


def test_input_that_only_selects_a_model_is_not_reported_unused(project):
    project.write_workflow("""
        nika: selectable
        inputs: {model: {type: string, default: openai/own}}
        tasks: {ask: {infer: {model: "${{ inputs.model }}", prompt: go}}}
    """)
    report = nika.check(WORKFLOW_FILE, model="mock/echo", cwd=project.root)
    assert "NIKA-DRIFT-001" not in [hint.rule for hint in report.hints]


@pytest.mark.parametrize("command", ["check", "run"])
def test_flag_that_reaches_no_call_exits_3(project, model, command):
    process = project.run_cli(command, project.write_workflow(ONLY_PINNED), "--model", "openai/new")

    assert process.returncode == 3
    assert "`ask` (openai/pinned)" in process.stderr
    assert model.requests == []


def test_only_a_mock_is_accepted_for_a_workflow_without_model_calls(project):
    project.write_workflow('nika: none\ntasks: {id: {invoke: {tool: "nika:uuid"}}}\n')
    assert project.run(model="mock/echo").state == "success"
    with pytest.raises(UsageError, match="no effect"):
        project.run(model="openai/new")


def test_flag_equal_to_the_model_of_a_task_reaches_it(project):
    assert project.run(ONLY_PINNED, model="openai/pinned").state == "success"


def test_resume_continues_when_the_carried_flag_reaches_no_call(project):
    project.run(ONLY_PINNED.replace("model: openai/pinned, ", ""), model="openai/new", pause_before=["ask"])
    assert project.resume(ONLY_PINNED).state == "success"


@pytest.mark.parametrize("options", [{}, {"model": "mock/echo"}])
def test_run_stored_by_0_1_0_reuses_finished_calls_and_mocks_the_rest(project, model, options):
    """The stored run had `--model mock/echo`, which then reached neither `own` nor `child/first`."""
    with tarfile.open(STORED_RUN) as archive:
        archive.extractall(project.root, filter="data")

    assert project.resume(answers={"child/approve": True}, **options).state == "paused"
    result = project.resume(answers={"confirm": True}, **options)

    assert result.outputs == {"own": "paid", "child": {"first": "paid", "second": "mock(echo) · second"}}
    assert model.requests == []
