"""Runs a whole evaluation, or continues an interrupted one.

Invariants:
- Every reason to refuse an evaluation is raised before its first call.
- An interrupted evaluation is continued only if nothing that its results depend on has changed.
- All runs reserve their calls in one account, which starts from all that earlier attempts spent.
"""

import asyncio
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from datetime import UTC, datetime
from tempfile import TemporaryFile, mkdtemp
from typing import IO, Any, Protocol

from msgspec.structs import replace

from nika.application.prestart import prestart_workers
from nika.engine.clock import format_run_time
from nika.errors import NikaError, UsageError
from nika.evaluation.case_runner import CaseRunner, SharedAccount
from nika.evaluation.cases import Case, CaseTable
from nika.evaluation.database import ResultDatabase, RunSlot
from nika.evaluation.options import CaseSource, EvaluationSettings
from nika.evaluation.plan import EvaluationPlan, build_plan
from nika.evaluation.results import CaseResult, Evaluation, EvaluationState
from nika.evaluation.store import EvaluationStore
from nika.evaluation.summary import Baseline, complete_evaluation
from nika.executors.case import SharedResources
from nika.language.model import Budget
from nika.models.rate_limiter import RateLimiter
from nika.project.settings import Project
from nika.security.secrets import mask_tokens
from nika.storage.fingerprints import compute_fingerprint, has_same_content
from nika.tools.context import RunResources
from nika.tools.tables.reader import read_table
from nika.trace.file import generate_run_id
from nika.trace.reader import TraceReader
from nika.trace.spend import Spend


class EvaluationListener(Protocol):
    """Follows the progress of an evaluation."""

    def report_start(self, evaluation: Evaluation, plan: EvaluationPlan, finished_count: int) -> None:
        """Called before the first run. `finished_count` runs have a result from an interrupted attempt."""

    def report_result(self, result: CaseResult) -> None:
        """Called after each run."""


async def run_evaluation(
    path: str,
    cases: CaseSource,
    settings: EvaluationSettings,
    project: Project,
    listener: EvaluationListener | None = None,
) -> Evaluation:
    """Evaluate the workflow at `path` on `cases`, and return the stored summary.

    If this is cancelled, killed or raises a plain NikaError, the same call continues where it stopped.

    Raises:
        RefusedError: The audit refuses the workflow or the scorer.
        UsageError: An option or a case is invalid, or this machine cannot run the workflow.
        NikaError: The cost limit is exhausted, or a recording is missing.
    """
    plan, store = build_plan(path, settings, project), EvaluationStore(project.root)
    with ExitStack() as stack:
        table = await _read_cases(cases, plan, stack.enter_context(TemporaryFile()))
        evaluation = _describe_evaluation(plan, table, cases)
        baseline = _open_baseline(settings.baseline, evaluation, table, store, stack) if settings.baseline else None
        if settings.record:
            os.makedirs(os.path.join(project.root, settings.record), exist_ok=True)
        interrupted = None if settings.replay else _find_interrupted(evaluation, store)
        if interrupted:
            evaluation = replace(evaluation, id=interrupted.id, started_at=interrupted.started_at)
        evaluation = replace(evaluation, baseline=baseline.evaluation.id if baseline else None)
        try:
            stack.enter_context(store.lock_evaluation(evaluation.id))
        except BlockingIOError:
            raise UsageError("NIKA-USAGE-001", f"another process is continuing evaluation {evaluation.id}.") from None
        database = stack.enter_context(store.open_database(evaluation.id))
        store.write_summary(evaluation)
        await _Attempt(plan, evaluation, store, database, listener, interrupted is not None).run_cases(table)
        evaluation = complete_evaluation(evaluation, database, baseline)
        if settings.junit:
            from nika.evaluation.junit import write_junit_report

            write_junit_report(os.path.join(project.root, settings.junit), evaluation, database)
        store.write_summary(evaluation)
    return evaluation


