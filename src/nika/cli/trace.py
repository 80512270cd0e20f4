"""`nika trace`: list, read, verify, export and remove traces."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable

from nika.application.project_directory import ProjectDirectory
from nika.application.result import Result, build_result
from nika.application.service import WorkflowService
from nika.catalog.formatting import format_count, format_duration, format_suggestion
from nika.cli.event_text import format_event, format_task_failures, format_task_heading
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import Colorizer, sanitize_text
from nika.cli.history import StepHistory
from nika.cli.summary import format_summary, print_json
from nika.cli.tables import print_table
from nika.errors import UsageError
from nika.language.durations import parse_age
from nika.trace.events import RunStarted, TraceEntry
from nika.trace.reader import TraceReader, read_manifest, verify_trace
from nika.trace.reducer import TaskState
from nika.trace.status import RunStatus, TaskStatus
from nika.trace.store import RunSummary, get_run_id
from nika.trace.unit_key import UnitKey

type _Action = Callable[[WorkflowService, argparse.Namespace], ExitStatus]

_EXIT_BY_VERDICT = {"clean": ExitStatus.OK, "finding": ExitStatus.OK, "incomplete": ExitStatus.INCOMPLETE}
_TRACE_HELP = "a path, a run id, or `last`"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add_action(
        name: str, action: _Action, description: str, *, trace_nargs: str | None = "?", has_json: bool = False
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(action=action)
        if trace_nargs:
            subparser.add_argument("trace", nargs=trace_nargs, default="last", metavar="TRACE", help=_TRACE_HELP)
        if has_json:
            subparser.add_argument("--json", action="store_true", help="print JSON")
        return subparser

    add_action("ls", _list_runs, "List the runs, newest first", trace_nargs=None, has_json=True)
    add_action("show", _show_run, "Show what each task of a run did", has_json=True)
    outputs = add_action("outputs", _print_outputs, "Print a run's outputs, or one task's, as JSON")
    outputs.add_argument("task", nargs="?", metavar="TASK", help="print this task's output")
    verify = add_action("verify", _verify_trace, "Check a trace's hash chain", has_json=True)
    verify.add_argument("--head", metavar="HASH", help="also check the last line against the head that the run printed")
    add_action("export", _export_trace, "Print a run as OpenTelemetry spans (OTLP JSON)")
    remove = add_action("rm", _remove_traces, "Remove traces, with the values stored beside them", trace_nargs=None)
    remove.add_argument("trace", nargs="*", metavar="TRACE", help=_TRACE_HELP)
    remove.add_argument("--older-than", metavar="AGE", help="every run that ended over AGE ago, such as `30d`")
    remove.add_argument("--force", action="store_true", help="remove a named run even if it is paused or in doubt")


def run(args: argparse.Namespace) -> int:
    action: _Action = args.action
    return action(WorkflowService(ProjectDirectory()), args)


def _list_runs(service: WorkflowService, args: argparse.Namespace) -> ExitStatus:
    summaries = list(service.list_runs())
    if args.json:
        print_json(summaries)
    elif summaries:
        print_table([("RUN", "WORKFLOW", "STATE", "STARTED", "TOOK", "SPENT"), *map(_build_run_row, summaries)])
    else:
        print("No runs yet.")
    return ExitStatus.OK


def _build_run_row(summary: RunSummary) -> tuple[str, ...]:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.started_ns / 1e9)) if summary.started_ns else ""
    status = f"{summary.state}, resumed" if summary.resumed_by else summary.state
    duration = "" if summary.duration_ms is None else format_duration(summary.duration_ms)
    return summary.id, summary.workflow, status, started, duration, str(summary.spend or "")


def _show_run(service: WorkflowService, args: argparse.Namespace) -> ExitStatus:
    if args.json:
        print_json(service.get_run(args.trace))
        return ExitStatus.OK
    reader, colorize = TraceReader(service.project.store.find_trace(args.trace)), Colorizer(sys.stdout)
    history = StepHistory()
    event_lines: list[str] = []

    def observe_entry(entry: TraceEntry) -> None:
        history.add_event(entry.event)
        if line := format_event(entry.event, colorize):
            event_lines.append(line)

    state = reader.read_state(observer=observe_entry)
    result = build_result(state, get_run_id(reader.path), reader.path, reader.head)
    lines = [_format_run_heading(result, state.manifest, colorize), ""]
    for task in _sort_by_caller(result.tasks.values()):
        lines.append(format_task_heading(task, colorize))
        lines += [*history.format_steps(task.name), *format_task_failures(task, max_items=None)]
    if event_lines:
        lines += ["", *event_lines]
    print("\n".join([*lines, "", *format_summary(result, colorize)]))
    return ExitStatus.OK


def _format_run_heading(result: Result, manifest: RunStarted, colorize: Colorizer) -> str:
    resume_note = f", resumed from {manifest.resumed_from}" if manifest.resumed_from else ""
    name = colorize(sanitize_text(manifest.workflow_name), "bold")
    return f"{name}  {sanitize_text(f'run {result.id}{resume_note}')}"


def _sort_by_caller(tasks: Iterable[TaskState]) -> list[TaskState]:
    """Sort `tasks` so that a child workflow's tasks follow the task that called it."""
    ranks: dict[tuple[object, ...], int] = {}  # each address prefix, in order of first appearance

    def get_sort_key(task: TaskState) -> list[int]:
        address = UnitKey.parse(task.name)
        return [ranks.setdefault(address[:length], len(ranks)) for length in range(1, len(address) + 1)]

    return sorted(tasks, key=get_sort_key)


