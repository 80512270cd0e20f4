"""The five core workloads, beside the same work in bare asyncio."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.cases import build_asyncio_case, build_run_case
from benchmarks.harness import Case, Harness
from benchmarks.tables import (
    Benchmark,
    Row,
    Samples,
    Suite,
    format_against_maximum,
    format_bytes,
    format_mebibytes,
    format_seconds,
)
from benchmarks.workloads import Workload

MAX_MEBIBYTES = 50


class CoreWorkload(NamedTuple):
    """A workload that the baseline and every peer also implement."""

    title: str
    name: str  # selects it in their scripts
    build: Callable[..., Workload]
    size: int
    target_speedup: int  # over the fastest peer
    build_loop: Callable[[int], Workload] | None = None  # the same work, written with `loop`

    @property
    def nika_labels(self) -> dict[str, str]:
        """The row label of each case that runs this engine."""
        return {"nika": self.title} | ({"loop": "… written as a `loop`"} if self.build_loop else {})

    def build_cases(self) -> dict[str, Case]:
        workload = self.build(self.size)
        cases = {"nika": build_run_case(workload)}
        if self.build_loop:
            cases["loop"] = build_run_case(self.build_loop(self.size))
        return cases | {"asyncio": build_asyncio_case(self.name, self.size, workload)}


CORE_WORKLOADS = (
    CoreWorkload("One model call", "single_call", workloads.build_single_call, 1, 7),
    CoreWorkload("A chain of 1,000 trivial tasks", "chain", workloads.build_chain, 1000, 5, workloads.build_chain_loop),
    CoreWorkload("A fan-out over 1,000 trivial items", "fan_out", workloads.build_fan_out, 1000, 5),
    CoreWorkload("1,000 model calls, 64 at a time", "concurrent_calls", workloads.build_concurrent_calls, 1000, 8),
    CoreWorkload("An agent of 200 turns", "agent", workloads.build_agent, 200, 13),
)


def _format_rows(workload: CoreWorkload, samples: Samples) -> Iterator[Row]:
    for case_name, label in workload.nika_labels.items():
        sample = samples[case_name]
        yield (
            label,
            format_seconds(sample.seconds),
            format_seconds(sample.cpu_seconds),
            format_seconds(samples["asyncio"].seconds),
            format_bytes(sample.trace_bytes),
            *format_against_maximum(sample.peak_mebibytes, MAX_MEBIBYTES, format_mebibytes),
        )


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    for workload in CORE_WORKLOADS:
        yield Benchmark(workload.title, workload.build_cases(), partial(_format_rows, workload))


_COLUMNS = "Workload", "nika", "CPU", "Bare asyncio", "Trace", "Peak memory", "Target", "Met"
SUITE = Suite(__doc__, _COLUMNS, _build_benchmarks)
