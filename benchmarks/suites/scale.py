"""How time, memory and the trace grow with the workload, and the overhead of each safeguard."""

import sys
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import jq

from benchmarks import cases, workloads
from benchmarks.harness import Case, Harness
from benchmarks.tables import (
    Benchmark,
    Formatter,
    Row,
    Samples,
    Suite,
    format_against_maximum,
    format_bytes,
    format_mebibytes,
    format_percent,
    format_ratio,
    format_seconds,
    format_without_target,
)
from benchmarks.workloads import Workload

type CaseFactory = Callable[[int], Case]  # takes the size

GROWTH_TOLERANCE = 1.2  # ten times the work may take twelve times as long
MAX_SAFEGUARD_OVERHEAD = 0.1
MAX_ITERATION_SECONDS = 0.00015
BUDGET = {"cost_usd": 100, "tokens": 10_000_000, "model_calls": 10_000}
COUNTING_RULES = [{"watch": "loop", "after": 3, "do": "stop"}, {"watch": "failures", "after": 3, "do": "pause"}]
STALL_RULE = {"watch": "stall", "after": "2m", "do": "pause"}


def _format_pair(first: float, second: float, formatter: Formatter = format_seconds) -> str:
    return f"{formatter(first)}, {formatter(second)}"


def _format_against_optional(value: float, maximum: float | None, formatter: Formatter) -> Row:
    if maximum is None:
        return format_without_target(value, formatter)
    return format_against_maximum(value, maximum, formatter)


def _build_run_factory(build_workload: Callable[..., Workload], **options: object) -> CaseFactory:
    return lambda size: cases.build_run_case(build_workload(size, **options))


def _build_growth_benchmark(
    name_template: str,
    build_case: CaseFactory,
    small_size: int,
    large_size: int,
    *,
    max_mebibytes: int | None = None,
    has_time_target: bool = True,
) -> Benchmark:
    name = name_template.format(f"{small_size:,} and {large_size:,}")
    max_ratio = large_size / small_size * GROWTH_TOLERANCE

    def format_rows(samples: Samples) -> Iterator[Row]:
        small, large = samples["small"], samples["large"]
        max_time_ratio = max_ratio if has_time_target else None
        verdict = _format_against_optional(large.seconds / small.seconds, max_time_ratio, format_ratio)
        yield name, _format_pair(small.seconds, large.seconds), *verdict
        verdict = _format_against_optional(large.peak_mebibytes, max_mebibytes, format_mebibytes)
        yield "… peak memory", _format_pair(small.peak_mebibytes, large.peak_mebibytes, format_mebibytes), *verdict
        if small.trace_bytes:
            verdict = format_against_maximum(large.trace_bytes / small.trace_bytes, max_ratio, format_ratio)
            yield "… trace", _format_pair(small.trace_bytes, large.trace_bytes, format_bytes), *verdict

    return Benchmark(name, {"small": build_case(small_size), "large": build_case(large_size)}, format_rows)


def _build_ratio_benchmark(
    name: str, baseline: Case, variant: Case, format_verdict: Callable[[float], Row]
) -> Benchmark:
    def format_rows(samples: Samples) -> Iterator[Row]:
        baseline_seconds, variant_seconds = samples["baseline"].seconds, samples["variant"].seconds
        yield name, _format_pair(baseline_seconds, variant_seconds), *format_verdict(variant_seconds / baseline_seconds)

    return Benchmark(name, {"baseline": baseline, "variant": variant}, format_rows)


def _build_fence_benchmark(name: str, build_workload: Callable[..., Workload], fence: dict) -> Benchmark:
    def build_case(**top_level_keys: object) -> Case:
        workload = replace(build_workload(**top_level_keys), files={"nika.yaml": workloads.PRICE_SETTINGS})
        return cases.build_run_case(workload)

    def format_overhead(ratio: float) -> Row:
        return format_against_maximum(ratio - 1, MAX_SAFEGUARD_OVERHEAD, format_percent)

    return _build_ratio_benchmark(name, build_case(), build_case(fence=fence), format_overhead)


def _build_supervisor_benchmark(name: str, rules: list[dict]) -> Benchmark:
    supervisor = {"owns": ["count"], "may": ["pause", "stop"], "rules": rules}
    return _build_fence_benchmark(name, partial(workloads.build_agent, 200), {"supervisors": {"watchdog": supervisor}})


def _build_per_item_benchmark(
    name: str, build_baseline: CaseFactory, build_variant: CaseFactory, item_count: int, max_extra_seconds: float
) -> Benchmark:
    """Compare the slopes between one item and `item_count` items, which exclude start-up."""
    factories = {"baseline": build_baseline, "variant": build_variant}

    def format_rows(samples: Samples) -> Iterator[Row]:
        baseline_seconds, variant_seconds = (
            (samples[f"{side} {item_count}"].seconds - samples[f"{side} 1"].seconds) / (item_count - 1)
            for side in factories
        )
        verdict = format_against_maximum(variant_seconds - baseline_seconds, max_extra_seconds, format_seconds)
        yield name, _format_pair(baseline_seconds, variant_seconds), *verdict

    sized_cases = {f"{side} {size}": build(size) for side, build in factories.items() for size in (1, item_count)}
    return Benchmark(name, sized_cases, format_rows)


