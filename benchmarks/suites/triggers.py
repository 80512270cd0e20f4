"""`nika serve` during a burst of webhooks whose runs execute meanwhile, and while it only waits for schedules."""

import sys
from collections.abc import Iterator
from pathlib import Path

import nika
from benchmarks.harness import PROGRAMS_DIRECTORY, Case, CommandResult, Harness, VerificationError, verify_equal
from benchmarks.tables import Benchmark, Row, Samples, Suite, format_against_maximum, format_seconds
from nika.application.triggers.history import describe_deliveries
from nika.project.settings import load_project
from nika.trace.store import TraceStore

DELIVERIES_PER_SECOND = 500
BURST_SECONDS = 30
MAX_P99_SECONDS = 0.05
SCHEDULE_COUNT = 100
IDLE_SECONDS = 20
MAX_IDLE_CPU_FRACTION = 0.01

_DRIVER = [sys.executable, str(PROGRAMS_DIRECTORY / "drive_triggers.py")]
_WORKFLOW = """
nika: triage
model: openai/m
inputs: {title: {type: string, default: none}}
tasks:
  ask: {infer: {prompt: "Add one to ${{ size(inputs.title) }}.", max_tokens: 20}}
"""
_SETTINGS = "prices: {openai/m: {input: 1, output: 1}}\nceiling: 1\ntriggers:\n"
_WEBHOOK = """
  hook: {workflow: triage.nika, webhook: {secret_env: HOOK_SECRET}, inputs: {title: "${{ trigger.body.issue.title }}"}}
"""


def _write_project(directory: Path, triggers: str) -> None:
    (directory / "triage.nika").write_text(_WORKFLOW)
    (directory / "nika.yaml").write_text(_SETTINGS + triggers)


def _verify_burst(result: CommandResult) -> None:
    """The server was killed after its last response, so each stored delivery was on disk by then."""
    expected_count, root = DELIVERIES_PER_SECOND * BURST_SECONDS, str(result.directory)
    verify_equal("accepted deliveries", result.json["accepted_count"], expected_count)
    history = describe_deliveries(TraceStore(root), load_project(root).get_trigger("hook"), 0)
    verify_equal("stored deliveries", history["total"], expected_count)
    if not any(run.state == "success" for run in nika.runs(cwd=root)):
        raise VerificationError("no run succeeded during the burst")


def _format_burst_rows(samples: Samples) -> Iterator[Row]:
    sample = samples["nika"]
    title = f"99th percentile of the time to a 202; {sample.request_count / BURST_SECONDS:.0f} runs a second meanwhile"
    yield title, *format_against_maximum(sample.inner_seconds, MAX_P99_SECONDS, format_seconds)


def _format_idle_rows(samples: Samples) -> Iterator[Row]:
    cells = format_against_maximum(samples["nika"].inner_seconds, MAX_IDLE_CPU_FRACTION, "{:.2%}".format)
    yield f"Share of a core with {SCHEDULE_COUNT} idle schedules", *cells


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    burst = Case(
        [*_DRIVER, "burst", str(DELIVERIES_PER_SECOND), str(BURST_SECONDS)],
        _verify_burst,
        lambda directory: _write_project(directory, _WEBHOOK),
        expected_requests=None,
        get_inner_seconds=lambda result: result.json["p99_seconds"],
    )
    yield Benchmark(
        f"{DELIVERIES_PER_SECOND} deliveries a second for {BURST_SECONDS} s", {"nika": burst}, _format_burst_rows
    )
    schedules = "".join(
        f'  job-{index}: {{workflow: triage.nika, schedule: "{index % 60} 9 29 2 *", timezone: Europe/Paris}}\n'
        for index in range(SCHEDULE_COUNT)
    )
    idle = Case(
        [*_DRIVER, "idle", str(IDLE_SECONDS)],
        lambda result: verify_equal("runs", nika.runs(cwd=result.directory), []),
        lambda directory: _write_project(directory, schedules),
        get_inner_seconds=lambda result: result.json["cpu_fraction"],  # CPU seconds for each second
    )
    yield Benchmark(f"{SCHEDULE_COUNT} idle schedules", {"nika": idle}, _format_idle_rows)


SUITE = Suite(__doc__, ("Measurement", "Value", "Target", "Met"), _build_benchmarks)
