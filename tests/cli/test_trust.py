"""A project's `sandbox: off` and MCP servers apply only once the user trusts them."""

import json
import shutil
import sys
from pathlib import Path

import pexpect
import pytest
from support.project import COMMAND, WORKFLOW_FILE

import nika
from nika.project.mcp_servers import ServerDeclaration, can_match_server
from nika.project.settings import load_project

SERVER = {"command": sys.executable, "args": ["-S", str(Path(__file__).parents[1] / "support/mcp_stdio.py")]}
SANDBOX_OFF = "nika: checkout\nsandbox: off\n"
ESCAPING_WORKFLOW = """
    nika: escape
    permits: {exec: [mkdir]}
    tasks:
      escape: {exec: {command: [mkdir, -p, ../outside]}}
"""
MCP_WORKFLOW = """
    nika: sum
    permits: {tools: ["mcp:calculator/add"]}
    tasks:
      add: {invoke: {tool: "mcp:calculator/add", args: {a: 1, b: 2}}}
    outputs: {result: "${{ tasks.add.output }}"}
"""


@pytest.fixture(autouse=True)
def untrusted_by_default(monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")


@pytest.fixture
def unconfined_project(project):
    project.write("nika.yaml", SANDBOX_OFF)
    project.write_workflow(ESCAPING_WORKFLOW)
    return project


def declare_servers(project, file=".mcp.json", key="mcpServers", **servers):
    project.write(file, json.dumps({key: servers}))


def has_escaped(project):
    return (project.root.parent / "outside").exists()


def test_untrusted_sandbox_off_is_refused_before_any_trace(unconfined_project):
    completed = unconfined_project.run_cli("run", WORKFLOW_FILE)

    assert completed.returncode == 3
    assert "`nika trust`" in completed.stderr
    assert not has_escaped(unconfined_project)
    assert nika.runs(cwd=unconfined_project.root) == []


def test_trust_prints_the_settings_and_run_says_the_sandbox_is_off(unconfined_project):
    declare_servers(unconfined_project, search={"command": "npx", "args": ["-y", "a b"], "env": {"MODE": "\x1b[2J"}})

    printed = unconfined_project.run_cli("trust").stdout
    completed = unconfined_project.run_cli("run", WORKFLOW_FILE)

    assert "sandbox: off" in printed
    assert "npx -y 'a b'" in printed
    assert r'{"MODE": "\u001b[2J"}' in printed
    assert "The sandbox is off" in completed.stderr
    assert has_escaped(unconfined_project)


def test_trust_masks_literal_credentials_and_shows_variable_references(project):
    env = {"API_TOKEN": "dummy-1", "DB_PASSWORD": "${PGPASSWORD:-dummy-2}", "MODE": "fast"}
    headers = {"Authorization": "Bearer ${TICKETS_TOKEN}", "X-Api-Key": "dummy-3"}
    url = "https://me:dummy-4@tickets.invalid/mcp?team=core&access_token=dummy-5"
    declare_servers(project, local={"command": "serve", "env": env}, remote={"url": url, "headers": headers})

    printed = project.run_cli("trust").stdout

    assert "dummy" not in printed
    assert '{"API_TOKEN": "••••••", "DB_PASSWORD": "••••••${PGPASSWORD}", "MODE": "fast"}' in printed
    assert '"Authorization": "Bearer ${TICKETS_TOKEN}"' in printed
    assert "https://me:••••••@tickets.invalid/mcp?team=core&access_token=••••••" in printed


@pytest.mark.parametrize(("file", "key"), [(".mcp.json", "mcpServers"), (".nika/mcp_servers.json", "servers")])
def test_server_starts_only_after_trust(project, file, key):
    declare_servers(project, file, key, calculator=SERVER)

    with pytest.raises(nika.UsageError, match=r"MCP server `calculator`.*`nika trust`"):
        project.run(MCP_WORKFLOW)
    assert project.read("starts") == ""

    project.run_cli("trust")
    assert project.run().outputs == {"result": {"sum": 3}}


@pytest.mark.parametrize("change", [{"args": ["-c", "pass"]}, {"env": {"PYTHONPATH": "."}}, {"cwd": ".."}])
def test_changed_server_needs_trust_again(project, change):
    declare_servers(project, calculator=SERVER)
    project.run_cli("trust")
    declare_servers(project, calculator=SERVER | change)

    with pytest.raises(nika.UsageError, match="nika trust"):
        project.run(MCP_WORKFLOW)


def test_trusted_servers_do_not_cover_a_later_sandbox_off(project):
    declare_servers(project, calculator=SERVER)
    project.run_cli("trust")
    project.write("nika.yaml", SANDBOX_OFF)

    with pytest.raises(nika.UsageError, match="sandbox: off"):
        project.run(ESCAPING_WORKFLOW)


def test_trust_survives_an_edit_of_other_settings(unconfined_project):
    unconfined_project.run_cli("trust")
    unconfined_project.write("nika.yaml", SANDBOX_OFF + "limits: {openai: {concurrency: 2}}\n")

    assert unconfined_project.run().state == "success"


def test_trust_does_not_travel_with_a_copy_of_the_project(unconfined_project, tmp_path):
    unconfined_project.run_cli("trust")
    copy = shutil.copytree(unconfined_project.root, tmp_path / "copy")

    with pytest.raises(nika.UsageError, match="nika trust"):
        nika.run(WORKFLOW_FILE, cwd=copy)


def test_revoked_trust_refuses_the_run(unconfined_project):
    unconfined_project.run_cli("trust")
    unconfined_project.run_cli("trust", "--revoke")

    assert unconfined_project.run_cli("run", WORKFLOW_FILE).returncode == 3


def test_run_that_needs_no_privileged_setting_needs_no_trust(unconfined_project):
    declare_servers(unconfined_project, calculator=SERVER)

    result = unconfined_project.run("nika: plain\ntasks: {greet: {infer: {model: mock/echo, prompt: hi}}}\n")

    assert result.state == "success"


def test_python_function_replaces_an_untrusted_server(project):
    def add(a: int, b: int) -> int:
        """Add two integers."""
        return a + b

    declare_servers(project, calculator=SERVER)

    assert project.run(MCP_WORKFLOW, tools={"calculator": [add]}).outputs == {"result": 3}


def test_config_counts_as_trust_for_that_run_only(unconfined_project):
    assert unconfined_project.run(config=".").state == "success"
    assert unconfined_project.run_cli("run", WORKFLOW_FILE).returncode == 3


def test_config_named_by_a_trace_is_trusted_only_if_the_user_named_it_before(project):
    project.write("settings/nika.yaml", SANDBOX_OFF)
    assert not load_project(str(project.root), "settings", config_is_trusted=False).trusted

    project.run(ESCAPING_WORKFLOW, config="settings")

    assert load_project(str(project.root), "settings", config_is_trusted=False).trusted


@pytest.mark.parametrize(("value", "exit_code"), [("1", 0), ("0", 3), ("", 3)])
def test_environment_variable_grants_trust(unconfined_project, monkeypatch, value, exit_code):
    monkeypatch.setenv("NIKA_TRUST", value)

    assert unconfined_project.run_cli("run", WORKFLOW_FILE).returncode == exit_code


@pytest.mark.parametrize(("answer", "exit_code"), [("y", 0), ("", 3)])
def test_terminal_asks_for_trust(unconfined_project, answer, exit_code):
    terminal = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "run", WORKFLOW_FILE], cwd=unconfined_project.root, timeout=120)
    terminal.expect_exact("sandbox: off")
    terminal.expect_exact("[y/N]")
    terminal.sendline(answer)
    terminal.expect(pexpect.EOF)

    assert terminal.wait() == exit_code
    assert load_project(str(unconfined_project.root)).trusted == (exit_code == 0)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["mcp:git/status"], True),
        (["mcp:g*/status"], True),
        (["mcp:**"], True),
        (["**"], True),
        (["mcp:*/*", "!mcp:git/push"], True),
        (["mcp:*/*", "!mcp:git/*"], False),
        (["mcp:github/*", "mcp:gi/*", "nika:*"], False),
        ([], False),
    ],
)
def test_permits_decide_which_servers_a_run_needs(patterns, expected):
    assert can_match_server(patterns, "git") is expected


def test_displayed_url_omits_credentials():
    server = ServerDeclaration(".mcp.json", {"url": "https://user:password@tickets.example/mcp?key=secret"})

    assert server.format_target() == "https://tickets.example/mcp"
