"""Validates the entry of a declared MCP server, and expands its variables."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import msgspec

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError, UsageError
from nika.project.mcp_servers import SERVER_FILES, ServerDeclaration
from nika.security.connection_credentials import read_credential

if TYPE_CHECKING:
    from nika.project.settings import Project

MAX_REPLY_BYTES = 64 << 20

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True):
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = "."
    url: str = ""
    headers: dict[str, str] = {}
    connection: str = ""  # the project's connection whose credential each request carries
    disabled: bool = False

    @property
    def supports_sign_in(self) -> bool:
        """Whether it is a remote server whose entry brings no credential in place of OAuth."""
        return bool(self.url) and not self.connection and "authorization" not in map(str.lower, self.headers)


def list_server_names(project: Project) -> list[str]:
    return sorted(_get_declarations(project))


def load_server(name: str, project: Project, register_secret: Callable[[str], None]) -> ServerConfig:
    """Return the entry of server `name` with its variables expanded. `register_secret` receives each value used."""
    declarations = _get_declarations(project)
    if name not in declarations:
        locations = " or ".join(f"under `{key}` in {path}" for path, key in SERVER_FILES)
        raise NikaError(
            "NIKA-MCP-001",
            f"no MCP server is named `{name}`.{format_suggestion(name, declarations)} Declare it {locations}.",
        )
    project.require_trust(spawns_processes=False, servers=[name])
    path, entry = declarations[name].file, declarations[name].entry

    def build_error(problem: str) -> NikaError:
        return NikaError("NIKA-MCP-001", f"the MCP server `{name}` in {path} {problem}.")

    def resolve_variable(match: re.Match[str]) -> str:
        variable, default = match[1], match[2]
        if value := os.environ.get(variable):
            register_secret(value)
            return value
        if default is None:
            raise build_error(f"needs the environment variable {variable}, which is not set or is empty")
        return str(default)

    def expand(text: str) -> str:
        return _VARIABLE.sub(resolve_variable, text)

    try:
        server = msgspec.convert(entry, ServerConfig)
    except msgspec.ValidationError as error:
        raise build_error(f"is not valid: {error}") from None
    if server.disabled:
        raise build_error("is marked `disabled`")
    if bool(server.command) == bool(server.url):
        raise build_error("must have either `command` or `url`")
    expanded = ServerConfig(
        type=server.type,
        command=expand(server.command),
        args=tuple(map(expand, server.args)),
        env={key: expand(value) for key, value in server.env.items()},
        # Not the working directory: `npx` and `python -m` would run code from a checkout that is not trusted.
        cwd=os.path.join(project.config, expand(server.cwd)),
        url=expand(server.url),
        headers={key: expand(value) for key, value in server.headers.items()},
        connection=server.connection,
    )
    if server.url and not re.match(r"(?i)https?://[^/]", expanded.url):
        raise build_error("needs a `url` that starts with http:// or https://")
    for key, value in expanded.headers.items():
        if not (value.isascii() and value.isprintable()):
            raise build_error(f"has a line break or a character outside ASCII in its header `{key}`")
    if not server.connection:
        return expanded
    connection = project.connections.get(server.connection)
    if connection is None or connection.mcp is None:
        raise build_error(f"names the connection `{server.connection}`, and nika.yaml has none with an `mcp` key")
    if not connection.shares_origin(expanded.url):
        raise build_error(f"needs a `url` with the origin of its connection, {connection.base_url}")
    register_secret(credential := read_credential(server.connection, project))
    headers = {key.lower(): value for key, value in expanded.headers.items()}
    return msgspec.structs.replace(expanded, headers=headers | connection.build_headers(connection.mcp, credential))


def _get_declarations(project: Project) -> dict[str, ServerDeclaration]:
    if project.mcp_error:
        raise UsageError("NIKA-USAGE-006", project.mcp_error)
    return project.mcp_servers
