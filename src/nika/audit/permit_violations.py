"""Compares the effects of a task with a set of permits."""

from collections.abc import Iterator
from posixpath import normpath

from msgspec import Struct

from nika.audit.derived_permits import PermitField, derive_path_pattern, get_known_host
from nika.audit.effects import (
    Command,
    Effects,
    ResourceAccess,
    get_callable_key_path,
    get_callable_patterns,
    get_verb_span,
)
from nika.catalog.formatting import format_names
from nika.language.findings import Span
from nika.language.globs import normalize_path
from nika.language.hosts import get_blocked_host_reason
from nika.language.model import Task
from nika.language.permits import Permits, is_reserved_path, matches_tool
from nika.language.protected_paths import Access, get_protection
from nika.language.yaml_tree import find_span

ACCESS_VERBS = {"read": "reads", "write": "writes", "net": "reaches"}


class Violation(Struct, frozen=True):
    """An effect that the permits do not allow."""

    field: PermitField
    missing_grants: tuple[str, ...]  # the entries that would allow it; none for a shell or an unknown program
    action: str  # for messages: a verb phrase such as "reads `./a`"
    span: Span
    inputs: tuple[str, ...] = ()  # the inputs whose defaults lead to it
    similar_grants: tuple[str, ...] = ()  # existing entries that may have been meant to allow it
    uses_shell: bool = False

    @property
    def key(self) -> tuple[PermitField, tuple[str, ...], bool]:
        """What identifies the missing permit, wherever it is needed."""
        return self.field, self.missing_grants, self.uses_shell


def iter_violations(task: Task, effects: Effects, permits: Permits, root: str) -> Iterator[Violation]:
    """Yield those of `effects` that `permits` do not allow. Blocked hosts and reserved paths are not included."""
    yield from _iter_tool_violations(task, effects, permits)
    for command in effects.commands:
        if violation := _check_command(task, command, permits):
            yield violation
    for access in effects.accesses:
        if access.is_deferred:
            continue
        if access.mode == "net":
            violation = _check_host(task, access, permits)
        else:
            violation = _check_path(task, access, access.mode, permits, root)
        if violation:
            yield violation


def _iter_tool_violations(task: Task, effects: Effects, permits: Permits) -> Iterator[Violation]:
    denied_by_span: dict[Span, list[str]] = {}  # one pattern can match many tools
    for tool in effects.tools:
        if not permits.allows_tool(tool):
            denied_by_span.setdefault(_get_tool_span(task, tool), []).append(tool)
    for span, tools in denied_by_span.items():
        verb = "may call" if get_callable_patterns(task) else "calls"
        yield Violation("tools", tuple(tools), f"{verb} {format_names(f'`{tool}`' for tool in tools)}", span)


def _get_tool_span(task: Task, tool: str) -> Span:
    if not (patterns := get_callable_patterns(task)):
        return get_verb_span(task)
    index = next((index for index, pattern in enumerate(patterns) if matches_tool((pattern,), tool)), None)
    if index is None:
        return find_span(task.node, "agent", "images", "draw", key=True)
    return find_span(task.node, *get_callable_key_path(task), index)


def _check_command(task: Task, command: Command, permits: Permits) -> Violation | None:
    is_checked_at_run_time = not command.uses_shell and (command.is_deferred or command.program is None)
    if permits.exec is True or (permits.exec and is_checked_at_run_time):
        return None
    if command.program and permits.allows_program(command.program):
        return None
    span = find_span(task.node, *command.key_path)
    if command.uses_shell:
        return Violation("exec", (), "runs a shell", span, uses_shell=True)
    if command.program is None:
        return Violation("exec", (), "runs a program that is named only at run time", span)
    return Violation("exec", (command.program,), f"runs `{command.program}`", span, command.inputs)


def _check_host(task: Task, access: ResourceAccess, permits: Permits) -> Violation | None:
    host = get_known_host(access.target)
    if not host or permits.allows_host(host) or get_blocked_host_reason(host, permits.named_hosts):
        return None
    span = find_span(task.node, *access.key_path)
    return Violation("hosts", (host,), f"reaches `{host}`", span, access.inputs, permits.hosts)


def _check_path(task: Task, access: ResourceAccess, mode: Access, permits: Permits, root: str) -> Violation | None:
    path = access.exact_target
    if not path or permits.allows_path(mode, path, root) or is_reserved_path(mode, path, root, permits.state_directory):
        return None
    pattern = derive_path_pattern(access) or ""
    if access.kind != "file" and permits.overlaps_pattern(mode, pattern, root):
        return None  # the tool visits only the part that is granted
    action, similar_grants = f"{ACCESS_VERBS[mode]} `{path}`", getattr(permits, mode)
    if "/../" in path and not path.startswith(".."):
        action += f" (that is, `{normpath(path)}`)"
    if access.kind != "pattern" and (protection := get_protection(mode, normalize_path(path, root))):
        action, similar_grants = f"{action} ({protection.value}, so no wildcard grants it)", ()
    return Violation(mode, (pattern,), action, find_span(task.node, *access.key_path), access.inputs, similar_grants)
