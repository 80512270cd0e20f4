"""Kernel ridge regression from embeddings to labels.

Ridge regression gives each example's leave-one-out scores in closed form, so nothing is set aside to calibrate it.

Scores are relative to those of a neutral text, whose similarity to every example is the mean similarity between
examples of different labels. Otherwise a label would be favoured for having more examples, and a held-out example would
count against its own label.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nika.tools.decisions.encoder import Array

_RIDGE_PENALTY = 0.1
_MAX_LANDMARKS = 2048  # all examples are fitted, but at most this many form the basis, so the cost is linear
_BLOCK_SIZE = 512

type DistanceFunction = Callable[[Array, Array], Array]


class Ridge(NamedTuple):
    """A fitted model. A text's scores are its kernel values against the landmarks, times `weights`, less `neutral`."""

    landmarks: np.ndarray  # the indices of the examples that form the basis
    weights: Array
    neutral: Array

    def compute_scores(self, landmark_distances: Array) -> Array:
        """Return a score for each label, given the distances to the landmarks of one text, or of one text a row."""
        features = np.exp(-landmark_distances.astype(np.float64))
        # For one text, BLAS would spend longer waking its threads than multiplying.
        scores = np.einsum("i,ij->j", features, self.weights) if features.ndim == 1 else features @ self.weights
        relative_scores: Array = scores - self.neutral
        return relative_scores


def iter_blocks(row_count: int) -> Iterator[slice]:
    """Yield slices that cover `row_count` rows, each small enough for a matrix of distances."""
    return (slice(start, start + _BLOCK_SIZE) for start in range(0, row_count, _BLOCK_SIZE))


class RidgeFitter:
    """Fits the examples `vectors` to their `label_indices`. The result is `ridge`.

    `check_cancelled` is called between blocks of the fit, and raises to abort it.
    """

    def __init__(
        self,
        vectors: Array,
        label_indices: np.ndarray,
        label_count: int,
        compute_distances: DistanceFunction,
        check_cancelled: Callable[[], None],
    ) -> None:
        landmarks = _select_landmarks(label_indices)
        self._vectors = vectors
        self._basis = vectors[landmarks].astype(np.float64)
        self._targets = np.eye(label_count, dtype=np.float32)[label_indices] - 1 / label_count
        self._compute_distances = compute_distances
        self._check_cancelled = check_cancelled

        system = self._compute_kernel(self._basis)
        has_other_label = label_indices[landmarks, None] != label_indices[landmarks]
        neutral_similarity = system.mean(where=has_other_label) if has_other_label.any() else 0.0
        self._neutral_features = np.full(len(landmarks), neutral_similarity)
        system *= _RIDGE_PENALTY
        system[np.diag_indices_from(system)] += 1e-6  # two examples may have the same vector
        moments = np.zeros((len(landmarks), label_count))
        for block in iter_blocks(len(vectors)):
            features = self._compute_kernel(vectors[block])
            system += features.T @ features
            moments += features.T @ self._targets[block]
        self._system = system
        weights = np.linalg.solve(system, moments)
        self.ridge = Ridge(landmarks, weights, self._neutral_features @ weights)

    def compute_held_out_scores(self) -> Array:
        """Return a row of leave-one-out scores for each example."""
        inverse = np.linalg.inv(self._system)
        scores = np.empty(self._targets.shape)
        for block in iter_blocks(len(self._vectors)):
            features = self._compute_kernel(self._vectors[block])
            influence = features @ inverse
            leverage = np.einsum("ij,ij->i", influence, features)[:, None]
            residuals = (self._targets[block] - features @ self.ridge.weights) / (1 - leverage)
            held_out_neutral = self.ridge.neutral - (influence @ self._neutral_features)[:, None] * residuals
            scores[block] = self._targets[block] - residuals - held_out_neutral
        return scores

    def _compute_kernel(self, rows: Array) -> Array:
        self._check_cancelled()
        return np.exp(-self._compute_distances(rows.astype(np.float64), self._basis))


def _select_landmarks(label_indices: np.ndarray) -> np.ndarray:
    """Return example indices taken from each label in turn, so that a rare label is represented."""
    ranks = np.empty(len(label_indices))
    shuffle = np.random.default_rng(0).permutation
    for label in np.unique(label_indices):
        members = np.flatnonzero(label_indices == label)
        ranks[members] = shuffle(len(members))
    return np.sort(np.argsort(ranks, kind="stable")[:_MAX_LANDMARKS])
