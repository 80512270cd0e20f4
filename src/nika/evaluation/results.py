"""The results of an evaluation, with secrets masked. The field names are the keys of its JSON, stored and printed."""

from enum import StrEnum, auto
from typing import Any

from msgspec import Struct


class EvaluationState(StrEnum):
    RUNNING = auto()
    INTERRUPTED = auto()
    COMPLETE = auto()


class Verdict(StrEnum):
    """How a model compares with its baseline."""

    BETTER = auto()
    WORSE = auto()
    INCONCLUSIVE = auto()


class Mismatch(Struct, frozen=True):
    """An output that differs from its `expected.` column."""

    output: str
    expected: Any
    actual: Any


class CaseError(Struct, frozen=True):
    """Why a run scored 0 without a comparison. `in_scorer` is true if the scorer failed, and not the workflow."""

    code: str
    message: str
    in_scorer: bool = False


class CaseResult(Struct, frozen=True, kw_only=True):
    """One run of one case.

    Attributes:
        index: The case's row, counted from 0.
        repetition: Which of the `repeat` runs this is, counted from 0.
        outputs: None if the run failed.
        scorer_outputs: All that the scorer output, which may explain its score.
        cost_usd: Of the workflow's run, without the scorer's.
        trace: The path of the run's trace.
    """

    index: int
    repetition: int
    score: float
    inputs: dict[str, Any]
    expected: dict[str, Any]
    outputs: Any
    mismatches: list[Mismatch] = []
    error: CaseError | None = None
    scorer_outputs: Any = None
    cost_usd: float
    scorer_cost_usd: float = 0.0
    unpriced_calls: int = 0
    duration_ms: int
    trace: str


class CaseChange(Struct, frozen=True, kw_only=True):
    """A case whose mean score differs from the baseline's. Both outputs are those of its lowest-scoring run."""

    index: int
    score: float
    baseline_score: float
    inputs: dict[str, Any]
    expected: dict[str, Any]
    outputs: Any
    baseline_outputs: Any


class Comparison(Struct, frozen=True, kw_only=True):
    """A paired comparison with `model` in the baseline, over the `case_count` cases that both evaluations have.

    Attributes:
        score: The baseline's mean score on those cases.
        difference: The mean score now, minus `score`.
        p_value: Of a two-sided paired permutation test.
    """

    model: str
    case_count: int
    score: float
    difference: float
    improved_count: int
    worsened_count: int
    p_value: float
    verdict: Verdict


class ConfusionCell(Struct, frozen=True):
    """The number of runs in which a label was expected and another, or the same, was output."""

    expected: str
    actual: str
    count: int


class ModelResult(Struct, frozen=True, kw_only=True):
    """The results of one model.

    Attributes:
        interval: The 95% confidence interval of `score`.
        failed_count: The runs that scored below 1.
        error_count: Those of them that have an `error`.
        confusion: By output, for each that is a label.
        cases: Every run, and `changes` every changed case. Both are empty in a stored summary.
    """

    model: str
    score: float
    interval: tuple[float, float]
    cost_usd: float
    scorer_cost_usd: float
    unpriced_calls: int
    median_ms: int
    p95_ms: int
    run_count: int
    failed_count: int
    error_count: int
    scorer_error_count: int
    confusion: dict[str, list[ConfusionCell]] = {}
    baseline: Comparison | None = None
    cases: list[CaseResult] = []
    changes: list[CaseChange] = []


class Evaluation(Struct, frozen=True, kw_only=True):
    """One evaluation of a workflow. `results` has an entry for each of `models` once `state` is `complete`.

    Attributes:
        workflow: The workflow's name, and `file` its path.
        cases_file: None if the rows came from Python.
        digest: Of everything that the results depend on. An interrupted evaluation is continued by an equal one.
        replayed: Whether the replies came from recordings, so that the costs were not paid and the times mean little.
        baseline: The ID of the evaluation that this one was compared with.
        failures: Why it did not pass, in sentences.
    """

    id: str
    state: EvaluationState
    workflow: str
    file: str
    cases_file: str | None
    scorer: str | None
    digest: str
    started_at: str
    case_count: int
    repeat: int
    models: list[str]
    replayed: bool
    min_score: float | None = None
    baseline: str | None = None
    passed: bool = False
    failures: list[str] = []
    results: list[ModelResult] = []
