"""Upper bounds on the size of data, of a schema's instances, and of an expression's value. `inf` means unbounded.

Invariant: a member of a value is no larger than the value, so a bound on a value also bounds each part of it.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from msgspec import Struct, structs

from nika.audit.constant_evaluator import is_fully_known
from nika.language.expressions.signatures import SIGNATURES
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
    iter_nodes,
)
from nika.language.value_types import ValueType
from nika.language.values import to_json

SCALAR_BYTES = 40  # a number, a boolean, a status or a timestamp
MAX_FINITE = 1e300  # larger integers are clamped, so that they convert to float
_COMPUTED_NUMBER_BYTES = 312  # arithmetic gives at most 308 digits
_MAX_BYTES_PER_CHARACTER = 7  # `\u001f`, with its backslash escaped again
_MAX_SCHEMA_DEPTH = 16


class SizeBound(Struct, frozen=True):
    """What is known about the size of one value."""

    max_bytes: float  # as `measure_json_bytes` counts them
    max_items: float = inf  # if it is a list or an object
    max_item_bytes: float = inf  # of each item, key or field
    item_schema: Any = None  # set only if it is certainly a list
    schema: Any = None
    is_number: bool = False

    @property
    def max_iterations(self) -> float:
        """The most items that a macro or a function can find in it. Each takes at least two bytes."""
        return min(self.max_items, self.max_bytes / 2)

    def bound_item(self) -> SizeBound:
        """Return the bound of any one item, key or field."""
        return bound_instance(self.item_schema, min(self.max_bytes, self.max_item_bytes))


_SCALAR = SizeBound(SCALAR_BYTES)
_NUMBER = SizeBound(_COMPUTED_NUMBER_BYTES, is_number=True)


def bound_instance(schema: Any, max_bytes: float) -> SizeBound:
    """Return the bound of a value of at most `max_bytes` that satisfies `schema`, which may be None."""
    max_bytes = min(max_bytes, _bound_schema(schema))
    type_name = schema.get("type") if isinstance(schema, dict) else None
    if type_name == "array":
        return SizeBound(max_bytes, get_max_items(schema), item_schema=get_subschema(schema, (0,)), schema=schema)
    return SizeBound(max_bytes, schema=schema, is_number=type_name in ("integer", "number"))


class ExpressionBounds:
    """Bounds the values of the expressions in one task.

    Args:
        evaluate: Returns the value of an expression, as far as it is known before the run.
        bound_reference: Returns the bound of a reference whose value is not known.
    """

    def __init__(
        self, evaluate: Callable[[Expression], Any], bound_reference: Callable[[Reference], SizeBound]
    ) -> None:
        self._evaluate = evaluate
        self._bound_reference = bound_reference

    def bound_expression(self, expression: Expression, variables: dict[str, SizeBound] | None = None) -> SizeBound:
        """Return the bound of `expression`. `variables` has those of the enclosing macros' variables."""
        variables = variables or {}
        reads_variable = bool(variables) and any(isinstance(node, Variable) for node in iter_nodes(expression))
        if not reads_variable and is_fully_known(data := self._evaluate(expression)):
            return _bound_data(data)

        def bound(operand: Expression) -> SizeBound:
            return self.bound_expression(operand, variables)

        match expression:
            case Constant(value):
                return _bound_data(value)
            case Comparison() | LogicalOperation() | Not() | Macro("exists" | "all"):
                return _SCALAR
            case Reference():
                return self._bound_reference(expression)
            case Variable(name, path):
                variable = variables[name]
                return bound_instance(get_subschema(variable.schema, path), variable.max_bytes) if path else variable
            case Conditional(_, then, otherwise):
                return _bound_any_of([bound(then), bound(otherwise)])
            case Index(target):
                return bound(target).bound_item()
            case ListLiteral(items):
                sizes = [bound(item).max_bytes for item in items]
                return SizeBound(4 + sum(map(bound_quoted, sizes)), len(items), max(sizes, default=0))
            case MapLiteral(entries):
                sizes = [bound(part).max_bytes for entry in entries for part in entry]
                return SizeBound(4 + sum(map(bound_quoted, sizes)), len(entries), max(sizes, default=0))
            case BinaryOperation("+", left, right):
                return _bound_addition(bound(left), bound(right))
            case BinaryOperation() | Negation():
                return _NUMBER
            case Macro("map", target, variable, body):
                source = bound(target)
                item = self.bound_expression(body, variables | {variable: source.bound_item()})
                max_bytes = 4 + multiply_bounds(source.max_iterations, bound_quoted(item.max_bytes))
                return SizeBound(max_bytes, source.max_items, item.max_bytes, item.schema)
            case Macro(_, target):
                return structs.replace(bound(target), schema=None)
            case FunctionCall(name, arguments):
                if name == "size" or SIGNATURES[name].result is ValueType.BOOLEAN:
                    return SizeBound(SCALAR_BYTES, is_number=name == "size")
                return _bound_call(name, [bound(argument) for argument in arguments])