async def _read_cases(cases: CaseSource, plan: EvaluationPlan, spool: IO[bytes]) -> CaseTable:
    name = "`cases`"
    rows: Sequence[Mapping[str, Any]]
    if isinstance(cases, str | os.PathLike):
        name = os.fspath(cases)
        try:
            with open(os.path.join(plan.project.root, name), "rb") as file:
                rows = await read_table(file.read(), name)
        except OSError as error:
            raise UsageError("NIKA-USAGE-002", f"cannot read the cases `{name}`: {error.strerror}.") from None
        except NikaError as error:
            raise UsageError("NIKA-EVAL-001", error.message) from None
    elif isinstance(cases, list | tuple):
        rows = cases
    else:
        raise UsageError("NIKA-USAGE-001", f"`cases` must be a path or a list of dicts, not a {type(cases).__name__}.")
    table = CaseTable(spool, name, plan.variants[0].workflow, has_scorer=plan.scorer is not None)
    table.add_rows(rows, plan.secrets)
    return table


def _describe_evaluation(plan: EvaluationPlan, table: CaseTable, cases: CaseSource) -> Evaluation:
    workflow, settings = plan.variants[0].workflow, plan.settings
    return Evaluation(
        id=generate_run_id(),
        state=EvaluationState.RUNNING,
        workflow=workflow.name,
        file=workflow.path,
        cases_file=os.fspath(cases) if isinstance(cases, str | os.PathLike) else None,
        scorer=settings.scorer,
        digest=plan.compute_digest(table.digest),
        started_at=format_run_time(datetime.now(UTC).replace(microsecond=0)),
        case_count=table.case_count,
        repeat=settings.repeat,
        models=[variant.model_label for variant in plan.variants],
        replayed=settings.replay is not None,
        min_score=settings.min_score,
    )


def _open_baseline(
    name: str, evaluation: Evaluation, table: CaseTable, store: EvaluationStore, stack: ExitStack
) -> Baseline:
    summary = store.find_baseline(name, evaluation.workflow)
    baseline = Baseline(summary, stack.enter_context(store.open_database(summary.id)))
    if not any(baseline.find_case(0, case.key, mask_tokens(case.expected)) for case in table):
        message = f"the baseline {summary.id} has none of these cases, so nothing can be compared. Name another."
        raise UsageError("NIKA-USAGE-001", message)
    return baseline


def _find_interrupted(evaluation: Evaluation, store: EvaluationStore) -> Evaluation | None:
    """Return the latest evaluation that equals `evaluation`, if it is interrupted and none of its files has changed."""
    latest = next((summary for summary in store.iter_summaries() if summary.digest == evaluation.digest), None)
    if latest is None or latest.state is not EvaluationState.INTERRUPTED:
        return None
    with store.open_database(latest.id) as database:
        for path, fingerprint in database.iter_fingerprints():
            if not has_same_content(fingerprint, compute_fingerprint(os.path.join(store.root, path), fingerprint)):
                return None
    return latest


