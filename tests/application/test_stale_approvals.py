"""An answer is not applied after the files that led to its question have changed."""

import os
import subprocess
import sys

import pexpect
import pytest
from support.model_server import build_tool_call
from support.project import WORKFLOW_FILE, get_task_statuses

import nika
from nika.executors.git_files import GitIgnore

YES = {"approve": True}
SHOW = "show: {exec: {command: [cat, src/app.txt]}}"


def build_workflow(upstream=SHOW, *, after="show: success", read='"./src/**"', write='"./out/**"', more=""):
    return f"""
        nika: release
        model: openai/m
        permits: {{exec: true, tools: ["nika:read", "nika:write"], fs: {{read: [{read}], write: [{write}]}}}}
        tasks:
          {upstream}
          approve: {{after: {{{after}}}, invoke: {{tool: "nika:prompt", args: {{message: "Release?"}}}}}}
          ship:
            with: {{approved: "${{{{ tasks.approve.output }}}}"}}
            when: ${{{{ with.approved == true }}}}
            exec: {{shell: "cat src/app.txt >> out/shipped"}}
          {more}
    """


def get_stale_waits(result):
    return [(wait["task"], wait["files"], wait["from_task"]) for wait in result.waits if wait["reason"] == "stale"]


def run_git(project, *args):
    environment = {"PATH": os.environ["PATH"], "HOME": str(project.root)}
    return subprocess.run(["git", *args], cwd=project.root, env=environment, check=True, capture_output=True).stdout


@pytest.fixture(autouse=True)
def source_files(project):
    project.write("src/app.txt", "v1")
    project.write("src/lib/util.txt", "util")


def rewrite_with_same_size_and_time(project):
    path = project.root / "src/app.txt"
    status = path.stat()
    path.write_text("v2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "change, name",
    [
        (lambda project: project.write("src/app.txt", "edited"), "src/app.txt"),
        (lambda project: project.write("src/new/extra.txt", ""), "src/new/extra.txt"),
        (lambda project: (project.root / "src/lib/util.txt").unlink(), "src/lib/util.txt"),
        (lambda project: (project.root / "src/app.txt").chmod(0o755), "src/app.txt"),
        (lambda project: (project.root / "src/link").symlink_to("app.txt"), "src/link"),
        (rewrite_with_same_size_and_time, "src/app.txt"),
    ],
    ids=["modified", "created", "deleted", "mode", "link", "same-size-and-time"],
)
def test_answer_is_withheld_in_every_resume_after_a_change(project, change, name):
    project.run(build_workflow())
    change(project)
    for answers in (YES, {}, YES):
        result = project.resume(answers=answers)
        assert get_stale_waits(result) == [("approve", [name], "show")]
        assert [question.task for question in result.questions] == ["approve"]
    assert project.read("out/shipped") == ""


@pytest.mark.parametrize("name", ["src/app.txt", WORKFLOW_FILE, "build/cache.bin", "notes.log", ".env", ".git/index"])
def test_touched_ignored_and_workflow_files_do_not_count(project, name):
    project.write(".gitignore", "build/\n*.log\n")
    project.run(build_workflow(read='"./**"'))
    project.write(name, project.read(name) + ("" if name == "src/app.txt" else "\n# comment\n"))
    assert project.resume(answers=YES).state == "success"


def test_file_outside_the_read_permit_does_not_count(project):
    project.run(build_workflow())
    project.write("docs/notes.txt", "new")
    assert project.resume(answers=YES).state == "success"


def test_implicit_read_of_the_working_directory_counts(project):
    project.run(build_workflow(read=""))
    project.write("docs/notes.txt", "new")
    assert get_stale_waits(project.resume(answers=YES)) == [("approve", ["docs/notes.txt"], "show")]


def test_process_that_is_not_upstream_does_not_count(project):
    project.run(build_workflow(after=""))
    project.write("src/app.txt", "v2")
    assert project.resume(answers=YES).state == "success"
    assert project.read_frames("files_scanned") == []


def test_no_is_applied_after_a_change(project):
    project.run(build_workflow())
    project.write("src/app.txt", "v2")
    assert get_task_statuses(project.resume(answers={"approve": False}))["ship"] == "skipped"


