"""The packaged triage example."""

import csv
import shutil

import pytest
from support.builtins import Builtins
from support.decisions import TRIAGE

from nika import api


@pytest.fixture
def project_directory(tmp_path):
    return shutil.copytree(TRIAGE, tmp_path / "triage")


def run_triage(project_directory, **inputs):
    result = api.run("workflow.nika", cwd=project_directory, inputs=inputs)
    assert result.state == "success", result.error
    texts = ((project_directory / result.outputs[key]).read_text("utf-8-sig") for key in ("routed", "for_a_person"))
    return [{next(iter(row.values())): row for row in csv.DictReader(text.splitlines())} for text in texts]


def test_example_passes_check_without_hints(project_directory):
    report = api.check("workflow.nika", cwd=project_directory)
    assert report.valid
    assert not report.hints


def test_each_message_is_routed_or_left_for_review(project_directory):
    routed, manual = run_triage(project_directory)
    assert sorted([*routed, *manual]) == [str(number) for number in range(101, 125)]
    teams = [routed[number]["triage_team"] for number in ("101", "102", "103", "104", "106")]
    assert teams == ["finance", "engineering", "support", "product", "archive"]
    reasons = [manual[number]["triage_reason"] for number in ("108", "111", "120")]
    assert reasons == ["uncertain", "rule: legal", "uncertain"]


def test_messages_are_counted_by_team_and_rules_keep_theirs_from_the_model(project_directory):
    (project_directory / "messages.csv").write_text("text\nMy lawyer will call\nUndeliverable\nA lawsuit follows\n")
    result = api.run("workflow.nika", cwd=project_directory)
    assert result.outputs["messages"] == {"person": 2, "archive": 1}
    assert result.tasks["classify"].output == []


def test_existing_column_is_not_overwritten(project_directory):
    (project_directory / "messages.csv").write_text("id,text,triage_reason\n1,My lawyer will call,refund\n")
    assert "rename or remove yours" in api.run("workflow.nika", cwd=project_directory).error["message"]


def test_empty_input_gives_empty_output(project_directory):
    (project_directory / "messages.csv").write_text("id,text\n")
    assert api.run("workflow.nika", cwd=project_directory).outputs["messages"] == {}


def test_spreadsheet_csv_is_accepted(project_directory):
    (project_directory / "messages.csv").write_text("\ufeffID;Text\r\n1; \r\n\r\n2;=HYPERLINK(lawyer)\r\n")
    routed, manual = run_triage(project_directory)
    assert not routed
    assert manual["1"]["triage_reason"] == "rule: empty"
    assert manual["2"]["text"] == "'=HYPERLINK(lawyer)"


def test_workbook_is_accepted(project_directory):
    rows = [{"id": "007", "Message": "I was charged twice for my subscription this month"}]
    Builtins(project_directory)("write_table", path="tickets.xlsx", rows=rows)
    routed, _ = run_triage(project_directory, file="./tickets.xlsx", column="Message")
    assert routed["007"]["triage_team"] == "finance"


def test_custom_columns_labels_and_encoding(project_directory):
    examples = project_directory / "examples.csv"
    examples.write_text(examples.read_text().replace(",billing", ",Money"))
    text = "Ticket ID,Description,Team\n7,I was charged twice for my subscription this month,Café\n"
    (project_directory / "messages.csv").write_text(text, encoding="cp1252")
    failed = api.run("workflow.nika", cwd=project_directory, inputs={"encoding": "cp1252"})
    assert "no column `text`. The columns are: `Ticket ID`, `Description`, `Team`" in failed.error["message"]
    routed, _ = run_triage(project_directory, column="description", encoding="cp1252")
    assert (routed["7"]["Team"], routed["7"]["triage_team"]) == ("Café", "Money")
