"""The effects of each task are within its permits: the workflow's, narrowed by the task's own."""

import re
from collections.abc import Hashable, Iterator
from posixpath import normpath

from msgspec import structs

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.derived_permits import (
    PERMIT_FIELD_BY_MODE,
    PERMIT_KEYS,
    derive_permits,
    format_permits_block,
    get_known_host,
)
from nika.audit.effective_permits import get_permits, get_task_permits, lacks_permits_block
from nika.audit.effects import Effects, get_effects, get_verb_span
from nika.audit.permit_violations import ACCESS_VERBS, Violation, iter_violations
from nika.catalog.formatting import format_names, format_suggestion
from nika.language.expressions.syntax_tree import CAPTURED_PREFIX
from nika.language.findings import Finding, Hint
from nika.language.hosts import get_blocked_host_reason, is_loopback
from nika.language.model import InvokeWorkflow, Task
from nika.language.permits import Permits, is_reserved_path, matches_tool
from nika.language.state_directory import get_state_directory, is_state_path
from nika.language.yaml_tree import find_span

_MAX_BLOCK_LENGTH = 2000  # characters of a derived `permits:` block that a finding includes
_MAX_SUGGESTION_CANDIDATES = 100


def check_permits(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report effects outside the permits, and hint at those that the run is certain to deny or omit."""
    has_no_block = lacks_permits_block(context.workflow)
    include_block = True
    for name, effects in get_effects(context).items():
        task = context.workflow.tasks[name]
        if (child := context.children.get(name)) and child.caller:
            yield from _check_inline_call(context, task, effects, child)
            continue
        if effects.proposed_tools:
            yield from _check_proposed_tools(context, task, effects)
        if not (effects.tools or effects.accesses or effects.commands):
            continue
        permits = get_task_permits(context, task)
        yield from _check_blocked_targets(context, task, effects, permits)
        violations = list(iter_violations(task, effects, permits, context.project.root))
        if has_no_block:
            if violations:
                yield _report_missing_block(context, task, violations[-1], include_block=include_block)
                include_block = False
        elif violations:
            yield from (_report_violation(task, violation) for violation in violations)
        elif context.workflow.permits is not None:  # otherwise the `no-permits` hint lists them
            yield from _check_run_time_targets(task, effects, permits)
        if name in context.children:
            yield from _check_child_arguments(context.children[name], task, effects)


def _check_inline_call(
    context: AnalysisContext, task: Task, effects: Effects, child: AnalysisContext
) -> Iterator[Finding]:
    """Report what the `fence.permits` of `task` deny its inline workflow, whose tasks report the other violations."""
    if task.fence.permits:
        for violation in iter_violations(task, effects, get_task_permits(context, task), context.project.root):
            if violation.key not in _get_own_violation_keys(child):
                yield _report_violation(task, violation)


def _check_blocked_targets(
    context: AnalysisContext, task: Task, effects: Effects, permits: Permits
) -> Iterator[Finding]:
    """Report non-public addresses and the engine's own files, which no ordinary permit grants."""
    root = context.project.root
    for access in effects.accesses:
        if access.is_deferred:
            continue
        if access.mode == "net":
            host = get_known_host(access.target)
            if host and (denial_reason := get_blocked_host_reason(host, permits.named_hosts)):
                fix = f'Add "{host}" to `permits.net.http`.' if is_loopback(host) else "Use a public address."
                yield Finding(
                    "NIKA-SEC-005", f"{denial_reason}.", find_span(task.node, *access.key_path), task.name, fix
                )
        elif (path := access.exact_target) and is_reserved_path(access.mode, path, root, permits.state_directory):
            detail = f"`{path}` is one of the engine's own files, which no permit lets a workflow {access.mode}."
            fix = "Use another path."
            if is_state_path(path):
                directory = get_state_directory(context.workflow.name)
                fix = f'Keep state in `{directory}/`, and add "./{directory}/**" to `permits.fs.{access.mode}`.'
            yield Finding("NIKA-SEC-004", detail, find_span(task.node, *access.key_path), task.name, fix)


def _report_violation(task: Task, violation: Violation) -> Finding:
    block = "fence.permits" if violation.field in task.fence.permits else "permits"
    key = f"`{block}.{PERMIT_KEYS[violation.field]}`"
    action, fix = violation.action, _suggest_fix(violation, key)
    if isinstance(task.verb, InvokeWorkflow):
        detail = f"The child workflow {action}, which its caller's {key} does not allow."
        return Finding("NIKA-COMP-002", detail, violation.span, task.name, fix)
    lifted_sources = {lift.source for lift in task.lifts}
    input_names = [name for name in violation.inputs if not name.startswith(CAPTURED_PREFIX)]
    if tainted := [f"inputs.{name}" for name in input_names if f"inputs.{name}" not in lifted_sources]:
        detail = f"With the default of `{tainted[0]}`, `{task.name}` {action}, which {key} does not allow."
        return Finding("NIKA-AUTH-008", detail, violation.span, task.name, f"{fix} Or change the default.")
    detail = f"`{task.name}` {action}, which {key} does not allow."
    if violation.field == "hosts":
        detail += format_suggestion(violation.missing_grants[0], violation.similar_grants[:_MAX_SUGGESTION_CANDIDATES])
    return Finding("NIKA-SEC-004", detail, violation.span, task.name, fix)


def _format_missing_grants(violation: Violation) -> str:
    return ", ".join(f'"{grant}"' for grant in violation.missing_grants) or "the program"


def _suggest_fix(violation: Violation, key: str) -> str:
    if violation.uses_shell:
        return "Write the command as a list of words under `command:`; only `exec: true` allows a shell."
    if violation.field == "exec" and any(re.fullmatch(r"[^/\s]+ .*", grant) for grant in violation.missing_grants):
        return "The first entry is the program alone. Make each of its arguments a separate entry."
    fix = f"Add {_format_missing_grants(violation)} to {key}."
    if violation.field in ("read", "write") and (directory := _find_granted_ancestor(violation)):
        fix += f' For everything under `{directory}/`, write "{directory}/**".'
    return fix


def _find_granted_ancestor(violation: Violation) -> str | None:
    """Return a directory that is granted without `**`, and so was probably meant to cover the denied path."""
    path = normpath(violation.missing_grants[0])
    grants = violation.similar_grants[:_MAX_SUGGESTION_CANDIDATES]
    directories = (grant.removesuffix("/*").rstrip("/") for grant in grants)
    return next((directory for directory in directories if path.startswith(f"{normpath(directory)}/")), None)


def _report_missing_block(
    context: AnalysisContext, task: Task, violation: Violation, *, include_block: bool
) -> Finding:
    fix = "Add the block that `nika check --infer-permits` prints."
    if include_block and len(block := format_permits_block(derive_permits(context.file_context))) <= _MAX_BLOCK_LENGTH:
        fix = f"Add this block, which `nika check --infer-permits` also prints:\n{block}"
    detail = f"`{task.name}` {violation.action}, but the file has no `permits:` block, so nothing is permitted."
    return Finding("NIKA-AUTH-006", detail, get_verb_span(task), task.name, fix)


def _check_child_arguments(child: AnalysisContext, task: Task, effects: Effects) -> Iterator[Finding]:
    """Report arguments that make `child` exceed its own permits. Its other violations are reported in its file."""
    if lacks_permits_block(child.workflow):
        return
    effects = structs.replace(effects, accesses=tuple(access for access in effects.accesses if not access.is_include))
    for violation in iter_violations(task, effects, get_permits(child), child.project.root):
        if violation.field != "tools" and violation.key not in _get_own_violation_keys(child):
            key = f"`permits.{PERMIT_KEYS[violation.field]}`"
            detail = f"With these arguments the child workflow {violation.action}, which its own {key} does not allow."
            fix = (
                f"Add {_format_missing_grants(violation)} to {key} in `{child.workflow.path}`, or change the arguments."
            )
            yield Finding("NIKA-COMP-002", detail, violation.span, task.name, fix)


@cached_analysis
def _get_own_violation_keys(context: AnalysisContext) -> set[Hashable]:
    permits, root = get_permits(context), context.project.root
    return {
        violation.key
        for name, effects in get_effects(context).items()
        for violation in iter_violations(context.workflow.tasks[name], effects, permits, root)
    }


def _check_proposed_tools(context: AnalysisContext, task: Task, effects: Effects) -> Iterator[Hint]:
    permits = get_task_permits(context, task)
    if hidden := [f"`{pattern}`" for pattern in effects.proposed_tools if not _allows_some_tool(permits, pattern)]:
        detail = f"The model is never shown {format_names(hidden)}, which `permits.tools` does not grant."
        span = (
            get_verb_span(task) if isinstance(task.verb, InvokeWorkflow) else find_span(task.node, "infer", "propose")
        )
        yield Hint("no-effect", detail, span, task.name, "Add it there. Proposing a call does not make it.")


def _allows_some_tool(permits: Permits, pattern: str) -> bool:
    """Return whether `permits` grant at least one of the tools that `pattern` matches."""
    grants = (grant for grant in permits.tools if not grant.startswith("!") and permits.allows_tool(grant))
    return permits.allows_tool(pattern) or any(matches_tool((pattern,), grant) for grant in grants)


def _check_run_time_targets(task: Task, effects: Effects, permits: Permits) -> Iterator[Hint]:
    """Hint at each target that is known only at run time, in a category for which `permits` grant nothing."""
    for access in effects.accesses:
        field = PERMIT_FIELD_BY_MODE[access.mode]
        known_target = get_known_host(access.target) if access.mode == "net" else access.exact_target
        if not (known_target or access.is_deferred or getattr(permits, field)):
            key = PERMIT_KEYS[field]
            yield Hint(
                "nothing-granted",
                f"`{task.name}` {ACCESS_VERBS[access.mode]} something chosen at run time, but `{key}` grants nothing.",
                find_span(task.node, *access.key_path),
                task.name,
                f"List its possible values in `permits.{key}`, or the run will deny it.",
            )
