"""Queries over a workflow and the child workflows that it calls: finding tasks, and following their dependencies."""

from collections.abc import Callable, Iterable, Iterator

from nika.language.graph import compute_topological_levels
from nika.language.model import InvokeWorkflow, Task, Workflow
from nika.trace.unit_key import Iteration, TaskName, UnitKey

type WorkflowId = tuple[str, int]  # the file's path, and for an inline workflow the offset of its `tasks`


def get_workflow_id(workflow: Workflow) -> WorkflowId:
    """Return what tells `workflow` from the others in its tree. Copies that differ only in permits share it."""
    tasks_node = workflow.node.get("tasks") if workflow.is_inline else None
    return workflow.path, tasks_node.start if tasks_node else 0


def get_child_workflow(task: Task) -> Workflow | None:
    return task.verb.workflow if isinstance(task.verb, InvokeWorkflow) else None


def iter_workflow_tree(workflow: Workflow) -> Iterator[Workflow]:
    """Yield `workflow` and every workflow that it calls at any depth, each once."""
    visited_ids, queue = {get_workflow_id(workflow)}, [workflow]
    for member in queue:
        yield member
        for task in member.tasks.values():
            if (child := get_child_workflow(task)) and get_workflow_id(child) not in visited_ids:
                visited_ids.add(get_workflow_id(child))
                queue.append(child)


def iter_tasks_on_path(workflow: Workflow, key: UnitKey) -> Iterator[tuple[Workflow, Task]]:
    """Yield each caller in `key` and then its task, each with its workflow. Stops at a name that does not exist."""
    current: Workflow | None = workflow
    for name in key.task_names:
        if current is None or name not in current.tasks:
            return
        task = current.tasks[name]
        yield current, task
        current = get_child_workflow(task)


def is_mandatory(workflow: Workflow, key: UnitKey) -> bool:
    """Return whether the task at `key`, or one of its callers, is `mandatory`."""
    return any(task.fence.mandatory for _, task in iter_tasks_on_path(workflow, key))


def find_upstream_tasks(workflow: Workflow, name: str) -> list[str]:
    """Return the names of all tasks that task `name` depends on, each after its own dependencies."""
    upstream = _find_reachable(name, lambda task: _list_dependencies(workflow.tasks[task])) - {name}
    dependencies = {task.name: _list_dependencies(task) for task in workflow.tasks.values() if task.name in upstream}
    return [task for level in compute_topological_levels(dependencies) for task in level]


def is_upstream(workflow: Workflow, upstream_key: UnitKey, downstream_key: UnitKey) -> bool:
    """Return whether the unit at `downstream_key`, or a caller of it, depends on `upstream_key` or on its caller."""
    tasks = iter_tasks_on_path(workflow, downstream_key)
    for upstream, downstream in zip(upstream_key, downstream_key, strict=False):
        if isinstance(upstream, Iteration) and isinstance(downstream, Iteration) and upstream != downstream:
            return upstream.index < downstream.index
        if not (isinstance(upstream, TaskName) and isinstance(downstream, TaskName)):
            if upstream != downstream:  # two items of one task do not depend on each other
                return False
        elif (entry := next(tasks, None)) is None:
            return False
        elif upstream != downstream:
            return upstream.name in find_upstream_tasks(entry[0], downstream.name)
    return False


def find_required_tasks(workflow: Workflow, name: str) -> set[str]:
    """Return task `name`, the tasks that it depends on, and the unwind tasks that clean up after only these."""
    required = _find_reachable(name, lambda task: _list_dependencies(workflow.tasks[task]))
    targets = {task.name: task.unwind_targets for task in workflow.tasks.values() if task.unwind_targets}
    while additions := [task for task in targets.keys() - required if required.issuperset(targets[task])]:
        required.update(additions)
    return required


def find_downstream_paths(workflow: Workflow, address: UnitKey) -> set[UnitKey]:
    """Return the task at `address` and every task that depends on it, as paths without items."""
    dependents: dict[str, list[str]] = {}
    for task in workflow.tasks.values():
        for dependency in _list_dependencies(task):
            dependents.setdefault(dependency, []).append(task.name)
    name, inner_address = address.task_names[0], UnitKey(address.strip_items()[1:])
    paths = {UnitKey((TaskName(task),)) for task in _find_reachable(name, lambda task: dependents.get(task, ()))}
    if inner_address and (child := get_child_workflow(workflow.tasks[name])):
        paths.remove(UnitKey((TaskName(name),)))
        paths |= {UnitKey((TaskName(name), *path)) for path in find_downstream_paths(child, inner_address)}
    return paths


def _list_dependencies(task: Task) -> list[str]:
    recovery_dependencies = task.on_error.referenced_tasks if task.on_error else ()
    return [*(edge.producer for edge in task.edges), *task.unwind_targets, *recovery_dependencies]


def _find_reachable(start: str, get_neighbors: Callable[[str], Iterable[str]]) -> set[str]:
    reachable, stack = {start}, [start]
    while stack:
        unvisited = set(get_neighbors(stack.pop())) - reachable
        reachable |= unvisited
        stack += unvisited
    return reachable
