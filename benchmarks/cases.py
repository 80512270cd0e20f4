"""Builds the cases that put a workload through the engine. Each verifies that the work was done."""

import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import nika
from benchmarks.harness import (
    NIKA_EXECUTABLE,
    PROGRAMS_DIRECTORY,
    Case,
    CommandResult,
    Harness,
    Setup,
    VerificationError,
    verify_equal,
)
from benchmarks.workloads import WORKFLOW_FILE, Workload, build_chain, build_tool_task

_PAUSED_EXIT_STATUS = 4


def verify_output(workload: Workload, result: CommandResult) -> None:
    """Verify the `result` output that the command printed."""
    output = result.json["result"]
    if not callable(workload.expected_result):
        verify_equal("the result", output, workload.expected_result)
    elif not workload.expected_result(output):
        raise VerificationError(f"the result is wrong: {output!r:.300}")


def _verify_run(workload: Workload, result: CommandResult) -> None:
    verify_output(workload, result)
    stored_run = nika.read("last", cwd=result.directory)  # this also verifies the hash chain
    verify_equal("the traced state", stored_run.state, "success")
    success_count = sum(stored_run.tasks[name].status == "success" for name in workload.tasks)
    verify_equal("tasks that succeeded", success_count, len(workload.tasks))


def build_run_case(workload: Workload) -> Case:
    """`nika run`."""
    argv = [NIKA_EXECUTABLE, "run", WORKFLOW_FILE]
    return Case(argv, partial(_verify_run, workload), workload.write_project, workload.expected_requests)


def build_check_case(workload: Workload) -> Case:
    """`nika check`."""

    def verify_plan(result: CommandResult) -> None:
        verify_equal("tasks in the plan", sum(map(len, result.json["plan"]["waves"])), len(workload.tasks))

    return Case([NIKA_EXECUTABLE, "check", WORKFLOW_FILE, "--json"], verify_plan, workload.write_project)


def build_asyncio_case(workload_name: str, size: int, workload: Workload) -> Case:
    """The equivalent of `workload` in programs/bare_asyncio.py."""
    argv = [sys.executable, str(PROGRAMS_DIRECTORY / "bare_asyncio.py"), workload_name, str(size)]
    return Case(argv, partial(verify_output, workload), expected_requests=workload.expected_requests)


def build_warm_case(case: Case, interface: str, operation: str, repeat_count: int = 1) -> Case:
    """The equivalent of `case` in programs/warm_process.py. Its time is the sample's `inner_seconds`."""
    program = str(PROGRAMS_DIRECTORY / "warm_process.py")
    return replace(
        case,
        argv=[sys.executable, program, interface, operation, WORKFLOW_FILE, str(repeat_count)],
        expected_requests=case.expected_requests and case.expected_requests * (repeat_count + 1),
        get_inner_seconds=lambda result: float(result.directory.with_name("seconds").read_text()),
    )


def build_finished_run_setup(harness: Harness, workload: Workload) -> Setup:
    """Return a setup that leaves the trace of one successful run of `workload`."""

    def run_workload(directory: Path) -> None:
        workload.write_project(directory)
        harness.run_untimed(directory, NIKA_EXECUTABLE, "run", WORKFLOW_FILE)

    return run_workload


def _get_only_trace(directory: Path) -> Path:
    (trace_path,) = directory.glob(".nika/traces/*.ndjson")
    return trace_path


def build_verify_case(harness: Harness, workload: Workload) -> Case:
    """`nika trace verify`."""
    return Case(
        [NIKA_EXECUTABLE, "trace", "verify", "last", "--json"],
        lambda result: verify_equal("the verdict", result.json["verdict"], "clean"),
        build_finished_run_setup(harness, workload),
    )


def build_resume_case(harness: Harness, workload: Workload) -> Case:
    """`nika run --resume` of a fan-out whose process was killed after its last item."""

    def write_truncated_trace(directory: Path) -> None:
        build_finished_run_setup(harness, workload)(directory)
        trace_path = _get_only_trace(directory)
        data = trace_path.read_bytes()
        trace_path.write_bytes(data[: data.rindex(b"\n", 0, data.index(b'"task_completed"')) + 1])

    def verify_no_call_repeated(result: CommandResult) -> None:
        _verify_run(workload, result)
        verify_equal("repeated calls", nika.read("last", cwd=result.directory).spend.tool_calls, 0)

    argv = [NIKA_EXECUTABLE, "run", WORKFLOW_FILE, "--resume", "last"]
    return Case(argv, verify_no_call_repeated, write_truncated_trace)


def build_listing_cases(harness: Harness, trace_count: int) -> dict[str, Case]:
    """`nika trace ls` and `nika inbox` over copies of two real traces. One in ten is paused on a question."""

    def record_trace(directory: Path, workload: Workload, expected_status: int) -> Path:
        workload.write_project(directory)
        harness.run_untimed(directory, NIKA_EXECUTABLE, "run", WORKFLOW_FILE, expected_status=expected_status)
        return Path(shutil.move(_get_only_trace(directory), directory))

    def write_traces(directory: Path) -> None:
        question = Workload({"ask": build_tool_task("prompt", message="Go on?")}, None)
        paused_trace = record_trace(directory, question, _PAUSED_EXIT_STATUS)
        finished_trace = record_trace(directory, build_chain(3), 0)
        for index in range(trace_count):
            original = finished_trace if index % 10 else paused_trace
            shutil.copy(original, directory / ".nika/traces" / f"{original.stem[:-6]}{index:06x}.ndjson")

    def verify_listing(expected_count: int, result: CommandResult) -> None:
        listing = result.json  # the server returns the first page, with the total
        verify_equal("entries", listing["total"] if isinstance(listing, dict) else len(listing), expected_count)
        verify_equal("unreadable traces", result.stdout.count(b"unreadable"), 0)

    return {
        "trace ls": Case(
            [NIKA_EXECUTABLE, "trace", "ls", "--json"], partial(verify_listing, trace_count), write_traces
        ),
        "inbox": Case([NIKA_EXECUTABLE, "inbox", "--json"], partial(verify_listing, trace_count // 10), write_traces),
    }
