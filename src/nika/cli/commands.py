"""The table of commands, and their argument parsers."""

import argparse
from functools import partial
from typing import Any, NoReturn, Protocol, override

from nika.errors import UsageError

COMMANDS = {
    "check": "Audit workflows: the plan, the cost and all that they may touch",
    "run": "Audit a workflow, then run or resume it",
    "trace": "List, read, verify, export and remove traces",
    "state": "List, read and remove what workflows keep between runs",
    "diff": "Show the files that a run created, modified and deleted",
    "undo": "Restore the files that a run changed",
    "inbox": "List the open questions of paused runs",
    "control": "Pause or stop a live run, or skip one of its tasks",
    "new": "Start a workflow from a template",
    "try": "Run a packaged example",
    "test": "Run a workflow offline, with stubs, and compare it with a stored result",
    "eval": "Score a workflow on a table of cases, and compare models or versions",
    "inspect": "Draw a workflow's graph",
    "explain": "Explain an error code or a hint",
    "catalog": "List the tools, providers and prices",
    "schema": "Print the JSON Schema of a workflow file, for editors",
    "doctor": "Diagnose the set-up",
    "calibrate": "Measure and calibrate a decision step on its examples",
    "serve": "Serve the web page and its JSON API on loopback, and fire the triggers",
    "triggers": "List the schedules, webhooks and file triggers, or fire one",
    "mcp": "Serve an assistant over MCP, on standard input and output",
    "trust": "Accept this project's `sandbox: off`, MCP servers and triggers",
    "login": "Sign in to a remote MCP server with OAuth",
    "approve": "Let an assistant run a workflow that it wrote or changed",
    "worker": "Run workflows for a Temporal cluster",
    "completion": "Print a shell completion script",
}


class Command(Protocol):
    """The interface of a command's module."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add the command's arguments to `parser`."""

    def run(self, args: argparse.Namespace) -> int:
        """Execute the command, and return its exit status."""


def _import_command(name: str) -> Command:
    """Import the module of one command only, because imports dominate start-up time."""
    match name:
        case "check":
            from nika.cli import check

            return check
        case "run":
            from nika.cli import run

            return run
        case "trace":
            from nika.cli import trace

            return trace
        case "state":
            from nika.cli import state

            return state
        case "diff":
            from nika.cli import diff

            return diff
        case "undo":
            from nika.cli import undo

            return undo
        case "inbox":
            from nika.cli import inbox

            return inbox
        case "control":
            from nika.cli import control

            return control
        case "new":
            from nika.cli import new

            return new
        case "try":
            from nika.cli import try_example

            return try_example
        case "test":
            from nika.cli import test

            return test
        case "eval":
            from nika.cli import evaluate

            return evaluate
        case "inspect":
            from nika.cli import inspect

            return inspect
        case "explain":
            from nika.cli import explain

            return explain
        case "catalog":
            from nika.cli import catalog

            return catalog
        case "schema":
            from nika.cli import schema

            return schema
        case "doctor":
            from nika.cli import doctor

            return doctor
        case "calibrate":
            from nika.cli import calibrate

            return calibrate
        case "serve":
            from nika.cli import serve

            return serve
        case "triggers":
            from nika.cli import triggers

            return triggers
        case "mcp":
            from nika.cli import mcp

            return mcp
        case "trust":
            from nika.cli import trust

            return trust
        case "login":
            from nika.cli import login

            return login
        case "approve":
            from nika.cli import approve

            return approve
        case "worker":
            from nika.cli import worker

            return worker
        case "completion":
            from nika.cli import completion

            return completion
        case _:
            raise ValueError(f"the command `{name}` has no module")


class _Parser(argparse.ArgumentParser):
    """Raises UsageError instead of exiting, and looks up the terminal's width only to print help.

    `add_argument` creates a formatter too, and one without a width imports `shutil` and its compression modules.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, formatter_class=partial(argparse.HelpFormatter, width=80))

    @override
    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return super().format_help()

    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError("NIKA-USAGE-001", f"{message}. See `{self.prog} --help`.")


def _add_command_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    module = _import_command(command)
    module.add_arguments(parser)
    parser.set_defaults(handler=module.run, build_parser=build_parser)  # `completion` describes all commands


def build_parser(*, with_arguments: bool) -> argparse.ArgumentParser:
    """Build the top-level parser. `with_arguments` imports every command, to add its arguments."""
    from nika.catalog.version import VERSION

    parser = _Parser(prog="nika", description="Audit, run and resume AI workflows.")
    parser.add_argument("--version", action="version", version=f"nika-py {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, description in COMMANDS.items():
        command = commands.add_parser(name, help=description, description=description)
        if with_arguments:
            _add_command_arguments(command, name)
    return parser


def build_command_parser(command: str) -> argparse.ArgumentParser:
    """Build the parser of one of `COMMANDS`. Its result has a `handler`, which executes the command."""
    parser = _Parser(prog=f"nika {command}", description=COMMANDS[command])
    _add_command_arguments(parser, command)
    return parser
