"""How `check` validates a decision step."""

import pytest
from support.decisions import EMBEDDED

from nika.catalog.tools.decisions import select_decision_model

TOO_MANY_LABELS = [f"label {n}" for n in range(27)]
GATE = {"type": "gate", "question": "Is it?"}


@pytest.mark.parametrize(
    ("tool", "args", "expected_message"),
    [
        ("classify", {}, "DECISION-001 there is nothing to choose from"),
        ("classify", {"labels": ["only"]}, "from 2 to 1000"),
        ("classify", {"labels": ["a", "A"]}, "names `A` twice"),
        ("classify", {"labels": ["a", "Uncertain"]}, "reserved for low confidence"),
        ("classify", {"labels": ["a", {"b": "text"}]}, "must be a name"),
        ("classify", {"labels": ["a", "b"], "accuracy": 0.9}, "measured on `examples`"),
        ("classify", {"examples": "examples.csv", "accuracy": 0.9, "min_confidence": 0.5}, "Give one of them"),
        ("classify", {"labels": ["a", "b"], "min_confidence": 60}, "at most 1"),
        ("classify", {"labels": ["a", "b"], "model": EMBEDDED}, "DECISION-002"),
        ("classify", {"labels": TOO_MANY_LABELS}, "DECISION-003 `decision/tev1:0.8b` takes at most 26 labels"),
        ("classify", {"examples": "../examples.csv"}, "permits.fs.read"),
        ("gate", {}, "needs `question`"),
        ("gate", {"question": " "}, "`question` is empty"),
        ("gate", {"question": "Is it?", "model": EMBEDDED}, "DECISION-002"),
        ("score", {"question": "How?", "levels": TOO_MANY_LABELS[:11]}, "at most 10 levels"),
        ("ask", {"questions": {}}, "from 1 to 64"),
        ("ask", {"questions": {"a": {"type": "gat"}}}, "Did you mean `gate`?"),
        ("ask", {"questions": {"a": {"type": ["gate"]}}}, "needs a `type`"),
        ("ask", {"questions": {"a": "Is it?"}}, "needs a `type`"),
        ("ask", {"questions": {"a": {**GATE, "labels": ["x", "y"]}}}, "question `a`: nika:gate has no argument"),
        ("ask", {"questions": {"a": GATE}, "model": EMBEDDED}, "DECISION-002 question `a`"),
        ("dedupe", {"against": [], "model": "embedded/../encoder"}, "permits.fs.read"),
        ("ask", {"questions": {"a": {**GATE, "examples": "../e.csv"}}}, "permits.fs.read"),
    ],
)
def test_check_rejects_invalid_arguments(decide, tool, args, expected_message):
    assert any(expected_message in error for error in decide.get_check_errors(tool, input="x", **args))


def test_project_decision_model_is_checked(decide):
    assert not decide.get_check_errors("gate", input="x", question="Is it?")
    (decide.root / "nika.yaml").write_text(f"nika: p\ndecision_model: {EMBEDDED}\n")
    assert "DECISION-002" in decide.get_check_errors("gate", input="x", question="Is it?")[0]


def test_model_selection():
    with_examples = {**GATE, "examples": "e.csv"}
    assert select_decision_model({"model": "ollama/x", "examples": "e.csv"}, None) == "ollama/x"
    assert select_decision_model({"examples": "e.csv"}, "ollama/x") == EMBEDDED
    assert select_decision_model({"questions": {"a": with_examples}}, None) == EMBEDDED
    assert select_decision_model({"questions": {"a": with_examples, "b": GATE}}, "ollama/x") == "ollama/x"
    assert select_decision_model({}, None) == "decision/tev1:0.8b"
