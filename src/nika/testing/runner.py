"""Runs one test case: with a virtual clock, a seed, one unit at a time, placeholders for secrets, and no trace."""

import os
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nika.application.preparation import InvalidWorkflowError, require_runnable, resolve_secrets
from nika.application.result import Result, build_result
from nika.audit.check import check_file
from nika.audit.model_override import ALL_TASKS, ModelOverride
from nika.engine.context import QuestionResponse
from nika.engine.directives import find_address_error
from nika.engine.run import Run
from nika.engine.spec import RunSpec
from nika.errors import UsageError
from nika.executors.mock import MockExecutor, Stubs
from nika.executors.overlay import Overlay
from nika.executors.stubs import StubQueue
from nika.language.inputs import bind_inputs
from nika.language.model import Secret, Workflow
from nika.language.templates import format_as_text
from nika.language.values import to_plain
from nika.project.settings import Project
from nika.security.secrets import Secrets, get_secret_label, mask_tokens
from nika.testing.case import STUB_SECTIONS, Case, build_case_error, find_case_paths
from nika.trace.answers import parse_answer
from nika.trace.checkpoint import Checkpoint, Question
from nika.trace.events import QuestionOpened, RunStarted, TraceEntry

_RUN_NAME = "test"


class CaseResult(Struct, frozen=True):
    """The result of one test case.

    Attributes:
        outcome: What is compared with the case's `expected`, or stored as it.
        unused_stubs: The `SECTION.TASK` of each stub that no call used.
    """

    outcome: dict[str, Any]
    result: Result
    unused_stubs: list[str]


def load_checked_workflow(path: str, project: Project) -> Workflow:
    """Load the workflow at `path`. It raises what a run would, except for a missing model or sandbox."""
    report = check_file(path, project, hints=False)
    if report.tasks_without_model:
        report = check_file(path, project, model=ModelOverride("mock/echo", frozenset((ALL_TASKS,))), hints=False)
    if report.workflow is None or not report.valid:
        raise InvalidWorkflowError(report)
    require_runnable(report, report.workflow, replace(project, sandbox=False))
    return report.workflow


async def run_test_case(workflow: Workflow, project: Project, case: Case, case_path: str) -> CaseResult:
    """Run `workflow` with the inputs, files and stubs of `case`.

    Raises:
        UsageError: The case does not fit the workflow. The message names `case_path`.
    """
    _validate_stub_addresses(workflow, case, case_path)
    secrets = _create_placeholder_secrets(workflow, project)
    spec = _build_spec(workflow, case, case_path, secrets)
    stubs = Stubs(StubQueue(case.models), StubQueue(case.processes), StubQueue(case.tools))
    answers: StubQueue[Any] = StubQueue(case.answers)
    case_paths = find_case_paths(os.path.join(project.root, workflow.path))
    with TemporaryDirectory(prefix="nika-test-") as directory:
        overlay = Overlay(os.path.realpath(directory), frozenset(map(os.path.realpath, case_paths)))
        _write_case_files(overlay, project.root, case, case_path)
        executor = MockExecutor(project, secrets, stubs, overlay, spec)
        run = Run(replace(workflow, seed=workflow.seed or 0), spec, project, executor, _NullSink(), secrets)
        answerer = _StubAnswerer(answers, executor)
        run.journal.observers.append(answerer.observe_entry)
        run.set_question_handler(answerer.answer_question)
        run.begin()
        try:
            await run.execute()
        finally:
            await executor.aclose()
        run.end()
    if executor.case_errors:
        raise build_case_error(case_path, executor.case_errors[0])
    result = build_result(run.journal.state, spec.id, "", "")
    queues: list[StubQueue[Any]] = [stubs.models, stubs.processes, stubs.tools, answers]
    unused_stubs = [
        f"{section}.{address}"
        for section, queue in zip(STUB_SECTIONS, queues, strict=True)
        for address in queue.list_unused_addresses()
    ]
    return CaseResult(to_plain(_build_outcome(result, secrets.mask_secrets(executor.effects))), result, unused_stubs)


