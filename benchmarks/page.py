"""Measures how long each view of the web page takes to draw, with 5,000 stored runs and a fan-out of 100,000 items.

    python -m benchmarks.page [--directory DIR] [--prepare-only]

A time runs from the navigation in Chromium until the view's content is visible. The first visit is to a server that was
started a second earlier; a view that continues another uses that one's server. The stored runs are copies of 50
real traces. The evaluation's 10,000 cases are copies of 50 real ones.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace
from playwright.sync_api import Page, sync_playwright

import nika
from benchmarks.harness import CACHE_DIRECTORY, NIKA_EXECUTABLE
from benchmarks.machine import describe_machine
from nika.evaluation.database import RunSlot
from nika.evaluation.store import EvaluationStore

STORED_RUN_COUNT = 5000
DISTINCT_RUN_COUNT = 50
ITEM_COUNT = 100_000
CHANGED_FILE_COUNT = 5000
CASE_COUNT = 10_000
REPEAT_COUNT = 3
STARTUP_SECONDS = 1  # as a person takes to open the URL
# Playwright's own wait polls at intervals of up to half a second.
WAIT_SCRIPT = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
ORDER_WORKFLOW = """\
nika: order
inputs: {order: {type: string, required: true}}
tasks:
  draft: {infer: {model: mock/echo, prompt: "Reply about ${{ inputs.order }}"}}
  approve: {after: {draft: success}, invoke: {tool: "nika:prompt", args: {message: "Send it?"}}}
"""
FAN_OUT_WORKFLOW = """\
nika: fan-out
inputs: {rows: {type: {array: {object: {id: integer, text: string}}}, required: true}}
tasks:
  each: {for_each: {items: "${{ inputs.rows }}"}, infer: {model: mock/echo, prompt: "${{ item.text }}"}}
"""
REWRITE_WORKFLOW = """\
nika: rewrite
permits: {exec: true, fs: {read: ["./notes/**"], write: ["./notes/**"]}}
tasks:
  edit: {exec: {shell: "for file in notes/*; do echo edited >> $file; done"}}
"""
LABEL_WORKFLOW = """\
nika: label
inputs: {text: {type: string, required: true}}
tasks:
  label: {invoke: {tool: "nika:log", args: {message: "${{ inputs.text }}"}}}
