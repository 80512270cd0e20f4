"""`alerts`: tells a webhook that a run has failed or waits for a person.

An alert is on disk before it is sent, and stays there until the receiver accepts it. Any later run of the project, or
its server, sends the ones that are due. A run is recorded as *watched* before it starts, so they also queue its alert
if its own process was killed after the run's last event.

The webhook's URL is a credential, so it is in no message and on no disk.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing, suppress
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.application.project_directory import DEFAULT_PORT
from nika.errors import NikaError, RefusedError, UsageError
from nika.project.settings import Project
from nika.project.unattended_settings import AlertEvent, AlertSettings
from nika.security.secrets import mask_tokens
from nika.storage.alert_queue import AlertQueue, has_alert_queue
from nika.trace.checkpoint import Question, Wait
from nika.trace.events import RunEnded
from nika.trace.reader import TraceReader
from nika.trace.status import RunStatus
from nika.trace.store import TraceStore

_MAX_MESSAGE_LENGTH = 1000
_REQUEST_TIMEOUT_SECONDS = 5
_RETRY_DELAYS_SECONDS = (1, 2, 4)  # those of the queue
_MAX_START_SECONDS = 3600  # how long a watched run may have no trace

type _Clock = Callable[[], float]


class Alert(Struct, frozen=True, kw_only=True):
    """What a receiver is told. The queue stores these field names."""

    event: AlertEvent
    workflow: str
    message: str
    run: str | None = None
    task: str | None = None
    code: str | None = None
    url: str | None = None


def build_run_alert(run_id: str, ending: RunEnded) -> Alert | None:
    """Return the alert for an attempt that ended with `ending`, if it failed or waits for a person."""
    workflow = ending.workflow_name
    if ending.status is RunStatus.FAILURE and (error := mask_tokens(ending.error)):
        task, message = ending.failed_task, error["message"]
        return Alert(event="failure", workflow=workflow, run=run_id, task=task, code=error["code"], message=message)
    if ending.status is RunStatus.PAUSED and ending.waits:
        return build_question_alert(run_id, workflow, ending.waits)
    return None


def build_question_alert(run_id: str, workflow: str, questions: Sequence[Question | Wait]) -> Alert:
    """Return the alert for a run that needs a person for each of `questions`."""
    first, *others = questions
    message = mask_tokens(first.message) + (f" (and {len(others):,} more)" if others else "")
    return Alert(event="question", workflow=workflow, run=run_id, task=first.task, message=message)


def read_run_alert(run_id: str, trace_path: str) -> Alert | None:
    """Return the alert for the end of the attempt in `trace_path`, if it has one. It blocks."""
    ending = TraceReader(trace_path).read_state().ending
    return build_run_alert(run_id, ending) if ending else None


async def watch_run(project: Project, run_id: str, page_url: str | None) -> None:
    """Record a run that is about to start. An unusable queue stops no run, and is reported when that run ends."""

    def add_watched_run() -> None:
        with closing(AlertQueue(project.root, time.time)) as queue:
            queue.add_watched_run(run_id, page_url)

    with suppress(NikaError, sqlite3.Error, OSError):
        await asyncio.to_thread(add_watched_run)


def queue_watched_alerts(project: Project) -> None:
    """Queue the alert of each watched run that has ended, and stop watching it. It blocks."""
    traces, ended_run_ids = TraceStore(project.root), []
    with closing(AlertQueue(project.root, time.time)) as queue:
        for run_id, page_url, age_seconds in queue.list_watched_runs():
            attempt = traces.read_summary(run_id)
            is_starting = attempt.state is RunStatus.UNREADABLE and age_seconds < _MAX_START_SECONDS
            if is_starting or attempt.state is RunStatus.RUNNING:
                continue
            if attempt.state in (RunStatus.FAILURE, RunStatus.PAUSED) and not attempt.resumed_by:
                with suppress(RefusedError):  # the trace is damaged
                    if alert := read_run_alert(run_id, attempt.trace):
                        queue_alert(project, alert, page_url)
            ended_run_ids.append(run_id)
        if ended_run_ids:
            queue.remove_watched_runs(ended_run_ids)


def queue_alert(project: Project, alert: Alert, page_url: str | None = None, get_time: _Clock = time.time) -> bool:
    """Store `alert` if the project's settings ask for its event, and return whether they do. It blocks.

    Args:
        project: The project.
        alert: One is stored for each failed `run` and each task that asks, however many processes report it.
        page_url: The address of this process's web page, for the link. `alerts.page_url` overrides it.
        get_time: The clock.
    """
    if project.alerts is None or alert.event not in project.alerts.events:
        return False
    if alert.run:
        page_url = project.alerts.page_url or page_url or f"http://127.0.0.1:{DEFAULT_PORT}"
        alert = replace(alert, url=f"{page_url.rstrip('/')}/#/run?id={alert.run}")
    if len(alert.message) > _MAX_MESSAGE_LENGTH:
        alert = replace(alert, message=alert.message[: _MAX_MESSAGE_LENGTH - 1] + "…")
    with closing(AlertQueue(project.root, get_time)) as queue:
        queue.add_alert(_create_alert_id(alert), msgspec.json.encode(alert))
    return True


def _create_alert_id(alert: Alert) -> str:
    if alert.run and alert.event == "question":
        return f"{alert.run}-{sha256(ascii(alert.task).encode()).hexdigest()[:16]}"
    return alert.run or os.urandom(16).hex()


def has_pending_alert(root: str) -> bool:
    """Return whether the project at `root` has an alert that is due, or a watched run. It blocks."""
    if not has_alert_queue(root):
        return False
    with closing(AlertQueue(root, time.time)) as queue:
        return queue.has_due_alert() or bool(queue.list_watched_runs())


async def send_alert(project: Project, alert: Alert | None, page_url: str | None = None) -> None:
    """Queue `alert`, if any, and send all that are due. A new alert is retried for a few seconds.

    Args:
        project: The project.
        alert: The new alert.
        page_url: Given by a server, which only queues here because it sends alerts in the background.

    Raises:
        NikaError: An alert is not delivered yet, or cannot be stored.
    """
    try:
        is_new = alert is not None and await asyncio.to_thread(queue_alert, project, alert, page_url)
        if page_url or not has_alert_queue(project.root):
            return
        for delay_seconds in _RETRY_DELAYS_SECONDS if is_new else ():
            try:
                return await deliver_due_alerts(project)
            except NikaError as error:
                if not error.transient or error.details.get("retry_after_secs", 0) > delay_seconds:
                    raise
            await asyncio.sleep(delay_seconds + 0.01)
        await deliver_due_alerts(project)
    except (sqlite3.Error, OSError) as error:
        raise NikaError("NIKA-USAGE-002", f"the queue of alerts in .nika/alerts is unusable: {error}.") from None


async def deliver_due_alerts(project: Project, get_time: _Clock = time.time) -> None:
    """Queue the alerts of the watched runs, and send each alert that is due, until one fails.

    Raises:
        NikaError: The receiver did not accept an alert, which stays in the queue.
    """
    if project.alerts is None:
        return
    project.require_trust(sends_alerts=True)
    await asyncio.to_thread(queue_watched_alerts, project)
    with closing(AlertQueue(project.root, get_time)) as queue:
        if not queue.has_due_alert():
            return
        url = read_alert_url(project.alerts)
        while entry := queue.take_due_alert():
            alert_id, body = entry
            try:
                await _post_alert(url, alert_id, msgspec.json.decode(body, type=Alert))
            except NikaError as error:
                queue.record_failure(alert_id, error.details.get("retry_after_secs", 0))
                raise
            queue.record_delivery(alert_id)


def read_alert_url(settings: AlertSettings) -> str:
    """Return the webhook's URL, or raise UsageError if its variable does not hold one."""
    from pyreqwest.http import Url

    url = os.environ.get(settings.url_env, "").strip()
    if not url.startswith(("http://", "https://")) or not Url.is_valid(url):
        problem = "is not an http:// or https:// URL" if url else "is not set"
        raise UsageError("NIKA-USAGE-007", f"`alerts.url_env` names the variable {settings.url_env}, which {problem}.")
    return url


