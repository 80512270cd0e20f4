"""What a person is shown must still be true: changes before a question, repeated failures, and git's own state."""

import os
import subprocess

import pytest
from support.project import get_task_statuses

YES = {"approve": True}
PERMITS = 'permits: {exec: true, tools: ["nika:read"], fs: {read: ["./**"], write: ["./out/**"]}}'
RETRY = "retry: {max_attempts: 2, backoff_ms: 1, on_codes: [NIKA-EXEC-001]}"
CALL = "invoke: {workflow: ./child.nika.yaml}"
FAILING_EDIT = 'exec: {shell: "printf e >> out/log; exit 1"}'


def build_workflow(task):
    return f"""
        nika: release
        {PERMITS}
        tasks:
          show: {{{task}}}
          approve: {{after: {{show: terminal}}, invoke: {{tool: "nika:prompt", args: {{message: "Release?"}}}}}}
          ship:
            with: {{approved: "${{{{ tasks.approve.output }}}}"}}
            when: ${{{{ with.approved == true }}}}
            exec: {{shell: "printf s >> out/log"}}
    """


def write_child(project, task, comment=""):
    project.write("child.nika.yaml", f"nika: child\n{PERMITS}\ntasks: {{edit: {{{task}}}}}\n{comment}")


def get_changed_files(result):
    return [name for wait in result.waits for name in wait.get("files", ())]


def run_git(project, *args):
    environment = {"PATH": os.environ["PATH"], "HOME": str(project.root)}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *args], cwd=project.root, env=environment, check=True, capture_output=True)


@pytest.fixture(autouse=True)
def reviewed_file(project):
    project.write("app.txt", "v1")


def test_change_during_a_pause_before_the_question_makes_the_answer_stale(project):
    project.run(build_workflow("exec: {command: [cat, app.txt]}"), pause_before=["approve"])
    project.write("app.txt", "v2")
    assert get_changed_files(project.resume()) == ["app.txt"]
    assert project.resume(answers=YES).state == "paused"
    assert project.resume(from_task="show").tasks["show"].output == "v2"
    assert project.resume(answers=YES).state == "success"


def test_deletion_between_the_process_and_the_question_is_noticed_in_a_live_run(project):
    def delete_after_process(frame):
        if frame.kind == "process_ended":
            (project.root / "app.txt").unlink()

    result = project.run(build_workflow("exec: {command: [cat, app.txt]}"), on_frame=delete_after_process)
    assert get_changed_files(result) == ["app.txt"]


def test_process_that_runs_again_after_a_fix_is_not_stale(project):
    workflow = build_workflow("exec: {command: [grep, v2, app.txt]}").replace("show: terminal", "show: success")
    assert project.run(workflow).state == "failure"
    project.write("app.txt", "v2")
    assert get_changed_files(project.resume()) == []
    assert project.resume(answers=YES).state == "success"


@pytest.mark.parametrize("handler", ["", "on_error: {recover: fallback},"], ids=["observed", "handled"])
def test_comment_in_a_failed_child_repeats_nothing(project, handler):
    write_child(project, FAILING_EDIT)
    project.run(build_workflow(f"{RETRY}, {handler} {CALL}"))
    write_child(project, FAILING_EDIT, comment="# note")
    project.resume(answers=YES)
    assert project.read("out/log") == "ees"


@pytest.mark.parametrize("is_child", [True, False], ids=["child", "process"])
@pytest.mark.parametrize("pause_before", [[], ["approve"]], ids=["at-once", "after-a-pause"])
def test_question_is_asked_again_when_an_edited_failure_runs_again(project, is_child, pause_before):
    write_child(project, FAILING_EDIT)
    workflow = build_workflow(CALL if is_child else FAILING_EDIT)
    project.run(workflow)
    write_child(project, FAILING_EDIT.replace("printf e", "printf x"))
    project.resume(workflow.replace("printf e", "printf x"), answers=YES, pause_before=pause_before)
    assert [question.task for question in project.resume().questions] == ["approve"]
    assert project.read("out/log") == "ex"
    project.resume(answers=YES)
    assert project.read("out/log") == "exs"


@pytest.mark.parametrize(
    "command, changed_files",
    [
        (["status"], []),
        (["add", "other.txt"], [".git/index"]),
        (["commit", "--allow-empty", "--only", "-m", "second"], [".git/refs/heads/main"]),
    ],
    ids=["status", "add", "commit"],
)
def test_staged_changes_and_the_current_commit_are_watched(project, command, changed_files):
    project.write("other.txt", "unstaged")
    run_git(project, "init", "--initial-branch", "main")
    run_git(project, "add", "app.txt")
    run_git(project, "commit", "-m", "first")
    project.run(build_workflow("exec: {command: [git, diff, --cached]}"))
    project.write("app.txt", "v1")  # a new time makes `git status` rewrite the index
    run_git(project, *command)
    assert get_changed_files(project.resume(answers=YES)) == changed_files


def test_file_that_changes_while_the_run_is_live_is_read_again(project):
    def edit_after_read(frame):
        if frame.kind == "tool_invoked":
            project.write("app.txt", "edited")

    workflow = f'nika: load\n{PERMITS}\ntasks: {{load: {{invoke: {{tool: "nika:read", args: {{path: ./app.txt}}}}}}}}'
    project.run(workflow, on_frame=edit_after_read)
    assert project.resume().tasks["load"].output == "edited"
    assert get_task_statuses(project.resume()) == {"load": "cached"}


def test_seeded_run_stores_no_file_times_and_still_notices_a_change(project):
    workflow = build_workflow("exec: {command: [cat, app.txt]}").replace(
        "nika: release", "nika: release\n        run: {entropy: {seeded: 7}, clock: virtual}"
    )
    first = project.run(workflow)
    project.write("app.txt", "v1")
    assert project.run().head == first.head
    project.write("app.txt", "v2")
    assert get_changed_files(project.resume(answers=YES)) == ["app.txt"]
