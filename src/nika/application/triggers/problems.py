"""Reports that a delivery starts no run. A run that has started sends its own alerts."""

import asyncio
import logging
import sqlite3

from nika.application.alerts import Alert, queue_alert
from nika.errors import NikaError
from nika.project.settings import Project
from nika.project.triggers import Trigger

_logger = logging.getLogger("nika")


async def report_problem(settings: Project, trigger: Trigger, message: str) -> None:
    """Log `message`, and queue it as a `failure` alert, which the server sends in the background."""
    _logger.warning("%s", message)
    try:
        await asyncio.to_thread(
            queue_alert, settings, Alert(event="failure", workflow=trigger.workflow, message=message)
        )
    except (NikaError, sqlite3.Error, OSError) as error:
        _logger.warning("an alert cannot be stored: %s", error)
