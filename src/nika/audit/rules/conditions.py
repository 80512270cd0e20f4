"""A `when:` is a single expression that is syntactically boolean. A `loop.until` is a single expression."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.language.expressions.signatures import SIGNATURES
from nika.language.expressions.syntax_tree import (
    Comparison,
    Conditional,
    Constant,
    Expression,
    FunctionCall,
    Index,
    LogicalOperation,
    Macro,
    Not,
    Reference,
)
from nika.language.findings import Finding
from nika.language.templates import Template, TemplatedValue
from nika.language.value_types import ValueType


def check_conditions(context: AnalysisContext) -> Iterator[Finding]:
    """Report each `when:`, of a task or a supervisor rule, that is interpolated text or a bare value."""
    for name, task in context.workflow.tasks.items():
        if task.when is not True:
            yield from _check_condition(task.when, name)
        if task.loop and isinstance(until := task.loop.until, Template) and until.sole_expression is None:
            yield _report_text("until", until, name)
    for supervisor in context.workflow.fence.supervisors:
        for rule in supervisor.rules:
            yield from _check_condition(rule.when, None)


def _check_condition(when: TemplatedValue, task_name: str | None) -> Iterator[Finding]:
    if not isinstance(when, Template):
        return
    if when.sole_expression is None:
        yield _report_text("when", when, task_name)
    elif not _is_boolean(when.sole_expression):
        detail = "`when:` needs a condition, and this is a bare value."
        fix = "Compare it: `== true`, `> 0`, `!= ''`, or `has(...)`."
        yield Finding("NIKA-VAR-005", detail, when.span, task_name, fix)


def _report_text(key: str, condition: Template, task_name: str | None) -> Finding:
    detail = f"`{key}:` has text outside its `${{{{ }}}}`, so it would be a string and not a condition."
    return Finding("NIKA-VAR-005", detail, condition.span, task_name, "Put the whole condition inside one `${{ }}`.")


def _is_boolean(expression: Expression) -> bool:
    match expression:
        case Constant(value):
            return isinstance(value, bool)
        case FunctionCall("default", (_, fallback)):
            return _is_boolean(fallback)
        case FunctionCall(name):
            return SIGNATURES[name].result is ValueType.BOOLEAN
        case Macro(name):
            return name in ("exists", "all")
        case Conditional(_, then, otherwise):
            return all(isinstance(branch, Reference | Index) or _is_boolean(branch) for branch in (then, otherwise))
    return isinstance(expression, Comparison | LogicalOperation | Not)
