"""Failures and timeouts of child workflows, across questions and resumes."""

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE, get_task_statuses

PERMITS = 'permits: {exec: true, fs: {read: ["./out/**"], write: ["./out/**"]}}'
RETRY = "retry: {max_attempts: 2, backoff_ms: 1, on_codes: [NIKA-EXEC-001]},"
CALL = "invoke: {workflow: ./child.nika.yaml}"
YES = {"review": True}


def build_parent(task, publish="cat out/log > out/published"):
    return f"""
        nika: parent
        {PERMITS}
        tasks:
          fix: {{{task}}}
          review: {{after: {{fix: terminal}}, invoke: {{tool: "nika:prompt", args: {{message: "Keep?"}}}}}}
          publish:
            with: {{approved: "${{{{ tasks.review.output }}}}"}}
            when: ${{{{ with.approved == true }}}}
            exec: {{shell: "{publish}"}}
    """


@pytest.fixture(autouse=True)
def child_workflows(project):
    for name, task in {
        "child": 'exec: {shell: "printf e >> out/log; exit 1"}',
        "slow": 'fence: {idempotent: true}, exec: {shell: "printf e >> out/log; sleep 60"}',
        "middle": f"{RETRY} {CALL}",
    }.items():
        project.write(f"{name}.nika.yaml", f"nika: {name}\n{PERMITS}\ntasks: {{edit: {{{task}}}}}")


@pytest.mark.parametrize(
    "task",
    [
        CALL,
        f"{RETRY} {CALL}",
        f"{RETRY} invoke: {{workflow: ./middle.nika.yaml}}",
        f"{RETRY} on_error: {{recover: fallback}}, {CALL}",
        f"{RETRY} for_each: {{items: [1, 2], fail_fast: false}}, {CALL}",
        f"for_each: {{items: [1, 2, 3, 4, 5], max_parallel: 2}}, {CALL}",
        "timeout: 1s, invoke: {workflow: ./slow.nika.yaml}",
    ],
    ids=["plain", "retry", "nested", "on_error", "for_each", "fail_fast", "timeout"],
)
def test_failed_child_does_not_run_again_when_the_question_is_answered(project, task):
    paused = project.run(build_parent(task))
    reviewed_log = project.read("out/log")
    project.resume()
    result = project.resume(answers=YES)
    assert project.read("out/published") == reviewed_log
    assert result.tasks["fix"].status == paused.tasks["fix"].status
    assert result.tasks["fix"].error == paused.tasks["fix"].error


def test_handled_failure_of_a_child_is_reused_until_the_child_changes(project):
    project.run(f"nika: parent\n{PERMITS}\ntasks: {{fix: {{on_error: {{recover: fallback}}, {CALL}}}}}")
    for _ in range(2):
        assert get_task_statuses(project.resume()) == {"fix": "cached", "fix/edit": "failure"}
    project.write("child.nika.yaml", project.read("child.nika.yaml").replace("exit 1", "true"))
    assert get_task_statuses(project.resume()) == {"fix": "success", "fix/edit": "success"}
    assert project.read("out/log") == "ee"


@pytest.mark.parametrize("from_task", ["fix", "fix/edit"])
def test_from_task_runs_a_failed_child_again(project, from_task):
    project.run(build_parent(f"{RETRY} {CALL}"))
    project.resume(from_task=from_task)
    assert project.read("out/log") == "eeee"


def test_failed_child_does_not_run_again_after_a_kill_that_follows_the_answer(project):
    project.run(build_parent(f"{RETRY} {CALL}", publish="cat out/log > out/published; sleep 60"))
    project.crash(
        "run", WORKFLOW_FILE, "--resume", "last", "--answer", "review=yes", when=lambda: project.read("out/published")
    )
    assert project.resume(confirm_interrupted=["publish"]).tasks["publish"].status == "success"
    assert project.read("out/log") == "ee"


def test_question_is_asked_again_when_the_failed_child_runs_again(project):
    project.run(build_parent(CALL, publish="exit 1"))
    assert project.resume(answers=YES).state == "failure"
    assert [question.task for question in project.resume().questions] == ["review"]
    assert project.read("out/log") == "ee"


def write_model_child(project, tasks):
    project.write("nika.yaml", "nika: limited\nlimits: {openai: {concurrency: 1}}")
    project.write("child.nika.yaml", f"nika: child\nmodel: openai/m\ntasks: {tasks}")


def test_timeout_of_a_nested_caller_fires_while_one_descendant_runs_and_another_is_queued(project, model):
    model.set_answers(Answer(delay=60))
    write_model_child(project, "{first: {infer: {prompt: a}}, second: {infer: {prompt: b}}}")
    project.write("middle.nika.yaml", f"nika: middle\ntasks: {{inner: {{{CALL}}}}}")
    result = project.run("nika: parent\ntasks: {outer: {timeout: 500ms, invoke: {workflow: ./middle.nika.yaml}}}")
    assert result.error["code"] == "NIKA-TIMEOUT-001"


def test_timeout_of_a_caller_is_suspended_while_every_descendant_is_queued(project, model):
    model.script = lambda request: Answer("ok", delay=3 if request.prompt == "slow" else 0)
    write_model_child(
        project,
        '{first: {infer: {prompt: a}}, fallback: {on_error: {recover: "${{ tasks.first.output }}"}, '
        'invoke: {tool: "nika:assert", args: {condition: false}}}}',
    )
    result = project.run(f"""
        nika: parent
        tasks:
          occupy: {{infer: {{model: openai/m, prompt: slow}}}}
          child: {{timeout: 2s, {CALL}}}
    """)
    assert result.state == "success"


def test_child_stall_is_detected_while_another_call_is_queued(project, model):
    model.set_answers(Answer(delay=60))
    write_model_child(project, "{each: {for_each: {items: [1, 2]}, infer: {prompt: a}}}")
    result = project.run(f"""
        nika: parent
        fence:
          supervisors: {{guard: {{owns: [child], may: [stop], rules: [{{watch: stall, after: 300ms, do: stop}}]}}}}
        tasks: {{child: {{{CALL}}}}}
    """)
    assert result.error["code"] == "NIKA-FENCE-007"


def test_timeout_of_a_caller_follows_the_virtual_clock(project):
    project.write("child.nika.yaml", 'nika: child\ntasks: {delay: {invoke: {tool: "nika:wait", args: {duration: 2h}}}}')
    result = project.run(f"nika: parent\nrun: {{clock: virtual}}\ntasks: {{child: {{timeout: 1h, {CALL}}}}}")
    assert result.error["code"] == "NIKA-TIMEOUT-001"
