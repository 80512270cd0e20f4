"""Runs and scores one case. Its workflow and its scorer are ordinary runs, which continue after an interruption."""

import asyncio
import os
import shutil
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from nika.engine.budget import Account, LimitName
from nika.engine.context import QuestionHandler, QuestionResponse
from nika.engine.run import Run
from nika.engine.spec import RunSpec
from nika.errors import NikaError, UsageError
from nika.evaluation.cases import Case
from nika.evaluation.database import ResultDatabase, RunSlot
from nika.evaluation.matching import find_mismatches
from nika.evaluation.plan import SCORER_INPUTS, AuditedWorkflow, EvaluationPlan
from nika.evaluation.results import CaseError, CaseResult
from nika.executors.case import CaseExecutor, CaseFiles, SharedResources
from nika.executors.reply_recordings import RECORDING_ERROR_CODE, CaseRecorder, Recordings
from nika.executors.stubs import StubQueue
from nika.language.inputs import bind_inputs
from nika.language.templates import format_as_text
from nika.language.values import to_plain
from nika.security.secrets import mask_tokens
from nika.trace.answers import parse_answer
from nika.trace.checkpoint import Checkpoint, Question
from nika.trace.file import TraceFile, generate_run_id
from nika.trace.reducer import RunState
from nika.trace.status import RunStatus
from nika.trace.store import TraceStore
from nika.trace.unit_key import Unit

if TYPE_CHECKING:
    from nika.application.previous_attempt import PreviousAttempt

_ANSWERER = "evaluation"
_SHARED_LIMIT = "max_cost_usd"  # the `limit` in the details of a budget error


class SharedAccount(Account):
    """The cost limit of all runs together. Its error stops the evaluation, where a run's own budget fails one case."""

    def build_exhausted_error(self, limit: LimitName, cause: str) -> NikaError:
        error = super().build_exhausted_error(limit, cause)
        error.details["limit"] = _SHARED_LIMIT
        return error


class _CaseRun(NamedTuple):
    """What the workflow's run and the scorer's run of one slot have in common."""

    slot: RunSlot
    case: Case
    directory: str
    files: CaseFiles
    can_resume: bool


class _EndedRun(NamedTuple):
    state: RunState
    trace: str
    duration_ms: int


