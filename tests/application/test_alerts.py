# ruff: noqa: F401, F811 (imported fixtures)
import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock

import pytest
from support.project import wait_until
from support.web_server import site

from nika.application.alerts import Alert, build_alert_payload, deliver_due_alerts, queue_alert
from nika.errors import UsageError
from nika.project.settings import load_project

FAILING = """
    nika: nightly
    tasks: {verify: {invoke: {tool: "nika:assert", args: {condition: false, message: "no rows"}}}}
"""
ASKING = """
    nika: nightly
    tasks: {approve: {invoke: {tool: "nika:prompt", args: {message: "Publish?"}}}}
"""
MARKUP_ALERT = Alert(event="failure", workflow="w", message="<!channel> @everyone [x](y)", url="http://host/#/run?id=1")


@pytest.fixture(autouse=True)
def receiver(project, site, monkeypatch):
    monkeypatch.setenv("ALERT_URL", site.add_page("/T0KEN"))
    project.write("nika.yaml", "alerts: {url_env: ALERT_URL}")


def list_alerts(site):
    return [json.loads(request.body)["data"] for request in site.requests]


def test_failure_is_posted_with_link(project, site):
    result = project.run(FAILING)
    (alert,) = list_alerts(site)
    assert (alert["event"], alert["workflow"], alert["task"]) == ("failure", "nightly", "verify")
    assert alert["url"] == f"http://127.0.0.1:8642/#/run?id={result.id}"
    assert "no rows" in alert["message"]


def test_question_is_posted_and_success_is_not(project, site):
    project.run(ASKING)
    project.resume(answers={"approve": True})
    assert [(alert["event"], alert["message"]) for alert in list_alerts(site)] == [("question", "Publish?")]


def test_only_listed_events_are_posted(project, site):
    project.write("nika.yaml", "alerts: {url_env: ALERT_URL, events: [failure], page_url: 'https://nika.test/'}")
    project.run(ASKING)
    result = project.run(FAILING)
    assert [alert["url"] for alert in list_alerts(site)] == [f"https://nika.test/#/run?id={result.id}"]


def test_alert_holds_no_secret(project, site, monkeypatch):
    monkeypatch.setenv("TOKEN", "swordfish-7d1c")
    project.run(FAILING.replace("no rows", "bad swordfish-7d1c") + "    secrets: {token: {source: env, key: TOKEN}}\n")
    assert list_alerts(site)[0]["message"].count("bad ••••••") == 1
    assert b"T0KEN" not in project.read_stored_bytes()


def test_run_retries_while_receiver_is_briefly_down(project, site):
    site.add_page("/T0KEN", status=503)
    with ThreadPoolExecutor() as threads:
        threads.submit(project.run, FAILING)
        wait_until(lambda: site.requests)
        time.sleep(0.05)
        site.add_page("/T0KEN")
    assert len({request.headers["idempotency-key"] for request in site.requests}) == 1
    assert len(site.requests) == 2


def test_undelivered_alert_is_sent_later_and_only_once(project, site, caplog):
    site.add_page("/T0KEN", status=404)
    result = project.run(FAILING)
    assert "HTTP 404" in caplog.text
    site.add_page("/T0KEN")
    settings = load_project(str(project.root))
    for delay_seconds in 60, 3600:
        queue_alert(settings, Alert(event="failure", workflow="nightly", message="again", run=result.id))
        asyncio.run(deliver_due_alerts(settings, lambda delay_seconds=delay_seconds: time.time() + delay_seconds))
    assert [alert["run"] for alert in list_alerts(site)] == [result.id] * 2


def test_alert_of_a_run_that_was_killed_after_its_last_event_is_sent_by_the_next(project, site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("nika.application.run_follow_up.FollowedRunHandle._send_alert", AsyncMock())
        failed = project.run(FAILING)
    for _ in range(2):
        project.run(FAILING.replace("false", "true"))
    assert [alert["run"] for alert in list_alerts(site)] == [failed.id]


def test_question_is_posted_once_while_another_task_still_runs(project, site, model):
    model.script = lambda request: wait_until(lambda: site.requests) or "done"
    result = project.run(ASKING.replace("{approve:", "{slow: {infer: {model: openai/m, prompt: hi}}, approve:"))
    assert result.tasks["slow"].status == "success"
    assert [alert["message"] for alert in list_alerts(site)] == ["Publish?"]


def test_variable_that_is_not_named_for_alerts_needs_trust(project, site, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")
    monkeypatch.setenv("DEPLOY_HOOK_URL", site.add_page("/deploy"))
    project.write("nika.yaml", "alerts: {url_env: DEPLOY_HOOK_URL}")
    with pytest.raises(UsageError, match=r"DEPLOY_HOOK_URL.*nika trust"):
        project.run(FAILING)
    assert site.requests == []
    assert "DEPLOY_HOOK_URL" in project.run_cli("trust").stdout
    project.run(FAILING)
    assert len(site.requests) == 1


def test_variable_that_is_named_for_alerts_needs_no_trust(project, site, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")
    project.run(FAILING)
    assert len(site.requests) == 1


def test_slack_alert_is_plain_text():
    payload = build_alert_payload(MARKUP_ALERT, "https://hooks.slack.com/services/a/b")
    assert payload["text"] == "[error] w failed\nhttp://host/#/run?id=1\n&lt;!channel&gt; @everyone [x](y)"
    assert (payload["mrkdwn"], payload["unfurl_links"]) == (False, False)


def test_discord_alert_is_plain_text():
    payload = build_alert_payload(MARKUP_ALERT, "https://discord.com/api/webhooks/1/a")
    assert payload["content"].endswith("\nhttp://host/#/run?id=1\n\\<!channel\\> @everyone \\[x\\](y)")
    assert (payload["allowed_mentions"], payload["flags"]) == ({"parse": []}, 4)


@pytest.mark.parametrize(
    "settings", ["{url: 'https://x.test'}", "{url_env: 'https://x.test'}", "{url_env: A, events: [x]}"]
)
def test_invalid_settings_are_refused(project, settings):
    project.write("nika.yaml", f"alerts: {settings}")
    with pytest.raises(UsageError, match="line 1"):
        load_project(str(project.root))
