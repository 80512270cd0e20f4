"""A run's changes across crashes and resumes, and beside other writers."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.file_trees import get_changes, read_tree
from support.processes import needs_sandbox, needs_srt
from support.project import WORKFLOW_FILE, wait_until

import nika
from nika.changes import log

pytestmark = needs_sandbox

HEADER = 'nika: w\npermits: {exec: true, tools: ["nika:*"], fs: {read: ["./**"], write: ["./src/**"]}}\ntasks:\n'
WRITE_AND_WAIT = (
    f"{HEADER}  slow: {{exec: {{shell: 'rm src/b.txt; echo new > src/a.txt; until [ -e go ]; do sleep 0.02; done'}}}}"
)
WITH_PAUSE = f"""{HEADER}
  first: {{exec: {{shell: "echo one >> src/a.txt"}}}}
  second: {{after: {{first: success}}, exec: {{shell: "echo two >> src/a.txt; echo c > src/c.txt"}}}}
"""
OWN_CHANGES = {"src/a.txt": "modified", "src/b.txt": "deleted"}


@pytest.fixture(autouse=True)
def source_files(project):
    project.write("src/a.txt", "old\n")
    project.write("src/b.txt", "keep\n")


def test_changes_survive_a_kill(project):
    project.write_workflow(WRITE_AND_WAIT)
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("src/a.txt") == "new\n")
    assert "-old\n+new\n" in nika.diff("last", cwd=project.root).diff
    nika.undo("last", cwd=project.root)
    assert (project.read("src/a.txt"), project.read("src/b.txt")) == ("old\n", "keep\n")


def test_file_written_after_a_kill_is_not_the_runs(project):
    project.write_workflow(WRITE_AND_WAIT)
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("src/a.txt") == "new\n")
    time.sleep(log.HEARTBEAT_GRACE_NS / 1e9 + 0.05)
    project.write("src/mine.txt", "mine")
    assert get_changes(project) == OWN_CHANGES


def test_resume_after_a_kill_keeps_the_first_content(project):
    project.write_workflow(WRITE_AND_WAIT.replace("rm ", "rm -f ").replace("> src", ">> src"))
    project.crash("run", WORKFLOW_FILE, when=lambda: "new" in project.read("src/a.txt"))
    project.write("go", "")
    project.resume(retry_interrupted=True)
    assert " old\n+new\n+new\n" in nika.diff("last", cwd=project.root).diff
    assert nika.undo("last", cwd=project.root).restored == list(OWN_CHANGES)


def test_changes_outlive_the_trace_of_an_earlier_attempt(project):
    first = project.run(WITH_PAUSE, pause_before=["second"])
    project.write("src/b.txt", "mine\n")
    project.resume()
    project.run_cli("trace", "rm", first.id)
    nika.undo("last", cwd=project.root)
    assert [project.read(f"src/{name}.txt") for name in "abc"] == ["old\n", "mine\n", ""]


def test_edit_between_two_writes_blocks_the_undo(project):
    project.run(WITH_PAUSE, pause_before=["second"])
    project.write("src/a.txt", "mine\n")
    project.resume()
    with pytest.raises(nika.NikaError, match=r"CHANGES-001.*`src/a\.txt`"):
        nika.undo("last", cwd=project.root)


def test_edit_between_two_processes_is_not_the_runs(project):
    def edit_file(frame):
        if frame.kind == "task_completed" and frame.fields["task"] == "first":
            time.sleep(0.02)
            project.write("src/b.txt", "mine\n")
            time.sleep(0.03)

    project.run(WITH_PAUSE, on_frame=edit_file)
    assert project.read("src/b.txt") == "mine\n"
    assert get_changes(project) == {"src/a.txt": "modified", "src/c.txt": "created"}


def test_tools_and_processes_on_the_same_files(project):
    project.run(f"""{HEADER}
  a: {{exec: {{shell: "echo one > src/a.txt; echo x > src/scratch"}}}}
  b: {{after: {{a: success}}, invoke: {{tool: "nika:edit", args: {{path: src/a.txt, find: one, replace: two}}}}}}
  c: {{after: {{b: success}}, invoke: {{tool: "nika:remove_file", args: {{path: src/scratch}}}}}}
  d: {{after: {{c: success}}, invoke: {{tool: "nika:write", args: {{path: src/b.txt, content: x}}}}}}
  e: {{after: {{d: success}}, exec: {{shell: "echo keep > src/b.txt"}}}}
""")
    assert get_changes(project) == {"src/a.txt": "modified"}
    nika.undo("last", cwd=project.root)
    assert project.read("src/a.txt") == "old\n"


def run_concurrently(project, other_verb):
    """Run `other_verb` in a second run while the first waits in a process. Return the first's ID."""
    project.write("other.nika", f"{HEADER}  other: {{{other_verb}}}")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(project.run, WRITE_AND_WAIT)
        try:
            wait_until(lambda: project.read("src/a.txt") == "new\n")
            with pytest.raises(nika.RefusedError, match="still running"):
                nika.undo("last", cwd=project.root)
            nika.run("other.nika", cwd=project.root)
        finally:
            project.write("go", "")
    return first.result().id


