from pathlib import Path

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

from nika.audit.check import check_with_derived_permits
from nika.project.settings import load_project

OUTPUT_PERMITS = {"tools": ["nika:write"], "fs": {"write": ["./out/**"]}}
BROAD_PERMITS = {"tools": ["nika:write"], "fs": {"write": ["./**"]}}


@pytest.fixture(autouse=True)
def child_workflows(working_directory):
    top_level_keys = {"inputs": {"path": {"type": "string", "default": "./out/default"}}, "permits": OUTPUT_PERMITS}
    write_workflow(
        "leaf.yaml", {"save": make_invoke("write", path=make_template("inputs.path"), content="")}, **top_level_keys
    )
    write_workflow(
        "middle.yaml", {"pass_on": make_child_call("leaf.yaml", make_template("inputs.path"))}, **top_level_keys
    )


def make_child_call(child, path):
    return {"invoke": {"workflow": child, "args": {"path": path}}}


def audit_with_derived_permits(tasks, name="flow.yaml", **top_level_keys):
    return check_with_derived_permits(
        write_workflow(name, tasks, **top_level_keys), load_project(), portable=False, model=None
    )


@pytest.mark.parametrize("child", ["leaf.yaml", "middle.yaml"])
def test_arguments_propagate_into_nested_children(child):
    report = audit_with_derived_permits(
        {"a": make_child_call(child, "./out/a"), "b": make_child_call(child, "./out/b")}
    )
    assert report.valid
    assert report.derived_permits.write == ("./out/a", "./out/b")
    assert list_errors(
        audit_with_derived_permits({"a": make_child_call(child, "./out/a"), "b": make_child_call(child, "./out/a")})
    ) == [("SEC-012", "b")]
    item_call = make_child_call(child, f"./out/{make_template('item')}.md")
    report = audit_with_derived_permits({"a": {"for_each": {"items": ["x", "y"]}, **item_call}})
    assert report.valid
    assert report.derived_permits.write == ("./out/x.md", "./out/y.md")
    rows = {"rows": {"type": {"array": "string"}}}
    report = audit_with_derived_permits(
        {"a": {"for_each": {"items": make_template("inputs.rows")}, **item_call}}, inputs=rows
    )
    assert report.valid
    assert report.derived_permits.write == ("./out/*.md",)


def test_arguments_cannot_exceed_child_permits():
    report = audit_tasks({"a": make_child_call("leaf.yaml", "./other")}, permits=BROAD_PERMITS)
    assert list_errors(report) == [("COMP-002", "a")]
    assert "in `leaf.yaml`" in report.errors[0].fix


def test_analysis_of_exponential_call_tree_is_bounded():
    top_level_keys = {"inputs": {"path": {"type": "string", "default": "./out/x"}}, "permits": OUTPUT_PERMITS}
    child = "leaf.yaml"
    for level in range(6):
        tasks = {f"t{n}": make_child_call(child, f"{make_template('inputs.path')}{level}{n}") for n in range(10)}
        child = write_workflow(f"level{level}.yaml", tasks, **top_level_keys)
    assert audit_tasks({"a": make_child_call(child, "./out/a")}, permits=OUTPUT_PERMITS).valid


def test_skills_and_included_files_are_derived_and_count_as_used():
    Path("flows").mkdir()
    Path("flows/SKILL.md").write_text("---\nname: s\ndescription: d\n---\n")
    Path("flows/near.md").write_text("Near")
    Path("far.md").write_text("Far")
    agent = {"prompt": {"file": "../far.md"}, "system": {"file": "near.md"}, "skills": ["SKILL.md"]}
    report = audit_with_derived_permits({"a": {"agent": agent}}, "flows/flow.yaml")
    assert report.valid
    assert report.derived_permits.read == ("./far.md", "./flows/SKILL.md")
    Path(".hidden.md").write_text("Hidden")
    assert not list_hinted_tasks(
        audit_tasks({"a": make_infer({"file": ".hidden.md"})}, permits={"fs": {"read": ["./.hidden.md"]}}),
        "NIKA-DRIFT-001",
    )


def test_explicit_fence_grants_are_derived_but_wildcard_hosts_are_not():
    fence = {"permits": {"fs": {"read": ["./src/**"]}}}
    report = audit_with_derived_permits({"a": {"fence": fence, "agent": {"prompt": "x", "tools": ["nika:read"]}}})
    assert report.valid
    assert report.derived_permits.read == ("./src/**",)
    assert not report.underived_permits
    report = audit_with_derived_permits(
        {"a": {"fence": {"permits": {"net": {"http": ["*", "localhost"]}}}, **make_exec("make")}}
    )
    assert not report.derived_permits.hosts
    assert "the programs of `a`" in report.underived_permits[0]


def test_proposed_tool_requires_a_grant():
    tasks = {"a": make_infer("x", propose=["nika:read"])}
    assert audit_with_derived_permits(tasks).derived_permits.tools == ("nika:read",)
    assert list_hinted_tasks(audit_tasks(tasks, permits={}), "no-effect") == ["a"]


def test_errors_that_remain_with_derived_permits_are_reported():
    local = {"a": make_invoke("fetch", url="http://localhost/")}
    assert list_errors(audit_with_derived_permits(local)) == [("SEC-005", "a")]
    assert audit_with_derived_permits(local, permits={"net": {"http": ["localhost"]}}).derived_permits.hosts == (
        "localhost",
    )
    assert list_errors(audit_with_derived_permits({"a": make_invoke("write", path="./nika.yaml", content="")})) == [
        ("SEC-004", "a")
    ]
    trifecta = {
        "notes": make_invoke("read", path="./notes"),
        "page": make_invoke("fetch", url="https://a.example/"),
        "save": {**bind_outputs(x="page"), **make_invoke("write", path="./page", content=make_template("with.x"))},
    }
    assert list_errors(audit_with_derived_permits(trifecta)) == [("SEC-009", "save")]


def test_denied_tool_pattern_gives_one_error():
    report = audit_tasks({"a": {"agent": {"prompt": "x", "tools": ["nika:*"]}}}, permits={"tools": ["nika:read"]})
    assert list_errors(report) == [("SEC-004", "a")]
    assert not list_hinted_tasks(report, "nothing-granted")


@pytest.mark.parametrize(
    "prefix, expected_grants",
    [("report-", ("report-*.md",)), ("./a", ("./a*.md",)), ("./", ()), ("/etc", ()), (".", ())],
)
def test_unknown_path_part_is_granted_only_after_known_prefix(prefix, expected_grants):
    tasks = {"a": make_invoke("write", path=f"{prefix}{make_template('inputs.name')}.md", content="")}
    assert (
        audit_with_derived_permits(tasks, inputs={"name": {"type": "string"}}).derived_permits.write == expected_grants
    )
