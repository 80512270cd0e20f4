"""Runs of release 0.1.0, which recorded neither a child workflow's failure nor the files that a question watches."""

import shutil

import pytest

from nika.application import manifest
from nika.trace import events
from nika.trace.journal import Journal

YES = {"approve": True}
PERMITS = 'permits: {exec: true, fs: {read: ["./data/**"], write: ["./out/**"]}}'
RETRY = "retry: {max_attempts: 2, backoff_ms: 1, on_codes: [NIKA-EXEC-001]}"
CALL = "invoke: {workflow: ./child.nika.yaml}"
MANDATORY_CHECK = 'fence: {mandatory: true}, exec: {shell: "printf t >> out/log; cat data/a.txt"}'


@pytest.fixture
def run_as_first_release(project, monkeypatch):
    """Return a function that runs a task and a question after it, without the events that 0.1.0 did not write."""
    append_event = Journal.append

    def append_released_event(journal, event):
        if not isinstance(event, events.WorkflowCallFailed | events.FilesScanned):
            append_event(journal, event)

    def run_task(task):
        project.write("data/a.txt", "v1")
        project.write(
            "child.nika.yaml",
            f'nika: child\n{PERMITS}\ntasks: {{edit: {{exec: {{shell: "printf e >> out/log; exit 1"}}}}}}',
        )
        with monkeypatch.context() as patch:
            patch.setattr(manifest, "VERSION", "0.1.0")
            patch.setattr(Journal, "append", append_released_event)
            project.write_workflow(f"""
                nika: release
                {PERMITS}
                tasks:
                  work: {{{task}}}
                  approve: {{after: {{work: terminal}}, invoke: {{tool: "nika:prompt", args: {{message: "Go?"}}}}}}
            """)
            return project.run()

    return run_task


@pytest.mark.parametrize(
    "task",
    [
        f"on_error: {{recover: fallback}}, {CALL}",
        f"{RETRY}, on_error: {{skip: true}}, {CALL}",
        f"{RETRY}, for_each: {{items: [1, 2], fail_fast: false}}, {CALL}",
    ],
    ids=["recover", "retry-then-skip", "for_each"],
)
def test_failed_child_does_not_run_again(project, run_as_first_release, task):
    paused = run_as_first_release(task)
    log = project.read("out/log")
    project.resume()
    assert project.resume(answers=YES).tasks["work"].status == paused.tasks["work"].status
    assert project.read("out/log") == log


def test_copy_with_new_file_times_repeats_no_mandatory_process(project, run_as_first_release, tmp_path):
    run_as_first_release(MANDATORY_CHECK)
    project.run_cli("trace", "ls")
    project.root = shutil.copytree(project.root, tmp_path / "checkout", copy_function=shutil.copy)
    assert project.resume(answers=YES).state == "success"
    assert project.read("out/log") == "t"


@pytest.mark.parametrize("task", [MANDATORY_CHECK, "exec: {command: [cat, data/a.txt]}"], ids=["mandatory", "plain"])
def test_answer_is_withheld_after_an_edit(project, run_as_first_release, task):
    run_as_first_release(task)
    project.write("data/a.txt", "v2")
    for _ in range(2):
        assert [wait["files"] for wait in project.resume(answers=YES).waits] == [["data/a.txt"]]
    assert project.resume(answers=YES, accept_changes=True).state == "success"
