"""An in-process sentence encoder, which maps text to a unit vector.

A quantized model scales its activations by the range of the whole batch, so a text's vector would depend on the other
texts. Each text is therefore encoded alone, and a batch is spread over threads.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from nika.errors import NikaError

# ONNX Runtime sends telemetry unless this is set before the import. No permit covers that.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

Array = NDArray[np.floating]

MAX_CHARACTERS = 100_000
_WINDOW_TOKENS = 254  # excluding the start and end tokens
_MAX_CACHED_TEXTS = 16_384
_THREAD_COUNT = min(os.cpu_count() or 1, 4)

# Encoders differ in the similarity of unrelated texts, so distances are scaled to give these texts this mean.
_UNRELATED_DISTANCE = 0.94
_UNRELATED_TEXTS = (
    "The river froze early that winter.",
    "She plays the cello on Sundays.",
    "Stir the sauce until it thickens.",
    "Saturn has many small moons.",
    "The senate passed the bill at midnight.",
    "How far is the nearest beach?",
    "Our team lost in extra time.",
    "Take two tablets after meals.",
    "The function returns a sorted list.",
    "Thanks, see you tomorrow!",
    "Shares fell sharply in early trading.",
    "Why do owls hunt at night?",
    "The castle was built in the twelfth century.",
    "I need a warmer coat.",
    "Please water the tomatoes.",
    "This novel has a weak ending.",
)


class Embedding(NamedTuple):
    vector: Array
    token_count: int
    is_in_vocabulary: bool  # most of the text is in the encoder's vocabulary


def check_text_length(text: str) -> None:
    """Raise NIKA-DECISION-003 if `text` is longer than `MAX_CHARACTERS`."""
    if len(text) > MAX_CHARACTERS:
        raise NikaError(
            "NIKA-DECISION-003",
            f"the embedded model takes texts of at most {MAX_CHARACTERS:,} characters, and one has {len(text):,}. "
            "Input is never truncated: split the text, or decide on a part of it.",
        )


class Encoder:
    """Not thread-safe. `check_cancelled` is called between texts, and raises to abort the work."""

    def __init__(self, tokenizer_path: str, model_path: str, check_cancelled: Callable[[], None]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._paths = (tokenizer_path, model_path)
        self._check_cancelled = check_cancelled
        self._cache: dict[str, Embedding] = {}
        try:
            self._tokenizer = Tokenizer.from_file(tokenizer_path).compile()
            self._session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
            self._input_names = [model_input.name for model_input in self._session.get_inputs()]
            self._unknown_token_id = self._tokenizer.token_to_id("[UNK]") or self._tokenizer.token_to_id("<unk>")
            special_ids = self._tokenizer.encode("", padding=None, truncation=None).ids
            self._prefix_ids, self._suffix_ids = special_ids[:-1], special_ids[-1:]
            vectors = np.stack([self._encode_text(text).vector for text in _UNRELATED_TEXTS])
        except Exception as error:  # neither library has an exception type of its own
            raise NikaError(
                "NIKA-DECISION-007",
                f"{model_path} and its tokenizer.json cannot be loaded as a sentence encoder: {error}. "
                "If they were downloaded, delete their directory and run again.",
            ) from None
        similarity = float((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean())
        self._distance_scale = _UNRELATED_DISTANCE / max(1 - similarity, 1e-3)
        self._executor = ThreadPoolExecutor(_THREAD_COUNT, "nika-encoder")  # they end when the encoder is dropped

    @cached_property
    def digest(self) -> str:
        """The hash of the encoder's two files, which identifies its vectors."""
        combined = hashlib.sha256()
        for path in self._paths:
            with open(path, "rb") as file:
                combined.update(hashlib.file_digest(file, "sha256").digest())
        return combined.hexdigest()

    def compute_distances(self, vectors: Array, others: Array) -> Array:
        """Return the distance from each of `vectors` to `others`, which is one vector or a matrix.

        It is 0 for identical texts, and about 1 for unrelated ones.
        """
        # For one vector, BLAS would spend longer waking its threads than multiplying.
        similarity = np.einsum("ij,j->i", vectors, others) if others.ndim == 1 else vectors @ others.T
        distances: Array = (1 - similarity) * self._distance_scale
        return distances

    def encode(self, texts: Sequence[str]) -> list[Embedding]:
        """Return the embedding of each text, from the cache where possible."""
        uncached = [text for text in dict.fromkeys(texts) if text not in self._cache]
        for text in uncached:
            check_text_length(text)
        partitions = [uncached[start::_THREAD_COUNT] for start in range(min(_THREAD_COUNT, len(uncached)))]
        for partition, encoded in zip(partitions, self._executor.map(self._encode_partition, partitions), strict=True):
            self._cache.update(zip(partition, encoded, strict=True))
        embeddings = [self._cache[text] for text in texts]
        if len(self._cache) > _MAX_CACHED_TEXTS:
            self._cache = dict(zip(texts, embeddings, strict=True))
        return embeddings

    def encode_matrix(self, texts: Sequence[str]) -> Array:
        """Return a matrix with the vector of each text as a row."""
        return np.stack([encoded.vector for encoded in self.encode(texts)])

    def _encode_partition(self, texts: list[str]) -> list[Embedding]:
        encoded = []
        for text in texts:
            self._check_cancelled()
            encoded.append(self._encode_text(text))
        return encoded

    def _encode_text(self, text: str) -> Embedding:
        """Return the mean over all tokens. A long text is split into windows of equal size."""
        ids = self._tokenizer.encode(
            text, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None
        ).ids
        window_count = -(-len(ids) // _WINDOW_TOKENS) or 1
        windows = (
            ids[len(ids) * index // window_count : len(ids) * (index + 1) // window_count]
            for index in range(window_count)
        )
        total = sum(self._encode_window(window) for window in windows)
        unknown_count = 0 if self._unknown_token_id is None else ids.count(self._unknown_token_id)
        return Embedding(total / np.linalg.norm(total), len(ids), unknown_count < 0.3 * len(ids))

    def _encode_window(self, ids: list[int]) -> Array:
        row = np.array([[*self._prefix_ids, *ids, *self._suffix_ids]], dtype=np.int64)
        model_inputs = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        states = self._session.run(None, {name: model_inputs[name] for name in self._input_names})[0][0]
        if states.ndim != 2:
            raise ValueError("its first output is not a vector for each token")
        summed: Array = states.sum(axis=0, dtype=np.float32)
        return summed
