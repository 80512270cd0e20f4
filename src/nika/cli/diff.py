"""`nika diff`: prints what a run created, modified and deleted."""

import argparse
import sys
from collections.abc import Iterable

from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService
from nika.catalog.formatting import format_count
from nika.changes.results import OMISSION_PHRASES, FileDiff
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import Colorizer, sanitize_text
from nika.cli.summary import print_json
from nika.cli.tables import print_table

_COLORS_BY_PREFIX = {"+": "green", "-": "red", "@": "blue", "d": "bold", "#": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", nargs="?", default="last", metavar="TRACE", help="a path, a run id, or `last`")
    parser.add_argument("--stat", action="store_true", help="list the files, without their content")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    formatter = WorkflowService(ProjectDirectory()).get_changes(args.trace).create_formatter()
    files = map(formatter.format_change, formatter.changes)
    if args.json:
        diff = formatter.format_all()
        summaries = {"files": [file.to_summary() for file in diff.files]}
        print_json(summaries if args.stat else {"diff": diff.diff} | summaries)
    elif not formatter.changes:
        print("The run changed no file.", file=sys.stderr)
    elif args.stat:
        _print_statistics(files)
    else:
        for file in files:
            _print_diff(file.diff)
    return ExitStatus.OK


def _print_diff(text: str) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(text.encode())  # exact bytes, whatever the locale
        return
    colorize = Colorizer(sys.stdout)
    for line in text.split("\n")[:-1]:
        display_text, color = sanitize_text(line.removesuffix("\r").expandtabs()), _COLORS_BY_PREFIX.get(line[:1])
        print(colorize(display_text, color) if color else display_text)


def _print_statistics(files: Iterable[FileDiff]) -> None:
    rows, added, removed = [], 0, 0
    for file in files:
        rows.append((file.change.value, sanitize_text(file.path), sanitize_text(_describe_file(file))))
        added, removed = added + file.added, removed + file.removed
    print_table(rows)
    print(f"{format_count(len(rows), 'file')}, {format_count(added, 'line')} added, {removed:,} removed")


def _describe_file(file: FileDiff) -> str:
    if file.omitted:
        return f"not shown: {OMISSION_PHRASES[file.omitted]}"
    if file.renamed_from:
        return f"renamed from {file.renamed_from}"
    return "binary" if file.is_binary else f"+{file.added:,} -{file.removed:,}"
