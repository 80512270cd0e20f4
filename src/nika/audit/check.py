"""The entry points of the audit: parse a workflow, apply every rule to it and its children, and build the Report."""

from typing import TYPE_CHECKING

from msgspec import structs

from nika.audit.context import AnalysisContext
from nika.audit.effective_permits import apply_effective_permits, can_read_working_directory, get_permits
from nika.audit.effects import get_effects, list_connections
from nika.audit.model_override import ModelOverride
from nika.audit.model_uses import (
    find_model_name_error,
    find_retained_models,
    find_tasks_without_model,
    get_tree_model_uses,
)
from nika.audit.project_usage import build_project_usage
from nika.audit.report import Cost, Report
from nika.audit.rule_selection import select_rules
from nika.catalog.formatting import format_names
from nika.errors import UsageError
from nika.language.findings import Finding, Hint
from nika.language.graph import compute_waves
from nika.language.loader import ParseResult, load_workflow_file, load_workflow_text

if TYPE_CHECKING:
    from nika.project.settings import Project


def check_file(
    path: str,
    project: Project,
    *,
    portable: bool = False,
    model: str | ModelOverride | None = None,
    max_cost_usd: float | None = None,
    hints: bool = True,
) -> Report:
    """Audit the workflow at `path`. An invalid workflow gives a Report with errors, not an exception.

    Args:
        path: The file, relative to the project's root; `-` is standard input.
        project: The working directory and its settings.
        portable: Whether to reject what the specification does not accept.
        model: The value of `--model`, which must reach some call. A ModelOverride need not: a resume carries it over.
        max_cost_usd: The value of `--max-cost-usd`. Defaults to the project's `ceiling`.
        hints: If False, skip the work that cannot reject the workflow: hints, cost and derived permits.

    Raises:
        UsageError: `path` cannot be read, or `model` is malformed or would have no effect.
    """
    parsed = load_workflow_file(path, root=project.root, portable=portable)
    return check_parse_result(
        parsed, path, project, portable=portable, model=model, max_cost_usd=max_cost_usd, hints=hints
    )


def check_text(
    text: str,
    project: Project,
    *,
    path: str = "-",
    allow_includes: bool = True,
    portable: bool = False,
    model: str | ModelOverride | None = None,
    max_cost_usd: float | None = None,
    hints: bool = True,
) -> Report:
    """Audit `text` as if it were the file `path`; see `check_file`.

    If `allow_includes` is False, no other file is opened and no MCP server's command is reported.
    """
    if not allow_includes:  # the report may go to a model, and a command line may hold a credential
        project = structs.replace(project, mcp_servers={})
    parsed = load_workflow_text(text, path=path, root=project.root, portable=portable, allow_includes=allow_includes)
    return check_parse_result(
        parsed, path, project, portable=portable, model=model, max_cost_usd=max_cost_usd, hints=hints
    )


def check_with_derived_permits(path: str, project: Project, *, portable: bool, model: str | None) -> Report:
    """Audit the workflow at `path` with its derived permits in place of its own `permits:`; see `check_file`."""
    from nika.audit.derived_permits import derive_permits

    parsed = load_workflow_file(path, root=project.root, portable=portable)
    if parsed.workflow:
        permits = derive_permits(AnalysisContext(parsed.workflow, project, portable))
        parsed = load_workflow_text(parsed.text, path=path, root=project.root, portable=portable, permits=permits)
    return check_parse_result(parsed, path, project, portable=portable, model=model)


