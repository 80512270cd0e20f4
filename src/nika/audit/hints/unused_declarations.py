"""Inputs, constants, secrets and permits that nothing uses. What may be used at run time is not reported."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.derived_permits import PERMIT_KEYS, PermitField
from nika.audit.effects import get_callable_patterns, get_effects
from nika.audit.template_fields import get_inline_workflow, iter_template_values
from nika.language.findings import Hint
from nika.language.globs import get_literal_prefix, normalize_path
from nika.language.model import Infer, InvokeTool, Workflow
from nika.language.parser.single_braces import find_single_brace_references
from nika.language.permits import Permits, matches_tool
from nika.language.protected_paths import Access
from nika.language.templates import TemplatedValue, iter_references
from nika.language.yaml_tree import Node, find_span

_RULE = "NIKA-DRIFT-001"
_MAX_PATTERNS = 50  # in one category, since each is matched against every use


def check_unused_declarations(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each unused declaration of a valid workflow."""
    workflow = context.workflow
    if context.has_errors:
        return
    yield from _check_values(context.source_workflow)
    if workflow.permits is None:
        return
    for field, unused_grants in _find_unused_grants(context, workflow.permits).items():
        for node in _get_grant_nodes(workflow, field) if unused_grants else ():
            if node.value in unused_grants:
                detail = f"`{PERMIT_KEYS[field]}` grants `{node.value}`, which no task uses."
                yield Hint(_RULE, detail, node.span, fix="Remove it, to keep the permits minimal.")


def _get_grant_nodes(workflow: Workflow, field: PermitField) -> list[Node]:
    node = workflow.node.get("permits")
    for key in PERMIT_KEYS[field].split("."):
        node = node and node.get(key)
    return node.value if node and isinstance(node.value, list) else []


def _check_values(workflow: Workflow) -> Iterator[Hint]:
    if not (workflow.inputs or workflow.const or workflow.secrets):
        return
    all_references = iter_references(_list_file_values(workflow))
    used_names = {(reference.root, *reference.path[:1]) for reference in all_references}
    used_names.update(find_single_brace_references(workflow.text))  # the fix for those is to add braces
    source_keys = ("vars", "env", "secrets") if workflow.form == "list" else ("inputs", "const", "secrets")
    for root, key in zip(("inputs", "const", "secrets"), source_keys, strict=True):
        for name in getattr(workflow, root):
            if (root, name) not in used_names:
                span = find_span(workflow.node, key, name, key=True)
                yield Hint(_RULE, f"Nothing reads `{key}.{name}`.", span, fix="Use it, or remove it.")


def _list_file_values(workflow: Workflow) -> list[TemplatedValue]:
    """Return every value that can hold a template, in `workflow` and in its inline workflows."""
    values = [value for _, value in iter_template_values(workflow)]
    for task in workflow.tasks.values():
        if inline_workflow := get_inline_workflow(task):
            values += _list_file_values(inline_workflow)
    return values


def _find_unused_grants(context: AnalysisContext, permits: Permits) -> dict[PermitField, set[str]]:
    workflow, all_effects = context.workflow, get_effects(context).values()
    commands = [command for effects in all_effects for command in effects.commands]
    unused: dict[PermitField, set[str]] = {"tools": _find_unused_tools(context, permits)}
    if not isinstance(permits.exec, bool) and all(command.program and not command.inputs for command in commands):
        unused["exec"] = set(permits.exec).difference(command.program for command in commands)
    if commands or context.children:  # a program may use any path or host, and a child has inputs of its own
        return unused
    uses_vision = any(isinstance(task.verb, Infer) and task.verb.vision for task in workflow.tasks.values())
    if not uses_vision and not any(effects.uses_network for effects in all_effects):
        unused["hosts"] = set(permits.hosts)  # otherwise, a request may be redirected to any of them
    if not workflow.includes:
        unused["read"] = _find_unused_paths(context, "read", permits.read)
    unused["write"] = _find_unused_paths(context, "write", permits.write)
    return unused


def _find_unused_tools(context: AnalysisContext, permits: Permits) -> set[str]:
    used: set[str] = set()
    for task in (task for member in context.list_with_descendants() for task in member.workflow.tasks.values()):
        match task.verb:
            case InvokeTool(tool=name):
                used.add(name)
            case Infer(propose=patterns):
                used.update(patterns or ())
            case _:
                used.update(get_callable_patterns(task))
    candidates = [grant for grant in permits.tools if grant not in used and not grant.startswith("!")]
    if len(candidates) > _MAX_PATTERNS or any("*" in name for name in used):
        return set()
    return {grant for grant in candidates if not any(matches_tool((grant,), name) for name in used)}


def _find_unused_paths(context: AnalysisContext, mode: Access, grants: tuple[str, ...]) -> set[str]:
    root = context.project.root
    paths = set()
    for access in (access for effects in get_effects(context).values() for access in effects.accesses):
        if access.mode != mode:
            continue
        if not access.exact_target or access.inputs or access.is_deferred or access.kind != "file":
            return set()
        paths.add(normalize_path(access.exact_target, root))
    candidates = [grant for grant in grants if normalize_path(get_literal_prefix(grant), root) not in paths]
    if len(candidates) > _MAX_PATTERNS:
        return set()
    return {grant for grant in candidates if not _allows_any_path(grant, mode, paths, root)}


def _allows_any_path(grant: str, mode: Access, paths: set[str], root: str) -> bool:
    permits = Permits(read=(grant,), write=(grant,))
    return any(permits.allows_path(mode, path, root) for path in paths)
