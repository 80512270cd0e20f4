"""Queries on a workflow's task graph. Each visits every task and edge a constant number of times."""

from collections.abc import Iterator, Mapping, Sequence

from nika.language.model import Edge, Workflow


def get_consumers(workflow: Workflow) -> dict[str, list[tuple[str, Edge]]]:
    """Map each task's name to the tasks that depend on it, each with its edge."""
    consumers_by_task: dict[str, list[tuple[str, Edge]]] = {name: [] for name in workflow.tasks}
    for name, task in workflow.tasks.items():
        for edge in task.edges:
            consumers_by_task[edge.producer].append((name, edge))
    return consumers_by_task


def get_groups(workflow: Workflow) -> dict[str, list[str]]:
    """Map each group's name to its members, in source order."""
    members_by_group: dict[str, list[str]] = {}
    for name, task in workflow.tasks.items():
        if task.group is not None:
            members_by_group.setdefault(task.group, []).append(name)
    return members_by_group


def compute_waves(workflow: Workflow) -> list[list[str]]:
    """Return the topological levels of the task graph, which `check` shows as waves. Unwind tasks are in none."""
    scheduled_tasks = (task for task in workflow.tasks.values() if not task.unwind_targets)
    return compute_topological_levels({task.name: [edge.producer for edge in task.edges] for task in scheduled_tasks})


def compute_topological_levels(dependencies: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Group nodes into levels that depend only on earlier levels.

    Each level keeps the key order of `dependencies`. Nodes in a cycle, or downstream of one, are omitted.
    """
    index_by_name = {name: index for index, name in enumerate(dependencies)}
    in_degrees = {name: len(producers) for name, producers in dependencies.items()}
    dependents: dict[str, list[str]] = {}
    for name, producers in dependencies.items():
        for producer in producers:
            dependents.setdefault(producer, []).append(name)
    levels = []
    level = [name for name, in_degree in in_degrees.items() if not in_degree]
    while level:
        levels.append(level)
        next_level = []
        for name in level:
            for dependent in dependents.get(name, ()):
                in_degrees[dependent] -= 1
                if not in_degrees[dependent]:
                    next_level.append(dependent)
        level = sorted(next_level, key=index_by_name.__getitem__)
    return levels


def find_cycles(dependencies: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    """Yield disjoint cycles: at least one, if there is any. Each node depends on the next, the last on the first."""
    unsorted_nodes = set(dependencies).difference(*compute_topological_levels(dependencies))
    visited: set[str] = set()
    for name in dependencies:
        path_indexes: dict[str, int] = {}
        while name in unsorted_nodes and name not in visited:
            visited.add(name)
            path_indexes[name] = len(path_indexes)
            name = next(producer for producer in dependencies[name] if producer in unsorted_nodes)
        if name in path_indexes:
            yield list(path_indexes)[path_indexes[name] :]
