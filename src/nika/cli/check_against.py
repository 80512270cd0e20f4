"""`nika check --against`: prints what an edit changes."""

import os
import sys

from nika.audit.check import check_file
from nika.audit.comparison.changes import Change
from nika.audit.comparison.reports import compare_reports
from nika.audit.report import Report
from nika.catalog.formatting import format_count, format_names
from nika.cli.findings import Colorizer, sanitize_text
from nika.errors import UsageError
from nika.project.settings import SETTINGS_FILE, Project, load_project


def compare_with_file(report: Report, old_path: str, project: Project) -> list[Change]:
    """Return the changes from the workflow at `old_path` to that of `report`.

    Raises:
        UsageError: The old file cannot be read, or is not a workflow.
    """
    old_project = _find_checkout(old_path, report.path, project)
    old_report = check_file(old_path if old_project is project else os.path.relpath(report.path), old_project)
    if old_report.context is None or not old_report.context.workflow.tasks:
        message = f"`{old_path}` is not a workflow, so nothing can be compared with it. See `nika check {old_path}`."
        raise UsageError("NIKA-USAGE-001", message)
    if not old_report.valid:
        print(sanitize_text(f"note: {old_path} has errors, so only its valid parts are compared."), file=sys.stderr)
    if shared_paths := sorted(_list_children(old_report, old_project) & _list_children(report, project)):
        names = format_names(os.path.relpath(path, project.root) for path in shared_paths)
        note = f"note: both versions call the same {names}. To compare that too, take the old file from a checkout."
        print(sanitize_text(note), file=sys.stderr)
    return compare_reports(old_report, report)


def print_changes(path: str, old_path: str, changes: list[Change]) -> None:
    """Print a line for each of `changes`, and the verdict."""
    colorize = Colorizer(sys.stdout)
    for change in changes:
        subject = f"task `{change.task}`" if change.task else "the workflow"
        label = colorize("MORE", "red") if change.widens else "    "
        print(f"{label}  {change.kind:<9}  {sanitize_text(f'{subject} {change.description}')}")
    if widening_count := sum(change.widens for change in changes):
        verdict = f"may do more than {old_path}, in {format_count(widening_count, 'way')}"
        print(f"{colorize('✘', 'red')} {sanitize_text(f'{path} {verdict}')}")
    else:
        print(f"{colorize('✔', 'green')} {sanitize_text(f'{path} may do no more than {old_path}')}")


def _find_checkout(old_path: str, new_path: str, project: Project) -> Project:
    """Return the other checkout that has `old_path` where `project` has `new_path`; or else `project`."""
    root = os.path.abspath(old_path).removesuffix(f"/{os.path.relpath(new_path)}")
    is_checkout = any(os.path.exists(f"{root}/{name}") for name in (".git", SETTINGS_FILE))
    return load_project(root) if is_checkout and project.config == project.root else project


def _list_children(report: Report, project: Project) -> set[str]:
    return {os.path.realpath(os.path.join(project.root, path)) for path in report.sources if path}
