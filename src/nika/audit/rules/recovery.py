"""A `recover:` waits for the tasks that it reads, so none of them may wait for the task that is recovering."""

from collections.abc import Iterator, Mapping, Sequence

from nika.audit.context import AnalysisContext
from nika.language.findings import Finding
from nika.language.graph import compute_topological_levels
from nika.language.model import OnError
from nika.language.templates import iter_references


def check_recovery(context: AnalysisContext) -> Iterator[Finding]:
    """Report each `recover:` that would deadlock."""
    tasks = context.workflow.tasks
    recoveries = {
        name: task.on_error for name, task in tasks.items() if task.on_error and task.on_error.referenced_tasks
    }
    if not recoveries:
        return
    producers = {name: [*(edge.producer for edge in task.edges), *task.unwind_targets] for name, task in tasks.items()}
    wave_indexes = {
        name: index for index, wave in enumerate(compute_topological_levels(producers)) for name in wave
    }  # omits cycles
    awaited = {
        name: [other for other in on_error.referenced_tasks if other in wave_indexes]
        for name, on_error in recoveries.items()
        if name in wave_indexes
    }
    # Every deadlock has a recovery that reads a task of the same or a later wave. That one is reported.
    candidates = [
        (name, other)
        for name, others in awaited.items()
        for other in others
        if wave_indexes[other] >= wave_indexes[name]
    ]
    if not candidates:
        return
    components = _find_components({name: [*producers[name], *awaited.get(name, ())] for name in wave_indexes})
    for name, other in candidates:
        if components[name] == components[other]:
            yield _report_deadlock(name, recoveries[name], other)


def _report_deadlock(task_name: str, on_error: OnError, awaited_name: str) -> Finding:
    task_references = (reference for reference in iter_references(on_error.recover) if reference.root == "tasks")
    span = next(reference.span for reference in task_references if reference.path[:1] == (awaited_name,))
    cause = "its own result" if awaited_name == task_name else f"`{awaited_name}`, which waits for `{task_name}`"
    detail = f"`{task_name}` recovers from {cause}, so the run would never end."
    return Finding("NIKA-DAG-004", detail, span, task_name, "Recover from a literal, or from an independent task.")


def _find_components(graph: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Map each node to the representative of its strongly connected component (Kosaraju's algorithm, iterative)."""
    reversed_graph: dict[str, list[str]] = {node: [] for node in graph}
    for node, successors in graph.items():
        for successor in successors:
            reversed_graph[successor].append(node)
    representatives: dict[str, str] = {}
    for representative in reversed(_sort_postorder(graph)):
        pending = [representative]
        while pending:
            if (node := pending.pop()) not in representatives:
                representatives[node] = representative
                pending += reversed_graph[node]
    return representatives


def _sort_postorder(graph: Mapping[str, Sequence[str]]) -> list[str]:
    postorder: list[str] = []
    visited: set[str] = set()
    stack = [("", iter(graph))]  # a virtual root, whose successors are all nodes
    while stack:
        successor = next((node for node in stack[-1][1] if node not in visited), None)
        if successor is None:
            postorder.append(stack.pop()[0])
        else:
            visited.add(successor)
            stack.append((successor, iter(graph[successor])))
    return postorder[:-1]
