"""The workflows that the how-to page spells out, run in a real repository."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from support.processes import needs_sandbox
from support.project import WORKFLOW_FILE

pytestmark = needs_sandbox
PAGE = Path(__file__).parents[2] / "docs/how-to.md"
REVIEW = {"verdict": "request-changes", "comments": ['Test "empty".', "Name it."]}


def read_recipe(name):
    return re.search(rf"^nika: {name}\n.*?(?=^```)", PAGE.read_text(), re.MULTILINE | re.DOTALL)[0]


@pytest.fixture
def repository(project):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    project.write("a.txt", "one\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "First"], ["commit", "--allow-empty", "-m", "Second"]):
        subprocess.run([*git, *arguments], cwd=project.root, check=True, capture_output=True)
    return project


def test_each_output_line_makes_one_model_call(repository, model):
    model.set_answers("Said.")
    assert repository.run(read_recipe("changelog"), model="openai/m").outputs == {"file": "./changelog.md"}
    assert sorted(request.prompt.split()[-1] for request in model.requests[:-1]) == ["First", "Second"]
    assert repository.read("changelog.md") == "Said."


def test_review_is_shown_as_text_and_recorded_only_after_a_yes(repository, model):
    model.set_answers(json.dumps(REVIEW))
    assert repository.run(read_recipe("review"), model="openai/m").outputs == {"recorded": False}
    assert not model.requests
    repository.write("a.txt", "two\n")
    command = ["-m", "nika", "run", WORKFLOW_FILE, "--model", "openai/m"]
    with pexpect.spawn(sys.executable, command, cwd=repository.root, encoding="utf-8") as terminal:
        terminal.expect(r'request-changes\s+- Test "empty"\.\s+- Name it\.\s+yes or no: ')
        terminal.sendline("")
        terminal.expect(r"Ctrl-D leaves it for later\.\s+yes or no: ")
        terminal.sendcontrol("d")
        terminal.expect(pexpect.EOF)
    assert repository.read("review.json") == ""
    assert repository.resume(answers={"approve": True}).outputs == {"recorded": True}
    assert json.loads(repository.read("review.json")) == REVIEW
