"""Questions, skips, breakpoints and the control of a live run."""

import json
import sys
import threading

import pexpect
import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE, get_task_statuses, wait_until

import nika

QUESTIONS = """
    nika: four
    tasks:
      sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?", risk: high}}}
      color: {invoke: {tool: "nika:prompt", args: {message: "Which?", mode: choice, choices: [red, No]}}}
      name: {invoke: {tool: "nika:prompt", args: {message: "Name?", mode: input, risk: low}}}
      order:
        invoke:
          tool: nika:prompt
          args:
            message: Order?
            mode: form
            schema:
              type: object
              required: [size, rush]
              properties: {size: {type: integer}, rush: {type: boolean}, note: {type: string}}
    outputs:
      all:
        - ${{ tasks.sure.output }}
        - ${{ tasks.color.output }}
        - ${{ tasks.name.output }}
        - ${{ tasks.order.output }}
"""
STEPS = """
    nika: steps
    model: openai/m
    tasks:
      first: {infer: {prompt: first}}
      second: {after: {first: terminal}, infer: {prompt: second}}
      tests: {after: {second: terminal}, fence: {mandatory: true}, infer: {prompt: tests}}
"""


def test_each_answer_is_typed_and_reaches_only_its_own_question(project):
    assert [question.task for question in project.run(QUESTIONS).questions] == ["sure", "color", "name", "order"]
    assert len(project.resume(answers={"name": "007", "sure": "no"}, by="release manager").questions) == 2
    assert {frame["by"] for frame in project.read_frames("question_answered")} == {"release manager"}
    assert [entry["task"] for entry in json.loads(project.run_cli("inbox", "--json").stdout)] == ["color", "order"]
    result = project.resume(answers={"color": "No", "order": '{"size": 2, "rush": true}'})
    assert result.outputs == {"all": [False, "No", "007", {"size": 2, "rush": True}]}
    assert not nika.inbox(cwd=project.root)


@pytest.mark.parametrize(
    "answer, expected_message",
    [
        ("sure=banana", "true or false"),
        ("color=blue", "red, No"),
        ('order={"size": "x"}', "size"),
        ("nobody=1", "Open: sure"),
    ],
)
def test_invalid_answer_names_expected_values_and_leaves_question_open(project, answer, expected_message):
    project.run(QUESTIONS)
    completed = project.run_cli("run", WORKFLOW_FILE, "--resume", "last", "--answer", answer)
    assert completed.returncode == 3
    assert expected_message in completed.stderr
    assert len(nika.inbox(cwd=project.root)[0].questions) == 4


def test_answer_is_final_and_run_is_resumed_once(project):
    first = project.run(QUESTIONS)
    project.resume(answers={"sure": False})
    with pytest.raises(nika.UsageError, match="final"):
        project.resume(answers={"sure": True})
    with pytest.raises(nika.RefusedError, match="already been resumed"):
        project.run(resume=first.id, answers={"sure": True})


def test_answer_is_bound_to_displayed_message(project):
    project.run(QUESTIONS)
    result = project.resume(QUESTIONS.replace("Sure?", "Really?"), answers={"sure": True})
    assert result.questions[0].message == "Really?"


def test_assistant_can_answer_low_risk_question(project):
    project.run(QUESTIONS)
    assert project.resume(answers={"name": "x"}, answerer="assistant").tasks["name"].output == "x"


@pytest.mark.parametrize("task, value", [("color", "red"), ("sure", True)])
def test_assistant_cannot_answer_other_questions(project, task, value):
    project.run(QUESTIONS)
    with pytest.raises(nika.UsageError, match="NIKA-FENCE-005"):
        project.resume(answers={task: value}, answerer="assistant")


def test_questions_wait_inside_a_fan_out_of_child_workflows(project, model):
    project.write(
        "child.nika.yaml",
        """
        nika: child
        model: openai/m
        inputs: {name: {type: string, required: true}}
        tasks:
          draft: {infer: {prompt: "${{ inputs.name }}"}}
          keep: {after: {draft: success}, invoke: {tool: "nika:prompt", args: {message: "Keep ${{ inputs.name }}?"}}}
        outputs: {keep: "${{ tasks.keep.output }}"}
        """,
    )
    paused = project.run("""
        nika: parent
        tasks:
          each: {for_each: {items: [a, b]}, invoke: {workflow: ./child.nika.yaml, args: {name: "${{ item }}"}}}
          aside: {invoke: {tool: "nika:prompt", args: {message: "Go on?", default: true}}}
    """)
    assert {question.task: question.message for question in paused.questions} == {
        "each[0]/keep": "Keep a?",
        "each[1]/keep": "Keep b?",
    }
    assert paused.tasks["aside"].output is True
    result = project.resume(answers={"each[0]/keep": False, "each[1]/keep": True})
    assert result.tasks["each"].output == [{"keep": False}, {"keep": True}]
    assert len(model.requests) == 2


