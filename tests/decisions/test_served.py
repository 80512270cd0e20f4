"""Decision models and chat models, against a scripted server."""

import json
import os
from math import log

import pytest
from support.model_server import Answer

from nika.catalog.tools.decisions import compute_usage_bound

LABELS = ["bug", "billing", "spam"]


def build_score_script(**answer):
    return lambda request: Answer(scores=dict.fromkeys(request.body["questions"], answer))


def build_logprob_answer(*tokens):
    """Build a chat answer from tokens. Each is a string, or a dict of candidate probabilities with the chosen first."""
    steps = [{token: 1} if isinstance(token, str) else token for token in tokens]
    logprobs = [{token: log(probability) for token, probability in step.items()} for step in steps]
    return Answer("".join(next(iter(step)) for step in steps), logprobs=logprobs)


def test_decision_model_classifies(decide, model):
    model.script = build_score_script(type="choice", probabilities={"spam": 0.1, "bug": 0.7, "billing": 0.2})
    labels = {"bug": "Something is broken", "billing": "Money", "spam": None}
    assert decide("classify", input={"title": "It crashes"}, labels=labels) == {
        "label": "bug",
        "probabilities": {"bug": 0.7, "billing": 0.2, "spam": 0.1},
        "confidence": 0.7,
        "uncertain": False,
        "calibrated": False,
        "source": "decision-model",
    }
    body = model.requests[0].body
    assert (body["model"], body["state"]) == ("tev1:0.8b", '{"title":"It crashes"}')
    assert body["questions"]["classify"]["criteria"] == {**labels, "spam": "spam"}
    assert decide("classify", input="x", labels=labels, min_confidence=0.7)["label"] == "bug"
    assert decide("classify", input="x", labels=labels, min_confidence=0.71)["label"] == "uncertain"


def test_tie_is_uncertain(decide, model):
    model.script = build_score_script(type="noul", noul=0.5)
    assert decide("gate", input="x", question="Is it?", min_confidence=0)["verdict"] == "uncertain"


def test_ask_is_one_request(decide, model):
    scores = {
        "topic": {"type": "choice", "probabilities": {"bug": 0.65, "billing": 0.3, "spam": 0.05}},
        "angry": {"type": "noul", "noul": 0.1},
        "urgency": {"type": "score", "probabilities": {"0": 0.0, "1": 0.25, "2": 0.75}},
    }
    model.set_answers(Answer(scores=scores))
    questions = {
        "topic": {"type": "classify", "labels": LABELS},
        "angry": {"type": "gate", "question": "Is the writer angry?"},
        "urgency": {"type": "score", "question": "How urgent?", "levels": [1, 2, 3], "min_confidence": 0.5},
    }
    result = decide("ask", input="x", questions=questions, min_confidence=0.8)
    topic, angry, urgency = result["answers"].values()
    assert (topic["label"], angry["verdict"], urgency["level"], urgency["score"]) == ("uncertain", "reject", "3", 2.75)
    assert (result["uncertain"], result["confidence"], len(model.requests)) == (True, 0.65, 1)


def test_dedupe_asks_about_many_items_in_one_request(decide, model):
    def script(request):
        answers = {}
        for name, question in request.body["questions"].items():
            assert len(question["criteria"]) <= 26
            best = next((key for key, text in question["criteria"].items() if text == "note 57"), "none")
            answers[name] = {"probabilities": {key: float(key == best) for key in question["criteria"]}}
        return Answer(scores=answers)

    model.script = script
    duplicate = decide("dedupe", input="x", against=[f"note {n}" for n in range(60)])
    assert (duplicate["verdict"], duplicate["duplicate_of"], len(model.requests)) == ("duplicate", 57, 1)
    unique = decide("dedupe", input="x", against=["one", "two"])
    assert (unique["verdict"], unique["duplicate_of"]) == ("unique", None)


def test_anomaly_sends_the_history(decide, model):
    model.script = build_score_script(type="noul", noul=0.9)
    assert decide("anomaly", input="odd", history=["usual", 7])["verdict"] == "anomalous"
    assert model.requests[0].body["state"] == "History:\n- usual\n- 7\n\nInput:\nodd"


