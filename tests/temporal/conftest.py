"""One server and one scripted model for each file, and two live workers for each test."""

import base64
import json
import os
import shutil
import signal

import pytest
from support.cluster import Cluster
from support.model_server import ModelServer
from support.project import WORKFLOW_FILE

import nika
from nika.trace.reader import verify_trace

SECRET = "s3cr3t/only+on the workers"
MAX_HISTORY_EVENTS = 900  # in one history; past it, this server terminates the workflow


@pytest.fixture(autouse=True)
def enforce_timeout():
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test exceeded its timeout of 150 s"))
    signal.alarm(150)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


@pytest.fixture(scope="module")
def provider():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(provider, monkeypatch):
    monkeypatch.delenv("NIKA_OLLAMA_BASE_URL", raising=False)
    monkeypatch.delenv("TEMPORAL_API_KEY", raising=False)
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    provider.requests, provider.billed_tokens = [], 0
    provider.set_answers("ok")
    return provider


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (binary := os.environ.get("NIKA_TEST_TEMPORAL")):
        pytest.skip("NIKA_TEST_TEMPORAL does not name the `temporal` program")
    limits = {
        "limit.historyCount.error": MAX_HISTORY_EVENTS,
        "limit.historyCount.warn": MAX_HISTORY_EVENTS,
        "limit.historyCount.suggestContinueAsNew": 250,
    }
    with Cluster(os.path.abspath(shutil.which(binary)), tmp_path_factory.mktemp("temporal"), **limits) as cluster:
        yield cluster


@pytest.fixture
def cluster(server, project):
    runner = ClusterRunner(server, project)
    if server.server.poll() is not None:
        server.start_server()
    runner.replenish_workers()
    yield runner
    for worker in server.workers:
        assert "Traceback" not in worker.log_path.read_text(), worker.log_path.read_text()


class ClusterRunner:
    """Runs the project's workflow on the cluster."""

    secret, max_history_events = SECRET, MAX_HISTORY_EVENTS

    def __init__(self, server, project):
        self.server, self.project, self.flags = server, project, server.format_flags()

    @property
    def workers(self):
        return [worker for worker in self.server.workers if worker.poll() is None]

    def replenish_workers(self):
        self.server.start_workers(2 - len(self.workers), "--concurrency=4", env={"SHOP_TOKEN": SECRET})

    def run(self, *flags):
        return self.project.run_cli("run", WORKFLOW_FILE, *self.flags, *flags)

    def start(self, *flags):
        return self.project.start("run", WORKFLOW_FILE, *self.flags, *flags)

    def attach(self):
        return self.project.run_cli("run", *self.flags, "--attach", "last")

    def read_result(self):
        """Return the result of the newest run, after checking that its trace verifies and ends each task once."""
        result = nika.read("last", cwd=self.project.root)
        assert verify_trace(result.trace).verdict == "clean"
        ended_tasks = [
            frame["task"] for frame in self.project.read_frames() if "outcome" in frame and "/" not in frame["task"]
        ]
        assert len(ended_tasks) == len(set(ended_tasks))
        assert result.state == "paused" or set(ended_tasks) == {name for name in result.tasks if "/" not in name}
        return result

    def get_effect_attempts(self):
        """Return the server's attempt number for each effect in flight of the newest run."""
        description = self.server.run_cli("workflow", "describe", "-w", f"nika-{self.project.trace.stem}", "-o", "json")
        pending = json.loads(description.stdout or "{}").get("pendingActivities", [])
        return [activity["attempt"] for activity in pending if activity["activityType"]["name"] == "nika.effect"]

    def fetch_histories(self):
        """Return the events of each Temporal execution of the newest run, latest execution first."""
        histories, run_flags = [], []
        while True:
            completed = self.server.run_cli(
                "workflow", "show", "-w", f"nika-{self.project.trace.stem}", *run_flags, "-o", "json"
            )
            histories.append(json.loads(completed.stdout)["events"])
            if not (
                previous_id := histories[-1][0]["workflowExecutionStartedEventAttributes"].get(
                    "continuedExecutionRunId"
                )
            ):
                return histories
            run_flags = ["-r", previous_id]

    def fetch_history_text(self):
        def decode_payload(node):
            return {**node, "data": base64.b64decode(node["data"]).decode(errors="replace")} if "data" in node else node

        return json.dumps(
            json.loads(json.dumps(self.fetch_histories()), object_hook=decode_payload), ensure_ascii=False
        )