def test_reverting_the_change_makes_the_question_current_again(project):
    project.run(build_workflow())
    project.write("src/app.txt", "v2")
    project.resume(answers=YES)
    project.write("src/app.txt", "v1")
    assert [wait["reason"] for wait in project.resume().waits] == ["question"]
    assert project.resume(answers=YES).state == "success"


def test_accept_changes_applies_the_answer_and_is_recorded(project):
    project.run(build_workflow())
    project.write("src/app.txt", "v2")
    with pytest.raises(nika.UsageError, match="NIKA-FENCE-005"):
        project.resume(accept_changes=True, answerer="assistant")
    assert project.resume(answers=YES, accept_changes=True).state == "success"
    assert project.read("out/shipped") == "v2"
    assert project.read_frames("workflow_started")[0]["accepted_changes"] == ["src/app.txt"]


def test_from_task_must_cover_every_stale_branch(project):
    upstream = f"{SHOW}\n          lint: {{exec: {{command: [wc, src/app.txt]}}}}"
    project.run(build_workflow(upstream, after="show: success, lint: success"))
    project.write("src/app.txt", "v2")
    assert get_stale_waits(project.resume(from_task="approve")) == [("approve", ["src/app.txt"], "show")]
    assert get_stale_waits(project.resume(from_task="show", answers=YES)) == [("approve", ["src/app.txt"], "lint")]
    assert get_stale_waits(project.resume(from_task="lint")) == []
    assert project.resume(answers=YES).tasks["show"].output == "v2"
    assert project.read("out/shipped") == "v2"


def test_from_task_also_clears_stale_upstream_processes(project):
    upstream = "prepare: {exec: {command: ['true']}}\n          " + SHOW.replace(
        "{exec", "{after: {prepare: success}, exec"
    )
    project.run(build_workflow(upstream))
    project.write("src/app.txt", "v2")
    project.resume(from_task="show")
    assert project.resume(answers=YES).state == "success"


def test_mandatory_process_runs_again_even_when_changes_are_accepted(project):
    project.run(build_workflow("show: {fence: {mandatory: true}, exec: {command: [grep, v1, src/app.txt]}}"))
    project.write("src/app.txt", "v1 and more")
    result = project.resume(answers=YES)
    assert result.tasks["show"].output == "v1 and more"
    assert get_stale_waits(result) == [("approve", ["src/app.txt"], "approve")]
    project.write("src/app.txt", "broken")
    assert project.resume(answers=YES, accept_changes=True).tasks["show"].status == "failure"
    assert project.read("out/shipped") == ""


@pytest.mark.parametrize(
    "change, status",
    [
        (lambda project: project.write("notes.txt", ""), "cached"),
        (lambda project: project.write("src/app.txt", "v2"), "success"),
        (lambda project: (project.root / "src/lib/util.txt").unlink(), "success"),
    ],
    ids=["unreadable", "modified", "deleted"],
)
def test_mandatory_process_runs_again_after_a_change_without_a_question(project, change, status):
    project.write_workflow("""
        nika: unattended
        permits: {exec: true, fs: {read: ["./src/**"]}}
        tasks:
          test: {fence: {mandatory: true}, exec: {command: [cat, src/app.txt]}}
          ship: {after: {test: success}, exec: {command: ["true"]}}
    """)
    project.run_cli("run", WORKFLOW_FILE, "--pause-before", "ship")
    assert project.read_frames("files_scanned") == []
    change(project)
    assert get_task_statuses(project.resume())["test"] == status


def test_own_writes_do_not_count_but_a_later_edit_of_the_same_file_does(project):
    more = """
          wait: {after: {show: success}, invoke: {tool: "nika:wait", args: {duration: 200ms}}}
          note: {after: {wait: success}, invoke: {tool: "nika:write", args: {path: ./src/note.txt, content: x}}}
          format: {after: {note: success}, exec: {shell: "printf + >> src/app.txt; mv src/lib src/moved"}}
    """
    project.run(build_workflow(write='"./src/**", "./out/**"', more=more))
    assert get_task_statuses(project.resume(answers=YES, pause_before=["ship"]))["approve"] == "success"
    project.write("src/app.txt", "v2")
    assert get_stale_waits(project.resume()) == [("approve", ["src/app.txt"], "show")]


