"""What a server does in the background for its project: it sends queued alerts, and applies `traces.keep`."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable

from nika.application.alerts import deliver_due_alerts, has_pending_alert
from nika.application.project_directory import ProjectDirectory
from nika.application.retention import apply_retention
from nika.errors import NikaError

_ALERT_INTERVAL_SECONDS = 1.0
_RETENTION_INTERVAL_SECONDS = 600.0


async def run_maintenance(project: ProjectDirectory) -> None:
    """Maintain `project` until this is cancelled."""

    async def send_alerts() -> None:
        if await asyncio.to_thread(has_pending_alert, project.root):
            await deliver_due_alerts(await asyncio.to_thread(project.load_settings))

    async def remove_traces() -> None:
        await asyncio.to_thread(lambda: apply_retention(project.load_settings(), time.time()))

    await asyncio.gather(
        _repeat_job(send_alerts, _ALERT_INTERVAL_SECONDS), _repeat_job(remove_traces, _RETENTION_INTERVAL_SECONDS)
    )


async def _repeat_job(job: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
    logged_message = ""
    while True:
        try:
            await job()
        except (NikaError, OSError, sqlite3.Error) as error:
            if str(error) != logged_message:
                logged_message = str(error)
                logging.getLogger("nika").warning(logged_message)
        await asyncio.sleep(interval_seconds)
