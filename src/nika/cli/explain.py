"""`nika explain`: what a code or a hint means, and what to do about it."""

import argparse
import shutil
import textwrap

from nika.cli.exit_status import ExitStatus
from nika.explanations import Explanation, find_explanations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "code",
        nargs="?",
        metavar="CODE",
        help="a code (NIKA-VAR-001 or var-001), a hint (dead-spend) or a family (SEC); without one, all are listed",
    )


def run(args: argparse.Namespace) -> int:
    result = find_explanations(args.code or "")
    if isinstance(result, Explanation):
        width = min(shutil.get_terminal_size().columns, 100)
        paragraphs = (
            f"{result.name} ({result.kind.replace('_', ' ')})",
            result.meaning,
            f"What to do: {result.remedy}",
        )
        print("\n\n".join(textwrap.fill(text, width, break_on_hyphens=False) for text in paragraphs))
    else:
        width = max(len(entry.name) for entry in result)
        print("\n".join(f"{entry.name:{width}}  {entry.meaning}" for entry in result))
    return ExitStatus.OK