def _build_loop_benchmark(name: str, *, is_inline: bool) -> Benchmark:
    """Take the slopes between 1,000 and 11,000 iterations, which exclude start-up."""
    sizes = {"small": 1000, "large": 11_000}

    def format_rows(samples: Samples) -> Iterator[Row]:
        small, large = samples["small"], samples["large"]
        iteration_seconds = (large.seconds - small.seconds) / (sizes["large"] - sizes["small"])
        verdict = format_against_maximum(iteration_seconds, MAX_ITERATION_SECONDS, format_seconds)
        yield name, _format_pair(small.seconds, large.seconds), *verdict
        verdict = format_against_maximum(large.peak_mebibytes - small.peak_mebibytes, 1, format_mebibytes)
        yield (
            "… growth of peak memory",
            _format_pair(small.peak_mebibytes, large.peak_mebibytes, format_mebibytes),
            *verdict,
        )

    build_case = _build_run_factory(workloads.build_loop, is_inline=is_inline)
    return Benchmark(name, {side: build_case(size) for side, size in sizes.items()}, format_rows)


def _build_listing_benchmark(harness: Harness) -> Benchmark:
    def format_rows(samples: Samples) -> Iterator[Row]:
        for command, sample in samples.items():
            verdict = format_against_maximum(sample.seconds, 1, format_seconds)
            yield f"`{command}` with 10,000 traces", format_mebibytes(sample.peak_mebibytes), *verdict

    name = "`trace ls` and `inbox` with 10,000 traces"
    return Benchmark(name, cases.build_listing_cases(harness, 10_000), format_rows)


def _build_warm_benchmark() -> Benchmark:
    name = "`nika.run` of one trivial task in a warm process"

    def format_rows(samples: Samples) -> Iterator[Row]:
        yield name, "median of 200", *format_against_maximum(samples["warm"].inner_seconds, 0.005, format_seconds)

    case = cases.build_warm_case(cases.build_run_case(workloads.build_chain(1)), "python", "run", 200)
    return Benchmark(name, {"warm": case}, format_rows)


def _build_check_benchmarks() -> Iterator[Benchmark]:
    single_call = workloads.build_single_call(1)
    yield _build_ratio_benchmark(
        "`import asyncio`, and `check` of a small file",
        Case([sys.executable, "-c", "import asyncio"], lambda result: None),
        cases.build_check_case(replace(single_call, tasks=single_call.tasks | workloads.build_chain(3).tasks)),
        lambda ratio: format_against_maximum(ratio, 2, format_ratio),
    )
    topologies = {
        "chain": workloads.build_chain,
        "wide": workloads.build_wide_graph,
        "dense": workloads.build_dense_graph,
    }
    for topology, build_workload in topologies.items():
        yield _build_growth_benchmark(
            f"`check` of {{}} tasks, {topology}",
            lambda size, build_workload=build_workload: cases.build_check_case(build_workload(size)),
            1000,
            10_000,
            max_mebibytes=200,
        )


def _build_run_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    yield _build_growth_benchmark("A chain of {} tasks", _build_run_factory(workloads.build_chain), 1000, 10_000)
    yield _build_growth_benchmark("{} model calls", _build_run_factory(workloads.build_concurrent_calls), 1000, 10_000)
    yield _build_growth_benchmark(
        "An agent of {} turns", _build_run_factory(workloads.build_agent), 50, 200, has_time_target=False
    )
    for name_template, build_case in {
        "A fan-out over {} items": _build_run_factory(workloads.build_fan_out),
        "Verifying {} items": lambda size: cases.build_verify_case(harness, workloads.build_fan_out(size)),
        "Resuming {} items": lambda size: cases.build_resume_case(harness, workloads.build_fan_out(size)),
    }.items():
        yield _build_growth_benchmark(name_template, build_case, 10_000, 100_000, max_mebibytes=300)


def _build_overhead_benchmarks() -> Iterator[Benchmark]:
    yield _build_per_item_benchmark(
        "A bare spawn, and `exec`, for each process",
        lambda size: cases.build_asyncio_case("processes", size, workloads.build_processes(size)),
        _build_run_factory(workloads.build_processes),
        item_count=200,
        max_extra_seconds=0.008,
    )
    yield _build_per_item_benchmark(
        "An expression, and a jq program, for each item (the target is one compilation)",
        _build_run_factory(workloads.build_fan_out),
        _build_run_factory(workloads.build_jq_fan_out),
        item_count=10_000,
        max_extra_seconds=min(timeit.repeat(lambda: jq.compile(". + 1"), number=1, repeat=20)),
    )
    yield _build_fence_benchmark(
        "1,000 calls without and with a budget", partial(workloads.build_concurrent_calls, 1000), {"budget": BUDGET}
    )
    yield _build_supervisor_benchmark(
        "200 turns without and with a supervisor's `loop` and `failures` rules", COUNTING_RULES
    )
    yield _build_supervisor_benchmark(
        "200 turns without and with a supervisor's `stall` rule too, which streams", [*COUNTING_RULES, STALL_RULE]
    )


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    yield from _build_check_benchmarks()
    yield from _build_run_benchmarks(harness)
    yield _build_loop_benchmark("Each iteration of a loop over a tool", is_inline=False)
    yield _build_loop_benchmark("Each iteration of a loop over an inline workflow", is_inline=True)
    yield from _build_overhead_benchmarks()
    yield _build_listing_benchmark(harness)
    yield _build_warm_benchmark()


SUITE = Suite(__doc__, ("Workload", "Measured", "Figure", "Target", "Met"), _build_benchmarks)
