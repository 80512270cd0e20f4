"""Bounds the number of errors among the predictions that the chat model has not checked. No I/O.

The predictions are frozen, so they hold a fixed, unknown number of errors. Each candidate value of that number gives a
uniformly drawn prediction an exact probability of being wrong. The ratio between any forecast of the draws and their
probability under the true value is a martingale with mean 1, so by Ville's inequality it ever reaches 20 with
probability at most 5% (Waudby-Smith and Ramdas, "Confidence sequences for sampling without replacement", 2020).

Invariants:
- The bound holds whenever the audit stops, and whichever predictions are checked between the random draws.
- Only a uniformly random draw adds evidence. A prediction that was selected only leaves the pool.
- A bad forecast costs draws, and never validity.
"""

from math import inf, log

_EVIDENCE_THRESHOLD = log(20)  # for a confidence of 95%


class Audit:
    """An audit of `pool_size` predictions, of which at most `allowed_errors` unchecked ones may be wrong."""

    def __init__(self, pool_size: int, allowed_errors: int) -> None:
        self.pool_size = pool_size
        self.allowed_errors = allowed_errors
        self._found_errors = 0
        self._draws: list[tuple[int, int, bool]] = []  # the pool size and the errors found before it, and its result
        self._forecast_log_likelihood = 0.0

    def record_draw(self, is_error: bool, forecast: float) -> None:
        """Add a random draw, which still has to be removed. `forecast` is its error probability, fixed beforehand."""
        self._draws.append((self.pool_size, self._found_errors, is_error))
        self._forecast_log_likelihood += log(forecast if is_error else 1 - forecast)

    def remove_predictions(self, count: int, is_error: bool) -> None:
        """Take `count` checked predictions out of the pool."""
        self.pool_size -= count
        self._found_errors += count * is_error

    def is_passed(self) -> bool:
        """Return whether every error count above `allowed_errors` is rejected."""
        smallest_excess = self._found_errors + self.allowed_errors + 1
        # The log-likelihood is concave, so once it falls, every larger count is rejected too.
        is_falling = self._compute_log_likelihood(smallest_excess + 1) <= self._compute_log_likelihood(smallest_excess)
        return is_falling and self.compute_missing_evidence() <= 0

    def compute_missing_evidence(self, further_errors: float = 0) -> float:
        """Return the log-likelihood ratio that is still needed, if `further_errors` more are found by selection."""
        log_likelihood = self._compute_log_likelihood(self._found_errors + further_errors + self.allowed_errors + 1)
        return _EVIDENCE_THRESHOLD + log_likelihood - self._forecast_log_likelihood

    def _compute_log_likelihood(self, error_count: float) -> float:
        total = 0.0
        for pool_size, found_errors, is_error in self._draws:
            error_rate = (error_count - found_errors) / pool_size
            probability = error_rate if is_error else 1 - error_rate
            if probability <= 0:
                return -inf
            total += log(probability)
        return total


def estimate_draw_count(missing_evidence: float, expected_rate: float, allowed_rate: float) -> float:
    """Return how many draws give `missing_evidence` against `allowed_rate`, if the error rate is `expected_rate`."""
    if missing_evidence <= 0 or allowed_rate >= 1:
        return 0
    if expected_rate >= allowed_rate:
        return inf
    divergence = expected_rate * log(expected_rate / allowed_rate)
    divergence += (1 - expected_rate) * log((1 - expected_rate) / (1 - allowed_rate))
    return missing_evidence / divergence
