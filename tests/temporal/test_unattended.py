# ruff: noqa: F401, F811 (imported fixtures)
"""`once_by`, `daily_cost_usd` and `alerts` on a cluster."""

import json
import threading

import pytest
from support.model_server import Answer
from support.project import PRICED_SETTINGS, wait_until
from support.web_server import site

from nika.storage.daily_spend import read_spent_cost

WORKFLOW = """
    nika: poll
    model: openai/paid
    inputs: {ids: {type: {array: integer}, required: true}}
    tasks:
      handle:
        for_each: {items: "${{ inputs.ids }}", once_by: "${{ item }}", fail_fast: false}
        infer: {prompt: "${{ item }}", max_tokens: 9}
"""


def test_cluster_shares_keys_and_budget_with_local_runs(cluster, project, model):
    project.write("nika.yaml", f"{PRICED_SETTINGS}daily_cost_usd: 5")
    project.run(WORKFLOW, inputs={"ids": [1]})
    assert cluster.run("--var", "ids=[1,2]").returncode == 0
    project.run(inputs={"ids": [1, 2, 3]})
    assert [request.prompt for request in model.requests] == ["1", "2", "3"]
    assert read_spent_cost(str(project.root)) == pytest.approx(model.billed_tokens / 1000)


def test_worker_queues_alert_of_detached_run(cluster, project, model, site, monkeypatch):
    project.write("nika.yaml", "alerts: {url_env: ALERT_URL}")
    project.write_workflow(WORKFLOW)
    release = threading.Event()
    model.set_answers(Answer(status=400, hold=release))
    process = cluster.start("--var", "ids=[1]")
    wait_until(lambda: model.requests)
    process.kill()
    release.set()
    failed_id = project.trace.stem
    wait_until(lambda: "ALERT_URL" in "".join(worker.log_path.read_text() for worker in cluster.workers))
    monkeypatch.setenv("ALERT_URL", site.add_page("/"))
    project.run(inputs={"ids": []})
    assert [json.loads(request.body)["data"]["run"] for request in site.requests] == [failed_id]
