"""Checks triggers against their workflows and the environment, which the parser of `nika.yaml` does not read."""

import os
from collections.abc import Iterable, Iterator
from functools import cache, partial

from nika.application.preparation import InvalidWorkflowError, require_runnable
from nika.application.project_directory import ProjectDirectory
from nika.application.workflow_approvals import require_approved_content
from nika.audit.check import check_file
from nika.audit.context import AnalysisContext
from nika.audit.cost import compute_cost_ceiling
from nika.audit.model_uses import has_only_free_models
from nika.errors import NikaError
from nika.language.findings import Finding, Span
from nika.language.inputs import find_input_error
from nika.language.model import Workflow
from nika.language.templates import find_templates
from nika.language.yaml_tree import find_span
from nika.project.settings import Project, build_settings_error
from nika.project.triggers import FilePattern, Trigger, Webhook


def validate_triggers(
    triggers: Iterable[Trigger], project: ProjectDirectory, settings: Project, *, for_server: bool
) -> None:
    """Check that each of `triggers` can start its workflow. With `for_server`, each webhook's secret must be set.

    Raises:
        UsageError: It lists every error, with its line in `nika.yaml`.
    """
    load_workflow = cache(partial(_load_workflow, project, settings))
    findings: list[Finding] = []
    for trigger in triggers:
        findings += _check_source(trigger, project.root) if for_server else ()
        try:
            workflow = load_workflow(trigger.workflow, trigger.max_cost_usd)
        except NikaError as error:
            findings.append(_build_finding(trigger, find_span(trigger.node, "workflow"), error.message))
        else:
            findings += (*_check_inputs(trigger, workflow), *_check_cost_ceiling(trigger, workflow, settings))
    if findings:
        raise build_settings_error(settings.config, findings)


def require_unattended_start(trigger: Trigger, workflow: Workflow, settings: Project) -> None:
    """Check what an edit to `workflow` may have invalidated, and a run that a person starts does not need.

    Raises:
        UsageError: Nothing limits what the run can spend.
        RefusedError: An assistant wrote the workflow, and nobody has approved it.
    """
    require_approved_content(workflow, settings)
    if findings := list(_check_cost_ceiling(trigger, workflow, settings)):
        raise build_settings_error(settings.config, findings)


def _load_workflow(project: ProjectDirectory, settings: Project, path: str, max_cost_usd: float | None) -> Workflow:
    report = check_file(project.resolve_workflow_path(path), settings, max_cost_usd=max_cost_usd, hints=False)
    if report.workflow is None or not report.valid:
        error = InvalidWorkflowError(report)
        raise NikaError(error.code, f"the workflow is invalid: {error} See `nika check {path}`.")
    require_runnable(report, report.workflow, settings)
    require_approved_content(report.workflow, settings)
    return report.workflow


def _build_finding(trigger: Trigger, span: Span, message: str, fix: str = "") -> Finding:
    return Finding("", f"In trigger `{trigger.name}`, {message}", span, fix=fix)


def _check_source(trigger: Trigger, root: str) -> Iterator[Finding]:
    match trigger.source:
        case Webhook(secret_env=variable) if not os.environ.get(variable, "").strip():
            span = find_span(trigger.node, "webhook", "secret_env")
            yield _build_finding(trigger, span, f"the variable {variable} is not set.", "Set it, and start the server.")
        case FilePattern(pattern=pattern) if os.path.isdir(os.path.join(root, pattern)):
            span = find_span(trigger.node, "files")
            yield _build_finding(trigger, span, f"`{pattern}` is a directory.", f"Write `{pattern}/*`.")


def _check_inputs(trigger: Trigger, workflow: Workflow) -> Iterator[Finding]:
    for name, value in trigger.inputs.items():
        is_checked_later = name in workflow.inputs and find_templates(value)
        if not is_checked_later and (message := find_input_error(workflow, name, value)):
            yield _build_finding(trigger, find_span(trigger.node, "inputs", name, key=True), message)
    for name, declaration in workflow.inputs.items():
        if declaration.required and declaration.default is None and name not in trigger.inputs:
            span = find_span(trigger.node, "inputs", name)
            yield _build_finding(trigger, span, f"input `{name}` is required.", "Give it under `inputs`.")


def _check_cost_ceiling(trigger: Trigger, workflow: Workflow, settings: Project) -> Iterator[Finding]:
    if any(budget is not None for budget in (trigger.max_cost_usd, settings.ceiling, settings.daily_cost_usd)):
        return
    context = AnalysisContext(workflow, settings)
    cost = compute_cost_ceiling(context)
    if cost.ceiling_usd is None and not has_only_free_models(context, cost.unpriced.values()):
        fix = "Give the trigger `max_cost_usd`, or the project `daily_cost_usd`."
        yield _build_finding(trigger, trigger.node.key_span, f"`{trigger.workflow}` has no cost ceiling.", fix)