def test_redirected_output_of_the_command_does_not_count(project):
    project.write_workflow(build_workflow(read='"./**"'))
    command = f"{sys.executable} -m nika run {WORKFLOW_FILE}"
    script = f"{command} > first.out 2>&1; {command} --resume last --answer approve=yes > second.out 2>&1"
    assert subprocess.run(script, shell=True, cwd=project.root, stdin=subprocess.DEVNULL).returncode == 0


def test_applied_answer_is_withheld_from_effects_that_follow_a_pause(project):
    more = 'announce: {after: {ship: success}, exec: {shell: "cat src/app.txt > out/announced"}}'
    project.run(build_workflow(more=more))
    project.resume(answers=YES, pause_before=["announce"])
    project.write("src/app.txt", "v2")
    assert get_stale_waits(project.resume()) == [("approve", ["src/app.txt"], "show")]
    assert project.read("out/announced") == ""
    assert project.resume(accept_changes=True).state == "success"
    assert project.read("out/shipped") == "v1"


def test_finished_run_is_reused_after_a_change(project):
    project.run(build_workflow())
    project.resume(answers=YES)
    project.write("src/app.txt", "v2")
    assert set(get_task_statuses(project.resume()).values()) == {"cached"}


@pytest.mark.parametrize("is_edited", [False, True])
def test_edit_after_kill_is_distinguished_from_interrupted_process_writes(project, is_edited):
    workflow = build_workflow(read='"./**"', write='"./**"')
    project.run(workflow.replace('>> out/shipped"', '> shipped; test $(cat shipped) = v2 || sleep 60"'))
    project.crash(
        "run", WORKFLOW_FILE, "--resume", "last", "--answer", "approve=yes", when=lambda: project.read("shipped")
    )
    if is_edited:
        project.write("src/app.txt", "v2")
        assert get_stale_waits(project.resume(retry_interrupted=True)) == [("approve", ["src/app.txt"], "show")]
    else:
        assert [wait["reason"] for wait in project.resume().waits] == ["doubt"]


def test_live_run_detects_edit_between_answer_and_approved_effect(project):
    def edit_after_answer(frame):
        if frame.kind == "task_completed" and frame.fields["task"] == "approve":
            project.write("src/app.txt", "v2")

    project.run(build_workflow())
    assert get_stale_waits(project.resume(answers=YES, on_frame=edit_after_answer)) == [
        ("approve", ["src/app.txt"], "show")
    ]
    assert project.read("out/shipped") == ""


def test_answer_on_a_terminal_is_withheld_after_an_edit(project):
    project.write_workflow(build_workflow(write='"./**"'))
    with pexpect.spawn(
        sys.executable, ["-m", "nika", "run", WORKFLOW_FILE], cwd=project.root, encoding="utf-8"
    ) as terminal:
        terminal.expect("yes or no: ")
        project.write("src/app.txt", "v2")
        terminal.sendline("yes")
        terminal.expect("NIKA-FENCE-009.*src/app.txt")
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 4
    assert project.read_frames("question_answered") == []
    assert project.resume(answers=YES).state == "paused"


def test_answer_of_a_supervisor_is_withheld_after_an_edit(project):
    def edit_on_question(frame):
        if frame.kind == "question_opened":
            project.write("src/app.txt", "v2")

    supervisor = "{owns: [approve], may: [answer], rules: [{watch: question, do: answer, value: true}]}"
    fence = f"fence: {{supervisors: {{clerk: {supervisor}}}}}"
    workflow = build_workflow().replace('"Release?"', '"Release?", risk: low').replace("model: openai/m", fence)
    assert get_stale_waits(project.run(workflow, on_frame=edit_on_question)) == [("approve", ["src/app.txt"], "show")]


def test_command_of_an_agent_counts(project, model):
    model.set_answers(build_tool_call("command:test"), "fine")
    project.run(build_workflow("show: {agent: {prompt: go, commands: {test: [cat, src/app.txt]}}}"))
    project.write("src/app.txt", "v2")
    assert get_stale_waits(project.resume(answers=YES)) == [("approve", ["src/app.txt"], "show")]


