"""List and call the tools of a project's MCP servers."""

import os
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nika.language.globs import is_within
from nika.tools.mcp.config import ServerConfig, load_server

if TYPE_CHECKING:
    from nika.models.messages import ToolDefinition
    from nika.tools.context import ToolContext
    from nika.tools.mcp.session import Session


async def list_tools(server: str, context: ToolContext) -> list[ToolDefinition]:
    """Return the tool definitions of `server`, connecting to it on first use."""
    return await _get_session(server, context).list_tools(has_task_timeout=context.effect.has_task_timeout)


async def call_tool(name: str, args: dict[str, Any], context: ToolContext) -> Any:
    """Call the tool `name`, which has the form `mcp:SERVER/TOOL`, and return its output."""
    server = name.removeprefix("mcp:").partition("/")[0]
    return await _get_session(server, context).call_tool(name, args, has_task_timeout=context.effect.has_task_timeout)


def _load_server(name: str, context: ToolContext) -> ServerConfig:
    """In an evaluation, a server that would start inside the project starts in the case's copy of it."""
    server, root = load_server(name, context.project, context.register_secret), context.project.root
    if not is_within(cwd := os.path.normpath(server.cwd), root):
        return server
    return replace(server, cwd=context.file_guard.root + cwd.removeprefix(root))


def _get_session(name: str, context: ToolContext) -> Session:
    server = context.resources.get_or_create(("mcp entry", name), lambda: _load_server(name, context))
    from nika.tools.mcp.session import Session

    # A task that narrows `permits.env` must not use a process that received more variables.
    variable_names = frozenset(context.effect.permits.env if server.command else ())
    return context.resources.get_or_create(
        ("mcp session", name, variable_names),
        lambda: Session(name, server, context.effect.permits, context.register_secret),
    )
