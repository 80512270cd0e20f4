"""Heartbeats, which tell the server that a worker is alive and deliver cancellations to its activities."""

import asyncio
from collections.abc import Awaitable
from datetime import timedelta

from temporalio import activity

HEARTBEAT_INTERVAL = timedelta(seconds=2)  # each heartbeat is a write to the server's database
HEARTBEAT_TIMEOUT = timedelta(seconds=6)  # after which the worker counts as lost
UNLIMITED_TIMEOUT = timedelta(days=365)  # for activities, since the engine enforces a task's `timeout:`


async def await_with_heartbeats[T](awaitable: Awaitable[T]) -> T:
    """Return the result of `awaitable`, sending heartbeats for the current activity meanwhile."""
    sender = asyncio.ensure_future(_send_heartbeats())
    try:
        return await awaitable
    finally:
        sender.cancel()


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_INTERVAL.total_seconds())
        activity.heartbeat()
