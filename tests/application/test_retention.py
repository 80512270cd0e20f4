# ruff: noqa: F401, F811 (imported fixtures)
import os
import time

import pytest
from support.project import WORKFLOW_FILE, wait_until
from support.web_server import site

import nika

SUCCEEDING = "nika: w\ntasks: {ask: {infer: {model: mock/echo, prompt: hi}}}"
ASKING = 'nika: w\ntasks: {approve: {invoke: {tool: "nika:prompt", args: {message: "Publish?"}}}}'
POSTING = """
    nika: w
    permits: {tools: ["nika:notify"], net: {http: [127.0.0.1]}}
    tasks: {post: {invoke: {tool: "nika:notify", args: {target: "URL", message: new}}}}
"""


def age_traces(project, days):
    for path in project.root.glob(".nika/traces/*.ndjson"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def list_states(project):
    return [run.state for run in nika.runs(cwd=project.root)]


def test_only_old_finished_runs_are_removed(project):
    project.run(SUCCEEDING)
    project.run(ASKING)
    age_traces(project, 31)
    project.run(SUCCEEDING)
    assert project.run_cli("trace", "rm", "--older-than", "30d").stderr == "Removed 1 trace.\n"
    assert list_states(project) == ["success", "paused"]


def test_live_and_indeterminate_runs_stay(project, site):
    project.write_workflow(POSTING.replace("URL", site.add_page("/", delay=60)))
    process = project.start("run", WORKFLOW_FILE)
    wait_until(lambda: site.requests)
    age_traces(project, 31)
    project.run_cli("trace", "rm", "--older-than", "30d")
    assert "still running" in project.run_cli("trace", "rm", "last", "--force").stderr
    process.kill()
    process.wait()
    project.run_cli("trace", "rm", "--older-than", "30d")
    assert "may or may not have happened" in project.run_cli("trace", "rm", "last").stderr
    assert list_states(project) == ["interrupted"]


def test_paused_run_needs_force(project):
    paused, finished = project.run(ASKING), project.run(SUCCEEDING)
    assert project.run_cli("trace", "rm", finished.id, paused.id).returncode == 2
    assert list_states(project) == ["success", "paused"]
    project.run_cli("trace", "rm", paused.id, "--force")
    assert list_states(project) == ["success"]


def test_keep_removes_all_attempts_of_old_run_after_next_run(project):
    project.run(ASKING)
    project.resume(answers={"approve": True})
    age_traces(project, 400)
    project.run(SUCCEEDING)
    assert len(list_states(project)) == 3
    project.write("nika.yaml", "traces: {keep: 30d}")
    project.run(SUCCEEDING)
    assert list_states(project) == ["success", "success"]


@pytest.mark.parametrize("args", [(), ("--older-than", "30"), ("--older-than", "0s", "--force")])
def test_invalid_arguments_remove_nothing(project, args):
    project.run(SUCCEEDING)
    assert project.run_cli("trace", "rm", *args).returncode == 3
    assert list_states(project) == ["success"]
