# ruff: noqa: F401, F811 (imported fixtures)
"""The `connections` and the `ceiling` of nika.yaml."""

import json

import pytest
from support.auditing import (
    audit_tasks,
    bind_outputs,
    list_errors,
    make_exec,
    make_invoke,
    make_template,
    write_workflow,
)
from support.model_server import build_tool_call
from support.project import PRICED_SETTINGS
from support.web_server import other_site, site

from nika.errors import UsageError
from nika.project.settings import load_project
from nika.tools.mcp.config import load_server

TOKEN = "tok-4f9a1c77e2b04d58"
PERMITS = {"tools": ["nika:fetch", "mcp:**"], "net": {"http": ["127.0.0.1"]}}
FILE_CREDENTIAL = {"source": "file", "path": "keys/api.txt"}


@pytest.fixture
def declare(project, site, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("API_TOKEN", TOKEN)

    def write_settings(**keys):
        connection = {
            "base_url": f"{site.url}/v1",
            "credential": {"source": "env", "key": "API_TOKEN"},
            "http": {"header": "Authorization", "scheme": "Bearer"},
            "headers": {"X-Org": "ours"},
        }
        project.write("nika.yaml", json.dumps({"connections": {"api": connection | keys}}))

    write_settings()
    return write_settings


def make_request(path="/me", **args):
    return make_invoke("fetch", connection="api", path=path, **args)


def run_task(project, task, value="", **keys):
    inputs = {"value": {"type": "string", "required": True}}
    write_workflow("flow.nika.yaml", {"get": task}, permits=PERMITS, inputs=inputs, **keys)
    return project.run(inputs={"value": value}).tasks["get"]


@pytest.mark.parametrize("keys", [{}, {"credential": FILE_CREDENTIAL}])
def test_request_carries_the_credential_and_its_echo_is_masked(project, site, declare, keys):
    declare(**keys)
    project.write("keys/api.txt", f"{TOKEN}\r\n")
    site.add_page("/v1/me", json.dumps({"token": TOKEN}), "application/json", X_Echo=TOKEN)
    task = run_task(
        project, make_request(mode="jq", jq=".token | ascii_upcase", response={"accept": [200], "headers": True})
    )
    assert task.status == "success"
    assert (site.requests[0].headers["authorization"], site.requests[0].headers["x-org"]) == (f"Bearer {TOKEN}", "ours")
    assert TOKEN.encode() not in project.read_stored_bytes().lower()


def test_echo_fails_the_task_if_the_connection_says_so(project, site, declare):
    declare(on_echo="fail")
    site.add_page("/v1/me", f"your token is {TOKEN}", "text/plain")
    assert run_task(project, make_request()).error["code"] == "NIKA-SEC-019"


def test_value_in_path_is_one_segment(project, site, declare):
    run_task(project, make_request(f"/users/{make_template('inputs.value')}/profile"), "../admin?all=1#")
    assert site.paths == ["/v1/users/..%2Fadmin%3Fall%3D1%23/profile"]


def test_dot_segment_value_is_refused_before_the_request(project, site, declare):
    task = run_task(project, make_request(f"/users/{make_template('inputs.value')}/profile"), "..")
    assert (task.error["code"], site.paths) == ("NIKA-SEC-017", [])


def test_redirect_to_another_origin_is_not_followed(project, site, other_site, declare):
    site.add_page("/v1/me", status=302, Location="/v2/me")
    site.add_page("/v2/me", status=302, Location=other_site.add_page("/"))
    assert run_task(project, make_request()).error["code"] == "NIKA-SEC-017"
    assert (site.paths, other_site.paths) == (["/v1/me", "/v2/me"], [])


def test_missing_credential_names_its_variable(project, declare, monkeypatch):
    monkeypatch.delenv("API_TOKEN")
    assert "API_TOKEN" in run_task(project, make_request()).error["message"]


def test_agent_cannot_use_a_connection(project, site, model, declare):
    model.set_answers(build_tool_call("nika:fetch", connection="api", path="/me"), "done")
    run_task(project, {"agent": {"model": "openai/m", "prompt": "Look", "tools": ["nika:fetch"]}})
    assert (len(model.requests) > 0, site.paths) == (True, [])


@pytest.mark.parametrize(
    "task, keys, code",
    [
        (make_invoke("fetch", connection="other", path="/"), {}, "BUILTIN-FETCH-002"),
        (make_request("me"), {}, "BUILTIN-FETCH-002"),
        (make_request(url="http://127.0.0.1/"), {}, "BUILTIN-FETCH-002"),
        (make_request("/a/%2E./../v10"), {}, "SEC-017"),
        (make_request(headers={"X_Forwarded_For": "a"}), {}, "SEC-018"),
        (make_request(headers={"x-org": "theirs"}), {}, "SEC-018"),
        (make_request(), {"permits": {**PERMITS, "net": {"http": ["*"]}}}, "AUTH-012"),
        (make_invoke("uuid"), {"permits": {"env": ["API_TOKEN"]}}, "AUTH-012"),
        (make_invoke("uuid"), {"permits": {"fs": {"read": ["/proc/**"]}}}, "AUTH-012"),
        (make_invoke("uuid"), {"secrets": {"key": {"source": "env", "key": "API_TOKEN"}}}, "AUTH-012"),
    ],
)
def test_misuse_is_refused_by_check(declare, task, keys, code):
    assert code in dict(list_errors(audit_tasks({"a": task}, **{"permits": PERMITS, **keys})))


@pytest.mark.parametrize(
    "permits, is_valid",
    [
        ({"fs": {"read": ["./**"]}}, False),
        ({"fs": {"read": ["./src/**"], "write": ["./KEYS/*"]}}, False),
        ({}, False),
        ({"fs": {"read": ["./src/**"]}}, True),
    ],
)
def test_permits_may_not_cover_a_credential_file(declare, permits, is_valid):
    declare(credential=FILE_CREDENTIAL)
    report = audit_tasks({"a": make_exec("make")}, permits={"exec": ["make"], **permits})
    assert [code for code, _ in list_errors(report)] == ["AUTH-012"] * (not is_valid)


def test_child_cannot_use_a_connection(declare):
    write_workflow("child.nika", {"get": make_request()}, permits=PERMITS)
    assert list_errors(audit_tasks({"a": {"invoke": {"workflow": "child.nika"}}}, permits=PERMITS)) == [
        ("AUTH-012", "get")
    ]


@pytest.mark.parametrize("reads_private", [True, False])
def test_response_is_private_data(declare, reads_private):
    declare(reads_private=reads_private)
    post = {**bind_outputs(x="get"), **make_request(method="POST", body=make_template("with.x"))}
    assert (
        list_errors(audit_tasks({"get": make_request(), "post": post}, permits=PERMITS))
        == [("SEC-009", "post")] * reads_private
    )


def test_mcp_server_gets_the_credential_of_its_connection(project, site, declare):
    declare(mcp={"header": "X-Key"})
    project.write(".mcp.json", json.dumps({"mcpServers": {"crm": {"url": f"{site.url}/mcp", "connection": "api"}}}))
    assert load_server("crm", load_project(), lambda secret: None).headers == {"x-org": "ours", "x-key": TOKEN}
    report = audit_tasks({"a": make_invoke("mcp:crm/find")}, permits=PERMITS)
    assert report.project.connections == {"api": f"env API_TOKEN → {site.url}/v1"}


@pytest.mark.parametrize(
    "keys",
    [
        {"base_url": "http://api.example.com"},
        {"base_url": "https://203.0.113.7"},
        {"base_url": "https://user@api.example.com"},
        {"base_url": "https://api.example.com/?key=1"},
        {"credential": {"source": "file", "path": "../key"}},
        {"credential": {"source": "env", "path": "key"}},
        {"headers": {"authorization": "a"}},
        {"headers": {"Host": "a"}},
        {"headers": {"X-Org": make_template("inputs.a")}},
    ],
)
def test_invalid_connection_is_refused_with_its_line(declare, keys):
    declare(**keys)
    with pytest.raises(UsageError, match=r"nika\.yaml, line 1"):
        load_project()


@pytest.mark.parametrize("options, request_count", [({}, 0), ({"max_cost_usd": 5}, 1)])
def test_ceiling_is_the_default_cost_budget(project, model, options, request_count):
    project.write("nika.yaml", f"{PRICED_SETTINGS}ceiling: 0.001\n")
    project.run("{nika: paid, model: openai/paid, tasks: {a: {infer: {prompt: Hello, max_tokens: 100}}}}", **options)
    assert len(model.requests) == request_count
