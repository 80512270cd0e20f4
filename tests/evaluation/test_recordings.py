"""`--record` and `--replay`."""

import itertools
import shutil

import pytest
from support.evaluations import PARITY, answer_parity, build_cases, evaluate
from support.model_server import Answer, build_tool_call
from support.project import WORKFLOW_FILE

import nika


@pytest.fixture(autouse=True)
def parity(project, model):
    project.write_workflow(PARITY)
    model.script = answer_parity


def read_recordings(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def record_and_replay(project, model, cases, **options):
    """Return the outputs of each run when it is recorded, and when it is replayed."""
    recorded = evaluate(project, cases, record="tapes", **options)
    model.script = lambda request: Answer("a replay called the model", status=400)
    replayed = evaluate(project, cases, replay="tapes", **options)
    return [[case.outputs or case.error for case in each.results[0].cases] for each in (recorded, replayed)]


def test_replay_needs_no_key_and_works_in_another_checkout(project, model, monkeypatch, tmp_path):
    evaluate(project, build_cases(4), record="tapes")
    checkout = shutil.copytree(project.root, tmp_path / "checkout", ignore=shutil.ignore_patterns(".nika"))
    monkeypatch.delenv("NIKA_OPENAI_API_KEY")
    model.requests.clear()
    assert nika.evaluate(WORKFLOW_FILE, build_cases(4), cwd=checkout, replay="tapes").results[0].score == 1
    assert model.requests == []


def test_recordings_do_not_depend_on_the_order_of_cases(project):
    evaluate(project, build_cases(4), record="first")
    evaluate(project, build_cases(4)[::-1], record="second")
    assert read_recordings(project.root / "first") == read_recordings(project.root / "second")


def test_changed_prompt_is_shown_beside_the_nearest_recording(project):
    evaluate(project, build_cases(4), record="tapes")
    project.write_workflow(PARITY.replace("even or odd", "odd or even"))
    with pytest.raises(nika.NikaError) as raised:
        evaluate(project, build_cases(4)[2:], replay="tapes", concurrency=1)
    assert "-user: Is number-2 even or odd?\n+user: Is number-2 odd or even?" in raised.value.message


def test_on_error_does_not_hide_a_missing_recording(project):
    project.write_workflow(PARITY.replace("ask: {", "ask: {on_error: {recover: even}, "))
    evaluate(project, build_cases(1), record="tapes")
    with pytest.raises(nika.NikaError, match="NIKA-EVAL-002"):
        evaluate(project, build_cases(2), replay="tapes")


def test_reply_that_exceeds_a_lowered_output_limit_is_not_replayed(project, model):
    model.script = lambda request: Answer("even", tokens=8)
    evaluate(project, build_cases(1), record="tapes")
    project.write_workflow(PARITY.replace("max_tokens: 9", "max_tokens: 4"))
    with pytest.raises(nika.NikaError, match="max_tokens: 4"):
        evaluate(project, build_cases(1), replay="tapes")


def test_repeats_and_equal_rows_replay_their_own_replies(project, model):
    numbers = itertools.count()
    model.script = lambda request: f"reply {next(numbers)}"
    recorded, replayed = record_and_replay(project, model, build_cases(1) * 2, repeat=2)
    assert replayed == recorded
    assert len({outputs["parity"] for outputs in replayed}) == 4


def test_fallback_is_replayed(project, model):
    project.write_workflow(PARITY.replace("model: openai/good", "model: [openai/gone, openai/good]"))
    model.script = lambda request: Answer("bad key", status=401) if request.model == "gone" else answer_parity(request)
    assert record_and_replay(project, model, build_cases(1))[1] == [{"parity": "even"}]


def test_agent_turns_and_decision_steps_are_replayed(project, model):
    project.write("note.txt", "refund please")
    project.write_workflow("""
        nika: reader
        model: openai/good
        permits: {tools: ["nika:read"], fs: {read: [./note.txt]}}
        tasks:
          work: {agent: {prompt: Read the note., tools: ["nika:read"]}}
          label:
            with: {text: "${{ tasks.work.output }}"}
            invoke: {tool: "nika:classify", args: {input: "${{ with.text }}", labels: [bug, billing], model: openai/m}}
        outputs: {text: "${{ tasks.work.output }}", label: "${{ tasks.label.output.label }}"}
    """)
    model.set_answers(
        build_tool_call("nika:read", path="./note.txt"), "A refund.", '{"answer_1": "billing", "percent_1": 99}'
    )
    assert record_and_replay(project, model, [{"expected.label": "billing"}])[1] == [
        {"text": "A refund.", "label": "billing"}
    ]


def test_recordings_hold_no_secret_and_replay_without_it(project, model, monkeypatch):
    project.write_workflow("""
        nika: secretive
        model: openai/good
        secrets: {token: {source: env, key: APP_TOKEN, egress: [{to: infer}, {to: outputs}]}}
        tasks: {ask: {infer: {prompt: "Repeat ${{ secrets.token }}"}}}
        outputs: {said: "${{ tasks.ask.output }}"}
    """)
    monkeypatch.setenv("APP_TOKEN", "hunter2-hunter2")
    model.script = lambda request: request.prompt
    evaluate(project, [{"expected.said": "Repeat hunter2-hunter2"}], record="tapes")
    assert "hunter2" in model.requests[0].prompt
    assert "hunter2" not in str(read_recordings(project.root / "tapes"))
    assert not any(b"hunter2" in path.read_bytes() for path in (project.root / ".nika").rglob("*") if path.is_file())
    monkeypatch.delenv("APP_TOKEN")
    assert evaluate(project, [{"expected.said": "x"}], replay="tapes").results[0].error_count == 0
