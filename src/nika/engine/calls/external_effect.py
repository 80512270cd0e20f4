"""Executes a process or a tool that reaches outside the engine, and records it so that a crash loses nothing.

Invariant: an effect that is unsafe to repeat is on disk as `EffectStarted` before it begins. If no result follows, the
effect is indeterminate, and its unit makes no new call until a person decides.
"""

from contextlib import nullcontext
from typing import Any

from msgspec import Struct

from nika.engine.budget import charge_call
from nika.engine.calls.admission import check_effect_allowed, has_confirmation, record_denial, record_permit
from nika.engine.context import UnitContext
from nika.engine.control import RunAborted, TaskSuspended
from nika.engine.effects import EffectResult, ProcessEffect, ToolEffect, unwrap_result
from nika.language.model import Agent
from nika.trace import events
from nika.trace.checkpoint import CallRecord
from nika.trace.spend import Spend
from nika.trace.status import Cause, WaitReason

MAX_RECORDED_INPUT_BYTES = 4096
TOOL_CALL_SPEND = Spend(tool_calls=1)
_CONFIRMED_TOOL_RESULT = "This call was interrupted and its output was lost. A person confirmed that it took effect."


class ExternalCall(Struct, frozen=True, kw_only=True):
    """A call that the permits admit and that has no recorded result.

    Attributes:
        plane: The section of the permits that admits it, `tools` or `exec`.
        subject: The tool or program that it admits.
        started: The event to write before the effect begins.
        ended: The event to write after it, still without its result.
    """

    effect: ToolEffect | ProcessEffect
    plane: str
    subject: str
    started: events.EffectStarted
    ended: events.ToolInvoked | events.ProcessEnded


async def execute_external_call(context: UnitContext, call: ExternalCall) -> Any:
    """Execute `call`, record its result, and return its value.

    Raises:
        NikaError: A budget refuses the call, or the effect fails.
        TaskSuspended: The run is pausing, or the call needs a new approval or a decision on an interrupted effect.
        RunAborted: The run is aborting.
    """
    if context.task.is_replay_only:
        raise RunAborted(Cause.OPERATOR)
    if context.calls.last_call_non_idempotent and has_confirmation(context):
        return deliver_result(context, call.effect, _record_confirmation(context, call))
    _require_unused_approvals(context)
    if reviews := context.run.reviews:
        await reviews.prepare_effect(context, call.effect)
    with context.suspend_timeout():
        await context.run.effect_slots.acquire()
    try:
        result = await _execute_durably(context, call)
    finally:
        context.run.effect_slots.release()
        if isinstance(call.effect, ProcessEffect) or call.started.write_paths or call.subject.startswith("mcp:"):
            context.run.write_count += 1
    if result.error and result.error["category"] == "security_error":
        record_denial(context, call.plane, call.subject, result.error["message"])
    context.calls.record_result(call.ended, result)
    return deliver_result(context, call.effect, result)


def deliver_result(context: UnitContext, effect: ToolEffect | ProcessEffect, result: EffectResult | CallRecord) -> Any:
    """Note the files that `effect` could read, then return the value of `result` or raise its error."""
    if reviews := context.run.reviews:
        reviews.note_reads(context, effect, result.read_fingerprints)
    return unwrap_result(result)


def charge_tool_call(context: UnitContext) -> None:
    """Charge one tool call to the unit's budgets, or raise NikaError if one has none left."""
    if accounts := context.task.policy.accounts:
        charge_call(accounts, "tool_calls")


async def _execute_durably(context: UnitContext, call: ExternalCall) -> EffectResult:
    run, started = context.run, call.started
    check_effect_allowed(context)
    if started.spend:
        charge_tool_call(context)
    record_permit(context, call.plane, call.subject)
    if isinstance(call.effect, ProcessEffect) and (variables := context.task.policy.permits.env):
        record_permit(context, "env", ", ".join(variables))
    run.journal.append(started)
    context.calls.pending_call = call.ended
    unsafe_description = None
    if started.is_unsafe:
        unsafe_description = run.journal.state.find_indeterminate_effect(context.unit.key)  # with secrets redacted
        await run.journal.sync()
    if run.journal.write_error:
        run.control.raise_if_stopping(is_unwinding=False)
    on_progress = (lambda _: context.record_activity()) if context.activity else None
    with run.reviews.record_writes(context, call.effect) if run.reviews else nullcontext():
        while True:
            result = await context.execute_effect(call.effect, call.ended.call_hash, on_progress, unsafe_description)
            if not result.snapshot_warning:
                return result
            context.warn_once(("snapshot", result.snapshot_warning), result.snapshot_warning)


def _require_unused_approvals(context: UnitContext) -> None:
    """Reopen each approval under which this task or a caller has already completed, and suspend the unit."""
    run = context.run
    for ancestor in context.iter_ancestors():
        if used_approvals := ancestor.task.used_approvals:
            for opened in (run.approvals[key] for key in used_approvals):
                if str(opened.unit) not in run.journal.state.questions:
                    run.journal.append(opened)
            message = "it has run once on this approval, and would now run again, so it needs a new one."
            raise TaskSuspended(WaitReason.APPROVAL, message)


def _record_confirmation(context: UnitContext, call: ExternalCall) -> EffectResult:
    """Record the interrupted effect as done. Its output is lost, so the value is null, or a note for an agent."""
    result = EffectResult(_CONFIRMED_TOOL_RESULT if isinstance(context.task.definition.verb, Agent) else None)
    confirmed_by = context.run.spec.user_name
    record_permit(context, call.plane, call.subject)
    context.calls.record_result(
        events.EffectConfirmed(context.unit, call_hash=call.ended.call_hash, confirmed_by=confirmed_by), result
    )
    return result