def build_alert_payload(alert: Alert, url: str) -> dict[str, Any]:
    """Return the body to post to `url`: plain text for Slack and Discord, and otherwise also the alert's fields."""
    from pyreqwest.http import Url

    from nika.tools.fetch.notify import NO_PREVIEW_FIELDS, build_webhook_payload, detect_chat_service

    heading = f"{alert.workflow} {'failed' if alert.event == 'failure' else 'waits for a person'}"
    heading += f" at task {alert.task}" if alert.task else ""
    # The link precedes the message, which may be truncated and may quote untrusted text.
    lines = (heading, alert.url, f"{alert.code}: {alert.message}" if alert.code else alert.message)
    args = {"message": "\n".join(filter(None, lines)), "severity": "error" if alert.event == "failure" else "info"}
    target = Url(url)
    if service := detect_chat_service(target):
        return build_webhook_payload(args, target) | NO_PREVIEW_FIELDS[service]
    return build_webhook_payload(args | {"data": msgspec.to_builtins(alert)}, target)


async def _post_alert(url: str, alert_id: str, alert: Alert) -> None:
    from nika.http.client import HttpClient, HttpError, parse_retry_after

    headers = {"content-type": "application/json", "idempotency-key": alert_id}
    body = msgspec.json.encode(build_alert_payload(alert, url))
    try:
        async with aclosing(HttpClient()) as http:
            response = await http.request("POST", url, headers=headers, body=body, timeout=_REQUEST_TIMEOUT_SECONDS)
    except HttpError as error:
        raise _build_delivery_error(error.reason, error.transient) from None
    if not 200 <= response.status < 300:
        is_transient = response.status >= 500 or response.status in (408, 429)
        cause = f"the receiver answered HTTP {response.status}"
        raise _build_delivery_error(cause, is_transient, parse_retry_after(response.headers) or 0)


def _build_delivery_error(cause: str, is_transient: bool, retry_after_seconds: float = 0) -> NikaError:
    return NikaError(
        "NIKA-BUILTIN-NOTIFY-002",
        f"an alert was not delivered: {cause}. It stays queued for the next run, or for `nika serve`.",
        transient=is_transient,
        details={"retry_after_secs": retry_after_seconds},
    )
