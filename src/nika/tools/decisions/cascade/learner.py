"""Fits the encoder to a chat model's answers, and predicts its answers to other texts."""

from collections.abc import Callable

import numpy as np

from nika.tools.decisions.cascade.pool import Prediction
from nika.tools.decisions.encoder import Array
from nika.tools.decisions.kernel_ridge import DistanceFunction, RidgeFitter, iter_blocks


def predict_labels(
    training_vectors: Array,
    label_indices: list[int],
    vectors: Array,
    compute_distances: DistanceFunction,
    check_cancelled: Callable[[], None],
) -> list[Prediction]:
    """Return a prediction for each of `vectors`, learnt from `training_vectors` and their `label_indices`."""
    label_count = max(max(label_indices) + 1, 2)
    ridge = RidgeFitter(
        training_vectors, np.array(label_indices), label_count, compute_distances, check_cancelled
    ).ridge
    basis = training_vectors[ridge.landmarks]
    predictions: list[Prediction] = []
    for block in iter_blocks(len(vectors)):
        check_cancelled()
        scores = ridge.compute_scores(compute_distances(vectors[block], basis))
        second_best, best = np.partition(scores, -2, axis=1)[:, -2:].T
        predictions += map(
            Prediction, scores.argmax(axis=1).tolist(), (best - second_best).round(4).tolist(), strict=True
        )
    return predictions
