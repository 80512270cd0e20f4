"""The templates `extract-documents` and `answer-from-documents`, on their sample files and with a scripted model."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.builtins import Builtins

import nika
from nika.starters import copy_starter, load_starter

KETTLES = {"vendor": "Example Kettles Ltd", "number": "K-0041", "amounts": [19.99, 5.01, 1.2], "total": 26.2}
PAPER = {"vendor": "Sample Paper Co", "number": "0007", "amounts": [0.1, 1.1, 0], "total": 1.2}
FREIGHT = {"vendor": "Placeholder Freight", "number": "PF-19", "amounts": [40, 8], "total": 84}
REFUND_QUOTE = "We refund a purchase within 30 days of delivery."


def run_template(project, **options):
    result = nika.run("job.nika", cwd=project.root, **options)
    assert result.state == "success", result.error
    return result.outputs


@pytest.mark.parametrize("name", ["triage", "extract-documents", "answer-from-documents"])
def test_template_is_short_and_has_no_jq(name):
    lines = [line for line in load_starter(name).workflow_text.splitlines() if not re.match(r"\s*(#|$)", line)]
    assert len(lines) <= 45
    assert [line for line in lines if len(line) > 160] == []
    assert [line for line in lines if re.search(r"nika:jq|^    (extract|exec):", line)] == []


@pytest.mark.parametrize("name", ["extract-documents", "answer-from-documents"])
def test_try_says_that_a_mock_stands_in(project, monkeypatch, tmp_path, name):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = project.run_cli("try", name)
    assert result.returncode == 0
    assert "A mock stands in for the model" in result.stderr


class TestExtractDocuments:
    @pytest.fixture(autouse=True)
    def template(self, project):
        copy_starter(load_starter("extract-documents"), project.root / "job.nika")

    def extract(self, project, model, *invoices):
        def build_reply(request):
            invoice = next(invoice for invoice in invoices if invoice["vendor"] in request.prompt)
            return json.dumps({"date": "2027-01-04", "currency": "EUR", **invoice})

        model.script = build_reply
        return run_template(project, model="openai/gpt-4o-mini")

    def test_total_is_exact_and_leaves_out_the_invoice_that_does_not_add_up(self, project, model):
        assert self.extract(project, model, KETTLES, PAPER, FREIGHT) == {
            "checked_total": 27.4,
            "for_a_person": ["./invoices/wrong-total.pdf: the amounts add up to 48"],
        }

    def test_table_keeps_leading_zeros(self, project, model):
        self.extract(project, model, KETTLES, PAPER, FREIGHT)
        rows = Builtins(project.root)("read_table", path="out/invoices.xlsx")
        assert [(row["number"], row["total"]) for row in rows] == [("K-0041", 26.2), ("0007", 1.2)]

    @pytest.mark.parametrize(
        ("change", "expected_doubt"),
        [
            ({"total": 48}, "the total is not in the document"),
            ({"amounts": [8.4], "total": 8.4}, "the total is not in the document"),
            ({"amounts": [84], "number": "PF-91"}, "the number is not in the document"),
            ({"amounts": [84], "currency": "USD"}, "the currency is not EUR"),
        ],
    )
    def test_value_that_the_model_changed_goes_to_a_person(self, project, model, change, expected_doubt):
        outputs = self.extract(project, model, KETTLES, PAPER, FREIGHT | change)
        assert outputs["for_a_person"] == [f"./invoices/wrong-total.pdf: {expected_doubt}"]

    def test_copy_and_unreadable_file_go_to_a_person(self, project, model):
        directory = project.root / "invoices"
        (directory / "wrong-total.pdf").unlink()
        shutil.copy(directory / "kettles.pdf", directory / "reminder.pdf")
        shutil.copy(Path(__file__).parents[1] / "tools/documents/encrypted.pdf", directory)
        assert self.extract(project, model, KETTLES, PAPER)["checked_total"] == 1.2
        rows = Builtins(project.root)("read_table", path="out/for-a-person.xlsx")
        assert [Path(row["file"]).stem for row in rows] == ["encrypted", "kettles", "reminder"]

    def test_no_files_give_an_empty_table(self, project):
        assert run_template(project, inputs={"files": "./invoices/*.none"}) == {"checked_total": 0, "for_a_person": []}


class TestAnswerFromDocuments:
    def ask(self, project, model, quotes):
        copy_starter(load_starter("answer-from-documents"), project.root / "job.nika")
        model.set_answers(json.dumps({"answer": "Thirty days.", "quotes": quotes}))
        return run_template(project, model="openai/gpt-4o-mini")

    def test_supported_answer_has_its_source(self, project, model):
        outputs = self.ask(project, model, [REFUND_QUOTE, "after its delivery. The warranty does not cover"])
        assert outputs["answer"] == "Thirty days."
        sources = [
            (source["path"], source["page"]) for citation in outputs["citations"] for source in citation["sources"]
        ]
        assert sources == [("./documents/handbook.pdf", 2), ("./documents/warranty.md", None)]

    @pytest.mark.parametrize("quotes", [[], [REFUND_QUOTE, "We refund a purchase within 90 days."], [" " * 20]])
    def test_answer_is_withheld_unless_every_quote_is_found(self, project, model, quotes):
        assert self.ask(project, model, quotes)["answer"] == "The model gave no answer that the documents support."
