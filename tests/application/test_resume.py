"""What a resume reuses, repeats and refuses."""

import os
import resource
import shutil
import threading

import pytest
from support.model_server import Answer, build_tool_call
from support.project import WORKFLOW_FILE, get_task_statuses, wait_until

import nika

STEPS = """
    nika: steps
    model: openai/m
    inputs: {word: {type: string, default: first}}
    tasks:
      first: {infer: {prompt: "${{ inputs.word }}"}}
      second: {with: {took: "${{ tasks.first.started_at }}"}, infer: {prompt: second}}
      third: {after: {second: success}, infer: {prompt: third}}
      aside: {infer: {prompt: aside}}
"""
ROWS = """
    nika: rows
    model: openai/m
    inputs: {rows: {type: {array: string}}}
    tasks:
      each: {for_each: {items: "${{ inputs.rows }}", max_parallel: 1}, infer: {prompt: "${{ item }}"}}
"""


def pop_prompts(model):
    prompts = sorted(request.prompt for request in model.requests)
    model.requests.clear()
    return prompts


def test_finished_work_is_reused_until_its_inputs_change(project, model):
    project.run(STEPS, inputs={"word": "given"})
    pop_prompts(model)
    assert set(get_task_statuses(project.resume()).values()) == {"cached"}
    assert not pop_prompts(model)
    project.resume(inputs={"word": "other"})
    assert pop_prompts(model) == ["other", "second"]
    project.resume(from_task="second")
    assert pop_prompts(model) == ["second", "third"]


def test_task_option_runs_dependencies_and_resume_runs_the_rest(project, model):
    assert project.run(STEPS, task="second").outputs == "ok"
    assert pop_prompts(model) == ["first", "second"]
    assert project.resume().state == "success"
    assert pop_prompts(model) == ["aside", "third"]


def test_finished_parallel_tasks_are_reused_after_kill(project, model):
    model.script = lambda request: Answer(delay=60) if request.prompt == "aside" else "ok"
    project.write_workflow(STEPS)
    project.crash("run", WORKFLOW_FILE, when=lambda: model.requests and len(project.read_frames("task_completed")) == 3)
    assert [run.state for run in nika.runs(cwd=project.root)] == ["interrupted"]
    pop_prompts(model)
    model.set_answers("ok")
    result = project.resume()
    assert pop_prompts(model) == ["aside"]
    assert result.total.model_calls == 5
    assert result.total.tokens > 8192


def test_items_are_identified_by_content(project, model):
    model.script = lambda request: Answer(status=400) if request.prompt == "bad" else request.prompt
    project.run(ROWS, inputs={"rows": ["a", "a", "b", "bad", "c"]})
    pop_prompts(model)
    result = project.resume(inputs={"rows": ["new", "a", "b", "a", "a", "c"]})
    assert pop_prompts(model) == ["a", "c", "new"]
    assert result.tasks["each"].output == ["new", "a", "b", "a", "a", "c"]


