"""Where the specification reads `permits:` more strictly than earlier releases of this engine did.

The run enforces the permits either way, so each of these is an error only under `--portable`.
"""

import os
from collections.abc import Iterator

from msgspec import structs

from nika.audit.context import AnalysisContext
from nika.audit.derived_permits import PERMIT_FIELD_BY_MODE, PERMIT_KEYS
from nika.audit.effective_permits import get_task_permits, lacks_permits_block
from nika.audit.effects import Effects, ResourceAccess, get_callable_patterns, get_effects, get_verb_span
from nika.audit.permit_violations import iter_violations
from nika.audit.route_fields import get_access_value
from nika.audit.template_fields import get_bare_reference
from nika.language.findings import Finding, Hint, build_portability_finding, downgrade_unless_portable
from nika.language.globs import escape_glob, get_literal_prefix, is_within, normalize_path
from nika.language.model import InvokeTool, Task
from nika.language.permits import Permits, matches_tool
from nika.language.yaml_tree import find_span

_DECIDE = "nika:decide"
_TARGET_ARGUMENTS = ("path", "pattern", "out", "output_dir")


def check_portable_permits(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report what the specification's reading of the permits denies."""
    findings = [] if context.caller else list(_check_engine_directory(context))
    for name, effects in get_effects(context).items():
        task = context.workflow.tasks[name]
        if any(access.mode != "net" for access in effects.accesses) and name not in context.children:
            permits = get_task_permits(context, task)
            findings += _check_items(context, task, effects, permits)
            findings += _check_wildcards(context, task, effects, permits)
            findings += _check_decision_tool(context, task, permits)
            findings += _check_images(context, task, effects, permits)
            if context.portable:
                yield from _check_pdfs(task, effects)
    for finding in findings:
        yield downgrade_unless_portable(finding, portable=context.portable)


def _get_denial_code(context: AnalysisContext) -> str:
    return "NIKA-AUTH-006" if lacks_permits_block(context.workflow) else "NIKA-SEC-004"


def _check_items(context: AnalysisContext, task: Task, effects: Effects, permits: Permits) -> Iterator[Finding]:
    """Report the first element of a constant collection that is a path outside the permits."""
    if not task.for_each or not isinstance(
        items := context.constant_evaluator.evaluate_value(task, task.for_each.items), list
    ):
        return
    if task.for_each.max_items is not None and len(items) > task.for_each.max_items:
        return
    accesses = tuple(
        structs.replace(access, is_deferred=False) for access in effects.accesses if _is_item(task, access)
    )
    if violation := next(iter_violations(task, Effects(accesses=accesses), permits, context.project.root), None):
        key = f"`permits.{PERMIT_KEYS[violation.field]}`"
        detail = f"An item of `{task.name}` {violation.action}, which {key} does not allow."
        fix = f'Add "{violation.missing_grants[0]}" to {key}, or remove the item.'
        yield Finding(_get_denial_code(context), detail, violation.span, task.name, fix)


def _is_item(task: Task, access: ResourceAccess) -> bool:
    reference = get_bare_reference(get_access_value(task, access))
    is_path_argument = access.mode != "net" and access.key_path[-1] in _TARGET_ARGUMENTS
    return is_path_argument and str(reference) == "item" and not access.inputs


def _check_wildcards(context: AnalysisContext, task: Task, effects: Effects, permits: Permits) -> Iterator[Finding]:
    """Report a path that only `?` or `[…]` grants. The specification reads those characters literally."""
    if not any("?" in pattern or "[" in pattern for pattern in (*permits.read, *permits.write)):
        return
    read, write = (
        tuple("*".join(map(escape_glob, pattern.split("*"))) for pattern in patterns)
        for patterns in (permits.read, permits.write)
    )
    root = context.project.root
    known_keys = {violation.key for violation in iter_violations(task, effects, permits, root)}
    for violation in iter_violations(task, effects, structs.replace(permits, read=read, write=write), root):
        if violation.key not in known_keys:
            detail = f"`{task.name}` {violation.action}, which only a `?` or `[…]` in the permits matches."
            yield Finding("NIKA-SEC-004", detail, violation.span, task.name, "Grant the path itself, or use `*`.")


def _check_decision_tool(context: AnalysisContext, task: Task, permits: Permits) -> Iterator[Finding]:
    """Report a `nika:decide` that may read its bundle from a file, and that `permits.tools` does not list."""
    is_called = isinstance(task.verb, InvokeTool) and task.verb.tool == _DECIDE
    if (is_called or matches_tool(get_callable_patterns(task), _DECIDE)) and not permits.allows_tool(_DECIDE):
        detail = f"`{task.name}` may make `{_DECIDE}` read a file, and `permits.tools` does not list that tool."
        yield Finding(_get_denial_code(context), detail, get_verb_span(task), task.name, f'Add "{_DECIDE}" there.')


def _check_images(context: AnalysisContext, task: Task, effects: Effects, permits: Permits) -> Iterator[Finding]:
    """Report an image whose path is known only at run time, if the permits grant no path at all."""
    for access in effects.accesses:
        field = PERMIT_FIELD_BY_MODE[access.mode]
        if access.key_path[1] in ("vision", "images") and not access.exact_target and not getattr(permits, field):
            key = f"`permits.{PERMIT_KEYS[field]}`"
            detail = f"`{task.name}` names an image file, and {key} grants nothing."
            span = find_span(task.node, *access.key_path)
            yield Finding(_get_denial_code(context), detail, span, task.name, f"List its possible paths in {key}.")


def _check_pdfs(task: Task, effects: Effects) -> Iterator[Finding]:
    """Report a PDF in `vision`, where the specification has only images."""
    for access in effects.accesses:
        if access.key_path[1] == "vision" and (access.exact_target or "").lower().endswith(".pdf"):
            yield build_portability_finding("A PDF in `vision`", find_span(task.node, *access.key_path), task.name)


def _check_engine_directory(context: AnalysisContext) -> Iterator[Finding]:
    """Report a write permit that overlaps `~/.nika`, where other engines keep their records."""
    workflow, home = context.workflow, os.path.expanduser("~")
    engine_directory = f"{home}/.nika".lower()
    for index, entry in enumerate(workflow.permits.write if workflow.permits else ()):
        prefix = os.path.expanduser(get_literal_prefix(entry).replace("$HOME", "~", 1))
        directory = normalize_path(prefix, "/").lower()
        if os.path.isabs(prefix) and (is_within(directory, engine_directory) or is_within(engine_directory, directory)):
            span = find_span(workflow.node, "permits", "fs", "write", index)
            yield Finding("NIKA-AUTH-012", f"`{entry}` in `fs.write` overlaps `~/.nika`.", span, None, "Narrow it.")