def test_empty_list_makes_no_model_call(decide, model):
    assert decide("dedupe", input="x", against=[])["verdict"] == "unique"
    assert decide("anomaly", input="x", history=[])["verdict"] == "uncertain"
    assert not model.requests


@pytest.mark.parametrize(
    "answer",
    [
        {},
        {"type": "noul", "noul": 0.9},
        {"probabilities": {"bug": 1}},
        {"probabilities": {"bug": 0.9, "billing": 0.9, "spam": 0.9}},
        {"probabilities": {"bug": 1.5, "billing": -0.5, "spam": 0}},
        {"probabilities": {"bug": "1", "billing": 0, "spam": 0}},
        {"probabilities": {"bug": True, "billing": 0, "spam": 0}},
    ],
)
def test_malformed_decision_fails(decide, model, answer):
    model.script = build_score_script(**answer)
    assert "DECISION-005" in decide.get_error("classify", input="x", labels=LABELS)


def test_retry_repeats_request(decide, model):
    decide.task_keys = {"retry": {"max_attempts": 3, "backoff_ms": 1}}
    model.set_answers(Answer(raw=b"<html>"), Answer(scores={}), Answer(scores={"gate": {"noul": 1}}))
    assert decide("gate", input="x", question="Is it?")["verdict"] == "pass"


def test_limits_are_checked_before_sending(decide, model):
    assert "DECISION-003" in decide.get_error("gate", input="é" * 33_000, question="Is it?")
    assert "DECISION-001" in decide.get_error("gate", input=" \n", question="Is it?")
    examples = [{"text": f"text {n}", "label": f"label {n}"} for n in range(27)]
    assert "at most 26 labels" in decide.get_error("classify", input="x", examples=examples, model="decision/tev1")
    assert not model.requests


def test_ollama_without_endpoint_or_model_is_reported(decide, model):
    model.set_answers(Answer("404 page not found", status=404))
    assert "Upgrade Ollama" in decide.get_error("gate", input="x", question="Is it?")
    model.set_answers(Answer("model 'tev1:0.8b' not found", status=404))
    assert "ollama pull tev1:0.8b" in decide.get_error("gate", input="x", question="Is it?")


@pytest.mark.parametrize("name", ["decision/tev1", "ollama/chat"])
def test_prompt_filter_covers_whole_request(decide, model, name):
    decide.workflow_keys["fence"] = {"deny_prompt": ["hunter2"]}
    assert "FENCE-002" in decide.get_error("classify", input="x", labels={"a": "hunter2", "b": ""}, model=name)
    assert "FENCE-002" in decide.get_error("dedupe", input="x", against=["hunter2"], model=name)
    assert "FENCE-002" in decide.get_error("gate", input="x", question="hunter2?", model=name)
    assert not model.requests


@pytest.mark.parametrize("name", ["ollama/chat", "openai/chat"])
def test_log_probabilities_override_reported_confidence(decide, model, name):
    first = {"b": 0.7, "spam": 0.1, "Sp": 0.05, "The": 0.15}  # `The` begins no label, so all share it
    model.set_answers(build_logprob_answer('{"answer_1": "', first, {"ug": 0.9, "illing": 0.1}, '", "percent_1": 100}'))
    answer = decide("classify", input="x", labels=LABELS, model=name)
    assert answer["probabilities"] == pytest.approx({"bug": 0.68, "billing": 0.12, "spam": 0.2})
    assert (answer["label"], answer["source"], answer["calibrated"]) == ("bug", "logprobs", False)


def test_token_with_quote_and_label_prefix(decide, model):
    steps = ({' "card': 0.8, ' "cash': 0.2}, {'",': 0.75, "_fee": 0.25})
    model.set_answers(build_logprob_answer('{"answer_1":', *steps, '"percent_1":5}'))
    answer = decide("classify", input="x", labels=["card", "card_fee", "cash"], model="ollama/chat")
    assert answer["probabilities"] == pytest.approx({"card": 0.6, "card_fee": 0.2, "cash": 0.2})


