"""Times the engine, and prints each figure beside its target. Exits 1 if any run gave a wrong result."""

import argparse
import compileall
import sys
from collections.abc import Iterator
from pathlib import Path

import nika
from benchmarks.harness import Harness, VerificationError, open_harness
from benchmarks.machine import describe_machine
from benchmarks.profiles import print_profiles
from benchmarks.suites import (
    changes,
    core,
    documents,
    evaluation,
    everything,
    once_by,
    peers,
    rate_limit,
    scale,
    storage,
    triggers,
)
from benchmarks.tables import Benchmark, Row, format_markdown_row

SUITES = {
    "core": core.SUITE,
    "peers": peers.SUITE,
    "scale": scale.SUITE,
    "documents": documents.SUITE,
    "storage": storage.SUITE,
    "everything": everything.SUITE,
    "changes": changes.SUITE,
    "evaluation": evaluation.SUITE,
    "rate-limit": rate_limit.SUITE,
    "once-by": once_by.SUITE,
    "triggers": triggers.SUITE,
}


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=["core"], metavar="SUITE", help=f"{', '.join(SUITES)} (core)")
    parser.add_argument("--repeat", type=int, default=5, metavar="N", help="timed runs of each command (5)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the benchmarks whose name has this text")
    parser.add_argument("--profile", action="store_true", help="print profiles instead of times")
    options = parser.parse_args()
    for suite_name in set(options.suites) - set(SUITES):
        parser.error(f"there is no suite `{suite_name}`; choose from {', '.join(SUITES)}")
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    return options


def _measure_rows(
    harness: Harness, benchmarks: list[Benchmark], repeat_count: int, failures: list[str]
) -> Iterator[Row]:
    """Yield the table rows of each benchmark. One that fails verification is added to `failures` instead."""
    for benchmark in benchmarks:
        if sys.stderr.isatty():
            print(f"\x1b[K{benchmark.name}", end="\r", file=sys.stderr)
        try:
            yield from benchmark.format_rows(harness.measure_cases(benchmark.cases, repeat_count))
        except VerificationError as error:
            failures.append(f"- **Not counted.** {benchmark.name}: {error}")


def _run_suite(harness: Harness, suite_name: str, options: argparse.Namespace) -> bool:
    """Print the suite's table or profiles, and return whether every run passed verification."""
    suite, name_filter = SUITES[suite_name], options.only.casefold()
    benchmarks = [
        benchmark for benchmark in suite.build_benchmarks(harness) if name_filter in benchmark.name.casefold()
    ]
    print(f"\n## {suite_name}\n\n{suite.description}\n")
    if not benchmarks:
        print(f"No benchmark has `{options.only}` in its name.")
        return True
    if options.profile:
        for benchmark in benchmarks:
            print_profiles(harness, benchmark)
        return True
    failures: list[str] = []
    rows = _measure_rows(harness, benchmarks, options.repeat, failures)
    if suite.sort_key:
        rows = iter(sorted(rows, key=suite.sort_key))
    print(format_markdown_row(suite.columns), format_markdown_row(["---"] * len(suite.columns)), sep="\n")
    for row in rows:
        print(format_markdown_row(row), flush=True)
    if failures:
        print("", *failures, sep="\n")
    return not failures


def main() -> int:
    options = _parse_options()
    compileall.compile_dir(Path(nika.__file__).parent, quiet=1)
    with open_harness() as harness:
        print(f"{describe_machine()} Times are medians of {options.repeat}.")
        verified = [_run_suite(harness, suite_name, options) for suite_name in options.suites]
    return 0 if all(verified) else 1


sys.exit(main())
