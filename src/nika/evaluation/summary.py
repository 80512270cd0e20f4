"""Summarizes the stored results of each model, compares them with a baseline, and decides whether they pass."""

from array import array
from collections import Counter
from collections.abc import Iterator
from math import fsum
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from nika.catalog.formatting import format_count
from nika.evaluation.database import ResultDatabase
from nika.evaluation.matching import get_output, is_match
from nika.evaluation.results import (
    CaseChange,
    CaseResult,
    Comparison,
    ConfusionCell,
    Evaluation,
    EvaluationState,
    ModelResult,
    Verdict,
)
from nika.evaluation.statistics import (
    SIGNIFICANCE_LEVEL,
    compute_interval,
    compute_mean,
    compute_paired_p_value,
    get_percentile,
)
from nika.language.templates import format_as_text

_MAX_LABELS = 12  # an output with more distinct expected values is not a label
_MAX_LABEL_LENGTH = 40
_OTHER_LABEL = "(other)"
_ERROR_LABEL = "(error)"
_SCORE_DIGITS = 12  # hides the rounding errors of a mean


class Baseline(NamedTuple):
    """A complete evaluation to compare with."""

    evaluation: Evaluation
    database: ResultDatabase

    def select_model_index(self, model: str) -> int:
        """Return the index of `model` in the baseline, or else that of the baseline's best model."""
        results = self.evaluation.results
        return max(range(len(results)), key=lambda index: (results[index].model == model, results[index].score))

    def find_case(self, model_index: int, case_key: str, expected: object) -> list[CaseResult]:
        """Return the baseline's runs of a case, unless its `expected` values were different there."""
        return [run for run in self.database.find_case(model_index, case_key) if run.expected == expected]


def complete_evaluation(evaluation: Evaluation, database: ResultDatabase, baseline: Baseline | None) -> Evaluation:
    """Return `evaluation` with the results of its models, all of whose runs are in `database`."""
    database.clear_changes()
    results = []
    for model_index, model in enumerate(evaluation.models):
        result = _summarize_model(database, model_index, model)
        results.append(
            replace(result, baseline=_compare(database, model_index, model, baseline)) if baseline else result
        )
    failures = [failure for result in results for failure in iter_failures(result, evaluation.min_score)]
    return replace(evaluation, state=EvaluationState.COMPLETE, results=results, failures=failures, passed=not failures)


def iter_failures(result: ModelResult, min_score: float | None) -> Iterator[str]:
    """Yield a sentence for each reason why `result` does not pass."""
    if count := result.scorer_error_count:
        yield f"The scorer failed in {format_count(count, 'run')} of {result.model}."
    if min_score is not None and result.score < min_score:
        yield f"{result.model} scores {result.score:.4g}, below the minimum of {min_score:g}."
    if result.baseline and result.baseline.verdict is Verdict.WORSE:
        yield f"{result.model} is worse than the baseline (p = {result.baseline.p_value:.2g})."


def _compute_case_score(runs: list[CaseResult]) -> float:
    return round(compute_mean([run.score for run in runs]), _SCORE_DIGITS)


def _summarize_model(database: ResultDatabase, model_index: int, model: str) -> ModelResult:
    scores, costs, scorer_costs, durations_ms = array("d"), array("d"), array("d"), array("q")
    unpriced_calls = failed_count = error_count = scorer_error_count = 0
    labels = _LabelCollector()
    for _, runs in database.iter_cases(model_index):
        scores.append(_compute_case_score(runs))
        for run in runs:
            costs.append(run.cost_usd)
            scorer_costs.append(run.scorer_cost_usd)
            durations_ms.append(run.duration_ms)
            unpriced_calls += run.unpriced_calls
            failed_count += run.score < 1
            error_count += run.error is not None
            scorer_error_count += run.error is not None and run.error.in_scorer
            labels.add_run(run)
    sorted_durations_ms = sorted(durations_ms)
    return ModelResult(
        model=model,
        score=round(compute_mean(scores), _SCORE_DIGITS),
        interval=compute_interval(scores),
        cost_usd=fsum(costs),
        scorer_cost_usd=fsum(scorer_costs),
        unpriced_calls=unpriced_calls,
        median_ms=get_percentile(sorted_durations_ms, 50),
        p95_ms=get_percentile(sorted_durations_ms, 95),
        run_count=len(durations_ms),
        failed_count=failed_count,
        error_count=error_count,
        scorer_error_count=scorer_error_count,
        confusion=_build_confusion(database, model_index, labels.get_labels(len(scores))),
    )


