"""`nika check`: audits workflows without calling a model, starting a program or using the network."""

import argparse
import os
import sys
from typing import Any

from nika.audit.check import check_file, check_with_derived_permits
from nika.audit.derived_permits import format_permits_block
from nika.audit.report import Report
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import print_findings, print_retained_models, sanitize_text
from nika.errors import UsageError
from nika.project.settings import Project, load_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `nika check` to `parser`."""
    parser.add_argument("files", nargs="+", metavar="FILE", help="a workflow, or - for standard input")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the report as JSON (a list, for several files)")
    formats.add_argument("--sarif", action="store_true", help="print the findings as one SARIF 2.1.0 log")
    formats.add_argument("--infer-permits", action="store_true", help="print only the minimal `permits:` block")
    parser.add_argument("--against", metavar="OLD_FILE", help="list what an edit changes; exit 2 if FILE may do more")
    parser.add_argument("--strict", action="store_true", help="fail on hints too")
    parser.add_argument("--portable", action="store_true", help="refuse what the Nika specification does not accept")
    parser.add_argument("--fix", action="store_true", help="apply safe repairs in place, then check")
    parser.add_argument("--model", metavar="M", help="check the workflow as `run --model M` would run it")
    parser.add_argument("--config", metavar="DIR", help="take settings and MCP servers from this directory")


def run(args: argparse.Namespace) -> int:
    """Check each file, and return the highest of their exit statuses."""
    if args.infer_permits and len(args.files) > 1:
        raise UsageError("NIKA-USAGE-001", "`--infer-permits` takes one file at a time.")
    if args.fix and "-" in args.files:
        raise UsageError("NIKA-USAGE-001", "`--fix` rewrites a file in place, so it cannot take standard input.")
    project = load_project(config=args.config)
    if args.against is not None:
        return _check_against(args, project)
    check_workflow = check_with_derived_permits if args.infer_permits else check_file
    reports: list[Report] = []
    status = ExitStatus.OK
    for path in dict.fromkeys(args.files):
        try:
            if args.fix:
                _repair_file(path, project)
            report = check_workflow(path, project, portable=args.portable, model=args.model)
        except UsageError as error:  # the other files are still checked
            print(f"error {sanitize_text(str(error))}", file=sys.stderr)
            status = ExitStatus.USAGE
            continue
        print_retained_models(report.retained_models, sys.stderr)
        if args.infer_permits:
            _print_derived_permits(report)
            return ExitStatus.REFUSED if report.errors else ExitStatus.OK
        if not (args.json or args.sarif):
            _print_report(report, strict=args.strict, is_first=not reports)
        reports.append(report)
        if report.errors or (args.strict and report.hints):
            status = max(status, ExitStatus.REFUSED)
    if args.sarif:
        from nika.audit.sarif import build_sarif_log

        _print_json(build_sarif_log(reports))
    elif args.json and reports:
        _print_json([report.to_json() for report in reports] if len(args.files) > 1 else reports[0].to_json())
    return status


def _check_against(args: argparse.Namespace, project: Project) -> int:
    from msgspec import to_builtins

    from nika.cli.check_against import compare_with_file, print_changes

    if len(args.files) > 1 or args.sarif or args.infer_permits or args.fix or args.model:
        message = "`--against` takes one file, and no `--sarif`, `--infer-permits`, `--fix` or `--model`."
        raise UsageError("NIKA-USAGE-001", message)
    report = check_file(args.files[0], project, portable=args.portable)
    changes = compare_with_file(report, args.against, project) if report.valid else []
    may_do_more = any(change.widens for change in changes)
    if args.json:
        comparison = {"file": args.against, "may_do_more": may_do_more, "changes": to_builtins(changes)}
        _print_json(report.to_json() | {"against": comparison if report.valid else None})
    else:
        print_findings(report, sys.stdout, hints=args.strict)
        if report.valid:
            print_changes(report.path, args.against, changes)
    return ExitStatus.REFUSED if report.errors or may_do_more or (args.strict and report.hints) else ExitStatus.OK


def _print_report(report: Report, *, strict: bool, is_first: bool) -> None:
    from nika.cli.check_summary import print_check_summary

    sys.stdout.write("" if is_first else "\n")
    print_findings(report, sys.stdout)
    print_check_summary(report, sys.stdout, strict=strict)


def _print_json(document: Any) -> None:
    import json  # it escapes all but ASCII, so no file name or source text can break the output

    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def _print_derived_permits(report: Report) -> None:
    print_findings(report, sys.stderr, hints=False)
    if report.workflow:
        print(format_permits_block(report.derived_permits))
        for note in report.underived_permits:
            print(f"note: not derived: {sanitize_text(note)}", file=sys.stderr)
        if report.reads_working_directory:
            print("note: with no `fs.read` and no network, programs read the whole working directory", file=sys.stderr)


def _repair_file(path: str, project: Project) -> None:
    from nika.audit.repairs.pipeline import repair_workflow
    from nika.language.yaml_parser import MAX_DOCUMENT_BYTES
    from nika.storage.atomic import write_atomically

    real_path = os.path.realpath(os.path.join(project.root, path))
    try:
        with open(real_path, "rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
        text = data.decode()
    except OSError, UnicodeDecodeError:
        return  # the check that follows reports the error
    if len(data) > MAX_DOCUMENT_BYTES:
        return
    repaired, notes = repair_workflow(text, path, project)
    if repaired != text:
        write_atomically(real_path, repaired.encode())
    for note in [*notes, "rewritten" if repaired != text else "left unchanged"]:
        print(sanitize_text(f"{path}: {note}"), file=sys.stderr)
