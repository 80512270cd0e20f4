"""`nika control`: sends a directive to a live run from another terminal."""

import argparse
import sys

from nika.application.options import validate_options
from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService
from nika.cli.exit_status import ExitStatus

_CONFIRMATIONS = {
    "pause": "Pausing: calls in flight finish, then the run exits.",
    "stop": "Stopping: only unwind tasks still run.",
    "pause-before": "The run will pause before `{}`.",
    "skip": "`{}` is skipped, in later resumes too.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="a path, a run id, or `last`")
    parser.add_argument("directive", choices=list(_CONFIRMATIONS))
    parser.add_argument("task", nargs="?", metavar="TASK", help="for pause-before and skip")
    parser.add_argument(
        "--by", metavar="NAME", help="who gives the directive, for the trace (default: your login name)"
    )


def run(args: argparse.Namespace) -> int:
    validate_options({"task": args.task, "by": args.by})
    WorkflowService(ProjectDirectory()).control_run(args.trace, args.directive, args.task, by=args.by)
    print(_CONFIRMATIONS[args.directive].format(args.task), file=sys.stderr)
    return ExitStatus.OK
