"""What `once_by` adds to a fan-out over 1,000 new items, when a million keys are stored."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from uuid import UUID

from benchmarks.cases import build_run_case
from benchmarks.harness import Harness
from benchmarks.tables import Benchmark, Row, Samples, Suite, format_against_maximum, format_seconds
from benchmarks.workloads import Workload, build_tool_task
from nika.storage.item_store import ItemStore
from nika.trace.file import generate_run_id

ITEM_COUNT = 1000
STORED_KEY_COUNT = 1_000_000
MAX_ADDED_SECONDS = 0.1
_TITLE = f"{ITEM_COUNT:,} new items, {STORED_KEY_COUNT:,} stored keys"
_DATABASE = ".nika/items/items.sqlite"


def _generate_keys(count: int, seed: int) -> list[str]:
    """Random keys are the worst case, because each new one changes another page of the index."""
    rng = Random(seed)
    return [str(UUID(int=rng.getrandbits(128))) for _ in range(count)]


def _build_workload(**for_each: str) -> Workload:
    keys = _generate_keys(ITEM_COUNT, seed=1)
    task = build_tool_task("jq", expression=".", input="${{ item }}")
    tasks = {"each": {"for_each": {"items": "${{ const.items }}", **for_each}, **task}}
    return Workload(tasks, keys, top_level_keys={"const": {"items": keys}})


@contextmanager
def _sync_database(directory: Path) -> Iterator[None]:
    """Each run gets a new copy of the database, which its first sync would otherwise have to write."""
    for path in (directory / _DATABASE).parent.iterdir():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
    yield


def _format_rows(samples: Samples) -> Iterator[Row]:
    plain_seconds, seconds = samples["plain"].seconds, samples["once_by"].seconds
    added = format_against_maximum(seconds - plain_seconds, MAX_ADDED_SECONDS, format_seconds)
    yield _TITLE, format_seconds(plain_seconds), format_seconds(seconds), *added


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    workload = _build_workload(once_by="${{ item }}")

    def write_project(directory: Path) -> None:
        workload.write_project(directory)
        ItemStore(str(directory)).close()
        run_id = generate_run_id()
        with closing(sqlite3.connect(directory / _DATABASE)) as connection, connection:
            connection.execute("INSERT INTO tasks VALUES (1, 'bench', 'each')")
            rows = ((key, run_id) for key in sorted(_generate_keys(STORED_KEY_COUNT, seed=2)))
            connection.executemany("INSERT INTO handled VALUES (1, ?, ?, 'each', unixepoch())", rows)
        with ItemStore(str(directory)) as store:  # the previous run, whose write-ahead log this one has to checkpoint
            item_units = dict.fromkeys(_generate_keys(ITEM_COUNT, seed=3), "each")
            store.claim_keys("bench", "each", item_units, first_run_id=run_id, unit="each", run_id=run_id)
            store.end_claims(store.list_claims(), ())

    case = replace(build_run_case(workload), setup=write_project, background=_sync_database)
    yield Benchmark(_TITLE, {"plain": build_run_case(_build_workload()), "once_by": case}, _format_rows)


SUITE = Suite(__doc__, ("Workload", "Without", "With", "Added", "Target", "Met"), _build_benchmarks)
