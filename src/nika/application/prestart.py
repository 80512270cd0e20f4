"""Starts the worker processes that a run will need, so that they load in parallel with the engine's own start-up."""

from nika.engine.workflow_tree import iter_workflow_tree
from nika.language.model import Agent, InvokeTool, Task, Workflow


def prestart_workers(workflow: Workflow) -> None:
    """Start a jq worker if a task of `workflow`, or of a workflow that it calls, is likely to need one."""
    if any(_needs_jq_worker(task) for member in iter_workflow_tree(workflow) for task in member.tasks.values()):
        from nika.tools.jq.dispatcher import prestart_worker

        prestart_worker()


def _needs_jq_worker(task: Task) -> bool:
    verb, programs = task.verb, list(task.extract.values())
    if isinstance(verb, Agent) and "nika:jq" in verb.tools:
        return True
    if isinstance(verb, InvokeTool) and verb.tool == "nika:jq" and isinstance(verb.args, dict):
        programs.append(verb.args["expression"])
    if not programs:
        return False
    from nika.language.jq import parse_simple_path

    return any(not isinstance(program, str) or parse_simple_path(program) is None for program in programs)
