"""The runtime type of a value that flows between tasks."""

from decimal import Decimal
from enum import Enum, auto
from numbers import Rational
from typing import Any

from nika.language.values import Bytes


class ValueType(Enum):
    """The JSON types, and binary data. Integers and floats are both `NUMBER`; a boolean is not."""

    NULL = auto()
    BOOLEAN = auto()
    NUMBER = auto()
    STRING = auto()
    LIST = auto()
    OBJECT = auto()
    BYTES = auto()

    @property
    def description(self) -> str:
        """The phrase for this type in an error message, such as `a list`."""
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    ValueType.NULL: "null",
    ValueType.BOOLEAN: "a boolean",
    ValueType.NUMBER: "a number",
    ValueType.STRING: "a string",
    ValueType.LIST: "a list",
    ValueType.OBJECT: "an object",
    ValueType.BYTES: "bytes",
}
_VALUE_TYPES = {
    type(None): ValueType.NULL,
    bool: ValueType.BOOLEAN,
    int: ValueType.NUMBER,
    float: ValueType.NUMBER,
    str: ValueType.STRING,
    list: ValueType.LIST,
    tuple: ValueType.LIST,
    dict: ValueType.OBJECT,
    Bytes: ValueType.BYTES,
}


def get_value_type(value: Any) -> ValueType:
    """Return the type of `value`. Every kind of mapping is an `OBJECT`, and an exact quotient is a `NUMBER`."""
    return _VALUE_TYPES.get(type(value)) or (ValueType.NUMBER if isinstance(value, Rational) else ValueType.OBJECT)


def to_comparable(value: Any) -> Any:
    """Return a float as the decimal that it stands for, so that `0.1` equals one tenth. Return any other `value`."""
    return Decimal(repr(value)) if type(value) is float else value


def describe_value_type(value: Any) -> str:
    """Return the phrase for the type of `value`, for error messages only."""
    return get_value_type(value).description
