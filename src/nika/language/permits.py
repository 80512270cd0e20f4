"""The permits of a workflow, and the one matcher that the audit and the run share.

Invariants:
- Every category denies by default.
- Both sides of a comparison are normalized first, so neither `..` nor a host's case changes a result.
- An intersection allows nothing that one of its operands denies, to a tool or to a process.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from msgspec import Struct, structs

from nika.language.globs import PathSet, covers_tool, intersect_patterns, is_within, normalize_path, parse_literal
from nika.language.protected_paths import Access as Access
from nika.language.protected_paths import get_protection
from nika.language.state_directory import is_state_path

_WORKING_DIRECTORY = ("./**",)

# Variables that make a program load or run other code before its own.
_DANGEROUS_ENV = frozenset(
    {
        *("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH", "GLIBC_TUNABLES"),
        *("DYLD_INSERT_LIBRARIES", "DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH", "DYLD_FALLBACK_LIBRARY_PATH"),
        *("BASH_ENV", "ENV", "ZDOTDIR", "PROMPT_COMMAND", "PS4", "SHELLOPTS", "BASHOPTS", "IFS"),
        *("GIT_SSH", "GIT_SSH_COMMAND", "GIT_EXTERNAL_DIFF", "GIT_PROXY_COMMAND", "GIT_ASKPASS", "GIT_EXEC_PATH"),
        *("GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT", "SSH_ASKPASS", "LESSOPEN", "LESSCLOSE"),
        *("PYTHONSTARTUP", "PYTHONINSPECT", "NODE_OPTIONS", "PERL5OPT", "PERL5DB", "RUBYOPT"),
        *("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS"),
    }
)


def is_dangerous_env(name: str) -> bool:
    """Whether the environment variable `name` makes a program load other code, so that no process receives it."""
    return name in _DANGEROUS_ENV or name.startswith(("DYLD_", "BASH_FUNC_"))


def matches_tool(patterns: Iterable[str], name: str) -> bool:
    """Whether the last of `patterns` that matches `name` is a grant, and not a `!` exclusion."""
    is_allowed = False
    for pattern in patterns:
        if pattern.startswith("!"):
            is_allowed = is_allowed and not covers_tool(pattern[1:], name)
        else:
            is_allowed = is_allowed or covers_tool(pattern, name)
    return is_allowed


def is_reserved_path(access: Access, path: str, root: str, state_directory: str = "") -> bool:
    """Whether `path` is one of the engine's own files, to which no permit grants `access`.

    `state_directory`, which is relative to `root`, is the workflow's own and so is exempt.
    """
    path = normalize_path(path, root)
    if state_directory and is_within(path, normalize_path(state_directory, root)):
        return False
    path, root = path.lower(), root.rstrip("/").lower()  # some file systems ignore case
    if is_within(path, f"{root}/.nika") or is_state_path(path):
        return True
    return access == "write" and path in (f"{root}/nika.yaml", f"{root}/.mcp.json")


class Permits(Struct, frozen=True, kw_only=True, dict=True, cache_hash=True):
    """What a workflow or a task may do. Path patterns are relative to the `root` that each method takes."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    exec: bool | tuple[str, ...] = False
    # What processes read while `read` and `hosts` are empty. No workflow key sets it; only narrowing changes it.
    implicit_read: tuple[str, ...] = _WORKING_DIRECTORY
    # The only state directory that `read` and `write` can grant. The audit sets it, from the workflow's name.
    state_directory: str = ""

    @property
    def process_read(self) -> tuple[str, ...]:
        """The patterns that a process may read, besides the system and its installation."""
        return self.read if self.read or self.hosts else self.implicit_read

    @property
    def has_implicit_read(self) -> bool:
        """Whether a process may read the whole working directory although `fs.read` is empty."""
        return not self.read and self.process_read == _WORKING_DIRECTORY

    @cached_property
    def named_hosts(self) -> frozenset[str]:
        """`hosts`, in canonical form."""
        from nika.language.hosts import canonicalize_host

        return frozenset(map(canonicalize_host, self.hosts))

    @cached_property
    def _path_sets(self) -> dict[tuple[Access, str], PathSet]:
        return {}

    @cached_property
    def _state_permits(self) -> Permits:
        """Only the patterns that name a state directory, since no wider one reaches into it."""
        return Permits(read=tuple(filter(is_state_path, self.read)), write=tuple(filter(is_state_path, self.write)))

    @cached_property
    def _programs(self) -> frozenset[str]:
        return frozenset(() if isinstance(self.exec, bool) else self.exec)

    @cached_property
    def _exact_tools(self) -> frozenset[str]:
        return frozenset(() if any(name.startswith("!") for name in self.tools) else self.tools)

    def allows_tool(self, name: str) -> bool:
        """Whether `tools` grants the tool `name`."""
        return name in self._exact_tools or matches_tool(self.tools, name)

    def allows_program(self, program: str) -> bool:
        """Whether `exec` grants `program`, which is argv[0] as written: `git` does not grant `./git`."""
        return self.exec is True or program in self._programs

    def allows_shell(self) -> bool:
        """Whether `shell:` is granted, which takes `exec: true`."""
        return self.exec is True

    def allows_host(self, host: str) -> bool:
        """Whether `hosts` grants `host`. The caller also checks the addresses that no permit grants."""
        from nika.language.hosts import canonicalize_host

        return bool(host) and ("*" in self.named_hosts or canonicalize_host(host) in self.named_hosts)

    def allows_path(self, access: Access, path: str, root: str, *, is_directory: bool = False) -> bool:
        """Whether a pattern grants `access` to `path`. A protected path needs a literal pattern.

        The match is lexical, and ignores the engine's reserved files. `dir/**` covers `dir` itself.
        """
        path = normalize_path(path, root)
        path_set = (self._state_permits if is_state_path(path) else self)._get_path_set(access, root)
        if get_protection(access, path, is_directory=is_directory):
            return path_set.has_literal(path)
        return path in path_set

    def overlaps_pattern(self, access: Access, pattern: str, root: str) -> bool:
        """Whether the permits grant `access` to at least one path that the glob `pattern` matches."""
        common = intersect_patterns(self._get_patterns(access), self._get_path_set(access, root), (pattern,), root)
        return any(self._allows_if_literal(access, candidate, root) for candidate in common)

    def override(self, fields: Mapping[str, Any]) -> Permits:
        """Return a copy with the `fields` of a task's `fence.permits`, to intersect with the enclosing permits.

        A fence that sets `read`, even to an empty list, gives up the implicit grant.
        """
        implicit_read = () if "read" in fields else self.implicit_read
        return structs.replace(self, **fields, implicit_read=implicit_read)

    def intersect(self, other: Permits, root: str) -> Permits:
        """Return the permits that allow what both `self` and `other` allow."""
        read, hosts = self._intersect_paths("read", other, root), self._intersect_hosts(other)
        return Permits(
            read=read,
            write=self._intersect_paths("write", other, root),
            hosts=hosts,
            tools=self.tools if self.tools == other.tools else _intersect_tools(self.tools, other.tools),
            env=tuple(name for name in other.env if name in self.env),
            exec=self._intersect_programs(other),
            implicit_read=_WORKING_DIRECTORY if read or hosts else self._intersect_process_read(other, root),
            state_directory=self.state_directory if self.state_directory == other.state_directory else "",
        )

    def to_mapping(self) -> dict[str, Any]:
        """Return the mapping that is written under `permits:`."""
        files = {access: list(paths) for access, paths in (("read", self.read), ("write", self.write)) if paths}
        categories = {
            "fs": files,
            "net": {"http": list(self.hosts)} if self.hosts else None,
            "exec": self.exec if isinstance(self.exec, bool) else list(self.exec),
            "tools": list(self.tools),
            "env": list(self.env),
        }
        return {category: grants for category, grants in categories.items() if grants}

    def _get_patterns(self, access: Access) -> tuple[str, ...]:
        return self.read if access == "read" else self.write

    def _get_path_set(self, access: Access, root: str) -> PathSet:
        if (access, root) not in self._path_sets:
            self._path_sets[access, root] = PathSet(self._get_patterns(access), root)
        return self._path_sets[access, root]

    def _allows_if_literal(self, access: Access, pattern: str, root: str) -> bool:
        path = parse_literal(pattern)
        return path is None or self.allows_path(access, path, root)

    def _intersect_paths(self, access: Access, other: Permits, root: str) -> tuple[str, ...]:
        patterns, other_patterns = self._get_patterns(access), other._get_patterns(access)
        if patterns is other_patterns:
            return patterns
        # The patterns `./**` and `./.env` have `./.env` in common, but the first does not grant that file.
        return tuple(
            pattern
            for pattern in intersect_patterns(patterns, self._get_path_set(access, root), other_patterns, root)
            if self._allows_if_literal(access, pattern, root) and other._allows_if_literal(access, pattern, root)
        )

    def _intersect_process_read(self, other: Permits, root: str) -> tuple[str, ...]:
        return Permits(read=self.process_read)._intersect_paths("read", Permits(read=other.process_read), root)

    def _intersect_hosts(self, other: Permits) -> tuple[str, ...]:
        if self.hosts is other.hosts:
            return self.hosts
        from nika.language.hosts import get_blocked_host_reason

        # `*` does not include loopback, so a loopback grant survives only if both operands name it.
        hosts = [host for host in other.hosts if self.allows_host(host)]
        if "*" in other.named_hosts and "*" not in self.named_hosts:
            hosts += self.hosts
        named_by_both = self.named_hosts & other.named_hosts
        return tuple(host for host in hosts if not get_blocked_host_reason(host, named_by_both))

    def _intersect_programs(self, other: Permits) -> bool | tuple[str, ...]:
        if self.exec is True or self.exec is other.exec:
            return other.exec
        if isinstance(other.exec, bool):
            return self.exec if other.exec else False
        return tuple(program for program in other.exec if self.allows_program(program)) or False


def _intersect_tools(left: tuple[str, ...], right: tuple[str, ...]) -> tuple[str, ...]:
    left_grants = [pattern for pattern in left if not pattern.startswith("!")]
    right_grants = [pattern for pattern in right if not pattern.startswith("!")]
    common = dict.fromkeys(grant for grant in left_grants if matches_tool(right_grants, grant))
    common |= dict.fromkeys(grant for grant in right_grants if matches_tool(left_grants, grant))
    globs = [grant for grant in common if "*" in grant]
    exclusions = [pattern for pattern in (*left, *right) if pattern.startswith("!")] if globs else []
    names = [grant for grant in common if "*" not in grant and matches_tool(left, grant) and matches_tool(right, grant)]
    return (*globs, *exclusions, *names)
