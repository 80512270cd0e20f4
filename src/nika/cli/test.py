"""`nika test`: runs each stored test case of a workflow offline, and shows where the result differs."""

import argparse
import asyncio
import os
import shlex
import sys
from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any

from nika.application.preparation import InvalidWorkflowError
from nika.catalog.formatting import format_count
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import Colorizer, print_findings, sanitize_text
from nika.errors import UsageError
from nika.language.model import Workflow
from nika.language.values import to_sorted_json
from nika.project.settings import Project, load_project
from nika.storage.atomic import write_atomically
from nika.testing.case import (
    build_case_error,
    find_case_paths,
    format_case,
    get_case_path,
    read_case,
    store_expected,
)
from nika.testing.runner import CaseResult, load_checked_workflow, run_test_case
from nika.tools.convert import format_yaml
from nika.trace.status import TaskStatus

_MAX_DIFF_LINES = 200  # per test case
_DIFF_HEADER_LINES = 3
_DIFF_COLORS = {"-": "red", "+": "green"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a workflow; a.nika has its case in a.test.yaml")
    parser.add_argument("--update", action="store_true", help="store the result as the expected one")
    parser.add_argument("--from-trace", metavar="TRACE", help="write a case that repeats this run, or `last`")
    parser.add_argument("--config", metavar="DIR", help="take settings from this directory")


def run(args: argparse.Namespace) -> int:
    if "-" in args.files:
        raise UsageError("NIKA-USAGE-001", "a case is stored beside its workflow, so give a file and not `-`.")
    if args.from_trace is not None and len(args.files) > 1:
        raise UsageError("NIKA-USAGE-001", "`--from-trace` takes the one workflow that the run was of.")
    project, status = load_project(None, args.config), ExitStatus.OK
    for file in args.files:
        try:
            workflow = load_checked_workflow(file, project)
        except InvalidWorkflowError as error:
            print_findings(error.report, sys.stderr, hints=False)
            print(f"{file} is refused, and was not tested.", file=sys.stderr)
            status = max(status, ExitStatus.REFUSED)
            continue
        if args.from_trace is not None:
            _write_trace_case(workflow, project, file, args.from_trace, overwrite=args.update)
            continue
        for path in find_case_paths(file):
            try:
                if not _run_case(workflow, project, file, path, update=args.update):
                    status = max(status, ExitStatus.FAILED)
            except UsageError as error:  # the remaining cases still run
                print(f"error {error}", file=sys.stderr)
                status = ExitStatus.USAGE
    return status


def _write_trace_case(workflow: Workflow, project: Project, file: str, run: str, *, overwrite: bool) -> None:
    """Write a case from the trace of `run`, with what the workflow now does offline as its expected result."""
    from nika.application.result import build_result
    from nika.testing.trace_case import build_trace_case
    from nika.trace.store import TraceStore, get_run_id

    store = TraceStore(project.root)
    trace = store.find_trace(run, workflow.name)
    run_id = get_run_id(trace)
    path = get_case_path(file, run_id.rpartition("-")[2].replace(".", "-"))
    if os.path.lexists(path) and not overwrite:
        raise build_case_error(path, "it exists. Add --update to replace it.")
    content, state = build_trace_case(workflow, store, trace)
    comment = f"A case for `nika test`, from run {sanitize_text(run_id)}. It holds the data that the run saw."
    case_result = asyncio.run(run_test_case(workflow, project, format_case(path, content, comment)[1], path))
    text, _ = format_case(path, content | {"expected": case_result.outcome}, comment)
    write_atomically(path, text.encode())
    print(f"Wrote {path} · {_format_outcome(case_result.outcome)}. Read it before you commit it.")
    real_ending, test_ending = (
        to_sorted_json([result.state, result.outputs, result.error and result.error["code"]])
        for result in (build_result(state, run_id, trace, ""), case_result.result)
    )
    if real_ending != test_ending:
        print(f"  note: it does not end as that run did ({state.status}), so it stores what the workflow does now.")
        for note in _iter_notes(case_result, matches=False):
            print(f"  note: {sanitize_text(note)}")


def _format_outcome(outcome: dict[str, Any]) -> str:
    counts = f"{format_count(len(outcome['tasks']), 'task')}, {format_count(len(outcome['effects']), 'effect')}"
    return f"{outcome['state']}, {counts}"


def _run_case(workflow: Workflow, project: Project, file: str, path: str, *, update: bool) -> bool:
    """Run the test case at `path`, print its report, and return whether it passed or was updated."""
    case, colorize = read_case(path), Colorizer(sys.stdout)
    command = shlex.join(["nika", "test", file, "--update"])
    if case.expected is None and not update:
        raise build_case_error(path, f"no result is stored there yet. To store one: {command}")
    case_result = asyncio.run(run_test_case(workflow, project, case, path))
    outcome = case_result.outcome
    matches = to_sorted_json(case.expected) == to_sorted_json(outcome)
    if update and not matches:
        store_expected(path, outcome)
    verdict = "as expected" if matches else "updated" if update else "differs (- stored, + now)"
    symbol = colorize("✔", "green") if matches or update else colorize("✘", "red")
    print(f"{symbol} {path}: {verdict} · {_format_outcome(outcome)}")
    if not matches and case.expected is not None:
        _print_diff(case.expected, outcome, colorize)
    for note in _iter_notes(case_result, matches=matches):
        print(f"  note: {sanitize_text(note)}")
    if not (matches or update):
        print(f"  If that is right: {command}")
    return matches or update


def _print_diff(expected: dict[str, Any], actual: dict[str, Any], colorize: Colorizer) -> None:
    lines = _iter_diff_lines(expected, actual)
    for line in islice(lines, _MAX_DIFF_LINES):
        text, color = sanitize_text(line), _DIFF_COLORS.get(line[0])
        print(f"  {colorize(text, color) if color else text}")
    if next(lines, None) is not None:
        print("  … and more")


def _split_outcome(outcome: dict[str, Any]) -> dict[str, Any]:
    """Split `outcome` into the sections that are compared, with one section for each task."""
    tasks = outcome.get("tasks")
    if not isinstance(tasks, dict):  # a stored outcome may have been edited
        return outcome
    task_sections = {f"task {name}": task for name, task in tasks.items()}
    return task_sections | {key: value for key, value in outcome.items() if key != "tasks"}


def _iter_diff_lines(expected: dict[str, Any], actual: dict[str, Any]) -> Iterator[str]:
    expected_sections, actual_sections = _split_outcome(expected), _split_outcome(actual)
    for name in actual_sections | expected_sections:
        is_in_both = name in expected_sections and name in actual_sections
        if is_in_both and to_sorted_json(expected_sections[name]) == to_sorted_json(actual_sections[name]):
            continue
        yield f"{name}:"
        diff = unified_diff(
            _format_section(expected_sections, name), _format_section(actual_sections, name), lineterm=""
        )
        for line in islice(diff, _DIFF_HEADER_LINES, None):
            yield "  …" if line.startswith("@@") else f"{line[0]} {line[1:]}"


def _format_section(sections: dict[str, Any], name: str) -> list[str]:
    return format_yaml(sections[name]).split("\n")[:-1] if name in sections else []


def _iter_notes(case_result: CaseResult, *, matches: bool) -> Iterator[str]:
    """Yield likely causes of an unexpected result: unused stubs, failures and unanswered questions."""
    for name in case_result.unused_stubs:
        yield f"nothing used the stub `{name}`"
    if not matches:
        result = case_result.result
        failures = {name: task.error for name, task in result.tasks.items() if task.status is TaskStatus.FAILURE}
        for name, error in (failures or {"the run": result.error}).items():
            if error:
                yield f"{name} failed with {error['code']}: {error['message']}"
        for question in result.questions:
            yield f"`{question.task}` has no answer, so the run pauses. Give one under `answers`."
