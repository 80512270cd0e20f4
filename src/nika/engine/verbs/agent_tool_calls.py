"""Runs the tool calls of an agent, and turns each result or error into the message that the model reads."""

from collections.abc import Collection
from typing import Any

from nika.engine.calls.admission import record_denial
from nika.engine.calls.process import run_process
from nika.engine.calls.tool import call_tool, is_tool_permitted
from nika.engine.context import UnitContext
from nika.engine.effects import ProcessEffect
from nika.engine.outcome import TIMEOUT_CODE
from nika.engine.verbs.agent_tools import COMMAND_PREFIX
from nika.errors import NikaError
from nika.language.model import Agent
from nika.language.permits import matches_tool
from nika.language.templates import format_as_text
from nika.models.messages import Message, ToolCall
from nika.tools.mcp.result_images import split_images

_FATAL_CATEGORIES = ("security_error", "budget_error", "cancelled", "internal_error")


def require_granted_tool(context: UnitContext, verb: Agent, name: str, tool_names: Collection[str]) -> None:
    """Record a denial and raise NikaError, unless `name` is one of the agent's `tool_names`."""
    if name in tool_names:
        return
    if matches_tool(verb.tools, name) and not is_tool_permitted(context, name):
        code, reason = "NIKA-SEC-004", f"the agent called `{name}`, which is outside `permits.tools`."
    else:
        granted = ", ".join(sorted(tool_names)) or "none"
        code, reason = "NIKA-SEC-002", f"the agent called `{name[:80]}`, which is not among its `tools` ({granted})."
    raise record_denial(context, "tools", name[:80], reason, code)


def build_failure_message(call: ToolCall, text: str) -> Message:
    """Return the message that tells the model why `call` failed."""
    return Message("tool", text, call_id=call.id, tool=call.name, failed=True)


async def run_tool_call(context: UnitContext, verb: Agent, call: ToolCall) -> Message:
    """Run `call`, commit its result, notify the supervisor, and return the message for the model.

    Raises:
        NikaError: The error ends the agent: a denial, an exhausted budget, a timeout or a cancellation.
    """
    calls = context.calls
    first_step, has_later_records = calls.step, calls.has_next_record
    tool_error = None
    try:
        message = _build_result_message(call, await _execute_call(context, verb, call))
    except NikaError as error:
        if error.category == "budget_error":  # a resume with a larger budget continues with this call
            calls.commit_results()
        if error.category in _FATAL_CATEGORIES or error.code == TIMEOUT_CODE:
            raise
        message, tool_error = build_failure_message(call, f"Error {error}"), error
    calls.commit_results()
    # A call with invalid arguments has no record of its own. It happened before if any record follows it.
    is_replayed = has_later_records if calls.step == first_step else calls.is_replaying
    if context.supervisor and not is_replayed:
        await context.supervisor.on_tool_called(call.name, call.args or {}, tool_error)
    return message


async def _execute_call(context: UnitContext, verb: Agent, call: ToolCall) -> Any:
    if not call.name.startswith(COMMAND_PREFIX):
        return await call_tool(context, call.name, call.args or {})
    argv = verb.commands[call.name.removeprefix(COMMAND_PREFIX)]
    return await run_process(context, ProcessEffect(argv=argv, capture="structured"), argv[0], is_tool_call=True)


def _build_result_message(call: ToolCall, value: Any) -> Message:
    value, images = split_images(value)
    return Message("tool", format_as_text(value), images, call_id=call.id, tool=call.name)
