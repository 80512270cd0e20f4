"""Which of the project's privileged settings a workflow can use."""

from msgspec import Struct

from nika.language.permits import Permits
from nika.project.settings import Project


class ProjectUsage(Struct, frozen=True, kw_only=True):
    """What a run of one workflow takes from the project's settings."""

    mcp_servers: dict[str, str] = {}  # the command line or URL of each server that the permits admit, by name
    connections: dict[str, str] = {}  # where the credential of each connection in use is stored and sent, by name
    sandbox_off: bool = False  # the workflow starts processes, and they run unconfined
    needs_trust: bool = False  # a run is refused until `nika trust`


def build_project_usage(
    project: Project, permits: Permits, connection_names: list[str], *, spawns_processes: bool
) -> ProjectUsage:
    """Return the settings of `project` that apply to a workflow with these `permits` and connections."""
    servers = project.find_permitted_servers(permits.tools)
    sandbox_off = spawns_processes and not project.sandbox
    return ProjectUsage(
        mcp_servers={name: server.format_target() for name, server in servers.items()},
        connections={name: project.connections[name].format_route() for name in connection_names},
        sandbox_off=sandbox_off,
        needs_trust=not project.trusted and (sandbox_off or bool(servers)),
    )
