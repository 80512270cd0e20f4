"""Authorization of supervisors' directives. The audit applies it to each rule, and the engine to each directive."""

from fnmatch import fnmatchcase

from nika.language.model import InvokeTool, InvokeWorkflow, Supervisor, Task, Workflow
from nika.language.questions import can_answer


def is_question(task: Task) -> bool:
    """Return whether `task` invokes `nika:prompt`."""
    return isinstance(task.verb, InvokeTool) and task.verb.tool == "nika:prompt"


def is_owner(supervisor: Supervisor, task_name: str) -> bool:
    """Return whether the `owns` of `supervisor` matches `task_name`."""
    return any(fnmatchcase(task_name, pattern) for pattern in supervisor.owns)


def find_supervisor(workflow: Workflow, task_name: str) -> Supervisor | None:
    """Return the first supervisor whose `owns` matches `task_name`, or None."""
    return next((supervisor for supervisor in workflow.fence.supervisors if is_owner(supervisor, task_name)), None)


def get_skip_denial_reason(task: Task) -> str | None:
    """Return why no flag, person or supervisor may skip `task`; or None."""
    if task.fence.mandatory:
        return f"`{task.name}` is mandatory, so it cannot be skipped"
    if is_question(task):
        return f"`{task.name}` is a question, so it cannot be skipped"
    for descendant in _collect_descendant_tasks(task):
        if descendant.fence.mandatory or is_question(descendant):
            kind = "mandatory task" if descendant.fence.mandatory else "question"
            return f"`{task.name}` calls a workflow with the {kind} `{descendant.name}`, so it cannot be skipped"
    return None


def _collect_descendant_tasks(task: Task) -> list[Task]:
    """Return the tasks of the child workflow that `task` calls, at any depth, in breadth-first order."""
    tasks, visited_ids = [task], set()
    for caller in tasks:
        child = caller.verb.workflow if isinstance(caller.verb, InvokeWorkflow) else None
        if child and id(child) not in visited_ids:
            visited_ids.add(id(child))
            tasks += child.tasks.values()
    return tasks[1:]


def get_directive_denial_reason(supervisor: Supervisor, directive: str, task: Task, risk: str | None) -> str | None:
    """Return why `supervisor` may not issue `directive` to `task`; or None. `risk` is the open question's, if any."""
    if not is_owner(supervisor, task.name):
        return f"`{supervisor.name}` does not own `{task.name}`"
    if directive not in supervisor.may:
        return f"`{directive}` is not among what `{supervisor.name}` may do ({', '.join(supervisor.may) or 'nothing'})"
    if directive == "skip":
        return get_skip_denial_reason(task)
    if directive == "answer" and not can_answer("supervisor", risk):
        return f"a supervisor may answer only a question with `risk: low`, and `{task.name}` is not one"
    return None
