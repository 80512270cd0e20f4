"""The syntax tree of an expression, and how to traverse and print it.

The parser limits the depth of a tree to `MAX_DEPTH`, so code that traverses one may recurse.

The parser also resolves the variable of each macro to a `Variable` node. So a `Reference` always names a namespace, and
the references of a tree are all the data that it can read: an analysis of data flow needs no notion of scope.
"""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TypeGuard

from msgspec import Struct, structs

from nika.language.expressions.signatures import SIGNATURES
from nika.language.findings import FILE_START, Span

MAX_DEPTH = 64
MAX_NUMBER_LENGTH = 400
MAX_INEXACT_MAGNITUDE = 1e12  # below it, the nearest float keeps at least three decimals
OPERATOR_PRECEDENCES = {"+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
CAPTURED_PREFIX = "^"  # of an input of an inline workflow that stands for a reference of its caller: `^with.rows`
LITERAL_KEYWORDS = {"true": True, "false": False, "null": None}
RESERVED_WORDS = frozenset((*LITERAL_KEYWORDS, "in"))

_STRING_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"})

type Expression = (
    Constant
    | Reference
    | Variable
    | ListLiteral
    | MapLiteral
    | Index
    | Not
    | Negation
    | BinaryOperation
    | LogicalOperation
    | Comparison
    | Conditional
    | FunctionCall
    | Macro
)


class Constant(Struct, frozen=True, gc=False):
    """A string, number, boolean or null literal."""

    value: str | int | float | bool | None


class Reference(Struct, frozen=True, gc=False):
    """A namespace and the constant path segments after it, such as `with.rows[0]`."""

    root: str
    path: tuple[str | int, ...]
    span: Span

    def __str__(self) -> str:
        root, path = self.root, self.path
        if root == "inputs" and path and str(path[0]).startswith(CAPTURED_PREFIX):
            root, path = str(path[0]).removeprefix(CAPTURED_PREFIX), path[1:]
        return root + "".join(map(_format_segment, path))


class Variable(Struct, frozen=True, gc=False):
    """The variable of an enclosing macro and the constant path segments after it, such as `row.amount`."""

    root: str
    path: tuple[str | int, ...]
    span: Span

    def __str__(self) -> str:
        return self.root + "".join(map(_format_segment, self.path))


class ListLiteral(Struct, frozen=True, gc=False):
    """`[a, b]`."""

    items: tuple[Expression, ...]


class MapLiteral(Struct, frozen=True, gc=False):
    """`{'a': b}`."""

    entries: tuple[tuple[Expression, Expression], ...]
    span: Span = FILE_START  # of the opening brace


class Index(Struct, frozen=True, gc=False):
    """`target[key]`, where the key is computed or the target is not a `Reference` or a `Variable`."""

    target: Expression
    key: Expression


class Not(Struct, frozen=True, gc=False):
    """`!operand`."""

    operand: Expression


class Negation(Struct, frozen=True, gc=False):
    """`-operand`. A minus sign directly before a number is part of its `Constant`."""

    operand: Expression
    span: Span = FILE_START  # of the sign


class BinaryOperation(Struct, frozen=True, gc=False):
    """`left OPERATOR right`, for `+`, `-`, `*`, `/` and `%`."""

    operator: str
    left: Expression
    right: Expression
    span: Span = FILE_START  # of the operator


class LogicalOperation(Struct, frozen=True, gc=False):
    """Two or more operands joined by the same operator, `&&` or `||`."""

    operator: str
    operands: tuple[Expression, ...]


class Comparison(Struct, frozen=True, gc=False):
    """`left OPERATOR right`, for `==`, `!=`, `<`, `<=`, `>`, `>=` and `in`."""

    operator: str
    left: Expression
    right: Expression


class Conditional(Struct, frozen=True, gc=False):
    """`condition ? then : otherwise`."""

    condition: Expression
    then: Expression
    otherwise: Expression


class FunctionCall(Struct, frozen=True, gc=False):
    """A call of a function or a method. A method's receiver is its first argument."""

    name: str
    arguments: tuple[Expression, ...]
    span: Span = FILE_START  # of the name


class Macro(Struct, frozen=True, gc=False):
    """`target.NAME(variable, body)`, for `map`, `filter`, `exists` and `all`."""

    name: str
    target: Expression
    variable: str
    body: Expression
    span: Span = FILE_START  # of the name


type Extension = MapLiteral | Negation | BinaryOperation | FunctionCall | Macro

_UNARY_PRECEDENCE = 6
_POSTFIX_PRECEDENCE = 7
_PRECEDENCES = {Conditional: 1, LogicalOperation: 2, Comparison: 3, Not: _UNARY_PRECEDENCE, Negation: _UNARY_PRECEDENCE}


def is_identifier(text: str) -> bool:
    """Return whether `text` can name a namespace, a function or a field."""
    return text.isascii() and text.isidentifier() and text not in RESERVED_WORDS


def get_children(expression: Expression) -> tuple[Expression, ...]:
    """Return the direct subexpressions of `expression`, in source order."""
    match expression:
        case Reference() | Constant() | Variable():
            return ()
        case Comparison() | BinaryOperation():
            return (expression.left, expression.right)
        case ListLiteral(children) | LogicalOperation(_, children) | FunctionCall(_, children):
            return children
        case Index(target, key):
            return (target, key)
        case Not(operand) | Negation(operand):
            return (operand,)
        case MapLiteral(entries):
            return tuple(child for entry in entries for child in entry)
        case Macro(_, target, _, body):
            return (target, body)
        case Conditional(condition, then, otherwise):
            return (condition, then, otherwise)


def iter_nodes(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and all of its descendants, in pre-order."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        pending += reversed(get_children(node))


def is_extension(node: Expression) -> TypeGuard[Extension]:
    """Return whether the specification's grammar lacks `node` itself, whatever its children are."""
    if type(node) is FunctionCall:
        return not SIGNATURES[node.name].is_portable
    return type(node) in (BinaryOperation, Macro, MapLiteral, Negation)


def describe_extension(extension: Extension) -> str:
    """Return a phrase for `extension` that can start a sentence."""
    match extension:
        case MapLiteral():
            return "A map literal"
        case Negation() | BinaryOperation():
            return "Arithmetic"
        case FunctionCall(name) | Macro(name):
            return f"`{name}`"


def list_addends(expression: Expression) -> list[Expression]:
    """Return the operands of a chain of `+`, in order; or `expression` alone if it is not an addition."""
    if isinstance(expression, BinaryOperation) and expression.operator == "+":
        return list_addends(expression.left) + list_addends(expression.right)
    return [expression]


def replace_references(expression: Expression, replace: Callable[[Reference], Expression]) -> Expression:
    """Return a copy of `expression` in which each reference is replaced by `replace(reference)`."""
    children = tuple(replace_references(child, replace) for child in get_children(expression))
    match expression:
        case Reference():
            return replace(expression)
        case Constant() | Variable():
            return expression
        case ListLiteral():
            return ListLiteral(children)
        case MapLiteral():
            return MapLiteral(tuple(zip(children[::2], children[1::2], strict=True)), expression.span)
        case LogicalOperation(operator):
            return LogicalOperation(operator, children)
        case FunctionCall():
            return structs.replace(expression, arguments=children)
        case Macro():
            return structs.replace(expression, target=children[0], body=children[1])
        case BinaryOperation():
            return structs.replace(expression, left=children[0], right=children[1])
        case Negation():
            return structs.replace(expression, operand=children[0])
        case Comparison(operator):
            return Comparison(operator, *children)
        case Index() | Not() | Conditional():
            return type(expression)(*children)


def format_expression(expression: Expression) -> str:
    """Return source text that parses to a tree equal to `expression`."""
    precedence = _get_precedence(expression)
    match expression:
        case Reference() | Variable():
            return str(expression)
        case Constant(value):
            return _format_constant(value)
        case ListLiteral(items):
            return f"[{_format_list(items)}]"
        case MapLiteral(entries):
            return f"{{{', '.join(f'{format_expression(key)}: {format_expression(value)}' for key, value in entries)}}}"
        case Index(target, Constant(str(field_name))):
            return _format_operand(target, precedence) + _format_segment(field_name)
        case Index(target, key):
            return f"{_format_operand(target, precedence)}[{format_expression(key)}]"
        case Not(operand):
            return f"!{_format_operand(operand, precedence)}"
        case Negation(operand):
            text = _format_operand(operand, precedence)
            return f"- {text}" if text[0].isdigit() else f"-{text}"
        case BinaryOperation(operator, left, right):
            return f"{_format_operand(left, precedence)} {operator} {_format_operand(right, precedence + 1)}"
        case LogicalOperation(operator, operands):
            return f" {operator} ".join(_format_operand(operand, precedence + 1) for operand in operands)
        case Comparison(operator, left, right):
            return f"{_format_operand(left, precedence + 1)} {operator} {_format_operand(right, precedence + 1)}"
        case Conditional(condition, then, otherwise):
            branches = f"{format_expression(then)} : {format_expression(otherwise)}"
            return f"{_format_operand(condition, precedence + 1)} ? {branches}"
        case Macro(name, target, variable, body):
            return f"{_format_operand(target, precedence)}.{name}({variable}, {format_expression(body)})"
        case FunctionCall(name, arguments):
            if SIGNATURES[name].is_method:
                return f"{_format_operand(arguments[0], precedence)}.{name}({_format_list(arguments[1:])})"
            return f"{name}({_format_list(arguments)})"


def _get_precedence(expression: Expression) -> int:
    if isinstance(expression, BinaryOperation):
        return OPERATOR_PRECEDENCES[expression.operator]
    return _PRECEDENCES.get(type(expression), _POSTFIX_PRECEDENCE)


def _format_operand(operand: Expression, min_precedence: int) -> str:
    """Format `operand`, in parentheses if its precedence is below `min_precedence`."""
    text = format_expression(operand)
    return f"({text})" if _get_precedence(operand) < min_precedence else text


def _format_list(items: tuple[Expression, ...]) -> str:
    return ", ".join(map(format_expression, items))


def _format_segment(segment: str | int) -> str:
    return f".{segment}" if isinstance(segment, str) and is_identifier(segment) else f"[{_format_constant(segment)}]"


def _format_constant(value: str | int | float | bool | None) -> str:
    if isinstance(value, str):
        return f"'{value.translate(_STRING_ESCAPES)}'"
    if isinstance(value, float) and "e" in repr(value):  # the grammar has no exponent notation
        digits = format(Decimal(repr(value)), "f")
        return digits if "." in digits else f"{digits}.0"
    return "null" if value is None else str(value).lower()
