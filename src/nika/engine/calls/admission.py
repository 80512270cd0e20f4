"""The checks that precede every new call: the permits, the run's state, and unresolved earlier effects."""

from nika.engine.context import UnitContext
from nika.engine.control import RunAborted, TaskSuspended
from nika.errors import NikaError
from nika.trace.events import PermitChecked
from nika.trace.status import Cause, Decision, WaitReason


def record_permit(context: UnitContext, plane: str, subject: str) -> None:
    """Record that the section `plane` of the permits admits `subject`."""
    reason = f"permits.{plane} admits it"
    context.run.journal.append(
        PermitChecked(context.unit, plane=plane, subject=subject, decision=Decision.ALLOW, reason=reason)
    )


def record_denial(context: UnitContext, plane: str, subject: str, reason: str, code: str = "NIKA-SEC-004") -> NikaError:
    """Record that `plane` denies `subject`, and return the error to raise."""
    context.run.journal.append(
        PermitChecked(context.unit, plane=plane, subject=subject, decision=Decision.DENY, reason=reason)
    )
    return NikaError(code, reason)


def check_effect_allowed(context: UnitContext) -> None:
    """Return only if the unit may begin a new call.

    Raises:
        RunAborted: The run is aborting, or the unit may only replay.
        TaskSuspended: The run is pausing, or a person must first decide on an interrupted effect of this unit.
    """
    run, task = context.run, context.task
    if task.is_replay_only:
        raise RunAborted(Cause.OPERATOR)
    run.control.raise_if_stopping(is_unwinding=task.is_unwinding)
    description = run.journal.state.find_indeterminate_effect(context.unit.key)
    if description and not (run.spec.retry_interrupted or task.is_idempotent or has_confirmation(context)):
        message = f"NIKA-FENCE-006: {description} was interrupted, and may or may not have happened."
        raise TaskSuspended(WaitReason.INDETERMINATE_EFFECT, message)


def has_confirmation(context: UnitContext) -> bool:
    """Return whether a person has confirmed that the unit's interrupted effect happened."""
    checkpoint, unit = context.run.checkpoint, context.unit
    return unit.key in checkpoint.indeterminate_effects and (
        unit.key in checkpoint.confirmations or unit.address in checkpoint.confirmations
    )
