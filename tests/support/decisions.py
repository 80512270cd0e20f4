"""Runs one decision step in a temporary project, through the Python API."""

import json
import shutil
from importlib.resources import files

import pytest

from nika import api
from nika.cli.main import main

EMBEDDED = "embedded/all-MiniLM-L6-v2"
TRIAGE = files("nika") / "examples" / "triage"


class DecisionRunner:
    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys
        self.workflow_keys = {"permits": {"fs": {"read": ["./**"]}}}  # additional keys of the workflow
        self.task_keys = {}  # additional keys of its task, `d`
        shutil.copyfile(TRIAGE / "examples.csv", root / "examples.csv")

    def write_workflow(self, tool, **args):
        task = {"invoke": {"tool": f"nika:{tool}", "args": args}, **self.task_keys}
        workflow = {
            "nika": "decide",
            "tasks": {"d": task},
            "outputs": {"d": "${{ tasks.d.output }}"},
            **self.workflow_keys,
        }
        (self.root / "flow.nika.yaml").write_text(json.dumps(workflow, indent=1, ensure_ascii=False))
        return "flow.nika.yaml"

    def run(self, tool, **args):
        return api.run(self.write_workflow(tool, **args), cwd=self.root)

    def __call__(self, tool, **args):
        result = self.run(tool, **args)
        assert result.state == "success", result.error
        return result.outputs["d"]

    def run_each(self, tool, inputs, **args):
        """Run the step once for each of `inputs`, in a fan-out, and return the outputs."""
        self.task_keys["for_each"] = {"items": list(inputs)}
        try:
            return self(tool, input="${{ item }}", **args)
        finally:
            del self.task_keys["for_each"]

    def get_error(self, tool, **args):
        """Return the code and message of a step that must fail."""
        error = self.run(tool, **args).error
        assert error, "the step succeeded"
        return f"{error['code']} {error['message']}"

    def get_check_errors(self, tool, **args):
        report = api.check(self.write_workflow(tool, **args), cwd=self.root)
        return [f"{error.code} {error.detail}" for error in report.errors]

    def calibrate(self, *flags, task="d"):
        """Return the exit status and the output of `nika calibrate`, for the step last written."""
        self.capsys.readouterr()
        status = main(["calibrate", "flow.nika.yaml", task, *flags])
        captured = self.capsys.readouterr()
        return status, captured.out if status == 0 else captured.err


@pytest.fixture
def decide(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return DecisionRunner(tmp_path, capsys)