def _print_outputs(service: WorkflowService, args: argparse.Namespace) -> ExitStatus:
    result = service.get_run(args.trace)
    if not args.task:
        has_output, output = result.state == RunStatus.SUCCESS, result.outputs
        problem = f"the run has no outputs: its state is {result.state}"
    elif task := result.tasks.get(args.task):
        has_output, output = task.status in (TaskStatus.SUCCESS, TaskStatus.SKIPPED), task.output
        problem = f"task `{args.task}` has no output: its state is {task.status}"
    else:
        suggestion = format_suggestion(args.task, result.tasks)
        raise UsageError("NIKA-USAGE-001", f"that run has no task `{args.task}`.{suggestion}")
    if not has_output:
        print(f"{problem}. See `nika trace show {result.id}`.", file=sys.stderr)
        return ExitStatus.FAILED
    print_json(output)
    return ExitStatus.OK


def _verify_trace(service: WorkflowService, args: argparse.Namespace) -> ExitStatus:
    verification = verify_trace(service.project.store.find_trace(args.trace), args.head)
    if args.json:
        print_json(verification)
    else:
        location = f" at line {verification.line:,}" if verification.line else ""
        print(f"{verification.verdict}{location}: {verification.detail}")
        if verification.head:
            print(f"head {verification.head}")
    return _EXIT_BY_VERDICT.get(verification.verdict, ExitStatus.REFUSED)


def _export_trace(service: WorkflowService, args: argparse.Namespace) -> ExitStatus:
    from nika.trace.otlp import build_otlp_document

    print_json(build_otlp_document(TraceReader(service.project.store.find_trace(args.trace))))
    return ExitStatus.OK


def _remove_traces(service: WorkflowService, args: argparse.Namespace) -> ExitStatus:
    from nika.application.retention import remove_named_traces, remove_old_traces

    store = service.project.store
    if bool(args.trace) == (args.older_than is not None) or (args.force and not args.trace):
        raise UsageError("NIKA-USAGE-001", "give either traces, with or without --force, or only --older-than.")
    if args.older_than is not None:
        try:
            cutoff_time = time.time() - parse_age(args.older_than)
        except ValueError as error:
            raise UsageError("NIKA-USAGE-001", f"--older-than: {error}.") from None
        removed_count = sum(1 for _ in remove_old_traces(store, cutoff_time))
        print(f"Removed {format_count(removed_count, 'trace')}.", file=sys.stderr)
        return ExitStatus.OK
    traces = list(dict.fromkeys(store.find_trace(name) for name in args.trace))
    for trace in traces:
        if trace != store.get_trace_path(get_run_id(trace)):
            read_manifest(trace)  # raises unless the file is a trace
    for run_id in remove_named_traces(store, traces, force=args.force):
        print(f"Removed {run_id}", file=sys.stderr)
    return ExitStatus.OK
