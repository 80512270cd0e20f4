"""The MCP tools that start, read, control and resume runs. An assistant sees each tool's docstring.

Every run option is set here. No tool has a parameter that skips, restarts or retries a task, or changes a budget or a
model.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta

from nika.application.backend import RunRequest
from nika.application.control import POLL_INTERVAL_SECONDS
from nika.application.launcher import StartHook
from nika.application.options import Options
from nika.application.preparation import InvalidWorkflowError, PreparedRun
from nika.application.service import WorkflowService
from nika.application.workflow_approvals import get_file_digests
from nika.errors import RefusedError
from nika.mcp_server.review import Review, Reviewer
from nika.mcp_server.run_policy import ASSISTANT_NAME, RunPolicy
from nika.mcp_server.serializers import MAX_VALUE_CHARACTERS, serialize_questions, serialize_run, serialize_task
from nika.trace.store import RunSummary, is_live

_DEFAULT_WAIT_SECONDS = 20  # well below the 60-second timeout that many clients apply to a call
_CONTROL_WAIT_SECONDS = 2
_ASSISTANT_OPTIONS: Options = {"by": ASSISTANT_NAME, "answerer": "assistant"}
WaitSeconds = Annotated[float, Meta(ge=0, le=300)]


class RunTools:
    """Each public method is a tool. `max_cost_usd` is the budget of every run that the assistant starts."""

    def __init__(
        self, service: WorkflowService, policy: RunPolicy, reviewer: Reviewer, max_cost_usd: float | None
    ) -> None:
        self._service = service
        self._project = service.project
        self._policy = policy
        self._reviewer = reviewer
        self._max_cost_usd = max_cost_usd

    async def start_run(
        self, path: str, inputs: dict[str, Any] | None = None, wait_seconds: WaitSeconds = _DEFAULT_WAIT_SECONDS
    ) -> dict[str, Any]:
        """Run a workflow. If its state is still `running` after the wait, it continues; follow it with read_run.

        Args:
            path: Relative to the project directory, ending in `.nika`.
            inputs: Values for the workflow's `inputs`.
            wait_seconds: How long to wait for it to end or pause.
        """
        review = await asyncio.to_thread(self._policy.check_start, path)
        options: Options = {**_ASSISTANT_OPTIONS, "inputs": inputs or {}, "max_cost_usd": self._max_cost_usd}
        submit_run = partial(self._service.submit_run, RunRequest(review.path, options))
        return await self.read_run(await self._start_reviewed(review, submit_run, is_owned=True), wait_seconds)

    async def read_run(self, run: str, wait_seconds: WaitSeconds = 0) -> dict[str, Any]:
        """Read a run's state, outputs, error, open questions and spend, and each task's progress.

        Args:
            run: The run ID.
            wait_seconds: How long to wait, if it is running, for it to end or pause.
        """
        trace = self._project.get_trace_path(run)
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                while is_live(trace):
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)
        serialized = await asyncio.to_thread(lambda: serialize_run(self._service.get_run(trace)))
        successor = self._project.store.find_successor(run)
        return serialized | ({"continued_as": successor} if successor else {})

    def read_task(self, run: str, task: str, offset: Annotated[int, Meta(ge=0)] = 0) -> dict[str, Any]:
        """Read one task's output and error. A long output is returned in parts, as JSON text.

        Args:
            run: The run ID.
            task: The task's name.
            offset: The `next_offset` of the previous part.
        """
        return serialize_task(self._service.get_run(self._project.get_trace_path(run)), task, offset)

    def list_runs(self, waiting: bool = False, limit: Annotated[int, Meta(ge=1, le=200)] = 20) -> dict[str, Any]:
        """List the project's runs, newest first, whoever started them.

        Args:
            waiting: List only the paused runs that have not been resumed, with their open questions.
            limit: The maximum number of runs.
        """
        summaries = islice(self._service.list_runs(waiting=waiting), limit)
        return {"runs": [self._serialize_summary(summary) for summary in summaries]}

    async def control_run(self, run: str, directive: Literal["pause", "stop"]) -> dict[str, Any]:
        """Pause or stop a run that you started. After either, resume_run continues it.

        Args:
            run: The run ID.
            directive: `pause` lets calls in flight finish; `stop` cancels them.
        """
        trace = self._project.get_trace_path(run)
        self._policy.check_control(run)
        await asyncio.to_thread(self._service.control_run, trace, directive, by=ASSISTANT_NAME)
        return await self.read_run(run, _CONTROL_WAIT_SECONDS)

    async def resume_run(self, run: str, wait_seconds: WaitSeconds = _DEFAULT_WAIT_SECONDS) -> dict[str, Any]:
        """Continue a run of yours that failed, or that you paused or stopped, reusing finished work. It gets a new ID.

        Args:
            run: The run ID.
            wait_seconds: How long to wait for it to end or pause.
        """
        return await self.read_run(await self._resume_run(run, {}), wait_seconds)

    async def answer_question(
        self, run: str, task: str, answer: Any, wait_seconds: WaitSeconds = _DEFAULT_WAIT_SECONDS
    ) -> dict[str, Any]:
        """Answer a paused run's question, if its risk is `low`, and continue the run under a new ID. It is final.

        Args:
            run: The run ID.
            task: The question's `task`.
            answer: By its mode: true or false (confirm), text (input), one of its choices, or an object (form).
            wait_seconds: How long to wait for the run to end or pause again.
        """
        return await self.read_run(await self._resume_run(run, {"answers": {task: answer}}), wait_seconds)

    def _serialize_summary(self, summary: RunSummary) -> dict[str, Any]:
        is_owned = self._policy.is_owned(summary.id)
        row: dict[str, Any] = {
            "run": summary.id,
            "workflow": summary.workflow,
            "state": summary.state,
            "yours": is_owned,
        }
        if summary.resumed_by:
            row["continued_as"] = summary.resumed_by
        elif summary.questions:
            row["questions"] = serialize_questions(summary.questions, MAX_VALUE_CHARACTERS // 10)
        return row

    async def _resume_run(self, run_id: str, options: Options) -> str:
        review = await asyncio.to_thread(self._policy.check_resume, run_id, has_answers="answers" in options)
        resume_run = partial(self._service.resume_run, run_id, {**options, **_ASSISTANT_OPTIONS})
        return await self._start_reviewed(review, resume_run, is_owned=self._policy.is_owned(run_id))

    async def _start_reviewed(
        self, review: Review, start_run: Callable[[StartHook], Awaitable[str]], *, is_owned: bool
    ) -> str:
        """Call `start_run`, which parses the files again, and let it proceed only if they are the reviewed ones."""
        changed_error = RefusedError("NIKA-ASSISTANT-004", f"`{review.path}` changed while it was starting. Try again.")

        async def verify_prepared_run(prepared: PreparedRun) -> None:
            if get_file_digests(prepared.workflow, self._project.root) != review.hashes:
                raise changed_error
            if is_owned:
                await asyncio.to_thread(self._policy.record_owned_run, prepared.spec.id, review.hashes)

        try:
            return await start_run(verify_prepared_run)
        except InvalidWorkflowError:
            # Its findings may quote content that was not reviewed, so they are replaced with those of a new review.
            report = (await asyncio.to_thread(self._reviewer.review_workflow, review.path)).report
            raise InvalidWorkflowError(report) if report.errors else changed_error from None
