"""A real `nika serve` on a free loopback port, and a client for its JSON API."""

import httpx2
import pytest
from support.project import wait_until


class NikaServer:
    def __init__(self, project, *flags):
        self.process = project.start("serve", "--port", "0", *flags)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.stderr.read()
        self.origin, _, self.token = self.url.partition("/?token=")
        headers = {"authorization": f"Bearer {self.token}"}
        self.http = httpx2.Client(base_url=f"{self.origin}/api/", headers=headers, trust_env=False, timeout=60)

    def get(self, path, **query):
        """Return the JSON of a GET request that must succeed."""
        response = self.http.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, key=None, **body):
        """Return the response to a POST request, with `key` as its idempotency key."""
        return self.http.post(path, json=body, headers={"idempotency-key": key} if key else {})

    def start_run(self, path="runs", **body):
        """Return the ID of the run that a POST request must start."""
        response = self.post(path, **body)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def resume_run(self, run_id, **body):
        return self.start_run(f"runs/{run_id}/resume", **body)

    def wait_for_run(self, run_id):
        """Return the run once it has ended or paused."""
        wait_until(lambda: self.get(f"runs/{run_id}")["state"] != "running")
        return self.get(f"runs/{run_id}")

    def stop(self):
        self.process.terminate()
        assert "Traceback" not in self.process.communicate(timeout=60)[1]


def get_error(response):
    """Return the HTTP status and the error code of an error response."""
    return response.status_code, response.json()["error"]["code"]


@pytest.fixture
def server(project):
    nika_server = NikaServer(project)
    yield nika_server
    nika_server.http.close()
