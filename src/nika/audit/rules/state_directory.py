"""Only its own workflow names a state directory.

The specification also requires that workflow to be *closed*: unable to get private data that it could store there.
Without `--portable` it need not be, because the trifecta counts whatever else it reads.
"""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.data_flow import RecordPart
from nika.audit.effective_permits import get_permits
from nika.audit.effects import get_effects, get_verb_span
from nika.audit.template_fields import get_body_values, iter_template_values
from nika.language.findings import Finding, Span
from nika.language.globs import is_within, normalize_path
from nika.language.hosts import canonicalize_host, is_loopback
from nika.language.model import Infer, InvokeTool, Task
from nika.language.state_directory import is_state_path
from nika.language.yaml_tree import find_span

_CODE = "NIKA-AUTH-013"
_CLOSED_TOOLS = frozenset(
    f"nika:{name}"
    for name in (
        *("fetch", "read", "write", "edit", "notify", "log", "emit", "assert", "wait"),
        *("jq", "json_diff", "json_merge_patch", "date", "uuid", "url"),
    )
)

type _Opening = tuple[str, Span, str | None]  # what keeps a workflow from being closed, where, and in which task


def check_state_directory(context: AnalysisContext) -> Iterator[Finding]:
    """Report calls of a workflow that has state, and under `--portable` what keeps one from being closed."""
    for name, child in context.children.items():
        if not child.caller and get_permits(child).state_directory:
            detail = f"`{child.workflow.path}` names its state directory, so it cannot run as a child workflow."
            fix = "Keep the state in this workflow, and pass it to the child under `args`."
            yield Finding(_CODE, detail, get_verb_span(context.workflow.tasks[name]), name, fix)
    if context.portable and not context.caller and get_permits(context).state_directory:
        openings = (*_iter_open_settings(context), *_iter_open_tasks(context), *_iter_open_values(context))
        for predicate, span, task_name in openings:
            detail = f"The specification gives a state directory only to a closed workflow, and this one {predicate}."
            yield Finding(_CODE, detail, span, task_name, "Remove that, or check without `--portable`.")


def _iter_open_settings(context: AnalysisContext) -> Iterator[_Opening]:
    permits, node = get_permits(context), context.workflow.node
    for index, entry in enumerate(permits.read):
        if not is_state_path(entry):
            yield f"may read `{entry}`", find_span(node, "permits", "fs", "read", index), None
    for index, host in enumerate(map(canonicalize_host, permits.hosts)):
        if is_loopback(host) or host.endswith(".localhost"):
            yield f"may reach `{host}`", find_span(node, "permits", "net", "http", index), None
    if permits.exec:
        yield "may run programs", find_span(node, "permits", "exec"), None
    if node.get("inputs"):
        yield "has `inputs`", find_span(node, "inputs", key=True), None


def _iter_open_tasks(context: AnalysisContext) -> Iterator[_Opening]:
    secret_readers: set[str] = set()
    for task in context.sorted_tasks:
        if predicate := _describe_open_verb(context, task):
            yield predicate, get_verb_span(task), task.name
        if notification := next(filter(secret_readers.__contains__, context.dependencies[task.name]), None):
            yield f"has a task that depends on `{notification}`, which gets a secret", get_verb_span(task), task.name
        sources = context.data_flow.find_sources(task, (task.bindings, get_body_values(task)))
        if secret := next((source for source in sources if source.root == "secrets"), None):
            if isinstance(task.verb, InvokeTool) and task.verb.tool == "nika:notify":
                secret_readers.add(task.name)
            else:
                yield f"gives the secret `{secret.name}` to something other than `nika:notify`", secret.span, task.name


def _describe_open_verb(context: AnalysisContext, task: Task) -> str | None:
    verb, accesses = task.verb, get_effects(context)[task.name].accesses
    if isinstance(verb, Infer):
        verb_node = task.node.get("infer")
        prompt_nodes = (verb_node and verb_node.get(key) for key in ("prompt", "system", "schema"))
        includes_file = context.workflow.includes and any(node and node.get("file") for node in prompt_nodes)
        return "reads a file into a prompt" if accesses or includes_file else None
    if not isinstance(verb, InvokeTool):
        return f"has the `{verb.keyword}` task `{task.name}`"
    if verb.tool not in _CLOSED_TOOLS or not isinstance(verb.args, dict):
        return f"calls `{verb.tool}`"
    if "connection" in verb.args:
        return "uses a connection"
    root = context.project.root
    directory = normalize_path(get_permits(context).state_directory, root)
    targets = (normalize_path(access.exact_target or "/", root) for access in accesses)
    inspects_target = verb.tool == "nika:edit" or verb.args.get("overwrite", True) is not True
    if inspects_target and not all(is_within(target, directory) for target in targets):
        return f"lets `{verb.tool}` inspect a file outside that directory"
    return None


def _iter_open_values(context: AnalysisContext) -> Iterator[_Opening]:
    for task, value in iter_template_values(context.workflow):
        for source in context.data_flow.find_sources(task, value):
            if source.part in (RecordPart.ERROR_TEXT, RecordPart.ERROR_CLASS) and not source.via:
                yield (
                    f"reads more of the error of `{source.name}` than its `code`",
                    source.span,
                    task.name if task else None,
                )
