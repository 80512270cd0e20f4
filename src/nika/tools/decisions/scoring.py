"""Gets the scores for a text from any kind of model, with one call through the run. No I/O."""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from nika.errors import NikaError
from nika.models.messages import ScoringRequest
from nika.tools.computations import Computation
from nika.tools.decisions import chat, systemone
from nika.tools.decisions.calibration import compute_log_scores
from nika.tools.decisions.calibration_store import QuestionCalibration
from nika.tools.decisions.questions import Question, Scores, Source

if TYPE_CHECKING:
    from nika.tools.context import ModelContext


async def score_questions(
    model: str, text: str, questions: list[Question], context: ModelContext
) -> tuple[Source, list[Scores]]:
    """Return the source of the scores that `model` gives `text`, and the scores for each of `questions`."""
    score_with_model = _score_with_embedded_model if model.startswith("embedded/") else _score_with_served_model
    return await score_with_model(model, text, questions, context)


async def _score_with_embedded_model(
    model: str, text: str, questions: list[Question], context: ModelContext
) -> tuple[Source, list[Scores]]:
    stripped_questions = [
        replace(question, text="", descriptions={}) for question in questions
    ]  # an encoder reads neither
    payload = {"input": text, "questions": msgspec.to_builtins(stripped_questions)}
    reply = await context.call_model(
        ScoringRequest(model=model, text="\n".join((text, *questions[0].items)), payload=payload)
    )
    return "embedded", msgspec.convert(reply.scores, list[Scores])


async def _score_with_served_model(
    model: str, text: str, questions: list[Question], context: ModelContext
) -> tuple[Source, list[Scores]]:
    calibrations = [QuestionCalibration()] * len(questions)
    if any(question.examples is not None for question in questions):
        args = {"model": model, "questions": msgspec.to_builtins(questions)}
        calibrations = msgspec.convert(
            await context.run_computation(Computation.LOAD_CALIBRATIONS, args), list[QuestionCalibration]
        )
        questions = [
            replace(question, options=question.options or calibration.options)
            for question, calibration in zip(questions, calibrations, strict=True)
        ]

    protocol = systemone if model.startswith(("decision/", "typesafe/")) else chat
    reply = await context.call_model(protocol.build_request(model, text, questions))
    source, predictions = protocol.parse_reply(model, reply, questions)

    scores = []
    for question, calibration, (probabilities, match) in zip(questions, calibrations, predictions, strict=True):
        # A fit applies only to the source of probabilities that it was made on.
        fit = calibration.fit if calibration.source == source else None
        if fit is None and question.accuracy is not None:
            raise NikaError(
                "NIKA-DECISION-006",
                f"`{model}` was calibrated on {calibration.source} answers, and this one is {source}. "
                "Run `nika calibrate FILE TASK` again.",
            )
        values = compute_log_scores(probabilities, for_fitting=fit is not None)
        scores.append(Scores(values, calibration.options, fit, calibration.threshold, match=match))
    return source, scores
