"""Times decision steps through the real command, on generated data.

    python benchmarks/decisions.py [--chat ollama/MODEL] [--quick]

The time per decision is the slope between a small fan-out and a large one, so it excludes start-up and fitting, and
includes the engine, the trace and printing the answers. `--chat` uses the server that OLLAMA_HOST, or the provider's
variable, names. The first run downloads the encoder.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

SUBJECTS = "card", "transfer", "refund", "invoice", "password", "order", "voucher", "report", "licence", "parcel", "PIN"
PROBLEMS = {
    "late": ("has not arrived yet", "is taking far too long", "is still pending", "was due days ago"),
    "wrong": ("is not correct", "has a mistake in it", "shows the wrong details", "does not match my records"),
    "lost": ("has gone missing", "is nowhere to be found", "got lost", "has disappeared"),
    "refused": ("was declined", "keeps being rejected", "is not accepted", "was turned down"),
    "cancel": ("should be cancelled", "is no longer wanted", "needs to be stopped", "must be called off"),
    "fee": ("cost me an extra fee", "came with a surcharge", "was more expensive than stated", "had a hidden charge"),
    "twice": ("came twice", "was duplicated", "appears two times", "was sent again"),
}
LABELS = list(product(SUBJECTS, PROBLEMS))  # 77 of them
PREFIXES = "", "Hello, ", "Hi there, ", "Help: ", "Sorry, but ", "Good morning. ", "I think ", "It seems that "
SUFFIXES = "", " Why?", " Please help.", " What should I do?", " Can you check?", " Thanks.", " This is urgent."

WORKFLOW = """
nika: benchmark
permits: {tools: ["nika:read"], fs: {read: [./examples.csv, ./messages.json]}}
tasks:
  load:
    invoke: {tool: "nika:read", args: {path: ./messages.json}}
    extract: {texts: fromjson}
  decide:
    with: {texts: "${{ tasks.load.texts }}"}
    for_each: {items: "${{ with.texts }}"}
    invoke: {tool: "nika:classify", args: ARGS}
outputs: {answers: "${{ tasks.decide.output }}"}
"""


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float


def generate_messages(count: int, labels: list[tuple[str, str]], seed: int) -> list[tuple[str, str]]:
    """Return `count` pairs of a text and its label. The texts are distinct, so that no embedding is reused."""
    rng = random.Random(seed)
    labels_by_text: dict[str, str] = {}
    while len(labels_by_text) < count:
        subject, problem = labels[len(labels_by_text) % len(labels)]
        body = f"my {subject} {rng.randrange(1000)} {rng.choice(PROBLEMS[problem])}."
        labels_by_text[rng.choice(PREFIXES) + body + rng.choice(SUFFIXES)] = f"{subject}_{problem}"
    return list(labels_by_text.items())


def measure_run(count: int, example_count: int, labels: list[tuple[str, str]] = LABELS, **args: Any) -> Measurement:
    """Time a run that fits `example_count` examples and classifies `count` messages."""
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        with (directory / "examples.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *generate_messages(example_count, labels, 0)])
        (directory / "messages.json").write_text(
            json.dumps([text for text, _ in generate_messages(count, labels, count)])
        )
        args = {"input": "${{ item }}", "examples": "./examples.csv", **args}
        (directory / "flow.yaml").write_text(WORKFLOW.replace("ARGS", json.dumps(args)))
        with (directory / "log").open("w") as log:
            start_time = time.perf_counter()
            argv = [sys.executable, "-m", "nika", "run", "flow.yaml"]
            process = subprocess.Popen(argv, cwd=directory, stdout=subprocess.DEVNULL, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit((directory / "log").read_text())
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def format_decision_time(small: Measurement, large: Measurement, extra_count: int) -> str:
    return f"{(large.seconds - small.seconds) / extra_count * 1000:,.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chat", metavar="MODEL", help="also time this chat model, such as ollama/smol")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    options = parser.parse_args()
    message_count, example_count = (2_000, 1_000) if options.quick else (20_000, 10_000)

    def print_row(label: str, figure: str) -> None:
        print(f"| {label} | {figure} |", flush=True)

    measure_run(1, 231)  # downloads the encoder, and warms the disk cache
    print("| Workload | Result |\n|---|---|")
    single_run, batch_run = measure_run(1, 1540), measure_run(message_count, 1540)
    cpu_ms = (batch_run.cpu_seconds - single_run.cpu_seconds) / (message_count - 1) * 1000
    print_row("Embedded: a run that fits 1,540 examples with 77 labels and decides once", f"{single_run.seconds:.1f} s")
    decision_time = format_decision_time(single_run, batch_run, message_count - 1)
    print_row(f"Embedded: one decision in a fan-out of {message_count:,}", f"{decision_time} ({cpu_ms:.2f} ms CPU)")
    print_row(f"Embedded: peak memory with {message_count:,} messages", f"{batch_run.mebibytes:.0f} MiB")
    fit_run = measure_run(1, example_count)
    print_row(
        f"Embedded: a run that fits {example_count:,} examples", f"{fit_run.seconds:.1f} s, {fit_run.mebibytes:.0f} MiB"
    )
    if options.chat:
        _, small_run, large_run = (measure_run(count, 21, LABELS[:7], model=options.chat) for count in (1, 2, 12))
        print_row(
            f"Chat, {options.chat}: one decision among 7 labels in a fan-out",
            format_decision_time(small_run, large_run, 10),
        )


if __name__ == "__main__":
    main()
