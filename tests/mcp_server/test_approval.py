"""Which workflows need approval, across edits and server restarts."""

import asyncio
import os
import signal

import pytest
from mcp import Client
from support.mcp_session import open_mcp_session, run_approve_command
from support.project import PRICED_SETTINGS, WORKFLOW_FILE, wait_until

import nika
from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService
from nika.mcp_server.server import McpServer
from nika.trace.store import is_live

UNAPPROVED_CODE = "NIKA-ASSISTANT-001"


def build_write_workflow(content, path="out.txt", name="save"):
    return f"""\
nika: {name}
permits: {{fs: {{write: [./{path}]}}, tools: ["nika:write"]}}
tasks:
  save: {{invoke: {{tool: "nika:write", args: {{path: ./{path}, content: "{content}"}}}}}}
"""


CALLER_WORKFLOW = (
    build_write_workflow("").partition("tasks:")[0] + "tasks:\n  call: {invoke: {workflow: child.nika.yaml}}\n"
)
INCLUDE_WORKFLOW = "nika: paid\nmodel: openai/paid\ntasks:\n  a: {infer: {prompt: {file: prompt.md}, max_tokens: 10}}\n"


def list_unapproved(assistant):
    return [row["path"] for row in assistant.call_tool("list_workflows")["workflows"] if row["needs_approval"]]


def test_approval_covers_exactly_displayed_content_and_survives_restart(project):
    with open_mcp_session(project.root) as assistant:
        assert assistant.write_workflow(WORKFLOW_FILE, build_write_workflow("one"))["authority"] == [
            "write ./out.txt",
            "call nika:write",
        ]
        assert assistant.expect_error("start_run", path=WORKFLOW_FILE).endswith(f"nika approve {WORKFLOW_FILE}")
        assert project.run_cli("approve", WORKFLOW_FILE, input="y\n").returncode == 3  # no terminal
        assert run_approve_command(project.root, WORKFLOW_FILE, reply="")[1] == 1
        output, status = run_approve_command(
            project.root,
            WORKFLOW_FILE,
            before_reply=lambda: assistant.write_workflow(WORKFLOW_FILE, build_write_workflow("two")),
        )
        assert status == 0
        assert 'content: "one"' in output
        assert "write ./out.txt" in output
        assert "COST" in output
        assert UNAPPROVED_CODE in assistant.expect_error("start_run", path=WORKFLOW_FILE)
        assistant.write_workflow("copy.nika.yaml", build_write_workflow("one"))
        assistant.write_workflow(WORKFLOW_FILE, build_write_workflow("one"))
        assert nika.runs(cwd=project.root) == []
    with open_mcp_session(project.root) as assistant:
        assert list_unapproved(assistant) == ["copy.nika.yaml"]
        assert assistant.call_tool("start_run", path=WORKFLOW_FILE)["state"] == "success"
        assert project.read("out.txt") == "one"
        project.run_cli("approve", WORKFLOW_FILE, "--revoke")
        assert UNAPPROVED_CODE in assistant.expect_error("start_run", path=WORKFLOW_FILE)


def test_change_to_any_file_by_any_means_needs_approval(project, model):
    project.write("nika.yaml", PRICED_SETTINGS)
    project.write("caller.nika.yaml", CALLER_WORKFLOW)
    project.write("child.nika.yaml", build_write_workflow("child"))
    project.write("paid.nika.yaml", INCLUDE_WORKFLOW)
    project.write("prompt.md", "first")
    project.write(
        "maker.nika.yaml",
        build_write_workflow(build_write_workflow("made").replace('"', "'").replace("\n", "\\n"), "made.nika.yaml"),
    )
    changed = ["caller.nika.yaml", "child.nika.yaml", "made.nika.yaml", "paid.nika.yaml"]
    with open_mcp_session(project.root) as assistant:
        for path in ("caller", "paid", "maker"):
            assert assistant.call_tool("start_run", path=f"{path}.nika.yaml")["state"] == "success"
        assistant.write_workflow("child.nika.yaml", build_write_workflow("changed"))
        project.write("prompt.md", "second")
        assert list_unapproved(assistant) == changed
    project.write("later.nika.yaml", build_write_workflow("a person's, while no server was up"))
    project.write("child.nika.yaml", build_write_workflow("changed") + "# touched up by a person\n")
    with open_mcp_session(project.root) as assistant:
        assert list_unapproved(assistant) == changed
        output, _ = run_approve_command(project.root, "paid.nika.yaml")
        assert "include the file prompt.md" in output
        assert "call the model openai/paid" in output
        assert "at most $" in output
        assistant.call_tool("start_run", path="paid.nika.yaml")
        project.write("prompt.md", "third")
        assert UNAPPROVED_CODE in assistant.expect_error("start_run", path="paid.nika.yaml")
    assert [request.prompt for request in model.requests] == ["first", "second"]


