"""Runs one task from admission to its terminal event: `with`, `when`, then its verb once or for each item."""

import asyncio
from hashlib import sha256
from typing import Any, assert_never

from nika.catalog.tools import TOOLS
from nika.engine.context import Scope, TaskContext, UnitContext
from nika.engine.control import RunAborted, TaskSuspended
from nika.engine.outcome import SKIPPED, Outcome, build_cancellation, build_failure
from nika.engine.retry import run_unit
from nika.engine.verbs.settings import evaluate_condition
from nika.engine.verbs.workflow import ChildWorkflowRunner
from nika.errors import NikaError, build_internal_error
from nika.language.directives import find_supervisor, is_question
from nika.language.model import Agent, Exec, Infer, InvokeRequest, InvokeTool, InvokeWorkflow, Task, Workflow
from nika.language.templates import is_item_dependent, render_value
from nika.language.values import to_sorted_json
from nika.trace.events import TaskEnded, TaskStarted, TaskWaiting
from nika.trace.item_values import format_item_values
from nika.trace.status import TaskStatus, WaitReason
from nika.trace.unit_key import TaskName, UnitKey


def format_task_label(task: Task, workflow: Workflow) -> str:
    """Return the verb of `task` and what it calls, for display."""
    match task.verb:
        case InvokeTool(tool=tool):
            return f"invoke · {tool}"
        case Infer(model=model) | Agent(model=model):
            verb_name = "infer" if isinstance(task.verb, Infer) else "agent"
            model = model or workflow.model
            names = model if isinstance(model, list) else [model]
            return f"{verb_name} · {' or '.join(names)}" if all(isinstance(name, str) for name in names) else verb_name
        case Exec(command=[str(program), *_]):
            return f"exec · {program}"
        case Exec(shell=shell):
            return "exec" if shell is None else "exec · shell"
        case InvokeRequest():
            return "request"
        case InvokeWorkflow(target=target):
            return f"workflow · {target}"
        case _:
            assert_never(task.verb)


