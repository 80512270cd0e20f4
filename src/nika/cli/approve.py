"""`nika approve`: a person lets an assistant run the exact content that they are shown."""

import argparse
import sys
from typing import TYPE_CHECKING

from nika.cli.confirmation import confirm
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import Colorizer, print_findings, sanitize_text
from nika.errors import UsageError

if TYPE_CHECKING:
    from nika.audit.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a workflow in this project")
    parser.add_argument("--revoke", action="store_true", help="withdraw its approval")
    parser.add_argument("--config", metavar="DIR", help="take settings from this directory, as `nika mcp` does")


def run(args: argparse.Namespace) -> int:
    from nika.application.control import get_login_name
    from nika.application.project_directory import ProjectDirectory
    from nika.application.workflow_approvals import ApprovalStore, get_file_digests, list_capabilities
    from nika.audit.check import check_file
    from nika.mcp_server.workflow_files import WorkflowFiles

    directory = ProjectDirectory(config=args.config)
    project = directory.load_settings()
    path, approvals = WorkflowFiles(directory).resolve_path(args.file), ApprovalStore(directory.store)
    if args.revoke:
        print(f"{path} {'is no longer' if approvals.revoke(path) else 'was not'} approved.")
        return ExitStatus.OK
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("NIKA-USAGE-001", "`nika approve` asks a person, so it needs a terminal.")
    # Read once: what is recorded is what was shown, even if the files change during the review.
    report = check_file(path, project)
    if report.workflow is None or not report.valid:
        print_findings(report, sys.stdout, hints=False)
        print(f"{path} is refused, so it cannot be approved.")
        return ExitStatus.REFUSED
    _print_review(report, list_capabilities(report, project))
    if not confirm("Let an assistant run exactly this, with any inputs, as often as it likes?", sys.stdout):
        print("Not approved.")
        return ExitStatus.FAILED
    approvals.grant(path, get_file_digests(report.workflow, project.root), get_login_name())
    print(f"Approved, until {path} or a file that it names changes.")
    return ExitStatus.OK


def _print_review(report: Report, capabilities: list[str]) -> None:
    from nika.cli.check_summary import print_check_summary

    colorize = Colorizer(sys.stdout)
    for file, text in report.sources.items():
        print(colorize(sanitize_text(file or report.path), "bold"))
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            print(colorize(f"{number:4} |", "blue"), sanitize_text(line))
        print()
    print_findings(report, sys.stdout)
    print_check_summary(report, sys.stdout, strict=False)
    print(colorize("\nIt may:", "bold"))
    for capability in capabilities or ["only compute, and call local models"]:
        print(f"  {sanitize_text(capability)}")
    print()
