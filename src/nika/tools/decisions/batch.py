"""`nika:classify` with `inputs`: one result for each text, and with `agreement`, few calls to the chat model. No I/O.

Invariants:
- Each distinct text is one recorded call of its own, so no answer is paid for twice, whatever is asked in what order.
- What the store held at the start, and what the encoder answered, are recorded too. So a resume gives the same labels
  even if the store has changed.
"""

from collections import Counter
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from nika.catalog.formatting import format_dollars
from nika.errors import NikaError
from nika.language.values import to_json
from nika.tools.computations import Computation
from nika.tools.decisions import chat
from nika.tools.decisions.calibration import compute_log_scores
from nika.tools.decisions.cascade.messages import Answer, PredictionRequest, StoredAnswers
from nika.tools.decisions.cascade.pool import Prediction
from nika.tools.decisions.cascade.procedure import Cascade
from nika.tools.decisions.outputs import build_output, choose_option, compute_probabilities
from nika.tools.decisions.questions import Question, Scores
from nika.tools.decisions.scoring import score_questions

if TYPE_CHECKING:
    from nika.tools.context import ModelContext

_PROGRESS_STEPS = 20  # lines of progress, if the model answers every text
_MIN_PROGRESS_STEP = 256
_NO_LABEL = -1  # the index of `uncertain`, which no prediction agrees with

type _PredictedLabels = list[tuple[int, int, float]]  # a text index, a label index and its confidence


