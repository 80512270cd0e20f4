import json
import threading
from hashlib import sha256
from math import inf

import pytest
from support.model_server import Answer
from support.project import PRICED_SETTINGS
from support.triggers import (
    ECHO_WORKFLOW,
    MODEL_WORKFLOW,
    WEBHOOK,
    list_outputs,
    serve_triggers,
    wait_for_condition,
    write_trigger,
)
from support.web_server import site  # noqa: F401

import nika
from nika.application.alerts import deliver_due_alerts
from nika.application.retention import remove_old_traces
from nika.application.workflow_approvals import ApprovalStore
from nika.project.settings import load_project
from nika.trace.store import TraceStore

pytestmark = pytest.mark.anyio

LATER = "2027-01-04T08:01:00Z"


@pytest.fixture
def release(model):
    """Holds each second call of `MODEL_WORKFLOW` until it is set."""
    event = threading.Event()
    model.script = lambda request: ("first" in request.text or event.wait(60)) and Answer("ok")
    yield event
    event.set()


async def test_deliveries_run_in_order_and_their_values_stay_data(project):
    write_trigger(project, WEBHOOK + ", concurrency: 1")
    texts = ["one", "${{ secrets.key }}", "three"]
    async with serve_triggers(project) as driver:
        for text in texts:
            await driver.fire_webhook(text)
        await driver.wait_until_idle()

    assert list_outputs(project) == texts


async def test_burst_runs_at_the_declared_concurrency(project, model, release):
    write_trigger(project, WEBHOOK + ", concurrency: 2", MODEL_WORKFLOW, PRICED_SETTINGS)
    async with serve_triggers(project) as driver:
        for index in range(4):
            await driver.fire_webhook(str(index))
        await wait_for_condition(lambda: driver.list_deliveries().count("running") >= 2)
        await driver.poll_at(LATER)
        assert driver.list_deliveries() == ["running", "running", "queued", "queued"]
        release.set()
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["success"] * 4


async def test_false_condition_starts_no_run(project):
    write_trigger(project, WEBHOOK + """, when: "${{ trigger.body.text == 'yes' }}" """)
    async with serve_triggers(project) as driver:
        await driver.fire_webhook("no")
        await driver.fire_webhook("yes")
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["filtered", "success"]


async def test_refused_delivery_blocks_no_other_and_can_be_retried(project):
    write_trigger(project, WEBHOOK)
    async with serve_triggers(project) as driver:
        await driver.fire_webhook(7)
        await driver.fire_webhook("text")
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["refused", "success"]
        assert "input `text` does not fit its type" in driver.list_deliveries("message")[0]

        write_trigger(project, WEBHOOK.replace("${{", "number ${{"))
        await driver.poll_at(LATER)
        assert await driver.server.retry_refused("job") == 1
        await driver.poll_at(LATER)
        await driver.wait_until_idle()

    assert list_outputs(project) == ["text", "number 7"]


@pytest.mark.parametrize(
    ("edited_workflow", "expected_message"),
    [
        ("nika: echo\ntasks: 7", "job.nika:2"),
        (MODEL_WORKFLOW.replace("fence:", "# fence:"), "no cost ceiling"),
    ],
)
async def test_delivery_waits_while_its_workflow_cannot_run(project, edited_workflow, expected_message):
    write_trigger(project, WEBHOOK)
    async with serve_triggers(project) as driver:
        project.write("job.nika", edited_workflow)
        await driver.fire_webhook("kept")
        await driver.wait_for_delay()
        assert expected_message in driver.list_triggers()[0]["waiting"]
        project.write("job.nika", ECHO_WORKFLOW)
        await driver.poll_at(LATER)
        await driver.wait_until_idle()

    assert list_outputs(project) == ["kept"]


async def test_workflow_that_an_assistant_rewrote_waits_for_approval(project):
    write_trigger(project, WEBHOOK)
    approvals = ApprovalStore(TraceStore(str(project.root)))
    async with serve_triggers(project) as driver:
        project.write("job.nika", ECHO_WORKFLOW.replace("none", "rewritten"))
        content = project.read("job.nika").encode()
        approvals.record_write("job.nika", content)
        await driver.fire_webhook("kept")
        await driver.wait_for_delay()
        assert "nika approve job.nika" in driver.list_triggers()[0]["waiting"]
        approvals.grant("job.nika", {"job.nika": sha256(content).hexdigest()}, "a person")
        await driver.poll_at(LATER)
        await driver.wait_until_idle()

    assert list_outputs(project) == ["kept"]


