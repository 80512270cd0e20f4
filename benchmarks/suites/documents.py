"""Reading a large table in a real run, whose trace stores every row."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import cases
from benchmarks.harness import Harness
from benchmarks.tables import Benchmark, Row, Samples, Suite, format_against_maximum, format_mebibytes, format_seconds
from benchmarks.workloads import Workload, build_tool_task

ROW_COUNT = 500_000  # of about 100 bytes each
MAX_SECONDS = 3
MAX_MEBIBYTES = 350


def _write_project(workload: Workload, directory: Path) -> None:
    """Write seven columns. Four of them have a different value in almost every row."""
    workload.write_project(directory)
    rng = random.Random(0)
    words = ["late", "parcel", "refund", "kettle", "invoice", "please", "damaged", "thanks", "order", "again"]
    with (directory / "orders.csv").open("w") as file:
        file.write("id,date,customer,city,amount,status,note\n")
        for index in range(ROW_COUNT):
            date = f"2027-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
            customer, city = f"Customer {rng.randrange(100_000)}", rng.choice(["Zurich", "Lyon", "Porto", "Leeds"])
            amount, status = rng.randrange(1_000_000) / 100, rng.choice(["open", "paid", "late"])
            file.write(f'{index},{date},{customer},{city},{amount},{status},"{", ".join(rng.choices(words, k=6))}"\n')


def _build_benchmark(name: str, **args: object) -> Benchmark:
    tasks = {
        "load": build_tool_task("read_table", path="./orders.csv", **args),
        "count": {
            "with": {"count": "${{ size(tasks.load.output) }}"},
            **build_tool_task("value", value="${{ with.count }}"),
        },
    }
    permits = {"tools": ["nika:read_table"], "fs": {"read": ["./orders.csv"]}}
    workload = Workload(tasks, ROW_COUNT, top_level_keys={"permits": permits})

    def format_rows(samples: Samples) -> Iterator[Row]:
        yield name, *format_against_maximum(samples["run"].seconds, MAX_SECONDS, format_seconds)
        yield "… peak memory", *format_against_maximum(samples["run"].peak_mebibytes, MAX_MEBIBYTES, format_mebibytes)

    case = replace(cases.build_run_case(workload), setup=partial(_write_project, workload))
    return Benchmark(name, {"run": case}, format_rows)


def _build_benchmarks(harness: Harness) -> Iterator[Benchmark]:
    yield _build_benchmark("A 50 MB CSV")
    yield _build_benchmark("A 50 MB CSV, with a number and a date column", types={"amount": "number", "date": "date"})


SUITE = Suite(__doc__, ("Workload", "Figure", "Target", "Met"), _build_benchmarks)