@pytest.mark.parametrize(("signal_number", "state"), [(signal.SIGKILL, "interrupted"), (signal.SIGTERM, "cancelled")])
def test_signal_loses_neither_change_marks_nor_runs(project, model, signal_number, state):
    project.write_workflow("nika: sleep\ntasks:\n  a: {invoke: {tool: 'nika:wait', args: {duration: 10m}}}")
    with open_mcp_session(project.root) as assistant:
        run = assistant.call_tool("start_run", path=WORKFLOW_FILE, wait_seconds=0)["run"]
        project.write("new.nika.yaml", build_write_workflow("new"))
        os.kill(int(project.read("../pid")), signal_number)
        wait_until(lambda: not is_live(str(project.trace)))
    with open_mcp_session(project.root) as assistant:
        assert list_unapproved(assistant) == ["new.nika.yaml"]
        assert assistant.call_tool("read_run", run=run)["state"] == state
        assert assistant.call_tool("resume_run", run=run, wait_seconds=0)["state"] == "running"
    assert nika.read("last", cwd=project.root).reason == "the server shut down"


def test_drafts_with_privileges_need_approval_and_server_budget_applies(project, model):
    project.write("nika.yaml", PRICED_SETTINGS + "  ollama/billed: {input: 1, output: 1}\n")
    infer = "tasks:\n  a: {infer: {prompt: hi, max_tokens: 100}}\n"
    project.write_workflow(f"nika: paid\nmodel: openai/paid\n{infer}")
    project.write("secret.nika.yaml", f"nika: s\nmodel: mock/echo\nsecrets: {{k: {{source: env, key: K}}}}\n{infer}")
    drafts = {
        f"model: mock/echo\n{infer}": False,
        f"model: ollama/small\n{infer}": False,
        f"model: ollama/billed\n{infer}": True,
        f"model: ollama/large:cloud\n{infer}": True,
        f"model: openai/not-in-the-catalog\n{infer}": True,
        "inputs: {m: {type: string, default: mock/echo}}\nmodel: ${{ inputs.m }}\n" + infer: True,
        f"model: mock/echo\nsecrets: {{k: {{source: file, path: .env}}}}\n{infer}": True,
        f"tasks:\n  a: {{invoke: {{workflow: {WORKFLOW_FILE}}}}}": True,
        "tasks:\n  a: {invoke: {workflow: secret.nika.yaml}}": True,
        "tasks:\n  a: {invoke: {tool: 'nika:gate', args: {input: x, question: y, model: openai/paid}}}": True,
        "workflow: derived\ntasks:\n  - {id: a, invoke: {tool: 'nika:read', args: {path: notes.txt}}}": True,
    }
    with open_mcp_session(project.root, "--max-cost-usd", "0.01", mode="legacy") as assistant:
        for body, expected in drafts.items():
            audit = assistant.write_workflow(
                "draft.nika.yaml", f"nika: {'v1' if 'derived' in body else 'draft'}\n{body}"
            )
            assert (audit["errors"], audit["needs_approval"]) == ([], expected), body
            assert assistant.call_unchecked("start_run", path="draft.nika.yaml").is_error == expected, body
        assert "0.01" in assistant.call_unchecked("start_run", path=WORKFLOW_FILE).content[0].text
        assert assistant.notifications[0].method == "notifications/tools/list_changed"
    assert [request.model for request in model.requests] == ["small"]


