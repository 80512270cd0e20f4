"""The MCP servers that a project declares, as they are written.

An entry is validated only when its server is used: these files are shared with other programs, and an entry that a
workflow never calls must not stop it.
"""

import os
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from nika.errors import UsageError
from nika.language.globs import covers_tool

# Each file, and the key that holds its servers. Where both declare a name, the first takes precedence.
SERVER_FILES = ((".nika/mcp_servers.json", "servers"), (".mcp.json", "mcpServers"))


class ServerDeclaration(Struct, frozen=True):
    """One server's entry, with its `${VARIABLE}` references unexpanded."""

    file: str
    entry: Any

    @property
    def connection(self) -> str | None:
        """The name of the project's connection that authenticates the server, if there is one."""
        name = self.entry.get("connection") if isinstance(self.entry, dict) else None
        return name if isinstance(name, str) else None

    def format_target(self) -> str:
        """Return the command line that starts the server, or its URL without credentials and query."""
        entry = self.entry if isinstance(self.entry, dict) else {}
        if command := entry.get("command"):
            import shlex

            arguments = entry.get("args")
            return shlex.join(map(str, [command, *(arguments if isinstance(arguments, list) else ())]))
        scheme, separator, rest = str(entry.get("url", "")).partition("?")[0].partition("://")
        authority, slash, path = rest.partition("/")
        return f"{scheme}{separator}{authority.rpartition('@')[2]}{slash}{path}" or "no command or URL"


def read_server_declarations(directory: str) -> dict[str, ServerDeclaration]:
    """Return the servers declared in `directory`, by name.

    Raises:
        UsageError: A file exists, but cannot be read or has the wrong structure.
    """
    declarations: dict[str, ServerDeclaration] = {}
    for file_name, key in reversed(SERVER_FILES):
        try:
            with open(os.path.join(directory, file_name), encoding="utf-8-sig") as file:
                text = file.read()
        except FileNotFoundError, NotADirectoryError:
            continue
        except (OSError, UnicodeError) as error:
            raise UsageError("NIKA-USAGE-006", f"{file_name} cannot be read as UTF-8 text: {error}") from None
        for name, entry in _parse_entries(text, file_name, key).items():
            declarations[name] = ServerDeclaration(file_name, entry)
    return declarations


def _parse_entries(text: str, file_name: str, key: str) -> dict[str, Any]:
    from nika.language.json_data import parse_json

    try:
        document = parse_json(text)
    except ValueError as error:
        raise UsageError("NIKA-USAGE-006", f"{file_name} is not valid JSON: {error}") from None
    entries = document.get(key, None if document else {}) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise UsageError("NIKA-USAGE-006", f'{file_name} must look like {{"{key}": {{"NAME": {{"command": "…"}}}}}}.')
    return entries


def can_match_server(patterns: Iterable[str], server: str) -> bool:
    """Return whether the tool globs in `patterns` could match some tool of the MCP server named `server`."""
    prefix = f"mcp:{server}/"
    can_match = False
    for pattern in patterns:
        if pattern.startswith("!"):
            can_match = can_match and not covers_tool(pattern[1:], f"{prefix}*")
        else:
            # Some part of the pattern must match the prefix; its remainder then matches some tool name.
            can_match = can_match or any(covers_tool(pattern[:end], prefix) for end in range(1, len(pattern) + 1))
    return can_match
