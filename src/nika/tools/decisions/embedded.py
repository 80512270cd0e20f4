"""The in-process backend. One thread owns the encoder and every fitted model, so none of them needs a lock.

The calls of a fan-out are queued on the event loop, and that thread processes them in batches.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Struct

from nika.errors import NikaError
from nika.models.messages import Reply, Usage
from nika.tools.decisions.calibration import Calibration, Sample, calibrate_samples
from nika.tools.decisions.classifier import Classifier
from nika.tools.decisions.comparison import Comparison
from nika.tools.decisions.download import locate_encoder_files
from nika.tools.decisions.encoder import Encoder, check_text_length
from nika.tools.decisions.examples import ExampleReader, Examples
from nika.tools.decisions.questions import Question, Scores
from nika.tools.decisions.store import DecisionStore

if TYPE_CHECKING:
    from nika.tools.context import ToolContext

_BATCH_SIZE = 32  # half of a fan-out's usual width, so the event loop records one half while the other is encoded


class _PendingCall(NamedTuple):
    text: str
    questions: list[Question]
    context: ToolContext
    reply: asyncio.Future[Reply]


class _FittedModel(Struct, frozen=True):
    classifier: Classifier | None
    samples: list[Sample]  # empty if `classifier` has them
    calibration: Calibration
    thresholds: dict[float, float] = {}


class _LruCache:
    """A least-recently-used cache."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._entries: dict[object, Any] = {}

    def get[T](self, key: object, factory: Callable[[], T]) -> T:
        value: T = self._entries.pop(key, None) or factory()
        self._entries[key] = value
        if len(self._entries) > self._max_size:
            del self._entries[next(iter(self._entries))]
        return value


class EmbeddedBackend:
    """The backend for one encoder in one run."""

    def __init__(self, model: str, context: ToolContext) -> None:
        self._model = model
        self._file_guard = context.file_guard
        self._root = context.project.root
        self._example_reader = context.resources.get_or_create(ExampleReader, ExampleReader)
        self._executor = ThreadPoolExecutor(1, "nika-decisions")
        self._pending_calls: list[_PendingCall] = []
        self._batch_task: asyncio.Task[None] | None = None
        self._closed = False
        self._fits = _LruCache(64)
        self._comparisons = _LruCache(8)

    async def score_payload(self, payload: dict[str, Any], context: ToolContext) -> Reply:
        """Return the scores for the `input` and `questions` in `payload`."""
        check_text_length(payload["input"])
        questions = msgspec.convert(payload["questions"], list[Question])
        call = _PendingCall(payload["input"], questions, context, asyncio.get_running_loop().create_future())
        self._pending_calls.append(call)
        if self._batch_task is None or self._batch_task.done():
            self._batch_task = asyncio.create_task(self._process_batches())
        return await call.reply

    async def get_held_out_samples(self, question: Question, context: ToolContext) -> list[Sample]:
        """Return the held-out scores of the examples of `question`."""

        def get_samples() -> list[Sample]:
            fitted = self._get_fitted_model(question, self._example_reader.read(question, context))
            return fitted.classifier.samples if fitted.classifier else fitted.samples

        return await self.run_on_thread(get_samples)

    async def run_on_thread[T](self, function: Callable[[], T]) -> T:
        """Return the result of `function`, which may use `encoder` and `store`."""
        return await asyncio.wrap_future(self._executor.submit(function))

    async def aclose(self) -> None:
        self._closed = True
        if self._batch_task:
            self._batch_task.cancel()
        if "store" in self.__dict__:
            self._executor.submit(self.store.close)
        self._executor.shutdown(wait=False)  # what is still queued ends at its first `check_cancelled`

    def check_cancelled(self) -> None:
        """Raise NikaError once the run has ended."""
        if self._closed:
            raise NikaError("NIKA-CANCEL-001", "the run has ended")

    async def _process_batches(self) -> None:
        loop = asyncio.get_running_loop()
        while self._pending_calls:
            batch = [call for call in self._pending_calls[:_BATCH_SIZE] if not call.reply.cancelled()]
            del self._pending_calls[:_BATCH_SIZE]
            results = await loop.run_in_executor(self._executor, self._score_batch, batch)
            for call, result in zip(batch, results, strict=True):
                if call.reply.cancelled():
                    continue
                if isinstance(result, Reply):
                    call.reply.set_result(result)
                else:
                    call.reply.set_exception(result)

    # The methods below run on the thread.

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(*locate_encoder_files(self._model, self._file_guard, self.check_cancelled), self.check_cancelled)

    @cached_property
    def store(self) -> DecisionStore:
        return DecisionStore(self._root, self.encoder)

    def _score_batch(self, batch: list[_PendingCall]) -> list[Reply | Exception]:
        try:
            self.encoder.encode([call.text for call in batch])
        except Exception as error:
            return [error] * len(batch)
        results: list[Reply | Exception] = []
        for call in batch:
            try:
                results.append(self._score_call(call))
            except Exception as error:  # fails only this call
                results.append(error)
        return results

    def _score_call(self, call: _PendingCall) -> Reply:
        scores = [self._score_question(call.text, question, call.context) for question in call.questions]
        token_count = self.encoder.encode([call.text])[0].token_count
        if items := call.questions[0].items:
            token_count += self._get_comparison(items).token_count
        return Reply(scores=msgspec.to_builtins(scores), usage=Usage(token_count, 0))

    def _score_question(self, text: str, question: Question, context: ToolContext) -> Scores:
        if question.examples is None:
            return self._compare_with_items(text, question)
        examples = self._example_reader.read(question, context)
        fitted = self._get_fitted_model(question, examples)
        if fitted.classifier:
            values, out_of_distribution = fitted.classifier.score_text(text)
            scores = Scores(
                values, () if question.options else examples.options, out_of_distribution=out_of_distribution
            )
        else:
            scores = self._compare_with_items(text, question)
        threshold = None
        if (accuracy := question.accuracy) is not None:
            if accuracy not in fitted.thresholds:
                fitted.thresholds[accuracy] = fitted.calibration.find_threshold(accuracy)
            threshold = fitted.thresholds[accuracy]
        return msgspec.structs.replace(scores, fit=fitted.calibration.fit, threshold=threshold)

    def _get_comparison(self, items: tuple[str, ...]) -> Comparison:
        return self._comparisons.get(items, lambda: Comparison(self.encoder, items))

    def _compare_with_items(self, text: str, question: Question) -> Scores:
        comparison = self._get_comparison(question.items)
        return comparison.score_duplicate(text) if question.kind == "dedupe" else comparison.score_anomaly(text)

    def _get_fitted_model(self, question: Question, examples: Examples) -> _FittedModel:
        def fit_model() -> _FittedModel:
            examples.check_minimum_count()
            if not question.items:
                classifier = Classifier(self.encoder, self.store, examples, self.check_cancelled)
                return _FittedModel(classifier, [], classifier.calibration)
            self.encoder.encode(examples.texts)
            scores = (self._compare_with_items(text, question) for text in examples.texts)
            samples = [
                Sample(score.values, label_index, score.out_of_distribution)
                for score, label_index in zip(scores, examples.label_indices, strict=True)
            ]
            return _FittedModel(None, samples, calibrate_samples(samples))

        return self._fits.get((examples.digest, question.items), fit_model)
