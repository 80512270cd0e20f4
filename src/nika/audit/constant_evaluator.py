"""Partial evaluation of templates before a run, from the workflow's literals, constants and input defaults."""

from collections.abc import Mapping
from typing import Any

from nika.catalog.tools.declaration import UNKNOWN_VALUE
from nika.errors import NikaError
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.expressions.limits import WorkBudget
from nika.language.expressions.syntax_tree import (
    BinaryOperation,
    Conditional,
    Expression,
    LogicalOperation,
    Not,
    Reference,
    iter_nodes,
    list_addends,
)
from nika.language.model import Task, Workflow
from nika.language.templates import Template, TemplatedValue, format_as_text, map_templates

# Marks the part of a string that is known only at run time. YAML does not allow this character unescaped.
UNKNOWN_TEXT = "\uffff"

_PARTIAL_INPUTS = "partial inputs"  # a scope key that no expression can name
_TOTAL_BUDGET = "total budget"  # likewise
# The audit evaluates a value many times, so it leaves a costly one to the run. A cheap one is always evaluated.
_MAX_TOTAL_STEPS = 500_000
_MAX_EXPRESSION_STEPS = 50_000
_MAX_CHEAP_EXPRESSION_STEPS = 300
_MAX_VALUE_SIZE = 1 << 20


def is_fully_known(data: Any) -> bool:
    """Return whether `data` contains no unknown value and no `UNKNOWN_TEXT`."""
    if isinstance(data, dict | list):
        return all(map(is_fully_known, data.values() if isinstance(data, dict) else data))
    return UNKNOWN_TEXT not in data if isinstance(data, str) else data is not UNKNOWN_VALUE


class ConstantEvaluator:
    """Evaluates the values of a workflow as far as one set of inputs determines them."""

    def __init__(
        self, workflow: Workflow, provided_inputs: Mapping[str, Any] | None = None, *, use_defaults: bool = True
    ) -> None:
        """`provided_inputs` may be partly unknown. With `use_defaults`, every other input takes its default."""
        declared = workflow.inputs if use_defaults else {}
        inputs = {name: spec.default for name, spec in declared.items() if spec.default is not None}
        inputs |= provided_inputs or {}
        known_inputs = {name: value for name, value in inputs.items() if is_fully_known(value)}
        self._scope = {
            "const": workflow.const,
            "inputs": known_inputs,
            _PARTIAL_INPUTS: inputs,
            _TOTAL_BUDGET: WorkBudget(),
        }

    def evaluate_value(
        self,
        task: Task | None,
        value: TemplatedValue,
        item: Any = UNKNOWN_VALUE,
        task_records: dict[str, Any] | None = None,
    ) -> Any:
        """Return `value` as data, with markers for unknown values and unknown text.

        Args:
            task: The task whose bindings `value` can read; None outside any task.
            value: The value to evaluate.
            item: The current `for_each` item, if one is assumed.
            task_records: The assumed records of other tasks, by name.
        """
        if type(value) is str:
            return value
        scope: dict[str, Any] = {**self._scope, "with": {}, "tasks": task_records or {}}
        if item is not UNKNOWN_VALUE:
            scope["item"] = item
        return _evaluate_value(value, scope, task.bindings if task else {})


def _evaluate_value(value: TemplatedValue, scope: dict[str, Any], bindings: Mapping[str, TemplatedValue]) -> Any:
    def evaluate_template(template: Template) -> Any:
        if expression := template.sole_expression:
            return _evaluate_expression(expression, scope, bindings)
        parts = template.parts
        return "".join(
            part if isinstance(part, str) else _to_text(_evaluate_expression(part, scope, bindings)) for part in parts
        )

    return map_templates(value, evaluate_template)


def _to_text(data: Any) -> str:
    if isinstance(data, str):
        return data
    return format_as_text(data) if is_fully_known(data) else UNKNOWN_TEXT


def _evaluate_expression(expression: Expression, scope: dict[str, Any], bindings: Mapping[str, TemplatedValue]) -> Any:
    match expression:  # one known operand can determine these, whatever the others are
        case Not(operand):
            result = _evaluate_expression(operand, scope, bindings)
            return not result if isinstance(result, bool) else UNKNOWN_VALUE
        case LogicalOperation(operator, operands):
            short_circuit_value = operator == "||"
            results = [_evaluate_expression(operand, scope, bindings) for operand in operands]
            if any(result is short_circuit_value for result in results):
                return short_circuit_value
            return not short_circuit_value if all(isinstance(result, bool) for result in results) else UNKNOWN_VALUE
        case Conditional(condition, then, otherwise):
            result = _evaluate_expression(condition, scope, bindings)
            if not isinstance(result, bool):
                return UNKNOWN_VALUE
            return _evaluate_expression(then if result else otherwise, scope, bindings)
        case BinaryOperation("+"):  # a known prefix of a path or a URL counts, as it does in interpolated text
            result = _evaluate_if_known(expression, scope, bindings)
            return _join_partial_text(expression, scope, bindings) if result is UNKNOWN_VALUE else result
    return _evaluate_if_known(expression, scope, bindings)


def _join_partial_text(addition: Expression, scope: dict[str, Any], bindings: Mapping[str, TemplatedValue]) -> Any:
    """Return the text of `addition` if one of its operands is a string, in which case all must be."""
    operands = [_evaluate_expression(operand, scope, bindings) for operand in list_addends(addition)]
    texts = [operand if isinstance(operand, str) else UNKNOWN_TEXT for operand in operands]
    if not any(isinstance(operand, str) for operand in operands) or sum(map(len, texts)) > _MAX_VALUE_SIZE:
        return UNKNOWN_VALUE
    return "".join(texts)


def _evaluate_if_known(expression: Expression, scope: dict[str, Any], bindings: Mapping[str, TemplatedValue]) -> Any:
    """Evaluate `expression` if all of its references are known. A bare binding or input may be partly unknown."""
    for node in (expression,) if isinstance(expression, Reference) else iter_nodes(expression):
        if not isinstance(node, Reference):
            continue
        if node.root not in scope:
            return UNKNOWN_VALUE
        name = str(node.path[0]) if node.path else ""
        is_bare_reference = node is expression and len(node.path) == 1
        if node.root == "with" and name in bindings:
            if name not in scope["with"]:
                scope["with"][name] = _evaluate_value(bindings[name], {**scope, "with": {}}, {})
            if is_bare_reference:
                return scope["with"][name]
            if not is_fully_known(scope["with"][name]):
                return UNKNOWN_VALUE
        elif node.root in ("inputs", "with", "tasks") and name not in scope[node.root]:
            return (
                scope[_PARTIAL_INPUTS].get(name, UNKNOWN_VALUE)
                if is_bare_reference and node.root == "inputs"
                else UNKNOWN_VALUE
            )
    total_budget = scope[_TOTAL_BUDGET]
    max_steps = _MAX_EXPRESSION_STEPS if total_budget.step_count < _MAX_TOTAL_STEPS else _MAX_CHEAP_EXPRESSION_STEPS
    budget = WorkBudget(max_steps, _MAX_VALUE_SIZE)
    try:
        return evaluate_expression(expression, scope, budget)
    except NikaError:
        return UNKNOWN_VALUE
    finally:
        if budget.is_enforced:
            total_budget.step_count += min(budget.step_count, max_steps)