class CaseRunner:
    """Runs the cases of one evaluation.

    Args:
        workspace_directory: Holds a directory for each case in progress.
        is_continued: Whether the evaluation was interrupted before, so that a case may have a trace.
    """

    def __init__(
        self,
        plan: EvaluationPlan,
        shared: SharedResources,
        traces: TraceStore,
        database: ResultDatabase,
        account: SharedAccount | None,
        workspace_directory: str,
        *,
        is_continued: bool,
    ) -> None:
        self._plan = plan
        self._shared = shared
        self._traces = traces
        self._database = database
        self._account = account
        self._workspace_directory = workspace_directory
        self._is_continued = is_continued
        self._has_stopped = False
        self._recordings: Recordings | None = None
        if directory := plan.settings.record or plan.settings.replay:
            root, is_replaying = plan.project.root, bool(plan.settings.replay)
            self._recordings = Recordings(os.path.join(root, directory), is_replaying, root, plan.secrets)

    async def run_case(self, slot: RunSlot, case: Case) -> CaseResult:
        """Run and score `case`, and store the result.

        Raises:
            NikaError: The evaluation cannot go on: its cost limit is exhausted, or a recording is missing.
        """
        workspaces, case_run = self._plan.workspaces, _CaseRun(slot, case, "", CaseFiles(), self._is_continued)
        if workspaces.is_needed:
            directory = f"{self._workspace_directory}/{slot}"
            can_resume = self._is_continued and os.path.isdir(directory)  # its recorded writes must still be there
            case_run = _CaseRun(
                slot, case, directory, await asyncio.to_thread(workspaces.open_files, directory), can_resume
            )
        result = await self._score_case(case_run)
        self._database.add_result(slot, case.key, result)
        if case_run.directory:
            self._database.flush_results()  # without its files, the case could not be continued
            await asyncio.to_thread(shutil.rmtree, case_run.directory, ignore_errors=True)
        return result

    async def _score_case(self, case_run: _CaseRun) -> CaseResult:
        case = case_run.case
        ended = await self._run_workflow(
            case_run, "workflow", self._plan.variants[case_run.slot.model_index], case.inputs
        )
        error, spend = _find_error(ended.state), ended.state.total_spend
        outputs = None if error else _get_outputs(ended.state)
        result = CaseResult(
            index=case.index,
            repetition=case_run.slot.repetition,
            score=0.0,
            inputs=mask_tokens(case.inputs),
            expected=mask_tokens(case.expected),
            outputs=mask_tokens(outputs),
            error=error,
            cost_usd=spend.cost_usd,
            unpriced_calls=spend.unpriced_calls,
            duration_ms=ended.duration_ms,
            trace=ended.trace,
        )
        if error:
            return result
        if scorer := self._plan.scorer:
            return await self._run_scorer(case_run, scorer, outputs, result)
        mismatches = find_mismatches(result.expected, result.outputs)
        return replace(result, score=1 - len(mismatches) / len(case.expected), mismatches=mismatches)

    async def _run_scorer(
        self, case_run: _CaseRun, scorer: AuditedWorkflow, outputs: Any, result: CaseResult
    ) -> CaseResult:
        workflow_inputs = bind_inputs(self._plan.variants[0].workflow, case_run.case.inputs)
        values = zip(SCORER_INPUTS, (workflow_inputs, outputs, case_run.case.expected), strict=True)
        inputs = {name: value for name, value in values if name in scorer.workflow.inputs}
        try:
            bind_inputs(scorer.workflow, inputs)
        except UsageError as mismatch:
            return replace(result, error=CaseError(mismatch.code, mismatch.message, in_scorer=True))
        ended = await self._run_workflow(case_run, "scorer", scorer, inputs)
        result = replace(result, scorer_cost_usd=ended.state.total_spend.cost_usd)
        if error := _find_error(ended.state):
            return replace(result, error=replace(error, in_scorer=True))
        scorer_outputs = mask_tokens(_get_outputs(ended.state))
        score = scorer_outputs["score"]
        if not (isinstance(score, int | float) and 0 <= score <= 1):
            message = f"`score` must be a number from 0 to 1, and is {format_as_text(score)[:80]!r}."
            return replace(result, error=CaseError("NIKA-EVAL-004", message, in_scorer=True))
        return replace(result, score=float(score), scorer_outputs=scorer_outputs)

    async def _run_workflow(
        self, case_run: _CaseRun, role: str, audited: AuditedWorkflow, provided_inputs: dict[str, Any]
    ) -> _EndedRun:
        """Run `audited`, or continue its interrupted run, or return the run that had ended before the interruption."""
        plan, name, run_id = self._plan, f"{case_run.slot}/{role}", generate_run_id()
        manifest = replace(
            audited.manifest, run_id=run_id if audited.workflow.seed is None else None, provided_inputs=provided_inputs
        )
        defaults = {name: declaration.default for name, declaration in audited.workflow.inputs.items()}
        spec = RunSpec(
            id=run_id,
            manifest=manifest,
            inputs=plan.secrets.tokenize_secrets(defaults) | provided_inputs,
            checkpoint=Checkpoint(),
            user_name=_ANSWERER,
        )
        previous_duration_ms = 0
        if case_run.can_resume and (previous_id := self._database.find_run_id(name)):
            previous = self._load_attempt(previous_id, audited)
            previous_duration_ms = (previous.state.latest_ns - previous.state.started_ns) // 1_000_000
            if _is_final(previous.state):
                return _EndedRun(previous.state, previous.trace_path, previous_duration_ms)
            spec = self._build_resume_spec(spec, previous, audited)
        state = await self._execute_run(case_run, name, audited, spec)
        duration_ms = previous_duration_ms + (state.latest_ns - state.started_ns) // 1_000_000
        return _EndedRun(state, self._traces.get_trace_path(run_id), duration_ms)

    def _load_attempt(self, run_id: str, audited: AuditedWorkflow) -> PreviousAttempt:
        from nika.application.previous_attempt import lock_previous_attempt

        # The evaluation's own lock excludes other resumes, so this one need not be held.
        with lock_previous_attempt(self._traces, run_id, audited.workflow.name) as previous:
            return previous

    def _build_resume_spec(self, spec: RunSpec, previous: PreviousAttempt, audited: AuditedWorkflow) -> RunSpec:
        from nika.application.resume import prepare_resume
        from nika.application.schedule_options import apply_schedule_options

        previous_manifest = previous.state.manifest
        manifest = replace(
            spec.manifest,
            resumed_from=previous.run_id,
            first_run_id=previous_manifest.first_run_id or previous.run_id,
            first_started_ns=previous_manifest.first_started_ns,
        )
        spec = replace(spec, manifest=apply_schedule_options(manifest, {}, previous_manifest))
        return prepare_resume(spec, previous, audited.workflow, self._plan.project, {}, self._plan.secrets)

    async def _execute_run(self, case_run: _CaseRun, name: str, audited: AuditedWorkflow, spec: RunSpec) -> RunState:
        plan, recorder = self._plan, None
        if self._recordings:
            recorder = CaseRecorder(
                self._recordings, f"{case_run.case.key}/{case_run.slot.repetition}", case_run.directory
            )
        executor = CaseExecutor(self._shared, case_run.files, recorder, spec if audited.uses_change_log else None)
        executor.fingerprints |= spec.collect_fingerprints(plan.secrets)
        with closing(TraceFile(self._traces, spec.id, spec.manifest.first_run_id)) as file:
            run = Run(audited.workflow, spec, plan.project, executor, file, plan.secrets)
            if self._account:
                run.share_account(self._account)
            if case_run.case.answers:
                run.set_question_handler(_create_question_handler(case_run.case.answers))
            run.begin()
            file.publish()
            self._database.set_run_id(name, spec.id)
            try:
                await run.execute()
            finally:
                await executor.aclose()
                run.end(executor.fingerprints)
        if run.journal.write_error:
            raise run.journal.write_error
        if executor.fingerprints:
            self._database.add_fingerprints(_select_project_files(executor.fingerprints, case_run.directory))
        if not _is_final(run.journal.state):
            raise self._build_stop_error(run.journal.state, recorder)
        return run.journal.state

    def _build_stop_error(self, state: RunState, recorder: CaseRecorder | None) -> NikaError:
        """Only the first such error is shown, so only that one gets the search for the nearest recording."""
        assert state.ending and state.ending.error  # a cancelled run raises CancelledError
        lines = [state.ending.error["message"]]
        if recorder and not self._has_stopped and (explanation := recorder.explain_miss()):
            lines.append(explanation)
        self._has_stopped = True
        return NikaError(state.ending.error["code"], mask_tokens("\n".join(lines)))


