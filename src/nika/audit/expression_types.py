"""Infers the static type of an expression, and finds the operations in it that cannot succeed.

Invariant: an operand is reported only if no value of its type is accepted. So a union with null, or an unknown type,
is left to the run.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from nika.audit.member_types import describe_missing_member, get_member_type
from nika.language.expressions.signatures import (
    ADDABLE_TYPES,
    ITEM_TYPES,
    ITERABLE_TYPES,
    SIGNATURES,
    describe_mismatch,
    describe_operand_mismatch,
)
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
    get_children,
)
from nika.language.findings import Span
from nika.language.types import (
    BOOL,
    NULL,
    NUMBER,
    STRING,
    UNKNOWN,
    Array,
    Map,
    Object,
    Scalar,
    Type,
    Union,
    get_union_members,
)
from nika.language.value_types import ValueType, get_value_type

_TYPES_BY_VALUE_TYPE = {
    ValueType.NULL: NULL,
    ValueType.BOOLEAN: BOOL,
    ValueType.NUMBER: NUMBER,
    ValueType.STRING: STRING,
}
_VALUE_TYPES_BY_SCALAR = {
    "null": (ValueType.NULL,),
    "bool": (ValueType.BOOLEAN,),
    "integer": (ValueType.NUMBER,),
    "number": (ValueType.NUMBER,),
    "bytes": (ValueType.BYTES, ValueType.STRING),
}
# A type past either limit becomes unknown. A chain of macros can double the size of a type at each step.
_MAX_TYPE_SIZE = 1000
_MAX_UNION_MEMBERS = 16

type _Variables = dict[str, Type]


class ExpressionError(NamedTuple):
    """An operation that fails for every value of its operands."""

    code: str
    detail: str
    span: Span


class TypeChecker:
    """Infers types, and collects `errors`. `get_reference_type` gives the type of each reference."""

    def __init__(self, get_reference_type: Callable[[Reference], Type]) -> None:
        self._get_reference_type = get_reference_type
        self.errors: list[ExpressionError] = []

    def infer_type(self, expression: Expression, variables: _Variables) -> Type:
        """Return the type of `expression`. `variables` has the types of the enclosing macros' variables."""
        match expression:
            case Constant(value):
                return _TYPES_BY_VALUE_TYPE[get_value_type(value)]
            case Reference():
                return self._get_reference_type(expression)
            case Variable():
                return self._follow_path(expression, variables[expression.root])
            case Macro():
                return self._infer_macro_type(expression, variables)
        operands = [self.infer_type(child, variables) for child in get_children(expression)]
        match expression:
            case Not() | LogicalOperation() | Comparison():
                return BOOL
            case Conditional():
                return _join_types(operands[1:])
            case ListLiteral():
                return Array(_join_types(operands))
            case MapLiteral():
                return self._infer_map_type(expression, operands[::2], operands[1::2])
            case Index(_, Constant(str(name))):
                return get_member_type(operands[0], name) or UNKNOWN
            case Index():
                return _get_item_type(operands[0])
            case Negation():
                self._check_operand("`-`", (ValueType.NUMBER,), operands[0], expression.span)
                return NUMBER
            case BinaryOperation():
                return self._infer_operation_type(expression, *operands)
            case FunctionCall():
                return self._infer_call_type(expression, operands)

    def _check_operand(self, subject: str, accepted_types: tuple[ValueType, ...], actual: Type, span: Span) -> None:
        actual_types = _list_value_types(actual)
        if set(actual_types).isdisjoint(accepted_types):
            self._add_type_error(describe_mismatch(subject, accepted_types, actual_types[0]), span)

    def _add_type_error(self, reason: str, span: Span) -> None:
        self.errors.append(ExpressionError("NIKA-VAR-006", f"{reason[0].upper()}{reason[1:]}.", span))

    def _follow_path(self, variable: Variable, current_type: Type) -> Type:
        for index, step in enumerate(variable.path):
            if (member_type := get_member_type(current_type, step)) is None:
                reason = describe_missing_member(current_type, step, (variable.root, *variable.path[:index]))
                self.errors.append(ExpressionError("NIKA-VAR-003", f"This path cannot exist: {reason}", variable.span))
                return UNKNOWN
            current_type = member_type
        return current_type

    def _infer_macro_type(self, macro: Macro, variables: _Variables) -> Type:
        target_type = self.infer_type(macro.target, variables)
        self._check_operand(f"`{macro.name}`", ITERABLE_TYPES, target_type, macro.span)
        is_object = set(_list_value_types(target_type)) - {ValueType.NULL} == {ValueType.OBJECT}
        item_type = STRING if is_object else _get_item_type(target_type)
        body_type = self.infer_type(macro.body, variables | {macro.variable: item_type})
        if macro.name == "map":
            return Array(_limit_size(body_type))
        self._check_operand(f"the condition of `{macro.name}`", (ValueType.BOOLEAN,), body_type, macro.span)
        return Array(item_type) if macro.name == "filter" else BOOL

    def _infer_map_type(self, literal: MapLiteral, key_types: list[Type], value_types: list[Type]) -> Type:
        for key_type in key_types:
            self._check_operand("a key", (ValueType.STRING,), key_type, literal.span)
        names = [str(key.value) for key, _ in literal.entries if isinstance(key, Constant)]
        if len(set(names)) < len(names):
            self.errors.append(ExpressionError("NIKA-EXPR-001", "This map has a key twice. Remove one.", literal.span))
        if not names or len(names) < len(key_types):
            return Map(_join_types(value_types))
        return _limit_size(Object(dict(zip(names, value_types, strict=True))))

    def _infer_operation_type(self, operation: BinaryOperation, left: Type, right: Type) -> Type:
        accepted_types = ADDABLE_TYPES if operation.operator == "+" else (ValueType.NUMBER,)
        left_types, right_types = _list_value_types(left), _list_value_types(right)
        match [value_type for value_type in accepted_types if value_type in left_types and value_type in right_types]:
            case []:
                # An unknown operand is described by the first type that the operator accepts.
                left_type = accepted_types[0] if left == UNKNOWN else left_types[0]
                right_type = accepted_types[0] if right == UNKNOWN else right_types[0]
                reason = describe_operand_mismatch(operation.operator, left_type, right_type)
                self._add_type_error(reason, operation.span)
            case [ValueType.LIST]:
                return Array(_join_types([_get_item_type(left), _get_item_type(right)]))
            case [ValueType.OBJECT]:
                return Map(UNKNOWN)
            case [value_type]:
                return _TYPES_BY_VALUE_TYPE[value_type]
        return UNKNOWN

    def _infer_call_type(self, call: FunctionCall, arguments: list[Type]) -> Type:
        name, signature = call.name, SIGNATURES[call.name]
        for index, argument in enumerate(arguments):
            self._check_operand(f"`{name}`", signature.get_accepted_types(index), argument, call.span)
        item_type = _get_item_type(arguments[0])
        if name in ITEM_TYPES:
            self._check_operand(f"for each item, `{name}`", ITEM_TYPES[name], item_type, call.span)
        match name:
            case "default":
                present = [member for member in get_union_members(arguments[0]) if member != NULL]
                return _join_types([*present, arguments[1]])
            case "split":
                return Array(STRING)
            case "flatten":
                members = get_union_members(item_type)
                return Array(_join_types([member.item if isinstance(member, Array) else member for member in members]))
            case "countValues":
                return Map(NUMBER)
            case "zip":
                return Array(Array(_join_types([item_type, _get_item_type(arguments[1])])))
            case "min" | "max":
                return _join_types(arguments) if len(arguments) > 1 else item_type
        return _TYPES_BY_VALUE_TYPE[signature.result] if signature.result else UNKNOWN


