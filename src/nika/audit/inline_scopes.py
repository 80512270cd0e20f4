"""Queries that cross the boundary between an inline workflow and its caller."""

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import resolve_binding
from nika.language.expressions.syntax_tree import Expression, Reference
from nika.language.model import InvokeWorkflow, Task
from nika.language.templates import TemplatedValue


def get_inline_child(context: AnalysisContext, task: Task) -> AnalysisContext | None:
    """Return the context of the inline workflow that `task` runs, if it has one."""
    child = context.children.get(task.name)
    return child if child and child.workflow.is_inline else None


def get_captured_value(call: Task, input_name: str | int) -> TemplatedValue:
    """Return the value in `call` that its inline workflow reads as the input `input_name`."""
    return call.verb.args.get(input_name) if isinstance(call.verb, InvokeWorkflow) else None


def resolve_reference(context: AnalysisContext, task: Task, expression: Expression | None) -> Reference | None:
    """Like `resolve_binding`, but also through the bindings of each caller of an inline workflow."""
    reference = resolve_binding(expression, task)
    while reference and reference.root == "inputs" and reference.path and context.caller:
        context, task = context.caller
        captured_value = get_captured_value(task, reference.path[0])
        target = resolve_binding(captured_value and captured_value.sole_expression, task)
        reference = target and Reference(target.root, target.path + reference.path[1:], reference.span)
    return reference