class Batch:
    """Answers `question` about each of `inputs` with `model`. A text index counts the distinct inputs."""

    def __init__(self, model: str, question: Question, inputs: list[str], context: ModelContext) -> None:
        self._model = model
        self._question = question
        self._inputs = inputs
        self._context = context
        self._occurrences = Counter(inputs)
        self._texts = list(self._occurrences)
        self._local_texts = context.admit_texts(self._texts)  # what the encoder and the store see
        identity = (chat.PROMPT_VERSION, model, question.text, question.options, question.descriptions)
        self._question_key = sha256(to_json(identity)).hexdigest()
        self._answers: dict[int, Answer] = {}
        self._asked_indices: list[int] = []
        self._stored: StoredAnswers | None = None
        self._progress_step = max(len(self._texts) // _PROGRESS_STEPS, _MIN_PROGRESS_STEP)

    async def classify(self, agreement: float | None) -> list[dict[str, Any]]:
        """Return the output for each input, in order."""
        identity = (self._question_key, self._question, self._inputs, agreement)
        predicted: _PredictedLabels = []
        if agreement is None:
            await self._context.run_recorded_step(identity, partial(self._ask_remaining, set()))
        else:
            args = {"question_key": self._question_key, "texts": self._local_texts}
            load_answers = partial(self._context.run_computation, Computation.LOAD_ANSWERS, args)
            stored = await self._context.run_recorded_step(identity, load_answers)
            self._stored = msgspec.convert(stored, StoredAnswers, str_keys=True)
            self._answers |= self._stored.answers
            predicted = await self._context.run_recorded_step("cascade", partial(self._run_cascade, agreement))
        await self._ask_remaining({index for index, _, _ in predicted})  # replays the calls of a replayed step

        outputs = {
            self._texts[index]: self._build_prediction_output(label_index, confidence)
            for index, label_index, confidence in predicted
        }
        for index, answer in self._answers.items():
            outputs[self._texts[index]] = build_output(self._question, answer.scores, answer.source)
        return [outputs[text] for text in self._inputs]

    async def ask_chat_model(self, text_indices: list[int]) -> dict[int, int]:
        """Return the index of the model's label for each text."""
        await self._ask_model(text_indices)
        return {index: self._choose_label(self._answers[index].scores) for index in text_indices}

    async def predict_labels(self, text_indices: list[int]) -> list[Prediction]:
        """Return the encoder's prediction for each text, learnt from every answer so far."""
        assert self._stored is not None
        asked_values = [self._answers[index].scores.values for index in self._asked_indices]
        request = PredictionRequest(
            self._question_key,
            self._stored.last_id,
            [self._local_texts[index] for index in self._asked_indices],
            [values.index(max(values)) for values in asked_values],
            [self._local_texts[index] for index in text_indices],
        )
        predictions = await self._context.run_computation(Computation.PREDICT_ANSWERS, msgspec.to_builtins(request))
        return msgspec.convert(predictions, list[Prediction])

    async def _run_cascade(self, agreement: float) -> _PredictedLabels:
        assert self._stored is not None
        unanswered = {
            index: count for index, count in enumerate(self._occurrences.values()) if index not in self._answers
        }
        seed = sha256(to_json((self._question_key, self._stored.last_id, self._local_texts))).hexdigest()
        cascade = Cascade(self, unanswered, len(self._inputs), agreement, seed)
        await cascade.run(len(self._question.options), self._stored.training_count)
        pool = cascade.pool
        self._report_savings(agreement, len(pool.occurrences), len(self._stored.answers))
        return [
            (index, pool.predictions[index].label_index, round(1 - pool.error_probabilities[index], 6))
            for index in pool.occurrences
        ]

    async def _ask_remaining(self, predicted_indices: set[int]) -> None:
        known_indices = self._answers.keys() | predicted_indices
        await self._ask_model([index for index in range(len(self._texts)) if index not in known_indices])

    async def _ask_model(self, text_indices: list[int]) -> None:
        if not text_indices:
            return
        entries = [((self._question_key, self._texts[index]), partial(self._ask_text, index)) for index in text_indices]
        answer_count = len(self._answers)
        try:
            await self._context.run_entries(entries)
        except NikaError as error:
            if self._asked_indices or len(self._answers) > answer_count:
                error.unbilled = False  # so that no fallback model is paid for the same texts
            raise
        self._asked_indices += text_indices
        if self._stored is not None:
            answers = msgspec.to_builtins([(self._local_texts[index], self._answers[index]) for index in text_indices])
            args = {"question_key": self._question_key, "answers": answers}
            await self._context.run_computation(Computation.SAVE_ANSWERS, args)

    async def _ask_text(self, index: int, context: ModelContext) -> None:
        text = self._texts[index]
        try:
            source, (scores,) = await score_questions(self._model, text, [self._question], context)
        except NikaError as error:
            error.message = f"`inputs[{self._inputs.index(text)}]`: {error.message}"
            raise
        self._answers[index] = Answer(source, scores)
        if len(self._answers) % self._progress_step == 0:
            context.report_progress(f"{self._model} has answered {len(self._answers):,} of {len(self._texts):,} texts")

    def _choose_label(self, scores: Scores) -> int:
        chosen = choose_option(compute_probabilities(scores), self._question.min_confidence, out_of_distribution=False)
        return _NO_LABEL if chosen is None else chosen

    def _build_prediction_output(self, label_index: int, confidence: float) -> dict[str, Any]:
        """The audit covered this label, so `min_confidence` does not replace it with `uncertain`."""
        label_count = len(self._question.options)
        probabilities = [(1 - confidence) / (label_count - 1)] * label_count
        probabilities[label_index] = confidence
        scores = Scores(compute_log_scores(probabilities, for_fitting=False))
        return build_output(replace(self._question, min_confidence=0), scores, "embedded")

    def _report_savings(self, agreement: float, predicted_count: int, stored_count: int) -> None:
        saved_count = len(self._inputs) - len(self._asked_indices)
        saved_cost = saved_count * self._context.get_mean_call_cost()
        sources = {
            f"by the encoder, at an agreement of {agreement * 100:g}% or more": predicted_count,
            "from stored answers": stored_count,
            "repeated": len(self._inputs) - len(self._texts),
        }
        details = "; ".join(f"{count:,} {source}" for source, count in sources.items() if count)
        message = f"labelled {len(self._inputs):,} texts with {len(self._asked_indices):,} calls to {self._model}"
        if saved_count:
            cost_text = f" and about {format_dollars(saved_cost)}" if saved_cost else ""
            message += f", saving {saved_count:,} calls{cost_text} ({details})"
        self._context.report_progress(message)
