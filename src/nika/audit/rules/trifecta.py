"""Private data, untrusted content and an exfiltration channel may be combined only behind a person's approval.

The permits of the file determine whether it has private data and a channel. A finding also requires an actual flow:
untrusted content in the arguments of a task that can exfiltrate. A `when:` carries no data, so it is not a flow.
"""

from collections.abc import Iterator
from itertools import groupby, islice

from nika.audit.approvals import get_approvals
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.dependency_path import MAX_PATH_STEPS
from nika.audit.effective_permits import can_read_working_directory, get_permits, get_task_permits
from nika.audit.effects import (
    Effects,
    ResourceAccess,
    get_callable_patterns,
    get_effects,
    get_verb_span,
    list_connections,
)
from nika.audit.inline_scopes import get_inline_child
from nika.audit.taint import Flow, Taint, list_flows
from nika.audit.untrusted_content import (
    UNTRUSTED,
    PortableUntrustedContent,
    UntrustedContent,
    get_trigger_inputs,
    has_untrusted_source,
    returns_untrusted_content,
)
from nika.language.findings import Finding, Hint, downgrade_unless_portable
from nika.language.globs import get_literal_prefix, normalize_path
from nika.language.model import Agent, InvokeTool, Task
from nika.language.permits import matches_tool
from nika.language.state_directory import is_state_path

_GATE_FIX = "Put a `nika:prompt` with no `default` (and not `risk: low`) before it, and run it only on a yes."
_READ_FIX = " Or remove `fs.read`, or the permit that lets data out."
_IMPLICIT_READ_FIX = (
    " Without `fs.read`, programs read the working directory; `fence: {permits: {fs: {read: []}}}` on each stops that."
)
_DIFF_TOOL = "nika:diff"  # shows the earlier content of the files that the run has changed
_MAX_TRACED_FLOWS = 10 * MAX_PATH_STEPS


