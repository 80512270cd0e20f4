"""Measures a decision step on its labelled examples, and stores the calibration of a served model."""

import os
from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from nika.application.backend import RunRequest
from nika.application.calibration_workflow import build_calibration_workflow, build_uncalibrated_arguments
from nika.application.options import validate_options
from nika.application.result import Result
from nika.application.service import WorkflowService
from nika.audit.constant_evaluator import ConstantEvaluator, is_fully_known
from nika.audit.context import AnalysisContext
from nika.audit.effective_permits import get_task_permits
from nika.audit.model_uses import DECISION_TOOL_NAMES
from nika.catalog.formatting import format_suggestion
from nika.catalog.tools import TOOLS
from nika.catalog.tools.arguments import validate_arguments
from nika.catalog.tools.decisions import find_model_errors, select_decision_model, split_by_model
from nika.errors import NikaError, UsageError
from nika.language.inputs import bind_inputs, parse_input_text
from nika.language.model import InvokeTool, Task, Workflow
from nika.language.values import to_json
from nika.tools.context import EffectContext, create_standalone_context
from nika.tools.decisions import calibration_store
from nika.tools.decisions.backends import get_embedded_backend
from nika.tools.decisions.calibration import Sample, calibrate_samples, compute_log_scores
from nika.tools.decisions.metrics import Measurement, measure_question
from nika.tools.decisions.questions import Question, Source, parse_questions
from nika.trace.events import ModelReplied, TraceEntry
from nika.trace.status import RunStatus


class CalibrationReport(Struct, frozen=True, kw_only=True):
    """The outcome of calibrating one step."""

    model: str
    has_named_questions: bool  # true for `nika:ask`; the other tools have one question, whose name is ""
    measurements: dict[str, Measurement]  # by question name
    stored_paths: list[str]  # relative to the project root; empty for an embedded model


class CalibrationListener(Protocol):
    """Follows the run that sends the examples to a served model."""

    def report_start(self, model: str, example_count: int) -> None: ...

    def report_progress(self, reply_count: int, example_count: int) -> None: ...

    def report_result(self, result: Result) -> None: ...


