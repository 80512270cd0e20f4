"""`confirm_interrupted`: a person confirms that an effect in doubt happened."""

import pytest
from support.model_server import build_tool_call
from support.project import WORKFLOW_FILE, get_task_statuses

import nika

PERMITS = 'permits: {exec: true, fs: {write: ["./out/**"]}}'
CHARGE = 'exec: {shell: "printf c >> out/log; sleep 60"}'


def crash_during_charge(project, task, log="c"):
    project.write_workflow(f"""
        nika: pay
        model: openai/m
        {PERMITS}
        tasks:
          charge: {{{task}}}
          mail: {{after: {{charge: success}}, exec: {{shell: "printf m >> out/log"}}}}
    """)
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("out/log") == log)


def test_confirmed_task_succeeds_without_returns_or_extract_and_stays_confirmed(project):
    crash_during_charge(project, f"returns: string, extract: {{id: 'error(\"no output\")'}}, {CHARGE}")
    result = project.resume(confirm_interrupted=["charge"], by="treasurer")
    assert (result.state, result.tasks["charge"].output) == ("success", None)
    assert project.read_frames("effect_confirmed")[0]["confirmed_by"] == "treasurer"
    for _ in range(2):
        assert set(get_task_statuses(project.resume(retry_interrupted=True)).values()) == {"cached"}
    assert project.read("out/log") == "cm"


def test_confirmation_is_remembered_by_a_resume_that_does_not_reach_the_task(project):
    crash_during_charge(project, CHARGE)
    project.resume(confirm_interrupted=["charge"], pause_before=["charge"])
    assert project.resume().state == "success"
    assert project.read("out/log") == "cm"


@pytest.mark.parametrize("pauses_first", [False, True])
def test_one_item_of_a_child_workflow_is_confirmed(project, pauses_first):
    project.write("child.nika.yaml", f"nika: child\n{PERMITS}\ntasks: {{card: {{{CHARGE}}}}}")
    crash_during_charge(project, "for_each: {items: [a, b]}, invoke: {workflow: ./child.nika.yaml}", log="cc")
    if pauses_first:
        project.resume()
    result = project.resume(confirm_interrupted=["charge[1]/card"])
    assert [wait["task"] for wait in result.waits] == ["charge[0]/card"]
    assert project.resume(confirm_interrupted=["charge"]).state == "success"
    assert project.read("out/log") == "ccm"


def test_agent_is_told_that_its_call_took_effect_and_continues(project, model):
    model.set_answers(build_tool_call("command:pay"), "paid")
    crash_during_charge(project, 'agent: {prompt: go, commands: {pay: [sh, -c, "printf c >> out/log; sleep 60"]}}')
    assert project.resume(confirm_interrupted=["charge"]).tasks["charge"].output == "paid"
    assert "took effect" in model.requests[-1].tool_results[0]
    assert project.read("out/log") == "cm"


def test_task_that_is_not_in_doubt_cannot_be_confirmed(project):
    crash_during_charge(project, CHARGE)
    with pytest.raises(nika.UsageError, match=r"`mail` is not in doubt\. In doubt: charge"):
        project.resume(confirm_interrupted=["mail"])
    with pytest.raises(nika.UsageError, match="requires --resume"):
        project.run(confirm_interrupted=["charge"])


def test_mandatory_task_cannot_be_confirmed(project):
    crash_during_charge(project, f"fence: {{mandatory: true}}, {CHARGE}")
    with pytest.raises(nika.UsageError, match="NIKA-FENCE-004"):
        project.resume(confirm_interrupted=["charge"])
