"""Rules that the specification gained after the first releases: errors, or hints unless `--portable` is given."""

from pathlib import Path

import pytest
from support.auditing import (
    audit_tasks,
    bind_outputs,
    list_error_codes,
    list_hinted_tasks,
    make_exec,
    make_infer,
    make_invoke,
    make_template,
    write_workflow,
)

UUID = make_invoke("uuid")
OPTIONS = {"bug": "something is broken"}
FETCH_PERMITS = {"tools": ["nika:fetch"], "net": {"http": ["example.com"]}}
POST = make_invoke("fetch", url="https://example.com/", method="POST")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("brief.md").write_text("Summarize.")
    Path("schema.json").write_text("{}")
    Path("long.md").write_text("a" * 65_537)
    Path("link.md").symlink_to("brief.md")


def make_recovery(value, task=UUID):
    return {**task, "on_error": {"recover": value}}


@pytest.mark.parametrize(
    ("task", "keys", "code"),
    [
        (make_infer("Hello ${ const.name }"), {"const": {"name": "Ada"}}, "VAR-005"),
        (make_recovery("${error.code}"), {}, "VAR-005"),
        (make_infer("Hello", temperature=make_template("1")), {}, "PARSE-019"),
        ({"agent": {"prompt": "Work", "max_turns": 1001}}, {}, "PARSE-019"),
        ({**UUID, "for_each": {"items": [1, 2], "max_items": 1}}, {}, "PARSE-019"),
        ({**UUID, "for_each": {"items": [1, 2]}, "when": make_template("item > 1")}, {}, "VAR-001"),
        (make_infer({"file": "brief.md"}), {}, "AUTH-006"),
        (make_infer({"file": "brief.md"}), {"permits": {}}, "SEC-004"),
        (make_infer({"file": "long.md"}), {"permits": {"fs": {"read": ["*.md"]}}}, "FILE-003"),
        (make_infer({"file": "link.md"}), {"permits": {"fs": {"read": ["*.md"]}}}, "FILE-001"),
        ({**POST, "retry": {"max_attempts": 2}}, {"permits": FETCH_PERMITS}, "SEC-016"),
        (
            {**POST, "retry": {"max_attempts": 2, "on_codes": ["NIKA-BUILTIN-FETCH-001"]}},
            {"permits": FETCH_PERMITS},
            "SEC-016",
        ),
    ],
)
def test_file_of_an_earlier_release_gets_a_hint_unless_portable(task, keys, code):
    report = audit_tasks({"a": task}, **keys)
    assert report.valid
    assert list_hinted_tasks(report, "not-portable") == ["a"]
    assert list_error_codes(audit_tasks({"a": task}, portable=True, **keys)) == [code]


@pytest.mark.parametrize(
    "task",
    [
        make_infer("${HOME} costs $5, ${error.message} ${items.a} " + make_template("'${ const.name }'")),
        make_infer({"file": "./brief.md"}),
        make_infer("Sort", classify={"options": OPTIONS}),
        make_recovery({"code": make_template("error.code"), "any": make_template("error.details.a.b")}),
        make_recovery(None, {**UUID, "returns": "integer"}),
        make_invoke("log", message=make_template("run.scheduled_for"), data=make_template("run.missed.count")),
        {**UUID, "for_each": {"items": [1], "max_items": 1, "min_interval": "1s", "deadline": "1m"}},
    ],
)
def test_portable_accepts(task):
    assert audit_tasks({"a": task}, portable=True, permits={"fs": {"read": ["brief.md"]}}).errors == []


@pytest.mark.parametrize(
    ("task", "code"),
    [
        (make_invoke("log", message=make_template("error.code")), "VAR-001"),
        (make_invoke("log", message=make_template("run.started")), "VAR-001"),
        (make_recovery(make_template("error.code.first")), "VAR-001"),
        (make_recovery(make_template("error[run.scheduled_for]")), "VAR-001"),
        (make_recovery("many", {**UUID, "returns": "integer"}), "TYPE-101"),
        (make_recovery({"choice": "bug"}, make_infer("Sort", classify={"options": OPTIONS})), "TYPE-101"),
        (make_infer("Sort", classify={"options": OPTIONS, "none": False}), "PARSE-019"),
        (make_infer("Sort", classify={"options": OPTIONS, "min_confidence": 0}), "PARSE-019"),
        (make_infer("Sort", classify={"options": OPTIONS}, model="decision/tev1", temperature=0), "INFER-008"),
        (make_infer("Write", model="decision/tev1"), "INFER-008"),
        (make_infer("Extract", schema={"file": "brief.md"}), "TYPE-007"),
        (make_infer("Extract", schema={"file": "schema.json", "type": "object"}), "PARSE-005"),
        (make_infer({"file": "missing.md"}), "FILE-002"),
        ({"exec": {"command": ["true"], "ok_exit": [1, 1]}}, "PARSE-019"),
        ({"agent": {"prompt": "Draw", "access": {"protocol": "api"}, "images": {}}}, "INFER-006"),
    ],
)
def test_rule_is_always_an_error(task, code):
    assert list_error_codes(audit_tasks({"a": task}, permits={**FETCH_PERMITS, "exec": True}))[0] == code


@pytest.mark.parametrize(
    ("path", "expected_codes"),
    [("items[0].error.code", []), ("items.item", ["VAR-003"]), ("items[0].error.status", ["VAR-003"])],
)
def test_paths_into_rows_are_checked(path, expected_codes):
    tasks = {"a": {**UUID, "for_each": {"items": [1]}}}
    assert list_error_codes(audit_tasks(tasks, outputs={"x": make_template(f"tasks.a.{path}")})) == expected_codes


def test_classification_declares_its_output():
    reader = {**bind_outputs(kind="a"), **make_invoke("log", message=make_template("with.kind.probabilities.bugs"))}
    tasks = {"a": make_infer("Sort", classify={"options": OPTIONS}), "b": reader}
    assert list_error_codes(audit_tasks(tasks)) == ["VAR-003"]


@pytest.mark.parametrize("argv", [["sh", "-c", "true"], ["python3", "-u", "-c", "1"], ["env", "true"]])
def test_only_portable_blocks_inline_code(argv):
    tasks = {"a": make_exec(*argv)}
    assert audit_tasks(tasks, permits={"exec": True}).valid
    assert list_error_codes(audit_tasks(tasks, portable=True, permits={"exec": True})) == ["SEC-001"]


@pytest.mark.parametrize(("path", "expected_codes"), [("../brief.md", []), ("../.hidden.md", ["SEC-004"])])
def test_child_includes_a_visible_project_file_that_it_grants(path, expected_codes):
    Path("flows").mkdir()
    Path(".hidden.md").write_text("private")
    write_workflow("flows/child.nika", {"a": make_infer({"file": path})}, permits={"fs": {"read": [path]}})
    report = audit_tasks({"call": {"invoke": {"workflow": "flows/child.nika"}}}, permits={"fs": {"read": ["./**"]}})
    assert list_error_codes(report) == expected_codes