def _validate_stub_addresses(workflow: Workflow, case: Case, case_path: str) -> None:
    for section in STUB_SECTIONS:
        for address in getattr(case, section):
            if error := find_address_error(workflow, address):
                raise build_case_error(case_path, f"in `{section}`, {error}{'' if error.endswith('?') else '.'}")


def _create_placeholder_secrets(workflow: Workflow, project: Project) -> Secrets:
    """Give each secret a placeholder value, which differs even for two secrets with one label."""
    declarations_by_label: dict[str, list[tuple[str, str]]] = {}

    def create_placeholder(name: str, secret: Secret, root: str) -> str:
        label, declaration = get_secret_label(secret), (secret.source, secret.key)
        declarations = declarations_by_label.setdefault(label, [])
        if declaration not in declarations:
            declarations.append(declaration)
        index = declarations.index(declaration)
        return f"placeholder-{index + 1}-for-{label}-secret" if index else f"placeholder-for-{label}-secret"

    return resolve_secrets(workflow, project, create_placeholder)


def _build_spec(workflow: Workflow, case: Case, case_path: str, secrets: Secrets) -> RunSpec:
    try:
        inputs = bind_inputs(workflow, case.inputs, usage="under `inputs`, as {name}: VALUE")
    except UsageError as error:
        raise build_case_error(case_path, error.message) from None
    start_seconds = case.now.replace(tzinfo=case.now.tzinfo or UTC).timestamp() if case.now else 0
    return RunSpec(
        id=_RUN_NAME,
        manifest=RunStarted(),
        inputs=secrets.tokenize_secrets(inputs),
        checkpoint=Checkpoint(),
        user_name=_RUN_NAME,
        virtual_start_ns=round(start_seconds * 1e6) * 1000,
    )


def _write_case_files(overlay: Overlay, root: str, case: Case, case_path: str) -> None:
    for name, content in case.files.items():
        try:
            path = Path(overlay.get_override_path(os.path.realpath(os.path.join(root, name))))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(format_as_text(content).encode())
        except OSError, ValueError:
            raise build_case_error(case_path, f"in `files`, {name!r} cannot be a file's path.") from None


def _build_outcome(result: Result, effects: list[dict[str, Any]]) -> dict[str, Any]:
    """Only the code of an error is kept, so that a reworded message fails no test."""
    tasks = {}
    for address, task in result.tasks.items():
        fields = {"status": task.status, "output": task.output, "error": task.error and task.error["code"]}
        tasks[address] = {name: value for name, value in fields.items() if value is not None}
    outcome = {"tasks": tasks, "effects": effects, "outputs": result.outputs}
    if result.error:
        outcome["error"] = result.error["code"]
    return outcome | {"state": result.state}


class _StubAnswerer:
    """Logs each question as an effect of `executor`, and answers it from `answers` unless a supervisor does."""

    def __init__(self, answers: StubQueue[Any], executor: MockExecutor) -> None:
        self._answers = answers
        self._executor = executor
        self._pending_answers: dict[str, Any] = {}  # by question address

    def observe_entry(self, entry: TraceEntry) -> None:
        if isinstance(event := entry.event, QuestionOpened):
            address = str(event.unit)
            self._executor.effects.append({"task": address, "question": mask_tokens(event.arguments["message"])})
            self._pending_answers[address] = self._answers.get_next_stub(event.unit)

    async def answer_question(self, question: Question) -> QuestionResponse | None:
        answer = self._pending_answers.pop(question.task)
        if answer is None:
            return None
        try:
            return QuestionResponse(parse_answer(question, answer), _RUN_NAME)
        except UsageError as error:
            self._executor.case_errors.append(error.message.removesuffix(" The question is still open."))
            raise


class _NullSink:
    """A `TraceSink` that discards everything."""

    def write(self, line: bytes) -> None:
        pass

    def store(self, name: str, data: bytes) -> None:
        pass

    async def sync(self) -> None:
        pass
