"""A fan-out against a provider that refuses requests over its rate limit, with no `retry:` and no `limits`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.cases import build_run_case
from benchmarks.harness import Harness
from benchmarks.tables import Benchmark, Row, Samples, Suite, format_against_maximum, format_against_minimum
from benchmarks.workloads import build_concurrent_calls

ITEM_COUNT = 1000
REQUESTS_PER_SECOND = 20
MIN_RATE_FRACTION = 0.85
MAX_REFUSED_FRACTION = 0.15


def _format_rows(title: str, samples: Samples) -> Iterator[Row]:
    sample, format_fraction = samples["nika"], "{:.1%}".format
    rate_fraction = ITEM_COUNT / sample.seconds / REQUESTS_PER_SECOND
    yield (
        title,
        *format_against_minimum(rate_fraction, MIN_RATE_FRACTION, format_fraction),
        *format_against_maximum(1 - ITEM_COUNT / sample.request_count, MAX_REFUSED_FRACTION, format_fraction),
    )


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    for latency_ms in (0, 1000):
        title = f"{ITEM_COUNT:,} items at {REQUESTS_PER_SECOND} a second, replies after {latency_ms} ms"
        model = f"openai/after-{latency_ms}ms-limit-{REQUESTS_PER_SECOND}"
        case = replace(build_run_case(build_concurrent_calls(ITEM_COUNT, model=model)), expected_requests=None)
        yield Benchmark(title, {"nika": case}, partial(_format_rows, title))


SUITE = Suite(__doc__, ("Workload", "Of the rate", "Target", "Met", "Refused", "Target", "Met"), _build_benchmarks)
