"""The interval covers the true mean, and the paired test is exact."""

import itertools
import random

import pytest

from nika.evaluation.statistics import compute_interval, compute_paired_p_value


@pytest.mark.parametrize(("successes", "count", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_interval_of_binary_scores_is_wilsons(successes, count, interval):
    """The figures are those of Newcombe (1998), "Two-sided confidence intervals for the single proportion"."""
    assert compute_interval([1] * successes + [0] * (count - successes)) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(("alpha", "beta"), [(8, 2), (0.5, 0.1), (1, 1)])
def test_interval_of_continuous_scores_covers_the_mean(alpha, beta):
    rng = random.Random(1)
    intervals = [compute_interval([rng.betavariate(alpha, beta) for _ in range(20)]) for _ in range(500)]
    assert sum(low <= alpha / (alpha + beta) <= high for low, high in intervals) >= 0.93 * 500


@pytest.mark.parametrize("differences", [[-1] * 6, [-1] * 8 + [1, 0], [0.5, -0.25, 1, 0.75, 0.5, 0.25], [1, -1], [0]])
def test_p_value_equals_that_of_enumerating_all_signs(differences):
    sums = [abs(sum(signed)) for signed in itertools.product(*((value, -value) for value in differences))]
    expected = sum(total >= abs(sum(differences)) for total in sums) / len(sums)
    assert compute_paired_p_value(differences) == pytest.approx(expected)


def test_p_value_of_many_differences_is_near_the_exact_one():
    assert compute_paired_p_value([1] * 120 + [-1] * 90) == pytest.approx(0.045, abs=0.01)
