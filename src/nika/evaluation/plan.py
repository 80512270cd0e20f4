"""Everything before an evaluation's first call: the audits, the secrets and the checks of the scorer and the prices."""

import os
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from nika.application.manifest import build_base_manifest
from nika.application.preparation import (
    NO_PROCESSES,
    InvalidWorkflowError,
    require_runnable,
    require_trust,
    resolve_secrets,
)
from nika.audit.check import check_file
from nika.audit.effects import get_callable_patterns, match_builtin_tools
from nika.audit.model_override import ModelOverride
from nika.audit.report import Report
from nika.catalog.prices import get_price, is_free
from nika.catalog.providers import PROVIDERS
from nika.engine.workflow_tree import iter_workflow_tree
from nika.errors import UsageError
from nika.evaluation.options import EvaluationSettings
from nika.evaluation.workspace import Workspaces
from nika.language.model import InvokeTool, Secret, Workflow
from nika.language.values import to_sorted_json
from nika.project.settings import Project
from nika.security.secrets import Secrets, get_secret_label, read_secret
from nika.trace.events import RunStarted

SCORER_INPUTS = ("inputs", "outputs", "expected")
_MAX_DEFAULT_CONCURRENCY = 64
_NO_MODEL = "(no model)"


class AuditedWorkflow(Struct, frozen=True):
    """A workflow that may run here, with one model.

    Attributes:
        model_label: The `model` option, or else the models that the file names.
        manifest: What the manifests of all its runs share.
        uses_change_log: Whether it can show or undo its own file changes, which must then be recorded.
    """

    workflow: Workflow
    report: Report
    model_label: str
    manifest: RunStarted
    uses_change_log: bool

    @property
    def starts_processes(self) -> bool:
        return self.manifest.sandbox != NO_PROCESSES


class EvaluationPlan(Struct, frozen=True):
    """What an evaluation runs. `variants` has the workflow once for each model."""

    project: Project
    settings: EvaluationSettings
    variants: list[AuditedWorkflow]
    scorer: AuditedWorkflow | None
    secrets: Secrets
    workspaces: Workspaces

    def compute_digest(self, cases_digest: str) -> str:
        """Return the hash of everything but data files that the results depend on."""
        sources = [
            (audited.model_label, audited.report.models, member.path, member.sha256, member.includes)
            for audited in (*self.variants, *filter(None, [self.scorer]))
            for member in iter_workflow_tree(audited.workflow)
        ]
        settings = self.settings
        options = (settings.repeat, settings.record, settings.replay, sorted(settings.tools), self.project.config)
        return sha256(to_sorted_json([sources, options, cases_digest])).hexdigest()

    def select_concurrency(self, variant: AuditedWorkflow) -> int:
        """Return how many cases run at once. By default none waits for another, so that its time is its own."""
        if self.settings.concurrency:
            return self.settings.concurrency
        limits = [_MAX_DEFAULT_CONCURRENCY]
        for audited in filter(None, (variant, self.scorer)):
            if audited.starts_processes or audited.report.project.mcp_servers:
                limits.append(2 * (os.process_cpu_count() or 1))
        for name in {model.partition("/")[0] for model in variant.report.models}:
            project_limits, provider = self.project.limits.get(name), PROVIDERS.get(name)
            limit = (project_limits and project_limits.concurrency) or (provider and provider.concurrency)
            limits.append(limit or _MAX_DEFAULT_CONCURRENCY)
        return min(limits)


