"""The texts of a batch that the chat model has not answered, with the encoder's predictions and their expected errors.

Everything here is an estimate. It decides what is asked next, and the audit's bound does not depend on it.
"""

from collections import deque
from itertools import accumulate
from math import inf
from typing import NamedTuple

from nika.tools.decisions.calibration import Sample, fit_samples
from nika.tools.decisions.cascade.audit import Audit, estimate_draw_count

_CALIBRATION_ROUNDS = 24  # older rounds checked a much weaker fit
_MAX_ERROR_PROBABILITY = 0.5  # a prediction at or above this is never used
_MIN_FORECAST = 0.001
_PRIOR_ERRORS = 4  # the weight of the encoder's own estimate, against the errors that the audit observes
_SAFETY_FACTOR = 1.3  # ending the training too early costs more draws than ending it late costs answers
_PLAN_STEPS = 40


class Prediction(NamedTuple):
    """The encoder's answer for one text."""

    label_index: int
    margin: float | None  # between the two best scores; None if the prediction must not be used


class AuditPlan(NamedTuple):
    """The cheapest expected way to pass an audit: check the first texts of the ranking, and then draw at random."""

    selection_count: int
    draw_count: float


class Pool:
    """The unanswered texts, by their index among the batch's distinct texts.

    Attributes:
        occurrences: How many entries of the batch each text is.
        error_probabilities: The chance that each prediction differs from the chat model's label.
    """

    def __init__(self, occurrences: dict[int, int]) -> None:
        self.occurrences = dict(occurrences)
        self.predictions: dict[int, Prediction] = {}
        self.error_probabilities: dict[int, float] = {}
        self._checked_rounds: deque[list[Sample]] = deque(maxlen=_CALIBRATION_ROUNDS)
        self._observed_errors = _SAFETY_FACTOR * _PRIOR_ERRORS
        self._expected_errors = float(_PRIOR_ERRORS)

    @property
    def size(self) -> int:
        """The number of entries."""
        return sum(self.occurrences.values())

    @property
    def is_calibrated(self) -> bool:
        """Whether a round has checked any prediction, so that the error probabilities mean something."""
        return any(self._checked_rounds)

    def set_predictions(self, predictions: list[Prediction]) -> None:
        """Replace the predictions, which are in the order of `occurrences`.

        The error probability is a logistic function of the margin, fitted on what the recent rounds checked.
        Leave-one-out scores would overstate it several times, because the examples were selected for being hard.
        """
        self.predictions = dict(zip(self.occurrences, predictions, strict=True))
        samples = [sample for checked in self._checked_rounds for sample in checked]
        fit = fit_samples(samples) if samples else None
        self.error_probabilities = {
            index: 1.0 if fit is None or margin is None else fit.compute_probabilities((margin, 0.0))[1]
            for index, (_, margin) in self.predictions.items()
        }

    def remove_training_round(self, label_indices: dict[int, int]) -> None:
        """Remove the texts that the chat model gave `label_indices`, and note which predictions were wrong."""
        samples = []
        for index, label_index in label_indices.items():
            del self.occurrences[index]
            if (prediction := self.predictions.get(index)) and prediction.margin is not None:
                samples.append(Sample((prediction.margin, 0.0), int(prediction.label_index != label_index)))
        self._checked_rounds.append(samples)

    def rank_texts(self) -> list[int]:
        """Return the texts with unusable predictions, and then the others, each by descending expected errors."""
        return sorted(
            self.occurrences,
            key=lambda index: (
                self._is_usable(index),
                -self._get_expected_errors(index),
                self.predictions[index].margin or 0,
            ),
        )

    def count_unusable(self) -> int:
        """Return the number of texts whose prediction is more likely wrong than right."""
        return sum(not self._is_usable(index) for index in self.occurrences)

    def estimate_error_rate(self) -> float:
        """Return the encoder's own estimate of the share of entries that it has wrong."""
        return sum(map(self._get_expected_errors, self.occurrences)) / self.size

    def correct_error_rate(self, estimated_rate: float) -> float:
        """Return `estimated_rate`, scaled by how the audit's draws have compared with the estimates so far."""
        rate = estimated_rate * self._observed_errors / self._expected_errors
        return min(max(rate, _MIN_FORECAST), 1 - _MIN_FORECAST)

    def record_draw(self, is_error: bool, estimated_rate: float) -> None:
        """Note a random draw of the audit, made when the encoder's own estimate was `estimated_rate`."""
        self._observed_errors += is_error
        self._expected_errors += estimated_rate

    def plan_audit(self, audit: Audit, ranking: list[int]) -> AuditPlan:
        """Return the cheapest plan among selections of increasing size. `ranking` is the result of `rank_texts`."""
        removed_entries = [0, *accumulate(self.occurrences[index] for index in ranking)]
        removed_errors = [0.0, *accumulate(map(self._get_expected_errors, ranking))]
        unusable_count = self.count_unusable()
        best_plan, lowest_cost = AuditPlan(len(ranking), 0), inf
        for step in range(_PLAN_STEPS):
            selection_count = unusable_count + (len(ranking) - unusable_count) * step**2 // _PLAN_STEPS**2
            if not (pool_size := audit.pool_size - removed_entries[selection_count]):
                break
            draw_count = estimate_draw_count(
                audit.compute_missing_evidence(removed_errors[selection_count]),
                self.correct_error_rate((removed_errors[-1] - removed_errors[selection_count]) / pool_size),
                (audit.allowed_errors + 1) / pool_size,
            )
            if selection_count + draw_count < lowest_cost:
                best_plan, lowest_cost = AuditPlan(selection_count, draw_count), selection_count + draw_count
        return best_plan

    def _is_usable(self, index: int) -> bool:
        return self.error_probabilities[index] < _MAX_ERROR_PROBABILITY

    def _get_expected_errors(self, index: int) -> float:
        return self.occurrences[index] * self.error_probabilities[index]
