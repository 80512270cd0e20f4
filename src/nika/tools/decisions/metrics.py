"""Measures a question's accuracy on its own examples, each scored by a model that was not trained on it."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from nika.tools.decisions.calibration import UNREACHABLE_THRESHOLD, Calibration, Sample, fit_samples
from nika.tools.decisions.outputs import choose_option, compute_probabilities
from nika.tools.decisions.questions import Question, Scores, Source

FOLD_COUNT = 5
BIN_COUNT = 10
_MAX_CONFUSIONS = 5


class Bin(Struct, frozen=True):
    """One confidence interval of the reliability diagram."""

    low: float
    high: float
    count: int
    confidence: float  # the mean
    accuracy: float


class Confusion(Struct, frozen=True):
    label: str
    taken_for: str
    count: int


class Measurement(Struct, frozen=True, kw_only=True):
    """The figures of `nika calibrate`. The field names are the keys of its JSON output."""

    source: Source
    examples: int
    labels: int
    accuracy: float  # of the most probable option, whatever its confidence
    calibration_error: float
    uncalibrated_error: float | None  # of a served model's own probabilities
    target_accuracy: float | None
    threshold: float | None  # None when no confidence meets the target
    coverage: float  # the share that is not `uncertain`
    answered_accuracy: float | None
    confusions: list[Confusion]
    reliability: list[Bin]


def measure_question(
    question: Question, samples: Sequence[Sample], calibration: Calibration, source: Source
) -> Measurement:
    """Return the cross-validated figures. `samples` must be sorted by label, so that the folds are stratified."""
    fits = [
        fit_samples([sample for i, sample in enumerate(samples) if i % FOLD_COUNT != fold])
        for fold in range(FOLD_COUNT)
    ]
    threshold = question.min_confidence if question.accuracy is None else calibration.find_threshold(question.accuracy)
    fitted, unfitted, answered = [], [], []
    confusion_counts: Counter[tuple[int, int]] = Counter()
    for index, sample in enumerate(samples):
        scores = Scores(
            list(sample.values), fit=fits[index % FOLD_COUNT], out_of_distribution=sample.out_of_distribution
        )
        probabilities = compute_probabilities(scores)
        fitted.append(_evaluate_sample(probabilities, sample))
        if not fitted[-1][1]:
            confusion_counts[sample.label_index, probabilities.index(max(probabilities))] += 1
        runtime_probabilities = compute_probabilities(
            replace(scores, fit=calibration.fit)
        )  # the threshold belongs to the whole fit
        if (
            choice := choose_option(runtime_probabilities, threshold, out_of_distribution=sample.out_of_distribution)
        ) is not None:
            answered.append(choice == sample.label_index)
        if source != "embedded":
            unfitted.append(_evaluate_sample(compute_probabilities(Scores(scores.values)), sample))
    bins = _build_bins(fitted)
    return Measurement(
        source=source,
        examples=len(samples),
        labels=len(question.options),
        accuracy=_compute_mean([is_correct for _, is_correct in fitted]),
        calibration_error=_compute_calibration_error(bins),
        uncalibrated_error=_compute_calibration_error(_build_bins(unfitted)) if unfitted else None,
        target_accuracy=question.accuracy,
        threshold=None if threshold == UNREACHABLE_THRESHOLD else threshold,
        coverage=round(len(answered) / len(samples), 4),
        answered_accuracy=_compute_mean(answered) if answered else None,
        confusions=[
            Confusion(question.options[label_index], question.options[predicted_index], count)
            for (label_index, predicted_index), count in confusion_counts.most_common(_MAX_CONFUSIONS)
        ],
        reliability=bins,
    )


def _evaluate_sample(probabilities: list[float], sample: Sample) -> tuple[float, bool]:
    confidence = max(probabilities)
    return confidence, probabilities.index(confidence) == sample.label_index


def _compute_mean(values: Sequence[float]) -> float:
    return round(sum(values) / len(values), 4)


def _build_bins(outcomes: list[tuple[float, bool]]) -> list[Bin]:
    members: dict[int, list[tuple[float, bool]]] = {}
    for outcome in outcomes:
        members.setdefault(min(int(outcome[0] * BIN_COUNT), BIN_COUNT - 1), []).append(outcome)
    return [
        Bin(
            index / BIN_COUNT,
            (index + 1) / BIN_COUNT,
            len(group),
            _compute_mean([confidence for confidence, _ in group]),
            _compute_mean([is_correct for _, is_correct in group]),
        )
        for index, group in sorted(members.items())
    ]


def _compute_calibration_error(bins: list[Bin]) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy."""
    return round(
        sum(bucket.count * abs(bucket.confidence - bucket.accuracy) for bucket in bins)
        / sum(bucket.count for bucket in bins),
        4,
    )
