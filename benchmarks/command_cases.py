"""Builds a case for each `nika` command. `eval` has a suite of its own."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nika
from benchmarks import cases, workloads
from benchmarks.harness import NIKA_EXECUTABLE, Case, CommandResult, Harness, Setup, VerificationError, verify_equal
from benchmarks.workloads import MODEL, WORKFLOW_FILE, Workload, build_tool_task


class Command(NamedTuple):
    """A case, with its labels in the table."""

    name: str
    input_label: str
    case: Case
    warm_operation: str = ""  # the equivalent operation of programs/warm_process.py, if there is one


class InputSizes(NamedTuple):
    """The size of each kind of input."""

    task_count: int
    item_count: int
    trace_count: int
    example_count: int
    process_count: int


SMALL_INPUTS = InputSizes(task_count=3, item_count=3, trace_count=10, example_count=40, process_count=3)
LARGE_INPUTS = InputSizes(task_count=3000, item_count=30_000, trace_count=3000, example_count=2000, process_count=300)


def _build_output_case(arguments: str, expected_text: str, setup: Setup = Case.setup, **fields: object) -> Case:
    """`nika ARGUMENTS`, whose output must contain `expected_text`."""

    def verify_text(result: CommandResult) -> None:
        verify_equal(f"`{expected_text}` is in the output", expected_text.encode() in result.stdout, True)

    return Case([NIKA_EXECUTABLE, *arguments.split()], verify_text, setup, **fields)


def _build_control_case(harness: Harness) -> Case:
    @contextmanager
    def start_waiting_run(directory: Path) -> Iterator[None]:
        argv = [NIKA_EXECUTABLE, "run", WORKFLOW_FILE, "--json"]
        with subprocess.Popen(
            argv, cwd=directory, env=harness.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            next(line for line in process.stdout if b"task_started" in line)
            try:
                yield
            finally:
                process.kill()

    def verify_cancelled(result: CommandResult) -> None:
        for _ in range(500):
            if nika.read("last", cwd=result.directory).state == "cancelled":
                return
            time.sleep(0.01)
        raise VerificationError("the run did not stop")

    workload = Workload({"wait": build_tool_task("wait", duration="1m")}, None)
    argv = [NIKA_EXECUTABLE, "control", "last", "stop"]
    return Case(argv, verify_cancelled, workload.write_project, background=start_waiting_run)


def build_unsized_commands(harness: Harness) -> Iterator[Command]:
    """Yield the commands whose input has no size."""
    for arguments, expected_text in {
        "--version": "nika-py",
        "--help": "calibrate",
        "explain NIKA-FENCE-001": "NIKA-FENCE-001",
        "catalog tools": "nika:json_diff",
        "catalog models": "anthropic/",
        "schema": "for_each",
        "completion bash": "calibrate",
        "try hello": "Say hello",
    }.items():
        yield Command(arguments, "", _build_output_case(arguments, expected_text))
    yield Command("doctor", "", _build_output_case("doctor --json", "sandbox", expected_requests=None))
    new_case = Case(
        [NIKA_EXECUTABLE, "new", WORKFLOW_FILE, "--from", "agent-loop"],
        lambda result: harness.run_untimed(result.directory, NIKA_EXECUTABLE, "check", WORKFLOW_FILE),
    )
    yield Command("new", "", new_case)
    yield Command("control", "", _build_control_case(harness))
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
    yield Command("mcp", "one handshake", _build_output_case("mcp", "serverInfo", stdin=f"{request}\n".encode()))


def build_serve_case() -> Case:
    """`nika serve`, from its start to its first response."""
    return cases.build_warm_case(_build_output_case("serve", "live_runs"), "python", "serve")


def _build_fix_case(task_count: int) -> Case:
    task = '  - id: t{}\n    depends_on: [{}]\n    invoke: {{tool: "nika:uuid"}}  # kept\n'
    tasks = "".join(task.format(index, f"t{index - 1}" if index else "") for index in range(task_count))

    def write_list_form(directory: Path) -> None:
        (directory / WORKFLOW_FILE).write_text(f"nika: v1\nworkflow: bench\ntasks:\n{tasks}")

    def verify_converted(result: CommandResult) -> None:
        text = (result.directory / WORKFLOW_FILE).read_text()
        verify_equal("remaining `depends_on` keys", text.count("depends_on"), 0)
        verify_equal("preserved comments", text.count("# kept"), task_count)

    return Case([NIKA_EXECUTABLE, "check", "--fix", WORKFLOW_FILE], verify_converted, write_list_form)


def _build_workflow_commands(harness: Harness, task_count: int) -> Iterator[Command]:
    workload, last_task, label = workloads.build_dense_graph(task_count), f"t{task_count - 1}", f"{task_count:,} tasks"
    yield Command("check", label, cases.build_check_case(workload), "check")
    yield Command("run", label, cases.build_run_case(workload), "run")
    for arguments, expected_text in {
        "check --sarif": '"runs"',
        "check --infer-permits": "permits:",
        "run --json": "workflow_completed",
        **{f"inspect --format {name}": last_task for name in ("ascii", "mermaid", "dot", "json")},
    }.items():
        case = _build_output_case(f"{arguments} {WORKFLOW_FILE}", expected_text, workload.write_project)
        yield Command(arguments, label, case)
    against_case = _build_output_case(
        f"check {WORKFLOW_FILE} --against {WORKFLOW_FILE} --json", "{", workload.write_project
    )
    yield Command("check --against", label, against_case)
    yield Command("check --fix", label, _build_fix_case(task_count))

    def record_test_case(directory: Path) -> None:
        workload.write_project(directory)
        harness.run_untimed(directory, NIKA_EXECUTABLE, "test", WORKFLOW_FILE, "--update")

    yield Command("test", label, _build_output_case(f"test {WORKFLOW_FILE}", "as expected", record_test_case))


def _build_trace_commands(harness: Harness, item_count: int) -> Iterator[Command]:
    workload, label = workloads.build_fan_out(item_count), f"{item_count:,} items"
    setup = cases.build_finished_run_setup(harness, workload)
    yield Command("run --resume", label, cases.build_resume_case(harness, workload), "resume")
    yield Command("trace verify", label, cases.build_verify_case(harness, workload))
    outputs_case = Case([NIKA_EXECUTABLE, "trace", "outputs", "last"], partial(cases.verify_output, workload), setup)
    yield Command("trace outputs", label, outputs_case, "outputs")
    yield Command(
        "trace show", label, _build_output_case("trace show last", f"{item_count:,} of {item_count:,}", setup)
    )
    yield Command("trace export", label, _build_output_case("trace export last", "resourceSpans", setup))
    from_trace_case = Case(
        [NIKA_EXECUTABLE, "test", WORKFLOW_FILE, "--from-trace", "last"],
        lambda result: verify_equal("test cases", len(list(result.directory.glob("*test*"))), 1),
        setup,
    )
    yield Command("test --from-trace", label, from_trace_case)
    remove_case = Case(
        [NIKA_EXECUTABLE, "trace", "rm", "last"],
        lambda result: verify_equal("runs", nika.runs(cwd=result.directory), []),
        setup,
    )
    yield Command("trace rm", label, remove_case)


def _build_calibrate_case(example_count: int) -> Case:
    examples = [
        {"text": f"Order {index} has not come.", "label": "late" if index % 4 else "lost"}
        for index in range(example_count)
    ]
    workload = Workload(
        {"route": build_tool_task("classify", input="Where is it?", model=MODEL, examples=examples)}, None
    )
    return Case(
        [NIKA_EXECUTABLE, "calibrate", WORKFLOW_FILE, "route", "--json"],
        lambda result: verify_equal("examples", result.json["examples"], example_count),
        workload.write_project,
        expected_requests=example_count,
    )


def _build_change_commands(harness: Harness, file_count: int) -> Iterator[Command]:
    task = build_tool_task("write", path="./data/${{ item }}.txt", content="New.\n")
    permits = {"tools": ["nika:write"], "fs": {"write": ["./data/**"]}}
    tasks = {"write": {"for_each": {"items": list(range(file_count))}, **task}}
    files = {f"data/{index}.txt": "Old.\n" for index in range(file_count)}
    setup = cases.build_finished_run_setup(harness, Workload(tasks, None, 0, {"permits": permits}, files))
    yield Command("diff", f"{file_count:,} files", _build_output_case("diff last", "+New.", setup))
    undo_case = Case(
        [NIKA_EXECUTABLE, "undo", "last"],
        lambda result: verify_equal("the content", (result.directory / "data/0.txt").read_text(), "Old.\n"),
        setup,
    )
    yield Command("undo", f"{file_count:,} files", undo_case)


def _build_state_commands(harness: Harness, key_count: int) -> Iterator[Command]:
    for_each = {"items": list(range(key_count)), "once_by": "${{ item }}"}
    workload = Workload({"each": {"for_each": for_each, **build_tool_task("value", value="${{ item }}")}}, None)
    setup = cases.build_finished_run_setup(harness, workload)
    for arguments in "state ls", "state show bench":
        yield Command(arguments, f"{key_count:,} keys", _build_output_case(f"{arguments} --json", "bench", setup))


def _build_triggers_case(trigger_count: int) -> Case:
    lines = (
        f'  t{index}: {{workflow: {WORKFLOW_FILE}, schedule: "{index % 60} 9 * * *"}}\n'
        for index in range(trigger_count)
    )
    workload = replace(workloads.build_chain(1), files={"nika.yaml": f"nika: bench\ntriggers:\n{''.join(lines)}"})
    return _build_output_case("triggers --json", f"t{trigger_count - 1}", workload.write_project)


def build_sized_commands(harness: Harness, sizes: InputSizes) -> Iterator[Command]:
    """Yield the commands whose time depends on the size of their input."""
    yield from _build_workflow_commands(harness, sizes.task_count)
    yield from _build_trace_commands(harness, sizes.item_count)
    for name, case in cases.build_listing_cases(harness, sizes.trace_count).items():
        yield Command(name, f"{sizes.trace_count:,} traces", case, name.split()[-1])
    yield from _build_change_commands(harness, sizes.task_count)
    yield from _build_state_commands(harness, sizes.item_count)
    yield Command("triggers", f"{sizes.process_count:,} schedules", _build_triggers_case(sizes.process_count))
    yield Command("calibrate", f"{sizes.example_count:,} examples", _build_calibrate_case(sizes.example_count))
    exec_case = cases.build_run_case(workloads.build_processes(sizes.process_count))
    yield Command("run, `exec`", f"{sizes.process_count:,} times", exec_case, "run")
