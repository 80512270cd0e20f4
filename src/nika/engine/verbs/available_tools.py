"""The tools that a model can call: those that the task lists and the permits allow."""

import msgspec

from nika.catalog.tools import TOOLS
from nika.catalog.tools.declaration import UNKNOWN_VALUE, Tool
from nika.engine.calls.tool import is_tool_permitted, list_tools
from nika.engine.context import UnitContext
from nika.engine.effects import ServerFilter
from nika.errors import NikaError
from nika.language.permits import matches_tool
from nika.models.messages import ToolDefinition
from nika.project.mcp_servers import can_match_server
from nika.security.filters import check_prompt

_MAX_LISTED_GRANTS = 12


async def list_available_tools(
    context: UnitContext, patterns: tuple[str, ...], *, is_agent: bool = False
) -> tuple[ToolDefinition, ...]:
    """Return the permitted tools that match `patterns`, in the patterns' order. `is_agent` includes `nika:done`."""
    tools = [
        _define_builtin_tool(context, tool)
        for tool in TOOLS.values()
        if tool.kind != "media" and (is_agent or tool.kind != "loop") and matches_tool(patterns, tool.name)
        if not tool.needs_exact_name or tool.name in patterns
    ]
    if mcp_patterns := [pattern for pattern in patterns if not pattern.startswith(("nika:", "!"))]:
        listed = await list_tools(context, patterns, _build_server_filter(context, mcp_patterns))
        tools += msgspec.convert(listed, list[ToolDefinition])
        context.calls.commit_results()

    def find_pattern_index(tool: ToolDefinition) -> int:
        return next(index for index, pattern in enumerate(patterns) if matches_tool((pattern,), tool.name))

    return tuple(sorted((tool for tool in tools if is_tool_permitted(context, tool.name)), key=find_pattern_index))


def _define_builtin_tool(context: UnitContext, tool: Tool) -> ToolDefinition:
    properties = {
        name: schema for name, schema in tool.parameters["properties"].items() if name not in tool.task_only_arguments
    }
    description = tool.description + _describe_grants(context, tool)
    return ToolDefinition(tool.name, description, {**tool.parameters, "properties": properties})


def _describe_grants(context: UnitContext, tool: Tool) -> str:
    """Return the sentences that list the paths and hosts that `tool` may access, since any other one ends an agent."""
    policy = context.task.policy
    grants_by_access = {
        "read": ("read only these paths", policy.permits.read),
        "write": ("write only these paths", policy.permits.write),
        "net": ("reach only these hosts", () if "*" in policy.permits.hosts else policy.permits.hosts),
    }
    requirements = tool.get_required_access(dict.fromkeys(tool.parameters["properties"], UNKNOWN_VALUE))
    accesses = {requirement.access for requirement in requirements}
    text = "".join(
        f" It may {action}: {', '.join(f'`{grant}`' for grant in grants)}."
        for access, (action, grants) in grants_by_access.items()
        if access in accesses and 0 < len(grants) <= _MAX_LISTED_GRANTS
    )
    try:
        check_prompt(policy.deny_prompt, text)
    except NikaError:  # the author did not write this text, so it must not fail the task
        return ""
    return text


def _build_server_filter(context: UnitContext, mcp_patterns: list[str]) -> ServerFilter:
    """Return the filter that keeps a server from starting unless the permits could allow one of its tools.

    The filter is part of the call's hash, so it holds as little as possible: an unrelated edit of the permits must not
    restart an agent.
    """
    permitted = [
        tuple(pattern for pattern in permits.tools if not pattern.removeprefix("!").startswith("nika:"))
        for permits in context.task.policy.tool_permits
    ]
    servers = sorted({pattern.rpartition(":")[2].partition("/")[0] for pattern in mcp_patterns})
    if any("*" in server for server in servers):  # only the executor knows which servers these are
        return tuple(permitted)
    allowed = [server for server in servers if all(can_match_server(globs, server) for globs in permitted)]
    return () if allowed == servers else (tuple(f"mcp:{server}/*" for server in allowed),)
