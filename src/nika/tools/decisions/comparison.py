"""Scores a text as a duplicate or an anomaly relative to a list, without labelled examples.

The distance curves are fixed, so their probabilities are not calibrated. An encoder barely distinguishes numbers, so
they are compared numerically. It is also insensitive to names, negation and word order, so texts that differ only in
those get a probability of 0.5.
"""

import re
from collections import defaultdict
from functools import cached_property
from math import isfinite
from os.path import commonprefix

import numpy as np

from nika.errors import NikaError
from nika.tools.decisions.calibration import compute_log_scores
from nika.tools.decisions.encoder import Encoder
from nika.tools.decisions.questions import Scores

MAX_ITEMS = 10_000
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?(?:[eE][+-]?\d{1,3}\b)?")
_WORD = re.compile(r"\w+")
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|cannot|\w+n['’]t)\b")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b[A-Z]\w+(?= [A-Z]\w)")  # capitalized, but not at a sentence's start
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?")
_MIN_HISTORY_COUNT = 5
_MIN_BOILERPLATE_CHARACTERS = 150
_DUPLICATE_CURVE = (
    (0, 0.1, 0.18, 0.28, 0.4, 0.7),
    (0.99, 0.88, 0.6, 0.4, 0.12, 0.01),
)  # distances, and their probabilities


class Comparison:
    """Compares texts with `items`. Raises NIKA-DECISION-003 if there are more than `MAX_ITEMS`."""

    def __init__(self, encoder: Encoder, items: tuple[str, ...]) -> None:
        if len(items) > MAX_ITEMS:
            raise NikaError(
                "NIKA-DECISION-003",
                f"the embedded model compares with at most {MAX_ITEMS:,} items, and there are {len(items):,}. "
                "Pass the most recent ones.",
            )
        self._encoder, self._items = encoder, items
        encoded = encoder.encode(items)
        self._vectors = np.stack([embedding.vector for embedding in encoded])
        self.token_count = sum(embedding.token_count for embedding in encoded)

    def score_duplicate(self, text: str) -> Scores:
        """Return the scores for whether `text` duplicates an item, with the index of the best match."""
        if text in self._items:
            return _build_scores(0.999, match=self._items.index(text))
        (encoded,) = self._encoder.encode([text])
        distances = self._encoder.compute_distances(self._vectors, encoded.vector)
        probabilities = np.interp(distances, *_DUPLICATE_CURVE)
        candidates = np.flatnonzero(probabilities > 0.5)
        for index in candidates[np.argsort(-probabilities[candidates], kind="stable")]:
            if not self._has_different_details(text, self._items[index]):
                break
            probabilities[index] = 0.5
        best_index = int(probabilities.argmax())
        return _build_scores(
            float(probabilities[best_index]), out_of_distribution=not encoded.is_in_vocabulary, match=best_index
        )

    def _has_different_details(self, first: str, second: str) -> bool:
        """Return whether two similar texts differ in their facts, or in the part outside a long shared boilerplate."""
        if _has_different_facts(first, second):
            return True
        prefix_length = _get_common_prefix_length(first, second)
        suffix_length = _get_common_prefix_length(first[prefix_length:][::-1], second[prefix_length:][::-1])
        remainders = [text[prefix_length : len(text) - suffix_length] for text in (first, second)]
        if (
            prefix_length + suffix_length < _MIN_BOILERPLATE_CHARACTERS
            or min(len(remainder.split()) for remainder in remainders) < 2
        ):
            return False
        vectors = self._encoder.encode_matrix(remainders)
        return bool(np.interp(self._encoder.compute_distances(vectors[:1], vectors[1])[0], *_DUPLICATE_CURVE) < 0.5)

    def score_anomaly(self, text: str) -> Scores:
        """Return the scores for whether `text` is anomalous relative to the items."""
        template, numbers = _split_template(text)
        if template in self._template_ranges:  # the history has the same template
            return _build_scores(self._score_numbers(template, numbers))
        (encoded,) = self._encoder.encode([text])
        distance = self._encoder.compute_distances(self._vectors, encoded.vector).min()
        typical_distance = self._typical_distance
        margin = 1 - typical_distance
        breakpoints = (
            0,
            typical_distance,
            typical_distance + min(0.15 * margin, typical_distance + 0.04),
            typical_distance + 0.27 * margin,
            typical_distance + 0.5 * margin,
            1,
        )
        probability = float(np.interp(distance, breakpoints, (0.01, 0.1, 0.4, 0.6, 0.9, 0.99)))
        if self._is_formulaic:  # the distance cannot tell "failed" for "finished" from a harmless rewording
            probability = max(probability, 0.5)
        return _build_scores(probability, out_of_distribution=not encoded.is_in_vocabulary)

    @cached_property
    def _is_formulaic(self) -> bool:
        """Whether nearly every template in the history is repeated, so that a new one is suspicious."""
        singleton_count = sum(count == 1 for count, _ in self._template_ranges.values())
        return len(self._items) >= _MIN_HISTORY_COUNT and singleton_count <= len(self._items) // 10

    @cached_property
    def _typical_distance(self) -> float:
        """The upper quartile of the distance from a history entry to its nearest neighbour."""
        if len(self._items) < 2:
            return 0.3
        sampled_vectors = self._vectors[:: -(-len(self._items) // 500)]
        nearest = np.partition(self._encoder.compute_distances(sampled_vectors, self._vectors), 1)[:, 1]
        return float(np.clip(np.quantile(nearest, 0.75), 0.01, 0.7))

    @cached_property
    def _template_ranges(self) -> dict[str, tuple[int, list[tuple[float, float]]]]:
        """For each template in the history: its count, and the range of each of its numbers."""
        rows = defaultdict(list)
        for item in self._items:
            template, numbers = _split_template(item)
            rows[template].append(numbers)
        return {
            template: (len(number_rows), [(min(column), max(column)) for column in zip(*number_rows, strict=True)])
            for template, number_rows in rows.items()
        }

    def _score_numbers(self, template: str, numbers: list[float]) -> float:
        count, ranges = self._template_ranges[template]
        probability = 0.02
        for number, (low, high) in zip(numbers, ranges, strict=True):
            excess = max(low - number, number - high)
            if excess > 0 and high > low:
                widths = excess / (high - low) if isfinite(excess) else 10
                probability = max(
                    probability, float(np.interp(widths, (0, 0.5, 1.5, 3, 10), (0.1, 0.4, 0.6, 0.9, 0.99)))
                )
            elif excess > 0:  # the number never varied, so a change has no scale
                probability = max(probability, 0.5)
        return probability if count >= _MIN_HISTORY_COUNT else min(probability, 0.5)


def _has_different_facts(first: str, second: str) -> bool:
    """Return whether each text has a number or name that the other lacks, two words are swapped, or one negates."""
    first_numbers, second_numbers = _NUMBER.findall(first), _NUMBER.findall(second)
    if set(first_numbers) - set(second_numbers) and set(second_numbers) - set(first_numbers):
        return True
    first_words, second_words = _WORD.findall(first.casefold()), _WORD.findall(second.casefold())
    if _find_names(first) - set(second_words) and _find_names(second) - set(first_words):
        return True
    if sorted(first_words) == sorted(second_words):
        moved = [
            index
            for index, (word, second_word) in enumerate(zip(first_words, second_words, strict=True))
            if word != second_word
        ]
        return len(moved) == 2 and moved[1] - moved[0] > 1
    first_negations, second_negations = len(_NEGATION.findall(first)), len(_NEGATION.findall(second))
    affirmed, negated = (
        (first_words, second_words) if first_negations < second_negations else (second_words, first_words)
    )
    # Compared by prefix, so that "arrived" matches "did not arrive".
    return first_negations != second_negations and {word[:4] for word in affirmed if len(word) > 3} <= {
        word[:4] for word in negated
    }


def _find_names(text: str) -> set[str]:
    return {name.casefold() for name in _NAME.findall(text)}


def _get_common_prefix_length(first: str, second: str) -> int:
    return len(commonprefix((first, second)))  # noqa: RUF071 (these are not paths)


def _split_template(text: str) -> tuple[str, list[float]]:
    """Return `text` with placeholders for its dates, times and numbers, and the list of those numbers."""
    text = _DATE_OR_TIME.sub("\1", text.replace("\0", " "))
    return _NUMBER.sub("\0", text), [float(number.replace(",", "")) for number in _NUMBER.findall(text)]


def _build_scores(yes_probability: float, *, out_of_distribution: bool = False, match: int | None = None) -> Scores:
    values = compute_log_scores((yes_probability, 1 - yes_probability), for_fitting=False)
    return Scores([round(value, 6) for value in values], out_of_distribution=out_of_distribution, match=match)
