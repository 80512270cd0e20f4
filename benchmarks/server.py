"""Submits short runs to `nika serve` at a constant rate, checks that none is lost, and reports its memory over time.

    python -m benchmarks.server [--rate 200] [--seconds 60] [--no-keys]

The server is started here, on loopback, in a scratch directory. This process generates the load. Each run has its own
input and idempotency key, and counts only if its trace is complete and has the expected output. Latency is measured
from a request's scheduled time, so queueing is included. If the rate is not sustained, the achieved rate is reported.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import nika
from benchmarks.harness import CACHE_DIRECTORY, NIKA_EXECUTABLE
from benchmarks.machine import describe_machine

WORKFLOW_FILE = "short.nika.yaml"
WORKFLOW = """\
nika: short
inputs: {number: {type: integer, required: true}}
tasks:
  echo: {infer: {model: mock/echo, prompt: "run ${{ inputs.number }}"}}
outputs: {response: "${{ tasks.echo.output }}"}
"""
CONNECTION_COUNT = 32
MEMORY_SAMPLE_COUNT = 12
MAX_RUNS = 100_000
TIMEOUT_SECONDS = 30


class Submission(NamedTuple):
    index: int
    run_id: str | None  # None if the server did not accept it
    latency_seconds: float


class Client(threading.local):
    """One connection for each thread."""

    def __init__(self, url: str) -> None:
        self.connection = HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)
        self.headers = {"authorization": f"Bearer {url.partition('token=')[2]}"}

    def send_request(self, path: str, body: object = None, **headers: str) -> Any:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        try:
            self.connection.request(method, f"/api/{path}", data, self.headers | headers)
            return json.load(self.connection.getresponse())
        except OSError, HTTPException:
            self.connection.close()
            return {}


def get_resident_mebibytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def get_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def submit_runs(client: Client, pid: int, rate: float, seconds: float, use_keys: bool) -> list[Submission]:
    """Submit `rate` runs a second for `seconds`, while printing the memory use of the process `pid`."""
    start_time = time.monotonic()

    def submit_run(index: int) -> Submission | None:
        scheduled_time = start_time + index / rate
        time.sleep(max(0, scheduled_time - time.monotonic()))
        if time.monotonic() > start_time + seconds + 1:
            return None
        headers = {"idempotency-key": str(index)} if use_keys else {}
        run_id = client.send_request("runs", {"file": WORKFLOW_FILE, "inputs": {"number": index}}, **headers).get("id")
        return Submission(index, run_id, time.monotonic() - scheduled_time)

    print("| After | Server's memory |\n|---:|---:|")
    with ThreadPoolExecutor(CONNECTION_COUNT) as pool:
        submissions = pool.map(submit_run, range(round(rate * seconds)))
        for sample in range(1, MEMORY_SAMPLE_COUNT + 1):
            time.sleep(max(0, start_time + seconds * sample / MEMORY_SAMPLE_COUNT - time.monotonic()))
            print(f"| {time.monotonic() - start_time:.1f} s | {get_resident_mebibytes(pid):.1f} MiB |", flush=True)
        return [submission for submission in submissions if submission]


def has_expected_trace(submission: Submission, directory: str) -> bool:
    try:
        result = nika.read(f".nika/traces/{submission.run_id}.ndjson", cwd=directory)
    except nika.NikaError:
        return False
    return result.state == "success" and str(result.outputs["response"]).endswith(f"run {submission.index}")


def measure_server(directory: str, rate: float, seconds: float, use_keys: bool) -> bool:
    """Print the report, and return whether every accepted run finished and is listed."""
    Path(directory, WORKFLOW_FILE).write_text(WORKFLOW)
    argv = [NIKA_EXECUTABLE, "serve", "--port", "0"]
    with subprocess.Popen(argv, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            client = Client(server.stdout.readline().strip())
            warm_up_run = client.send_request("runs", {"file": WORKFLOW_FILE, "inputs": {"number": -1}})
            if "id" not in warm_up_run:
                sys.exit("The server did not start a run.")
            start_time, initial_cpu_seconds = time.monotonic(), get_cpu_seconds(server.pid)
            submissions = submit_runs(client, server.pid, rate, seconds, use_keys)
            deadline = start_time + seconds + TIMEOUT_SECONDS
            while client.send_request("server").get("live_runs") != 0 and time.monotonic() < deadline:
                time.sleep(0.01)
            elapsed_seconds = time.monotonic() - start_time
            cpu_seconds = get_cpu_seconds(server.pid) - initial_cpu_seconds
            listed_count = client.send_request("runs?limit=0").get("total", 0) - 1
        finally:
            server.terminate()
    accepted = [submission for submission in submissions if submission.run_id]
    lost_count = sum(not has_expected_trace(submission, directory) for submission in accepted)
    latencies_ms = sorted(submission.latency_seconds * 1000 for submission in submissions)
    is_consistent = not lost_count and listed_count == len(accepted)
    is_sustained = is_consistent and len(accepted) == round(rate * seconds) and elapsed_seconds < seconds + 1
    print(
        f"\nSubmitted {rate:g} runs a second for {seconds:g} s, {'with' if use_keys else 'without'} idempotency keys: "
        f"{len(accepted):,} accepted, {len(submissions) - len(accepted):,} not accepted, "
        f"{listed_count:,} listed, {lost_count:,} lost.\n"
        f"Time to accept: median {latencies_ms[len(latencies_ms) // 2]:.1f} ms, "
        f"99th percentile {latencies_ms[len(latencies_ms) * 99 // 100]:.1f} ms.\n"
        f"Server's CPU: {cpu_seconds / len(submissions) * 1000:.1f} ms a run.\n"
        f"The rate was {'' if is_sustained else 'not '}sustained: "
        f"{(len(accepted) - lost_count) / elapsed_seconds:.0f} runs a second finished."
    )
    return is_consistent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=float, default=200, help="runs a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--no-keys", action="store_true", help="send no idempotency keys")
    args = parser.parse_args()
    if args.rate <= 0 or not 1 <= args.rate * args.seconds <= MAX_RUNS:
        parser.error(f"the rate and the time must make from 1 to {MAX_RUNS:,} runs")
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)  # on a real disk, which /tmp may not be
    print(describe_machine(), end="\n\n")
    with TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        return 0 if measure_server(directory, args.rate, args.seconds, not args.no_keys) else 1


if __name__ == "__main__":
    sys.exit(main())
