"""Presents a question of a run on a cluster to this process's question handler, and sends the answer back."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio.client import WorkflowHandle
from temporalio.exceptions import TemporalError

from nika.application.backend import QuestionDeferred, QuestionHandler
from nika.language.values import to_stored_json
from nika.temporal.messages import TERMINAL_TIMEOUT_SECONDS, TerminalResponded
from nika.temporal.payloads import PayloadStore
from nika.trace.checkpoint import Question


async def relay_question(
    workflow: WorkflowHandle[Any, Any],
    payloads: PayloadStore,
    question: Question,
    handler: QuestionHandler,
    user_name: str,
) -> None:
    """Send the answer that `handler` gives as `user_name`, and heartbeats until then."""
    heartbeats = asyncio.ensure_future(_send_heartbeats(workflow, TerminalResponded(question.task, user_name)))
    try:
        answer = payloads.store_bytes(to_stored_json(await handler(question)))
    except QuestionDeferred:
        answer = None
    finally:
        heartbeats.cancel()
    await _send_response(workflow, TerminalResponded(question.task, user_name, answer, has_detached=answer is None))


async def _send_heartbeats(workflow: WorkflowHandle[Any, Any], heartbeat: TerminalResponded) -> None:
    while True:
        await _send_response(workflow, heartbeat)
        await asyncio.sleep(TERMINAL_TIMEOUT_SECONDS / 3)


async def _send_response(workflow: WorkflowHandle[Any, Any], response: TerminalResponded) -> None:
    with suppress(TemporalError):  # without a response the question stays open, and the run pauses
        await workflow.execute_update("answer", response)
