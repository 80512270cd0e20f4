"""A valid workflow as the specification's graph document, for visualization."""

from collections.abc import Iterator
from typing import Any

from nika.audit.context import AnalysisContext
from nika.audit.derived_permits import PERMIT_FIELD_BY_MODE, PERMIT_KEYS, derive_path_pattern, get_known_host
from nika.audit.effects import Effects, ResourceAccess, get_effects
from nika.audit.report import Report
from nika.language.graph import compute_waves
from nika.language.model import (
    DEFAULT_UNWIND_TIMEOUT_SECONDS,
    Agent,
    Edge,
    Infer,
    InvokeTool,
    InvokeWorkflow,
    Loop,
    Task,
)
from nika.language.templates import Template, format_as_text

GRAPH_FORMAT = 3


def build_graph_document(report: Report) -> dict[str, Any]:
    """Return the graph document. Nodes are in wave order, followed by the unwind tasks.

    Raises:
        ValueError: `report` has errors.
    """
    context = report.context
    if context is None or not report.valid:
        raise ValueError("only a valid workflow has a graph")
    graph = _build_graph(context, report.waves, report.cost.tasks)
    return {"graph_format": GRAPH_FORMAT, "workflow": context.workflow.name, **graph}


def _build_graph(context: AnalysisContext, waves: list[list[str]], max_costs: dict[str, float]) -> dict[str, Any]:
    tasks = context.workflow.tasks
    sorted_tasks = [tasks[name] for wave in waves for name in wave]
    sorted_tasks += [task for task in tasks.values() if task.unwind_targets]
    return {
        "nodes": [_build_node(context, task, max_costs.get(task.name)) for task in sorted_tasks],
        "edges": [edge for task in sorted_tasks for edge in _iter_edges(task)],
    }


def _build_node(context: AnalysisContext, task: Task, max_cost: float | None) -> dict[str, Any]:
    verb, child = task.verb, context.children.get(task.name)
    model = (verb.model or context.workflow.model) if isinstance(verb, Infer | Agent) else None
    timeout = task.timeout or (DEFAULT_UNWIND_TIMEOUT_SECONDS if task.unwind_targets else None)
    optional_fields = {
        "tool": verb.tool if isinstance(verb, InvokeTool) else None,
        "workflow": verb.target if isinstance(verb, InvokeWorkflow) else None,
        "model": model and " or ".join(map(str, model if isinstance(model, list) else [model])),
        "loop": task.loop and _describe_loop(task, task.loop),
        "inline": _build_graph(child, compute_waves(child.workflow), {}) if child and child.caller else None,
        "retry_max_attempts": task.retry and task.retry.max_attempts,
        "timeout_ms": timeout and round(timeout * 1000),
        "on_error": task.on_error and task.on_error.action,
        "outputs": list(task.extract) or None,
    }
    return {
        "id": task.name,
        "kind": "finally" if task.unwind_targets else "task",
        "verb": verb.keyword,
        "when": _format_condition(task),
        "fan_out": _describe_fan_out(task),
        "permits": list(dict.fromkeys(_iter_permit_labels(get_effects(context)[task.name]))),
        "cost_interval": [0.0, max_cost] if max_cost else None,  # a skipped or rejected call costs nothing
        **{key: value for key, value in optional_fields.items() if value is not None},
    }


def _format_condition(task: Task) -> str | None:
    node = task.node.get("when")
    if isinstance(task.when, Template):
        return node.value.strip() if node else str(task.when)  # in the list form, `task.when` has been rewritten
    return format_as_text(task.when) if node else None


def _describe_fan_out(task: Task) -> dict[str, Any] | None:
    if task.for_each is None:
        return None
    items = task.for_each.items
    return {"kind": "list", "count": len(items)} if isinstance(items, list) else {"kind": "expression"}


def _describe_loop(task: Task, loop: Loop) -> dict[str, Any]:
    until_node = (task.node.get("loop") or task.node).get("until")
    until = format_as_text(until_node.value).strip() if until_node else None
    return {"max_iterations": loop.max_iterations, "until": until}


def _iter_permit_labels(effects: Effects) -> Iterator[str]:
    """In a label, `*` stands for what is known only at run time."""
    yield from sorted(f"exec: {command.program or '*'}" for command in effects.commands)
    yield from sorted(map(_format_access, effects.accesses))
    yield from sorted(f"tool:{name}" for name in effects.tools)


def _format_access(access: ResourceAccess) -> str:
    target = get_known_host(access.target) if access.mode == "net" else derive_path_pattern(access)
    return f"{PERMIT_KEYS[PERMIT_FIELD_BY_MODE[access.mode]]}:{target or '*'}"


def _iter_edges(task: Task) -> Iterator[dict[str, str]]:
    for edge in dict.fromkeys(task.edges):
        yield {"from": edge.producer, "to": task.name, "kind": edge.kind, **_describe_edge_label(edge)}
    for producer in task.on_error.referenced_tasks if task.on_error else ():
        yield {"from": producer, "to": task.name, "kind": "recovery"}
    for producer in task.unwind_targets:
        yield {"from": producer, "to": task.name, "kind": "finally"}


def _describe_edge_label(edge: Edge) -> dict[str, str]:
    if edge.kind != "control":
        return {"binding": edge.label}
    if edge.label != "depends_on":
        return {"predicate": edge.label}
    return {"predicate": "terminal" if "failure" in edge.accepted_statuses else "success-or-skipped"}