def check_parse_result(
    parsed: ParseResult,
    path: str,
    project: Project,
    *,
    portable: bool = False,
    model: str | ModelOverride | None = None,
    max_cost_usd: float | None = None,
    hints: bool = True,
) -> Report:
    """Audit a workflow that the caller has already parsed from `path`; see `check_file`."""
    override = ModelOverride(model) if isinstance(model, str) else model
    if override and (name_error := find_model_name_error(override.model, is_for_decision=False)):
        raise UsageError("NIKA-USAGE-001", f"`--model` takes `PROVIDER/NAME`. {name_error}")
    if parsed.workflow is None:
        return Report(path=path, errors=_sort_errors(parsed.findings), sources={"": parsed.text})
    workflow = override.apply(parsed.workflow) if override else parsed.workflow
    max_cost_usd = project.ceiling if max_cost_usd is None else max_cost_usd
    context = AnalysisContext(workflow, project, portable, max_cost_usd=max_cost_usd, source_workflow=parsed.workflow)
    errors, rule_hints = _apply_rules(context, parsed.findings)
    for member in context.list_with_inline_workflows():
        member.has_errors = bool(errors)
    if override and isinstance(model, str) and not errors:
        _require_override_used(context, override)
    permits = get_permits(context)
    spawns_processes = any(effects.commands for effects in get_effects(context).values())
    report = Report(
        path=path,
        errors=_sort_errors(errors),
        workflow=apply_effective_permits(context),
        context=context,
        waves=compute_waves(workflow),
        permits=permits,
        reads_working_directory=can_read_working_directory(context),
        project=build_project_usage(project, permits, list_connections(context), spawns_processes=spawns_processes),
        models=list(dict.fromkeys(use.model for use in get_tree_model_uses(context) if use.model)),
        tasks_without_model=find_tasks_without_model(context),
        retained_models=find_retained_models(context, override.model) if override else {},
        sources={_get_file_key(member): member.workflow.text for member in context.list_with_descendants()},
    )
    return _add_advice(report, context, parsed.hints + rule_hints) if hints else report


def _apply_rules(context: AnalysisContext, parse_errors: list[Finding]) -> tuple[list[Finding], list[Hint]]:
    """Return the errors in the entire workflow tree, and the hints that the rules give for its root."""
    errors, hints = list(parse_errors), []
    unparsed_spans = {(error.file, error.span) for error in parse_errors}  # a second error there would be redundant
    for member in context.list_with_descendants():
        file = _get_file_key(member)
        for finding in (finding for rule in select_rules(member) for finding in rule(member)):
            if isinstance(finding, Hint):
                if not member.file_context.is_child:
                    hints.append(finding)
            elif (file, finding.span) not in unparsed_spans:
                errors.append(structs.replace(finding, file=file) if file and not finding.file else finding)
    return errors, hints


def _get_file_key(context: AnalysisContext) -> str:
    return context.workflow.path if context.file_context.is_child else ""


def _sort_errors(errors: list[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(errors), key=lambda error: (error.file, error.span.line, error.span.column))


def _add_advice(report: Report, context: AnalysisContext, rule_hints: list[Hint]) -> Report:
    """Return `report` with the parts that a run does not need: hints, cost and derived permits."""
    from nika.audit.derived_permits import derive_permits, describe_underived_permits
    from nika.audit.hints import iter_hints

    hints = [*rule_hints, *iter_hints(context)]
    return structs.replace(
        report,
        hints=sorted(dict.fromkeys(hints), key=lambda hint: (hint.span.line, hint.span.column)),
        cost=_compute_cost(context),
        derived_permits=derive_permits(context),
        underived_permits=describe_underived_permits(context),
    )


def _compute_cost(context: AnalysisContext) -> Cost:
    if not get_tree_model_uses(context):
        return Cost(0.0)
    from nika.audit.cost import compute_cost_ceiling

    return compute_cost_ceiling(context)


def _require_override_used(context: AnalysisContext, override: ModelOverride) -> None:
    """Raise UsageError if no call goes to the override's model. A mock is exempt: it is passed to prevent spending."""
    if override.is_mock or any(use.is_constant and use.model == override.model for use in get_tree_model_uses(context)):
        return
    reason = "the workflow has no `infer` or `agent` task. Remove the flag"
    if retained_models := find_retained_models(context, override.model):
        listing = format_names(f"`{address}` ({name})" for address, name in retained_models.items())
        reason = f"every task keeps its own model: {listing}. Change their `model`, or remove the flag"
    raise UsageError("NIKA-USAGE-001", f"`--model {override.model}` would have no effect, because {reason}.")