def _create_question_handler(answers: dict[str, Any]) -> QuestionHandler:
    queue: StubQueue[Any] = StubQueue(answers)

    async def answer_question(question: Question) -> QuestionResponse | None:
        answer = queue.get_next_stub(Unit.parse(question.task, question.key))
        return None if answer is None else QuestionResponse(parse_answer(question, answer), _ANSWERER)

    return answer_question


def _select_project_files(fingerprints: dict[str, str], case_directory: str) -> dict[str, str]:
    return {
        path: fingerprint
        for path, fingerprint in fingerprints.items()
        if not (case_directory and path.startswith(case_directory))
    }


def _is_final(state: RunState) -> bool:
    """Return whether the run's ending is the case's own, and not an interruption of the whole evaluation."""
    if state.ending is None or state.status is RunStatus.CANCELLED:
        return False
    error = state.ending.error or {}
    is_shared_limit = error.get("details", {}).get("limit") in (_SHARED_LIMIT, "daily_cost_usd")
    return error.get("code") != RECORDING_ERROR_CODE and not is_shared_limit


def _get_outputs(state: RunState) -> Any:
    assert state.ending
    return to_plain(state.ending.outputs)


def _find_error(state: RunState) -> CaseError | None:
    assert state.ending
    if error := state.ending.error:
        return CaseError(error["code"], mask_tokens(error["message"]))
    if state.status is RunStatus.SUCCESS:
        return None
    if question := next(iter(state.questions.values()), None):
        message = f"`{question.task}` asks a question. Give its answer in a column `answers.{question.task}`."
        return CaseError("NIKA-EVAL-005", message)
    reasons = [f"`{wait.task}`: {wait.message}" for wait in state.ending.waits] or [state.ending.reason or "?"]
    return CaseError("NIKA-EVAL-005", mask_tokens(f"the run paused: {' '.join(reasons)}"))
