"""The computations of a cascade that use the encoder and the store. Each runs on the embedded backend's thread."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from nika.tools.computations import Computation
from nika.tools.decisions.cascade.learner import predict_labels
from nika.tools.decisions.cascade.messages import Answer, PredictionRequest, StoredAnswers
from nika.tools.decisions.cascade.pool import Prediction
from nika.tools.decisions.embedded import EmbeddedBackend
from nika.tools.decisions.encoder import MAX_CHARACTERS, Embedding

_MAX_STORED_TRAINING_ANSWERS = 8192  # the latest ones; each round's fit is linear in their number
_decode_answer = msgspec.json.Decoder(Answer).decode


def load_answers(backend: EmbeddedBackend, args: dict[str, Any]) -> StoredAnswers:
    """Return the stored answers to `question_key`. It also encodes `texts`, so that a failure precedes any call."""
    store, question_key = backend.store, args["question_key"]
    _get_embeddings(backend, args["texts"])
    contents = [store.find_answer(question_key, text) for text in args["texts"]]
    last_id = store.get_last_answer_id()
    return StoredAnswers(
        last_id,
        len(store.list_answers(question_key, last_id, _MAX_STORED_TRAINING_ANSWERS)),
        {index: _decode_answer(content) for index, content in enumerate(contents) if content},
    )


def save_answers(backend: EmbeddedBackend, args: dict[str, Any]) -> None:
    """Store `answers`, which are pairs of a text and its answer to `question_key`."""
    answers = [(text, msgspec.json.encode(answer)) for text, answer in args["answers"]]
    backend.store.save_answers(args["question_key"], answers)


def predict_answers(backend: EmbeddedBackend, args: dict[str, Any]) -> list[Prediction]:
    """Return the predictions that the `PredictionRequest` in `args` asks for."""
    request = msgspec.convert(args, PredictionRequest)
    stored = backend.store.list_answers(request.question_key, request.last_id, _MAX_STORED_TRAINING_ANSWERS)
    examples = [(vector, int(np.argmax(_decode_answer(content).scores.values))) for vector, content in stored]
    examples += [
        (embedding.vector, request.label_indices[index])
        for index, embedding in _get_embeddings(backend, request.answered_texts).items()
    ]
    vectors = {
        index: embedding.vector
        for index, embedding in _get_embeddings(backend, request.texts).items()
        if embedding.is_in_vocabulary
    }
    predictions = [Prediction(0, None)] * len(request.texts)
    if examples and vectors:
        predicted = predict_labels(
            np.stack([vector for vector, _ in examples]),
            [label_index for _, label_index in examples],
            np.stack(list(vectors.values())),
            backend.encoder.compute_distances,
            backend.check_cancelled,
        )
        for index, prediction in zip(vectors, predicted, strict=True):
            predictions[index] = prediction
    return predictions


def _get_embeddings(backend: EmbeddedBackend, texts: list[str]) -> dict[int, Embedding]:
    """Return the embeddings of `texts` by index, without those of texts that are too long for the encoder."""
    indices = [index for index, text in enumerate(texts) if len(text) <= MAX_CHARACTERS]
    return dict(zip(indices, backend.store.get_embeddings([texts[index] for index in indices]), strict=True))


COMPUTATIONS: dict[Computation, Callable[[EmbeddedBackend, dict[str, Any]], Any]] = {
    Computation.LOAD_ANSWERS: load_answers,
    Computation.SAVE_ANSWERS: save_answers,
    Computation.PREDICT_ANSWERS: predict_answers,
}
