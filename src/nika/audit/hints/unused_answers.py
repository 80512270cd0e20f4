"""A model call whose answer nothing reads."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import get_body_values
from nika.language.expressions.syntax_tree import Reference
from nika.language.findings import Hint
from nika.language.model import Infer, Workflow
from nika.language.templates import iter_references
from nika.language.yaml_tree import find_span


def check_unused_answers(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each `infer` task whose output no task and no workflow output uses."""
    workflow = context.source_workflow
    infer_tasks = [task for task in workflow.tasks.values() if isinstance(task.verb, Infer)]
    if not infer_tasks or context.has_errors:
        return
    used_prefixes = {
        (reference.root, *reference.path[:length]) for reference in _iter_used_references(workflow) for length in (1, 2)
    }
    for task in infer_tasks:
        prefixes = [("group", task.group), *(("tasks", task.name, field) for field in ("output", *task.extract))]
        if used_prefixes.isdisjoint(prefixes):
            detail = f"Nothing reads the answer of `{task.name}`, so its tokens are wasted."
            fix = "Read it in another task or under `outputs:`, or remove the task."
            yield Hint("dead-spend", detail, find_span(task.node, "infer", key=True), task.name, fix)


def _iter_used_references(workflow: Workflow) -> Iterator[Reference]:
    """Yield every reference, except those in a binding that its own task never reads."""
    yield from iter_references([output.value for output in workflow.outputs.values()])
    for task in workflow.tasks.values():
        for reference in iter_references(get_body_values(task)):
            if reference.root == "with" and reference.path:
                yield from iter_references(task.bindings.get(str(reference.path[0])))
            else:
                yield reference