def test_each_chat_question_uses_its_own_tokens(decide, model):
    yes, no = {"yes": 0.9, "no": 0.1}, {"no": 0.7, "yes": 0.3}
    model.set_answers(
        build_logprob_answer('{"answer_1":"', yes, '","percent_1":1,"answer_2":"', no, '","percent_2":1}')
    )
    questions = {name: {"type": "gate", "question": f"Is it {name}?"} for name in ("red", "round")}
    answers = decide("ask", input="x", questions=questions, model="ollama/chat")["answers"]
    assert [answer["probability"] for answer in answers.values()] == [0.9, 0.3]


def test_reported_confidence_is_used_without_log_probabilities(decide, model):
    model.set_answers('```json\n{"answer_1": "Spam", "percent_1": 80}\n```')
    answer = decide("classify", input="x", labels=LABELS, model="anthropic/chat")
    assert (answer["label"], answer["source"]) == ("spam", "self-reported")
    assert answer["probabilities"] == {"bug": 0.1, "billing": 0.1, "spam": 0.8}
    model.set_answers('{"answer_1": "2", "percent_1": 90}')
    assert decide("dedupe", input="x", against=["a", "b"], model="ollama/chat")["duplicate_of"] == 1
    model.set_answers('{"answer_1": "no", "percent_1": 5}')  # low confidence in "no" does not imply "yes"
    assert decide("gate", input="x", question="Is it?", model="ollama/chat")["verdict"] == "uncertain"


@pytest.mark.parametrize(
    "text",
    [
        "bug",
        '["bug"]',
        '{"answer_1": "other", "percent_1": 90}',
        '{"answer_1": "bug"}',
        '{"answer_1": "bug", "percent_1": 0.9}',
        '{"answer_1": "bug", "percent_1": 101}',
    ],
)
def test_malformed_chat_answer_fails(decide, model, text):
    model.set_answers(text)
    assert "DECISION-005" in decide.get_error("classify", input="x", labels=LABELS, model="ollama/chat")


def test_mock_model_is_uncertain(decide):
    assert decide("classify", input="x", labels=LABELS, model="mock/echo")["label"] == "uncertain"


def test_worst_case_bounds_request_size(decide, model):
    model.set_answers('{"answer_1": "none", "percent_1": 90}')
    args = {"input": 'a "b"\n' * 50, "against": ["é"] * 300, "model": "openai/chat"}
    decide("dedupe", **args)
    bounds, request = compute_usage_bound("nika:dedupe", args, "openai/chat"), model.requests[0]
    assert len(json.dumps(request.body, ensure_ascii=False).encode()) <= bounds.prompt_bytes
    assert request.max_tokens == bounds.output_tokens


@pytest.mark.skipif(not os.environ.get("NIKA_TEST_OLLAMA"), reason="NIKA_TEST_OLLAMA names no server")
def test_real_ollama_returns_log_probabilities(decide, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", os.environ["NIKA_TEST_OLLAMA"])
    questions = {
        "kind": {"type": "classify", "question": "What is the input?", "labels": ["fruit", "vehicle", "animal"]},
        "edible": {"type": "gate", "question": "Can one eat it?"},
    }
    result = decide("ask", input="A ripe banana", questions=questions, model="ollama/smol")
    probabilities = result["answers"]["kind"]["probabilities"]
    assert result["source"] == "logprobs"
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert max(probabilities, key=probabilities.get) == "fruit"
    assert 0 < result["answers"]["edible"]["probability"] < 1


def test_non_string_logprob_token_is_malformed_reply(decide, model):
    reply = {"done": True, "message": {"content": "{}"}, "logprobs": [{"token": None, "logprob": 0}]}
    model.set_answers(Answer(raw=json.dumps(reply).encode()))
    assert "not in Ollama's format" in decide.get_error("gate", input="a", question="Is it?", model="ollama/chat")


@pytest.mark.parametrize("input_tokens", [-1, 1.5])
def test_invalid_token_count_is_malformed_decision(decide, model, input_tokens):
    reply = {"answers": {"gate": {"noul": 1}}, "usage": {"input_tokens": input_tokens, "output_tokens": 1}}
    model.set_answers(Answer(raw=json.dumps(reply).encode()))
    assert "DECISION-005" in decide.get_error("gate", input="x", question="Is it?")