def test_resume_of_changed_workflow_needs_approval(project):
    question_yaml = build_write_workflow("x").replace("tasks:\n  save: {", "tasks:\n  save: {after: {ok: success}, ")
    question_yaml += "  ok: {invoke: {tool: 'nika:prompt', args: {message: Name, mode: input, risk: low}}}\n"
    project.write_workflow(question_yaml)
    with open_mcp_session(project.root) as assistant:
        run = assistant.call_tool("start_run", path=WORKFLOW_FILE)["run"]
        assistant.write_workflow(WORKFLOW_FILE, question_yaml.replace("out.txt", "other.txt"))
        assert UNAPPROVED_CODE in assistant.expect_error("resume_run", run=run)
        assert UNAPPROVED_CODE in assistant.expect_error("answer_question", run=run, task="ok", answer="x")
        run_approve_command(project.root, WORKFLOW_FILE)
        assert assistant.call_tool("answer_question", run=run, task="ok", answer="x")["state"] == "success"
    assert project.read("other.txt") == "x"


@pytest.mark.parametrize(
    "replacement",
    [
        build_write_workflow("swapped"),
        "nika: reader\nmodel: mock/echo\ntasks:\n  a: {infer: {prompt: {file: notes.txt}}}",
    ],
)
def test_change_between_review_and_start_runs_and_reveals_nothing(project, replacement):
    project.write_workflow(build_write_workflow("reviewed"))
    project.write("notes.txt", "${{ inputs.private }}")

    class ReplacingService(WorkflowService):
        async def submit_run(self, *args, **options):
            project.write_workflow(replacement)
            return await super().submit_run(*args, **options)

    async def start_run():
        server = McpServer(ReplacingService(ProjectDirectory(project.root)))
        async with Client(server.sdk_server) as client:
            result = await client.call_tool("start_run", {"path": WORKFLOW_FILE})
        await server.aclose()
        return result

    result = asyncio.run(start_run())
    assert result.is_error
    assert result.content[0].text.startswith("NIKA-ASSISTANT-00")
    assert "private" not in result.content[0].text
    assert project.read("out.txt") == ""


@pytest.mark.parametrize("rewritten", [WORKFLOW_FILE, "child.nika.yaml"])
def test_answer_does_not_approve_rewritten_workflow(project, rewritten):
    question_yaml = CALLER_WORKFLOW.replace("call: {", "call: {after: {ok: success}, ")
    question_yaml += "  ok: {invoke: {tool: 'nika:prompt', args: {message: Name, mode: input, risk: high}}}\n"
    project.write("child.nika.yaml", build_write_workflow("as it was"))
    project.run(question_yaml)
    with open_mcp_session(project.root) as assistant:
        assistant.write_workflow(rewritten, project.read(rewritten).replace("as it was", "new") + "# changed\n")
    with pytest.raises(nika.RefusedError, match=f"an assistant rewrote `{rewritten}`"):
        project.resume(answers={"ok": "x"})
    assert project.read("out.txt") == ""
    run_approve_command(project.root, WORKFLOW_FILE)
    assert project.resume(answers={"ok": "x"}).state == "success"


def test_draft_cannot_skip_task_of_workflow_it_replaced(project):
    question_yaml = "  ok: {invoke: {tool: 'nika:prompt', args: {message: Name, mode: input, risk: low}}}\n"
    project.write_workflow(
        "nika: w\ntasks:\n  review: {invoke: {tool: 'nika:assert', args: {condition: false}}}\n" + question_yaml
    )
    original = project.read(WORKFLOW_FILE)
    skip_supervisor = "fence: {supervisors: {s: {owns: [review], may: [skip], rules: [{watch: failures, do: skip}]}}}\n"
    with open_mcp_session(project.root) as assistant:
        assistant.write_workflow(WORKFLOW_FILE, original + skip_supervisor)
        run = assistant.call_tool("start_run", path=WORKFLOW_FILE)
        assert run["tasks"]["review"].startswith("skipped")
        assistant.write_workflow(WORKFLOW_FILE, original)
        assert "skipped or in doubt" in assistant.expect_error("answer_question", run=run["run"], task="ok", answer="x")


def test_second_server_distrusts_changes_made_under_first(project):
    project.write_workflow(build_write_workflow("one"))
    with open_mcp_session(project.root):
        project.write_workflow(build_write_workflow("two"))
        with open_mcp_session(project.root) as second_session:
            assert list_unapproved(second_session) == [WORKFLOW_FILE]
