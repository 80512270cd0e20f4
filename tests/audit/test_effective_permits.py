"""`check` reports what a run gets without asking for it, and what no wildcard gives it."""

import json

import pytest
from support.auditing import (
    audit_tasks,
    bind_outputs,
    list_errors,
    list_hinted_tasks,
    make_exec,
    make_infer,
    make_invoke,
    make_template,
    write_workflow,
)
from support.project import WORKFLOW_FILE

from nika.audit.check import check_text
from nika.project.settings import load_project

SERVERS = {
    "git": {"command": "uvx", "args": ["mcp-server-git", "--repository", "x" * 700]},
    "wiki": {"url": "https://user:password@wiki.example/mcp?token=hidden"},
    "unused": {"command": "never-shown"},
}
SERVER_WORKFLOW = """
    nika: servers
    permits: {exec: [make], tools: ["mcp:git/*", "mcp:wiki/search"]}
    tasks: {build: {exec: {command: [make]}}}
"""


pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    "grants, fence, expected",
    [
        ({}, {}, True),
        ({"fs": {"write": ["./out/**"]}}, {}, True),
        ({"fs": {"read": ["./src/**"]}}, {}, False),
        ({"net": {"http": ["example.com"]}}, {}, False),
        ({}, {"fence": {"permits": {"fs": {"read": []}}}}, False),
    ],
)
def test_report_says_whether_processes_read_the_working_directory(grants, fence, expected):
    report = audit_tasks({"build": {**make_exec("make"), **fence}}, permits={"exec": ["make"], **grants})
    assert report.to_json()["reads_working_directory"] is expected


def test_summary_prints_the_implicit_read_under_permits(project):
    project.write_workflow("nika: build\npermits: {exec: [make]}\ntasks: {build: {exec: {command: [make]}}}\n")
    assert (
        "PERMITS  read the working directory (programs only); run make"
        in project.run_cli("check", WORKFLOW_FILE).stdout
    )


def test_implicit_read_is_private_data_for_the_trifecta():
    copy = {
        **bind_outputs(text="show"),
        **make_invoke("write", path="/srv/public/a", content=make_template("with.text")),
    }
    permits = {"exec": ["cat"], "tools": ["nika:write"], "fs": {"write": ["/srv/public/**"]}}
    fenced_show = {**make_exec("cat", "notes"), "fence": {"permits": {"fs": {"read": []}}}}

    assert list_errors(audit_tasks({"show": make_exec("cat", "notes"), "copy": copy}, permits=permits)) == [
        ("SEC-009", "copy")
    ]
    assert list_errors(audit_tasks({"show": fenced_show, "copy": copy}, permits=permits)) == []


def test_summary_lists_every_grant_and_secret(project):
    paths = [f"./{letter * 90}" for letter in "abcdefgh"]
    secrets = {f"key_{index}": {"source": "env", "key": f"KEY_{index}"} for index in range(8)}
    workflow = {"nika": "many", "permits": {"fs": {"read": paths}}, "secrets": secrets, "tasks": {"a": make_infer("x")}}

    output = project.run_cli("check", project.write_workflow(json.dumps(workflow))).stdout

    assert f"PERMITS  read {', '.join(paths)}\n" in output
    assert "key_7 → nowhere\n" in output


def test_derived_permits_keep_the_declared_reads_of_programs():
    permits = {"exec": ["wc"], "fs": {"read": ["./in.txt", "!./private"]}}
    assert audit_tasks({"count": make_exec("wc", "in.txt")}, permits=permits).derived_permits.read == ("./in.txt",)


def test_infer_permits_notes_the_implicit_read(project):
    project.write_workflow("nika: build\ntasks: {build: {exec: {command: [make]}}}\n")
    assert "whole working directory" in project.run_cli("check", WORKFLOW_FILE, "--infer-permits").stderr


def test_derivation_notes_program_reads_once_the_implicit_read_is_lost():
    assert "read" not in audit_tasks({"build": make_exec("make")}).underived_permits[0]
    assert (
        "read or write"
        in audit_tasks({"build": make_exec("make"), "load": make_invoke("read", path="./a")}).underived_permits[0]
    )


