"""A path into `loop.previous` that the first iteration is certain not to find."""

from collections.abc import Iterator

from nika.audit.constant_evaluator import is_fully_known
from nika.audit.context import AnalysisContext
from nika.audit.template_fields import get_inline_workflow, get_verb_values
from nika.errors import NikaError
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.expressions.syntax_tree import CAPTURED_PREFIX, Reference
from nika.language.findings import Hint
from nika.language.model import Task
from nika.language.templates import find_templates

_CAPTURED_PREVIOUS = f"{CAPTURED_PREFIX}loop.previous"


def check_first_iteration(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each unconditional read of a member that a constant `loop.initial` does not have."""
    for task in context.workflow.tasks.values():
        if task.loop is None or context.has_errors:
            continue
        initial = context.constant_evaluator.evaluate_value(task, task.loop.initial)
        scope = {"loop": {"previous": initial}, "inputs": {_CAPTURED_PREVIOUS: initial}}
        for reference in _iter_unconditional_reads(task) if is_fully_known(initial) else ():
            try:
                evaluate_expression(reference, scope)
            except NikaError:
                detail = f"In the first iteration `loop.previous` is `loop.initial`, so `{reference}` does not exist."
                fix = "Give `loop.initial` a value for it."
                yield Hint("sure-failure", detail, reference.span, task.name, fix)


def _iter_unconditional_reads(task: Task) -> Iterator[Reference]:
    """Yield each reference to `loop.previous` that is a whole expression, and that no `when` or edge guards."""
    values, head = [task.bindings, get_verb_values(task.verb)], ("loop", "previous")
    if child := get_inline_workflow(task):
        first_tasks = (inner for inner in child.tasks.values() if inner.when is True and not inner.edges)
        values = [(inner.bindings, get_verb_values(inner.verb)) for inner in first_tasks]
        head = ("inputs", _CAPTURED_PREVIOUS)
    for template in find_templates(values):
        for part in template.parts:
            if isinstance(part, Reference) and (part.root, *part.path[:1]) == head:
                yield part
