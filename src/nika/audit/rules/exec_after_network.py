"""No program runs downstream of the network, so that remote content cannot reach a shell."""

from collections.abc import Iterable, Iterator

from nika.audit.context import AnalysisContext
from nika.audit.dependency_path import format_dependency_path
from nika.audit.effects import Effects, get_effects, get_verb_span
from nika.language.findings import Finding, Hint, downgrade_unless_portable
from nika.language.model import Agent, InvokeTool, Task

_FIX = "Run the program first, or on a branch of its own; or do the step with a tool such as `nika:jq`."


def check_exec_after_network(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report each process that depends on a task with network access, and each agent or loop that has both.

    The specification also counts an MCP tool as network access.
    """
    effects_by_task, tasks = get_effects(context), context.workflow.tasks
    network_tasks = [name for name, effects in effects_by_task.items() if _uses_network(tasks[name], effects)]
    findings = list(_iter_findings(context, network_tasks, "has used the network"))
    yield from findings
    reported_tasks = {finding.task for finding in findings}
    mcp_tasks = [name for name, effects in effects_by_task.items() if effects.uses_mcp]
    for finding in _iter_findings(context, mcp_tasks, "has called an MCP tool"):
        if finding.task not in reported_tasks:
            yield downgrade_unless_portable(finding, portable=context.portable)


def _uses_network(task: Task, effects: Effects) -> bool:
    """The specification exempts a notification on a literal channel other than the webhook. It returns no content."""
    verb = task.verb
    if isinstance(verb, InvokeTool) and verb.tool == "nika:notify" and isinstance(verb.args, dict):
        channel = verb.args.get("channel", "webhook")
        return channel == "webhook" or not isinstance(channel, str)
    return effects.uses_network


def _iter_findings(context: AnalysisContext, source_tasks: Iterable[str], action: str) -> Iterator[Finding]:
    """Yield a finding for each process that runs after one of `source_tasks`, of which `action` is the predicate."""
    sources = set(source_tasks)
    origins: dict[str, str] = {}  # for each task at or downstream of a source, that source
    predecessors: dict[str, str] = {}
    for task in context.sorted_tasks if sources else ():
        name, span = task.name, get_verb_span(task)
        runs_program = bool(get_effects(context)[name].commands)
        if producer := next((other for other in context.dependencies[name] if other in origins), None):
            origins[name], predecessors[name] = origins[producer], producer
            if runs_program:
                path = format_dependency_path(origins[name], name, predecessors)
                detail = f"`{name}` runs a program after `{origins[name]}` {action}: {path}"
                yield Finding("NIKA-SEC-015", detail, span, name, _FIX)
        elif runs_program and name in sources and isinstance(task.verb, Agent):
            fix = "Give the commands and the network tools to separate agents."
            yield Finding("NIKA-SEC-015", f"`{name}` could run a command after it {action}.", span, name, fix)
        elif runs_program and name in sources and task.loop and task.loop.max_iterations > 1:
            detail = f"`{name}` runs a program after its previous iteration {action}."
            yield Finding(
                "NIKA-SEC-015", detail, span, name, "Run the program before the loop, or in a loop of its own."
            )
        if name in sources:
            origins[name] = name