@pytest.mark.parametrize(
    "task, access, path",
    [
        (make_invoke("read", path="./deploy/.env.production"), "read", "./deploy/.env.production"),
        (make_invoke("grep", pattern="token", path="./.npmrc"), "read", "./.npmrc"),
        (
            make_invoke("write", path="./vendor/.git/hooks/pre-push", content="x"),
            "write",
            "./vendor/.git/hooks/pre-push",
        ),
    ],
)
def test_protected_path_needs_a_literal_grant(task, access, path):
    refused = audit_tasks({"a": task}, permits={"tools": ["nika:*"], "fs": {access: ["./**"]}})
    granted = audit_tasks({"a": task}, permits={"tools": ["nika:*"], "fs": {access: [path]}})

    assert list_errors(refused) == [("SEC-004", "a")]
    assert "no wildcard grants it" in refused.errors[0].detail
    assert refused.errors[0].fix == f'Add "{path}" to `permits.fs.{access}`.'
    assert getattr(refused.derived_permits, access) == (path,)
    assert (granted.errors, granted.hints) == ([], [])


def test_literal_grant_beside_a_wildcard_is_not_reported_unused():
    tasks = {"a": make_invoke("read", path="./.env"), "b": make_invoke("read", path="./notes")}
    assert audit_tasks(tasks, permits={"tools": ["nika:read"], "fs": {"read": ["./**", "./.env"]}}).hints == []


def test_child_needs_its_callers_literal_grant():
    grants = {"tools": ["nika:read"], "fs": {"read": ["./.netrc"]}}
    write_workflow("child.nika", {"a": make_invoke("read", path="./.netrc")}, permits=grants)
    report = audit_tasks(
        {"call": {"invoke": {"workflow": "./child.nika"}}}, permits={**grants, "fs": {"read": ["./**"]}}
    )
    assert list_errors(report) == [("COMP-002", "call")]


@pytest.mark.parametrize("grants, expected", [([], ["choose"]), (["mcp:wiki/*"], ["choose"]), (["mcp:git/log"], [])])
def test_proposed_server_without_a_permit_is_reported_and_derived(grants, expected):
    report = audit_tasks({"choose": make_infer("go", propose=["mcp:git/*"])}, permits={"tools": grants})
    assert list_hinted_tasks(report, "no-effect") == expected
    assert report.derived_permits.tools == ("mcp:git/*",)


@pytest.fixture
def privileged_project(project, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")
    project.write("nika.yaml", "nika: checkout\nsandbox: off\n")
    project.write(".mcp.json", json.dumps({"mcpServers": SERVERS}))
    project.write_workflow(SERVER_WORKFLOW)
    return project


def test_summary_shows_servers_sandbox_and_missing_trust(privileged_project):
    process = privileged_project.run_cli("check", WORKFLOW_FILE)

    assert process.returncode == 0
    assert f"git: uvx mcp-server-git --repository {'x' * 700}\n" in process.stdout
    assert "never-shown" not in process.stdout
    assert "SANDBOX  off" in process.stdout
    assert "nika trust" in process.stdout


def test_json_shows_project_usage(privileged_project):
    usage = json.loads(privileged_project.run_cli("check", WORKFLOW_FILE, "--json", "--config", ".").stdout)["project"]

    assert usage["mcp_servers"].keys() == {"git", "wiki"}
    assert usage["mcp_servers"]["wiki"] == "https://wiki.example/mcp"
    assert usage["sandbox_off"]
    assert not usage["needs_trust"]


def test_workflow_that_uses_no_privileged_setting_needs_no_trust(privileged_project):
    report = check_text("nika: a\ntasks: {a: {infer: {prompt: b}}}", load_project(str(privileged_project.root)))
    assert report.to_json()["project"] == {
        "mcp_servers": {},
        "connections": {},
        "sandbox_off": False,
        "needs_trust": False,
    }


def test_draft_written_by_a_model_learns_no_server_command(privileged_project):
    report = check_text(
        privileged_project.read(WORKFLOW_FILE), load_project(str(privileged_project.root)), allow_includes=False
    )
    assert "uvx" not in json.dumps(report.to_json())
