"""Throughput on model calls that take 200 ms: the local backend, and a Temporal cluster with one and two workers.

    NIKA_TEST_TEMPORAL=BINARY python -m benchmarks.temporal [--repeat 1] [--only TEXT]

BINARY is the Temporal CLI; by default, `temporal` on the PATH. Its development server, the workers and the model are
all started here, on loopback, and share this machine's cores. The time is that of the whole `nika run`. A run counts
only if its outputs, its trace and the number of requests that the model received are as expected.
"""

import argparse
import os
import shutil
import sys
from dataclasses import replace
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.cases import build_run_case
from benchmarks.harness import VerificationError, open_harness
from benchmarks.machine import describe_machine
from benchmarks.tables import format_markdown_row, format_seconds
from tests.support.cluster import Cluster

MODEL = "openai/after-200ms"


class Scenario(NamedTuple):
    name: str
    workload: workloads.Workload
    worker_concurrency: int


SCENARIOS = (
    Scenario("An agent of 10 turns, one after another", workloads.build_agent(10, model=MODEL), 64),
    Scenario(
        "80 calls, 8 at a time, on workers that take 4 each",
        workloads.build_concurrent_calls(80, max_parallel=8, model=MODEL),
        4,
    ),
    Scenario(
        "160 calls, 64 at a time, on workers that take 4 each", workloads.build_concurrent_calls(160, model=MODEL), 4
    ),
    Scenario("400 calls, 64 at a time", workloads.build_concurrent_calls(400, model=MODEL), 64),
    Scenario("2,000 calls, 64 at a time", workloads.build_concurrent_calls(2000, model=MODEL), 64),
)


def print_throughput(binary: str, scenarios: list[Scenario], repeat_count: int) -> None:
    with open_harness() as harness, Cluster(binary, harness.scratch_directory, synced=True) as cluster:
        print(describe_machine(), end="\n\n")
        print(format_markdown_row(["Model calls a second (whole run)", "Local", "One worker", "Two workers"]))
        print("|---|---:|---:|---:|")
        for index, scenario in enumerate(scenarios):
            local_case = build_run_case(scenario.workload)
            cases, workers = {"local": local_case}, []
            for worker_count in (1, 2):
                queue, concurrency_flag = (
                    f"load-{index}-on-{worker_count}",
                    f"--concurrency={scenario.worker_concurrency}",
                )
                workers += cluster.start_workers(worker_count, concurrency_flag, queue=queue, env=harness.environment)
                cases[queue] = replace(local_case, argv=[*local_case.argv, *cluster.format_flags(queue)])
            cells = [
                f"{scenario.workload.expected_requests / sample.seconds:.1f} ({format_seconds(sample.seconds)})"
                for sample in harness.measure_cases(cases, repeat_count).values()
            ]
            print(format_markdown_row([scenario.name, *cells]), flush=True)
            for worker in workers:
                worker.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", type=int, default=1, help="timed rounds, after one that warms up")
    parser.add_argument("--only", default="", metavar="TEXT", help="the workloads whose name contains TEXT")
    args = parser.parse_args()
    if not (scenarios := [scenario for scenario in SCENARIOS if args.only in scenario.name]):
        parser.error(f"--only: no workload's name contains {args.only!r}")
    if args.repeat < 1:
        parser.error("--repeat must be 1 or more")
    if not (binary := shutil.which(os.environ.get("NIKA_TEST_TEMPORAL", "temporal"))):
        parser.error("there is no `temporal` program. Install one: .ci/real-temporal DIR")
    try:
        print_throughput(os.path.abspath(binary), scenarios, args.repeat)
    except VerificationError as error:
        sys.exit(f"Not counted: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
