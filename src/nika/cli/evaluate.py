"""`nika eval`: runs a workflow on a table of cases, and reports each model's score."""

import argparse
import asyncio
import gc
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nika.application.preparation import InvalidWorkflowError
from nika.catalog.formatting import format_count, format_dollars
from nika.cli.evaluation_report import print_json_report, print_text_report
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import print_findings, print_retained_models
from nika.evaluation.options import EvaluationOptions, EvaluationSettings, parse_options
from nika.evaluation.plan import EvaluationPlan
from nika.evaluation.results import CaseResult, Evaluation
from nika.evaluation.runner import run_evaluation
from nika.evaluation.store import EvaluationStore
from nika.project.settings import Project, load_project

_GC_THRESHOLDS = (30_000, 0, 0)
_BAR_WIDTH = 24
_REDRAW_INTERVAL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a workflow")
    parser.add_argument("--cases", required=True, help="a CSV, xlsx or JSON Lines table, with one row for each case")
    parser.add_argument("--model", action="append", default=[], metavar="M", help="a model to evaluate; repeatable")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="run each case N times")
    parser.add_argument("--scorer", metavar="WORKFLOW", help="a workflow that outputs each run's `score`")
    parser.add_argument("--min-score", type=float, metavar="X", help="exit 1 if a model scores below X")
    parser.add_argument("--baseline", metavar="ID", help="exit 1 if worse than this evaluation, or `last`")
    parser.add_argument("--max-cost-usd", type=float, metavar="N", help="the cost limit of all runs together")
    parser.add_argument("--concurrency", type=int, metavar="N", help="run N cases at once")
    recordings = parser.add_mutually_exclusive_group()
    recordings.add_argument("--record", metavar="DIR", help="store the models' replies in this directory")
    recordings.add_argument("--replay", metavar="DIR", help="take the replies from there, and call no model")
    parser.add_argument("--junit", metavar="FILE", help="also write a JUnit XML report")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--config", metavar="DIR", help="take settings and MCP servers from this directory")


def run(args: argparse.Namespace) -> int:
    options = EvaluationOptions(
        models=args.model,
        repeat=args.repeat,
        scorer=args.scorer,
        min_score=args.min_score,
        baseline=args.baseline,
        max_cost_usd=args.max_cost_usd,
        concurrency=args.concurrency,
        record=args.record,
        replay=args.replay,
        junit=args.junit,
    )
    settings, project, progress = parse_options(options), load_project(config=args.config), _ProgressBar()
    try:
        with _collect_garbage_often():
            evaluation = asyncio.run(_evaluate(args, settings, project, progress))
    except InvalidWorkflowError as error:
        print_findings(error.report, sys.stderr, hints=False)
        print(f"{error.report.path} is refused, and nothing ran.", file=sys.stderr)
        return ExitStatus.REFUSED
    except BaseException as error:
        progress.report_interruption()
        if isinstance(error, asyncio.CancelledError):
            return ExitStatus.INTERRUPTED
        raise
    progress.clear()
    with EvaluationStore(project.root).open_database(evaluation.id) as database:
        (print_json_report if args.json else print_text_report)(evaluation, database)
    for failure in evaluation.failures:
        print(failure, file=sys.stderr)
    return ExitStatus.OK if evaluation.passed else ExitStatus.FAILED


@contextmanager
def _collect_garbage_often() -> Iterator[None]:
    """Each run leaves reference cycles, which would pile up under the command line's usual thresholds."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(*_GC_THRESHOLDS)
    gc.freeze()  # the imported modules would be most of what each collection visits
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*previous_thresholds)


async def _evaluate(
    args: argparse.Namespace, settings: EvaluationSettings, project: Project, progress: _ProgressBar
) -> Evaluation:
    task = asyncio.current_task()
    assert task
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # so that the cases' processes end too
        asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
    return await run_evaluation(args.file, args.cases, settings, project, progress)


class _ProgressBar:
    """Implements `EvaluationListener` on standard error. It draws a bar only on a terminal."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._is_replaying = False
        self._finished_count = self._total_count = self._failed_count = 0
        self._cost_usd = self._drawn_at = 0.0

    def report_start(self, evaluation: Evaluation, plan: EvaluationPlan, finished_count: int) -> None:
        self._finished_count, self._is_replaying = finished_count, evaluation.replayed
        self._total_count = evaluation.case_count * evaluation.repeat * len(evaluation.models)
        print_retained_models(plan.variants[0].report.retained_models, sys.stderr)
        if finished_count:
            print(f"Continuing evaluation {evaluation.id}: {self._format_counts()} are done.", file=sys.stderr)
        self._draw()

    def report_result(self, result: CaseResult) -> None:
        self._finished_count += 1
        self._failed_count += result.score < 1
        self._cost_usd += 0 if self._is_replaying else result.cost_usd + result.scorer_cost_usd
        if time.monotonic() - self._drawn_at > _REDRAW_INTERVAL_SECONDS:
            self._draw()

    def report_interruption(self) -> None:
        self.clear()
        if self._total_count and not self._is_replaying:
            print(f"Stopped after {self._format_counts()}. Run the command again to continue.", file=sys.stderr)

    def clear(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _format_counts(self) -> str:
        return f"{self._finished_count:,} of {format_count(self._total_count, 'run')}"

    def _draw(self) -> None:
        self._drawn_at = time.monotonic()
        if self._is_terminal:
            bar = ("█" * (_BAR_WIDTH * self._finished_count // self._total_count)).ljust(_BAR_WIDTH, "░")
            status = f"{self._format_counts()} · {self._failed_count:,} failed · {format_dollars(self._cost_usd)}"
            print(f"\r{bar} {status}\x1b[K", end="", file=sys.stderr, flush=True)
