"""`keep_on_failure` of `nika:write`."""

import pytest
from support.auditing import audit_tasks, list_error_codes, make_invoke, make_template

PERMITS = {"tools": ["nika:write", "nika:remove_file"], "fs": {"write": ["./out/**"]}}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_report(keep_on_failure):
    return make_invoke("write", path="out/report", content="", keep_on_failure=keep_on_failure)


@pytest.mark.parametrize(("value", "expected"), [(True, []), (make_template("true"), ["BUILTIN-001"])])
def test_mark_must_be_a_literal(value, expected):
    assert list_error_codes(audit_tasks({"report": make_report(value)}, permits=PERMITS)) == expected


def test_marked_file_has_no_other_writer():
    removal = {"after": {"report": "success"}, **make_invoke("remove_file", path="out/./report")}
    report = audit_tasks({"report": make_report(True), "removal": removal}, permits=PERMITS)
    assert list_error_codes(report) == ["BUILTIN-001"]
