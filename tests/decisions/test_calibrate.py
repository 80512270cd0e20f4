"""`nika calibrate`, and the fit behind it."""

import json
import random
from math import exp

import pytest
from support.model_server import Answer

from nika.tools.decisions.calibration import UNREACHABLE_THRESHOLD, Fit, Sample, calibrate_samples, fit_samples

# Each text contains the confidence and the answer that the scripted model returns for it. At 0.999 the model is always
# correct, and at 0.9 only six times in ten.
EXAMPLES = [
    {"text": f"{confidence} {answer} ${{{{ {n} }}}}", "label": answer if confidence == 0.999 or n < 6 else other}
    for confidence in (0.999, 0.9)
    for answer, other in (("yes", "no"), ("no", "yes"))
    for n in range(10)
]
STEP_ARGS = {"input": "${{ inputs.text }}", "question": "Is it?", "examples": "e.jsonl", "model": "decision/tev1"}


@pytest.fixture
def overconfident(decide, model):
    def script(request):
        confidence, answer, *_ = request.body["state"].split()
        yes = float(confidence) if answer == "yes" else 1 - float(confidence)
        probabilities = {"noul": yes, "probabilities": {"yes": yes, "no": 1 - yes}}
        return Answer(scores=dict.fromkeys(request.body["questions"], probabilities))

    model.script = script
    (decide.root / "e.jsonl").write_text("\n".join(map(json.dumps, EXAMPLES)))
    decide.workflow_keys["inputs"] = {"text": {"type": "string", "default": "0.9 yes"}}


@pytest.mark.parametrize(("option_count", "true_fit"), [(2, Fit(0.5, -1.0)), (5, Fit(3.0, 0.0)), (3, Fit(0.0, 0.0))])
def test_fit_recovers_generating_parameters(option_count, true_fit):
    rng, samples = random.Random(0), []
    for _ in range(2500):
        values = [rng.gauss(0, 1) for _ in range(option_count)]
        samples.append(Sample(values, rng.choices(range(option_count), true_fit.compute_probabilities(values))[0]))
    fit = fit_samples(samples)
    assert (fit.scale, fit.offset) == pytest.approx((true_fit.scale, true_fit.offset), abs=0.15)


def test_threshold_meets_target_on_new_data():
    rng = random.Random(1)

    def draw_samples(count):
        margins = (rng.uniform(-5, 5) for _ in range(count))
        return [Sample([margin * 3, 0], int(rng.random() > 1 / (1 + exp(-margin)))) for margin in margins]

    calibration = calibrate_samples(draw_samples(2000))
    threshold = calibration.find_threshold(0.95)
    answered = [
        (calibration.fit.compute_probabilities(sample.values), sample.label_index) for sample in draw_samples(5000)
    ]
    is_correct = [
        probabilities[label_index] > 0.5 for probabilities, label_index in answered if max(probabilities) >= threshold
    ]
    assert 0.945 <= sum(is_correct) / len(is_correct) <= 0.97
    assert len(is_correct) > 2500
    assert calibrate_samples([Sample([1, 0], n % 2) for n in range(20)]).find_threshold(0.9) == UNREACHABLE_THRESHOLD


def test_served_model_is_calibrated_only_after_command(decide, model, overconfident):
    raw = decide("gate", **STEP_ARGS)
    assert (raw["calibrated"], raw["confidence"]) == (False, 0.9)
    model.requests.clear()
    assert "DECISION-006" in decide.get_error("gate", **STEP_ARGS, accuracy=0.95)
    assert not model.requests

    status, out = decide.calibrate("--json")
    figures = json.loads(out)
    assert status == 0
    assert {request.body["state"] for request in model.requests} == {row["text"] for row in EXAMPLES}
    assert (figures["accuracy"], figures["coverage"], figures["answered_accuracy"]) == (0.8, 0.5, 1)
    assert figures["uncalibrated_error"] == pytest.approx(0.1495)
    assert figures["calibration_error"] < 0.13
    assert figures["confusions"][0]["count"] == 4
    assert sum(row["count"] for row in figures["reliability"]) == 40

    unconfident, confident = decide.run_each(
        "gate", ["0.9 yes", "0.999 no"], **{k: STEP_ARGS[k] for k in [*STEP_ARGS][1:]}, accuracy=0.95
    )
    assert (unconfident["verdict"], confident["verdict"], confident["calibrated"]) == ("uncertain", "reject", True)
    assert 0.6 < unconfident["confidence"] < 0.75


