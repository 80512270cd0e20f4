"""Effects against permits, and the permits that are derived from effects."""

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

pytestmark = pytest.mark.usefixtures("working_directory")


def test_derived_permits_are_minimal_and_valid():
    tasks = {
        "load": make_invoke("read", path=make_template("inputs.source")),
        "odd": make_invoke("read", path="./app/[id].txt"),
        "list": make_invoke("glob", pattern="./notes/*.md"),
        "find": make_invoke("grep", pattern="x", path="./src"),
        "each": {
            "for_each": {"items": ["a", "b"]},
            **make_invoke("write", path=f"./out/{make_template('item')}.md", content=""),
        },
        "late": {
            **bind_outputs(n="load"),
            **make_invoke("write", path=f"./logs/{make_template('with.n')}.txt", content=""),
        },
        "shape": make_invoke("jq", input=1, expression="."),
        "log": make_exec("git", "log"),
    }
    inputs = {"source": {"type": "string", "default": "./in.csv"}}
    block = audit_tasks(tasks, inputs=inputs).derived_permits.to_mapping()
    assert block == {
        "fs": {
            "read": ["./app/[[]id].txt", "./in.csv", "./notes/*.md", "./src/**"],
            "write": ["./logs/*.txt", "./out/a.md", "./out/b.md"],
        },
        "exec": ["git"],
        "tools": ["nika:glob", "nika:grep", "nika:read", "nika:write"],
    }
    assert audit_tasks(tasks, inputs=inputs, permits=block).valid


@pytest.mark.parametrize(
    "task, hosts",
    [
        (make_invoke("fetch", url=f"https://api.example/{make_template('inputs.x')}"), ("api.example",)),
        (make_invoke("fetch", url=f"https://api.example{make_template('inputs.x')}"), ()),
        (make_invoke("fetch", url="http://localhost:8000/"), ()),
        (make_invoke("read", path=f"./{make_template('inputs.x')}"), ()),
        (make_invoke("read", path=f"/{make_template('inputs.x')}"), ()),
        (make_exec(make_template("inputs.x")), ()),
    ],
)
def test_underivable_permit_is_listed_and_not_granted(task, hosts):
    report = audit_tasks({"a": task}, inputs={"x": {"type": "string", "required": True}})
    assert (report.derived_permits.hosts, report.derived_permits.read, report.derived_permits.exec) == (
        hosts,
        (),
        False,
    )
    assert bool(report.underived_permits) is not bool(hosts)


def test_list_form_runs_with_derived_permits():
    tasks = [
        {"id": "a", **make_invoke("read", path="./a.txt")},
        {"id": "b", "agent": {"prompt": "x", "tools": ["nika:write"]}},
    ]
    report = audit_tasks(tasks, nika="v1", workflow="sample")
    assert report.valid
    assert report.workflow.permits.to_mapping() == {"fs": {"read": ["./a.txt"]}, "tools": ["nika:read", "nika:write"]}
    assert "`fs.write` for `b`" in next(hint.detail for hint in report.hints if hint.rule == "no-permits")


PERMITS = {
    "fs": {"read": ["./data/**"], "write": ["./**"]},
    "net": {"http": ["api.example"]},
    "exec": ["git", "rm"],
    "tools": ["nika:read", "nika:write", "nika:edit", "nika:fetch", "mcp:git/*"],
}
INPUTS = {"up": {"type": "string", "default": "data/../../x"}, "flag": {"type": "string", "default": "--exec=x"}}
TAINT_LIFT = {"lift": [{"law": "taint", "from": "inputs.flag", "because": "reviewed"}]}
CODE_LIFT = {"lift": [{"law": "data-as-code", "because": "archived"}]}


