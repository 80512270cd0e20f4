"""`nika eval` on cases of one model call each: beside pydantic-evals and Inspect, replayed, and ten times as many."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import NIKA_EXECUTABLE, Case, CommandResult, Harness, verify_equal
from benchmarks.peer_environment import SCRIPTS_DIRECTORY, PeerEnvironment
from benchmarks.tables import (
    Benchmark,
    Row,
    Sample,
    Samples,
    Suite,
    format_against_maximum,
    format_against_minimum,
    format_mebibytes,
    format_ratio,
    format_seconds,
)

CASE_COUNT = 1000
MIN_SPEEDUP = 3
MAX_REPLAY_SECONDS = 2
MAX_MEMORY_RATIO = 1.1
ENVIRONMENT = PeerEnvironment("evaluation-peers", "evaluation-requirements.txt")
PEER_SCRIPTS = {"pydantic-evals": "with_pydantic_evals.py", "inspect-ai": "with_inspect.py"}  # by package
WORKFLOW = """\
nika: add-one
model: openai/bench
inputs: {number: {type: integer, required: true}}
tasks:
  add: {infer: {prompt: "Add one to ${{ inputs.number }}."}}
outputs: {sum: "${{ tasks.add.output }}"}
"""
EVALUATE = (NIKA_EXECUTABLE, "eval", "add-one.nika", "--cases", "cases.csv", "--json")


def _write_project(case_count: int, directory: Path) -> None:
    (directory / "add-one.nika").write_text(WORKFLOW)
    rows = "".join(f"{number},{number + 1}\n" for number in range(case_count))
    (directory / "cases.csv").write_text(f"number,expected.sum\n{rows}")


def _verify_result(case_count: int, result: CommandResult) -> None:
    summary = result.json.get("results", [result.json])[0]
    verify_equal("score and runs", (summary["score"], summary["run_count"]), (1, case_count))


def _build_case(argv: tuple[str, ...], case_count: int) -> Case:
    return Case(argv, partial(_verify_result, case_count), partial(_write_project, case_count), case_count)


def _format_sample(title: str, sample: Sample) -> Row:
    return title, format_seconds(sample.seconds), format_mebibytes(sample.peak_mebibytes)


def _format_peer_rows(samples: Samples) -> Iterator[Row]:
    speedup = min(samples[package].seconds for package in PEER_SCRIPTS) / samples["nika"].seconds
    verdict = format_against_minimum(speedup, MIN_SPEEDUP, format_ratio)
    yield *_format_sample(f"{CASE_COUNT:,} cases (speedup)", samples["nika"]), *verdict
    for package in PEER_SCRIPTS:
        yield *_format_sample(f"The same in {package} {ENVIRONMENT.get_version(package)}", samples[package]), "", "", ""


def _format_replay_rows(samples: Samples) -> Iterator[Row]:
    verdict = format_against_maximum(samples["nika"].seconds, MAX_REPLAY_SECONDS, format_seconds)
    yield *_format_sample(f"{CASE_COUNT:,} cases, replayed (time)", samples["nika"]), *verdict


def _format_growth_rows(samples: Samples) -> Iterator[Row]:
    ratio = samples["large"].peak_mebibytes / samples["small"].peak_mebibytes
    title = f"{10 * CASE_COUNT:,} cases (memory, against {CASE_COUNT:,})"
    yield *_format_sample(title, samples["large"]), *format_against_maximum(ratio, MAX_MEMORY_RATIO, format_ratio)


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    def record_replies(directory: Path) -> None:
        _write_project(CASE_COUNT, directory)
        harness.run_untimed(directory, *EVALUATE, "--record", "recordings")

    ENVIRONMENT.install_packages()
    cases = {"nika": _build_case(EVALUATE, CASE_COUNT)}
    for package, script in PEER_SCRIPTS.items():
        cases[package] = _build_case(
            (str(ENVIRONMENT.python), str(SCRIPTS_DIRECTORY / script), "cases.csv"), CASE_COUNT
        )
    yield Benchmark("beside the peers", cases, _format_peer_rows)
    replay = Case((*EVALUATE, "--replay", "recordings"), partial(_verify_result, CASE_COUNT), record_replies)
    yield Benchmark("replay", {"nika": replay}, _format_replay_rows)
    sizes = {"small": cases["nika"], "large": _build_case(EVALUATE, 10 * CASE_COUNT)}
    yield Benchmark("memory", sizes, _format_growth_rows)


SUITE = Suite(__doc__, ("Workload", "Time", "Peak memory", "Figure", "Target", "Met"), _build_benchmarks)
