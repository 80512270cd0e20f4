"""`nika new`, and each template as its user would first run it."""

import json
import os

import pytest
from support.model_server import build_tool_call
from support.project import WORKFLOW_FILE, get_task_statuses

import nika
from nika.starters import EXAMPLES, TEMPLATES, copy_starter, load_starter

PORTABLE = ("agent-loop", "chain", "hello")


def list_files(project):
    return sorted(str(path.relative_to(project.root)) for path in project.root.rglob("*"))


@pytest.mark.parametrize("name", dict.fromkeys(TEMPLATES + EXAMPLES))
def test_starter_has_no_error_and_no_hint(project, name):
    for path in copy_starter(load_starter(name), project.root / WORKFLOW_FILE):
        if path.name.endswith(".nika"):
            report = nika.check(path.name, cwd=project.root, portable=name in PORTABLE)
            assert (report.errors, report.hints) == ([], [])


def test_every_packaged_directory_is_listed():
    package = os.path.dirname(nika.__file__)
    assert {*os.listdir(f"{package}/templates"), *os.listdir(f"{package}/examples")} == {*TEMPLATES, *EXAMPLES}


def test_without_a_template_it_lists_them(project):
    listing, usage_error = project.run_cli("new"), project.run_cli("new", "mine.nika")
    assert (listing.returncode, usage_error.returncode, list_files(project)) == (0, 3, [])
    assert all(name in listing.stdout for name in TEMPLATES)
    assert all(name in usage_error.stderr for name in TEMPLATES)
    assert "Did you mean `fan-out`?" in project.run_cli("new", "--from", "fanout").stderr


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("weekly-report.nika", "weekly-report"),
        ("Résumé_Screen v2.nika", "resume-screen-v2"),
        ("01-first.yml", "first"),
        ("null.yaml", "chain"),
        ("日報.nika", "chain"),
    ],
)
def test_workflow_is_named_after_its_file(project, file, name):
    copy_starter(load_starter("chain"), project.root / file)
    assert nika.check(file, cwd=project.root).workflow.name == name


def test_target_directory_receives_all_files(project):
    result = project.run_cli("new", "my tickets/", "--from", "triage")
    assert result.stdout.endswith("  cd 'my tickets'\n  nika check triage.nika\n  nika run triage.nika\n")
    assert sorted(os.listdir(project.root / "my tickets")) == ["examples.csv", "messages.csv", "triage.nika"]


def test_existing_file_prevents_all_writes(project):
    project.write("messages.csv", "mine")
    result = project.run_cli("new", "--from", "triage")
    assert result.returncode == 3
    assert "overwrite messages.csv" in result.stderr
    assert (list_files(project), project.read("messages.csv")) == (["messages.csv"], "mine")


def test_dangling_link_is_not_written_through(project):
    (project.root / "chain.nika").symlink_to("elsewhere")
    assert project.run_cli("new", "--from", "chain").returncode == 3
    assert list_files(project) == ["chain.nika"]


def test_partial_failure_removes_written_files(project):
    project.write("notes", "a file, where the example has a directory")
    result = project.run_cli("new", "--from", "watchdog")
    assert (result.returncode, list_files(project)) == (3, ["notes"])


def test_workflow_cannot_take_a_companions_name(project):
    result = project.run_cli("new", "changes.txt", "--from", "approval")
    assert (result.returncode, list_files(project)) == (3, [])


def test_agent_loop(project, model):
    project.write("docs/about.md", "It sorts post.")
    answer = {"found": True, "answer": "Sorting post.", "sources": ["docs/about.md"]}
    model.set_answers(build_tool_call("nika:read", path="docs/about.md"), build_tool_call("nika:done", result=answer))
    assert project.run(load_starter("agent-loop").workflow_text, model="openai/m").outputs == answer
    assert model.requests[1].tool_results == ["It sorts post."]


def test_chain(project, model):
    model.set_answers(json.dumps({"title": "Drills", "points": ["Practise"]}), "Restore one a month.")
    assert project.run(load_starter("chain").workflow_text, model="openai/m").state == "success"
    assert project.read("out/note.md") == "# Drills\n\nRestore one a month.\n"


def test_fan_out(project, model):
    def build_reply(request):
        mood = "unhappy" if "export" in request.prompt else "pleased"
        return json.dumps({"mood": mood, "topic": "t"}) if "mood and the topic" in request.prompt else "Fix export."

    model.script = build_reply
    outputs = project.run(load_starter("fan-out").workflow_text, model="ollama/m").outputs
    assert [each["mood"] for each in outputs["judged"]] == ["pleased", "unhappy", "pleased"]
    assert outputs["digest"] == "Fix export."


@pytest.mark.parametrize(("answer", "published"), [(True, "Down on Saturday.\n"), (False, "")])
def test_human_gated(project, model, answer, published):
    model.set_answers("Down on Saturday.")
    paused = project.run(load_starter("human-gated").workflow_text, model="openai/m")
    assert (paused.state, project.read("out/announcement.md")) == ("paused", "")
    result = project.resume(answers={"approve": answer})
    assert (result.state, get_task_statuses(result)["draft"], project.read("out/announcement.md")) == (
        "success",
        "cached",
        published,
    )


@pytest.mark.parametrize("name", ["agent-loop", "chain", "fan-out"])
def test_unedited_template_runs_in_empty_directory(project, name):
    assert project.run(load_starter(name).workflow_text).state == "success"