def _list_value_types(type_: Type) -> tuple[ValueType, ...]:
    """Return the runtime types that a value of `type_` can have, with null last."""
    match type_:
        case Scalar(name):
            return _VALUE_TYPES_BY_SCALAR.get(name, (ValueType.STRING,))
        case Array():
            return (ValueType.LIST,)
        case Map() | Object():
            return (ValueType.OBJECT,)
        case Union(members):
            value_types = [value_type for member in members for value_type in _list_value_types(member)]
            return tuple(sorted(value_types, key=lambda value_type: value_type is ValueType.NULL))
    return tuple(ValueType) if type_ == UNKNOWN else (ValueType.STRING,)


def _get_item_type(type_: Type) -> Type:
    members = [member for member in get_union_members(type_) if member != NULL]
    return _join_types([member.item if isinstance(member, Array) else UNKNOWN for member in members])


def _join_types(types: list[Type]) -> Type:
    """Return a type for a value that has any of `types`. `build_union` would drop a member with an unknown part."""
    members: list[Type] = []
    for member in (member for type_ in types for member in get_union_members(type_)):
        if member == UNKNOWN or len(members) > _MAX_UNION_MEMBERS:
            return UNKNOWN
        if member not in members:
            members.append(member)
    return _limit_size(Union(tuple(members)) if len(members) > 1 else members[0]) if members else UNKNOWN


def _limit_size(type_: Type) -> Type:
    return UNKNOWN if next(islice(_iter_type_nodes(type_), _MAX_TYPE_SIZE, None), None) else type_


def _iter_type_nodes(type_: Type) -> Iterator[Type]:
    pending = [type_]
    while pending:
        yield (node := pending.pop())
        match node:
            case Array(item) | Map(item):
                pending.append(item)
            case Object(fields):
                pending += fields.values()
            case Union(members):
                pending += members
