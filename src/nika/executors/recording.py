"""Records the files that an effect writes. Only a run with an `fs.write` permit imports this."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from nika.catalog.tools import TOOLS
from nika.engine.effects import Effect, EffectResult, ProcessEffect, TimeoutSuspender, ToolEffect
from nika.errors import NikaError
from nika.project.settings import Project
from nika.tools.change_recorder import SnapshotIncompleteError
from nika.tools.context import ToolContext


async def execute_recorded(
    effect: Effect,
    context: ToolContext,
    suspend_timeout: TimeoutSuspender | None,
    execute: Callable[[], Awaitable[EffectResult]],
) -> EffectResult:
    """Return the result of `execute`, and record what `effect` wrote under its `fs.write` permits."""
    try:
        async with _select_recording(effect, context, suspend_timeout):
            return await execute()
    except SnapshotIncompleteError as warning:
        return EffectResult(snapshot_warning=str(warning))
    except NikaError as error:
        return EffectResult(error=error.to_record())


def _select_recording(
    effect: Effect, context: ToolContext, suspend_timeout: TimeoutSuspender | None
) -> AbstractAsyncContextManager[None]:
    if isinstance(effect, ToolEffect) and effect.tool in TOOLS:
        paths = _resolve_write_targets(effect, context)
        if paths and (recorder := context.get_change_recorder()):
            return recorder.record_paths(paths)
    elif _runs_local_code(effect, context.project) and (recorder := context.get_change_recorder()):
        return recorder.record_process(context.effect.permits.write, context.write_logs, suspend_timeout or nullcontext)
    return nullcontext()


def _resolve_write_targets(effect: ToolEffect, context: ToolContext) -> list[str]:
    accesses = TOOLS[effect.tool].get_required_access(effect.args)
    try:
        return [
            context.file_guard.require_writable(entry.target)
            for entry in accesses
            if entry.access == "write" and entry.target
        ]
    except NikaError:  # the tool refuses the call too, in its own words
        return []


def _runs_local_code(effect: Effect, project: Project) -> bool:
    """Return whether `effect` is a process, a Python function or a tool of a local MCP server."""
    if not isinstance(effect, ToolEffect):
        return isinstance(effect, ProcessEffect)
    server = project.mcp_servers.get(effect.tool.removeprefix("mcp:").partition("/")[0])
    return not (server and isinstance(server.entry, dict) and "url" in server.entry)
