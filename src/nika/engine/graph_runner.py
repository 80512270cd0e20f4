"""Runs the tasks of one workflow invocation, in the order that the scheduler gives.

Each started task gets one asyncio task, its *job*. A job runs the task, then the unwind tasks that clean up after it,
and only then reports to the scheduler. So a dependent never starts before that cleanup has ended.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Coroutine
from typing import Any

from nika.engine.context import Scope, WorkflowContext
from nika.engine.context_factory import create_task_context
from nika.engine.outcome import SKIPPED, Outcome, build_cancellation
from nika.engine.scheduler import Scheduler
from nika.engine.task_runner import TaskRunner
from nika.language.graph import get_groups
from nika.language.model import Task
from nika.language.templates import iter_references
from nika.trace.status import Cause, TaskStatus
from nika.trace.unit_key import ROOT_KEY, TaskName, UnitKey

_GROUP_MEMBER_FIELDS = ("status", "output", "duration_ms", "error")
_UNWIND_JOB = ""  # the key of the job that unwinds cancelled tasks; no task has this name


class GraphRunner:
    """Runs one workflow invocation, and leaves the results in `context.results`.

    Args:
        context: The invocation.
        active_runners: The runners of the whole run that are in `run`. This one, and its children, add themselves.
        selected_tasks: The names of the tasks to run. None selects all.
    """

    def __init__(
        self, context: WorkflowContext, active_runners: list[GraphRunner], selected_tasks: Collection[str] | None = None
    ) -> None:
        self._context = context
        self._control = context.run.control
        self._results = context.results
        self._results.on_blocked = self._start_ready_tasks
        self._active_runners = active_runners
        self._tasks = {
            name: task
            for name, task in context.definition.tasks.items()
            if selected_tasks is None or name in selected_tasks
        }
        tasks = self._tasks.values()
        self._scheduler = Scheduler({task.name: task.edges for task in tasks if not task.unwind_targets})
        self._observed_tasks = {
            edge.producer for task in tasks for edge in task.edges if "failure" in edge.accepted_statuses
        }
        self._unwind_tasks: dict[str, list[Task]] = {}  # by target
        for task in tasks:
            for target in task.unwind_targets:
                self._unwind_tasks.setdefault(target, []).append(task)
        self._pending_target_counts = {task.name: len(task.unwind_targets) for task in tasks if task.unwind_targets}
        self._groups: dict[str, list[str]] | None = None
        self._ready: deque[str] = deque()
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._running: dict[str, TaskRunner] = {}
        self._suspended: dict[str, TaskRunner] = {}
        self._cancel_cause: Cause | None = None
        self._no_jobs = asyncio.Event()

    async def run(self) -> None:
        """Return when no more tasks can run. If cancelled, first end every task and run the unwind tasks."""
        self._active_runners.append(self)
        self._ready.extend(self._scheduler.get_initial_tasks())
        self._start_ready_tasks()
        try:
            is_cancelled = await self._wait_for_jobs()
            if cause := self._cancel_cause or self._control.abort_cause:
                is_cancelled |= await self._cancel_remaining_tasks(cause)
        finally:
            self._active_runners.remove(self)
            self._results.on_blocked = None  # a reference cycle would keep each invocation until a collection
        if is_cancelled:
            raise asyncio.CancelledError

    def cancel(self, cause: Cause) -> None:
        """Interrupt the running tasks and start no others. Unwind tasks are exempt unless the run is forced to end."""
        self._cancel_cause = cause
        self._ready.clear()
        for runner in list(self._running.values()):
            if self._control.is_forced or not runner.context.definition.unwind_targets:
                runner.interrupt(build_cancellation(cause))

    def skip_running_tasks(self, target: UnitKey) -> None:
        """End each running task that the address `target` selects as skipped."""
        for runner in list(self._running.values()):
            if runner.context.unit.address.matches(target):
                runner.interrupt(SKIPPED)

    # Jobs

    def _start_ready_tasks(self) -> None:
        is_sequential = self._context.run.seed is not None
        while self._ready and not (is_sequential and len(self._jobs) > self._results.blocked_task_count):
            name = self._ready.popleft()
            runner = self._running[name] = self._create_runner(self._tasks[name])
            self._jobs[name] = asyncio.ensure_future(self._run_job(runner))
        if not self._jobs:
            self._no_jobs.set()
        elif self._results.blocked_task_count >= len(self._jobs):
            self._results.wake_all_waiters()  # they wait for one another, or for a task that a pause holds back

    async def _wait_for_jobs(self) -> bool:
        """Wait until no job is left, and return whether this coroutine was cancelled in the meantime."""
        is_cancelled = False
        while self._jobs:
            try:
                await self._no_jobs.wait()
            except asyncio.CancelledError:
                self.cancel(self._control.abort_cause or Cause.OPERATOR)
                is_cancelled = True
        return is_cancelled

    async def _run_job(self, runner: TaskRunner) -> None:
        name = runner.context.definition.name
        try:
            outcome = await self._run_task(runner)
            if outcome is None:
                return
            if outcome.status is TaskStatus.FAILURE and outcome.error:
                self._results.failures.append((name, outcome.error))
            if await self._unwind(name) and self._cancel_cause is None:
                await self._schedule_dependents(name, outcome.status)
        finally:
            del self._jobs[name]
            self._start_ready_tasks()

    async def _schedule_dependents(self, name: str, status: TaskStatus) -> None:
        step = self._scheduler.end_task(name, status)
        for dependent, blocker in step.cancelled:
            outcome = build_cancellation(self._control.abort_cause or Cause.UPSTREAM)
            self._create_runner(self._tasks[dependent]).end(outcome, blocker)
            self._results.wake_waiters(dependent)
            await self._unwind(dependent)
        if self._cancel_cause is None:
            self._ready.extend(step.ready)

    # Tasks

    def _create_runner(self, task: Task) -> TaskRunner:
        context = create_task_context(self._context, task, is_failure_observed=task.name in self._observed_tasks)
        return TaskRunner(context, self._run_child_workflow)

    def _run_child_workflow(self, child: WorkflowContext) -> Coroutine[Any, Any, None]:
        return GraphRunner(child, self._active_runners).run()

    async def _run_task(self, runner: TaskRunner) -> Outcome | None:
        task = runner.context.definition
        self._running[task.name] = runner
        try:
            outcome = await runner.run(self._build_scope(task))
        finally:
            del self._running[task.name]
        if outcome is None:
            self._suspended[task.name] = runner
            self._results.suspended.add(task.name)
        else:
            self._results.wake_waiters(task.name)
        return outcome

    def _build_scope(self, task: Task) -> Scope:
        scope = dict(self._context.scope)
        if any(edge.kind == "fan-in" for edge in task.edges):
            groups = self._groups = self._groups or get_groups(self._context.definition)
            names = [
                str(reference.path[0]) for reference in iter_references(task.bindings) if reference.root == "group"
            ]
            scope["group"] = {name: [self._describe_group_member(member) for member in groups[name]] for name in names}
        return scope

    def _describe_group_member(self, name: str) -> dict[str, Any]:
        result = self._results.values[name]
        return {"id": name, **{field: result[field] for field in _GROUP_MEMBER_FIELDS}}

    # Unwinding

    async def _unwind(self, target: str) -> bool:
        """Run the unwind tasks whose last target is `target`, then theirs. Return False if one is left for a resume."""
        is_complete = True
        stack = list(reversed(self._unwind_tasks.get(target, ())))
        while stack and not self._control.is_forced:
            task = stack.pop()
            self._pending_target_counts[task.name] -= 1
            if self._pending_target_counts[task.name]:
                continue
            runner = self._create_runner(task)
            if not any(map(self._has_started, task.unwind_targets)):
                runner.interrupt(SKIPPED)
            if await self._run_task(runner):
                stack += reversed(self._unwind_tasks.get(task.name, ()))
            else:
                is_complete = False
        return is_complete

    def _has_started(self, name: str) -> bool:
        """Return whether task `name` started in this attempt, or left an indeterminate effect in an earlier one."""
        if self._results.values[name]["started_at"]:
            return True
        caller = self._context.caller
        task_key = (caller.unit.key if caller else ROOT_KEY).join(TaskName(name))
        return any(key.is_within(task_key) for key in self._context.run.checkpoint.indeterminate_effects)

    async def _cancel_remaining_tasks(self, cause: Cause) -> bool:
        """End every task that has no result, and unwind them. Return whether this was cancelled in the meantime."""
        self._cancel_cause, is_cancelled = cause, False
        ended = self._results.values
        targets = [name for name, task in self._tasks.items() if name not in ended and not task.unwind_targets]
        self._end_as_cancelled(targets, cause)
        if self._unwind_tasks and not self._control.is_forced:
            self._no_jobs.clear()
            self._jobs[_UNWIND_JOB] = asyncio.ensure_future(self._run_unwind_job(targets))
            is_cancelled = await self._wait_for_jobs()
        self._end_as_cancelled([name for name in self._tasks if name not in ended], cause)
        return is_cancelled

    async def _run_unwind_job(self, targets: list[str]) -> None:
        try:
            for name in targets:
                await self._unwind(name)
        finally:
            del self._jobs[_UNWIND_JOB]
            self._start_ready_tasks()

    def _end_as_cancelled(self, names: list[str], cause: Cause) -> None:
        for name in names:
            self._results.suspended.discard(name)
            runner = self._suspended.pop(name, None) or self._create_runner(self._tasks[name])
            runner.end(build_cancellation(cause))