def test_tool_write_of_a_concurrent_run_is_left(project):
    run_id = run_concurrently(project, "invoke: {tool: 'nika:write', args: {path: src/other.txt, content: other}}")
    project.run_cli("trace", "rm", "last")
    assert nika.undo(run_id, cwd=project.root).restored == list(OWN_CHANGES)
    assert project.read("src/other.txt") == "other"


def test_process_write_of_a_concurrent_run_is_left(project):
    run_id = run_concurrently(project, "exec: {shell: 'echo other > src/other.txt'}")
    assert nika.undo(run_id, cwd=project.root).restored == list(OWN_CHANGES)
    assert project.read("src/other.txt") == "other\n"


def test_file_that_processes_of_two_runs_wrote_is_left(project):
    run_id = run_concurrently(project, "exec: {shell: 'echo other >> src/a.txt'}")
    with pytest.raises(nika.NikaError, match=r"src/a\.txt: another run"):
        nika.undo(run_id, cwd=project.root)
    assert project.read("src/a.txt") == "new\nother\n"


def test_files_that_the_user_changes_while_a_process_runs_are_left(project):
    project.write("src/edited.txt", "draft")
    project.write("src/removed.txt", "obsolete")
    with ThreadPoolExecutor() as pool:
        pool.submit(project.run, WRITE_AND_WAIT)
        try:
            wait_until(lambda: project.read("src/a.txt") == "new\n")
            project.write("src/edited.txt", "mine")
            project.write("src/notes/created.txt", "mine")
            (project.root / "src/removed.txt").unlink()
        finally:
            project.write("go", "")
    with pytest.raises(nika.NikaError) as raised:
        nika.undo("last", cwd=project.root)
    assert raised.value.details == {
        "files": ["src/edited.txt", "src/notes/created.txt", "src/removed.txt"],
        "restored": list(OWN_CHANGES),
    }
    assert project.read("src/edited.txt") == "mine"
    nika.undo("last", force=True, cwd=project.root)
    assert project.read("src/edited.txt") == "draft"


def test_indirect_writes_of_a_process_are_undone(project, run_shell):
    os.link(project.root / "src/a.txt", project.root / "src/hard-link.txt")
    project.write("src/old/deep/c.txt", "c")
    project.write("src/target.txt", "target")
    (project.root / "src/link").symlink_to("target.txt")
    original_files = read_tree(project.root / "src")
    truncate = f"{sys.executable} -c 'import os; os.truncate(\"b.txt\", 1)'"
    move_in = "mkdir $TMPDIR/d; touch $TMPDIR/d/e; mv $TMPDIR/d ."
    run_shell(f"cd src; echo x >> a.txt; echo x > link; mv old new; {truncate}; {move_in}", write="./src/**")
    nika.undo("last", cwd=project.root)
    assert read_tree(project.root / "src") == original_files


def test_write_of_a_python_function_beside_a_process_is_undone(project):
    def rewrite() -> None:
        project.write("src/a.txt", "new\n")

    workflow = f"""{HEADER.replace("nika:*", "mcp:local/rewrite")}
  process: {{exec: {{shell: "rm src/b.txt"}}}}
  function: {{invoke: {{tool: "mcp:local/rewrite"}}}}
"""
    project.run(workflow, tools={"local": [rewrite]})
    assert nika.undo("last", cwd=project.root).restored == list(OWN_CHANGES)


def test_processes_with_different_permits_do_not_doubt_each_other(project):
    narrow_fence = "fence: {permits: {fs: {write: [./src/a.txt]}}}"
    project.run(f"""{HEADER}
  wide: {{exec: {{shell: "rm src/b.txt; until grep -q new src/a.txt; do sleep 0.02; done"}}}}
  narrow: {{{narrow_fence}, exec: {{shell: "while [ -e src/b.txt ]; do sleep 0.02; done; echo new > src/a.txt"}}}}
""")
    assert nika.undo("last", cwd=project.root).restored == list(OWN_CHANGES)


@needs_srt
def test_changes_of_a_process_under_srt_are_undone(project):
    project.write("nika.yaml", "sandbox: srt\n")
    project.write("go", "")
    project.run(WRITE_AND_WAIT)
    assert nika.undo("last", cwd=project.root).restored == list(OWN_CHANGES)


def test_fan_out_shares_one_snapshot(project, monkeypatch):
    monkeypatch.setattr("nika.tools.change_recorder._MIN_IDLE_TIMEOUT_NS", 10**9)
    snapshots, take_snapshot = [], log.take_snapshot
    monkeypatch.setattr(log, "take_snapshot", lambda *args: snapshots.append(args) or take_snapshot(*args))
    items = [f"src/{index}" for index in range(20)]
    verb = "exec: {command: [touch, '${{ item }}']}"
    project.run(f"{HEADER}  each: {{for_each: {{items: {items}, max_parallel: 2}}, {verb}}}")
    assert (len(snapshots), set(get_changes(project))) == (1, set(items))


def test_resume_after_an_undo_needs_a_decision(project):
    project.run(WITH_PAUSE, pause_before=["second"])
    nika.undo("last", cwd=project.root)
    with pytest.raises(nika.RefusedError, match="--from"):
        project.resume()
    project.resume(from_task="first")
    assert project.read("src/a.txt") == "old\none\ntwo\n"
    nika.undo("last", cwd=project.root)
    assert project.read("src/a.txt") == "old\n"
