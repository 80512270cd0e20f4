"""Runs a `TriggerServer` in the test's own process with an injected clock, and sends webhooks to a real server."""

import asyncio
import hmac
import json
import textwrap
from contextlib import asynccontextmanager
from datetime import datetime

import nika
from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService
from nika.application.triggers.history import describe_deliveries, describe_triggers
from nika.application.triggers.server import TriggerServer

SECRET = "a-secret-for-tests-0123"
ECHO_WORKFLOW = """
    nika: echo
    inputs: {text: {type: string, default: none}}
    tasks:
      log: {invoke: {tool: "nika:log", args: {message: "${{ inputs.text }}"}}}
    outputs: {text: "${{ inputs.text }}", time: "${{ run.scheduled_for }}", missed: "${{ run.missed }}"}
"""
MODEL_WORKFLOW = """
    nika: ask
    fence: {budget: {cost_usd: 100}}
    model: openai/paid
    inputs: {text: {type: string, default: none}}
    tasks:
      first: {infer: {prompt: "first ${{ inputs.text }}", max_tokens: 9}}
      second: {after: {first: success}, infer: {prompt: "second ${{ inputs.text }}", max_tokens: 9}}
"""
WEBHOOK = 'webhook: {secret_env: HOOK_SECRET}, inputs: {text: "${{ trigger.body.text }}"}'


def write_trigger(project, fields, workflow=ECHO_WORKFLOW, settings=""):
    """Declare the trigger `job`, with the YAML flow entries `fields`."""
    project.write("job.nika", workflow)
    project.write("nika.yaml", f"{textwrap.dedent(settings)}triggers:\n  job: {{workflow: job.nika, {fields}}}\n")


def list_outputs(project, name="text"):
    """Return one output of each successful run, oldest first."""
    summaries = [summary for summary in nika.runs(cwd=project.root) if summary.state == "success"]
    return [nika.read(summary.id, cwd=project.root).outputs[name] for summary in reversed(summaries)]


async def wait_for_condition(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class ServerDriver:
    """A server that polls only when the test says so."""

    def __init__(self, project, now, backend, **options):
        self.now = datetime.fromisoformat(now)
        self._project = ProjectDirectory(project.root)
        service = WorkflowService(self._project, backend)
        self.server = TriggerServer(service, clock=lambda: self.now, **{"poll_interval_seconds": 3600, **options})

    async def poll_at(self, now):
        self.now = datetime.fromisoformat(now)
        await self.server.poll_triggers()

    async def fire_webhook(self, text, key=None):
        return await self.server.fire_trigger("job", key, body={"text": text})

    async def wait_until_idle(self):
        await wait_for_condition(lambda: not any(trigger["unfinished"] for trigger in self.list_triggers()))

    async def wait_for_delay(self):
        await wait_for_condition(lambda: self.list_triggers()[0]["waiting"])

    def list_triggers(self):
        return describe_triggers(self.server.settings.current, self.now)

    def list_deliveries(self, field="state"):
        """Return one field of each delivery of `job`, oldest first."""
        page = describe_deliveries(self._project.store, self.server.settings.current.triggers["job"], 1000)
        return [delivery[field] for delivery in reversed(page["deliveries"])]


@asynccontextmanager
async def serve_triggers(project, now="2027-01-04T08:00:00Z", backend=None, **options):
    driver = ServerDriver(project, now, backend, **options)
    async with driver.server.serve_triggers():
        await driver.server.poll_triggers()
        yield driver


def sign_body(body, secret=SECRET):
    return {"x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()}


def post_webhook(client, origin, text, key=None):
    """Send `{"text": text}` to the trigger `job`, signed as GitHub does."""
    body = json.dumps({"text": text}).encode()
    headers = {"content-type": "application/json", **sign_body(body), **({"x-github-delivery": key} if key else {})}
    return client.post(f"{origin}/hooks/job", content=body, headers=headers)
