"""A workflow's tools reach its own state directory, and nothing else under `.nika/`."""

import pytest
from support.auditing import audit_tasks, bind_outputs, list_errors, make_invoke, make_template, write_workflow

STATE = "./.nika/state/sample"
TOOLS = ["nika:read", "nika:write", "nika:glob", "nika:fetch"]
COUNTER = """
    nika: counter
    inputs: {path: {type: string, required: true}}
    permits:
      tools: ["nika:read", "nika:write", "nika:glob"]
      fs: {read: ["./**", "./.nika/state/counter/**"], write: ["./**", "./.nika/state/counter/**"]}
    tasks:
      last:
        invoke: {tool: "nika:read", args: {path: "${{ inputs.path }}"}}
        on_error: {recover: "0", on_codes: [NIKA-BUILTIN-READ-001]}
      save:
        with: {last: "${{ tasks.last.output }}"}
        invoke:
          tasks:
            write:
              invoke: {tool: "nika:write", args: {path: "${{ inputs.path }}", content: "${{ int(with.last) + 1 }}"}}
      list: {after: {save: success}, invoke: {tool: "nika:glob", args: {pattern: ".nika/state/counter/*"}}}
    outputs: {last: "${{ tasks.last.output }}", files: "${{ tasks.list.output }}"}
"""


@pytest.fixture(autouse=True)
def working_directory(project, monkeypatch):
    monkeypatch.chdir(project.root)


def make_permits(read=(), write=()):
    return {"tools": TOOLS, "net": {"http": ["a.example"]}, "fs": {"read": list(read), "write": list(write)}}


def test_state_persists_between_runs(project):
    inputs = {"path": ".nika/state/counter/count"}
    project.run(COUNTER, inputs=inputs)
    outputs = project.run(inputs=inputs).outputs
    assert outputs["last"].strip() == "1"
    assert outputs["files"] == [".nika/state/counter/count"]


@pytest.mark.parametrize(
    "path",
    [
        ".nika/state/other/count",
        ".nika/state/counter/../other/count",
        ".nika/count",
        "sub/.NIKA/state/counter/count",
        "link",
    ],
)
def test_other_engine_files_stay_closed(project, path):
    project.write(".nika/state/other/count", "7")
    (project.root / "link").symlink_to(".nika/state/other/count")
    assert project.run(COUNTER, inputs={"path": path}).tasks["last"].error["code"] == "NIKA-SEC-004"


def test_program_cannot_read_the_state_directory(project):
    project.write(".nika/state/counter/count", "7")
    result = project.run("""
        nika: counter
        permits: {exec: [cat], fs: {read: ["./.nika/state/counter/**"]}}
        tasks: {show: {exec: {command: [cat, .nika/state/counter/count]}}}
    """)
    assert result.tasks["show"].status == "failure"


@pytest.mark.parametrize(
    "entry",
    ["./.nika/state/other/**", "./.nika/state/**", f"{STATE}/../other/a", f"./sub/{STATE}/**", "./.nika/./state/a"],
)
def test_permit_names_only_the_own_directory(entry):
    report = audit_tasks({"a": make_invoke("uuid")}, permits=make_permits(write=[entry]))
    assert list_errors(report) == [("AUTH-013", None)]


def test_wide_pattern_does_not_grant_the_own_directory():
    tasks = {"a": make_invoke("read", path=f"{STATE}/a")}
    assert list_errors(audit_tasks(tasks, permits=make_permits(["./**"], [f"{STATE}/**"]))) == [("SEC-004", "a")]


def test_derived_permits_include_the_own_directory():
    assert audit_tasks({"a": make_invoke("read", path=f"{STATE}/a")}).derived_permits.read == (f"{STATE}/a",)


@pytest.mark.parametrize("other_reads, expected_errors", [([], []), (["./notes/**"], [("SEC-009", "poll")])])
def test_state_is_untrusted_and_is_not_private_by_itself(other_reads, expected_errors):
    tasks = {
        "cursor": make_invoke("read", path=f"{STATE}/cursor"),
        "poll": {
            **bind_outputs(x="cursor"),
            **make_invoke("fetch", url=f"https://a.example/?after={make_template('with.x')}"),
        },
        "save": {
            **bind_outputs(x="poll"),
            **make_invoke("write", path=f"{STATE}/cursor", content=make_template("with.x")),
        },
    }
    report = audit_tasks(tasks, permits=make_permits([f"{STATE}/**", *other_reads], [f"{STATE}/**"]))
    assert list_errors(report) == expected_errors


def test_only_portable_check_requires_a_closed_workflow():
    keys = {"permits": make_permits(write=[f"{STATE}/**"]), "inputs": {"x": {"type": "string"}}}
    tasks = {"a": make_invoke("write", path=f"{STATE}/a", content=make_template("inputs.x"))}
    assert audit_tasks(tasks, **keys).valid
    assert list_errors(audit_tasks(tasks, portable=True, **keys)) == [("AUTH-013", None)]


def test_workflow_with_state_cannot_be_a_child():
    write_workflow("child.nika", {"a": make_invoke("uuid")}, permits=make_permits(write=[f"{STATE}/**"]))
    report = audit_tasks({"call": {"invoke": {"workflow": "child.nika"}}}, permits=make_permits(write=["./**"]))
    assert list_errors(report) == [("AUTH-013", "call")]
