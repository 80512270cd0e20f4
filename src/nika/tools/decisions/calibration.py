"""Fits scores to probabilities, and finds the confidence threshold that meets a target accuracy.

Every sample must have been scored by a model that was not trained on it. The module is pure Python, so that calibrating
a served model needs no extra.
"""

from collections.abc import Iterable, Sequence
from math import exp, floor, log, sqrt
from operator import mul

from msgspec import Struct

UNREACHABLE_THRESHOLD = 2.0  # a threshold that no confidence meets
_MAX_FIT_SAMPLES = 3000  # more than enough for two parameters
_OFFSET_PENALTY = 0.1


class Sample(Struct, frozen=True):
    """The scores of one held-out example, and the index of its true option."""

    values: Sequence[float]
    label_index: int
    out_of_distribution: bool = False


class Fit(Struct, frozen=True, array_like=True):
    """Probabilities are the softmax of `scale` times the scores. With two options, the first also gets `offset`."""

    scale: float = 1.0
    offset: float = 0.0
    max_confidence: float = 1.0  # the highest confidence that the sample count supports

    def compute_probabilities(self, values: Sequence[float]) -> list[float]:
        """Return the probability of each option, smoothed so that none exceeds `max_confidence`."""
        logits = [self.scale * value for value in values]
        logits[0] += self.offset
        maximum = max(logits)
        weights = [exp(logit - maximum) for logit in logits]
        total = sum(weights)
        if 1 / total <= self.max_confidence:
            return [weight / total for weight in weights]
        uniform = 1 / len(weights)
        retained_share = (self.max_confidence - uniform) / (1 / total - uniform)
        return [uniform + retained_share * (weight / total - uniform) for weight in weights]


class Calibration(Struct, frozen=True):
    """A fit, and the accuracy that it achieved at each confidence."""

    fit: Fit
    curve: list[
        tuple[float, int, int]
    ]  # (confidence, answers at or above it, correct answers), by descending confidence

    def find_threshold(self, accuracy: float) -> float:
        """Return the lowest confidence at which the measured accuracy, less one standard error, meets `accuracy`."""
        for confidence, count, correct_count in reversed(self.curve):
            measured_accuracy = correct_count / count
            smoothed_accuracy = (correct_count + 0.5) / (
                count + 1
            )  # a few samples that are all correct have no standard error
            if (
                min(measured_accuracy - sqrt(measured_accuracy * (1 - measured_accuracy) / count), smoothed_accuracy)
                >= accuracy
            ):
                # If even the least confident sample passes, the probabilities themselves can be trusted.
                return min(confidence, accuracy) if count == self.curve[-1][1] else confidence
        return UNREACHABLE_THRESHOLD


def calibrate_samples(samples: Sequence[Sample]) -> Calibration:
    """Fit `samples`, and measure the accuracy at each confidence."""
    fit = fit_samples(samples)
    outcomes = []
    for sample in samples:
        probabilities = fit.compute_probabilities(sample.values)
        maximum = max(probabilities)
        outcomes.append((floor(round(maximum * 1e6) / 100) / 1e4, probabilities.index(maximum) == sample.label_index))
    curve, correct_count = {}, 0
    for count, (confidence, is_correct) in enumerate(sorted(outcomes, reverse=True), 1):
        correct_count += is_correct
        curve[confidence] = (confidence, count, correct_count)
    return Calibration(fit, list(curve.values()))


def fit_samples(samples: Sequence[Sample]) -> Fit:
    """Return the maximum-likelihood fit, by Newton's method on a convex loss.

    Label smoothing spreads half an error over the samples, so that a few correct ones do not imply certainty.
    """
    max_confidence = round(1 - 0.5 / (len(samples) + 1), 6)
    samples = samples[:: -(-len(samples) // _MAX_FIT_SAMPLES)]
    fit = Fit(0.0, 0.0)
    loss, step = _compute_newton_step(fit, samples)
    for _ in range(100):
        if abs(step[0]) + abs(step[1]) < 1e-3 * (1 + fit.scale):
            break
        trial = Fit(max(fit.scale + step[0], 0.0), fit.offset + step[1])
        trial_loss, next_step = _compute_newton_step(trial, samples)
        if trial_loss < loss:
            fit, loss, step = trial, trial_loss, next_step
        else:
            step = (step[0] / 4, step[1] / 4)
    return Fit(round(fit.scale, 4), round(fit.offset, 4), max_confidence)


def _compute_newton_step(fit: Fit, samples: Sequence[Sample]) -> tuple[float, tuple[float, float]]:
    """Return the cross-entropy at `fit`, and the Newton step for `scale` and `offset`."""
    option_count = len(samples[0].values)
    smoothing = 0.5 / (len(samples) + 1) / (option_count - 1)  # the target probability of each wrong option
    true_weight = 1 - option_count * smoothing
    loss = _OFFSET_PENALTY * fit.offset**2 / 2
    gradient, offset_gradient = 0.0, _OFFSET_PENALTY * fit.offset
    curvature, cross_curvature, offset_curvature = 1e-9, 0.0, _OFFSET_PENALTY
    for sample in samples:
        values = sample.values
        probabilities = fit.compute_probabilities(values)
        weighted = list(map(mul, probabilities, values, strict=False))
        mean, first_probability = sum(weighted), probabilities[0]
        target = true_weight * values[sample.label_index] + smoothing * sum(values)
        target_first = true_weight * (sample.label_index == 0) + smoothing
        best_index = probabilities.index(max(probabilities))
        log_total = fit.scale * values[best_index] + fit.offset * (best_index == 0) - log(probabilities[best_index])
        loss += log_total - fit.scale * target - fit.offset * target_first
        gradient += mean - target
        curvature += max(sum(map(mul, weighted, values, strict=False)) - mean * mean, 0.0)
        offset_gradient += first_probability - target_first
        cross_curvature += first_probability * (values[0] - mean)
        offset_curvature += first_probability * (1 - first_probability)
    if option_count > 2:
        return loss, (-gradient / curvature, 0.0)
    determinant = curvature * offset_curvature - cross_curvature * cross_curvature
    scale_step = (cross_curvature * offset_gradient - offset_curvature * gradient) / determinant
    if fit.scale == 0 and scale_step <= 0:  # the scores are uninformative, so only the base rate is fitted
        return loss, (0.0, -offset_gradient / offset_curvature)
    return loss, (scale_step, (cross_curvature * gradient - curvature * offset_gradient) / determinant)


def compute_log_scores(probabilities: Iterable[float], *, for_fitting: bool) -> list[float]:
    """Convert probabilities to scores. `for_fitting` raises the floor, which bounds the loss of a confident error."""
    if for_fitting:
        return [log(max(round(probability, 6), 1e-6)) for probability in probabilities]
    return [log(max(probability, 1e-15)) for probability in probabilities]
