"""Only a person answers a high-risk question, and a supervisor's rules stay within what it is granted."""

import fnmatch
from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import get_callable_patterns
from nika.audit.gates import UNKNOWN_RISK, get_gates
from nika.catalog.formatting import format_suggestion
from nika.language.directives import get_directive_denial_reason, is_question
from nika.language.findings import Finding
from nika.language.model import InvokeWorkflow, Supervisor, SupervisorRule, Task
from nika.language.permits import matches_tool
from nika.language.questions import can_answer
from nika.language.yaml_tree import find_span


def check_oversight(context: AnalysisContext) -> Iterator[Finding]:
    """Report automatic answers to high-risk questions, invalid `owns` entries, and rules that are never allowed."""
    yield from _check_high_risk_questions(context)
    supervisor_by_task: dict[str, str] = {}
    for supervisor in () if context.caller else context.workflow.fence.supervisors:
        yield from _check_supervisor(context, supervisor, supervisor_by_task)


def _check_high_risk_questions(context: AnalysisContext) -> Iterator[Finding]:
    for name, gate in get_gates(context).items():
        if gate.risk != "high":
            continue
        task = context.workflow.tasks[name]
        if gate.default is not None and gate.default is not False and not can_answer("default", gate.risk):
            detail = f"`{name}` is high-risk, so only a person may answer it; its `default` can only be false."
            span = find_span(task.node, "invoke", "args", "default")
            yield Finding("NIKA-FENCE-005", detail, span, name, "Remove the `default`, or write `default: false`.")
        if task.on_error and task.on_error.recover is not None and task.on_error.recover is not False:
            detail = f"`{name}` is high-risk, so only a person may answer it; `recover` would answer instead."
            span = find_span(task.node, "on_error", "recover")
            yield Finding("NIKA-FENCE-005", detail, span, name, "Remove it, or write `recover: false`.")


def _check_supervisor(
    context: AnalysisContext, supervisor: Supervisor, supervisor_by_task: dict[str, str]
) -> Iterator[Finding]:
    """Check one supervisor, and add the tasks that it owns to `supervisor_by_task`."""
    workflow, key_path = context.workflow, ("fence", "supervisors", supervisor.name)
    file_tasks = [
        (member, task) for member in context.list_with_inline_workflows() for task in member.workflow.tasks.values()
    ]
    task_names = dict.fromkeys([*workflow.tasks, *(task.name for _, task in file_tasks)])
    owned_names: set[str] = set()
    for index, pattern in enumerate(supervisor.owns):
        span = find_span(workflow.node, *key_path, "owns", index)
        names = [pattern] if pattern in task_names else fnmatch.filter(task_names, pattern)
        if not names:
            detail = f"`{pattern}` names no task.{format_suggestion(pattern, task_names)}"
            yield Finding("NIKA-FENCE-004", detail, span, fix="Name a task, or a pattern such as `review_*`.")
        conflicts = [name for name in names if supervisor_by_task.setdefault(name, supervisor.name) != supervisor.name]
        if conflicts:
            detail = f"`{conflicts[0]}` is owned by both `{supervisor_by_task[conflicts[0]]}` and `{supervisor.name}`."
            yield Finding("NIKA-FENCE-004", detail, span, conflicts[0], "Give each task at most one supervisor.")
        owned_names.update(names)
    owned_tasks = [(member, task) for member, task in file_tasks if task.name in owned_names]
    for index, rule in enumerate(supervisor.rules) if owned_tasks else ():
        if denial_reason := _find_rule_denial(supervisor, rule, owned_tasks):
            span = find_span(workflow.node, *key_path, "rules", index, "do")
            fix = "Change the rule, or what the supervisor owns and may do."
            yield Finding("NIKA-FENCE-004", f"This rule could never be allowed: {denial_reason}.", span, fix=fix)


def _find_rule_denial(
    supervisor: Supervisor, rule: SupervisorRule, tasks: list[tuple[AnalysisContext, Task]]
) -> str | None:
    """Return why the directive of `rule` is denied for every one of `tasks`, or None if some task allows it."""
    if rule.watch == "question" or rule.do == "answer":
        tasks = [(context, task) for context, task in tasks if _can_ask_question(task)]
        if not tasks:
            return f"`{supervisor.name}` owns no task that asks a question"
    denial_reason: str | None = f"`{supervisor.name}` may do nothing"
    for context, task in tasks:
        # The risk is known only at run time if it is computed, or if an agent or a child workflow asks.
        gate = get_gates(context).get(task.name)
        risk = gate.risk if gate and gate.risk != UNKNOWN_RISK else "low"
        for directive in supervisor.may if rule.do == "decide" else (rule.do,):
            if (denial_reason := get_directive_denial_reason(supervisor, directive, task, risk)) is None:
                return None
    return denial_reason


def _can_ask_question(task: Task) -> bool:
    return (
        is_question(task)
        or isinstance(task.verb, InvokeWorkflow)
        or matches_tool(get_callable_patterns(task), "nika:prompt")
    )
