"""The permits that a run enforces on a workflow, on each task and on each child workflow."""

from typing import Any

from msgspec import structs

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.effects import get_effects
from nika.language.model import Task, Workflow
from nika.language.permits import Permits
from nika.language.state_directory import get_state_directory, is_own_state_grant


@cached_analysis
def get_permits(context: AnalysisContext) -> Permits:
    """Return the declared permits. Without a block, they are derived for the list form and empty for the map form."""
    workflow, permits = context.workflow, context.workflow.permits
    if permits is None:
        if workflow.form == "map":
            return Permits()
        from nika.audit.derived_permits import derive_permits

        permits = derive_permits(context)
    if any(is_own_state_grant(entry, workflow.name) for entry in (*permits.read, *permits.write)):
        return structs.replace(permits, state_directory=get_state_directory(workflow.name))
    return permits


def get_task_permits(context: AnalysisContext, task: Task) -> Permits:
    """Return the workflow's permits, narrowed by the `fence.permits` of `task`."""
    return _get_narrowed_permits(context)[task.name] if task.fence.permits else get_permits(context)


def lacks_permits_block(workflow: Workflow) -> bool:
    """Return whether `workflow` has no authority because it is in the map form and declares no `permits:`."""
    return workflow.permits is None and workflow.form == "map"


def can_read_working_directory(context: AnalysisContext) -> bool:
    """Return whether some confined process reads the working directory although `fs.read` does not list it."""
    if not (context.project.sandbox and get_permits(context).has_implicit_read):
        return False
    for name, effects in get_effects(context).items():
        task = context.workflow.tasks[name]
        if effects.commands and get_task_permits(context, task).has_implicit_read:
            from nika.audit.inline_scopes import get_inline_child

            inline_child = get_inline_child(context, task)
            if not inline_child or can_read_working_directory(inline_child):
                return True
    return False


def apply_effective_permits(context: AnalysisContext) -> Workflow:
    """Return the workflow to run: with its own permits, and each child with what both it and its caller allow."""
    return _apply_permits(context, get_permits(context), {})


@cached_analysis
def _get_narrowed_permits(context: AnalysisContext) -> dict[str, Permits]:
    """Return the permits of each task that has `fence.permits`. Tasks with equal fences share one intersection."""
    permits = get_permits(context)
    by_fence: dict[tuple[Any, ...], Permits] = {}
    by_task = {}
    for name, task in context.workflow.tasks.items():
        if key := tuple(task.fence.permits.items()):
            if key not in by_fence:
                by_fence[key] = permits.intersect(permits.override(task.fence.permits), context.project.root)
            by_task[name] = by_fence[key]
    return by_task


def _apply_permits(
    context: AnalysisContext, permits: Permits, cache: dict[tuple[AnalysisContext, Permits], Workflow]
) -> Workflow:
    if (context, permits) not in cache:
        tasks, root = dict(context.workflow.tasks), context.project.root
        for name, child in context.children.items():
            task = tasks[name]
            caller_permits = permits.intersect(get_task_permits(context, task), root)
            child_workflow = _apply_permits(child, caller_permits.intersect(get_permits(child), root), cache)
            tasks[name] = structs.replace(task, verb=structs.replace(task.verb, workflow=child_workflow))
        cache[context, permits] = structs.replace(context.workflow, permits=permits, tasks=tasks)
    return cache[context, permits]
