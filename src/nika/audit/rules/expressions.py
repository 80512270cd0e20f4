"""An expression that uses this engine's additions can succeed: its types fit, and its constant parts have values."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.expression_types import ExpressionError, TypeChecker
from nika.audit.reference_types import get_hint_types
from nika.audit.template_fields import iter_template_values, resolve_binding
from nika.errors import NikaError
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.expressions.limits import MAX_STEPS, WorkBudget
from nika.language.expressions.signatures import SIGNATURES
from nika.language.expressions.syntax_tree import (
    BinaryOperation,
    Constant,
    Expression,
    FunctionCall,
    Reference,
    is_extension,
    iter_nodes,
)
from nika.language.findings import Finding
from nika.language.model import Task
from nika.language.regex import compile_regex
from nika.language.templates import find_templates


def check_expressions(context: AnalysisContext) -> Iterator[Finding]:
    """Report mistyped operands, invalid literal operands, altered secrets, and constant expressions that fail."""
    checker = _ExpressionChecker(context)
    for task, value in iter_template_values(context.workflow):
        for template in find_templates(value):
            for part in template.parts if template.extension else ():
                if not isinstance(part, str):
                    for code, detail, span in checker.find_errors(task, part):
                        yield Finding(code, detail, span, task.name if task else None)


class _ExpressionChecker:
    def __init__(self, context: AnalysisContext) -> None:
        self._constants = context.workflow.const
        self._types = get_hint_types(context)
        self._step_count = 0  # of the constant expressions evaluated so far

    def find_errors(self, task: Task | None, expression: Expression) -> list[ExpressionError]:
        """Return the errors in `expression`. One without a position of its own is reported at the first addition."""
        nodes = list(iter_nodes(expression))
        if (extension := next(filter(is_extension, nodes), None)) is None:
            return []
        type_checker = TypeChecker(lambda reference: self._types.resolve_reference(reference, task).type)
        type_checker.infer_type(expression, {})
        errors = type_checker.errors + [error for node in nodes if (error := _check_operands(node, task))]
        is_constant = all(self._is_constant(node) for node in nodes if isinstance(node, Reference))
        if errors or not is_constant or self._step_count > MAX_STEPS:
            return errors
        budget = WorkBudget()
        try:
            evaluate_expression(expression, {"const": self._constants}, budget)
        except NikaError as error:
            errors.append(ExpressionError(error.code, error.message, extension.span))
        self._step_count += budget.step_count
        return errors

    def _is_constant(self, reference: Reference) -> bool:
        return reference.root == "const" and bool(reference.path) and reference.path[0] in self._constants


def _check_operands(node: Expression, task: Task | None) -> ExpressionError | None:
    match node:
        case BinaryOperation("/" | "%", _, Constant(0)):
            return ExpressionError("NIKA-EXPR-001", "The divisor is zero.", node.span)
        case FunctionCall("matches", (_, Constant(str(pattern)))):
            try:
                compile_regex(pattern)
            except ValueError as error:
                return ExpressionError("NIKA-EXPR-001", f"{error}.", node.span)
        case FunctionCall(name, (text, *_)) if SIGNATURES[name].alters_text:
            # The run detects a secret that arrives by any other route.
            if (reference := resolve_binding(text, task)) and reference.root == "secrets":
                detail = (
                    f"`{name}` would alter `{reference}`, which could then no longer be masked. "
                    "Declare the secret in the form that is needed."
                )
                return ExpressionError("NIKA-EXPR-003", detail, node.span)
    return None
