import json

import pytest


@pytest.fixture
def run_shell(project):
    """Returns a function that runs one shell task for each script, in order, and expects the run to succeed."""

    def run_scripts(*scripts, write="./**", **options):
        tasks = {
            f"step_{index}": {"exec": {"shell": script}}
            | ({"after": {f"step_{index - 1}": "success"}} if index else {})
            for index, script in enumerate(scripts)
        }
        permits = {"exec": True, "fs": {"read": ["./**"], "write": [write]}}
        result = project.run(json.dumps({"nika": "change", "permits": permits, "tasks": tasks}), **options)
        assert result.state == "success", result.error
        return result

    return run_scripts
