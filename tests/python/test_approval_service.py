"""examples/approval_service.py, under a real uvicorn."""

import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from support.project import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
APPROVER_HEADERS = {"Authorization": "Bearer test-token"}


class ServiceProcess:
    """The test owns the socket, so a request waits in its backlog while the service starts."""

    def __init__(self, project, listener, client):
        self.project, self.listener, self.client = project, listener, client

    def restart(self):
        for process in self.project.processes:
            process.kill()
            process.wait()
        descriptor = self.listener.fileno()
        command = ["-m", "uvicorn", "--app-dir", EXAMPLES, "--fd", str(descriptor), "approval_service:app"]
        env = {**os.environ, "APPROVER_TOKEN": "test-token"}
        self.project.processes.append(
            subprocess.Popen([sys.executable, *command], cwd=self.project.root, env=env, pass_fds=[descriptor])
        )

    def request_refund(self, order):
        return self.client.post(f"/orders/{order}/refund")

    def submit_decision(self, run_id, answer, headers=APPROVER_HEADERS):
        return self.client.post(f"/approvals/{run_id}/{answer}", headers=headers)

    def list_approvals(self):
        return self.client.get("/approvals", headers=APPROVER_HEADERS).json()

    def open_database(self):
        return closing(sqlite3.connect(self.project.root / "refunds.db"))

    def list_refunds(self):
        with self.open_database() as database:
            return database.execute("SELECT * FROM refunds").fetchall()


@pytest.fixture
def service(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx2.Client(base_url=url, timeout=60, trust_env=False, headers={"Connection": "close"}) as client:
            service_process = ServiceProcess(project, listener, client)
            service_process.restart()
            yield service_process


def test_refund_survives_restart_and_is_paid_once(service):
    requests = [service.request_refund(order) for order in ("A-1", "A-2", "A-3", "nonsense")]
    assert [response.status_code for response in requests] == [202, 202, 422, 400]
    first, second = (response.json()["run"] for response in requests[:2])
    service.restart()
    assert service.list_approvals() == {
        first: "Refund 4200 cents for order A-1?",
        second: "Refund 1999 cents for order A-2?",
    }
    assert service.submit_decision(first, "yes", headers={}).status_code == 401
    assert service.submit_decision("last", "yes").status_code == 404
    assert service.submit_decision(first, "perhaps").status_code == 400
    with ThreadPoolExecutor() as pool:
        responses = sorted(
            pool.map(service.submit_decision, [first] * 4, ["yes"] * 4), key=lambda response: response.status_code
        )
    assert responses[0].json()["outputs"] == {"approved": True, "refunded_cents": 4200}
    assert {response.status_code for response in responses[1:]} <= {404, 409}
    assert service.submit_decision(second, "no").json()["outputs"] == {"approved": False, "refunded_cents": None}
    assert (service.list_refunds(), service.list_approvals()) == ([("A-1", 4200)], {})


def test_refund_interrupted_by_crash_is_finished_at_startup(service, project):
    run_id = service.request_refund("A-1").json()["run"]
    with service.open_database() as database, ThreadPoolExecutor() as pool:
        database.execute("BEGIN EXCLUSIVE")
        decision = pool.submit(service.submit_decision, run_id, "yes")
        wait_until(lambda: project.trace.stem != run_id and b'"effect_started"' in project.trace.read_bytes())
        service.restart()
        assert decision.exception()
    assert (service.list_approvals(), service.list_refunds()) == ({}, [("A-1", 4200)])
