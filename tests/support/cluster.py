"""A real Temporal server on loopback, and worker processes for it."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "nika"]


def _wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)


def _find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster(contextlib.AbstractContextManager):
    """A server with the dynamic configuration `settings`. Its data survives a restart; if `synced`, a power cut too."""

    def __init__(self, binary, directory, *, synced=False, **settings):
        self.binary, self.directory, self.port = binary, Path(directory), _find_free_port()
        self.settings = [f"--dynamic-config-value={name}={value}" for name, value in settings.items()]
        if not synced:
            self.settings += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=NORMAL"]
        self.workers = []
        self.server = None
        self.start_server()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def start_unreachable_server(self):
        """Run the server on a port that no worker knows during the block, and on its original port afterwards."""
        original_port, self.port = self.port, _find_free_port()
        try:
            self.start_server()
            yield
        finally:
            self.kill_server()
            self.port = original_port
        self.start_server()

    def start_server(self):
        arguments = ["server", "start-dev", "--ip=127.0.0.1", f"--port={self.port}", "--headless", "--db-filename=t.db"]
        self.server = self._start_process([self.binary, *arguments, "--log-level=error", *self.settings], "server.log")
        try:
            _wait_until(
                lambda: self.server.poll() is not None or not self.run_cli("operator", "cluster", "health").returncode
            )
            assert self.server.poll() is None, (self.directory / "server.log").read_text()
        except BaseException:
            self.kill_server()
            raise

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def run_cli(self, *arguments):
        command = [self.binary, *arguments, "--address", self.address, "--disable-config-file", "--disable-config-env"]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def format_flags(self, queue="nika"):
        return ["--temporal", self.address, "--task-queue", queue]

    def start_workers(self, count, *flags, queue="nika", env=None):
        """Start `count` workers, and return them once they serve. Each writes its output to its `log_path`."""
        workers = []
        for _ in range(count):
            name = f"worker-{len(self.workers)}.log"
            worker = self._start_process([*COMMAND, "worker", *self.format_flags(queue), *flags], name, env)
            worker.log_path = self.directory / name
            self.workers.append(worker)
            workers.append(worker)
        _wait_until(
            lambda: all(worker.poll() is not None or "Serving" in worker.log_path.read_text() for worker in workers)
        )
        assert all(worker.poll() is None for worker in workers), [worker.log_path.read_text() for worker in workers]
        return workers

    def _start_process(self, command, log_name, env=None):
        with (self.directory / log_name).open("a") as output:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def __exit__(self, *_):
        for process in (*self.workers, self.server):
            process.kill()
            process.wait()