class _Attempt:
    """One process's work on an evaluation: every run that has no result yet."""

    def __init__(
        self,
        plan: EvaluationPlan,
        evaluation: Evaluation,
        store: EvaluationStore,
        database: ResultDatabase,
        listener: EvaluationListener | None,
        is_continued: bool,
    ) -> None:
        self._plan = plan
        self._evaluation = evaluation
        self._traces = store.get_trace_store(evaluation.id)
        self._workspace_link = f"{store.get_directory(evaluation.id)}/workspaces"
        self._database = database
        self._listener = listener
        self._is_continued = is_continued
        self._first_error: NikaError | None = None

    async def run_cases(self, table: CaseTable) -> None:
        """Run one model after another, so that a local server keeps one loaded. Raises as `CaseRunner` does."""
        plan = self._plan
        finished_count, spent_usd = self._measure_progress()
        if self._listener:
            self._listener.report_start(self._evaluation, plan, finished_count)
        account = None
        if plan.settings.max_cost_usd is not None and not plan.settings.replay:
            budget = Budget(cost_usd=plan.settings.max_cost_usd, hard_stop=True)
            account = SharedAccount("--max-cost-usd", budget, Spend(spent_usd))
        workspace_directory = self._open_workspace_directory() if plan.workspaces.is_needed else ""
        async with AsyncExitStack() as stack:
            if plan.settings.replay:  # it is never continued
                stack.callback(self._remove_workspace_directory)
            stack.callback(self._database.flush_results)
            shared = self._create_shared_resources()
            stack.push_async_callback(shared.resources.aclose)
            runner = CaseRunner(
                plan,
                shared,
                self._traces,
                self._database,
                account,
                workspace_directory,
                is_continued=self._is_continued,
            )
            for model_index, variant in enumerate(plan.variants):
                pending_runs = self._iter_pending_runs(table, model_index)
                await self._run_concurrently(runner, pending_runs, plan.select_concurrency(variant))
        self._remove_workspace_directory()

    def _measure_progress(self) -> tuple[int, float]:
        """Return the number of finished runs, and the cost of those and of the unfinished ones."""
        finished_count, spent_usd = 0, 0.0
        for model_index in range(len(self._plan.variants)):
            for result in self._database.iter_results(model_index):
                finished_count += 1
                spent_usd += result.cost_usd + result.scorer_cost_usd
        for run_id in self._database.list_unscored_run_ids():
            spent_usd += TraceReader(self._traces.get_trace_path(run_id)).read_state().total_spend.cost_usd
        return finished_count, spent_usd

    def _open_workspace_directory(self) -> str:
        """Return a directory outside the project, whose `.nika/` no permit opens. A link lets a resume find it."""
        if not (os.path.isdir(self._workspace_link) and self._is_own_workspace_directory()):
            with suppress(FileNotFoundError):
                os.unlink(self._workspace_link)
            os.symlink(mkdtemp(prefix=f"nika-eval-{self._evaluation.id}-"), self._workspace_link)
        return os.path.realpath(self._workspace_link)

    def _is_own_workspace_directory(self) -> bool:
        """A checkout can bring its own `.nika/`, whose link must not lead to the removal of another directory."""
        return os.path.basename(os.path.realpath(self._workspace_link)).startswith(f"nika-eval-{self._evaluation.id}-")

    def _remove_workspace_directory(self) -> None:
        if self._is_own_workspace_directory():
            shutil.rmtree(os.path.realpath(self._workspace_link), ignore_errors=True)
            os.unlink(self._workspace_link)

    def _create_shared_resources(self) -> SharedResources:
        plan, functions = self._plan, None
        prestart_workers(plan.variants[0].workflow)
        if plan.settings.tools:
            from nika.tools.functions import FunctionRegistry

            functions = FunctionRegistry(plan.settings.tools)
        return SharedResources(plan.project, plan.secrets, functions, RateLimiter(plan.project.limits), RunResources())

    def _iter_pending_runs(self, table: CaseTable, model_index: int) -> Iterator[tuple[RunSlot, Case]]:
        for case in table:
            for repetition in range(self._plan.settings.repeat):
                slot = RunSlot(model_index, case.index, repetition)
                if not (self._is_continued and self._database.has_result(slot)):
                    yield slot, case

    async def _run_concurrently(
        self, runner: CaseRunner, pending_runs: Iterator[tuple[RunSlot, Case]], concurrency: int
    ) -> None:
        """After an error no run starts, but those in flight finish, because their calls are paid for."""

        async def run_pending() -> None:
            for slot, case in pending_runs:
                try:
                    result = await runner.run_case(slot, case)
                except NikaError as error:
                    self._stop(NikaError(error.code, f"in case {case.index}, {error.message}"))
                except OSError as error:
                    self._stop(NikaError("NIKA-TRACE-001", f"cannot store the files of case {case.index}: {error}."))
                else:
                    if self._listener:
                        self._listener.report_result(result)
                if self._first_error:
                    return

        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(run_pending())
        if self._first_error:
            raise self._first_error

    def _stop(self, error: NikaError) -> None:
        self._first_error = self._first_error or error
