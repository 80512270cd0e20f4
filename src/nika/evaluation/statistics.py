"""Confidence intervals, percentiles and the paired test. The unit is a case, so repeats never inflate a sample."""

from collections.abc import Sequence
from math import ceil, erfc, fsum, gcd, sqrt

SIGNIFICANCE_LEVEL = 0.05
_Z_95 = 1.959964
_MAX_EXACT_COUNT = 100  # with more nonzero differences, the normal approximation is accurate
_MAGNITUDE_STEPS = 60  # the exact test rounds each difference to a multiple of this fraction of the largest


def compute_mean(values: Sequence[float]) -> float:
    """Return the mean of `values`, which are not empty."""
    return fsum(values) / len(values)


def compute_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Return the 95% confidence interval of the mean of `scores`, each of which is from 0 to 1.

    It is Wilson's interval for scores of 0 and 1. Other scores vary less, which counts as a larger sample. About four
    cases of the largest possible variance are added, because a small sample may have missed the rare low scores.
    """
    mean, sample_size = compute_mean(scores), float(len(scores))
    if max_variance := mean * (1 - mean):
        squared_error = fsum((score - mean) ** 2 for score in scores)
        variance = (squared_error + _Z_95**2 * max_variance) / (sample_size + _Z_95**2)
        sample_size *= max_variance / variance
    weight = _Z_95**2 / sample_size
    center = (mean + weight / 2) / (1 + weight)
    radius = sqrt(weight * max_variance + weight**2 / 4) / (1 + weight)
    return max(0.0, min(mean, center - radius)), min(1.0, max(mean, center + radius))


def get_percentile(sorted_values: Sequence[int], percent: int) -> int:
    """Return the nearest-rank percentile of `sorted_values`."""
    return sorted_values[ceil(len(sorted_values) * percent / 100) - 1]


def compute_paired_p_value(differences: Sequence[float]) -> float:
    """Return the two-sided probability of so large a sum of `differences`, if each had a random sign.

    For scores of 0 and 1, this is McNemar's exact test.
    """
    differences = [difference for difference in differences if difference]
    if not differences:
        return 1.0
    if len(differences) > _MAX_EXACT_COUNT:
        return erfc(abs(fsum(differences)) / sqrt(2 * fsum(difference**2 for difference in differences)))
    step = max(map(abs, differences)) / _MAGNITUDE_STEPS
    rounded = [round(difference / step) for difference in differences]
    divisor = gcd(*rounded)
    rounded = [value // divisor for value in rounded if value]
    smaller_sum = min(sum(value for value in rounded if value > 0), -sum(value for value in rounded if value < 0))
    subset_counts = [1] + [0] * smaller_sum  # by the sum of the magnitudes that have the rarer sign
    for magnitude in map(abs, rounded):
        for total in range(smaller_sum, magnitude - 1, -1):
            subset_counts[total] += subset_counts[total - magnitude]
    return min(1.0, 2 * sum(subset_counts) / (1 << len(rounded)))
