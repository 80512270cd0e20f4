"""Each command and built-in tool on a small and a large input, through every interface that has it. Slowest first."""

import timeit
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nika
from benchmarks import command_cases
from benchmarks.cases import build_run_case, build_warm_case
from benchmarks.command_cases import LARGE_INPUTS, SMALL_INPUTS, Command
from benchmarks.harness import CACHE_DIRECTORY, CommandResult, Harness
from benchmarks.library_calls import LIBRARY_CALLS, prepare_input
from benchmarks.tables import Benchmark, Row, Samples, Suite, format_bytes, format_mebibytes
from benchmarks.tool_workloads import ToolWorkloads
from benchmarks.workloads import Workload

WARM_INTERFACES = "python", "server"
_TIME_COLUMN_NAMES = "Command, ms", "The tool alone, ms", "A library call, ms", "Python, ms", "Server, ms"
_COLUMNS = "Workload", "Input", *_TIME_COLUMN_NAMES, "Peak memory", "Trace"
_TIME_COLUMNS = slice(2, 2 + len(_TIME_COLUMN_NAMES))


def _get_sort_key(row: Row) -> float:
    return -max(float(cell or 0) for cell in row[_TIME_COLUMNS])


def _format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f}" if seconds else ""


def _time_library_call(name: str, workload: Workload) -> float:
    """Return the best of three timings of the library call for the workload `name`, or 0 if there is none."""
    if name not in LIBRARY_CALLS:
        return 0
    with TemporaryDirectory(dir=CACHE_DIRECTORY) as directory, chdir(directory):
        workload.write_project(Path(directory))
        return min(timeit.repeat(partial(LIBRARY_CALLS[name], prepare_input(name)), number=1, repeat=3))


def _build_command_benchmark(command: Command, time_library_call: Callable[[], float] = lambda: 0) -> Benchmark:
    cases = {"command": command.case}
    if command.warm_operation:
        cases |= {name: build_warm_case(command.case, name, command.warm_operation) for name in WARM_INTERFACES}

    def format_rows(samples: Samples) -> Iterator[Row]:
        sample = samples["command"]
        warm_seconds = (samples[name].inner_seconds if name in samples else 0 for name in WARM_INTERFACES)
        yield (
            command.name,
            command.input_label,
            *map(_format_milliseconds, (sample.seconds, sample.inner_seconds, time_library_call(), *warm_seconds)),
            format_mebibytes(sample.peak_mebibytes),
            format_bytes(sample.trace_bytes) if sample.trace_bytes > 0 else "",
        )

    return Benchmark(f"{command.name}, {command.input_label}", cases, format_rows)


def _get_tool_seconds(result: CommandResult) -> float:
    task = nika.read("last", cwd=result.directory).tasks["tool"]
    return (task.ended_ns - task.started_ns) / 1e9


def _format_serve_rows(samples: Samples) -> Iterator[Row]:
    yield "serve", "one request", _format_milliseconds(samples["serve"].inner_seconds), "", "", "", "", "", ""


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    yield from map(_build_command_benchmark, command_cases.build_unsized_commands(harness))
    yield Benchmark("serve", {"serve": command_cases.build_serve_case()}, _format_serve_rows)
    for input_label, sizes, record_count in ("small", SMALL_INPUTS, 3), ("large", LARGE_INPUTS, 30_000):
        yield from map(_build_command_benchmark, command_cases.build_sized_commands(harness, sizes))
        for name, workload in ToolWorkloads(record_count, harness.url).build_all():
            case = replace(build_run_case(workload), get_inner_seconds=_get_tool_seconds)
            command = Command(f"nika:{name}", input_label, case, "run")
            yield _build_command_benchmark(command, partial(_time_library_call, name, workload))


SUITE = Suite(__doc__, _COLUMNS, _build_benchmarks, _get_sort_key)
