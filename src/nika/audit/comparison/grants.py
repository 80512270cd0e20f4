"""Finds what one set of permits grants and another does not. Patterns are compared by what they match."""

from collections.abc import Iterator, Sequence

from nika.catalog.tools import TOOLS
from nika.language.globs import covers_path_pattern, parse_literal
from nika.language.hosts import canonicalize_host, is_loopback
from nika.language.permits import Access, Permits, matches_tool
from nika.language.state_directory import is_state_path


def iter_added_grants(old: Permits, new: Permits, root: str) -> Iterator[str]:
    """Yield a phrase, to follow "may", for each grant of `new` that `old` does not cover. Paths start at `root`."""
    accesses: tuple[tuple[Access, tuple[str, ...]], ...] = (("read", new.read), ("write", new.write))
    for access, patterns in accesses:
        yield from (f"{access} `{pattern}`" for pattern in patterns if not _covers_path(old, access, pattern, root))
    for host in new.hosts:
        name = canonicalize_host(host)
        if name not in old.named_hosts and (is_loopback(name) or "*" not in old.named_hosts):
            yield "reach any public host" if name == "*" else f"reach `{host}`"
    if isinstance(new.exec, tuple):
        yield from (f"run `{program}`" for program in new.exec if not old.allows_program(program))
    elif new.exec and not old.allows_shell():
        yield "run any program"
    yield from (f"call `{name}`" for name in list_added_tools(old.tools, new.tools, only_permitted=True))
    yield from (f"pass `{name}` to its programs" for name in new.env if name not in old.env)


def iter_added_process_reads(old: Permits, new: Permits, root: str) -> Iterator[str]:
    """Like `iter_added_grants`, for what processes read because `new` has neither `fs.read` nor a network."""
    if new.exec and not (new.read or new.hosts):
        readable = Permits(read=old.process_read if old.exec else old.read)
        patterns = (pattern for pattern in new.process_read if not _covers_path(readable, "read", pattern, root))
        yield from (f"let its programs read `{pattern}`" for pattern in patterns)


def list_added_tools(old: Sequence[str], new: Sequence[str], *, only_permitted: bool = False) -> list[str]:
    """Return the tools and MCP patterns that `new` admits and `old` does not.

    With `only_permitted`, the built-in tools that need no permit are left out.
    """
    candidates = [name for name, tool in TOOLS.items() if tool.needs_permit or not only_permitted]
    grants = [pattern for pattern in new if not pattern.startswith(("!", "nika:"))]
    exclusions = [pattern[1:] for pattern in old if pattern.startswith("!") and not pattern.startswith("!nika:")]
    overlaps = [_overlap_patterns(grant, exclusion) for grant in grants for exclusion in exclusions]
    candidates += [*grants, *exclusions, *overlaps]
    return [name for name in dict.fromkeys(candidates) if matches_tool(new, name) and not matches_tool(old, name)]


def _overlap_patterns(left: str, right: str) -> str:
    """Return a pattern for tools that both may match: `mcp:a/delete_*_repo` for `mcp:a/delete_*` and `mcp:a/*_repo`."""
    if "*" not in left or "*" not in right:
        return left
    prefix = max(left.partition("*")[0], right.partition("*")[0], key=len)
    return f"{prefix}*{max(left.rpartition('*')[2], right.rpartition('*')[2], key=len)}"


def _covers_path(permits: Permits, access: Access, pattern: str, root: str) -> bool:
    if (path := parse_literal(pattern)) is not None:  # no wildcard covers a credential file
        return permits.allows_path(access, path, root)
    return any(
        covers_path_pattern(granted, pattern, root) and is_state_path(granted) >= is_state_path(pattern)
        for granted in (permits.read if access == "read" else permits.write)
    )
