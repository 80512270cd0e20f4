"""`nika inbox`: the open questions of paused runs, each with the command that answers it."""

import argparse
import sys
from typing import Any

from nika.application.project_directory import ProjectDirectory
from nika.application.result import serialize_question
from nika.application.service import WorkflowService
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import Colorizer, sanitize_text
from nika.cli.summary import ResumeCommand, format_question, print_json
from nika.trace.store import RunSummary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list with one object for each question")


def run(args: argparse.Namespace) -> int:
    paused_runs = WorkflowService(ProjectDirectory()).list_runs(waiting=True)
    summaries = [summary for summary in paused_runs if summary.questions]
    if args.json:
        print_json([question for summary in summaries for question in _serialize_questions(summary)])
    else:
        colorize = Colorizer(sys.stdout)
        print("\n\n".join(_format_run(summary, colorize) for summary in summaries) or "No open questions.")
    return ExitStatus.OK


def _serialize_questions(summary: RunSummary) -> list[dict[str, Any]]:
    run_fields = {"run": summary.id, "workflow": summary.workflow, "file": summary.file, "trace": summary.trace}
    return [run_fields | serialize_question(question) for question in summary.questions]


def _format_run(summary: RunSummary, colorize: Colorizer) -> str:
    lines = [f"{colorize(sanitize_text(summary.workflow), 'bold')}  run {summary.id}"]
    for question in summary.questions:
        lines += format_question(question, colorize)
    command = ResumeCommand(summary.file, summary.id, summary.config)
    return "\n".join([*lines, f"Answer: {command.format_line(summary.questions)}"])
