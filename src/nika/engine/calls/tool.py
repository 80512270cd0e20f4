"""Calls and lists tools: the built-in ones, those of MCP servers, and Python functions."""

from contextlib import nullcontext
from typing import Any

from nika.catalog.formatting import format_suggestion
from nika.catalog.tools import TOOLS
from nika.catalog.tools.arguments import validate_arguments
from nika.catalog.tools.declaration import INVALID_ARGUMENT_CODE, Tool
from nika.engine.calls.admission import check_effect_allowed, record_denial
from nika.engine.calls.external_effect import (
    MAX_RECORDED_INPUT_BYTES,
    TOOL_CALL_SPEND,
    ExternalCall,
    charge_tool_call,
    deliver_result,
    execute_external_call,
)
from nika.engine.context import UnitContext
from nika.engine.effects import EffectResult, ListToolsEffect, ServerFilter, ToolEffect, unwrap_result
from nika.errors import NikaError
from nika.language.values import to_sorted_json
from nika.trace.events import EffectStarted, ToolInvoked, ToolsListed


def is_tool_permitted(context: UnitContext, name: str) -> bool:
    """Return whether the unit may call the tool `name`. A built-in that only computes needs no permit."""
    if name in TOOLS and not TOOLS[name].needs_permit:
        return True
    return all(permits.allows_tool(name) for permits in context.task.policy.tool_permits)


async def call_tool(context: UnitContext, name: str, args: dict[str, Any]) -> Any:
    """Return the result of the tool `name`, from the trace if the same call is recorded there.

    Raises:
        NikaError: The tool is unknown, the permits or a budget refuse it, `args` are invalid, or it fails.
    """
    builtin = TOOLS.get(name)
    _authorize(context, name, builtin, args)
    if name == "nika:prompt":
        from nika.engine.calls.question import ask_question

        return await ask_question(context, args)
    if builtin and builtin.kind == "run" and builtin.implementation:
        from nika.engine.calls.decision import run_decision_step

        return await run_decision_step(context, builtin, args)

    calls, effect = context.calls, ToolEffect(name, args)
    is_repeatable = builtin.is_repeatable(args) if builtin else context.run.executor.is_idempotent(name)
    calls.last_call_non_idempotent = not is_repeatable
    request = context.run.secrets.serialize_for_hash((name, args))
    call_hash = calls.compute_hash(request)
    if record := calls.find_recorded_result(call_hash):
        return deliver_result(context, effect, record)

    if context.run.secrets.may_occur_in(request):  # a hash input is only partly redacted
        args_json = to_sorted_json(context.run.secrets.tokenize_secrets(args))
    else:
        args_json = request[len(f'["{name}",') : -1]  # spares serializing `args` again
    input_text = args_json[:MAX_RECORDED_INPUT_BYTES].decode(errors="ignore")
    if builtin and not builtin.needs_permit:
        ended = ToolInvoked(context.unit, tool=name, call_hash=call_hash, spend=TOOL_CALL_SPEND, input_text=input_text)
        return await _call_internal_tool(context, builtin, effect, ended)

    required_access = builtin.get_required_access(args) if builtin else ()
    started = EffectStarted(
        context.unit,
        step=calls.step,
        tool=name,
        input_text=input_text,
        spend=TOOL_CALL_SPEND,
        description=f"the call of `{name}`",
        is_unsafe=not (is_repeatable or context.task.is_idempotent),
        write_paths=[access.target for access in required_access if access.access == "write" and access.target] or None,
    )
    ended = ToolInvoked(context.unit, tool=name, call_hash=call_hash, spend=TOOL_CALL_SPEND)
    call = ExternalCall(effect=effect, plane="tools", subject=name, started=started, ended=ended)
    return await execute_external_call(context, call)


async def list_tools(context: UnitContext, patterns: tuple[str, ...], server_filter: ServerFilter = ()) -> Any:
    """Return the definitions of the MCP tools and Python functions that match `patterns`, as JSON values."""
    calls, secrets = context.calls, context.run.secrets
    call_hash = unfiltered_hash = calls.compute_hash(secrets.serialize_for_hash(("tools", patterns)))
    if server_filter:
        call_hash = calls.compute_hash(secrets.serialize_for_hash(("tools", patterns, server_filter)))
    if record := calls.find_recorded_result(call_hash, unfiltered_hash):  # a list that no filter narrowed is valid too
        return unwrap_result(record)
    check_effect_allowed(context)
    result = await context.execute_effect(ListToolsEffect(patterns, server_filter), call_hash)
    calls.record_result(ToolsListed(context.unit, call_hash=call_hash), result)
    return unwrap_result(result)


def _authorize(context: UnitContext, name: str, builtin: Tool | None, args: dict[str, Any]) -> None:
    if not is_tool_permitted(context, name):
        reason = f"`{name}` is outside `permits.tools`. Add it there if the task should call it."
        raise record_denial(context, "tools", name, reason)
    if builtin is None and not name.startswith("mcp:"):
        raise NikaError("NIKA-INVOKE-001", f"there is no tool `{name}`.{format_suggestion(name, TOOLS)}")
    if builtin and (errors := validate_arguments(builtin, args)):
        code = errors[0].code.replace(INVALID_ARGUMENT_CODE, builtin.runtime_argument_code)
        raise NikaError(code, " ".join(error.message for error in errors))


async def _call_internal_tool(context: UnitContext, tool: Tool, effect: ToolEffect, ended: ToolInvoked) -> Any:
    """Call a tool that needs no permit and is safe to repeat, so that only its result needs an event."""
    check_effect_allowed(context)
    charge_tool_call(context)
    context.calls.pending_call = ended
    if tool.uses_change_log and not tool.read_only:
        reviews = context.run.reviews
        with reviews.record_writes(context, effect) if reviews else nullcontext():
            result = await context.execute_effect(effect, ended.call_hash)
        context.run.write_count += 1
    elif tool.implementation:
        result = await context.execute_effect(effect, ended.call_hash)
    else:
        from nika.engine.calls.engine_tools import ENGINE_TOOLS

        try:
            result = EffectResult(await ENGINE_TOOLS[tool.name](context, effect.args))
        except NikaError as error:
            result = EffectResult(error=error.to_record())
    context.calls.record_result(ended, result)
    return unwrap_result(result)
