"""`nika try`, and each example."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import build_tool_call
from support.processes import needs_sandbox
from support.project import WORKFLOW_FILE, Project, get_task_statuses

import nika
from nika.starters import EXAMPLES, copy_starter, load_starter


@pytest.fixture(autouse=True)
def temp_directory(tmp_path, monkeypatch):
    directory = tmp_path / "temporary files"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return directory


def test_without_a_name_it_lists_the_examples(project):
    listed = project.run_cli("try").stdout
    assert all(f"  {name} " in listed for name in EXAMPLES)


def test_example_runs_in_a_temporary_directory(project, model, temp_directory):
    result = project.run_cli("try", "hello", "--var", "name=Ada")
    assert json.loads(result.stdout) == {"greeting": "mock(echo) · Say hello to Ada, in one line."}
    (directory,) = temp_directory.iterdir()
    assert f"cd '{directory}'" in result.stderr
    assert (directory / "hello.nika").exists()
    assert (list(project.root.iterdir()), model.requests) == ([], [])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["helo"], "Did you mean `hello`?"),
        (["chain"], "nika new --from chain"),
        (["hello", "--var", "nam=x"], "`name`"),
    ],
)
def test_usage_error_leaves_no_files(project, temp_directory, arguments, advice):
    result = project.run_cli("try", *arguments)
    assert (result.returncode, list(temp_directory.iterdir())) == (3, [])
    assert advice in result.stderr


def test_printed_command_continues_the_approval(project, temp_directory):
    paused = project.run_cli("try", "approval")
    assert paused.returncode == 4
    command = re.search("Continue: (.*)", paused.stderr)[1].replace("true|false", "true")
    result = subprocess.run(command, shell=True, cwd=project.root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (notes,) = temp_directory.glob("*/out/release-notes.md")
    assert "Export a report as CSV" in notes.read_text()
    assert list(project.root.iterdir()) == []


@pytest.mark.parametrize("changed", [False, True])
def test_approval_is_answered_in_another_checkout(project, model, tmp_path, changed):
    copy_starter(load_starter("approval"), project.root / WORKFLOW_FILE)
    model.set_answers("The night's notes.", "Other notes.")
    assert project.run(model="openai/m").state == "paused"
    archive = shutil.make_archive(tmp_path / "state", "zip", project.root, ".nika")  # as CI systems keep artifacts
    shutil.rmtree(project.root)

    morning = Project(tmp_path / "another checkout")
    copy_starter(load_starter("approval"), morning.root / WORKFLOW_FILE)
    shutil.unpack_archive(archive, morning.root)
    if changed:
        morning.write("changes.txt", "- Something else")
    assert [run.questions[0].task for run in nika.inbox(cwd=morning.root)] == ["approve"]
    result = morning.resume(answers={"approve": True}, by="release manager")
    expected = ("paused", "", 2) if changed else ("success", "The night's notes.", 1)
    assert (result.state, morning.read("out/release-notes.md"), len(model.requests)) == expected


def test_watchdog_acts_with_no_server(project, model):
    result = project.run_cli("try", "watchdog")
    assert result.returncode == 0
    assert "supervisor `watchdog`: skip research" in result.stderr
    outputs = json.loads(result.stdout)
    assert (outputs["answer"], len(outputs["leads"]), model.requests) == (None, 2, [])


def test_watchdog_does_not_interrupt_a_working_agent(project, model):
    copy_starter(load_starter("watchdog"), project.root / WORKFLOW_FILE)
    model.set_answers(build_tool_call("nika:read", path="notes/incident.md"), "The disk was full.")
    result = project.run(model="openai/m")
    assert (result.outputs["answer"], get_task_statuses(result)["search_instead"]) == (
        "The disk was full.",
        "cancelled",
    )
    assert project.read_frames("supervisor_directive") == []


@needs_sandbox
def test_fix_until_green_runs_on_its_sample_with_no_model(project, model, temp_directory):
    paused = project.run_cli("try", "fix-until-green")
    assert (paused.returncode, model.requests) == (4, [])
    assert "No real model runs here" in paused.stderr
    assert "+    return cents - cents * percent // 100" in paused.stderr
    command = re.search("Continue: (.*)", paused.stderr)[1].replace("true|false", "false")
    subprocess.run(command, shell=True, cwd=project.root, capture_output=True, check=True)
    (source,) = temp_directory.glob("*/src/prices.py")
    assert source.read_text().endswith("return cents - percent\n")
