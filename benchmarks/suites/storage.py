"""What resumes and large values add to `.nika/`, as the sum of its file sizes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import cases, workloads
from benchmarks.harness import NIKA_EXECUTABLE, Harness
from benchmarks.tables import (
    Benchmark,
    Row,
    Samples,
    Suite,
    format_against_maximum,
    format_bytes,
    format_mebibytes,
    format_ratio,
    format_seconds,
    format_without_target,
)
from benchmarks.workloads import WORKFLOW_FILE, Workload
from nika.engine.calls.external_effect import MAX_RECORDED_INPUT_BYTES

RESUME_COUNT = 20
MAX_GROWTH = 2
LARGE_ITEM_COUNT = 1000
LARGE_ITEM_BYTES = 50_000
MAX_COPIES = 1.1


def _build_growth_benchmark(harness: Harness, item_count: int) -> Benchmark:
    name = f"A fan-out over {item_count:,} items: its size after {RESUME_COUNT} resumes, to its size before"
    workload = workloads.build_fan_out(item_count)
    run_case = cases.build_run_case(workload)
    script = f'for _ in $(seq {RESUME_COUNT - 1}); do "$@" >/dev/null || exit; done; exec "$@"'
    resume_case = replace(
        run_case,
        argv=["/bin/sh", "-c", script, "sh", NIKA_EXECUTABLE, "run", WORKFLOW_FILE, "--resume", "last"],
        setup=cases.build_finished_run_setup(harness, workload),
    )

    def format_rows(samples: Samples) -> Iterator[Row]:
        run_bytes, added_bytes = samples["run"].trace_bytes, samples["resumes"].trace_bytes
        yield name, *format_against_maximum(1 + added_bytes / run_bytes, MAX_GROWTH, format_ratio)
        yield "… its size before", *format_without_target(run_bytes, format_bytes)

    return Benchmark(name, {"run": run_case, "resumes": resume_case}, format_rows)


def _build_resume_benchmark(harness: Harness, item_count: int) -> Benchmark:
    name = f"Resuming {item_count:,} finished items"
    workload = workloads.build_fan_out(item_count)
    first_case = cases.build_resume_case(harness, workload)

    def resume_once(directory: Path) -> None:
        cases.build_finished_run_setup(harness, workload)(directory)
        harness.run_untimed(directory, *first_case.argv)

    def format_rows(samples: Samples) -> Iterator[Row]:
        yield name, *format_without_target(samples["first"].seconds, format_seconds)
        yield "… a later resume", *format_without_target(samples["later"].seconds, format_seconds)

    return Benchmark(name, {"first": first_case, "later": replace(first_case, setup=resume_once)}, format_rows)


def _build_large_value_benchmark() -> Benchmark:
    name = f"{LARGE_ITEM_COUNT:,} items of {LARGE_ITEM_BYTES // 1000} KB that are also the run's output: stored size"
    text = "x" * LARGE_ITEM_BYTES
    task = workloads.build_tool_task("value", value="${{ item }}${{ const.text }}")
    workload = Workload(
        {"each": {"for_each": {"items": "${{ const.items }}"}, **task}},
        lambda output: output == [f"{index}{text}" for index in range(LARGE_ITEM_COUNT)],
        top_level_keys={"const": {"items": list(range(LARGE_ITEM_COUNT)), "text": text}},
    )
    max_bytes = (LARGE_ITEM_BYTES + MAX_RECORDED_INPUT_BYTES) * LARGE_ITEM_COUNT * MAX_COPIES

    def format_rows(samples: Samples) -> Iterator[Row]:
        yield name, *format_against_maximum(samples["run"].trace_bytes, max_bytes, format_bytes)
        yield "… peak memory", *format_without_target(samples["run"].peak_mebibytes, format_mebibytes)
        yield "… time", *format_without_target(samples["run"].seconds, format_seconds)

    return Benchmark(name, {"run": cases.build_run_case(workload)}, format_rows)


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    yield _build_growth_benchmark(harness, 10_000)
    yield _build_resume_benchmark(harness, 100_000)
    yield _build_large_value_benchmark()


SUITE = Suite(__doc__, ("Workload", "Figure", "Target", "Met"), _build_benchmarks)