class TaskRunner:
    """Runs the task of `context`. Every task ends through `end`, even one that never starts."""

    def __init__(self, context: TaskContext, run_child_workflow: ChildWorkflowRunner) -> None:
        self.context = context
        self._run_child_workflow = run_child_workflow
        self._label = format_task_label(context.definition, context.workflow.definition)
        self._started_ns: int | None = None
        self._forced_outcome: Outcome | None = None
        self._upstream_approvals: tuple[UnitKey, ...] = ()
        self._asyncio_task: asyncio.Task[Any] | None = None
        workflow = context.workflow.definition
        if workflow.fence.supervisors and (supervisor := find_supervisor(workflow, context.definition.name)):
            from nika.engine.supervisor import TaskSupervisor

            context.is_supervised = True
            context.create_supervisor = TaskSupervisor(supervisor).supervise_unit

    def interrupt(self, outcome: Outcome) -> None:
        """End the task with `outcome`, whether or not it has started. Only a forced cancellation overrides another."""
        if self._forced_outcome is None or self.context.run.control.is_forced:
            self._forced_outcome = outcome
            # A task that interrupts itself stops at its next admission check.
            if self._asyncio_task and self._asyncio_task is not asyncio.current_task():
                self._asyncio_task.cancel()

    async def run(self, scope: Scope) -> Outcome | None:
        """Run the task with the variables in `scope`, and return its outcome, or None if it is left for a resume."""
        run, unit = self.context.run, self.context.unit
        self._asyncio_task = asyncio.current_task()
        try:
            outcome = self._forced_outcome or await self._compute_outcome(scope)
        except TaskSuspended as suspended:
            run.add_wait(unit, suspended)
            if self._started_ns is not None:
                run.journal.append(TaskWaiting(unit, reason=suspended.reason))
            return None
        except RunAborted as aborted:
            outcome = build_cancellation(aborted.cause)
        except asyncio.CancelledError:
            if self._asyncio_task is None or (self._forced_outcome is None and self._asyncio_task.cancelling()):
                raise
            while self._asyncio_task.uncancel():
                pass
            unexpected_cancellation = RuntimeError("a library cancelled the task's call")
            outcome = self._forced_outcome or build_failure(build_internal_error(unexpected_cancellation))
        except NikaError as error:
            outcome = build_failure(error)
        except Exception as unexpected:
            outcome = build_failure(build_internal_error(unexpected))
        finally:
            self._asyncio_task = None
        self.end(outcome)
        return outcome

    def end(self, outcome: Outcome, blocked_by: str | None = None) -> None:
        """Store the task's result and write its terminal event. `blocked_by` is the producer that cancelled it."""
        context, run, calls = self.context, self.context.run, self.context.calls
        results = context.workflow.results
        is_replayed = calls.has_replayed and not calls.has_executed and not self._forced_outcome
        has_worked = calls.has_executed or is_replayed
        times = None
        if self._started_ns is not None:
            recorded_times = run.checkpoint.task_times.get(context.unit.key) if is_replayed else None
            times = recorded_times or (self._started_ns, run.clock.get_time_ns())
        uses_approvals = calls.has_executed and not context.used_approvals and outcome.status is TaskStatus.SUCCESS
        results.add_result(context.definition, outcome, times, has_worked=has_worked)
        event = TaskEnded(
            context.unit,
            status=outcome.status,
            cause=outcome.cause,
            output=outcome.value,
            error=outcome.error.to_record() if outcome.error else None,
            attempt_count=outcome.attempt_count,
            label=self._label,
            is_cached=is_replayed and outcome.status in (TaskStatus.SUCCESS, TaskStatus.SKIPPED),
            is_idle=times is not None and not has_worked,
            needs_permit=_needs_permit(context.definition),
            times=times,
            duration_ms=(times[1] - times[0]) // 1_000_000 if times else None,
            used_approvals=self._upstream_approvals if uses_approvals else (),
            blocked_by=blocked_by,
            blocker_status=results.get_status(blocked_by) if blocked_by else None,
            committed_count=outcome.committed_count,
            is_failure_retained=outcome.committed_count is not None and context.is_failure_observed,
        )
        run.journal.append(event)

    async def _compute_outcome(self, scope: Scope) -> Outcome:
        context, run, task = self.context, self.context.run, self.context.definition
        if any(map(context.unit.address.matches, run.checkpoint.skips)):
            return SKIPPED
        run.control.raise_if_stopping(is_unwinding=context.is_unwinding)

        bindings = _omit_iteration_bindings(task) if task.loop else task.bindings
        item_bindings = {
            name: bindings[name] for name in bindings if task.for_each and is_item_dependent(bindings[name])
        }
        scope["with"] = {name: render_value(bindings[name], scope) for name in bindings if name not in item_bindings}
        is_task_condition = task.when is not True and not (
            task.for_each and is_item_dependent(task.when, item_bindings)
        )
        if is_task_condition and not evaluate_condition(task.when, scope):
            return SKIPPED
        items = None
        if task.for_each:
            from nika.engine.fan_out import render_items

            if not (items := render_items(context, scope)):
                return SKIPPED

        self._stop_at_breakpoint()
        if run.approvals:
            self._find_upstream_approvals()
        context.calls.salt = self._compute_salt(scope)
        if items and task.for_each and task.for_each.once_by:
            return await self._run_new_items(items, scope, item_bindings)
        self._record_start(items)
        unit_context = UnitContext(context, context.unit)
        if items:
            from nika.engine.fan_out import FanOut

            return await FanOut(unit_context, items, scope, item_bindings, self._run_child_workflow).run()
        return await run_unit(unit_context, scope, self._run_child_workflow)

    async def _run_new_items(self, items: list[Any], scope: Scope, item_bindings: dict[str, Any]) -> Outcome:
        """Run the items that `once_by` selects. If there are none, the task is skipped, as for an empty list."""
        from nika.engine.fan_out import FanOut
        from nika.engine.item_claims import ItemClaims

        unit_context = UnitContext(self.context, self.context.unit)
        claims = ItemClaims(unit_context)
        if not (items := await claims.select_items(items, scope, item_bindings)):
            return SKIPPED
        self._record_start(items)
        fan_out = FanOut(unit_context, items, scope, item_bindings, self._run_child_workflow, claims.note_outcome)
        try:
            outcome = await fan_out.run()
        except TaskSuspended:
            await claims.release_items(has_task_succeeded=False)
            raise
        await claims.release_items(has_task_succeeded=outcome.status is TaskStatus.SUCCESS)
        return outcome

    def _record_start(self, items: list[Any] | None) -> None:
        context, run, task = self.context, self.context.run, self.context.definition
        self._started_ns = run.clock.get_time_ns()
        run.journal.append(
            TaskStarted(
                context.unit,
                label=self._label,
                item_count=len(items) if items else None,
                item_values=format_item_values(run.secrets.mask_secrets(items)) if items else None,
                max_iterations=task.loop.max_iterations if task.loop else None,
            )
        )

    def _stop_at_breakpoint(self) -> None:
        run, unit = self.context.run, self.context.unit
        for target in run.checkpoint.breakpoints:
            if unit.address.matches(target):
                run.journal.append(TaskWaiting(unit, reason=WaitReason.BREAKPOINT, breakpoint=target))
                raise TaskSuspended(WaitReason.BREAKPOINT, "it is next, and a pause before it was requested.")

    def _find_upstream_approvals(self) -> None:
        context, run, key = self.context, self.context.run, self.context.unit.key
        producer_keys = dict.fromkeys(key.caller.join(TaskName(edge.producer)) for edge in context.definition.edges)
        self._upstream_approvals = tuple(producer for producer in producer_keys if producer in run.approvals)
        uses = run.checkpoint.approval_uses
        context.used_approvals = tuple(
            approval for approval in self._upstream_approvals if key in uses.get(approval, ())
        )

    def _compute_salt(self, scope: Scope) -> bytes:
        """Return a hash of the inputs that must invalidate recorded calls although no request mentions them."""
        task, results, secrets = self.context.definition, self.context.workflow.results, self.context.run.secrets
        # An unwind task runs again if its target did. So do a mandatory task and a file read, after any upstream work.
        inputs: list[Any] = [results.values[name]["started_at"] for name in task.unwind_targets]
        if (task.fence.mandatory and not is_question(task)) or _depends_on_files(task):
            inputs.append(results.get_upstream_work_ns(task))
        if task.bindings and not task.for_each:
            inputs.append(secrets.tokenize_for_hash(scope["with"]))
        return sha256(to_sorted_json(inputs)).digest() if inputs else b""


def _omit_iteration_bindings(task: Task) -> dict[str, Any]:
    from nika.engine.loop import select_iteration_bindings

    iteration_bindings = select_iteration_bindings(task)
    return {name: value for name, value in task.bindings.items() if name not in iteration_bindings}


def _depends_on_files(task: Task) -> bool:
    tool = TOOLS.get(task.verb.tool) if isinstance(task.verb, InvokeTool) else None
    return tool is not None and (tool.read_only or tool.uses_change_log)


def _needs_permit(task: Task) -> bool:
    if isinstance(task.verb, InvokeTool):
        return task.verb.tool not in TOOLS or TOOLS[task.verb.tool].needs_permit
    return isinstance(task.verb, Exec)