def _bound_data(data: Any) -> SizeBound:
    max_bytes = measure_json_bytes(data)
    if isinstance(data, list):
        return SizeBound(max_bytes, len(data), max(map(measure_json_bytes, data), default=0))
    return SizeBound(max_bytes, len(data) if isinstance(data, dict) else inf, is_number=type(data) in (int, float))


def _bound_any_of(bounds: Sequence[SizeBound]) -> SizeBound:
    return SizeBound(
        max(bound.max_bytes for bound in bounds),
        max(bound.max_items for bound in bounds),
        max(bound.bound_item().max_bytes for bound in bounds),
        is_number=all(bound.is_number for bound in bounds),
    )


def _bound_addition(left: SizeBound, right: SizeBound) -> SizeBound:
    if left.is_number or right.is_number:
        return _NUMBER
    max_bytes = max(left.max_bytes + right.max_bytes, _COMPUTED_NUMBER_BYTES)
    return SizeBound(max_bytes, left.max_items + right.max_items, _bound_any_of([left, right]).max_item_bytes)


def _bound_call(name: str, arguments: list[SizeBound]) -> SizeBound:
    first, last = arguments[0], arguments[-1]
    match name:
        case "int" | "double" | "round" | "sum":
            return _NUMBER
        case "trim" | "lowerAscii" | "string" | "flatten":
            return SizeBound(first.max_bytes)
        case "default":
            return _bound_any_of(arguments)
        case "min" | "max":
            return SizeBound(max(argument.max_bytes for argument in arguments))
        case "split":  # each byte can become an item, with its own quotes and comma
            return SizeBound(16 + _MAX_BYTES_PER_CHARACTER * first.max_bytes, first.max_bytes, first.max_bytes)
        case "join":
            separator_bytes = last.max_bytes if len(arguments) > 1 else 0
            return SizeBound(first.max_bytes + multiply_bounds(first.max_iterations, separator_bytes))
        case "countValues":
            count_bytes = multiply_bounds(first.max_iterations, SCALAR_BYTES)
            return SizeBound(first.max_bytes + count_bytes, first.max_items)
        case "zip":
            pair_bytes = bound_quoted(first.bound_item().max_bytes) + bound_quoted(last.bound_item().max_bytes)
            return SizeBound(2 * (first.max_bytes + last.max_bytes), min(first.max_items, last.max_items), pair_bytes)
    return SizeBound(inf)


def measure_json_bytes(data: Any) -> int:
    """Return the bytes that `data` takes in a JSON request. Anything but a string is encoded twice, as JSON text."""
    return len(to_json(data if isinstance(data, str) else to_json(data).decode()))


def multiply_bounds(*factors: float) -> float:
    """Return the product of `factors`, where zero times infinity is zero."""
    product = 1.0
    for factor in factors:
        if not factor:
            return 0.0
        product *= min(factor, MAX_FINITE) if factor != inf else inf
    return product


def bound_quoted(max_bytes: float) -> float:
    """Return the bound after one more level of JSON quoting, which at most doubles the text."""
    return 8 + 2 * max_bytes


def get_subschema(schema: Any, path: tuple[str | int, ...]) -> Any:
    """Return the schema of the member at `path`, or None if `schema` does not determine it."""
    for step in path:
        if not isinstance(schema, dict) or "prefixItems" in schema:
            return None
        schema = schema.get("items") if isinstance(step, int) else schema.get("properties", {}).get(step)
    return schema


def get_max_items(schema: Any) -> float:
    """Return the most items that a list which satisfies `schema` can have."""
    max_items = schema.get("maxItems") if isinstance(schema, dict) else None
    return max_items if isinstance(max_items, int) else inf


def _bound_schema(schema: Any, depth: int = 0) -> float:
    """Return the maximum size in bytes of an instance of `schema`."""
    if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
        return inf
    if isinstance(schema.get("enum"), list):
        return max((measure_json_bytes([member]) for member in schema["enum"]), default=0)
    if isinstance(schema.get("anyOf"), list):
        return max((_bound_schema(member, depth + 1) for member in schema["anyOf"]), default=0)
    match schema.get("type"):
        case "boolean" | "null" | "number" | "integer":
            return SCALAR_BYTES
        case "string" if isinstance(max_length := schema.get("maxLength"), int):
            return 4 + _MAX_BYTES_PER_CHARACTER * max_length
        case "array" if "prefixItems" not in schema:
            return 4 + multiply_bounds(get_max_items(schema), 1 + _bound_schema(schema.get("items"), depth + 1))
        case "object" if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            fields = schema.get("properties", {}).items()
            return 4 + sum(measure_json_bytes([key]) + _bound_schema(field, depth + 1) for key, field in fields)
    return inf
