"""The calibrations of served models, stored in `.nika/calibrations/`.

A file's name is a hash of everything that its fit depends on, so a stale calibration is never found.
"""

import asyncio
import os
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from nika.errors import NikaError
from nika.language.values import to_json
from nika.storage.atomic import write_atomically
from nika.tools.decisions.calibration import Calibration, Fit
from nika.tools.decisions.chat import PROMPT_VERSION
from nika.tools.decisions.examples import ExampleReader, Examples
from nika.tools.decisions.questions import Question, Source
from nika.trace.store import TraceStore

if TYPE_CHECKING:
    from nika.tools.context import ToolContext

_DIRECTORY = "calibrations"


class QuestionCalibration(Struct, frozen=True, omit_defaults=True):
    """The options and the stored calibration of a question."""

    options: tuple[str, ...] = ()
    source: Source | None = None
    fit: Fit | None = None
    threshold: float | None = None


class _CalibrationFile(Struct, frozen=True):
    source: Source
    calibration: Calibration


def get_calibration_path(root: str, model: str, questions: list[Question], name: str, examples: Examples) -> str:
    """Return the calibration path of the question `name`.

    `questions` are all those in the same request, with their options, since each can affect the answer.
    """
    question_keys = [(q.kind, q.name, q.text, q.options, q.descriptions, q.items) for q in questions]
    digest = sha256(to_json((PROMPT_VERSION, model, question_keys, name, examples.digest))).hexdigest()[:32]
    return f"{TraceStore(root).state_directory}/{_DIRECTORY}/{digest}.json"


def save_calibration(root: str, path: str, source: Source, calibration: Calibration) -> None:
    """Write `calibration` atomically to `path`, in the project at `root`."""
    TraceStore(root).ensure_directory(_DIRECTORY)
    write_atomically(path, to_json(_CalibrationFile(source, calibration)), mode=0o600)


def load_examples(questions: list[Question], context: ToolContext) -> tuple[list[Question], dict[str, Examples]]:
    """Return the questions with their options filled in, and the examples of each question that has any."""
    reader = context.resources.get_or_create(ExampleReader, ExampleReader)
    examples = {q.name: reader.read(q, context) for q in questions if q.examples is not None}
    filled = [msgspec.structs.replace(q, options=q.options or examples[q.name].options) for q in questions]
    return filled, examples


async def load_calibrations(args: dict[str, Any], context: ToolContext) -> Any:
    """Return a `QuestionCalibration`, as a dict, for each of `questions`. Raises NIKA-DECISION-006."""
    context.resources.get_or_create(
        ExampleReader, ExampleReader
    )  # created on the event loop, so that threads share one
    questions = msgspec.convert(args["questions"], list[Question])
    return msgspec.to_builtins(await asyncio.to_thread(_read_calibrations, args["model"], questions, context))


def _read_calibrations(model: str, questions: list[Question], context: ToolContext) -> list[QuestionCalibration]:
    questions, examples = load_examples(questions, context)
    calibrations = []
    for question in questions:
        question_examples = examples.get(question.name)
        stored = (
            _load_file(get_calibration_path(context.project.root, model, questions, question.name, question_examples))
            if question_examples
            else None
        )
        if stored:
            threshold = None if question.accuracy is None else stored.calibration.find_threshold(question.accuracy)
            calibrations.append(QuestionCalibration(question.options, stored.source, stored.calibration.fit, threshold))
        elif question.accuracy is None:
            calibrations.append(QuestionCalibration(question.options))
        else:
            raise NikaError(
                "NIKA-DECISION-006",
                f"`accuracy` needs a calibration, and `{model}` has none for this question and these examples. "
                "Run `nika calibrate FILE TASK`, or use `min_confidence`.",
            )
    return calibrations


def _load_file(path: str) -> _CalibrationFile | None:
    try:
        return _decode_file(path, os.stat(path).st_mtime_ns)
    except FileNotFoundError, msgspec.DecodeError:
        return None


@lru_cache(maxsize=64)
def _decode_file(path: str, mtime_ns: int) -> _CalibrationFile:
    with open(path, "rb") as file:
        return msgspec.json.decode(file.read(), type=_CalibrationFile)
