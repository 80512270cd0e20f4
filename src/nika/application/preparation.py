"""Everything before a run's first event: the audit, the inputs, the secrets, and what a resume takes over.

Every reason to refuse a run is raised from here, before a trace exists.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nika.application.control import get_login_name
from nika.application.manifest import build_base_manifest, list_output_files
from nika.application.options import Options, StrPath, validate_options
from nika.application.schedule_options import apply_schedule_options
from nika.application.task_options import apply_directive_options, validate_task_options
from nika.audit.check import check_parse_result
from nika.audit.model_override import ModelOverride
from nika.audit.report import Report
from nika.catalog.providers import PROVIDERS
from nika.catalog.tools import TOOLS
from nika.engine.spec import RunSpec
from nika.engine.workflow_tree import iter_workflow_tree
from nika.errors import RefusedError, UsageError
from nika.language.inputs import bind_inputs, parse_input_text
from nika.language.loader import ParseResult, load_workflow_file
from nika.language.model import Agent, Exec, Infer, InvokeTool, Secret, Workflow
from nika.language.routes import find_unsupported_task_reason
from nika.language.values import from_stored_json, to_plain, to_stored_json
from nika.project.settings import Project
from nika.security.secrets import Secrets, read_secret
from nika.trace.checkpoint import Checkpoint
from nika.trace.events import RunStarted
from nika.trace.file import generate_run_id
from nika.trace.store import ResumeLock, TraceStore

if TYPE_CHECKING:
    from nika.application.previous_attempt import PreviousAttempt

type SecretResolver = Callable[[str, Secret, str], str]  # takes a secret's name, its declaration and the project root

NO_PROCESSES = "unused"  # the manifest's `sandbox` for a workflow that starts no process


class InvalidWorkflowError(RefusedError):
    """The audit refused the workflow. `report` holds every finding."""

    def __init__(self, report: Report) -> None:
        first, *others = report.distinct_errors
        location = f"{first.file or report.path}:{first.span.line}:{first.span.column}"
        suffix = f" (and {len(others):,} more)" if others else ""
        super().__init__(first.code, f"{location}: {first.detail}{suffix}")
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:  # an exception that cannot be unpickled breaks a whole process pool
        return type(self), (self.report,)


class PreparedRun(Struct, frozen=True):
    """All that a backend needs to start an attempt. `resume_lock` is None unless it continues another."""

    workflow: Workflow
    project: Project
    secrets: Secrets
    spec: RunSpec
    resume_lock: ResumeLock | None


@contextmanager
def prepare_run(
    path: StrPath, options: Options, project: Project, resolve_secret: SecretResolver = read_secret
) -> Iterator[PreparedRun]:
    """Prepare a run of the workflow at `path`. Nobody else can resume the same run during the block. It blocks on I/O.

    Raises:
        RefusedError: The audit refuses the workflow (InvalidWorkflowError), or the trace cannot be resumed.
        UsageError: An option, input or secret is invalid, or this machine cannot run the workflow.
    """
    options, path = validate_options(options), os.fspath(path)
    parsed = load_workflow_file(path, root=project.root)
    trace = options.get("resume")
    if not trace or parsed.workflow is None or parsed.findings:
        yield _prepare_attempt(parsed, path, options, project, resolve_secret, None)
        return
    from nika.application.previous_attempt import lock_previous_attempt

    with lock_previous_attempt(TraceStore(project.root), os.fspath(trace), parsed.workflow.name) as previous:
        yield _prepare_attempt(parsed, path, previous.inherit_options(options), project, resolve_secret, previous)


def resolve_secrets(
    workflow: Workflow, project: Project, resolve_secret: SecretResolver = read_secret, secrets: Secrets | None = None
) -> Secrets:
    """Return the secrets that `workflow` and its descendants declare, and the providers' keys, to redact as well.

    They are added to `secrets`, if that is given.
    """
    secrets = Secrets() if secrets is None else secrets
    for member in iter_workflow_tree(workflow):
        for name, secret in member.secrets.items():
            secrets.declare_secret(secret, resolve_secret(name, secret, project.root))
    for provider in PROVIDERS.values():
        for variable in provider.all_key_variables:
            secrets.add_credential(os.environ.get(variable, "").strip(), variable)
    return secrets


def require_runnable(report: Report, workflow: Workflow, project: Project) -> str:
    """Refuse a valid workflow that cannot run here, and return the name of the sandbox for its processes.

    Raises:
        UsageError: A task has no model, or a process needs a sandbox that this machine lacks.
        RefusedError: A task calls a media tool, or has no route that this engine runs.
    """
    if report.tasks_without_model:
        message = f"task `{report.tasks_without_model[0]}` has no model. Set `model:` in the file, or give --model."
        raise UsageError("NIKA-USAGE-001", message)
    starts_processes = False
    for member in iter_workflow_tree(workflow):
        for task in member.tasks.values():
            verb = task.verb
            starts_processes |= isinstance(verb, Exec) or (isinstance(verb, Agent) and bool(verb.commands))
            if isinstance(verb, InvokeTool) and verb.tool in TOOLS and TOOLS[verb.tool].kind == "media":
                message = f"task `{task.name}` calls `{verb.tool}`, and this engine runs no media tools."
                raise RefusedError("NIKA-USAGE-008", message)
            if isinstance(verb, Agent) and (verb.vision or verb.images):
                key = "agent.vision" if verb.vision else "agent.images"
                message = f"task `{task.name}` has `{key}`, which needs an agent application. This engine runs none."
                raise RefusedError("NIKA-INFER-006", message)
            if isinstance(verb, Infer | Agent) and (reason := find_unsupported_task_reason(member, verb)):
                raise RefusedError("NIKA-USAGE-008", f"task `{task.name}` cannot run: {reason}")
    if not starts_processes:
        return NO_PROCESSES
    if not project.sandbox:
        return "noop"
    from nika.security.sandbox.selection import select_backend

    return select_backend(project.sandbox_backend).name


def _prepare_attempt(
    parsed: ParseResult,
    path: str,
    options: Options,
    project: Project,
    resolve_secret: SecretResolver,
    previous: PreviousAttempt | None,
) -> PreparedRun:
    model = previous.select_model(options.get("model")) if previous else options.get("model")
    max_cost_usd = options.get("max_cost_usd")
    max_cost_usd = project.ceiling if max_cost_usd is None else max_cost_usd
    report = check_parse_result(parsed, path, project, model=model, max_cost_usd=max_cost_usd, hints=False)
    workflow = report.workflow
    if workflow is None or not report.valid:
        raise InvalidWorkflowError(report)
    function_groups = sorted(options.get("tools", ()))
    if previous:
        previous.require_not_undone(options, project.root)
        previous.require_resumable(workflow, report, project, function_groups)
    sandbox = require_runnable(report, workflow, project)
    require_trust(report, project, function_groups, starts_processes=sandbox != NO_PROCESSES)

    secrets = resolve_secrets(workflow, project, resolve_secret)
    previous_manifest = previous.state.manifest if previous else RunStarted()
    provided_inputs = _collect_inputs(workflow, secrets.detokenize_secrets(previous_manifest.provided_inputs), options)
    inputs = bind_inputs(workflow, provided_inputs)
    validate_task_options(workflow, options, is_resume=previous is not None)

    run_id = generate_run_id()
    override = ModelOverride(model) if isinstance(model, str) else model
    output_files = list_output_files(project.root, previous_manifest)
    manifest = replace(
        build_base_manifest(workflow, project, sandbox),
        run_id=run_id if workflow.seed is None else None,
        resumed_from=previous.run_id if previous else None,
        first_run_id=(previous_manifest.first_run_id or previous.run_id) if previous else None,
        first_started_ns=previous_manifest.first_started_ns,
        provided_inputs=secrets.tokenize_secrets(provided_inputs),
        model=override.model if override else None,
        models=report.models or None,
        model_exempt_tasks=sorted(override.exempt_tasks) if override else None,
        retained_models=report.retained_models or None,
        max_cost_usd=max_cost_usd,
        target_task=options.get("task"),
        function_groups=function_groups or None,
        output_files=output_files or None,
    )
    spec = RunSpec(
        id=run_id,
        manifest=apply_schedule_options(manifest, options, previous_manifest if previous else None),
        inputs=secrets.tokenize_secrets(inputs),
        checkpoint=Checkpoint(),
        retry_interrupted=options.get("retry_interrupted", False),
        user_name=options.get("by") or get_login_name(),
        unreviewed_files=(*output_files, *_iter_workflow_files(workflow, project.root)),
    )
    if previous:
        from nika.application.resume import prepare_resume

        spec = prepare_resume(spec, previous, workflow, project, options, secrets)
    apply_directive_options(workflow, options, spec.checkpoint)
    return PreparedRun(workflow, project, secrets, spec, previous.resume_lock if previous else None)


def require_trust(
    report: Report, project: Project, function_groups: Collection[str], *, starts_processes: bool
) -> None:
    """Raise UntrustedProjectError if the workflow of `report` needs a setting that the user has not trusted."""
    servers = [name for name in project.find_permitted_servers(report.permits.tools) if name not in function_groups]
    project.require_trust(spawns_processes=starts_processes, servers=servers)
    if project.trusted and project.config != project.root and (privileged := project.get_privileged_settings()):
        with suppress(OSError):  # lets a server resume the run with this `config`, which it takes from the trace
            privileged.record_trust()


def _collect_inputs(workflow: Workflow, previous_inputs: dict[str, Any], options: Options) -> dict[str, Any]:
    """Merge the previous attempt's inputs, the `variables` option and the `inputs` option. Later ones win."""
    inputs = {name: value for name, value in previous_inputs.items() if name in workflow.inputs}
    for name, text in options.get("variables", {}).items():
        inputs[name] = parse_input_text(text, workflow.inputs.get(name))
    inputs |= options.get("inputs", {})
    return {name: _normalize_input(name, value) for name, value in inputs.items()}


def _normalize_input(name: str, value: Any) -> Any:
    """Return `value` as a resume will read it from the trace, or raise UsageError if it is not JSON."""
    try:
        text = to_stored_json(value)
        if b"null" in text:  # which is also how NaN and the infinities are encoded
            from json import dumps

            dumps(to_plain(value), allow_nan=False)
        return from_stored_json(text)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError("NIKA-USAGE-003", f"input `{name}` cannot be written as JSON: {error}.") from None


def _iter_workflow_files(workflow: Workflow, root: str) -> Iterator[str]:
    """Yield the name of each workflow file, and of its target if it is a symbolic link."""
    for member in iter_workflow_tree(workflow):
        path = os.path.join(root, member.path)
        for resolved_path in (os.path.normpath(path), os.path.realpath(path)):
            yield resolved_path.removeprefix(root + "/")
