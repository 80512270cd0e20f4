#!/usr/bin/env python3
"""Compares a Temporal cluster of two workers with the local backend.

usage: NIKA_TEST_TEMPORAL=BINARY python .ci/check-temporal.py SHARED_DIR

Each reference workflow and each `runtime` conformance case runs on both. The exit status, the outputs, the spend and
each task's outcome must be the same, and the trace must verify. Then the conformance runner checks the cluster.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.cluster import COMMAND, Cluster
from support.model_server import ModelServer, build_tool_call

import nika
from nika.trace.reader import verify_trace

ENGINE_WRAPPER = f"""#!/bin/sh
exec {shlex.join(COMMAND)} "$@" {{flags}}
"""


def answer_request(request):
    if request.model == "qwen2.5:14b":
        return (
            build_tool_call("nika:done", result={"findings": ["disk"]})
            if request.tool_results
            else build_tool_call("nika:read", path="./notes.txt")
        )
    return '{"steps": ["read", "report"]}' if "concrete steps" in request.text else "done"


def iter_cases(shared):
    """Yield the workflow file, flags and environment of each case."""
    yield shared / "workflows/notes-triage.nika.yaml", ["--var=goal=Triage the notes"], {}
    yield shared / "workflows/verbs-probe.nika.yaml", [], {}
    for path in sorted((shared / "conformance/cases/runtime").rglob("expected-run.json")):
        launch = json.loads(path.with_name("run.json").read_text())
        values = {**launch.get("vars", {}), **launch.get("inputs", {})}
        flags = [f"--var={k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in values.items()]
        yield path.with_name("input.nika.yaml"), flags, launch.get("env") or {}


def run_case(file, flags):
    with tempfile.TemporaryDirectory() as project:
        for name in ("notes.txt", "notes.md"):
            Path(project, name).write_text("The backup disk is full.")
        completed = subprocess.run(
            [*COMMAND, "run", file, *flags], cwd=project, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
        summary = {"exit": completed.returncode}
        if nika.runs(cwd=project):
            result = nika.read("last", cwd=project)
            summary |= {
                "trace": verify_trace(result.trace).verdict,
                "outputs": result.outputs,
                "spend": str(result.total),
            }
            for name, task in result.tasks.items():
                summary[f"task {name}"] = task.status, task.cause, task.output, task.error, task.attempts
        return repr(summary).replace(os.path.realpath(project), "."), summary


def main(shared):
    cases = list(iter_cases(shared))
    mismatch_count = 0
    with ModelServer() as model, tempfile.TemporaryDirectory() as directory:
        model.script = answer_request
        os.environ.pop("NIKA_OLLAMA_BASE_URL", None)
        os.environ.update(model.env, FAKE_API_KEY_FOR_TEST="not-a-real-key")
        for *_, env in cases:  # a process gets its variables from the worker
            os.environ.update(env)
        with Cluster(os.environ["NIKA_TEST_TEMPORAL"], directory) as cluster, ThreadPoolExecutor(2) as pool:
            cluster.start_workers(2)
            jobs = [
                (
                    file,
                    pool.submit(run_case, file, flags),
                    pool.submit(run_case, file, [*flags, *cluster.format_flags()]),
                )
                for file, flags, _ in cases
            ]
            for index, (file, local, remote) in enumerate(jobs):
                (expected, _), (actual, summary) = local.result(), remote.result()
                if expected != actual or summary.get("trace", "clean") != "clean" or (index < 2 and summary["exit"]):
                    mismatch_count += 1
                    print(f"FAIL {file.relative_to(shared)}\n  local:    {expected}\n  Temporal: {actual}")
            print(f"same on both backends: {len(cases) - mismatch_count} of {len(cases)}", flush=True)
            engine = Path(directory, "engine")
            engine.write_text(ENGINE_WRAPPER.format(flags=shlex.join(cluster.format_flags())))
            engine.chmod(0o700)
            conformance = subprocess.run([sys.executable, shared / "conformance/run", "runtime", "--engine", engine])
    return 1 if mismatch_count or conformance.returncode else 0


if __name__ == "__main__":
    if len(sys.argv) != 2 or "NIKA_TEST_TEMPORAL" not in os.environ:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve()))
