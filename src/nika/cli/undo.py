"""`nika undo`: restores the files that a run changed."""

import argparse

from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService
from nika.catalog.formatting import format_count
from nika.changes.undo import format_paths
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import sanitize_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="a path, a run id, or `last`")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="restore only these files or directories")
    parser.add_argument("--force", action="store_true", help="also replace files that changed again after the run")


def run(args: argparse.Namespace) -> int:
    result = WorkflowService(ProjectDirectory()).get_changes(args.trace).undo_changes(args.paths, force=args.force)
    if result.restored:
        print(f"Restored {format_count(len(result.restored), 'file')}: {format_paths(result.restored)}.")
    else:
        print("No file needs restoring.")
    if result.backup_directory:
        print(f"What was replaced is in {result.backup_directory}.")
    for path in result.repositories:
        print(f"The run also changed `{sanitize_text(path)}`, which stays as it is. `git reflog` shows its commits.")
    return ExitStatus.OK
