"""A run in this process: it connects the engine to a trace file, a local executor and the control queue."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from nika.application.backend import QuestionDeferred, QuestionHandler, RunCallbacks, RunRequest
from nika.application.control import POLL_INTERVAL_SECONDS, ControlQueue
from nika.application.preparation import PreparedRun
from nika.application.result import Result, build_result
from nika.application.trace_opening import open_trace
from nika.engine.context import QuestionResponse
from nika.engine.control import TaskSuspended
from nika.engine.run import Run
from nika.errors import UsageError
from nika.executors.local import LocalExecutor
from nika.trace.checkpoint import Question
from nika.trace.file import TraceFile
from nika.trace.live_responses import LiveResponses
from nika.trace.reducer import RunState
from nika.trace.status import WaitReason
from nika.trace.store import TraceStore

_POLLS_BETWEEN_SYNCS = 20


class LocalRunHandle:
    """Implements `RunHandle`. The run exists after `open_trace`, and executes only during `wait`."""

    backend_flags: Sequence[str] = ()
    _run: Run

    def __init__(self, prepared: PreparedRun, request: RunRequest, callbacks: RunCallbacks) -> None:
        functions = None
        if tools := request.options.get("tools"):
            from nika.tools.functions import FunctionRegistry

            functions = FunctionRegistry(tools)
        self.id = prepared.spec.id
        self.responses = LiveResponses()
        self._prepared = prepared
        self._request = request
        self._callbacks = callbacks
        self._executor = LocalExecutor(prepared.project, prepared.secrets, functions, spec=prepared.spec)
        self._store = TraceStore(prepared.project.root)
        self._control_queue = ControlQueue(self._store, self.id)
        self._resources = AsyncExitStack()

    @property
    def state(self) -> RunState:
        return self._run.journal.state

    def get_suspended_questions(self) -> list[Question]:
        suspended_addresses = {wait.task for wait in self._run.waits}
        return [question for question in self.state.questions.copy().values() if question.task in suspended_addresses]

    def cancel(self, reason: str, *, force: bool = False) -> None:
        self._run.cancel(reason, force=force)

    async def open_trace(self) -> None:
        await self._resources.enter_async_context(open_trace(self._prepared, self._begin_run))

    async def wait(self) -> Result:
        async with self._resources:
            poller = asyncio.ensure_future(self._poll_control_and_sync())
            try:
                await self._run.execute()
            finally:
                poller.cancel()
                await self._end_run()
        journal, trace_path = self._run.journal, self._store.get_trace_path(self.id)
        return build_result(journal.state, self.id, trace_path, journal.chain.head, journal.write_error)

    async def _begin_run(self, file: TraceFile) -> None:
        prepared = self._prepared
        self._executor.fingerprints |= prepared.spec.collect_fingerprints(prepared.secrets)
        run = self._run = Run(
            prepared.workflow, prepared.spec, prepared.project, self._executor, file, prepared.secrets
        )
        run.journal.observers += self._callbacks.observers
        if handler := self._callbacks.question_handler:
            run.set_question_handler(lambda question: self._ask_person(handler, question))
        if self._request.stream_responses:
            run.stream_responses(self.responses)
        run.begin()
        if error := run.journal.write_error:
            raise UsageError(error.code, error.message)

    async def _ask_person(self, handler: QuestionHandler, question: Question) -> QuestionResponse:
        try:
            return QuestionResponse(await handler(question), self._prepared.spec.user_name)
        except QuestionDeferred:
            raise TaskSuspended(WaitReason.QUESTION, question.message or "?") from None

    async def _end_run(self) -> None:
        """Close the executor and write the final event, even if this is cancelled or a resource fails to close."""
        fingerprints = self._executor.fingerprints
        try:
            await self._executor.aclose()
            if fingerprints:
                from nika.tools.files.fingerprints import refresh_fingerprints

                fingerprints = await refresh_fingerprints(self._prepared.project.root, fingerprints)
        finally:
            self._run.end(fingerprints)
            self._control_queue.close()
            await self._run.journal.sync()

    async def _poll_control_and_sync(self) -> None:
        """Apply the directives of other processes, and sync the trace about once a second."""
        sync_task = None
        try:
            while True:
                for _ in range(_POLLS_BETWEEN_SYNCS):
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)
                    self._poll_control()
                if sync_task is None or sync_task.done():
                    sync_task = asyncio.ensure_future(self._run.journal.sync())
        finally:
            if sync_task:
                sync_task.cancel()

    def _poll_control(self) -> None:
        run = self._run
        for request in self._control_queue.read_requests():
            run.apply_directive(request.directive, request.task, request.by, request.request)
        if run.is_watching_files:
            self._control_queue.record_heartbeat()
        if run.journal.write_error:
            run.cancel("the trace cannot be written")
