"""Evaluates an expression. Nothing is coerced: a boolean is not a number, and a number is not a string."""

import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from nika.errors import NikaError
from nika.language.expressions.limits import LimitExceededError, WorkBudget
from nika.language.expressions.paths import (
    PathState,
    Scope,
    advance_state,
    describe_missing_segment,
    find_state,
    has_segment,
    resolve_reference,
)
from nika.language.expressions.signatures import ITERABLE_TYPES, SIGNATURES, describe_mismatch
from nika.language.expressions.syntax_tree import (
    BinaryOperation,
    Comparison,
    Conditional,
    Constant,
    Expression,
    FunctionCall,
    Index,
    ListLiteral,
    LogicalOperation,
    Macro,
    MapLiteral,
    Negation,
    Not,
    Reference,
    Variable,
    format_expression,
)
from nika.language.value_types import ValueType, describe_value_type, get_value_type, to_comparable
from nika.language.values import Bytes

# The key in a scope of the function that masks the run's secrets in a value. No expression can name it.
SECRET_MASKER = "secret masker"
SECRET_NUMBERS = "secret numbers"  # likewise, of the set of secrets that are integers

_ORDERING_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON_OPERATORS = {**_ORDERING_OPERATORS, "==": operator.eq, "!=": operator.ne}
_INTEGER_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_MAX_UNCHECKED_BITS = 64  # a longer result goes to `arithmetic`, which checks its range
_ORDERED_CLASSES = (str, int, float, bool)
_ORDERED_TYPES = (ValueType.NUMBER, ValueType.STRING, ValueType.BOOLEAN)
_STRING_TESTS: dict[str, Callable[[str, str], bool]] = {
    "contains": operator.contains,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
}
_NUMBER_PRESERVING_FUNCTIONS = ("string", "min", "max")
_MAX_QUOTED_LENGTH = 200
_CALL_STEPS = 3
_SUPPRESSED_ERROR_STEPS = 1000  # its message may have a suggestion
_SCANNED_CHARACTERS_PER_STEP = 256
_SCANNED_ITEMS_PER_STEP = 16


def evaluate_expression(expression: Expression, scope: Scope, budget: WorkBudget | None = None) -> Any:
    """Return the value of `expression` in `scope`, within `budget` or else the default limits.

    Raises:
        NikaError: NIKA-VAR-001 for a missing key or index; NIKA-VAR-006 for an operand of the wrong type;
            NIKA-EXPR-001 for an operation with no result; NIKA-EXPR-002 past a limit; NIKA-EXPR-003 if a function
            would alter a secret.
    """
    if type(expression) is Reference:
        return resolve_reference(expression, scope)
    budget = budget or WorkBudget()
    try:
        value = _Evaluation(scope, budget).evaluate(expression)
    except LimitExceededError as error:
        raise _build_error(error.code, expression, error.message) from None
    if not budget.is_enforced or type(value) in (int, bool, str):
        return value
    from nika.language.expressions.functions import export_value

    try:
        return export_value(budget, value)
    except NikaError as error:
        raise _build_error(error.code, expression, error.message) from None


def _build_error(code: str, expression: Expression, reason: str) -> NikaError:
    text = format_expression(expression)
    excerpt = text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}..."
    return NikaError(code, f"in `{excerpt}`: {reason}.")


def _build_type_error(expression: Expression, reason: str) -> NikaError:
    return _build_error("NIKA-VAR-006", expression, reason)


def _check_numbers_intact(node: Expression, name: str, values: tuple[Any, ...], secret_numbers: set[int]) -> None:
    """Raise if the operator or function `name` would compute another number from one of `secret_numbers`."""
    operands = values[0] if name == "sum" else () if name in _NUMBER_PRESERVING_FUNCTIONS else values
    if any(type(operand) in (int, float) and operand in secret_numbers for operand in operands):
        reason = f"`{name}` would compute with a number that is a secret, and the result could not be masked"
        raise _build_error("NIKA-EXPR-003", node, f"{reason}. Declare the secret in the form that is needed")


@cache
def _load_implementations() -> dict[str, Callable[..., Any]]:
    """Import the operators and functions on first use, since most workflows have none."""
    from nika.language.expressions.functions import IMPLEMENTATIONS

    return IMPLEMENTATIONS


