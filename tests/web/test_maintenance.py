# ruff: noqa: F401, F811 (imported fixtures)
"""What a server adds to unattended runs: alerts that link to it, retention, and the spend of each day."""

import json
import os

import pytest
from support.nika_server import NikaServer
from support.project import PRICED_SETTINGS, WORKFLOW_FILE, wait_until
from support.web_server import site

import nika

WORKFLOW = """
    nika: nightly
    tasks:
      draft: {infer: {model: openai/paid, prompt: hi, max_tokens: 9}}
      approve: {after: {draft: success}, invoke: {tool: "nika:prompt", args: {message: "Publish?"}}}
"""


def test_server_retries_alert_and_reports_spend(project, site, monkeypatch):
    monkeypatch.setenv("ALERT_URL", site.add_page("/", status=503))
    project.write("nika.yaml", f"{PRICED_SETTINGS}daily_cost_usd: 5\nalerts: {{url_env: ALERT_URL}}")
    server = NikaServer(project)
    run_id = server.start_run(file=project.write_workflow(WORKFLOW))
    wait_until(lambda: len(site.requests) == 2)
    assert json.loads(site.requests[1].body)["data"]["url"] == f"{server.origin}/#/run?id={run_id}"
    spend, cost = server.get("spend"), pytest.approx(nika.read(run_id, cwd=project.root).spend.cost_usd)
    assert (spend["daily_cost_usd"], spend["today_usd"], spend["days"][0]["charged_usd"]) == (5, cost, cost)
    server.stop()


def test_server_applies_retention(project):
    trace = project.run("nika: w\ntasks: {ask: {infer: {model: mock/echo, prompt: hi}}}").trace
    os.utime(trace, (0, 0))
    project.write("nika.yaml", "traces: {keep: 30d}")
    server = NikaServer(project)
    wait_until(lambda: not os.path.exists(trace))
    assert server.get("runs")["total"] == 0


def test_server_does_not_start_without_alert_url(project):
    project.write("nika.yaml", "alerts: {url_env: UNSET_ALERT_URL}")
    assert "UNSET_ALERT_URL, which is not set" in project.run_cli("serve", "--port", "0").stderr
