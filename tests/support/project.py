"""A scratch project whose every provider is the scripted model. It runs workflows in this process or by command.

result = project.run(WORKFLOW)              # nika.run; later calls may leave the text out
completed = project.run_cli("trace", "ls")      # the real command
"""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import nika

COMMAND = [sys.executable, "-m", "nika"]
WORKFLOW_FILE = "flow.nika.yaml"
PRICED_SETTINGS = (
    "nika: scratch\nprices:\n  openai/paid: {input: 1000, output: 1000}\n"  # a dollar for a thousand tokens
)


class Project:
    def __init__(self, root):
        self.root = root
        self.processes = []
        root.mkdir()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return name

    def write_workflow(self, text):
        return self.write(WORKFLOW_FILE, text)

    def read(self, name):
        path = self.root / name
        return path.read_text() if path.exists() else ""

    def run(self, text=None, **options):
        if text is not None:
            self.write_workflow(text)
        return nika.run(WORKFLOW_FILE, cwd=self.root, **options)

    def resume(self, text=None, **options):
        return self.run(text, resume="last", **options)

    def run_cli(self, *args, **subprocess_options):
        subprocess_options = (
            {"stdin": subprocess.DEVNULL, **subprocess_options}
            if "input" not in subprocess_options
            else subprocess_options
        )
        completed = subprocess.run(
            [*COMMAND, *args], cwd=self.root, capture_output=True, text=True, timeout=120, **subprocess_options
        )
        assert "Traceback" not in completed.stderr, completed.stderr
        assert "NIKA-IMPL-001" not in completed.stderr, completed.stderr
        return completed

    def start(self, *args):
        process = subprocess.Popen(
            [*COMMAND, *args],
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def crash(self, *args, when):
        process = self.start(*args)
        wait_until(when)
        process.kill()
        process.wait()

    @property
    def trace(self):
        return Path(nika.runs(cwd=self.root)[0].trace)

    def read_frames(self, kind=None):
        """Return the newest trace's frames, each as its fields and its `kind`."""
        rows = map(json.loads, self.trace.read_bytes().splitlines())
        frames = [{**{field["key"]: field["value"] for field in row["fields"]}, "kind": row["kind"]} for row in rows]
        return [frame for frame in frames if kind in (None, frame["kind"])]

    def read_stored_bytes(self):
        """Return the content of every file under `.nika/`."""
        return b"".join(path.read_bytes() for path in (self.root / ".nika").rglob("*") if path.is_file())


def get_task_statuses(result):
    return {name: "cached" if task.cached else task.status for name, task in result.tasks.items()}


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.01)


@pytest.fixture
def project(tmp_path, model):
    scratch_project = Project(tmp_path / "project")
    yield scratch_project
    for process in scratch_project.processes:
        process.kill()
        process.communicate()
