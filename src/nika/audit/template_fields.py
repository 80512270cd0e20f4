"""The fields of a workflow that can hold templates, and simple queries on their expressions."""

from collections.abc import Iterator
from typing import NamedTuple

from nika.language.expressions.syntax_tree import Comparison, Constant, Expression, ListLiteral, Reference, iter_nodes
from nika.language.findings import Span
from nika.language.model import (
    Agent,
    Exec,
    Infer,
    InvokeRequest,
    InvokeTool,
    InvokeWorkflow,
    Route,
    Task,
    Verb,
    Workflow,
)
from nika.language.templates import Template, TemplatedValue, find_templates

KeyPath = tuple[str | int, ...]  # the keys and indexes that lead to a YAML node


class LiteralComparison(NamedTuple):
    """`operand == 'a'`, `operand != 'a'` or `operand in ['a', 'b']`."""

    operand: Expression
    literals: list[object]


def get_verb_values(verb: Verb) -> tuple[TemplatedValue, ...]:
    """Return the fields of `verb` that can hold templates."""
    match verb:
        case InvokeTool() | InvokeWorkflow():
            return (verb.args,)
        case Infer():
            settings = (verb.model, verb.temperature, verb.max_tokens, verb.thinking, get_via(verb.access))
            return (verb.prompt, verb.system, *settings, verb.vision, verb.classify and verb.classify.options)
        case Exec():
            return (verb.command, verb.shell, verb.cwd, verb.env, verb.stdin)
        case Agent():
            settings = (verb.model, verb.temperature, verb.max_tokens, verb.thinking, get_via(verb.access))
            limits = (verb.max_turns, verb.max_tokens_total, verb.context_tokens, verb.max_result_characters)
            return (verb.prompt, verb.system, *settings, *limits, verb.vision, verb.images and verb.images.save)
        case InvokeRequest():
            return (verb.request,)


def get_via(access: Route | None) -> TemplatedValue:
    """Return the only field of `access` that can hold a template."""
    return access.via if access else None


def get_inline_workflow(task: Task) -> Workflow | None:
    """Return the workflow that `task` writes under `invoke.tasks`, if it has one."""
    child = task.verb.workflow if isinstance(task.verb, InvokeWorkflow) else None
    return child if child and child.is_inline else None


def get_body_values(task: Task) -> tuple[TemplatedValue, ...]:
    """Return the fields of `task` that can read its bindings."""
    item_values = (task.for_each.items, task.for_each.once_by) if task.for_each else ()
    loop_values = (task.loop.initial, task.loop.until) if task.loop else ()
    return (task.when, *item_values, *loop_values, *get_verb_values(task.verb), task.on_error and task.on_error.recover)


def get_supervisor_values(workflow: Workflow) -> list[TemplatedValue]:
    """Return the `when` and `value` of every supervisor rule."""
    return [(rule.when, rule.value) for supervisor in workflow.fence.supervisors for rule in supervisor.rules]


def iter_template_values(workflow: Workflow) -> Iterator[tuple[Task | None, TemplatedValue]]:
    """Yield every value that can hold a template, after the task that it belongs to."""
    outputs = [output.value for output in workflow.outputs.values()]
    yield None, (workflow.model, get_via(workflow.access), get_supervisor_values(workflow), outputs)
    for task in workflow.tasks.values():
        yield task, (task.bindings, *get_body_values(task))


def iter_comparisons(workflow: Workflow) -> Iterator[tuple[Task | None, Comparison, Span]]:
    """Yield every comparison in `workflow`, with its task and the span of its template."""
    for task, value in iter_template_values(workflow):
        for template in find_templates(value):
            for part in template.parts:
                if not isinstance(part, str):
                    yield from (
                        (task, node, template.span) for node in iter_nodes(part) if isinstance(node, Comparison)
                    )


def match_literal_comparison(expression: Expression) -> LiteralComparison | None:
    """Return the parts of `expression` if it compares one operand with literals only."""
    if not isinstance(expression, Comparison):
        return None
    left, right = expression.left, expression.right
    if expression.operator == "in" and isinstance(right, ListLiteral):
        operand, others = left, right.items
    elif expression.operator in ("==", "!="):
        operand, others = (right, (left,)) if isinstance(left, Constant) else (left, (right,))
    else:
        return None
    literals: list[object] = [other.value for other in others if isinstance(other, Constant)]
    return LiteralComparison(operand, literals) if len(literals) == len(others) else None


def get_bare_reference(value: TemplatedValue) -> Reference | None:
    """Return the reference if `value` consists of exactly one."""
    expression = value.sole_expression if isinstance(value, Template) else None
    return expression if isinstance(expression, Reference) else None


def resolve_binding(expression: Expression | None, task: Task | None) -> Reference | None:
    """Return the reference that `expression` is equivalent to, or None if it is not a reference.

    `with.a.b` resolves to `tasks.t.output.b` when `task` binds `a` to exactly `tasks.t.output`.
    """
    if not isinstance(expression, Reference):
        return None
    if task and expression.root == "with" and expression.path:
        target = get_bare_reference(task.bindings.get(str(expression.path[0])))
        return target and Reference(target.root, target.path + expression.path[1:], expression.span)
    return expression


def get_literal_argv(verb: Exec) -> list[str]:
    """Return the command's words, with "" for each that is not literal. Shell text is only split at whitespace."""
    if isinstance(verb.command, list):
        return ["" if isinstance(word, Template) else str(word) for word in verb.command]
    parts = verb.shell.parts if isinstance(verb.shell, Template) else (verb.shell or "",)
    text = "".join(part if isinstance(part, str) else "\0" for part in parts)
    return ["" if "\0" in word else word for word in text.split()]
