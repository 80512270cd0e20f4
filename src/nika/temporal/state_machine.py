"""The engine's run as a state machine: steps go in, and effects to execute and lines to write come out.

Its state is a function of its `RunSnapshot` and its steps alone. A new Temporal execution, on any worker, restores the
same run by applying the same steps, including every timeout, retry, supervisor and reservation, and the hash chain.
"""

import asyncio
import math
from contextlib import suppress
from typing import assert_never

from nika.engine.context import QuestionResponse
from nika.engine.control import TaskSuspended
from nika.engine.effects import ComputeEffect, EffectRequest
from nika.engine.run import Run
from nika.errors import UsageError
from nika.language.permits import Permits
from nika.language.values import from_stored_json
from nika.security.secrets import Secrets
from nika.storage.blobs import write_blob
from nika.temporal import messages
from nika.temporal.messages import TERMINAL_TIMEOUT_SECONDS, ExternalEvent, LineDigest, Step, TerminalResponded
from nika.temporal.payloads import PayloadStore
from nika.temporal.snapshot import RunSnapshot
from nika.temporal.stepped_loop import SteppedLoop
from nika.temporal.workflow_executor import WorkflowExecutor
from nika.tools.computations import Computation
from nika.tools.context import EffectContext
from nika.trace.answers import parse_answer
from nika.trace.blob_directories import get_blob_directory
from nika.trace.checkpoint import Question
from nika.trace.events import QuestionOffered
from nika.trace.status import RunStatus, WaitReason

_MAX_LINES_PER_STEP = 2000


class RunStateMachine:
    """Runs the engine on a `SteppedLoop`, and serves as its trace sink.

    Attributes:
        opening_lines: The first lines of the trace, which the process that starts the run writes.
        executor: Holds the effects that wait for a result.
        pending_lines: The lines that `take_lines` has not returned yet.
        trace_size: The size of the trace without `pending_lines`.
        last_line: The line that ends at `trace_size`.
    """

    def __init__(self, snapshot: RunSnapshot, secrets: Secrets) -> None:
        self.payloads = PayloadStore(snapshot.project.root, snapshot.spec.id)
        self.executor = WorkflowExecutor(snapshot, secrets, self.payloads)
        self.pending_lines: list[bytes] = []
        self.trace_size = 0
        self.last_line = LineDigest(0, "")
        self._blob_directory = get_blob_directory(self.payloads.trace_path, snapshot.spec.manifest.first_run_id)
        self._loop = SteppedLoop()
        self._loop_origin_ns = 0  # the server's time when the loop's time was zero
        self._pending_syncs: list[tuple[int, asyncio.Future[None]]] = []  # each with the trace size that it awaits
        self._directive_ids: set[str] = set()
        self._terminal_responses: dict[str, asyncio.Queue[TerminalResponded]] = {}  # by the question's address
        self._run = Run(snapshot.workflow, snapshot.spec, snapshot.project, self.executor, self, secrets)
        self._run.set_question_handler(self._ask_terminals if snapshot.is_attended else None)
        self._run.begin()
        self.opening_lines = self.take_lines()
        self._main_task = self._loop.create_task(self._drive_run())

    @property
    def has_ended(self) -> bool:
        return self._main_task.done()

    @property
    def run_status(self) -> RunStatus:
        return self._run.journal.state.status

    @property
    def next_step_ns(self) -> int | None:
        """When a step is needed even without an event: 0 for at once, and None for never."""
        callback_time = self._loop.next_callback_time
        if callback_time is None:
            return None
        if callback_time <= self._loop.now:
            return 0
        return self._loop_origin_ns + math.ceil(callback_time * 1000 + 0.5) * 1_000_000

    def apply_step(self, step: Step) -> None:
        """Advance the clock, deliver the events of `step`, and run the engine until it waits or has written enough."""
        self._loop_origin_ns = self._loop_origin_ns or step.now_ns
        self.executor.now_ns = max(self.executor.now_ns, step.now_ns)
        self._loop.now = max(self._loop.now, (step.now_ns - self._loop_origin_ns) / 1e9)
        chain = self._run.journal.chain
        line_limit = chain.line_count + _MAX_LINES_PER_STEP
        with self._loop.set_as_running():
            for event in step.events:
                self._deliver_event(event)
            self._loop.run_while(lambda: chain.line_count < line_limit and not self.has_ended)
        if self.has_ended:
            self._main_task.result()

    def take_lines(self) -> bytes:
        """Remove and return the pending lines, which the caller must write at the previous `trace_size`."""
        lines, self.pending_lines = self.pending_lines, []
        data = b"".join(lines)
        if lines:
            self.trace_size += len(data)
            self.last_line = LineDigest(len(lines[-1]), self._run.journal.chain.head)
        return data

    def close(self) -> None:
        self._loop.close()

    async def _drive_run(self) -> None:
        await self._run.execute()
        fingerprints = None
        if self.executor.fingerprints:
            refresh = ComputeEffect(Computation.REFRESH_FINGERPRINTS, self.executor.fingerprints)
            fingerprints = (await self.executor.execute(EffectRequest(refresh, EffectContext(permits=Permits())))).value
        self._run.end(fingerprints)

    def _deliver_event(self, event: ExternalEvent) -> None:
        match event:
            case messages.EffectFinished(effect_id, result):
                self.executor.deliver_result(effect_id, result)
            case messages.EffectProgressed(effect_id):
                self.executor.deliver_progress(effect_id)
            case messages.TraceWritten(trace_size):
                for required_size, synced in self._pending_syncs:
                    if required_size <= trace_size and not synced.done():
                        synced.set_result(None)
                self._pending_syncs = [(size, synced) for size, synced in self._pending_syncs if size > trace_size]
            case messages.DirectiveReceived(directive):
                if directive.request not in self._directive_ids:  # each failover reads the control queue again
                    self._directive_ids.add(directive.request)
                    self._run.apply_directive(directive.directive, directive.task, directive.by, directive.request)
            case messages.CancelRequested(reason, force):
                self._run.cancel(reason, force=force)
            case TerminalResponded(address):
                if address in self._terminal_responses:
                    self._terminal_responses[address].put_nowait(event)
            case _:
                assert_never(event)

    async def _ask_terminals(self, question: Question) -> QuestionResponse:
        """Return the first valid answer from an attached terminal, or suspend the unit if none is attached."""
        responses = self._terminal_responses[question.task] = asyncio.Queue()
        self._run.journal.append(QuestionOffered(question.task))
        try:
            with suppress(TimeoutError):
                while True:
                    async with asyncio.timeout(TERMINAL_TIMEOUT_SECONDS):
                        response = await responses.get()
                    if response.has_detached:
                        break
                    if response.answer:
                        with suppress(UsageError):
                            answer = from_stored_json(self.payloads.load_bytes(response.answer))
                            return QuestionResponse(parse_answer(question, answer), response.user_name)
        finally:
            del self._terminal_responses[question.task]
        raise TaskSuspended(WaitReason.QUESTION, question.message or "?")

    # The trace sink

    def write(self, line: bytes) -> None:
        self.pending_lines.append(line)

    def store(self, name: str, data: bytes) -> None:
        write_blob(self._blob_directory, name, data)

    async def sync(self) -> None:
        synced = self._loop.create_future()
        self._pending_syncs.append((self.trace_size + sum(map(len, self.pending_lines)), synced))
        await synced