class DecisionCalibrator:
    """Calibrates the decision step `task_name` of an audited `workflow`.

    Args:
        variables: Inputs as text. With literals and constants, they must determine every argument but `input`.

    Raises:
        UsageError: There is no such step, or one of its arguments is unknown or invalid.
    """

    def __init__(
        self, service: WorkflowService, workflow: Workflow, task_name: str, variables: Mapping[str, str]
    ) -> None:
        project = service.project.load_settings()
        self._service = service
        self._workflow = workflow
        self._task, verb = _find_decision_step(workflow, task_name)
        self._kind = verb.tool.removeprefix("nika:")
        self._arguments = split_by_model(_evaluate_arguments(workflow, self._task, verb, variables))[0]
        self._model = select_decision_model(self._arguments, project.decision_model) or ""
        argument_errors = validate_arguments(TOOLS[verb.tool], self._arguments)
        for error in argument_errors or find_model_errors(self._kind, self._arguments, self._model):
            raise UsageError(error.code, error.message)
        permits = get_task_permits(AnalysisContext(workflow, project), self._task)
        self._context = create_standalone_context(project, EffectContext(permits=permits))

    async def calibrate_step(self, listener: CalibrationListener, max_cost_usd: float | None) -> CalibrationReport:
        """Measure every question that has examples. `max_cost_usd` limits the calls to a served model.

        Raises:
            NikaError: The examples are missing or too few, or the run that sends them to the model did not succeed.
        """
        questions = parse_questions(self._kind, self._arguments)
        questions, examples = calibration_store.load_examples(questions, self._context)
        if not examples or (self._kind in ("anomaly", "dedupe") and not questions[0].items):
            message = f"task `{self._task.name}` has nothing to be measured on. Give it `examples`."
            raise UsageError("NIKA-USAGE-001", message)
        for question_examples in examples.values():
            question_examples.check_minimum_count()
        labelled_questions = [question for question in questions if question.name in examples]
        if self._model.startswith("embedded/"):
            return self._build_report(await self._measure_embedded_model(labelled_questions), [])

        texts = list(dict.fromkeys(text for question_examples in examples.values() for text in question_examples.texts))
        answers = await self._collect_answers(questions, texts, listener, max_cost_usd)
        source, root = self._get_common_source(answers), self._context.project.root
        measurements, stored_paths = {}, []
        for question in labelled_questions:
            question_examples = examples[question.name]
            samples = [
                Sample(_get_log_scores(question, answers[text]), label_index)
                for text, label_index in zip(question_examples.texts, question_examples.label_indices, strict=True)
            ]
            calibration = calibrate_samples(samples)
            path = calibration_store.get_calibration_path(
                root, self._model, questions, question.name, question_examples
            )
            calibration_store.save_calibration(root, path, source, calibration)
            stored_paths.append(os.path.relpath(path, root))
            measurements[question.name] = measure_question(question, samples, calibration, source)
        return self._build_report(measurements, stored_paths)

    def _build_report(self, measurements: dict[str, Measurement], stored_paths: list[str]) -> CalibrationReport:
        return CalibrationReport(
            model=self._model,
            has_named_questions=self._kind == "ask",
            measurements=measurements,
            stored_paths=stored_paths,
        )

    async def _measure_embedded_model(self, questions: list[Question]) -> dict[str, Measurement]:
        measurements = {}
        try:
            backend = get_embedded_backend(self._model, self._context)
            for question in questions:
                samples = await backend.get_held_out_samples(question, self._context)
                measurements[question.name] = measure_question(
                    question, samples, calibrate_samples(samples), "embedded"
                )
        finally:
            await self._context.resources.aclose()
        return measurements

    async def _collect_answers(
        self, questions: list[Question], texts: list[str], listener: CalibrationListener, max_cost_usd: float | None
    ) -> dict[str, Any]:
        """Return the model's answer by text. It is asked in an ordinary run, so the step's fences apply."""
        arguments = build_uncalibrated_arguments(self._kind, questions)
        document = build_calibration_workflow(self._workflow, self._task, self._kind, self._model, list(arguments))
        options = validate_options({"inputs": {"texts": texts, **arguments}, "max_cost_usd": max_cost_usd})
        reply_count = 0

        def count_reply(entry: TraceEntry) -> None:
            nonlocal reply_count
            if isinstance(entry.event, ModelReplied):
                reply_count += 1
                listener.report_progress(reply_count, len(texts))

        listener.report_start(self._model, len(texts))
        with TemporaryDirectory() as directory:
            path = os.path.join(directory, "calibrate.nika.yaml")
            with open(path, "wb") as file:
                file.write(to_json(document))
            handle = await self._service.start_run(RunRequest(path, options), [count_reply])
            result = await handle.wait()
        listener.report_result(result)
        if result.error:
            raise NikaError.from_record(result.error)
        if result.state != RunStatus.SUCCESS:
            raise NikaError("NIKA-CANCEL-001", "the run was stopped, so nothing is stored.")
        return dict(zip(texts, result.outputs["answers"], strict=True))

    def _get_common_source(self, answers: dict[str, Any]) -> Source:
        sources: set[Source] = {answer["source"] for answer in answers.values()}
        if len(sources) > 1:
            raise NikaError(
                "NIKA-DECISION-005",
                f"`{self._model}` gave log-probabilities for only some examples, so no one fit covers its answers.",
            )
        return sources.pop()


def _find_decision_step(workflow: Workflow, name: str) -> tuple[Task, InvokeTool]:
    steps = {
        task.name: (task, task.verb)
        for task in workflow.tasks.values()
        if isinstance(task.verb, InvokeTool) and task.verb.tool in DECISION_TOOL_NAMES
    }
    if name not in steps:
        suggestion = format_suggestion(name, steps) or f" It has: {', '.join(steps) or 'none'}."
        raise UsageError("NIKA-USAGE-001", f"`{workflow.name}` has no decision step `{name}`.{suggestion}")
    return steps[name]


def _evaluate_arguments(
    workflow: Workflow, task: Task, verb: InvokeTool, variables: Mapping[str, str]
) -> dict[str, Any]:
    """Return the arguments of `verb`, with an empty `input`. Raises UsageError if one is known only at run time."""
    provided_inputs = {name: parse_input_text(text, workflow.inputs.get(name)) for name, text in variables.items()}
    # Only the provided inputs are validated, because one that feeds `input` alone is not needed.
    optional_inputs = {name: replace(declaration, required=False) for name, declaration in workflow.inputs.items()}
    bind_inputs(replace(workflow, inputs=optional_inputs), provided_inputs)
    arguments = {**ConstantEvaluator(workflow, provided_inputs).evaluate_value(task, verb.args), "input": ""}
    arguments.pop("inputs", None)
    for name, value in arguments.items():
        if not is_fully_known(value):
            raise UsageError(
                "NIKA-USAGE-001",
                f"`{name}` of task `{task.name}` is not known before a run. To calibrate the step, take it from a "
                "literal, a constant or an input (--var).",
            )
    return arguments


def _get_log_scores(question: Question, output: dict[str, Any]) -> list[float]:
    answer = output["answers"][question.name] if question.name else output
    if "probabilities" in answer:
        return compute_log_scores((answer["probabilities"][option] for option in question.options), for_fitting=True)
    return compute_log_scores((answer["probability"], 1 - answer["probability"]), for_fitting=True)
