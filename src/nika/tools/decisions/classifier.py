"""Learns labels from examples, and calibrates on their leave-one-out scores. The fit is stored for later runs."""

from array import array
from collections.abc import Callable
from functools import cached_property
from io import BytesIO
from math import log

import msgspec
import numpy as np

from nika.tools.decisions.calibration import Calibration, Sample, calibrate_samples
from nika.tools.decisions.encoder import Array, Encoder
from nika.tools.decisions.examples import Examples
from nika.tools.decisions.kernel_ridge import Ridge, RidgeFitter, iter_blocks
from nika.tools.decisions.store import DecisionStore

_METHOD_VERSION = 1  # increment it when the fit changes, so that stored fits are not found


class Classifier:
    """A classifier for `examples`, from `store` if an earlier run fitted it.

    `check_cancelled` is called between blocks of the fit, and raises to abort it.
    """

    def __init__(
        self, encoder: Encoder, store: DecisionStore, examples: Examples, check_cancelled: Callable[[], None]
    ) -> None:
        self._encoder = encoder
        self._label_indices = examples.label_indices
        self._vectors = np.stack([embedding.vector for embedding in store.get_embeddings(examples.texts)])
        key = f"{_METHOD_VERSION} {examples.digest}"
        if content := store.find_fit(key):
            self._load_fit(content)
        else:
            self._fit_examples(len(examples.options), check_cancelled)
            store.save_fit(key, self._serialize_fit())

    @cached_property
    def samples(self) -> list[Sample]:
        """The leave-one-out scores of the examples."""
        rows = zip(self._held_out_scores, self._label_indices, self._nearest_distances.tolist(), strict=True)
        return [
            Sample(array("d", scores.tobytes()), label_index, distance > self._max_distance)
            for scores, label_index, distance in rows
        ]

    def score_text(self, text: str) -> tuple[list[float], bool]:
        """Return a score for each option, and whether `text` is out of distribution."""
        (encoded,) = self._encoder.encode([text])
        distances = self._encoder.compute_distances(self._vectors, encoded.vector)
        values = self._ridge.compute_scores(distances[self._ridge.landmarks])
        return values.round(4).tolist(), bool(distances.min() > self._max_distance) or not encoded.is_in_vocabulary

    @cached_property
    def _max_distance(self) -> float:
        """The distance to the nearest example beyond which a text is out of distribution.

        There its similarity is no higher than chance, or is below about half of that between neighbouring examples.
        """
        chance_similarity = min(0.17 + 0.03 * log(len(self._vectors)), 0.30)
        return 1 - max(chance_similarity, 0.55 * min(1 - float(np.median(self._nearest_distances)), 0.85))

    def _fit_examples(self, label_count: int, check_cancelled: Callable[[], None]) -> None:
        vectors, compute_distances = self._vectors, self._encoder.compute_distances
        fitter = RidgeFitter(vectors, np.array(self._label_indices), label_count, compute_distances, check_cancelled)
        self._ridge = fitter.ridge
        self._held_out_scores = fitter.compute_held_out_scores()
        # The smallest distance of an example is to itself.
        self._nearest_distances: Array = np.concatenate(
            [
                np.partition(compute_distances(vectors[block], vectors), 1)[:, 1].copy()
                for block in iter_blocks(len(vectors))
            ]
        )
        self.calibration = calibrate_samples(self.samples)

    def _serialize_fit(self) -> bytes:
        content = BytesIO()
        calibration = np.frombuffer(msgspec.json.encode(self.calibration), np.uint8)
        np.savez(content, *self._ridge, self._held_out_scores, self._nearest_distances, calibration)
        return content.getvalue()

    def _load_fit(self, content: bytes) -> None:
        *ridge, self._held_out_scores, self._nearest_distances, calibration = np.load(BytesIO(content)).values()
        self._ridge = Ridge(*ridge)
        self.calibration = msgspec.json.decode(calibration.tobytes(), type=Calibration)
