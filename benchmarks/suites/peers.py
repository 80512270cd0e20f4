"""The five core workloads beside LangGraph, DBOS and Burr, each with its durable store enabled."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import verify_output
from benchmarks.harness import Case, CommandResult, Harness, VerificationError
from benchmarks.peer_environment import SCRIPTS_DIRECTORY, PeerEnvironment
from benchmarks.suites.core import CORE_WORKLOADS, CoreWorkload
from benchmarks.tables import (
    Benchmark,
    Row,
    Sample,
    Samples,
    Suite,
    format_against_minimum,
    format_ratio,
    format_seconds,
)

ENVIRONMENT = PeerEnvironment("peers", "requirements.txt")


class Peer(NamedTuple):
    """Another engine, with its script in `peers/with_NAME.py`."""

    name: str
    package: str
    step_count_query: str  # counts the steps in its SQLite store

    @property
    def title(self) -> str:
        return f"{self.name} {ENVIRONMENT.get_version(self.package)}"


PEERS = (
    Peer("LangGraph", "langgraph", "select count(distinct task_id) from writes"),
    Peer("DBOS", "dbos", "select count(*) from operation_outputs"),
    Peer("Burr", "apache-burr", "select count(*) from burr_state"),
)


def _build_peer_case(harness: Harness, peer: Peer, core_workload: CoreWorkload) -> Case:
    workload = core_workload.build(core_workload.size)
    script_argv = [str(ENVIRONMENT.python), str(SCRIPTS_DIRECTORY / f"with_{peer.name.lower()}.py")]

    def create_store(directory: Path) -> None:
        harness.run_untimed(directory, *script_argv, "create_store", "0")

    def verify_output_and_store(result: CommandResult) -> None:
        verify_output(workload, result)
        with closing(sqlite3.connect(result.directory / "store.sqlite")) as store:
            (step_count,) = store.execute(peer.step_count_query).fetchone()
        if step_count < core_workload.size:
            raise VerificationError(f"its store holds {step_count} steps of {core_workload.size}")

    argv = [*script_argv, core_workload.name, str(core_workload.size)]
    return Case(argv, verify_output_and_store, create_store, workload.expected_requests)


def _format_sample(sample: Sample) -> str:
    return f"{format_seconds(sample.seconds)}, {sample.peak_mebibytes:.0f} MiB"


def _format_rows(workload: CoreWorkload, samples: Samples) -> Iterator[Row]:
    peer_samples = [samples[peer.name] for peer in PEERS]
    for case_name, label in workload.nika_labels.items():
        speedup = min(sample.seconds for sample in peer_samples) / samples[case_name].seconds
        verdict = format_against_minimum(speedup, workload.target_speedup, format_ratio)
        yield label, *map(_format_sample, [samples[case_name], *peer_samples, samples["asyncio"]]), *verdict


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    ENVIRONMENT.install_packages()
    for workload in CORE_WORKLOADS:
        peer_cases = {peer.name: _build_peer_case(harness, peer, workload) for peer in PEERS}
        yield Benchmark(workload.title, workload.build_cases() | peer_cases, partial(_format_rows, workload))


_COLUMNS = "Workload", "nika", *(peer.title for peer in PEERS), "Bare asyncio", "Speedup", "Target", "Met"
SUITE = Suite(__doc__, _COLUMNS, _build_benchmarks)