def build_plan(path: str, settings: EvaluationSettings, project: Project) -> EvaluationPlan:
    """Audit the workflow at `path` with each model, and its scorer.

    Raises:
        RefusedError: The audit refuses one of them (InvalidWorkflowError).
        UsageError: One cannot run here, or an option does not fit them.
    """
    if "-" in (path, settings.scorer):
        raise UsageError("NIKA-USAGE-001", "an evaluation reads its workflow once for each model, so give a file.")
    if settings.replay:
        if not os.path.isdir(os.path.join(project.root, settings.replay)):
            message = f"there is no directory `{settings.replay}`. Create it with --record {settings.replay}"
            raise UsageError("NIKA-USAGE-002", message)
        project = replace(project, limits={}, daily_cost_usd=None)
    variants = [_audit_workflow(path, model, settings, project) for model in settings.models or [None]]
    scorer = _audit_scorer(settings.scorer, settings, project) if settings.scorer else None
    members = [*variants, *filter(None, [scorer])]
    if settings.max_cost_usd is not None:
        _require_prices(members, project)
    resolve_secret = _read_optional_secret if settings.replay else read_secret
    secrets = resolve_secrets(variants[0].workflow, project, resolve_secret)
    if scorer:
        resolve_secrets(scorer.workflow, project, resolve_secret, secrets)
    permits = list(dict.fromkeys(member.report.permits for member in members))
    workspaces = Workspaces(
        project,
        permits,
        starts_processes=any(member.starts_processes for member in members),
        uses_change_log=any(member.uses_change_log for member in members),
    )
    return EvaluationPlan(project, settings, variants, scorer, secrets, workspaces)


def _audit_workflow(path: str, model: str | None, settings: EvaluationSettings, project: Project) -> AuditedWorkflow:
    report = check_file(path, project, model=model, hints=False)
    workflow, function_groups = report.workflow, sorted(settings.tools)
    if workflow is None or not report.valid:
        raise InvalidWorkflowError(report)
    sandbox = require_runnable(report, workflow, project)
    require_trust(report, project, function_groups, starts_processes=sandbox != NO_PROCESSES)
    manifest = replace(
        build_base_manifest(workflow, project, sandbox),
        model=model,
        model_exempt_tasks=[] if model else None,
        retained_models=report.retained_models or None,
        max_cost_usd=project.ceiling,
        function_groups=function_groups or None,
    )
    model_label = model or ", ".join(report.models) or _NO_MODEL
    return AuditedWorkflow(workflow, report, model_label, manifest, _uses_change_log(workflow))


def _uses_change_log(workflow: Workflow) -> bool:
    for task in (task for member in iter_workflow_tree(workflow) for task in member.tasks.values()):
        patterns = (task.verb.tool,) if isinstance(task.verb, InvokeTool) else get_callable_patterns(task)
        if any(tool.uses_change_log for tool in match_builtin_tools(patterns)):
            return True
    return False


def _audit_scorer(path: str, settings: EvaluationSettings, project: Project) -> AuditedWorkflow:
    """The scorer keeps its own model, so that all models have one judge, unless they are mocks, which never cost."""
    is_mocked = bool(settings.models) and all(ModelOverride(model).is_mock for model in settings.models)
    scorer = _audit_workflow(path, settings.models[0] if is_mocked else None, settings, project)
    if "score" not in scorer.workflow.outputs:
        raise UsageError("NIKA-EVAL-004", f"the scorer {path} has no output `score`. Add one, from 0 to 1.")
    for name, declaration in scorer.workflow.inputs.items():
        if name not in SCORER_INPUTS and declaration.required and declaration.default is None:
            message = f"the scorer {path} requires the input `{name}`, but gets only: {', '.join(SCORER_INPUTS)}."
            raise UsageError("NIKA-EVAL-004", f"{message} Give `{name}` a default.")
    return scorer


def _require_prices(members: list[AuditedWorkflow], project: Project) -> None:
    for model in (model for member in members for model in member.report.models):
        if get_price(model, project.prices) is None and not is_free(model):
            message = f"`{model}` has no known price, so --max-cost-usd cannot hold. Add it to `prices` in nika.yaml."
            raise UsageError("NIKA-USAGE-001", message)


def _read_optional_secret(name: str, secret: Secret, root: str) -> str:
    """A recording holds a token in place of a secret, so any value replays it."""
    try:
        return read_secret(name, secret, root)
    except UsageError:
        return f"placeholder-for-{get_secret_label(secret)}-secret"
