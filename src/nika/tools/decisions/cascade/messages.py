"""The plain data that a batch exchanges with the computations that use the encoder and the store."""

from typing import Any

from msgspec import Struct

from nika.tools.computations import Computation
from nika.tools.decisions.questions import Scores, Source

CASCADE_COMPUTATIONS = (Computation.LOAD_ANSWERS, Computation.SAVE_ANSWERS, Computation.PREDICT_ANSWERS)


class Answer(Struct, frozen=True, array_like=True):
    """A model's answer about one text. It is stored, in traces too."""

    source: Source
    scores: Scores


class StoredAnswers(Struct, frozen=True):
    """What the store held for a question when a batch began."""

    last_id: int = 0  # the batch ignores later answers, so that a resume repeats its choices
    training_count: int = 0  # how many stored answers the encoder learns from
    answers: dict[int, Answer] = {}  # those about the batch's own texts, by text index


class PredictionRequest(Struct, frozen=True):
    """Asks for a prediction for each of `texts`, learnt from `answered_texts` and from the stored answers."""

    question_key: str
    last_id: int
    answered_texts: list[str]
    label_indices: list[int]  # of `answered_texts`
    texts: list[str]


def simulate_cascade_computation(computation: Computation, args: dict[str, Any]) -> Any:
    """Return the result of `computation` with an empty store and no encoder, so that the model answers every text."""
    return [[0, None]] * len(args["texts"]) if computation is Computation.PREDICT_ANSWERS else {}
