"""Each entry of `permits:` is literal and can take effect, and a task's entries only narrow the workflow's."""

from collections.abc import Iterator
from posixpath import normpath
from typing import Any, NamedTuple

from nika.audit.context import AnalysisContext
from nika.audit.derived_permits import PERMIT_KEYS, PermitField
from nika.audit.effective_permits import get_permits
from nika.language.findings import Finding
from nika.language.hosts import get_blocked_host_reason, get_url_host
from nika.language.model import Task
from nika.language.permits import Permits, is_dangerous_env
from nika.language.state_directory import get_state_directory, is_own_state_grant, is_state_path
from nika.language.yaml_tree import find_span


class _GrantError(NamedTuple):
    code: str
    predicate: str  # completes the sentence "ENTRY in KEY …"
    fix: str


def check_grants(context: AnalysisContext) -> Iterator[Finding]:
    """Report invalid entries in the workflow's `permits:` and in each task's `fence.permits`."""
    workflow = context.workflow
    if workflow.permits:
        yield from _check_entries(context, workflow.permits, None)
    for task in workflow.tasks.values():
        if task.fence.permits:
            yield from _check_entries(context, Permits(**task.fence.permits), task)


def _check_entries(context: AnalysisContext, permits: Permits, task: Task | None) -> Iterator[Finding]:
    node, key_path = (task.node, ("fence", "permits")) if task else (context.workflow.node, ("permits",))
    for field, key in PERMIT_KEYS.items():
        entries = getattr(permits, field)
        for index, entry in enumerate(entries if isinstance(entries, tuple) else ()):
            error = _check_state_entry(context, field, entry) or _check_entry(field, entry, permits)
            if error is None and task:
                error = _check_narrowing(context, field, entry)
            if error:
                detail = f"`{entry}` in `{key}` {error.predicate}"
                span = find_span(node, *key_path, *key.split("."), index)
                yield Finding(error.code, detail, span, task.name if task else None, error.fix)


def _check_state_entry(context: AnalysisContext, field: PermitField, entry: str) -> _GrantError | None:
    name = context.workflow.name
    is_state_entry = field in ("read", "write") and (is_state_path(entry) or is_state_path(normpath(entry)))
    if not is_state_entry or is_own_state_grant(entry, name):
        return None
    fix = f'Write "./{get_state_directory(name)}/**", or a path in that directory, without `..` or an expression.'
    return _GrantError("NIKA-AUTH-013", "is not in this workflow's own state directory.", fix)


def _check_entry(field: PermitField, entry: str, permits: Permits) -> _GrantError | None:
    if "${{" in entry:
        predicate = "is an expression, so a caller could change the permits."
        return _GrantError("NIKA-AUTH-007", predicate, "Write the value itself.")
    if field == "env" and is_dangerous_env(entry):
        return _GrantError("NIKA-AUTH-009", "makes programs load other code, and is never passed on.", "Remove it.")
    if field in ("read", "write") and entry.startswith("!"):
        predicate = "is an exclusion, which paths do not support."
        return _GrantError("NIKA-AUTH-012", predicate, "Grant only the paths that are needed.")
    return _check_host(entry, permits) if field == "hosts" and entry != "*" else None


def _check_host(entry: str, permits: Permits) -> _GrantError | None:
    if "*" in entry:
        fix = 'List each host, or write "*" for all.'
        return _GrantError("NIKA-AUTH-010", "is a pattern, and hosts are exact names.", fix)
    if "/" in entry or entry.count(":") == 1 or "]:" in entry:
        host = get_url_host(entry if "://" in entry else f"http://{entry}")
        fix = f"Write `{host}`: a permit names no scheme, port or path."
        return _GrantError("NIKA-AUTH-012", "is not a bare host, so it would match nothing.", fix)
    if denial_reason := get_blocked_host_reason(entry, permits.named_hosts):
        return _GrantError("NIKA-SEC-005", f"can never take effect: {denial_reason}.", "Remove it.")
    return None


def _check_narrowing(context: AnalysisContext, field: PermitField, entry: str) -> _GrantError | None:
    permits = get_permits(context)
    single_grant: dict[str, Any] = {field: (entry,), "state_directory": permits.state_directory}
    intersection = permits.intersect(Permits(**single_grant), context.project.root)
    if entry.startswith("!") or getattr(intersection, field):
        return None
    predicate = "is outside the workflow's permits, and a task can only narrow them."
    return _GrantError("NIKA-SEC-004", predicate, "Grant it in the workflow's `permits:` too, or remove it here.")
