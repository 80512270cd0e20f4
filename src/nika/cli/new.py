"""`nika new`: copies a template into the project."""

import argparse
import os
import shlex
from collections.abc import Iterable

from nika.cli.exit_status import ExitStatus
from nika.errors import UsageError
from nika.starters import TEMPLATES, copy_starter, load_starter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", metavar="PATH", help="the file to write, or a directory for it (default: TEMPLATE.nika)"
    )
    parser.add_argument("--from", dest="template", metavar="TEMPLATE", help="a template or an example; omit to list")


def format_listing(names: Iterable[str]) -> str:
    """Return one line for each starter in `names`, with its summary."""
    starters = [load_starter(name) for name in names]
    width = max(len(entry.name) for entry in starters)
    return "\n".join(f"  {entry.name:{width}}  {entry.summary}" for entry in starters)


def run(args: argparse.Namespace) -> int:
    if args.template is None:
        if args.path:
            raise UsageError("NIKA-USAGE-001", f"add `--from TEMPLATE`, which is one of:\n{format_listing(TEMPLATES)}")
        print(f"Templates:\n{format_listing(TEMPLATES)}\n\nStart from one: nika new [PATH] --from TEMPLATE")
        return ExitStatus.OK
    starter, path = load_starter(args.template), args.path or ""
    if path == "-":
        print(starter.workflow_text, end="")
        return ExitStatus.OK
    if not os.path.basename(path) or os.path.isdir(path):
        path = os.path.join(path, f"{starter.name}.nika")
    written_paths = copy_starter(starter, path)
    steps = []
    directory, name = os.path.split(path)
    if directory and any(not companion.endswith(".nika") for companion in starter.support_files):
        steps, path = [f"cd {_quote_path(directory)}"], name  # tasks find their files from the working directory
    steps += [f"nika check {_quote_path(path)}", f"nika run {_quote_path(path)}"]
    print(f"Wrote {', '.join(map(str, written_paths))}.")
    print("Its opening comment says what to change. Then:", *steps, sep="\n  ")
    return ExitStatus.OK


def _quote_path(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
