"""The functions and methods of the expression language. The parser, the evaluator and the audit share this table."""

from msgspec import Struct

from nika.language.value_types import ValueType

_ANY = tuple(ValueType)
_STRING = (ValueType.STRING,)
_NUMBER = (ValueType.NUMBER,)
_LIST = (ValueType.LIST,)
_STRING_OR_NUMBER = (ValueType.STRING, ValueType.NUMBER)
_SIZED = (ValueType.STRING, ValueType.LIST, ValueType.OBJECT, ValueType.BYTES)

MACRO_NAMES = ("map", "filter", "exists", "all")
ITERABLE_TYPES = (ValueType.LIST, ValueType.OBJECT)
ADDABLE_TYPES = (ValueType.NUMBER, ValueType.STRING, ValueType.LIST, ValueType.OBJECT)


class Signature(Struct, frozen=True):
    """How a function is called, and what it returns. A method's receiver is its first parameter."""

    usage: str  # an example call, for error messages
    parameters: tuple[tuple[ValueType, ...], ...]  # the accepted types of each
    result: ValueType | None  # None if it depends on the arguments
    is_method: bool = False
    optional_count: int = 0
    is_variadic: bool = False  # the last parameter repeats
    is_portable: bool = False  # the specification has it
    alters_text: bool = False  # the result can reveal the first argument in a form that masking does not recognize

    def accepts_count(self, argument_count: int) -> bool:
        """Return whether a call may have `argument_count` arguments, the receiver included."""
        if argument_count > len(self.parameters):
            return self.is_variadic
        return argument_count >= len(self.parameters) - self.optional_count

    def get_accepted_types(self, index: int) -> tuple[ValueType, ...]:
        """Return the types that the argument at `index` may have."""
        return self.parameters[min(index, len(self.parameters) - 1)]


def _build_string_test(usage: str, *, is_portable: bool) -> Signature:
    return Signature(usage, (_STRING, _STRING), ValueType.BOOLEAN, is_method=True, is_portable=is_portable)


def _build_extremum(name: str) -> Signature:
    parameters = ((*_LIST, *_STRING_OR_NUMBER), _STRING_OR_NUMBER)
    return Signature(f"{name}(list)` or `{name}(a, b)", parameters, None, optional_count=1, is_variadic=True)


SIGNATURES = {
    "size": Signature("size(value)", (_SIZED,), ValueType.NUMBER, is_portable=True),
    "has": Signature("has(path)", (_ANY,), ValueType.BOOLEAN, is_portable=True),
    "default": Signature("default(path, fallback)", (_ANY, _ANY), None),
    "contains": _build_string_test("text.contains('...')", is_portable=True),
    "startsWith": _build_string_test("text.startsWith('...')", is_portable=True),
    "endsWith": _build_string_test("text.endsWith('...')", is_portable=True),
    "matches": _build_string_test("text.matches('pattern')", is_portable=False),
    "trim": Signature("text.trim()", (_STRING,), ValueType.STRING, is_method=True),
    "lowerAscii": Signature("text.lowerAscii()", (_STRING,), ValueType.STRING, is_method=True, alters_text=True),
    "split": Signature("text.split(',')", (_STRING, _STRING), ValueType.LIST, is_method=True, alters_text=True),
    "join": Signature("list.join(',')", (_LIST, _STRING), ValueType.STRING, is_method=True, optional_count=1),
    "flatten": Signature("list.flatten()", (_LIST,), ValueType.LIST, is_method=True),
    "countValues": Signature("list.countValues()", (_LIST,), ValueType.OBJECT, is_method=True),
    "zip": Signature("zip(list, list)", (_LIST, _LIST), ValueType.LIST),
    "int": Signature("int(value)", (_STRING_OR_NUMBER,), ValueType.NUMBER, alters_text=True),
    "double": Signature("double(value)", (_STRING_OR_NUMBER,), ValueType.NUMBER, alters_text=True),
    "string": Signature("string(value)", ((*_STRING_OR_NUMBER, ValueType.BOOLEAN),), ValueType.STRING),
    "round": Signature("round(number, digits)", (_NUMBER, _NUMBER), ValueType.NUMBER, optional_count=1),
    "sum": Signature("sum(list)", (_LIST,), ValueType.NUMBER),
    "min": _build_extremum("min"),
    "max": _build_extremum("max"),
}
FUNCTION_NAMES = tuple(name for name, signature in SIGNATURES.items() if not signature.is_method)
METHOD_NAMES = ("size", *(name for name, signature in SIGNATURES.items() if signature.is_method), *MACRO_NAMES)
ITEM_TYPES = {  # of the list
    "sum": _NUMBER,
    "join": _STRING,
    "countValues": _STRING,
    "min": _STRING_OR_NUMBER,
    "max": _STRING_OR_NUMBER,
}


def describe_mismatch(subject: str, accepted_types: tuple[ValueType, ...], actual_type: ValueType) -> str:
    """Return the reason why `subject`, such as "`sum`", rejects a value of `actual_type`, with advice."""
    *others, last = (value_type.description for value_type in accepted_types)
    expected = f"{', '.join(others)} or {last}" if others else last
    advice = _suggest_conversion(accepted_types, actual_type)
    return f"{subject} needs {expected}, and has {actual_type.description}{advice}"


def describe_operand_mismatch(operator: str, left_type: ValueType, right_type: ValueType) -> str:
    """Return the reason why the arithmetic `operator` rejects operands of these types, with advice."""
    expected = "two numbers, two strings, two lists or two objects" if operator == "+" else "two numbers"
    operand_types = {left_type, right_type}
    if ValueType.NULL in operand_types:
        advice = _suggest_conversion(_NUMBER, ValueType.NULL)
    elif operand_types <= set(_STRING_OR_NUMBER):
        advice = _suggest_conversion(_NUMBER, ValueType.STRING)
        advice += ", or a number with `string(...)`" if operator == "+" else ""
    else:
        advice = ""
    return f"`{operator}` needs {expected}, and has {left_type.description} and {right_type.description}{advice}"


def _suggest_conversion(accepted_types: tuple[ValueType, ...], actual_type: ValueType) -> str:
    if actual_type is ValueType.NULL:
        return ". Replace null with `default(value, fallback)`"
    if actual_type is ValueType.STRING and ValueType.NUMBER in accepted_types:
        return ". Convert text with `double(...)`"
    if actual_type is ValueType.NUMBER and accepted_types == _STRING:
        return ". Convert a number with `string(...)`"
    return ""
