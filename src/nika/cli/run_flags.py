"""The flags that apply to any workflow, which `run` and `try` share."""

import argparse
import os
from typing import TYPE_CHECKING

from nika.errors import UsageError

if TYPE_CHECKING:
    from nika.application.options import Options

_ENVIRONMENT_PREFIX = "@env:"


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `parse_run_flags` reads, and `--json`."""
    parser.add_argument(
        "--var", action="append", default=[], metavar="K=V", help="an input; V may be JSON, or @env:NAME"
    )
    parser.add_argument(
        "--model", metavar="M", help="replace the default model, in child workflows too; a mock/ model replaces all"
    )
    parser.add_argument("--max-cost-usd", type=float, metavar="N", help="the cost limit of the whole run")
    parser.add_argument("--json", action="store_true", help="print the trace's lines as they happen, not the outputs")
    parser.add_argument("--config", metavar="DIR", help="take settings and MCP servers from this directory")


def parse_run_flags(args: argparse.Namespace) -> Options:
    """Return the run options for the flags of `add_run_flags`."""
    variables = parse_variables(args.var)
    return {"variables": variables, "model": args.model, "max_cost_usd": args.max_cost_usd, "config": args.config}


def parse_variables(assignments: list[str]) -> dict[str, str]:
    """Return the inputs that the `--var` flags set, with each `@env:NAME` replaced by that variable's value."""
    variables = parse_assignments("--var", assignments)
    for name, value in variables.items():
        if value.startswith(_ENVIRONMENT_PREFIX):
            if (variable := value.removeprefix(_ENVIRONMENT_PREFIX)) not in os.environ:
                raise UsageError("NIKA-USAGE-003", f"input `{name}` needs the variable {variable}, which is not set.")
            variables[name] = os.environ[variable]
    return variables


def parse_assignments(flag: str, assignments: list[str]) -> dict[str, str]:
    """Return the `NAME=VALUE` arguments of `flag` by name. Raises UsageError for a malformed or conflicting one."""
    values: dict[str, str] = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not name or not separator:
            raise UsageError("NIKA-USAGE-001", f"{flag} takes NAME=VALUE, and got `{assignment}`.")
        if values.setdefault(name, value) != value:
            raise UsageError("NIKA-USAGE-001", f"{flag} gives `{name}` two values.")
    return values
