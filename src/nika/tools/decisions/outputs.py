"""Converts the scores of any backend to the output that a workflow sees."""

from typing import Any

from nika.catalog.tools.decisions import UNCERTAIN
from nika.tools.decisions.calibration import Fit
from nika.tools.decisions.questions import Question, Scores, Source

_IDENTITY_FIT = Fit()


def compute_probabilities(scores: Scores, digits: int = 6) -> list[float]:
    """Return the calibrated probabilities of `scores`, rounded to `digits` decimals."""
    probabilities = (scores.fit or _IDENTITY_FIT).compute_probabilities(scores.values)
    if scores.out_of_distribution:  # nearly uniform, with the same ranking
        probabilities = [0.1 * probability + 0.9 / len(probabilities) for probability in probabilities]
    return [round(probability, digits) for probability in probabilities]


def choose_option(probabilities: list[float], threshold: float, *, out_of_distribution: bool) -> int | None:
    """Return the index of the most probable option, or None for `uncertain`."""
    confidence = max(probabilities)
    if out_of_distribution or confidence < threshold or probabilities.count(confidence) > 1:
        return None
    return probabilities.index(confidence)


def build_output(question: Question, scores: Scores, source: Source) -> dict[str, Any]:
    """Return the output for one question."""
    options = question.options or scores.options
    is_raw = source == "decision-model" and scores.fit is None
    probabilities = compute_probabilities(scores, 9 if is_raw else 6)
    threshold = question.min_confidence if scores.threshold is None else scores.threshold
    chosen_index = choose_option(probabilities, threshold, out_of_distribution=scores.out_of_distribution)
    choice = UNCERTAIN if chosen_index is None else options[chosen_index]

    answer: dict[str, Any]
    match question.kind:
        case "classify":
            answer = {"label": choice, "probabilities": dict(zip(options, probabilities, strict=True))}
        case "score":
            expected_level = round(sum(level * probability for level, probability in enumerate(probabilities, 1)), 6)
            answer = {"level": choice, "score": expected_level}
            answer["probabilities"] = dict(zip(options, probabilities, strict=True))
        case "gate" | "anomaly":
            answer = {"verdict": choice, "probability": probabilities[0]}
        case "dedupe":
            duplicate_index = scores.match if choice == "duplicate" else None
            answer = {"verdict": choice, "duplicate_of": duplicate_index, "probability": probabilities[0]}
    answer["confidence"] = max(probabilities)
    answer.update(uncertain=chosen_index is None, calibrated=scores.fit is not None, source=source)
    return answer


def combine_outputs(answers: dict[str, dict[str, Any]], source: Source) -> dict[str, Any]:
    """Return the output of `nika:ask`, whose confidence is the lowest among its answers."""
    return {
        "answers": answers,
        "confidence": min(answer["confidence"] for answer in answers.values()),
        "uncertain": any(answer["uncertain"] for answer in answers.values()),
        "calibrated": all(answer["calibrated"] for answer in answers.values()),
        "source": source,
    }
