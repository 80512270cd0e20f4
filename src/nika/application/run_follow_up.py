"""What follows an attempt at a run, on any backend: the end of its spans, its alerts, and `traces.keep`."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from nika.application.backend import RunCallbacks, RunHandle
from nika.application.result import Result
from nika.errors import NikaError
from nika.project.settings import Project

if TYPE_CHECKING:
    from nika.application.telemetry import LiveSpans

_QUESTION_POLL_SECONDS = 1.0


class FollowedRunHandle:
    """Implements `RunHandle` by extending the `wait` of `handle`. A follow-up that fails is only a notice.

    Args:
        handle: The backend's handle.
        project: The run's settings.
        callbacks: A run that has a question handler has a person watching, so it sends no alert.
        spans: The observer that sends live spans, if telemetry is on.
        page_url: The address of this process's web page, if it is a server. A server has its own maintenance.
    """

    def __init__(
        self,
        handle: RunHandle,
        project: Project,
        callbacks: RunCallbacks,
        spans: LiveSpans | None,
        page_url: str | None,
    ) -> None:
        self._handle = handle
        self._project = project
        self._callbacks = callbacks
        self._spans = spans
        self._page_url = page_url
        self._question_alert: asyncio.Task[None] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handle, name)

    async def wait(self) -> Result:
        start_time = time.time()
        question_monitor = asyncio.create_task(self._monitor_questions()) if self._sends_alerts else None
        try:
            result = await self._handle.wait()
        finally:
            if question_monitor:
                question_monitor.cancel()
            if self._spans:
                self._spans.close()
        await self._report_failure(self._send_alert())
        await self._report_failure(self._apply_retention(start_time))
        return result

    @property
    def _sends_alerts(self) -> bool:
        return bool(self._project.alerts) and not self._callbacks.question_handler

    async def _report_failure(self, follow_up: Awaitable[None]) -> None:
        try:
            await follow_up
        except (NikaError, OSError, sqlite3.Error) as error:
            if self._callbacks.notice_handler:
                self._callbacks.notice_handler(str(error))

    async def _monitor_questions(self) -> None:
        """Send an alert for a question while other tasks still run, unless an earlier alert's questions are open."""
        from nika.application.alerts import build_question_alert, send_alert

        reported_tasks: set[str] = set()
        while True:
            await asyncio.sleep(_QUESTION_POLL_SECONDS)
            questions = [question for question in self._handle.get_suspended_questions() if question.default is None]
            tasks = {question.task for question in questions}
            if tasks and tasks.isdisjoint(reported_tasks):
                reported_tasks = tasks
                alert = build_question_alert(self._handle.id, self._handle.state.manifest.workflow_name, questions)
                # A request that is cancelled would keep its alert from being sent until its lease ends.
                self._question_alert = asyncio.create_task(
                    self._report_failure(send_alert(self._project, alert, self._page_url))
                )
                await asyncio.shield(self._question_alert)

    async def _send_alert(self) -> None:
        if self._question_alert:
            await self._question_alert
        if self._sends_alerts and (ending := self._handle.state.ending):
            from nika.application.alerts import build_run_alert, send_alert

            await send_alert(self._project, build_run_alert(self._handle.id, ending), self._page_url)

    async def _apply_retention(self, start_time: float) -> None:
        if self._project.traces and not self._page_url:
            from nika.application.retention import apply_retention

            await asyncio.to_thread(apply_retention, self._project, start_time - 1)  # a file's time lags the clock