outputs: {label: "${{ inputs.text }}"}
"""


class View(NamedTuple):
    """A view is drawn once `selector` is visible at `route`, whose fields are those of `find_ids`."""

    name: str
    route: str
    selector: str
    continues_previous: bool = False


VIEWS = [
    View("Workflows", "workflows", "tbody tr"),
    View("A workflow, with its recent runs", "workflow?file=order.nika", ".compact-table tbody tr"),
    View("Runs", "runs", "tbody tr"),
    View("Runs, searched", "runs?search=order-7", "tbody tr"),
    View("Inbox", "inbox", ".inbox-card"),
    View("The fan-out: graph and tasks", "run?id={run}", ".node"),
    View("The fan-out: results and actions", "run?id={run}", ".stats"),
    View("Its last page of items", f"run?id={{run}}&task=each&items={ITEM_COUNT - 10}", ".item-value", True),
    View("One item", f"run?id={{run}}&task=each&item={ITEM_COUNT - 1}", ".activity", True),
    View("A change of 5,000 files", "run-changes?id={rewrite}", ".diff"),
    View("Evaluations", "evaluations", "tbody tr"),
    View("An evaluation of 10,000 changed cases", "evaluation?id={evaluation}", ".marker"),
    View("Their last page", f"evaluation?id={{evaluation}}&offset={CASE_COUNT - 25}", ".clamped", True),
    View("Spend", "spend", "tbody tr"),
]


def prepare_project(directory: Path) -> None:
    """Write the workflows and their traces into `directory`."""
    (directory / "order.nika").write_text(ORDER_WORKFLOW)
    (directory / "fan-out.nika").write_text(FAN_OUT_WORKFLOW)
    runs = [nika.run("order.nika", inputs={"order": f"order-{n}"}, cwd=directory) for n in range(DISTINCT_RUN_COUNT)]
    for number in range(STORED_RUN_COUNT - DISTINCT_RUN_COUNT):
        trace = Path(runs[number % DISTINCT_RUN_COUNT].trace)
        shutil.copy(trace, trace.with_stem(f"20200101T000000.{number:06}Z-{number:06x}"))
    rows = [{"id": number, "text": f"Message {number}"} for number in range(ITEM_COUNT)]
    if nika.run("fan-out.nika", inputs={"rows": rows}, cwd=directory).state != "success":
        sys.exit("The fan-out failed.")
    prepare_changes(directory)
    prepare_evaluation(directory)


def prepare_changes(directory: Path) -> None:
    """Store a run that modifies CHANGED_FILE_COUNT files."""
    (directory / "rewrite.nika").write_text(REWRITE_WORKFLOW)
    (directory / "notes").mkdir()
    for number in range(CHANGED_FILE_COUNT):
        (directory / f"notes/{number}.txt").write_text(f"A line of note {number}.\n" * 100)
    if nika.run("rewrite.nika", cwd=directory).state != "success":
        sys.exit("The rewrite failed.")


def prepare_evaluation(directory: Path) -> None:
    """Store an evaluation of CASE_COUNT cases, each of which is worse than in its baseline."""
    cases = [{"text": f"text {n}", "expected.label": f"text {n}"} for n in range(DISTINCT_RUN_COUNT)]
    (directory / "label.nika").write_text(LABEL_WORKFLOW)
    nika.evaluate("label.nika", cases, cwd=directory)
    (directory / "label.nika").write_text(LABEL_WORKFLOW.replace('{label: "', '{label: "wrong '))
    evaluation = nika.evaluate("label.nika", cases, cwd=directory, baseline="last")
    store, (result,) = EvaluationStore(str(directory)), evaluation.results
    with store.open_database(evaluation.id) as database:
        for index in range(len(cases), CASE_COUNT):
            database.add_result(
                RunSlot(0, index, 0), str(index), replace(result.cases[index % len(cases)], index=index)
            )
            database.add_change(0, replace(result.changes[index % len(cases)], index=index))
    assert result.baseline
    baseline = replace(result.baseline, worsened_count=CASE_COUNT)
    result = replace(result, run_count=CASE_COUNT, failed_count=CASE_COUNT, baseline=baseline, cases=[], changes=[])
    store.write_summary(replace(evaluation, case_count=CASE_COUNT, results=[result]))


def find_ids(directory: Path) -> dict[str, str]:
    """Return the IDs of the fan-out `run`, the `rewrite` run and the latest `evaluation`."""
    run_ids = {run.workflow: run.id for run in nika.runs(cwd=directory)}
    evaluation = next(EvaluationStore(str(directory)).iter_summaries())
    return {"run": run_ids["fan-out"], "rewrite": run_ids["rewrite"], "evaluation": evaluation.id}


@contextmanager
def start_server(directory: Path) -> Iterator[str]:
    """Yield the URL of a new server."""
    argv = [NIKA_EXECUTABLE, "serve", "--port", "0"]
    with subprocess.Popen(argv, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            time.sleep(STARTUP_SECONDS)
            yield url
        finally:
            server.terminate()


def measure_visit(page: Page, url: str, selector: str) -> float:
    """Return the seconds from the navigation to `url` until `selector` is visible."""
    page.goto(url, wait_until="commit")
    elapsed_ms: float = page.evaluate(WAIT_SCRIPT, selector)
    page.goto("about:blank")
    return elapsed_ms / 1000


def group_by_server(views: list[View]) -> list[list[View]]:
    groups: list[list[View]] = []
    for view in views:
        if not view.continues_previous:
            groups.append([])
        groups[-1].append(view)
    return groups


def measure_views(directory: Path) -> None:
    ids = find_ids(directory)
    print(f"| View | First visit | Later visits (median of {REPEAT_COUNT}) |\n|---|---:|---:|")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS).new_page()
        for views in group_by_server(VIEWS):
            with start_server(directory) as server_url:
                for view in views:
                    url = f"{server_url}#/{view.route.format(**ids)}"
                    first, *later = (measure_visit(page, url, view.selector) for _ in range(1 + REPEAT_COUNT))
                    print(f"| {view.name} | {first:.2f} s | {median(later):.2f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--directory", type=Path, metavar="DIR", help="keep the project here, and reuse it")
    parser.add_argument("--prepare-only", action="store_true", help="create the project, and measure nothing")
    args = parser.parse_args()
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)  # on a real disk, which /tmp may not be
    with TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
        directory = args.directory or Path(temporary_directory)
        if not (directory / ".nika").exists():
            directory.mkdir(parents=True, exist_ok=True)
            prepare_project(directory)
        if not args.prepare_only:
            print(describe_machine(), end="\n\n")
            measure_views(directory)


if __name__ == "__main__":
    main()