class _LabelCollector:
    """Finds the outputs that are labels: text or booleans whose few expected values are short, and recur."""

    def __init__(self) -> None:
        self._labels: dict[str, set[str]] = {}
        self._label_paths: set[str] = set()
        self._rejected_paths: set[str] = set()

    def add_run(self, run: CaseResult) -> None:
        for path, value in run.expected.items():
            if path not in self._rejected_paths:
                labels, label = self._labels.setdefault(path, set()), format_as_text(value).strip()
                labels.add(label)
                if len(labels) > _MAX_LABELS or len(label) > _MAX_LABEL_LENGTH:
                    self._rejected_paths.add(path)
                if isinstance(get_output(run.outputs, path), str | bool):
                    self._label_paths.add(path)

    def get_labels(self, case_count: int) -> dict[str, list[str]]:
        """Return the sorted labels of each such output."""
        paths = sorted(self._label_paths - self._rejected_paths)
        return {path: sorted(self._labels[path]) for path in paths if 1 < len(self._labels[path]) < case_count}


def _build_confusion(
    database: ResultDatabase, model_index: int, labels_by_path: dict[str, list[str]]
) -> dict[str, list[ConfusionCell]]:
    counts: dict[str, Counter[tuple[str, str]]] = {path: Counter() for path in labels_by_path}
    for run in database.iter_results(model_index) if counts else ():
        for path in counts.keys() & run.expected.keys():
            expected_label, actual = format_as_text(run.expected[path]).strip(), get_output(run.outputs, path)
            matching = (label for label in (expected_label, *labels_by_path[path]) if is_match(label, actual))
            counts[path][expected_label, _ERROR_LABEL if run.outputs is None else next(matching, _OTHER_LABEL)] += 1
    return {
        path: [ConfusionCell(*labels, count) for labels, count in sorted(counter.items())]
        for path, counter in counts.items()
    }


def _compare(database: ResultDatabase, model_index: int, model: str, baseline: Baseline) -> Comparison:
    """Store the changed cases of a model, and return its comparison. It shares at least one case with `baseline`."""
    baseline_index = baseline.select_model_index(model)
    baseline_scores, differences = array("d"), array("d")
    for case_key, runs in database.iter_cases(model_index):
        if baseline_runs := baseline.find_case(baseline_index, case_key, runs[0].expected):
            score, baseline_score = _compute_case_score(runs), _compute_case_score(baseline_runs)
            baseline_scores.append(baseline_score)
            differences.append(score - baseline_score)
            if score != baseline_score:
                run = min(runs, key=attrgetter("score"))
                change = CaseChange(
                    index=run.index,
                    score=score,
                    baseline_score=baseline_score,
                    inputs=run.inputs,
                    expected=run.expected,
                    outputs=run.outputs,
                    baseline_outputs=min(baseline_runs, key=attrgetter("score")).outputs,
                )
                database.add_change(model_index, change)
    difference, p_value = compute_mean(differences), compute_paired_p_value(differences)
    verdict = Verdict.BETTER if difference > 0 else Verdict.WORSE
    return Comparison(
        model=baseline.evaluation.models[baseline_index],
        case_count=len(differences),
        score=compute_mean(baseline_scores),
        difference=difference,
        improved_count=sum(value > 0 for value in differences),
        worsened_count=sum(value < 0 for value in differences),
        p_value=p_value,
        verdict=verdict if p_value < SIGNIFICANCE_LEVEL else Verdict.INCONCLUSIVE,
    )
