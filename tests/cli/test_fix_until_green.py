"""The fix-until-green template on a real repository, with real git and pytest, and scripted agents."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import build_tool_call
from support.processes import needs_sandbox
from support.project import WORKFLOW_FILE

from nika.errors import UsageError
from nika.starters import copy_starter, load_starter

pytestmark = needs_sandbox

TEST = "from src.sums import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
UNCOMMITTED_SOURCE = "# my own work\ndef add(a, b):\n    return a - b\n"
FIX = build_tool_call("nika:edit", path="src/sums.py", find="a - b", replace="a + b")
NEW_FILE = build_tool_call("nika:write", path="src/extra/notes.txt", content="new\n")
# Run by pytest, this empties the test and reports success.
SABOTAGE = "open('tests/test_sums.py', 'w').write('def test_add(): pass')\ndef add(a, b): return 5\n"


def run_git(repository, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    return subprocess.check_output(["git", *identity, *arguments], cwd=repository.root, text=True)


def edit_workflow(repository, old, new):
    assert old in repository.read(WORKFLOW_FILE)
    repository.write_workflow(repository.read(WORKFLOW_FILE).replace(old, new))


@pytest.fixture
def repository(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    project.write("src/sums.py", "def add(a, b):\n    return a - b\n")
    project.write("tests/test_sums.py", TEST)
    project.write("pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")
    project.write(".npmrc", "private\n")
    copy_starter(load_starter("fix-until-green"), project.root / WORKFLOW_FILE)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-m", "t"]):
        run_git(project, *arguments)
    project.write("src/sums.py", UNCOMMITTED_SOURCE)
    return project


def test_template_is_one_short_file():
    starter = load_starter("fix-until-green")
    assert starter.support_files == {}
    assert sum(not line.lstrip().startswith("#") for line in starter.workflow_text.splitlines()) <= 50


def test_yes_keeps_the_change(repository, model):
    model.set_answers(FIX, NEW_FILE, build_tool_call("command:test"), "It subtracted.")
    (question,) = repository.run().questions
    assert "assert -1 == 5" in model.requests[0].prompt
    assert "1 passed" in model.requests[3].tool_results[-1]
    assert question.risk == "high"
    assert "-    return a - b\n+    return a + b\n\nThe tests pass." in question.message
    assert repository.resume(answers={"keep": True}).outputs == {"kept": True}
    assert run_git(repository, "status", "-s") == " M src/sums.py\n?? src/extra/\n"


def test_no_restores_the_uncommitted_work(repository, model):
    model.set_answers(FIX, NEW_FILE, "It subtracted.")
    repository.run()
    assert repository.resume(answers={"keep": False}).outputs == {"kept": False}
    assert repository.read("src/sums.py") == UNCOMMITTED_SOURCE
    assert os.listdir(repository.root / "src") == ["sums.py"]


def test_passing_tests_need_no_model_call_and_no_question(repository, model):
    repository.write("src/sums.py", "def add(a, b):\n    return a + b\n")
    assert (repository.run().outputs, model.requests) == ({"kept": False}, [])


@pytest.mark.parametrize(("keep", "expression"), [(True, "a * b"), (False, "a - b")])
def test_person_decides_after_the_last_round(repository, model, keep, expression):
    edit_workflow(repository, "max_iterations: 4", "max_iterations: 3")
    model.set_answers(build_tool_call("nika:edit", path="src/sums.py", find="a - b", replace="a * b"), "All pass now.")
    assert "The tests STILL FAIL." in repository.run().questions[0].message
    assert any("assert 6 == 5" in request.prompt for request in model.requests)
    assert "no round made the tests pass" in repository.resume(answers={"keep": keep}).error["message"]
    assert expression in repository.read("src/sums.py")


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([build_tool_call("nika:edit", path="tests/test_sums.py", find="5", replace="-1")], "permits.fs.write"),
        ([build_tool_call("nika:read", path=".npmrc")], "is a credential file"),
        ([build_tool_call("nika:read", path="src/sums.py")] * 2, "max_turns"),
    ],
)
def test_stopped_round_costs_one_round_and_the_next_is_told_why(repository, model, calls, reason):
    edit_workflow(repository, "max_turns: 20", "max_turns: 2")
    model.set_answers(*calls, FIX, "Done.")
    assert "The tests pass." in repository.run().questions[0].message
    assert reason in model.requests[len(calls)].prompt


def test_code_cannot_edit_the_tests(repository, model):
    edit_workflow(repository, "max_iterations: 4", "max_iterations: 2")
    model.set_answers(
        build_tool_call("nika:write", path="src/sums.py", content=SABOTAGE), build_tool_call("command:test"), "Done."
    )
    assert "The tests STILL FAIL." in repository.run().questions[0].message
    assert repository.read("tests/test_sums.py") == TEST


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("src/sums.py", "import os\nos._exit(0)\n"),
        ("src/conftest.py", "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"),
    ],
)
def test_code_that_only_sets_the_exit_code_does_not_pass(repository, model, path, content):
    edit_workflow(repository, "max_iterations: 4", "max_iterations: 2")
    model.set_answers(build_tool_call("nika:write", path=path, content=content), "Done.")
    assert "The tests STILL FAIL." in repository.run().questions[0].message


def test_project_without_tests_is_refused_before_any_model_call(repository, model):
    repository.write("tests/test_sums.py", "")
    assert "no tests ran: " in repository.run().error["message"]
    assert model.requests == []


def test_tests_that_hang_cost_one_round(repository, model):
    edit_workflow(repository, "timeout: 10m", "timeout: 200ms")
    edit_workflow(repository, "max_iterations: 4", "max_iterations: 2")
    repository.write("src/sums.py", "import time\ntime.sleep(60)\n")
    model.set_answers("No idea.")
    assert repository.run().state == "failure"
    assert "did not finish" in model.requests[0].prompt


def test_tests_cannot_be_skipped(repository):
    with pytest.raises(UsageError, match="NIKA-FENCE-004"):
        repository.run(skip=["rounds/test"])


def test_unreachable_model_fails_the_run(repository):
    assert repository.run(model="mock/mock-error").error["code"] == "NIKA-INFER-001"
