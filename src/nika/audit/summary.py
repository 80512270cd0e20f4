"""The summary of a Report: one line for each topic, such as PLAN or PERMITS."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from nika.audit.effects import get_callable_patterns
from nika.audit.model_uses import has_only_free_models
from nika.audit.project_usage import ProjectUsage
from nika.audit.report import Report
from nika.audit.template_fields import get_inline_workflow
from nika.catalog.formatting import format_count, format_dollars, format_names
from nika.language.model import NO_FENCE, Budget, InvokeTool, Task, Workflow

# An error belongs to the first topic with a matching code prefix, or else to SYNTAX.
_CODE_PREFIXES_BY_TOPIC = {
    "SECRETS": ("SEC-006", "SEC-007"),
    "SAFETY": ("SEC-001", "SEC-008", "SEC-009", "SEC-012", "SEC-014", "SEC-015", "EXEC"),
    "PLAN": ("DAG", "COMP-001", "COMP-003", "SEC-003"),
    "PERMITS": ("SEC", "AUTH", "COMP-002"),
    "MODELS": ("PROVIDER", "INFER"),
    "COST": ("COST",),
    "TYPES": ("VAR", "TYPE", "DEFAULT", "VALUES", "COMP-004"),
    "TOOLS": ("INVOKE-001", "MCP", "AGENT"),
    "ARGS": ("INVOKE", "BUILTIN", "DECIDE", "DECISION"),
    "FENCE": ("FENCE",),
}
_MAX_LINE_LENGTH = 600
_UNTRUNCATED_TOPICS = ("PERMITS", "SECRETS")  # a run can do nothing that these lines do not show


class SummaryLine(Struct, frozen=True):
    """One line of the summary. The web API serializes it."""

    name: str  # of the topic
    verdict: Literal["holds", "open", "fails"]
    fact: str


def build_summary_lines(report: Report) -> list[SummaryLine]:
    """Return the summary lines. If the file could not be parsed, only the topics with errors have one."""
    error_counts = Counter(_get_topic(error.code) for error in report.distinct_errors)
    descriptions = _describe_topics(report, report.workflow) if report.workflow else dict.fromkeys(error_counts, "")
    lines = []
    for topic, description in descriptions.items():
        if error_counts[topic]:
            lines.append(SummaryLine(topic, "fails", format_count(error_counts[topic], "error")))
        elif topic == "SAFETY" and (error_counts["SYNTAX"] or error_counts["PLAN"]):
            lines.append(SummaryLine(topic, "open", "not fully checked until the errors above are fixed"))
        else:
            if topic not in _UNTRUNCATED_TOPICS:
                description = description[:_MAX_LINE_LENGTH]
            has_no_ceiling = topic == "COST" and report.cost.ceiling_usd is None and not _is_free_to_run(report)
            is_undetermined = has_no_ceiling or (topic == "MODELS" and report.tasks_without_model)
            lines.append(SummaryLine(topic, "open" if is_undetermined else "holds", description))
    return lines + _build_project_lines(report.project)


def _get_topic(code: str) -> str:
    code = code.removeprefix("NIKA-")
    return next((topic for topic, prefixes in _CODE_PREFIXES_BY_TOPIC.items() if code.startswith(prefixes)), "SYNTAX")


def _build_project_lines(usage: ProjectUsage) -> list[SummaryLine]:
    """These lines are never truncated, since the user decides from them whether to trust the project."""
    lines = [SummaryLine("MCP", "open", f"{name}: {target}") for name, target in usage.mcp_servers.items()]
    lines += (SummaryLine("API", "open", f"{name}: {route}") for name, route in usage.connections.items())
    if usage.sandbox_off:
        lines.append(SummaryLine("SANDBOX", "open", "off: programs run unconfined, outside `permits.fs` and `net`"))
    if usage.needs_trust:
        lines.append(SummaryLine("TRUST", "open", "missing: the settings above apply only after `nika trust`"))
    return lines


def _describe_topics(report: Report, workflow: Workflow) -> dict[str, str]:
    plan = format_names((format_names(wave) for wave in report.waves), " → ")
    missing_models = (
        f"none is named for {format_names(report.tasks_without_model)}" if report.tasks_without_model else ""
    )
    sinks = {
        name: ", ".join(dict.fromkeys(rule.to for rule in secret.egress)) or "nowhere"
        for name, secret in workflow.secrets.items()
    }
    file_tasks = _collect_file_tasks(workflow)
    lifts = [f"{lift.law} on {name}" for name, task in file_tasks.items() for lift in task.lifts]
    tool_call_count = sum(isinstance(task.verb, InvokeTool) for task in file_tasks.values())
    return {
        "SYNTAX": f"{workflow.form} form",
        "PLAN": f"{format_count(len(workflow.tasks), 'task')} in {format_count(len(report.waves), 'wave')}: {plan}",
        "MODELS": "; ".join(filter(None, (format_names(report.models), missing_models))) or "none",
        "COST": _describe_cost(report),
        "SECRETS": "; ".join(f"{name} → {sink}" for name, sink in sinks.items()) or "none",
        "TYPES": f"{format_count(len(workflow.inputs), 'input')}, {format_count(len(workflow.outputs), 'output')}",
        "TOOLS": format_names(_list_tools(workflow)) or "none",
        "ARGS": f"{format_count(tool_call_count, 'tool call')} checked",
        "PERMITS": _describe_permits(report),
        "SAFETY": "trifecta, consent, order and writes hold" + (f"; lifted: {format_names(lifts)}" if lifts else ""),
        "FENCE": _describe_fences(workflow),
    }


def _collect_file_tasks(workflow: Workflow) -> dict[str, Task]:
    """Return the tasks of `workflow` and of its inline workflows, by address."""
    tasks = {}
    for name, task in workflow.tasks.items():
        tasks[name] = task
        if child := get_inline_workflow(task):
            tasks |= {f"{name}/{address}": inner for address, inner in _collect_file_tasks(child).items()}
    return tasks


def _is_free_to_run(report: Report) -> bool:
    """Return whether the ceiling is missing only because every model is a local one or a mock, with no price."""
    cost = report.cost
    if cost.ceiling_usd is not None or not cost.unpriced or report.tasks_without_model or report.context is None:
        return False
    return has_only_free_models(report.context, cost.unpriced.values())


def _describe_cost(report: Report) -> str:
    cost = report.cost
    if _is_free_to_run(report):
        has_mock = any(model.startswith("mock/") for model in report.models)
        return f"no bill: every model is local{' or a mock' if has_mock else ''}"
    notes = []
    if cost.unbounded:
        notes.append(f"unbounded: {format_names(f'{task} ({reason})' for task, reason in cost.unbounded.items())}")
    if cost.unpriced:
        notes.append(f"unpriced: {format_names(f'{task} ({model})' for task, model in cost.unpriced.items())}")
    if cost.ceiling_usd is None:
        return "; ".join(("no ceiling", *notes))
    if not report.models and not notes:
        return "no model is called"
    return "; ".join(
        (f"at most {format_dollars(cost.ceiling_usd)}{', by its budget' if cost.by_budget else ''}", *notes)
    )


def _describe_permits(report: Report) -> str:
    permits = report.permits
    grants_by_verb = {
        "read": ["the working directory (programs only)"] if report.reads_working_directory else permits.read,
        "write": permits.write,
        "reach": permits.hosts,
        "run": ["any program"] if permits.exec is True else permits.exec or (),
        "call": permits.tools,
        "pass": permits.env,
    }
    phrases = (f"{verb} {', '.join(dict.fromkeys(grants))}" for verb, grants in grants_by_verb.items() if grants)
    return "; ".join(phrases) or "none: it only computes"


def _list_tools(workflow: Workflow) -> list[str]:
    names: list[str] = []
    for task in _collect_file_tasks(workflow).values():
        names += (task.verb.tool,) if isinstance(task.verb, InvokeTool) else get_callable_patterns(task)
    return names


def _describe_fences(workflow: Workflow) -> str:
    fence = workflow.fence
    fenced_tasks = [name for name, task in _collect_file_tasks(workflow).items() if task.fence != NO_FENCE]
    filter_count = len(fence.deny_prompt) + len(fence.deny_answer)
    phrases = (
        fence.budget and f"budget {_describe_budget(fence.budget)}",
        fence.resources and "resource limits",
        filter_count and format_count(filter_count, "filter"),
        fence.supervisors and f"supervised by {format_names(supervisor.name for supervisor in fence.supervisors)}",
        fenced_tasks and f"task fences on {format_names(fenced_tasks)}",
    )
    return "; ".join(phrase for phrase in phrases if phrase) or "none"


def _describe_budget(budget: Budget) -> str:
    limits = {"token": budget.tokens, "model call": budget.model_calls, "tool call": budget.tool_calls}
    phrases = [] if budget.cost_usd is None else [format_dollars(budget.cost_usd)]
    return ", ".join(phrases + [format_count(limit, noun) for noun, limit in limits.items() if limit is not None])