@pytest.mark.parametrize(
    "task, code",
    [
        (make_invoke("read", path="./data/a"), None),
        (make_invoke("read", path="./other"), "SEC-004"),
        (make_invoke("edit", path="./other", find="a", replace="b"), "SEC-004"),
        (make_invoke("read", path=make_template("inputs.up")), "AUTH-008"),
        ({"with": {"p": make_template("inputs.up")}, **make_invoke("read", path=make_template("with.p"))}, "AUTH-008"),
        (make_invoke("write", path="./nika.yaml", content=""), "SEC-004"),
        (make_invoke("write", path="./a/../.nika/x", content=""), "SEC-004"),
        (make_invoke("fetch", url="https://other.example/"), "SEC-004"),
        (make_invoke("fetch", url="http://10.0.0.1/"), "SEC-005"),
        (make_invoke("fetch", url="https://api.example/a.sh"), "SEC-008"),
        ({**CODE_LIFT, **make_invoke("fetch", url="https://api.example/a.sh")}, None),
        ({**CODE_LIFT, **make_invoke("fetch", url="https://api.example/a.csv")}, "AUTH-011"),
        (make_exec("make"), "SEC-004"),
        ({"exec": {"shell": "git log"}}, "SEC-004"),
        (make_exec("rm", "-rf", "/"), "SEC-001"),
        (make_exec("git", make_template("inputs.flag")), "AUTH-008"),
        ({**TAINT_LIFT, **make_exec("git", make_template("inputs.flag"))}, None),
        ({**TAINT_LIFT, **make_exec("git", "log")}, "AUTH-011"),
        ({"agent": {"prompt": "x", "tools": ["mcp:git/*", "nika:done"]}}, None),
        ({"agent": {"prompt": "x", "tools": ["mcp:db/*"]}}, "SEC-004"),
        ({"agent": {"prompt": "x", "commands": {"test": ["pytest"]}}}, "SEC-004"),
        ({"invoke": {"request": make_template("inputs.up"), "allow": ["nika:glob"]}}, "SEC-004"),
        (make_infer("x", vision=[{"source": "file", "path": "./photo.png"}]), "SEC-004"),
        ({"fence": {"permits": {"fs": {"read": ["./data/a/**"]}}}, **make_invoke("read", path="./data/b")}, "SEC-004"),
        ({"fence": {"permits": {"fs": {"read": ["./data/a/**"]}}}, **make_invoke("write", path="b", content="")}, None),
        ({"fence": {"permits": {"exec": ["make"]}}, **make_infer("x")}, "SEC-004"),
    ],
)
def test_each_effect_is_checked_against_permits(task, code):
    actual_errors = list_errors(audit_tasks({"a": task}, permits=PERMITS, inputs=INPUTS))
    assert [error for error in actual_errors if error[0] != "SEC-009"] == ([(code, "a")] if code else [])


@pytest.mark.parametrize(
    "permits, code",
    [
        ({"exec": [make_template("inputs.up")]}, "AUTH-007"),
        ({"env": ["LD_PRELOAD"]}, "AUTH-009"),
        ({"net": {"http": ["*.example"]}}, "AUTH-010"),
        ({"net": {"http": ["https://api.example"]}}, "AUTH-012"),
        ({"net": {"http": ["localhost:8000"]}}, "AUTH-012"),
        ({"fs": {"read": ["!./private/**"]}}, "AUTH-012"),
        ({"net": {"http": ["192.168.0.1"]}}, "SEC-005"),
        ({"net": {"http": ["*", "localhost", "[::1]"]}}, None),
    ],
)
def test_ineffective_grant_is_rejected(permits, code):
    assert list_errors(audit_tasks({"a": make_infer("x")}, permits=permits, inputs=INPUTS)) == (
        [(code, None)] if code else []
    )


def test_child_gets_intersection_of_permits():
    child_permits = {"tools": ["nika:read"], "fs": {"read": ["./data/**"]}}
    child_inputs = {"source": {"type": "string", "default": "./data/b/x"}}
    write_workflow(
        "child.yaml",
        {"a": make_invoke("read", path=make_template("inputs.source"))},
        permits=child_permits,
        inputs=child_inputs,
    )
    caller_permits = {"tools": ["nika:*"], "fs": {"read": ["./data/a/**", "./more/**"]}}
    report = audit_tasks(
        {"call": {"invoke": {"workflow": "./child.yaml", "args": {"source": "./data/a/x"}}}}, permits=caller_permits
    )
    effective_permits = report.workflow.tasks["call"].verb.workflow.permits
    assert report.valid
    assert effective_permits.to_mapping() == {"fs": {"read": ["./data/a/**"]}, "tools": ["nika:read"]}
    call = {"call": {"invoke": {"workflow": "./child.yaml"}}}
    assert list_errors(audit_tasks(call, permits=caller_permits)) == [("COMP-002", "call")]
    write_workflow("child.yaml", {"a": make_invoke("read", path="./data/a/x")})
    report = audit_tasks(call, permits=caller_permits)
    assert list_errors(report) == [("COMP-002", "call"), ("AUTH-006", "a")]
    assert report.errors[1].file.endswith("child.yaml")


def test_run_time_target_without_any_grant_gets_a_hint():
    report = audit_tasks(
        {"a": make_invoke("read", path=make_template("inputs.x"))},
        inputs={"x": {"type": "string"}},
        permits={"tools": ["nika:read"]},
    )
    assert report.valid
    assert list_hinted_tasks(report, "nothing-granted") == ["a"]
