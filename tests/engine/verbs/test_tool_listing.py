"""An MCP server starts only if the permits could allow one of its tools."""

import json
import sys
from pathlib import Path

import pytest

SERVER = Path(__file__).parents[2] / "support" / "mcp_stdio.py"


def build_workflow(tools, permitted, fence="{}"):
    return f"""
        nika: listing
        model: openai/m
        permits: {{tools: {json.dumps(permitted)}}}
        tasks:
          work: {{fence: {fence}, agent: {{prompt: go, tools: {json.dumps(tools)}}}}}
    """


@pytest.fixture(autouse=True)
def servers(project):
    """Each server creates a file with its name as it starts."""
    script = 'touch "$0.started"; exec "$1" "$2"'
    config = {
        name: {"command": "sh", "args": ["-c", script, str(project.root / name), sys.executable, str(SERVER)]}
        for name in ("git", "mail")
    }
    project.write(".mcp.json", json.dumps({"mcpServers": config}))


def list_started_servers(project):
    return sorted(path.stem for path in project.root.glob("*.started"))


@pytest.mark.parametrize(
    "tools, permitted, expected",
    [
        (["mcp:*/*"], ["mcp:*/*", "!mcp:git/*"], ["mail"]),
        (["mcp:*/*", "!mcp:mail/*"], ["mcp:*/*"], ["git"]),
        (["mcp:git/*", "mcp:mail/*"], ["mcp:*/*"], ["git", "mail"]),
    ],
)
def test_only_permitted_servers_start(project, tools, permitted, expected):
    assert project.run(build_workflow(tools, permitted)).state == "success"
    assert list_started_servers(project) == expected


def test_task_fence_keeps_a_server_from_starting(project):
    fence = '{permits: {tools: ["mcp:*/*", "!mcp:git/*"]}}'
    assert project.run(build_workflow(["mcp:*/*"], ["mcp:*/*"], fence)).state == "success"
    assert list_started_servers(project) == ["mail"]


def test_resume_lists_a_server_that_is_newly_permitted(project, model):
    project.run(build_workflow(["mcp:*/*"], ["mcp:*/*", "!mcp:mail/*"]))
    assert "mcp_mail_add" not in model.requests[-1].tools
    project.resume(build_workflow(["mcp:*/*"], ["mcp:*/*"]))
    assert "mcp_mail_add" in model.requests[-1].tools