@pytest.fixture
def terminal(project):
    project.write_workflow(QUESTIONS)
    with pexpect.spawn(
        sys.executable, ["-m", "nika", "run", WORKFLOW_FILE], cwd=project.root, encoding="utf-8"
    ) as child:
        yield child


def test_questions_are_asked_on_a_terminal(project, terminal):
    for prompt, keystrokes in [
        ("yes or no: ", "banana"),
        ("true or false.*yes or no: ", "y"),
        (r"2\) No.*choice: ", "1"),
        ("answer: ", "Zoë"),
        (r"size \(integer\): ", "3"),
        (r"rush \(boolean\): ", "no"),
        (r"note \(string, optional\): ", "12"),
    ]:
        terminal.expect(prompt)
        terminal.sendline(keystrokes)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
    assert nika.read("last", cwd=project.root).outputs == {
        "all": [True, "red", "Zoë", {"size": 3, "rush": False, "note": "12"}]
    }


@pytest.mark.parametrize("key, exit_code, state", [("d", 4, "paused"), ("c", 130, "cancelled")])
def test_eof_or_interrupt_on_terminal_records_no_answer(project, terminal, key, exit_code, state):
    terminal.expect("yes or no: ")
    terminal.sendcontrol(key)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == exit_code
    assert nika.read("last", cwd=project.root).state == state
    assert not project.read_frames("question_answered")


def test_skip_persists_and_breakpoint_fires_once(project, model):
    assert project.run(STEPS, skip=["first"], pause_before=["second"]).state == "paused"
    assert not model.requests
    assert get_task_statuses(project.resume()) == {"first": "skipped", "second": "success", "tests": "success"}
    assert project.resume(from_task="first").tasks["first"].status == "success"


@pytest.mark.parametrize("text, task", [(STEPS, "tests"), (QUESTIONS, "sure")], ids=["mandatory", "question"])
def test_mandatory_task_or_question_cannot_be_skipped(project, text, task):
    with pytest.raises(nika.UsageError, match="NIKA-FENCE-004"):
        project.run(text, skip=[task])


@pytest.fixture
def finish_live_run(project, model):
    release = threading.Event()
    model.set_answers(Answer("ok", hold=release))
    project.write_workflow(STEPS)
    process = project.start("run", WORKFLOW_FILE)
    wait_until(lambda: model.requests)

    def finish_run():
        release.set()
        return process.wait(30), get_task_statuses(nika.read("last", cwd=project.root))

    return finish_run


@pytest.mark.parametrize(
    "arguments, exit_code, expected_statuses",
    [
        (["pause"], 4, ["success", "pending", "pending"]),
        (["stop"], 1, ["cancelled", "cancelled", "cancelled"]),
        (["pause-before", "tests"], 4, ["success", "success", "waiting"]),
        (["skip", "second"], 0, ["success", "skipped", "success"]),
        (["skip", "first"], 0, ["skipped", "success", "success"]),
    ],
)
def test_live_run_is_controlled_from_another_process(project, finish_live_run, arguments, exit_code, expected_statuses):
    assert project.run_cli("control", "last", *arguments).returncode == 0
    assert finish_live_run() == (exit_code, dict(zip(["first", "second", "tests"], expected_statuses, strict=True)))
    assert project.run_cli("control", "last", "pause").returncode == 3


def test_live_run_refuses_to_skip_mandatory_task(project, finish_live_run):
    completed = project.run_cli("control", "last", "skip", "tests")
    assert completed.returncode == 3
    assert "NIKA-FENCE-004" in completed.stderr
    assert finish_live_run()[0] == 0
    assert project.read_frames("run_controlled")[0]["decision"] == "deny"


def test_workflow_process_cannot_write_control_queue(project):
    result = project.run("""
        nika: intruder
        permits: {exec: true, fs: {read: ["./**"], write: ["./**"]}}
        tasks:
          a: {exec: {shell: "mkdir -p .nika/control; echo x > .nika/control/any", capture: structured}}
    """)
    assert result.tasks["a"].output["exit_code"]
    assert not project.read(".nika/control/any")