def check_trifecta(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report each task through which untrusted content could exfiltrate private data without approval."""
    file_context = context.file_context
    if not (private_data := _describe_private_data(file_context)) or not (channel := _describe_channel(file_context)):
        return
    (phrase, removal_fix), (taint, portable_taint) = private_data, _get_taints(file_context)
    for task in _list_unapproved_senders(context):
        route = None if context.portable else _find_route(context, task, taint)
        if not (reported_route := route or _find_route(context, task, portable_taint)):
            continue
        detail = (
            f"Untrusted content reaches `{task.name}` ({reported_route}), in a workflow that {phrase} and "
            f"{channel}, with no person in between."
        )
        fix = _GATE_FIX
        if gate_name := get_approvals(context).find_untested_gate(task):
            detail += f" It runs whatever the answer to `{gate_name}` is."
            fix = f"Bind that answer under `with:` and test it in `when:`, or make `{gate_name}` a `mode: confirm`."
        finding = Finding("NIKA-SEC-009", detail, get_verb_span(task), task.name, fix + removal_fix)
        yield finding if route else downgrade_unless_portable(finding, portable=context.portable)


@cached_analysis
def _get_taints(file_context: AnalysisContext) -> tuple[Taint, Taint]:
    return UntrustedContent(), PortableUntrustedContent()


def _is_sandboxed(context: AnalysisContext) -> bool:
    return context.project.sandbox and not context.portable


@cached_analysis
def _describe_private_data(context: AnalysisContext) -> tuple[str, str] | None:
    """Return a phrase for the private data that the file can read and advice on giving it up, or None for neither."""
    if not context.portable and can_read_working_directory(context):
        return "reads private files", _READ_FIX + _IMPLICIT_READ_FIX
    if not all(map(is_state_path, get_permits(context).read)):
        return "reads private files", _READ_FIX
    for name in list_connections(context):
        if context.project.connections[name].reads_private:
            fix = f" If `{name}` serves only public data, give it `reads_private: false` in nika.yaml."
            return f"reads private data through the connection `{name}`", fix
    tasks = (task for member in context.list_with_descendants() for task in member.workflow.tasks.values())
    if get_permits(context).write and any(map(_may_call_diff, tasks)):
        return f"reads private files through `{_DIFF_TOOL}`", f" Or do without `{_DIFF_TOOL}`."
    return None


def _may_call_diff(task: Task) -> bool:
    patterns = (task.verb.tool,) if isinstance(task.verb, InvokeTool) else get_callable_patterns(task)
    return _DIFF_TOOL in patterns and matches_tool(patterns, _DIFF_TOOL)


@cached_analysis
def _describe_channel(context: AnalysisContext) -> str | None:
    """Return a phrase for the exfiltration channel that the permits open, or None if there is none."""
    permits, root = get_permits(context), context.project.root
    if permits.hosts:
        return "can reach the network"
    if permits.exec and not _is_sandboxed(context):
        return "can run unconfined programs"
    root_prefix = f"{root.rstrip('/')}/"
    if any(
        not f"{normalize_path(get_literal_prefix(pattern), root)}/".startswith(root_prefix) for pattern in permits.write
    ):
        return "can write outside the project"
    return None


def _list_unapproved_senders(context: AnalysisContext) -> list[Task]:
    """Return the tasks that untrusted content could make exfiltrate. An inline workflow's are listed in its context."""
    if not has_untrusted_source(context.file_context):
        return []
    tasks = (task for task in context.sorted_tasks if not get_inline_child(context, task))
    return [task for task in tasks if _can_exfiltrate_unapproved(context, task)]


def _can_exfiltrate_unapproved(context: AnalysisContext, task: Task) -> bool:
    effects = get_effects(context)[task.name]
    if not effects.is_external or get_approvals(context).is_gated(task.name):
        return False
    if task.name in context.children and not _has_unapproved_sender(context.children[task.name]):
        return False
    if (
        effects.uses_network
        or effects.uses_mcp
        or any(_is_shared_write(context, access) for access in effects.accesses)
    ):
        return True
    return bool(effects.commands) and (not _is_sandboxed(context) or bool(get_task_permits(context, task).hosts))


def _is_shared_write(context: AnalysisContext, access: ResourceAccess) -> bool:
    """Return whether `access` writes where others can read. Only its workflow reads a state directory."""
    path = normalize_path(access.exact_target, context.project.root) if access.exact_target else ""
    return access.mode == "write" and (context.portable or not is_state_path(path))


@cached_analysis
def _has_unapproved_sender(context: AnalysisContext) -> bool:
    return any(_can_exfiltrate_unapproved(context, task) for task in context.workflow.tasks.values())


@cached_analysis
def _has_exposure(context: AnalysisContext) -> bool:
    """Return whether a task of a child file, or of its inline workflows, acts on untrusted content unapproved."""
    taint, _ = _get_taints(context.file_context)
    inline_children = (child for child in context.children.values() if child.workflow.is_inline)
    has_own_exposure = any(_find_route(context, task, taint) for task in _list_unapproved_senders(context))
    return has_own_exposure or any(map(_has_exposure, inline_children))


def _find_route(context: AnalysisContext, task: Task, taint: Taint) -> str | None:
    """Return a phrase for how untrusted content gets into `task`, or None if it does not."""
    effects, sources = get_effects(context)[task.name], context.data_flow.find_verb_sources(task)
    if carrier := taint.find_carrier(list_flows(context, sources), UNTRUSTED):
        return _format_route(taint, carrier, task.name)
    receives_data = any(source.is_task_data or (source.root == "inputs" and context.caller) for source in sources)
    if isinstance(task.verb, Agent) and returns_untrusted_content(effects):
        return "through its own tools" if receives_data or _has_own_read(context, task, effects) else None
    if receives_data and task.name in context.children and _has_exposure(context.children[task.name]):
        return "inside the child workflow"
    return None


def _has_own_read(context: AnalysisContext, agent: Task, effects: Effects) -> bool:
    """Return whether `agent`, which has `effects`, can get private data without another task."""
    has_access = any(access.mode == "read" or access.connection for access in effects.accesses)
    has_reading_tool = "nika:image_generate" in effects.tools or _may_call_diff(agent)
    return (
        has_access or has_reading_tool or effects.uses_mcp or bool(effects.commands) or bool(context.workflow.includes)
    )


def _format_route(taint: Taint, carrier: Flow, destination: str) -> str:
    """Return the names of the tasks from the origin of the content in `carrier` to `destination`."""
    flows = list(islice(taint.iter_path(carrier, UNTRUSTED), _MAX_TRACED_FLOWS))
    names = [name for name, _ in groupby(source.name for _, source in flows if source.root == "tasks")]
    origin_context, origin_source = flows[-1]
    if origin_source.root == "inputs" and (trigger := get_trigger_inputs(origin_context).get(origin_source.name)):
        names.append(f"trigger `{trigger}`")
    is_truncated = len(names) >= MAX_PATH_STEPS
    origin = ["…", *names[-1:] * (len(flows) < _MAX_TRACED_FLOWS)] if is_truncated else []
    return " → ".join(reversed([destination, *names[: MAX_PATH_STEPS - 1], *origin]))
