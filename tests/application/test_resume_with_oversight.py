"""How a resume interacts with pauses, approvals, skips and unwind tasks."""

import signal

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE, get_task_statuses, wait_until

import nika


def build_workflow(tasks):
    return f"""
        nika: mixed
        model: openai/m
        inputs: {{n: {{type: integer, default: 1}}, rows: {{type: {{array: string}}, default: [a, b]}}}}
        permits: {{exec: true, tools: ["nika:read", "nika:write"], fs: {{read: ["./out/**"], write: ["./out/**"]}}}}
        tasks:{tasks}
    """


def test_answering_about_a_failure_does_not_repeat_it(project):
    text = build_workflow("""
          deploy: {exec: {shell: "printf d >> out/log; exit 1"}}
          ask:
            after: {deploy: failure}
            with: {took: "${{ tasks.deploy.ended_at }}"}
            invoke: {tool: "nika:prompt", args: {message: "It failed at ${{ with.took }}. Roll back?"}}
          undo:
            with: {go: "${{ tasks.ask.output }}"}
            when: ${{ with.go == true }}
            exec: {shell: "printf u >> out/log"}
    """)
    project.run(text)
    assert project.resume(answers={"ask": True}).state == "failure"
    assert project.read("out/log") == "du"
    project.resume()
    assert project.read("out/log") == "dud"


@pytest.mark.parametrize("resume_options", [{"from_task": "pay"}, {"inputs": {"n": 5000}}])
def test_approval_is_used_once(project, resume_options):
    text = build_workflow("""
          ask: {invoke: {tool: "nika:prompt", args: {message: "Pay?", risk: high}}}
          pay:
            with: {go: "${{ tasks.ask.output }}"}
            when: ${{ with.go == true }}
            exec: {shell: "echo ${{ inputs.n }} >> out/paid"}
    """)
    project.run(text)
    project.resume(answers={"ask": True})
    assert project.resume().state == "success"
    assert [question.task for question in project.resume(**resume_options).questions] == ["ask"]
    assert project.resume().state == "paused"
    assert project.read("out/paid") == "1\n"
    assert project.resume(answers={"ask": True}).state == "success"
    assert project.read("out/paid").count("\n") == 2


def test_only_mandatory_tasks_and_reads_rerun_after_upstream_work(project):
    text = build_workflow("""
          build: {invoke: {tool: "nika:write", args: {path: ./out/build, content: "v${{ inputs.n }}"}}}
          mail: {after: {build: success}, exec: {shell: "printf m >> out/mail"}}
          look: {after: {mail: success}, invoke: {tool: "nika:read", args: {path: ./out/build}}}
          test: {after: {mail: success}, fence: {mandatory: true}, exec: {command: [grep, -q, v1, out/build]}}
    """)
    project.run(text)
    assert set(get_task_statuses(project.resume()).values()) == {"cached"}
    result = project.resume(inputs={"n": 2})
    assert result.tasks["test"].status == "failure"
    assert result.tasks["look"].output == "v2"
    assert project.read("out/mail") == "m"
    with pytest.raises(nika.UsageError, match="would cancel `test`"):
        project.run(skip=["build"])


def test_fixing_extract_does_not_repeat_effect(project):
    text = build_workflow("""
          pay: {exec: {shell: "printf p >> out/paid; echo 7"}, extract: {id: .id}}""")
    assert project.run(text).error["code"] == "NIKA-VAR-004"
    assert project.resume(text.replace(".id", "tonumber")).state == "success"
    assert project.read("out/paid") == "p"


def test_breakpoint_on_child_task_applies_to_every_item(project, model):
    project.write("child.nika.yaml", "nika: child\ntasks: {ask: {infer: {model: openai/m, prompt: hi}}}")
    text = build_workflow("""
          each: {for_each: {items: [1, 2, 3]}, invoke: {workflow: ./child.nika.yaml}}""")
    assert len(project.run(text, pause_before=["each/ask"]).waits) == 3
    assert not model.requests
    assert project.resume().state == "success"


def test_skipped_item_stays_skipped_when_list_changes(project, model):
    text = build_workflow("""
          each: {for_each: {items: "${{ inputs.rows }}"}, infer: {prompt: "${{ item }}"}}""")
    model.script = lambda request: request.prompt
    project.run(text, skip=["each[1]"])
    assert project.resume(inputs={"rows": ["b", "c"]}).tasks["each"].output == [None, "c"]


def test_pause_interrupts_backoff_and_preserves_attempt_count(project, model):
    model.set_answers(Answer(status=500))
    project.write_workflow(
        build_workflow("""
          ask: {retry: {max_attempts: 2, backoff_ms: 3600000, backoff_max_ms: 3600000}, infer: {prompt: hi}}""")
    )
    process = project.start("run", WORKFLOW_FILE)
    wait_until(lambda: model.requests and project.read_frames("task_retrying"))
    nika.control("last", "pause", cwd=project.root)
    assert process.wait(30) == 4
    assert project.resume().state == "failure"
    assert len(model.requests) == 2


def test_signal_unwinds_every_started_task(project, model):
    model.set_answers(Answer(delay=60))
    project.write_workflow(
        build_workflow("""
          up: {invoke: {tool: "nika:uuid"}}
          slow: {after: {up: success}, infer: {prompt: hi}}
          last: {after: {slow: success}, invoke: {tool: "nika:uuid"}}
          down: {after: {up: unwind, last: unwind}, invoke: {tool: "nika:uuid"}}
          ask: {invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}
          cleanup: {after: {ask: unwind}, invoke: {tool: "nika:uuid"}}
    """)
    )
    process = project.start("run", WORKFLOW_FILE)
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 130
    statuses = get_task_statuses(nika.read("last", cwd=project.root))
    assert statuses["down"] == "success"
    assert statuses["cleanup"] == "success"


def test_skipped_indeterminate_task_is_unwound(project):
    project.write_workflow(
        build_workflow("""
          work: {exec: {shell: "printf w >> out/log; sleep 60"}}
          cleanup: {after: {work: unwind}, exec: {shell: "printf t >> out/log"}}
    """)
    )
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("out/log"))
    assert project.resume(skip=["work"]).state == "success"
    assert project.read("out/log") == "wt"


def test_recovered_supervisor_stop_is_reused(project, model):
    model.set_answers(Answer(calls=[("nika:uuid", {})]))
    text = build_workflow("""
          work: {on_error: {recover: gave up}, agent: {prompt: go, tools: ["nika:uuid"]}}
        fence: {supervisors: {guard: {owns: [work], may: [stop], rules: [{watch: loop, after: 2, do: stop}]}}}
    """)
    assert project.run(text).tasks["work"].output == project.resume().tasks["work"].output == "gave up"
    assert len(model.requests) == 2


@pytest.mark.parametrize("flag", ["--resume", "--task", "--model"])
def test_empty_flag_value_starts_no_run(project, model, flag):
    project.write_workflow(build_workflow(" {ask: {infer: {prompt: hi}}}"))
    assert project.run_cli("run", WORKFLOW_FILE, flag, "").returncode == 3
    assert not model.requests
