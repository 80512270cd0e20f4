"""`loop`: repeats a unit's verb in sequence. `retry` applies to each iteration; `timeout` and `on_error` to the loop.

Invariants:
- Each iteration is a unit with its own call log, so a resume replays the finished ones and continues in the next.
- While an iteration runs, the loop's `UnitContext` stands for it. Otherwise it stands for the whole loop, so an error
  of the loop itself, such as in `until`, rolls back no iteration.
- Unless `collect` is set or a caller may retry the loop, memory does not grow with the number of iterations.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from nika.engine.attempt import evaluate_extracts
from nika.engine.call_log import ANY_CALL_HASH
from nika.engine.context import Scope, UnitContext
from nika.engine.control import TaskSuspended
from nika.engine.outcome import SKIPPED, Outcome
from nika.engine.verbs.settings import evaluate_condition
from nika.errors import NikaError
from nika.language.model import Loop, Task
from nika.language.templates import TemplatedValue, iter_references, render_value
from nika.trace.events import CallOverridden, IterationEnded
from nika.trace.status import Cause, TaskStatus

# The live state keeps the tasks of at least this many of the latest iterations. The trace has all of them.
RETAINED_ITERATIONS = 100


def select_iteration_bindings(task: Task) -> dict[str, TemplatedValue]:
    """Return the `with` entries of `task` that read `loop`, and so are evaluated in each iteration."""
    return {
        name: value
        for name, value in task.bindings.items()
        if any(reference.root == "loop" for reference in iter_references(value))
    }


class LoopRunner:
    """Runs the iterations of one task or item.

    Args:
        context: The task or item.
        loop: Its `loop`.
        scope: Its variables, without `loop` and the bindings that read it.
        run_verb: Runs the verb with its retries, in the scope that it is given.

    Attributes:
        scope: The variables of the current iteration, which `on_error.recover` reads too.
    """

    def __init__(
        self, context: UnitContext, loop: Loop, scope: Scope, run_verb: Callable[[Scope], Awaitable[Outcome]]
    ) -> None:
        self._context = context
        self._loop = loop
        self._run_verb = run_verb
        self._unit, self._calls = context.unit, context.calls
        self._bindings = select_iteration_bindings(context.task.definition)
        self._index = 0
        self._output: Any = None
        self._collected_outputs: list[Any] = []
        self._max_attempt_count = 1
        self._is_initialized = False
        self.scope = {**scope, "with": dict(scope["with"]), "loop": {"index": 0, "previous": None}}

    async def run(self) -> Outcome:
        """Run the remaining iterations. After a timeout it may be called again, and continues in the same iteration.

        Raises:
            NikaError: An iteration fails, or `until` is still false after the last one (NIKA-LOOP-001).
            TaskSuspended: An iteration is left for a resume.
        """
        loop = self._loop
        if not self._is_initialized:
            self.scope["loop"]["previous"] = render_value(loop.initial, self.scope)
            self._is_initialized = True
        try:
            has_until_held = await self._run_iterations()
        except TaskSuspended as suspended:
            self._context.run.add_wait(self._context.unit, suspended)
            raise TaskSuspended(suspended.reason) from None
        if loop.until is not None and not has_until_held:
            raise self._build_limit_error()
        output = self._collected_outputs if loop.collect else self._output
        extracts = await evaluate_extracts(self._context, output) if self._context.task.definition.extract else None
        return Outcome(TaskStatus.SUCCESS, Cause.NORMAL, output, None, self._max_attempt_count, extracts)

    def end(self, outcome: Outcome) -> Outcome:
        """Record the end of the iteration that `outcome` interrupted, if any, and return the outcome of the loop."""
        if self._context.unit is self._unit:
            return outcome
        self._end_iteration(replace(outcome, status=TaskStatus.FAILURE, value=None) if outcome.error else outcome)
        return replace(outcome, committed_count=None)

    async def _run_iterations(self) -> bool:
        """Return True once `until` holds, and False after the last iteration."""
        while self._index < self._loop.max_iterations:
            if await self._run_iteration():
                return True
            if self._index % RETAINED_ITERATIONS == 0:
                self._release_old_iterations()
                await asyncio.sleep(0)  # iterations that never wait would starve timeouts and other tasks
        return False

    async def _run_iteration(self) -> bool:
        """Run the current iteration, advance to the next, and return whether `until` holds."""
        context, scope, loop = self._context, self.scope, self._loop
        if context.unit is self._unit:
            context.begin_iteration(self._index)
        skips = context.run.checkpoint.skips
        if skips and (context.unit.key in skips or context.unit.address in skips):
            outcome = SKIPPED
        else:
            if loop.delay and self._index:
                await self._wait_for_delay()
            if self._bindings:
                scope["with"].update(render_value(self._bindings, scope))
            outcome = await self._run_verb(scope)
        # The output of an interrupted effect that a person confirmed is lost, so `until` cannot judge it.
        has_output = outcome is not SKIPPED and not (outcome.value is None and context.calls.is_confirmed)
        self._end_iteration(outcome)
        self._max_attempt_count = max(self._max_attempt_count, outcome.attempt_count)
        if loop.collect:
            self._collected_outputs.append(outcome.value)
        is_finished = False
        if has_output:
            self._output = outcome.value
            if loop.until is not None:
                until_scope = {**scope, "loop": {**scope["loop"], "output": outcome.value}}
                is_finished = evaluate_condition(loop.until, until_scope, "loop.until")
        self._index += 1
        scope["loop"] = {"index": self._index, "previous": outcome.value if has_output else scope["loop"]["previous"]}
        return is_finished

    async def _wait_for_delay(self) -> None:
        """Sleep for what remains of `delay`. A resume does not wait again between iterations that it replays."""
        context, calls = self._context, self._context.calls
        last_index, ended_ns = context.run.checkpoint.last_iterations[self._unit.key]
        if last_index >= self._index or calls.has_next_record:
            return
        elapsed_seconds = max(0, context.run.clock.get_time_ns() - ended_ns) / 1e9
        calls.pending_call = CallOverridden(context.unit, call_hash=ANY_CALL_HASH)  # so that a timeout is recorded
        await context.sleep(max(0.0, self._loop.delay - elapsed_seconds), is_pausable=True)
        calls.pending_call = None

    def _end_iteration(self, outcome: Outcome) -> None:
        context, run, task_calls = self._context, self._context.run, self._context.task_calls
        event = IterationEnded(
            context.unit,
            status=outcome.status,
            output=outcome.value,
            error=outcome.error.to_record() if outcome.error else None,
            is_cached=outcome is SKIPPED or (task_calls.has_replayed and not task_calls.has_executed),
            committed_count=outcome.committed_count,
            is_failure_retained=outcome.committed_count is not None and context.task.is_failure_observed,
        )
        run.journal.append(event)
        if run.approvals and context.unit.key in run.approvals:  # the last answer is the one that dependents act on
            run.approvals[self._unit.key] = run.approvals.pop(context.unit.key)
        context.unit, context.calls = self._unit, self._calls

    def _release_old_iterations(self) -> None:
        if self._index > RETAINED_ITERATIONS and not self._context.task.can_caller_retry:
            self._context.run.release_iterations(self._unit, self._index - RETAINED_ITERATIONS)

    def _build_limit_error(self) -> NikaError:
        limit = self._loop.max_iterations
        message = (
            f"`until` is still false, and `max_iterations` is {limit:,}. "
            "Raise that and resume: the finished iterations are not repeated."
        )
        return NikaError("NIKA-LOOP-001", message, details={"iterations": limit})
