"""Finds, from a workflow's definition alone, the tasks that can ask a question and those upstream of one."""

from nika.engine.workflow_tree import find_upstream_tasks, get_child_workflow, iter_workflow_tree
from nika.language.model import Agent, InvokeRequest, InvokeTool, Task, Workflow
from nika.language.permits import matches_tool


def can_ask_question(task: Task) -> bool:
    """Return whether `task` itself can call `nika:prompt`, as its verb or at a model's choice."""
    match task.verb:
        case InvokeTool(tool=tool):
            return tool == "nika:prompt"
        case Agent(tools=patterns) | InvokeRequest(allow=patterns):
            return matches_tool(patterns, "nika:prompt")
    return False


def has_question(workflow: Workflow) -> bool:
    """Return whether a task of `workflow` or of a descendant can ask a question."""
    return any(can_ask_question(task) for member in iter_workflow_tree(workflow) for task in member.tasks.values())


def find_reviewed_tasks(workflow: Workflow) -> set[str]:
    """Return the names of the tasks of `workflow` that are upstream of a question, in it or in a child workflow."""
    names: set[str] = set()
    for task in reversed(workflow.tasks.values()):  # a later question usually covers the earlier ones
        child = get_child_workflow(task)
        if task.name not in names and (can_ask_question(task) or (child and has_question(child))):
            names.update(find_upstream_tasks(workflow, task.name))
    return names
