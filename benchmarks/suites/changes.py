"""The time that recording file changes adds to a run, on a tree of 20,000 files and 200 MB."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random

import nika
from benchmarks.harness import NIKA_EXECUTABLE, Case, CommandResult, Harness, verify_equal
from benchmarks.tables import Benchmark, Row, Samples, Suite, format_against_maximum

FILE_COUNT = 20_000
FILE_BYTES = 10_000
MAX_ADDED_SECONDS = 0.3

_WORKFLOW = """
nika: touch
permits: {{exec: true, fs: {{read: ["./**"], write: ["{pattern}"]}}}}
tasks:
  touch:
    for_each: {{items: {items}, max_parallel: 8}}
    exec: {{shell: "date +%s%N > tree/out/${{{{ item }}}}"}}
"""
_PATTERNS = {"tree": "./tree/**", "empty": "./tree/out/**"}


def _create_tree(process_count: int, directory: Path) -> None:
    rng = Random(0)
    for index in range(FILE_COUNT):
        path = directory / "tree" / str(index // 400) / str(index // 20) / f"{index}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(FILE_BYTES))
    (directory / "tree/out").mkdir()
    for name, pattern in _PATTERNS.items():
        (directory / f"{name}.nika").write_text(_WORKFLOW.format(pattern=pattern, items=list(range(process_count))))


@contextmanager
def _take_first_snapshot(harness: Harness, file: str, directory: Path) -> Iterator[None]:
    """Each run gets a new copy of the tree, so a first run there is what makes the snapshot warm."""
    harness.run_untimed(directory, NIKA_EXECUTABLE, "run", file)
    yield


def _verify_changes(process_count: int, result: CommandResult) -> None:
    verify_equal("changed files", len(nika.diff("last", cwd=result.directory).files), process_count)


def _format_rows(title: str, samples: Samples) -> Iterator[Row]:
    format_seconds = "{:.2f} s".format
    added_seconds = samples["tree"].seconds - samples["empty"].seconds
    yield (
        title,
        format_seconds(samples["empty"].seconds),
        *format_against_maximum(added_seconds, MAX_ADDED_SECONDS, format_seconds),
    )


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    for title, process_count in (("One process", 1), ("A fan-out of 200 processes", 200)):
        setup = partial(_create_tree, process_count)
        cases = {
            name: Case(
                (NIKA_EXECUTABLE, "run", f"{name}.nika"),
                partial(_verify_changes, process_count),
                setup,
                background=partial(_take_first_snapshot, harness, f"{name}.nika"),
            )
            for name in _PATTERNS
        }
        yield Benchmark(title, cases, partial(_format_rows, title))


SUITE = Suite(__doc__, ("Workload", "With the tree outside `fs.write`", "Added", "Target", "Met"), _build_benchmarks)
