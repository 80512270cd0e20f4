"""Runs one unit to its outcome. From the outside in: `on_error`, `timeout`, `loop`, `retry`, and then each attempt."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from nika.engine.attempt import evaluate_extracts, run_attempt
from nika.engine.context import Scope, UnitContext
from nika.engine.control import DirectiveIssued
from nika.engine.outcome import SKIPPED, TIMEOUT_CODE, Outcome, build_error_value, build_failure
from nika.engine.verbs.workflow import ChildWorkflowRunner
from nika.errors import NikaError
from nika.language.model import (
    DEFAULT_UNWIND_TIMEOUT_SECONDS,
    ITEM_ROWS_FIELD,
    Infer,
    InvokeWorkflow,
    Loop,
    OnError,
    Task,
)
from nika.language.templates import iter_references, render_value
from nika.trace.events import TaskRecovered, TaskRetrying
from nika.trace.status import Cause, TaskStatus

_EXTRACT_ERROR_CODES = ("NIKA-VAR-002", "NIKA-VAR-004")
_MAX_BACKOFF_DOUBLINGS = 40

type _Body = Callable[[], Awaitable[Outcome]]  # the verb with its retries, or the loop around that


def run_unit(context: UnitContext, scope: Scope, run_child_workflow: ChildWorkflowRunner) -> Awaitable[Outcome]:
    """Run the unit with the variables in `scope`. A failure is returned as an outcome.

    Raises:
        TaskSuspended: The unit is left for a resume.
        RunAborted: The run is aborting.
    """
    if loop := context.task.definition.loop:
        return _run_loop(context, loop, scope, run_child_workflow)
    run = _run_with_error_handler if context.task.workflow.caller is None else _run_attached_to_caller
    return run(context, scope, partial(_run_with_retries, context, scope, run_child_workflow))


async def _run_loop(context: UnitContext, loop: Loop, scope: Scope, run_child_workflow: ChildWorkflowRunner) -> Outcome:
    from nika.engine.loop import LoopRunner

    runner = LoopRunner(
        context, loop, scope, partial(_run_with_retries, context, run_child_workflow=run_child_workflow)
    )
    return runner.end(await _run_attached_to_caller(context, runner.scope, runner.run))


async def _run_attached_to_caller(context: UnitContext, scope: Scope, run_body: _Body) -> Outcome:
    with context.attach_to_caller():
        return await _run_with_error_handler(context, scope, run_body)


async def _run_with_error_handler(context: UnitContext, scope: Scope, run_body: _Body) -> Outcome:
    task = context.task.definition
    timeout_seconds = task.timeout or (DEFAULT_UNWIND_TIMEOUT_SECONDS if task.unwind_targets else None)
    try:
        if timeout_seconds is None:
            return await run_body()
        return await _run_with_timeout(context, run_body, timeout_seconds)
    except DirectiveIssued as issued:
        if issued.directive == "skip" or task.for_each:  # it applies to the whole task, so `on_error` does not
            return _override_task(context, issued)
        error = issued.error
        context.calls.override_call_result(error)
    except NikaError as raised:
        error = raised
    rule, error = task.on_error, _mask_error(context, error)
    if rule and not error.hard_stop and (rule.on_codes is None or error.code in rule.on_codes):
        try:
            return await _handle_error(context, scope, rule, error)
        except NikaError as handler_error:
            error = _mask_error(context, handler_error)
    return build_failure(error, context.calls.attempt, context.calls.rollback_results())


def _mask_error(context: UnitContext, error: NikaError) -> NikaError:
    """Return `error` without secrets, because expressions can read it."""
    secrets = context.run.secrets
    message, details = secrets.mask_secrets(error.message), secrets.mask_secrets(error.details)
    return NikaError(error.code, message, transient=error.transient, details=details)


def _override_task(context: UnitContext, issued: DirectiveIssued) -> Outcome:
    calls = context.calls
    calls.abort_pending_call(issued.error)
    outcome = (
        SKIPPED if issued.directive == "skip" else Outcome(TaskStatus.FAILURE, Cause.VERB_ERROR, error=issued.error)
    )
    return replace(
        outcome, attempt_count=calls.attempt, committed_count=calls.rollback_results(), is_task_override=True
    )


async def _run_with_timeout(context: UnitContext, run_body: _Body, timeout_seconds: float) -> Outcome:
    """One timeout covers all of the attempts and iterations. Only a supervisor can grant another."""
    assert context.deadline is not None
    while True:
        try:
            async with context.deadline.enforce(timeout_seconds):
                return await run_body()
        except TimeoutError:
            message = f"it did not finish within its `timeout:` of {timeout_seconds:g}s. Raise that if it needs longer."
            error = NikaError(TIMEOUT_CODE, message)
        context.calls.abort_pending_call(error)
        retry_directive = context.supervisor and await context.supervisor.on_attempt_failed(error)
        if not retry_directive:
            raise error
        _begin_next_attempt(context, retry_directive.error, 0, restart=False)


async def _run_with_retries(context: UnitContext, scope: Scope, run_child_workflow: ChildWorkflowRunner) -> Outcome:
    supervisor = context.supervisor
    while True:
        try:
            attempt = run_attempt(context, scope, run_child_workflow)
            return await (supervisor.watch_attempt(attempt) if supervisor else attempt)
        except DirectiveIssued as issued:
            if issued.directive != "retry":
                raise
            error, delay_seconds, restart = issued.error, 0.0, issued.restart
            context.calls.abort_pending_call(error)
        except NikaError as raised:
            retry_delay = await _decide_retry(context, raised)
            if retry_delay is None:
                raise
            error, delay_seconds, restart = raised, retry_delay, raised.code in _EXTRACT_ERROR_CODES
        _begin_next_attempt(context, error, delay_seconds, restart=restart)
        await context.sleep(delay_seconds, is_pausable=True)


async def _decide_retry(context: UnitContext, error: NikaError) -> float | None:
    """Return the delay in seconds before the next attempt, or None if neither `retry:` nor a supervisor grants one."""
    if error.hard_stop:
        context.run.control.abort_for_budget(error)
        return None
    backoff_seconds = _compute_backoff(context, error)
    retry_directive = None
    if context.supervisor and not context.calls.is_replaying:
        retry_directive = await context.supervisor.on_attempt_failed(error, will_retry=backoff_seconds is not None)
    if backoff_seconds is None and not retry_directive:
        return None
    delay_seconds: float = max(backoff_seconds or 0.0, error.details.get("retry_after_secs") or 0.0)
    if "retry_after_secs" in error.details and context.deadline and context.deadline.expires_within(delay_seconds):
        return None  # the provider's error says more than the timeout would
    return delay_seconds


def _compute_backoff(context: UnitContext, error: NikaError) -> float | None:
    """Return the delay in seconds that `retry:` sets after `error`, or None if it allows no further attempt."""
    retry, attempt = context.task.definition.retry, context.calls.attempt - context.free_attempt_count
    if retry is None or not context.is_retryable(error):
        return None
    factors = {"fixed": 1, "linear": attempt, "exponential": 1 << min(attempt - 1, _MAX_BACKOFF_DOUBLINGS)}
    seconds = min(retry.backoff_ms * factors[retry.backoff_strategy], retry.backoff_max_ms) / 1000
    return seconds * (0.5 + context.get_random_bits() / 2**65) if retry.jitter else seconds


def _begin_next_attempt(context: UnitContext, error: NikaError, delay_seconds: float, *, restart: bool) -> None:
    calls = context.calls
    event = TaskRetrying(
        context.unit,
        attempt=calls.attempt,
        error=error.to_record(),
        delay_ms=round(delay_seconds * 1000),
        is_workflow_call=isinstance(context.task.definition.verb, InvokeWorkflow),
        committed_count=calls.rollback_results(restart=restart),
    )
    context.run.journal.append(event)
    calls.attempt += 1


async def _handle_error(context: UnitContext, scope: Scope, rule: OnError, error: NikaError) -> Outcome:
    """Apply `on_error`. Raises `error` itself if `recover` reads a value that another task did not produce."""
    calls, task = context.calls, context.task.definition
    if rule.action == "skip":
        return Outcome(TaskStatus.SKIPPED, Cause.ERROR_SKIP, None, error, calls.attempt)
    for name in rule.referenced_tasks:
        with context.suspend_timeout():
            if not await context.task.workflow.results.wait_for_task(name, task.name):
                raise error
    if _reads_missing_output(context, rule):
        raise error
    from nika.language.recovery import RECOVERY_MISMATCH_CODE, find_recovery_mismatch

    value = render_value(rule.recover, {**scope, "error": build_error_value(error)})
    if mismatch := find_recovery_mismatch(task, value, _render_classify_options(task, scope)):
        message = f"the `recover` value does not fit the task's type: {mismatch}. The task had failed with {error}"
        raise NikaError(RECOVERY_MISMATCH_CODE, message)
    extracts = await evaluate_extracts(context, value) if task.extract else None
    if not calls.is_replaying:
        context.run.journal.append(TaskRecovered(context.unit, error=error.to_record()))
    return Outcome(TaskStatus.SUCCESS, Cause.RECOVERED, value, error, calls.attempt, extracts)


def _render_classify_options(task: Task, scope: Scope) -> Any:
    """Return the task's `classify.options`, or None if it has none or rendering them is what failed."""
    if isinstance(task.verb, Infer) and task.verb.classify:
        with suppress(NikaError):
            return render_value(task.verb.classify.options, scope)
    return None


def _reads_missing_output(context: UnitContext, rule: OnError) -> bool:
    """Return whether `recover` reads the output or an extract of a task that did not succeed."""
    workflow = context.task.workflow
    for reference in iter_references(rule.recover):
        if reference.root == "tasks" and len(reference.path) > 1:
            name, field = map(str, reference.path[:2])
            is_output = field in ("output", ITEM_ROWS_FIELD) or field in workflow.definition.tasks[name].extract
            if is_output and workflow.results.get_status(name) is not TaskStatus.SUCCESS:
                return True
    return False
