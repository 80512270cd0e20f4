"""Runs a process, for an `exec` task or an agent's command."""

from typing import Any

from nika.engine.calls.admission import record_denial
from nika.engine.calls.external_effect import (
    MAX_RECORDED_INPUT_BYTES,
    TOOL_CALL_SPEND,
    ExternalCall,
    deliver_result,
    execute_external_call,
)
from nika.engine.context import UnitContext
from nika.engine.effects import ProcessEffect
from nika.language.values import to_sorted_json
from nika.trace.events import EffectStarted, ProcessEnded


async def run_process(
    context: UnitContext, effect: ProcessEffect, program: str | None, *, is_tool_call: bool = False
) -> Any:
    """Return the output of the process, from the trace if the same call is recorded there.

    Args:
        context: The unit that runs it.
        effect: The command, its input, and how to capture its output.
        program: The name that `permits.exec` must admit, or None for a shell script.
        is_tool_call: Whether it counts against the `tool_calls` budgets, as an agent's command does.

    Raises:
        NikaError: The permits or a budget refuse the process, or it fails.
    """
    _authorize(context, program)
    calls, secrets = context.calls, context.run.secrets
    request = (effect.argv, effect.cwd, effect.env, effect.stdin, effect.capture, effect.decode)
    hash_input = request if effect.ok_exit is None else (*request, sorted(effect.ok_exit))
    call_hash = calls.compute_hash(secrets.serialize_for_hash(hash_input))
    calls.last_call_non_idempotent = True
    if record := calls.find_recorded_result(call_hash):
        return deliver_result(context, effect, record)
    command_text = to_sorted_json(secrets.mask_secrets(effect.argv))[:MAX_RECORDED_INPUT_BYTES].decode(errors="ignore")
    spend = TOOL_CALL_SPEND if is_tool_call else None
    started = EffectStarted(
        context.unit,
        step=calls.step,
        input_text=command_text,
        spend=spend,
        description=f"the command {command_text[:200]}",
        is_unsafe=not context.task.is_idempotent,
        writes_any_permitted_path=True,
    )
    ended = ProcessEnded(context.unit, call_hash=call_hash, spend=spend)
    call = ExternalCall(effect=effect, plane="exec", subject=program or "shell", started=started, ended=ended)
    return await execute_external_call(context, call)


def _authorize(context: UnitContext, program: str | None) -> None:
    permits = context.task.policy.permits
    if program is None and not permits.allows_shell():
        reason = "a line of shell needs `permits.exec: true`. Or write it as a `command` list."
        raise record_denial(context, "exec", "shell", reason)
    if program is not None and not permits.allows_program(program):
        reason = f"`{program}` is outside `permits.exec`. Add it there if it should run."
        raise record_denial(context, "exec", program, reason)