class _Evaluation:
    """The state of one call of `evaluate_expression`. It has one `evaluate_*` method for each kind of node."""

    __slots__ = ("_budget", "_scope", "_variables")

    def __init__(self, scope: Scope, budget: WorkBudget) -> None:
        self._scope = scope
        self._budget = budget
        self._variables: dict[str, Any] = {}

    def evaluate(self, node: Expression) -> Any:
        self._budget.step_count += 1  # only a macro repeats nodes, and it checks the limit for each item
        if type(node) is Constant:
            return node.value
        if type(node) is Reference:
            return resolve_reference(node, self._scope)
        if type(node) is Variable:
            return resolve_reference(node, self._variables)
        return _EVALUATORS[type(node)](self, node)

    def evaluate_list(self, node: ListLiteral) -> list[Any]:
        return [self.evaluate(item) for item in node.items]

    def evaluate_map(self, node: MapLiteral) -> dict[str, Any]:
        self._budget.is_enforced = True
        result = {}
        for key_node, value_node in node.entries:
            key = self.evaluate(key_node)
            if type(key) is not str:
                raise _build_type_error(node, describe_mismatch("a key", (ValueType.STRING,), get_value_type(key)))
            if key in result:
                raise _build_error("NIKA-EXPR-001", node, f"the key `{format_expression(key_node)}` is repeated")
            result[key] = self.evaluate(value_node)
        return result

    def evaluate_index(self, node: Index) -> Any:
        return self._evaluate_path(node)[0]

    def _evaluate_path(self, node: Expression) -> tuple[Any, PathState]:
        if isinstance(node, (Reference, Variable)):
            return self.evaluate(node), find_state(node, self._get_scope(node))
        if not isinstance(node, Index):
            return self.evaluate(node), PathState.DATA
        (value, state), key = self._evaluate_path(node.target), self._evaluate_key(node)
        self._budget.step_count += _CALL_STEPS
        if has_segment(value, key):
            return value[key], advance_state(state, value, key)
        if state is PathState.OPTIONAL:
            return None, state
        reason = describe_missing_segment(node.target, value, key)
        raise NikaError("NIKA-VAR-001", f"`{format_expression(node)}` has no value: {reason}")

    def _get_scope(self, node: Reference | Variable) -> Scope:
        return self._scope if isinstance(node, Reference) else self._variables

    def _evaluate_key(self, node: Index) -> str | int:
        key = self.evaluate(node.key)
        if type(key) is float and key.is_integer():
            return int(key)
        if type(key) is str or type(key) is int:
            return key
        actual = "a fraction" if get_value_type(key) is ValueType.NUMBER else describe_value_type(key)
        raise _build_type_error(node, f"an index must be a string or an integer, and this is {actual}")

    def _evaluate_optional(self, node: Expression) -> Any:
        """Like `evaluate`, but return None if `node` is a path with a missing segment."""
        segments: Iterable[str | int]
        if isinstance(node, Index):
            value, segments = self._evaluate_optional(node.target), (self._evaluate_key(node),)
        elif isinstance(node, Reference | Variable):
            value, segments = self._get_scope(node).get(node.root), node.path
        else:
            return self.evaluate(node)
        self._budget.step_count += _CALL_STEPS
        for segment in segments:
            if not has_segment(value, segment):
                return None
            value = value[segment]
        return value

    def _evaluate_condition(self, node: Expression) -> bool:
        value = self.evaluate(node)
        if type(value) is not bool:
            reason = f"a condition must be true or false, and this is {describe_value_type(value)}"
            raise _build_type_error(node, reason)
        return value

    def evaluate_not(self, node: Not) -> bool:
        return not self._evaluate_condition(node.operand)

    def evaluate_conditional(self, node: Conditional) -> Any:
        return self.evaluate(node.then if self._evaluate_condition(node.condition) else node.otherwise)

    def evaluate_logical_operation(self, node: LogicalOperation) -> bool:
        return self._combine_conditions(node.operands, short_circuit_value=node.operator == "||")

    def _combine_conditions(self, conditions: Iterable[Expression], *, short_circuit_value: bool) -> bool:
        """As in CEL, a condition that has `short_circuit_value` decides the result even if another one raises."""
        first_error = None
        for condition in conditions:
            try:
                if self._evaluate_condition(condition) is short_circuit_value:
                    return short_circuit_value
            except LimitExceededError:
                raise
            except NikaError as error:
                first_error = first_error or error
                self._budget.step_count += _SUPPRESSED_ERROR_STEPS
        if first_error:
            raise first_error
        return not short_circuit_value

    def evaluate_macro(self, node: Macro) -> Any:
        target = self.evaluate(node.target)
        if (target_type := get_value_type(target)) not in ITERABLE_TYPES:
            raise _build_type_error(node, describe_mismatch(f"`{node.name}`", ITERABLE_TYPES, target_type))
        budget, outer_variables = self._budget, self._variables
        budget.is_enforced = True
        budget.charge_steps(_CALL_STEPS + (len(target) if target_type is ValueType.OBJECT else 0))
        variables = self._variables = outer_variables.copy()

        def bind_items() -> Iterable[Any]:
            for item in sorted(target) if target_type is ValueType.OBJECT else target:
                budget.charge_steps(1)
                variables[node.variable] = item
                yield item

        try:
            if node.name == "map":
                return [self.evaluate(node.body) for _ in bind_items()]
            if node.name == "filter":
                return [item for item in bind_items() if self._evaluate_condition(node.body)]
            return self._combine_conditions(
                (node.body for _ in bind_items()), short_circuit_value=node.name == "exists"
            )
        finally:
            self._variables = outer_variables

    def evaluate_comparison(self, node: Comparison) -> bool:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if node.operator == "in":
            return self._is_member(node, left, right)
        if type(left) is type(right) and type(left) in _ORDERED_CLASSES:  # the common case
            return self._compare_scalars(_COMPARISON_OPERATORS[node.operator], left, right)
        left_type, right_type = get_value_type(left), get_value_type(right)
        if node.operator in _ORDERING_OPERATORS:
            if left_type is right_type and left_type in _ORDERED_TYPES:
                return self._compare_scalars(_ORDERING_OPERATORS[node.operator], left, right)
        elif left_type is right_type or left is None or right is None:
            return self._is_equal(left, right) is (node.operator == "==")
        reason = f"`{node.operator}` cannot compare {left_type.description} with {right_type.description}"
        raise _build_type_error(node, reason)

    def _compare_scalars(self, compare: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
        if type(left) is not type(right):
            self._budget.step_count += _CALL_STEPS
            left, right = to_comparable(left), to_comparable(right)
        elif type(left) is str:
            self._budget.step_count += min(len(left), len(right)) // _SCANNED_CHARACTERS_PER_STEP
        return bool(compare(left, right))

    def _is_equal(self, left: Any, right: Any) -> bool:
        """Compare two JSON values. Python's `==` would not do, since it has `[True] == [1]`."""
        pending = [(left, right)]
        while pending:
            left, right = pending.pop()
            value_type = get_value_type(left)
            if value_type is not get_value_type(right):
                return False
            if value_type in ITERABLE_TYPES:
                if len(left) != len(right):
                    return False
                self._budget.charge_steps(_CALL_STEPS * len(left))
                if value_type is ValueType.LIST:
                    pending += zip(left, right, strict=True)
                elif left.keys() == right.keys():
                    pending += ((item, right[key]) for key, item in left.items())
                else:
                    return False
            elif not self._compare_scalars(operator.eq, left, right):
                return False
        return True

    def _is_member(self, node: Comparison, element: Any, container: Any) -> bool:
        element_type, container_type = get_value_type(element), get_value_type(container)
        if element_type is ValueType.STRING and container_type is ValueType.OBJECT:
            return element in container
        if container_type is ValueType.LIST:
            if element_type is ValueType.STRING or (type(element) is int and element not in (0, 1)):  # not False, True
                self._budget.charge_steps(len(container) // _SCANNED_ITEMS_PER_STEP)
                return element in container
            self._budget.charge_steps(_CALL_STEPS * len(container))
            return any(self._is_equal(element, item) for item in container)
        advice = ". For text, write `text.contains('...')`" if container_type is ValueType.STRING else ""
        reason = f"`in` cannot look for {element_type.description} in {container_type.description}{advice}"
        raise _build_type_error(node, reason)

    def evaluate_binary_operation(self, node: BinaryOperation) -> Any:
        return self._apply_function(node, node.operator, self.evaluate(node.left), self.evaluate(node.right))

    def evaluate_negation(self, node: Negation) -> Any:
        value = self.evaluate(node.operand)
        if (value_type := get_value_type(value)) is not ValueType.NUMBER:
            raise _build_type_error(node, describe_mismatch("`-`", (ValueType.NUMBER,), value_type))
        return self._apply_function(node, "-", 0, value)

    def evaluate_call(self, call: FunctionCall) -> Any:
        name, signature = call.name, SIGNATURES[call.name]
        if name == "has":
            return self._has_value(call.arguments[0])
        if name == "default":
            value = self._evaluate_optional(call.arguments[0])
            return self.evaluate(call.arguments[1]) if value is None else value
        values = [self.evaluate(argument) for argument in call.arguments]
        for index, value in enumerate(values):
            if (value_type := get_value_type(value)) not in (accepted_types := signature.get_accepted_types(index)):
                raise _build_type_error(call, describe_mismatch(f"`{name}`", accepted_types, value_type))
        self._budget.step_count += _CALL_STEPS
        if name == "size":
            return len(values[0].data if isinstance(values[0], Bytes) else values[0])
        if name in _STRING_TESTS:
            self._budget.step_count += len(values[0 if name == "contains" else 1]) // _SCANNED_CHARACTERS_PER_STEP
            return _STRING_TESTS[name](*values)
        result = self._apply_function(call, name, *values)
        if signature.alters_text and type(values[0]) is str:
            self._check_secrets_intact(call, values, result)
        return result

    def _has_value(self, node: Expression) -> bool:
        try:
            return self._evaluate_optional(node) is not None
        except NikaError as error:
            if error.code != "NIKA-VAR-001":
                raise
            self._budget.step_count += _SUPPRESSED_ERROR_STEPS
            return False

    def _apply_function(self, node: Expression, name: str, *values: Any) -> Any:
        self._budget.is_enforced = True
        self._budget.step_count += _CALL_STEPS
        if secret_numbers := self._scope.get(SECRET_NUMBERS):
            _check_numbers_intact(node, name, values, secret_numbers)
        if name in _INTEGER_OPERATORS and type(values[0]) is type(values[1]) is int:  # counters need no fractions
            result = _INTEGER_OPERATORS[name](*values)
            if result.bit_length() <= _MAX_UNCHECKED_BITS:
                return result
        try:
            return _load_implementations()[name](self._budget, *values)
        except LimitExceededError:
            raise
        except NikaError as error:
            raise _build_error(error.code, node, error.message) from None

    def _check_secrets_intact(self, call: FunctionCall, values: list[Any], result: Any) -> None:
        """Raise unless masking `result` hides as much as masking the text before the call would have."""
        mask_secrets = self._scope.get(SECRET_MASKER)
        if mask_secrets is None or (masked_text := mask_secrets(values[0])) == values[0]:
            return
        is_number = SIGNATURES[call.name].result is ValueType.NUMBER
        if is_number or mask_secrets(result) != self._apply_function(call, call.name, masked_text, *values[1:]):
            reason = f"`{call.name}` would alter a secret in its text, which could then no longer be masked"
            raise _build_error("NIKA-EXPR-003", call, f"{reason}. Declare the secret in the form that is needed")


_EVALUATORS: dict[type, Callable[[_Evaluation, Any], Any]] = {
    ListLiteral: _Evaluation.evaluate_list,
    MapLiteral: _Evaluation.evaluate_map,
    Index: _Evaluation.evaluate_index,
    Not: _Evaluation.evaluate_not,
    Negation: _Evaluation.evaluate_negation,
    BinaryOperation: _Evaluation.evaluate_binary_operation,
    LogicalOperation: _Evaluation.evaluate_logical_operation,
    Comparison: _Evaluation.evaluate_comparison,
    Conditional: _Evaluation.evaluate_conditional,
    FunctionCall: _Evaluation.evaluate_call,
    Macro: _Evaluation.evaluate_macro,
}