def test_process_in_a_child_workflow_counts(project):
    project.write(
        "child.nika.yaml", f'nika: child\npermits: {{exec: true, fs: {{read: ["./src/**"]}}}}\ntasks:\n  {SHOW}'
    )
    project.run(
        build_workflow(
            "check: {for_each: {items: [1, 2]}, invoke: {workflow: ./child.nika.yaml}}", after="check: success"
        )
    )
    project.write("src/app.txt", "v2")
    assert get_stale_waits(project.resume(answers=YES)) == [("approve", ["src/app.txt"], "check/show")]
    project.resume(from_task="check/show")
    assert project.resume(answers=YES).state == "success"


READ = 'show: {invoke: {tool: "nika:read", args: {path: ./src/app.txt}}}'


def test_file_that_a_tool_read_counts_even_if_git_ignores_it(project):
    project.write(".gitignore", "src/\n")
    project.run(build_workflow(READ))
    project.write("src/lib/util.txt", "not read")
    project.write("src/app.txt", "v2")
    assert get_stale_waits(project.resume(answers=YES)) == [("approve", ["src/app.txt"], "approve")]


def test_file_that_changes_between_the_read_and_the_question_is_read_again(project):
    def edit_after_read(frame):
        if frame.kind == "tool_invoked":
            project.write("src/app.txt", "edited")

    assert get_stale_waits(project.run(build_workflow(READ), on_frame=edit_after_read))
    result = project.resume()
    assert result.tasks["show"].output == "edited"
    assert project.resume(answers=YES).state == "success"


def test_only_the_item_whose_file_changed_is_asked_again(project):
    project.write(
        "review.nika.yaml",
        """
        nika: review
        inputs: {path: {type: string, required: true}}
        permits: {tools: ["nika:read"], fs: {read: ["./src/**"]}}
        tasks:
          load: {invoke: {tool: "nika:read", args: {path: "${{ inputs.path }}"}}}
          keep:
            with: {text: "${{ tasks.load.output }}"}
            invoke: {tool: "nika:prompt", args: {message: "Keep ${{ with.text }}?"}}
        """,
    )
    project.run("""
        nika: reviews
        permits: {tools: ["nika:read"], fs: {read: ["./src/**"]}}
        tasks:
          each:
            for_each: {items: [./src/app.txt, ./src/lib/util.txt]}
            invoke: {workflow: ./review.nika.yaml, args: {path: "${{ item }}"}}
    """)
    project.write("src/app.txt", "v2")
    result = project.resume(answers={"each[0]/keep": True, "each[1]/keep": True})
    assert [(question.task, question.message) for question in result.questions] == [("each[0]/keep", "Keep v2?")]
    assert project.resume(answers={"each[0]/keep": True}).state == "success"


@pytest.mark.parametrize("index_version", ["2", "3", "4"])
def test_ignore_rules_agree_with_git(project, index_version, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    names = ["a.log", "keep.log", "tracked.log", "build/x", "build/tracked", "build/keep.log", "src/gen/y", "src/b.log"]
    names += ["gen/z", "private.txt", "src/lib/swap~", "doc/build"]
    for name in names:
        project.write(name, "")
    project.write(".gitignore", "*.log\n!keep.log\nbuild/\n")
    project.write("src/.gitignore", "/gen\n!b.log\n")
    project.write(".config/git/ignore", "*~\n")
    run_git(project, "init")
    project.write(".git/info/exclude", "private.txt\n")
    run_git(project, "add", "--force", "tracked.log", "build/tracked", "src/app.txt")
    if index_version == "3":
        run_git(project, "add", "--intent-to-add", "doc/build")
    run_git(project, "update-index", "--index-version", index_version)

    gitignore = GitIgnore(str(project.root))
    ignored = {name for name in names if gitignore.is_ignored(str(project.root / name), is_directory=False)}

    assert ignored == set(run_git(project, "check-ignore", *names).decode().split())
    assert "build/tracked" not in ignored


def test_repository_configuration_is_not_executed(project):
    run_git(project, "init")
    run_git(project, "config", "core.fsmonitor", f"touch {project.root}/executed")
    project.run(build_workflow())
    assert project.resume(answers=YES).state == "success"
    assert not (project.root / "executed").exists()
