"""Follows a run on a cluster through the trace that its workers write. Whatever happens here, the run continues."""

import asyncio
import shlex
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from nika.application.backend import RunCallbacks
from nika.application.control import POLL_INTERVAL_SECONDS
from nika.application.result import Result, build_result
from nika.errors import NikaError
from nika.models.response_text import strip_reasoning
from nika.security.secrets import mask_tokens
from nika.temporal.cluster import RPC_TIMEOUT, Cluster, has_closed
from nika.temporal.diagnosis import find_stall_cause
from nika.temporal.messages import CancelRequested, get_workflow_id
from nika.temporal.payloads import PayloadStore
from nika.temporal.question_relay import relay_question
from nika.trace.checkpoint import Question
from nika.trace.events import ModelReplied, QuestionOffered
from nika.trace.live_responses import LiveResponses
from nika.trace.reader import TraceReader
from nika.trace.reducer import RunState
from nika.trace.store import get_run_id
from nika.trace.unit_key import SupervisorCall, UnitKey

_MONITOR_INTERVAL_SECONDS = 1.0
_NOTICE_DELAY_SECONDS = 12.0  # before a stall is reported; a failover takes less
_STALL_TIMEOUT_SECONDS = 120.0


class TemporalRunHandle:
    """Implements `RunHandle`. Observers see the trace from its first event, and answers are given as `user_name`."""

    def __init__(
        self, client: Client, cluster: Cluster, payloads: PayloadStore, user_name: str, callbacks: RunCallbacks
    ) -> None:
        self.id = get_run_id(payloads.trace_path)
        self.state = RunState()
        self.responses = LiveResponses()
        self.backend_flags: Sequence[str] = cluster.format_flags()
        self._cluster = cluster
        self._payloads = payloads
        self._user_name = user_name
        self._callbacks = callbacks
        self._workflow = client.get_workflow_handle(get_workflow_id(self.id))
        self._reader = TraceReader(payloads.trace_path)
        self._relays: dict[str, asyncio.Task[None]] = {}  # by the question's address
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._background_error: BaseException | None = None

    def get_suspended_questions(self) -> list[Question]:
        effects = self.state.effects_in_flight.copy()
        supervised_tasks = {key.task for key in effects if isinstance(key[-1], SupervisorCall)}
        questions = self.state.questions.copy().values()
        return [question for question in questions if UnitKey.parse(question.key).task not in supervised_tasks]

    def cancel(self, reason: str, *, force: bool = False) -> None:
        self._start_background_task(self._send_cancellation(CancelRequested(reason, force)))

    async def wait(self) -> Result:
        """Return the result once the run has ended or paused.

        Raises:
            NikaError: The Temporal workflow closed before the run ended, or the run has been stalled for two minutes.
        """
        monitor = self._start_background_task(self._monitor_workflow())
        try:
            while True:
                # Sampled before the trace is read, so that the lines written before a failure are not missed.
                error, is_closed = self._background_error, monitor not in self._background_tasks
                offered_addresses = self._read_new_events()
                if self._reader.has_ended:
                    break
                if error or is_closed:
                    raise error or self._build_abandoned_error("the cluster no longer has it")
                self._update_relays(offered_addresses)
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        finally:
            for task in self._background_tasks:
                task.cancel()
            await asyncio.gather(*self._background_tasks, return_exceptions=True)
        await self._remove_files_once_closed()
        return build_result(self.state, self.id, self._payloads.trace_path, self._reader.head)

    def add_attach_advice(self, error: NikaError) -> NikaError:
        """Return a copy of `error` whose message ends with the command that follows the run again."""
        command = shlex.join(["nika", "run", *self.backend_flags, "--attach", self.id])
        return type(error)(error.code, f"{error.message}\nThe run is still on the cluster: {command}")

    def _read_new_events(self) -> list[str]:
        """Pass each unread event to the observers, and return the addresses of the questions that they offer."""
        offered_addresses = []
        for entry in self._reader.reduce_entries(self.state):
            for observer in self._callbacks.observers:
                observer(entry)
            if isinstance(entry.event, QuestionOffered):
                offered_addresses.append(entry.event.address)
            elif isinstance(entry.event, ModelReplied) and self.responses.observers:
                self._publish_answer(entry.event)
        return offered_addresses

    def _publish_answer(self, event: ModelReplied) -> None:
        """Only the trace reaches this process, so an answer is one chunk. A rejected answer has no `value`."""
        if event.value and not isinstance(event.unit.key[-1], SupervisorCall):
            self.responses.append_text(event.unit, strip_reasoning(mask_tokens(event.value.get("text", ""))))
            self.responses.end_response(event.unit)

    def _update_relays(self, offered_addresses: list[str]) -> None:
        questions, handler = self.state.questions, self._callbacks.question_handler
        for address in [address for address in self._relays if address not in questions]:
            self._relays.pop(address).cancel()  # it was answered, possibly on another terminal
        for address in offered_addresses:
            if handler and address in questions and address not in self._relays:
                relay = relay_question(self._workflow, self._payloads, questions[address], handler, self._user_name)
                self._relays[address] = self._start_background_task(relay)

    def _start_background_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._collect_background_task)
        return task

    def _collect_background_task(self, task: asyncio.Task[None]) -> None:
        self._background_tasks.remove(task)
        error = None if task.cancelled() else task.exception()
        self._background_error = self._background_error or error

    async def _send_cancellation(self, request: CancelRequested) -> None:
        try:
            await self._workflow.signal("interrupt", request, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise self.add_attach_advice(self._cluster.build_connection_error(error)) from None

    async def _monitor_workflow(self) -> None:
        """Return when the Temporal workflow is closed or gone, and raise if it fails or stays stalled."""
        healthy_at, line_count, reported_code = time.monotonic(), 0, ""
        while True:
            await asyncio.sleep(_MONITOR_INTERVAL_SECONDS)
            if line_count != self._reader.line_count:
                healthy_at, line_count = time.monotonic(), self._reader.line_count
                continue
            stall_cause: NikaError | None
            try:
                description = await self._workflow.describe(rpc_timeout=RPC_TIMEOUT / 2)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return self._payloads.remove_files()
                stall_cause = self._cluster.build_connection_error(error)
            else:
                if has_closed(description):
                    self._payloads.remove_files()
                    return await self._raise_if_workflow_failed()
                stall_cause = find_stall_cause(description, self._cluster)
            stalled_seconds = time.monotonic() - healthy_at
            if stall_cause is None:
                healthy_at, reported_code = time.monotonic(), ""
            elif stalled_seconds > _STALL_TIMEOUT_SECONDS:
                raise self.add_attach_advice(stall_cause)
            elif stalled_seconds > _NOTICE_DELAY_SECONDS and reported_code != stall_cause.code:
                reported_code = stall_cause.code
                if self._callbacks.notice_handler:
                    self._callbacks.notice_handler(f"Waiting, because of {stall_cause}")

    async def _raise_if_workflow_failed(self) -> None:
        try:
            with suppress(RPCError):
                await self._workflow.result(rpc_timeout=RPC_TIMEOUT)
        except WorkflowFailureError as error:
            raise self._build_abandoned_error(f"Temporal says: {error.cause}") from None

    async def _remove_files_once_closed(self) -> None:
        """Delete the run's files if its workflow closes soon. Otherwise a worker deletes them."""
        with suppress(TimeoutError, RPCError):
            async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
                with suppress(WorkflowFailureError):
                    await self._workflow.result()
                self._payloads.remove_files()

    def _build_abandoned_error(self, cause: str) -> NikaError:
        return NikaError(
            "NIKA-TEMPORAL-004", f"run {self.id} did not reach its end: {cause.rstrip('.')}. --resume continues it."
        )
