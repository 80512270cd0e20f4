"""`nika run`: starts, resumes or attaches to a run."""

import argparse
from typing import TYPE_CHECKING

from nika.cli.cluster_flags import add_cluster_flags, create_backend
from nika.cli.run_flags import add_run_flags, parse_assignments, parse_run_flags
from nika.cli.run_session import RunSession
from nika.errors import UsageError

if TYPE_CHECKING:
    from nika.application.options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a workflow, or - for standard input")
    add_run_flags(parser)
    parser.add_argument("--scheduled-for", metavar="TIME", help="the value of run.scheduled_for (default: now)")

    control = parser.add_argument_group("controlling")
    control.add_argument("--task", metavar="TASK", help="run only this task and what it needs, and print its output")
    _add_repeatable_flag(control, "--skip", "TASK", "skip this task, in later resumes too")
    _add_repeatable_flag(control, "--pause-before", "TASK", "pause before this task, once")

    resume = parser.add_argument_group("resuming")
    resume.add_argument("--resume", metavar="TRACE", help="continue this run: a trace's path, a run id, or `last`")
    resume.add_argument("--from", dest="from_task", metavar="TASK", help="run this task and all after it again")
    _add_repeatable_flag(resume, "--retry-items", "TASK", "run its failed items again, even if on_error handled them")
    resume.add_argument("--retry-interrupted", action="store_true", help="repeat effects that a crash left in doubt")
    _add_repeatable_flag(
        resume, "--confirm-interrupted", "TASK", "record that this task's interrupted effect did happen"
    )
    resume.add_argument("--accept-changes", action="store_true", help="apply answers although reviewed files changed")
    _add_repeatable_flag(resume, "--answer", "TASK=VALUE", "answer an open question")
    resume.add_argument("--by", metavar="NAME", help="who answers, for the trace (default: your login name)")

    add_cluster_flags(parser).add_argument("--attach", metavar="TRACE", help="follow a run that is on the cluster")


def run(args: argparse.Namespace) -> int:
    options = _parse_options(args)
    if args.file is None and args.attach is None:
        raise UsageError("NIKA-USAGE-001", "name the workflow FILE to run. See `nika run --help`.")
    session = RunSession(options, create_backend(args), as_json=args.json)
    if args.attach is None:
        return session.run_workflow(args.file)
    if args.max_cost_usd is not None or any(value for name, value in options.items() if name != "by"):
        raise UsageError("NIKA-USAGE-001", "--attach only follows a run. To control one, use `nika control`.")
    return session.attach_run(args.attach)


def _add_repeatable_flag(group: argparse._ArgumentGroup, flag: str, metavar: str, description: str) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=description)


def _parse_options(args: argparse.Namespace) -> Options:
    return {
        **parse_run_flags(args),
        "scheduled_for": args.scheduled_for,
        "resume": args.resume,
        "answers": parse_assignments("--answer", args.answer),
        "by": args.by,
        "from_task": args.from_task,
        "retry_items": args.retry_items,
        "retry_interrupted": args.retry_interrupted,
        "confirm_interrupted": args.confirm_interrupted,
        "accept_changes": args.accept_changes,
        "task": args.task,
        "skip": args.skip,
        "pause_before": args.pause_before,
    }
