"""The decision tools. They do no I/O: each calls a model through the run, and decides from its scores."""

from functools import partial
from typing import TYPE_CHECKING, Any

from nika.catalog.tools.decisions import find_model_errors, select_decision_model
from nika.errors import NikaError
from nika.tools.decisions.calibration import compute_log_scores
from nika.tools.decisions.outputs import build_output, combine_outputs
from nika.tools.decisions.questions import Question, Scores, Source, parse_input, parse_inputs, parse_questions
from nika.tools.decisions.scoring import score_questions

if TYPE_CHECKING:
    from nika.tools.context import ModelContext


async def _run_decision(kind: str, args: dict[str, Any], context: ModelContext) -> Any:
    model = select_decision_model(args, context.project.decision_model)
    assert model is not None  # every argument is known by now
    for problem in find_model_errors(kind, args, model):
        raise NikaError(problem.code, problem.message)
    questions = parse_questions(kind, args)
    if "inputs" in args:
        from nika.tools.decisions.batch import Batch

        return await Batch(model, questions[0], parse_inputs(args), context).classify(args.get("agreement"))
    text = parse_input(args["input"])
    if kind in ("anomaly", "dedupe") and not questions[0].items:
        return _decide_without_items(questions[0], model)
    source, scores = await score_questions(model, text, questions, context)
    answers = {
        question.name: build_output(question, question_scores, source)
        for question, question_scores in zip(questions, scores, strict=True)
    }
    return combine_outputs(answers, source) if kind == "ask" else answers[""]


def _decide_without_items(question: Question, model: str) -> dict[str, Any]:
    """Return the output for an empty list, without a model call: `unique` for dedupe, `uncertain` for anomaly."""
    sources: dict[str, Source] = {"embedded": "embedded", "decision": "decision-model"}
    probabilities = (0.0, 1.0) if question.kind == "dedupe" else (0.5, 0.5)
    scores = Scores(compute_log_scores(probabilities, for_fitting=False))
    return build_output(question, scores, sources.get(model.partition("/")[0], "self-reported"))


classify = partial(_run_decision, "classify")
gate = partial(_run_decision, "gate")
score = partial(_run_decision, "score")
ask = partial(_run_decision, "ask")
anomaly = partial(_run_decision, "anomaly")
dedupe = partial(_run_decision, "dedupe")
