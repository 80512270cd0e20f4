"""nika:diff and nika:undo inside a run, in the audit, under `nika test`, and their routes in the JSON API."""

import pytest
from support.file_trees import get_changes
from support.nika_server import server  # noqa: F401
from support.project import WORKFLOW_FILE

import nika

REVIEW = """
    nika: review
    permits: {tools: ["nika:write", "nika:prompt"], fs: {write: ["./src/**"]}}
    tasks:
      edit: {invoke: {tool: "nika:write", args: {path: src/a.txt, content: "new\\n"}}}
      change: {after: {edit: success}, invoke: {tool: "nika:diff"}}
      keep:
        with: {diff: "${{ tasks.change.output.diff }}"}
        invoke: {tool: "nika:prompt", args: {message: "${{ with.diff }}"}}
      undo:
        with: {keep: "${{ tasks.keep.output }}"}
        when: ${{ !with.keep }}
        invoke: {tool: "nika:undo"}
    outputs: {change: "${{ tasks.change.output }}", undo: "${{ tasks.undo.output }}"}
"""
DIFF = "diff --git a/src/a.txt b/src/a.txt\n--- a/src/a.txt\n+++ b/src/a.txt\n@@ -1 +1 @@\n-old\n+new\n"
OUTPUTS = {
    "change": {"diff": DIFF, "files": [{"path": "src/a.txt", "change": "modified"}]},
    "undo": {"restored": ["src/a.txt"]},
}


@pytest.fixture(autouse=True)
def source_file(project):
    project.write("src/a.txt", "old\n")


def test_undo_follows_a_no(project):
    assert project.run(REVIEW).questions[0].message == DIFF
    assert project.resume(answers={"keep": False}).outputs == OUTPUTS
    assert (project.read("src/a.txt"), get_changes(project)) == ("old\n", {})


def test_undo_fails_after_an_edit_during_the_question(project):
    project.run(REVIEW)
    project.write("src/a.txt", "mine\n")
    assert project.resume(answers={"keep": False}).error["code"] == "NIKA-CHANGES-001"
    assert project.read("src/a.txt") == "mine\n"


def test_diff_is_computed_again_after_new_work(project):
    project.run(REVIEW)
    assert "+newer\n" in project.resume(REVIEW.replace('"new', '"newer')).questions[0].message


def test_task_sees_only_what_it_may_write(project):
    workflow = REVIEW.replace("change: {after", "change: {fence: {permits: {fs: {write: []}}}, after")
    assert project.run(workflow).tasks["change"].output == {"diff": "", "files": []}


def test_wildcard_gives_an_agent_neither_tool(project, model):
    model.set_answers("Done.")
    project.run(
        "nika: a\nmodel: openai/m\npermits: {tools: ['nika:*']}\ntasks: {a: {agent: {prompt: x, tools: ['nika:*']}}}"
    )
    assert "undo" not in str(model.requests[0].body["tools"])


def test_tools_are_extensions(project):
    project.write_workflow(REVIEW)
    assert (
        nika.check(WORKFLOW_FILE, cwd=project.root).hints,
        nika.check(WORKFLOW_FILE, portable=True, cwd=project.root).valid,
    ) == ([], False)


def test_diff_is_a_private_read(project):
    project.write_workflow(
        """
        nika: send
        permits: {tools: ["nika:fetch"], net: {http: [example.com]}, fs: {write: ["./src/**"]}}
        tasks:
          change: {invoke: {tool: "nika:diff"}}
          page: {invoke: {tool: "nika:fetch", args: {url: "https://example.com/"}}}
          send:
            with: {page: "${{ tasks.page.output }}", diff: "${{ tasks.change.output.diff }}"}
            invoke: {tool: "nika:fetch", args: {url: "https://example.com/", method: POST, body: "${{ with }}"}}
    """.replace("${{ with }}", "${{ with.page }}${{ with.diff }}")
    )
    assert [error.code for error in nika.check(WORKFLOW_FILE, cwd=project.root).errors] == ["NIKA-SEC-009"]


def test_json_api(project, server):  # noqa: F811
    run = f"runs/{project.run(REVIEW).id}"
    page = server.http.get(f"{run}/changes").json()
    assert (page["total"], page["files"][0]["path"], page["files"][0]["added"]) == (1, "src/a.txt", 1)
    assert server.http.get(f"{run}/diff", params={"path": "src/a.txt"}).json() == {"diff": DIFF}
    project.write("src/a.txt", "mine\n")
    assert server.http.post(f"{run}/undo", json={}).status_code == 409
    assert server.http.post(f"{run}/undo", json={"force": True}).json()["restored"] == ["src/a.txt"]