async def test_run_that_a_shutdown_cancelled_is_resumed_without_repeating_a_call(project, model, release):
    write_trigger(project, WEBHOOK, MODEL_WORKFLOW, PRICED_SETTINGS)
    async with serve_triggers(project, drain_timeout_seconds=0) as driver:
        await driver.fire_webhook("a")
        await wait_for_condition(lambda: len(model.requests) == 2)
    release.set()
    async with serve_triggers(project) as driver:
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["success"]

    assert sum("first" in request.text for request in model.requests) == 1


async def test_deliveries_wait_for_a_spent_daily_budget_and_then_resume(project, model):
    write_trigger(project, WEBHOOK + ", concurrency: 1", MODEL_WORKFLOW, PRICED_SETTINGS + "daily_cost_usd: 0\n")
    async with serve_triggers(project) as driver:
        await driver.fire_webhook("a")
        await driver.fire_webhook("b")
        await driver.wait_for_delay()
        await driver.poll_at("2027-01-04T23:59:00Z")
        assert driver.list_deliveries() == ["failure", "queued"]
        assert list(remove_old_traces(TraceStore(str(project.root)), inf)) == []

        write_trigger(project, WEBHOOK + ", concurrency: 1", MODEL_WORKFLOW, PRICED_SETTINGS + "daily_cost_usd: 50\n")
        await driver.poll_at("2027-01-04T23:59:01Z")
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["success", "success"]

    assert len(nika.runs(cwd=project.root)) == 3


async def test_refused_delivery_and_waiting_trigger_each_alert_once(project, site, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ALERT_URL", site.add_page("/alerts"))
    write_trigger(project, WEBHOOK, settings="alerts: {url_env: ALERT_URL}\n")
    async with serve_triggers(project) as driver:
        await driver.fire_webhook(7)
        await driver.wait_until_idle()
        project.write("job.nika", "being edited")
        await driver.fire_webhook("a")
        await driver.wait_for_delay()
        await driver.poll_at(LATER)
    await deliver_due_alerts(load_project(str(project.root)))

    messages = sorted(json.loads(request.body)["data"]["message"].partition(":")[0] for request in site.requests)
    assert messages == ["delivery 1 of trigger `job` is refused", "trigger `job` is waiting"]


async def test_failed_run_is_not_repeated(project, model):
    model.script = lambda request: Answer(status=400)
    write_trigger(project, WEBHOOK, MODEL_WORKFLOW, PRICED_SETTINGS)
    async with serve_triggers(project) as driver:
        await driver.fire_webhook("a")
        await driver.wait_until_idle()
    async with serve_triggers(project) as driver:
        assert driver.list_deliveries() == ["failure"]


async def test_history_follows_a_paused_run_that_a_person_resumes(project):
    question = 'nika: gate\ntasks: {ask: {invoke: {tool: "nika:prompt", args: {message: "Go?"}}}}'
    write_trigger(project, "webhook: {secret_env: HOOK_SECRET}", question)
    async with serve_triggers(project) as driver:
        await driver.fire_webhook("a")
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["paused"]
        await nika.arun("job.nika", cwd=project.root, resume="last", answers={"ask": True})
        assert driver.list_deliveries() == ["success"]


async def test_broken_edit_leaves_the_old_triggers_running_until_it_is_repaired(project):
    write_trigger(project, WEBHOOK)
    async with serve_triggers(project) as driver:
        write_trigger(project, 'schedule: "0 25 * * *"')
        await driver.poll_at(LATER)
        assert "line 2" in driver.server.settings.error
        await driver.fire_webhook("old")
        await driver.wait_until_idle()

        write_trigger(project, WEBHOOK.replace("${{", "new ${{"))
        await driver.poll_at(LATER)
        assert driver.server.settings.error is None
        await driver.fire_webhook("text")
        await driver.wait_until_idle()

    assert list_outputs(project) == ["old", "new text"]


async def test_edit_applies_only_once_trusted_and_revoking_stops_every_trigger(project, monkeypatch):
    monkeypatch.delenv("NIKA_TRUST")

    def get_privileged_settings():
        return load_project(str(project.root)).get_privileged_settings()

    write_trigger(project, WEBHOOK)
    get_privileged_settings().record_trust()
    async with serve_triggers(project) as driver:
        write_trigger(project, 'schedule: "@daily"')
        await driver.poll_at(LATER)
        assert driver.list_triggers()[0]["kind"] == "webhook"
        assert "nika trust" in driver.server.settings.error

        get_privileged_settings().record_trust()
        await driver.poll_at(LATER)
        assert driver.list_triggers()[0]["kind"] == "schedule"

        get_privileged_settings().revoke_trust()
        await driver.poll_at(LATER)
        assert driver.list_triggers() == []


async def test_server_without_triggers_writes_nothing(project):
    async with serve_triggers(project) as driver:
        assert driver.list_triggers() == []
    assert list(project.root.iterdir()) == []
