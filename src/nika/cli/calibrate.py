"""`nika calibrate`: measures a decision step on its examples and, for a served model, stores the calibration."""

import argparse
import asyncio
import os
import sys

import msgspec

from nika.application.calibration import CalibrationReport, DecisionCalibrator
from nika.application.project_directory import ProjectDirectory
from nika.application.result import Result
from nika.application.service import WorkflowService
from nika.audit.check import check_file
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import print_findings
from nika.cli.reliability import print_measurement
from nika.cli.run_flags import parse_variables
from nika.language.values import to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a workflow")
    parser.add_argument("task", metavar="TASK", help="a decision step that has `examples`")
    parser.add_argument("--var", action="append", default=[], metavar="K=V", help="an input that the step uses")
    parser.add_argument("--max-cost-usd", type=float, metavar="N", help="the cost limit for the model calls")
    parser.add_argument("--json", action="store_true", help="print the measurements as JSON")
    parser.add_argument("--config", metavar="DIR", help="take settings from this directory")


def run(args: argparse.Namespace) -> int:
    variables = parse_variables(args.var)
    service = WorkflowService(ProjectDirectory(config=args.config), offload=False)
    audit_report = check_file(args.file, service.project.load_settings(), hints=False)
    if audit_report.workflow is None or not audit_report.valid:
        print_findings(audit_report, sys.stderr, hints=False)
        return ExitStatus.REFUSED
    calibrator = DecisionCalibrator(service, audit_report.workflow, args.task, variables)
    report = asyncio.run(calibrator.calibrate_step(_ProgressReporter(), args.max_cost_usd))
    if args.json:
        _print_json_report(args.task, report)
    else:
        _print_text_report(args.task, report)
    return ExitStatus.OK


class _ProgressReporter:
    """Implements `CalibrationListener` on standard error."""

    def report_start(self, model: str, example_count: int) -> None:
        print(f"Asking {model} about {example_count:,} examples", file=sys.stderr)

    def report_progress(self, reply_count: int, example_count: int) -> None:
        if sys.stderr.isatty():
            print(f"\r{min(reply_count, example_count):,} of {example_count:,}", end="", file=sys.stderr, flush=True)

    def report_result(self, result: Result) -> None:
        print(f"\r{result.spend} · trace {os.path.relpath(result.trace)}", file=sys.stderr)


def _print_json_report(task: str, report: CalibrationReport) -> None:
    measurements = msgspec.to_builtins(report.measurements)
    fields = {"questions": measurements} if report.has_named_questions else measurements[""]
    print(to_json({"task": task, "model": report.model, "stored": report.stored_paths, **fields}).decode())


def _print_text_report(task: str, report: CalibrationReport) -> None:
    for name, measurement in report.measurements.items():
        print_measurement(f"{task}.{name}" if name else task, report.model, measurement)
    if report.stored_paths:
        print(f"Stored in {', '.join(report.stored_paths)}")
    else:
        print("Nothing to store: each run fits this model.")
