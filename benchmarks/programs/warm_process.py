"""Performs an operation once to warm up, then times it: through the Python API, or through its own `nika serve`.

    python warm_process.py python|server OPERATION FILE REPEAT_COUNT

It prints the last result in the format of the equivalent command, and writes the median time to `../seconds`.
"""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import msgspec

import nika

INITIAL_POLL_SECONDS = 0.002
MAX_POLL_SECONDS = 0.05


class ServerClient:
    """A client of the JSON API at the `url` that `nika serve` prints."""

    def __init__(self, url: str) -> None:
        url_parts = urlsplit(url)
        self._connection = HTTPConnection(url_parts.netloc)
        self._headers = {"Authorization": f"Bearer {url_parts.query.removeprefix('token=')}"}

    def send_request(self, path: str, body: object = None):
        """GET `path`, or POST `body` to it, and return the decoded response."""
        if body is None:
            self._connection.request("GET", f"/api/{path}", headers=self._headers)
        else:
            headers = self._headers | {"Content-Type": "application/json"}
            self._connection.request("POST", f"/api/{path}", msgspec.json.encode(body), headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            sys.exit(f"{path}: {response.status} {response.read()!r}")
        return msgspec.json.decode(response.read())

    def get_last_run_id(self) -> str:
        return self.send_request("runs?limit=1")["runs"][0]["id"]

    def run_to_completion(self, path: str, body: object):
        """Start a run by posting `body` to `path`, poll until it ends, and return its outputs."""
        run_id, delay = self.send_request(path, body)["id"], INITIAL_POLL_SECONDS
        while self.send_request(f"runs/{run_id}")["state"] == "running":
            time.sleep(delay)
            delay = min(delay * 1.3, MAX_POLL_SECONDS)
        return self.send_request(f"runs/{run_id}/output")


@contextmanager
def start_server():
    argv = [Path(sys.executable).with_name("nika"), "serve", "--port", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield ServerClient(process.stdout.readline().strip())
        finally:
            process.send_signal(signal.SIGINT)


def query_new_server():
    with start_server() as client:
        return client.send_request("server")


def build_python_operations(workflow_path: str) -> dict:
    return {
        "check": lambda: nika.check(workflow_path).to_json(),
        "run": lambda: nika.run(workflow_path).outputs,
        "resume": lambda: nika.run(workflow_path, resume="last").outputs,
        "outputs": lambda: nika.read("last").outputs,
        "ls": lambda: nika.runs(),
        "inbox": lambda: nika.inbox(),
        "serve": query_new_server,
    }


def build_server_operations(client: ServerClient, workflow_path: str) -> dict:
    return {
        "check": lambda: client.send_request(f"workflows/{workflow_path}")["audit"],
        "run": lambda: client.run_to_completion("runs", {"file": workflow_path}),
        "resume": lambda: client.run_to_completion(f"runs/{client.get_last_run_id()}/resume", {}),
        "outputs": lambda: client.send_request(f"runs/{client.get_last_run_id()}/output"),
        "ls": lambda: client.send_request("runs"),
        "inbox": lambda: client.send_request("inbox"),
    }


def time_operation(operation, repeat_count: int) -> None:
    durations = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        result = operation()
        durations.append(time.perf_counter() - start_time)
    Path("../seconds").write_text(str(median(durations[1:])))
    sys.stdout.buffer.write(msgspec.json.encode(result))


def main() -> None:
    interface, operation_name, workflow_path, repeat_count = sys.argv[1:]
    if interface == "server":
        with start_server() as client:
            time_operation(build_server_operations(client, workflow_path)[operation_name], int(repeat_count))
    else:
        time_operation(build_python_operations(workflow_path)[operation_name], int(repeat_count))


main()
