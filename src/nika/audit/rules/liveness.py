"""Every task can run, and every status that an expression tests for exists.

The analysis is sound but not complete: it considers each producer independently, and treats everything but statuses
as unknown. The dependents of an unreachable task are not reported too.
"""

from collections.abc import Iterator
from itertools import product

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import iter_comparisons, match_literal_comparison, resolve_binding
from nika.catalog.formatting import format_suggestion
from nika.language.directives import find_supervisor
from nika.language.expressions.syntax_tree import (
    Comparison,
    Conditional,
    Constant,
    Expression,
    LogicalOperation,
    Not,
    iter_nodes,
)
from nika.language.findings import Finding
from nika.language.model import ALL_STATUSES, Edge, Status, Task, Workflow
from nika.language.templates import Template
from nika.language.yaml_tree import find_span

# A condition that exceeds any of these limits is assumed to be satisfiable.
_MAX_CONDITION_TASKS = 6
_MAX_CONDITION_NODES = 400
_MAX_LIST_LITERALS = 256

_STATUSES = ("success", "failure", "skipped", "cancelled")
_NOT_RUN: frozenset[Status] = frozenset(("skipped", "cancelled"))
_NOT_SKIPPED = ALL_STATUSES - {"skipped"}

_StatusSets = dict[str, frozenset[Status]]  # by task name


def check_liveness(context: AnalysisContext) -> Iterator[Finding]:
    """Report misspelled statuses, and tasks whose edges or `when:` can never be satisfied."""
    workflow = context.workflow
    status_errors = list(_check_status_literals(workflow)) if "status" in workflow.text else []
    yield from status_errors
    reported_tasks = {error.task for error in status_errors}
    possible_statuses = {name: _get_possible_statuses(task, workflow) for name, task in workflow.tasks.items()}
    for task in workflow.tasks.values():
        if task.name not in reported_tasks and (finding := _check_reachable(task, possible_statuses)):
            yield finding


def _get_possible_statuses(task: Task, workflow: Workflow) -> frozenset[Status]:
    if task.when is False:
        return _NOT_RUN
    if (
        task.when is not True
        or task.for_each
        or task.unwind_targets
        or (task.on_error and task.on_error.action == "skip")
    ):
        return ALL_STATUSES
    supervisor = find_supervisor(workflow, task.name)
    return ALL_STATUSES if supervisor and "skip" in supervisor.may else _NOT_SKIPPED


def _format_statuses(statuses: frozenset[Status]) -> str:
    return " or ".join(status for status in _STATUSES if status in statuses)


def _check_reachable(task: Task, possible_statuses: _StatusSets) -> Finding | None:
    admitted: _StatusSets = {}  # the statuses of each producer that pass all edges so far
    for edge in task.edges:
        remaining = admitted.get(edge.producer) or possible_statuses[edge.producer]
        admitted[edge.producer] = remaining & edge.accepted_statuses
        if not admitted[edge.producer]:
            return _report_impossible_edge(task, edge, remaining, possible_statuses[edge.producer])
    return _check_satisfiable(task, task.when, admitted) if isinstance(task.when, Template) else None


def _report_impossible_edge(
    task: Task, edge: Edge, remaining: frozenset[Status], possible: frozenset[Status]
) -> Finding:
    conflict = "it can only end in" if edge.accepted_statuses.isdisjoint(possible) else "another of its edges needs"
    detail = (
        f"`{task.name}` can never run: it needs `{edge.producer}` to end in "
        f"{_format_statuses(edge.accepted_statuses)}, and {conflict} {_format_statuses(remaining)}."
    )
    key_path = ("after", edge.producer) if edge.kind == "control" else ("with", edge.label)
    return Finding("NIKA-DAG-006", detail, find_span(task.node, *key_path), task.name)


def _check_satisfiable(task: Task, when: Template, admitted: _StatusSets) -> Finding | None:
    condition = when.sole_expression
    if condition is None:
        return None
    tested_tasks = {_get_status_task(reference, task) for reference in when.references}
    producers = sorted(name for name in admitted if name in tested_tasks)
    if not 0 < len(producers) <= _MAX_CONDITION_TASKS or len([*iter_nodes(condition)]) > _MAX_CONDITION_NODES:
        return None
    for statuses in product(*(admitted[name] for name in producers)):
        if _evaluate_with_statuses(condition, task, dict(zip(producers, statuses, strict=True))) is not False:
            return None
    premises = "; ".join(f"`{name}` has ended in {_format_statuses(admitted[name])}" for name in producers)
    detail = f"`{task.name}` can never run: its `when:` is always false, since by then {premises}."
    return Finding("NIKA-DAG-006", detail, when.span, task.name)


def _get_status_task(expression: Expression, task: Task | None) -> str | None:
    """Return the name of the task whose status `expression` refers to, if it refers to one."""
    reference = resolve_binding(expression, task)
    if reference and reference.root == "tasks" and reference.path[1:] == ("status",):
        return str(reference.path[0])
    return None


def _evaluate_with_statuses(expression: Expression, task: Task, statuses: dict[str, Status]) -> bool | None:
    """Evaluate in three-valued logic: the result is None if it depends on more than `statuses`."""
    match expression:
        case Constant(bool(value)):
            return value
        case Not(operand):
            result = _evaluate_with_statuses(operand, task, statuses)
            return None if result is None else not result
        case LogicalOperation(operator, operands):
            results = {_evaluate_with_statuses(operand, task, statuses) for operand in operands}
            short_circuit_value = operator == "||"
            if short_circuit_value in results:
                return short_circuit_value
            return None if None in results else not short_circuit_value
        case Conditional(condition, then, otherwise):
            result = _evaluate_with_statuses(condition, task, statuses)
            return None if result is None else _evaluate_with_statuses(then if result else otherwise, task, statuses)
        case Comparison(operator) if comparison := match_literal_comparison(expression):
            name = _get_status_task(comparison.operand, task)
            if name in statuses and len(comparison.literals) <= _MAX_LIST_LITERALS:
                return (statuses[name] in comparison.literals) is (operator != "!=")
    return None


def _check_status_literals(workflow: Workflow) -> Iterator[Finding]:
    for task, expression, span in iter_comparisons(workflow):
        comparison = match_literal_comparison(expression)
        if comparison is None or not _get_status_task(comparison.operand, task):
            continue
        if invalid := [literal for literal in comparison.literals if literal is not None and literal not in _STATUSES]:
            detail = f"A task's status is never `{invalid[0]}`.{format_suggestion(str(invalid[0]), _STATUSES)}"
            fix = f"It is {_format_statuses(ALL_STATUSES)}."
            yield Finding("NIKA-DAG-007", detail, span, task.name if task else None, fix)