def test_fit_depends_on_model_question_and_examples(decide, overconfident):
    decide.write_workflow("classify", **STEP_ARGS)
    assert decide.calibrate()[0] == 0
    assert decide("classify", **STEP_ARGS, min_confidence=0.9)["calibrated"]
    for change in ({"model": "decision/other"}, {"question": "Is it not?"}, {"labels": {"no": "Never", "yes": ""}}):
        assert not decide("classify", **{**STEP_ARGS, **change})["calibrated"]
    (decide.root / "e.jsonl").write_text("\n".join(map(json.dumps, EXAMPLES[1:])))
    assert not decide("classify", **STEP_ARGS)["calibrated"]


def test_self_reported_fit_is_not_used_for_log_probabilities(decide, model, overconfident):
    step, text = {**STEP_ARGS, "model": "ollama/chat"}, '{"answer_1": "yes", "percent_1": 99}'
    model.set_answers(text)
    decide.write_workflow("gate", **step)
    assert decide.calibrate()[0] == 0
    fitted = decide("gate", **step)
    assert (fitted["calibrated"], fitted["verdict"]) == (True, "uncertain")  # it always says yes, and half are no
    model.set_answers(Answer(text, logprobs=[{text: 0.0}]))
    assert not decide("gate", **step)["calibrated"]


def test_each_question_of_an_ask_is_calibrated(decide, overconfident):
    questions = {
        "a": {"type": "gate", "question": "Is it?", "examples": "e.jsonl"},
        "b": {"type": "gate", "question": "So?"},
    }
    args = {"input": "0.9 yes", "questions": questions}
    decide.write_workflow("ask", **args)
    assert list(json.loads(decide.calibrate("--json")[1])["questions"]) == ["a"]
    assert [answer["calibrated"] for answer in decide("ask", **args)["answers"].values()] == [True, False]


@pytest.mark.parametrize(
    ("fence", "code", "max_requests"),
    [({"budget": {"model_calls": 5}}, "FENCE-001", 5), ({"deny_prompt": ["yes|no"]}, "FENCE-002", 0)],
)
@pytest.mark.parametrize("scope", ["workflow_keys", "task_keys"])
def test_calibration_obeys_budget_and_filters(decide, model, overconfident, scope, fence, code, max_requests):
    getattr(decide, scope)["fence"] = fence
    decide.write_workflow("gate", **STEP_ARGS)
    status, err = decide.calibrate()
    assert status == 1
    assert code in err
    assert len(model.requests) <= max_requests
    assert not (decide.root / ".nika/calibrations").exists()


def test_embedded_model_report_includes_reliability_plot(decide):
    decide.workflow_keys["inputs"] = {name: {"type": "string", "required": True} for name in ("text", "file")}
    decide.write_workflow("classify", input="${{ inputs.text }}", examples="${{ inputs.file }}")
    assert "`examples` of task `d` is not known before a run" in decide.calibrate()[1]
    status, out = decide.calibrate("--var", "file=examples.csv")
    assert status == 0
    assert "80 examples, 4 labels" in out
    assert "0.9 to 1.0  █████" in out
    assert "SEC-004" in decide.calibrate("--var", "file=../examples.csv")[1]


def test_unsuitable_task_reports_cause(decide):
    decide.write_workflow("gate", input="x", question="Is it?")
    assert decide.calibrate() == (
        3,
        "error NIKA-USAGE-001: task `d` has nothing to be measured on. Give it `examples`.\n",
    )
    assert "no decision step `other`. It has: d." in decide.calibrate(task="other")[1]
    decide.write_workflow("gate", input="x")
    assert decide.calibrate()[0] == 2


def test_few_correct_samples_do_not_support_high_accuracy():
    calibration = calibrate_samples([Sample((1 - label_index, label_index), label_index) for label_index in (0, 1) * 5])
    assert calibration.find_threshold(0.95) <= 0.95
    assert calibration.find_threshold(0.99) > 1
