"""The minimal permits that a workflow requires. What is known only at run time is omitted and listed, never guessed."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from nika.audit.constant_evaluator import UNKNOWN_TEXT
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.effects import AccessMode, ResourceAccess, get_effects
from nika.catalog.formatting import format_names
from nika.language.globs import escape_glob, normalize_path
from nika.language.hosts import get_blocked_host_reason, get_url_host
from nika.language.model import Task
from nika.language.parser.verbs import INVALID_VERB
from nika.language.permits import Permits, is_reserved_path
from nika.language.protected_paths import get_protection
from nika.language.state_directory import get_state_directory

PermitField = Literal["read", "write", "hosts", "exec", "tools", "env"]  # the fields of Permits that a workflow sets

PERMIT_KEYS: dict[PermitField, str] = {
    "read": "fs.read",
    "write": "fs.write",
    "hosts": "net.http",
    "exec": "exec",
    "tools": "tools",
    "env": "env",
}
PERMIT_FIELD_BY_MODE: dict[AccessMode, PermitField] = {"read": "read", "write": "write", "net": "hosts"}


def get_known_host(url: str | None) -> str:
    """Return the host of a partly known `url` if its entire authority is known, or else ""."""
    known_prefix, unknown, _ = (url or "").partition(UNKNOWN_TEXT)
    return get_url_host(known_prefix) if not unknown or re.match(r"[^/]*//+[^/?#]+[/?#]", known_prefix) else ""


def derive_path_pattern(access: ResourceAccess) -> str | None:
    """Return the narrowest pattern that covers the path of `access`.

    An unknown part becomes `*` if a directory or the start of a file name precedes it. Otherwise the result is None.
    """
    if not access.target:
        return None
    known_prefix, unknown, _ = access.target.partition(UNKNOWN_TEXT)
    if unknown and not known_prefix.rpartition("/")[0].strip("./") and not re.fullmatch(r"(\./)?\w[^/]*", known_prefix):
        return None
    pattern = re.sub(f"{UNKNOWN_TEXT}+", "*", access.target if access.kind == "pattern" else escape_glob(access.target))
    is_tree = access.kind == "tree" and not get_protection("read", normalize_path(access.target, "/"))
    return f"{pattern.rstrip('/')}/**" if is_tree else pattern


@cached_analysis
def derive_permits(context: AnalysisContext) -> Permits:
    """Return the minimal permits that the workflow's literals, constants and input defaults require."""
    grants: dict[str, set[str]] = {field: set() for field in PERMIT_KEYS}
    grants["read"].update(map(escape_glob, context.workflow.included_read_paths))
    uses_shell = False
    for name, effects in get_effects(context).items():
        grants["tools"].update(effects.tools, effects.proposed_tools)
        for access in effects.accesses:
            if grant := _derive_grant(context, access):
                grants[PERMIT_FIELD_BY_MODE[access.mode]].add(grant)
        for command in effects.commands:
            uses_shell |= command.uses_shell
            if command.program:
                grants["exec"].add(command.program)
        for field, entry in _iter_fence_grants(context.workflow.tasks[name]):
            grants[field].add(entry)
    if context.workflow.permits and any(effects.commands for effects in get_effects(context).values()):
        # Programs may need these, and without any `fs.read` they would get the whole working directory.
        grants["read"].update(filter(_is_literal_grant, context.workflow.permits.read))
    sorted_grants: dict[str, Any] = {field: tuple(sorted(entries)) for field, entries in grants.items()}
    programs = sorted_grants.pop("exec")
    return Permits(**sorted_grants, exec=uses_shell or programs or False)


@cached_analysis
def describe_underived_permits(context: AnalysisContext) -> list[str]:
    """Return a phrase for each permit that a run may need and that `derive_permits` cannot determine."""
    notes, process_tasks = [], []
    for name, effects in get_effects(context).items():
        task = context.workflow.tasks[name]
        fence_fields = {field for field, _ in _iter_fence_grants(task)}
        for access in effects.accesses:
            field = PERMIT_FIELD_BY_MODE[access.mode]
            may_not_occur = access.is_deferred and access.target is None
            if may_not_occur or field in fence_fields or _derive_grant(context, access):
                continue
            host = get_known_host(access.target) if access.mode == "net" else ""
            reason = f" (`{host}` must be granted explicitly)" if host else ""
            notes.append(f"`{PERMIT_KEYS[field]}` for `{name}`{reason}")
        has_unknown_program = any(command.program is None and not command.uses_shell for command in effects.commands)
        if has_unknown_program and "exec" not in fence_fields:
            notes.append(f"`exec` for `{name}`")
        if task.verb is INVALID_VERB:
            notes.append(f"any permit for `{name}`, which could not be parsed")
        if effects.commands:
            process_tasks.append(f"`{name}`")
    if process_tasks:
        verbs = "write" if derive_permits(context).has_implicit_read else "read or write"
        names = format_names(process_tasks)
        notes.append(f"any file that the programs of {names} {verbs}, and any host or variable that they need")
    return list(dict.fromkeys(notes))


def format_permits_block(permits: Permits) -> str:
    """Return `permits` as a YAML `permits:` block."""
    lines = []
    for category, grants in permits.to_mapping().items():
        if isinstance(grants, dict):
            lines += [f"  {category}:", *(f"    {key}: {_format_inline(entries)}" for key, entries in grants.items())]
        else:
            lines.append(f"  {category}: {_format_inline(grants)}")
    return "\n".join(["permits:", *lines]) if lines else "permits: {}"


def _format_inline(grants: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(grants), indent=0).decode()


def _derive_grant(context: AnalysisContext, access: ResourceAccess) -> str | None:
    if access.mode != "net":
        path, state_directory = access.exact_target, get_state_directory(context.workflow.name)
        is_reserved = path and is_reserved_path(access.mode, path, context.project.root, state_directory)
        return None if is_reserved else derive_path_pattern(access)
    host = get_known_host(access.target)
    declared = context.workflow.permits  # a loopback host is derived only if the author has already granted it
    if not host or "*" in host or get_blocked_host_reason(host, declared.named_hosts if declared else ()):
        return None
    return host


def _is_literal_grant(entry: str) -> bool:
    return not entry.startswith("!") and "${{" not in entry


def _iter_fence_grants(task: Task) -> Iterator[tuple[str, str]]:
    """Yield the field and entry of each explicit grant in `fence.permits`, which the workflow must grant too."""
    for field, entries in task.fence.permits.items():
        for entry in entries if isinstance(entries, tuple) else ():
            is_name_pattern = "*" in entry and field not in ("read", "write")
            is_explicit = _is_literal_grant(entry) and not is_name_pattern
            if is_explicit and not (field == "hosts" and get_blocked_host_reason(entry, ())):
                yield field, entry
