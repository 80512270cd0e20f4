"""Stale approvals and project trust, as an assistant meets them."""

import json

from support.mcp_session import open_mcp_session
from support.project import WORKFLOW_FILE
from support.scenarios import PROCESS_WORKFLOW, pause_for_review, trust_project


def test_assistant_cannot_apply_answer_after_reviewed_file_changed(project):
    run_id = pause_for_review(project, risk="low")
    project.write("docs/<b>notice.txt", "edited")
    with open_mcp_session(project.root) as assistant:
        for _ in range(2):  # having been told of the change does not count as accepting it
            run = assistant.call_tool("answer_question", run=run_id, task="approve", answer=True)
            run_id = run["run"]
            assert [(wait["reason"], wait["files"]) for wait in run["waits"]] == [("stale", ["docs/<b>notice.txt"])]
            assert not run["questions"][0]["you_may_answer"]
    assert project.read("out/published") == ""
    assert project.resume(answers={"approve": True}, accept_changes=True).state == "success"
    assert project.read("out/published") == "edited"


def test_starting_server_does_not_trust_project(project, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")
    project.write("nika.yaml", "sandbox: off\n")
    project.write_workflow(PROCESS_WORKFLOW)
    with open_mcp_session(project.root) as assistant:
        assert "nika trust" in assistant.expect_error("start_run", path=WORKFLOW_FILE)
        trust_project(project)
        assert assistant.call_tool("start_run", path=WORKFLOW_FILE)["state"] == "success"


def test_check_names_permitted_servers_without_their_commands(project, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")
    project.write(".mcp.json", json.dumps({"mcpServers": {"notes": {"command": "notes-server", "args": ["--key=k9"]}}}))
    project.write_workflow(
        'nika: notes\npermits: {tools: ["mcp:notes/list"]}\ntasks: {list: {invoke: {tool: "mcp:notes/list"}}}'
    )
    with open_mcp_session(project.root) as assistant:
        audit = assistant.call_tool("check_workflow", path=WORKFLOW_FILE)
    assert audit["project"]["mcp_servers"] == ["notes"]
    assert audit["project"]["needs_trust"]
    assert "k9" not in json.dumps(audit)