def test_trace_is_self_contained_and_directory_can_move(project, model, tmp_path):
    first = project.run(STEPS)
    project.resume()
    assert project.run_cli("trace", "rm", first.id).returncode == 0
    moved = shutil.copytree(project.root, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    assert set(get_task_statuses(nika.run(WORKFLOW_FILE, cwd=moved, resume="last")).values()) == {"cached"}


def test_handled_failure_is_not_repeated(project):
    text = """
        nika: handled
        permits: {exec: true, fs: {write: ["./out/**"]}}
        tasks:
          flaky:
            retry: {max_attempts: 2, backoff_ms: 1, on_codes: [NIKA-EXEC-001]}
            on_error: {recover: fallback}
            exec: {shell: "echo x >> out/tries; exit 1"}
          cleanup: {after: {flaky: unwind}, exec: {shell: "echo x >> out/cleaned"}}
    """
    project.run(text)
    assert project.resume().tasks["flaky"].output == "fallback"
    assert (project.read("out/tries"), project.read("out/cleaned")) == ("x\nx\n", "x\n")
    project.resume(text.replace("exit 1", "true"))
    assert (project.read("out/tries"), project.read("out/cleaned")) == ("x\nx\nx\n", "x\nx\n")


EDITOR = """
    nika: editor
    model: openai/m
    permits: {tools: ["nika:read", "nika:edit"], fs: {read: [./a.txt], write: [./a.txt]}}
    tasks:
      work: {agent: {prompt: go, tools: ["nika:read", "nika:edit"]}}
"""


@pytest.mark.parametrize("last_answer", [Answer(status=400), Answer(delay=60)], ids=["failed", "killed"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_file_is_read_again_only_after_external_change(project, model, last_answer, is_edited):
    project.write("a.txt", "@")
    project.write_workflow(EDITOR)
    model.set_answers(
        build_tool_call("nika:read", path="a.txt"),
        build_tool_call("nika:edit", path="a.txt", find="@", replace="+@"),
        last_answer,
    )
    if last_answer.delay:
        project.crash("run", WORKFLOW_FILE, when=lambda: len(model.requests) == 3)
    else:
        project.run()
    if is_edited:
        project.write("a.txt", "edited")
    model.set_answers("done")
    assert project.resume().state == "success"
    assert model.requests[-1].tool_results[0] == ("edited" if is_edited else "@")
    assert len(model.requests) == 4


PAYMENTS = """
    nika: payments
    permits: {exec: true, fs: {write: ["./out/**"]}}
    tasks:
      pay:
        for_each: {items: [a, b, c], max_parallel: 1}
        fence: {idempotent: IDEMPOTENT}
        exec: {shell: "printf ${{ item }} >> out/paid; if [ ${{ item }} = b -a ! -e go ]; then sleep 60; fi"}
"""


@pytest.mark.parametrize(
    "idempotent, resume_options, expected_payments",
    [("false", {"skip": ["pay[1]"]}, "abc"), ("false", {"retry_interrupted": True}, "abbc"), ("true", None, "abbc")],
)
def test_indeterminate_effect_requires_a_decision(project, idempotent, resume_options, expected_payments):
    project.write_workflow(PAYMENTS.replace("IDEMPOTENT", idempotent))
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("out/paid") == "ab")
    project.write("go", "")
    if resume_options:
        for _ in range(2):
            paused = project.resume()
            assert paused.state == "paused"
            assert project.read("out/paid") == "ab"
        assert paused.waits[0]["task"] == "pay[1]"
        assert "NIKA-FENCE-006" in paused.waits[0]["message"]
    assert project.resume(**resume_options or {}).state == "success"
    assert project.read("out/paid") == expected_payments


def test_exactly_one_concurrent_resume_continues(project, model):
    model.set_answers(Answer(status=400))
    first = project.run(ROWS, inputs={"rows": ["a"]})
    model.set_answers("ok")
    processes = [project.start("run", WORKFLOW_FILE, "--resume", first.trace) for _ in range(4)]
    assert sorted(process.wait(60) for process in processes) == [0, 2, 2, 2]
    assert len(model.requests) == 2
    with pytest.raises(nika.RefusedError, match=nika.runs(cwd=project.root)[0].id):
        project.run(resume=shutil.copy(first.trace, project.root / "copy.ndjson"))


def test_resume_refuses_live_run_and_other_workflow(project, model):
    release = threading.Event()
    model.set_answers(Answer("ok", hold=release))
    project.write_workflow(STEPS)
    process = project.start("run", WORKFLOW_FILE)
    wait_until(lambda: model.requests)
    assert nika.runs(cwd=project.root)[0].state == "running"
    assert project.run_cli("trace", "rm", "last").returncode == 2
    with pytest.raises(nika.RefusedError, match="still running"):
        project.resume()
    release.set()
    process.wait(30)
    with pytest.raises(nika.RefusedError, match="`steps`, not `rows`"):
        project.run(ROWS, resume=project.trace)


def limit_file_size(max_bytes):
    """Return a `preexec_fn` that makes a write beyond `max_bytes` fail partway, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def test_full_disk_stops_run_before_next_effect_without_data_loss(project, model):
    rows = [f"row {n}" for n in range(40)]
    project.write_workflow(ROWS.replace("{array: string}", f"{{array: string}}, default: {rows}"))
    completed = project.run_cli("run", WORKFLOW_FILE, preexec_fn=limit_file_size(20_000))
    assert completed.returncode == 1
    assert "NIKA-TRACE-001" in completed.stderr
    assert 0 < len(model.requests) < 40
    assert project.trace.read_text().count('"kind":"effect_started"') >= len(model.requests)
    assert project.run_cli("trace", "verify").returncode == 5
    second_attempt = project.run_cli("run", WORKFLOW_FILE, "--resume", "last", preexec_fn=limit_file_size(3000))
    assert second_attempt.returncode == 3
    assert len(os.listdir(project.root / ".nika/traces")) == 1
    assert project.resume().state == "success"
    assert len(model.requests) in (40, 41)


def test_bytes_and_large_values_survive_a_resume(project):
    (project.root / "in.bin").write_bytes(data := bytes(range(256)) * 5000)
    text = """
        nika: copy
        permits: {tools: ["nika:read", "nika:write"], fs: {read: [./in.bin], write: [./out.bin]}}
        tasks:
          load: {invoke: {tool: "nika:read", args: {path: ./in.bin, binary: true}}}
          save:
            with: {data: "${{ tasks.load.output }}"}
            invoke: {tool: "nika:write", args: {path: ./out.bin, content: "${{ with.data }}"}}
    """
    project.run(text, pause_before=["save"])
    assert project.resume().tasks["load"].cached
    assert (project.root / "out.bin").read_bytes() == data
    assert max(map(len, project.trace.read_bytes().splitlines())) < 100_000
