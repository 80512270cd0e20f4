"""Exact decimal arithmetic.

Invariants:
- A float stands for its shortest decimal form: `0.1` is one tenth.
- Inside an evaluation, a computed number is an `int` or a `Fraction`, so `1 / 3 * 3` is 1.
- A `Fraction` never leaves the evaluation: `to_json_number` rounds it, once.
"""

import decimal
import math
import operator
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from nika.errors import NikaError
from nika.language.expressions.limits import WorkBudget
from nika.language.expressions.syntax_tree import MAX_INEXACT_MAGNITUDE, MAX_NUMBER_LENGTH

type ExactNumber = int | Fraction
type Number = ExactNumber | float

_MAX_MAGNITUDE = 10**308
_MAX_EXACT_FLOAT_INTEGER = 2**53
_MAX_ROUNDING_DIGITS = 300
# A sum of many quotients has an ever longer denominator. It is cut far below the precision of any result.
_MAX_DENOMINATOR = 10**600
_INTERMEDIATE_DIGITS = 400
_FRACTION_STEPS = 8
_BITS_PER_STEP = 32
_INTEGER_PATTERN = re.compile(r"[+-]?[0-9]+")
_DECIMAL_PATTERN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_EXACT_CONTEXT = decimal.Context(prec=decimal.MAX_PREC, traps=[])


def build_value_error(reason: str) -> NikaError:
    """Build the error for an operation that has no result for its operands."""
    return NikaError("NIKA-EXPR-001", reason)


def _build_overflow_error() -> NikaError:
    return build_value_error("a number must be less than 10^308 in magnitude")


def _build_underflow_error() -> NikaError:
    return build_value_error("the result is too close to zero for a JSON number. Use `round(number, digits)`")


def to_exact(number: Number | Decimal) -> ExactNumber:
    """Return `number` as an integer or a fraction."""
    if not isinstance(number, (float, Decimal)):
        return number
    if not math.isfinite(number):
        raise _build_overflow_error()
    return Fraction(*(Decimal(repr(number)) if isinstance(number, float) else number).as_integer_ratio())


def _normalize(number: ExactNumber) -> ExactNumber:
    """Check the range of a result, and return an `int` if it is whole."""
    numerator, denominator = number.numerator, number.denominator
    if abs(numerator) >= _MAX_MAGNITUDE and abs(numerator) >= _MAX_MAGNITUDE * denominator:
        raise _build_overflow_error()
    if denominator <= _MAX_DENOMINATOR:
        return numerator if denominator == 1 else number
    if not (rounded := round(Fraction(number), _INTERMEDIATE_DIGITS)):
        raise _build_underflow_error()
    return _normalize(rounded)


def _compute_remainder(dividend: ExactNumber, divisor: ExactNumber) -> ExactNumber:
    """As in CEL, and unlike in Python, the remainder has the sign of the dividend."""
    remainder = dividend % divisor
    return remainder - divisor if remainder and (dividend < 0) != (divisor < 0) else remainder


_OPERATORS: dict[str, Callable[[Any, Any], ExactNumber]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": Fraction,
    "%": _compute_remainder,
}


def apply_operator(budget: WorkBudget, symbol: str, left: Number, right: Number) -> ExactNumber:
    """Return `left symbol right`. Raises NIKA-EXPR-001 for a division by zero or a result out of range."""
    if not right and symbol in "/%":
        raise build_value_error("the divisor is zero")
    if symbol == "/" or type(left) is not int or type(right) is not int:
        left, right = to_exact(left), to_exact(right)
        budget.charge_steps(_FRACTION_STEPS + (_count_bits(left) + _count_bits(right)) // _BITS_PER_STEP)
    return _normalize(_OPERATORS[symbol](left, right))


def _count_bits(number: ExactNumber) -> int:
    return number.numerator.bit_length() + number.denominator.bit_length()


def sum_numbers(budget: WorkBudget, numbers: Sequence[Number]) -> ExactNumber:
    """Return the exact sum. Floats are added as decimals, which is several times faster than as fractions."""
    budget.charge_steps(2 * len(numbers))
    with decimal.localcontext(_EXACT_CONTEXT):
        decimal_total = sum(Decimal(repr(number)) for number in numbers if type(number) is float)
    total = _normalize(to_exact(decimal_total) + sum(number for number in numbers if type(number) is int))
    numerators: defaultdict[int, int] = defaultdict(int)  # by denominator, of which amounts have only a few
    for number in numbers:
        if type(number) is Fraction:
            numerators[number.denominator] += number.numerator
    for denominator, numerator in numerators.items():
        total = apply_operator(budget, "+", total, Fraction(numerator, denominator))
    return total


def round_number(budget: WorkBudget, number: Number, digits: Number = 0) -> ExactNumber:
    """Round to `digits` decimal places, with halves away from zero."""
    limit = _MAX_ROUNDING_DIGITS
    if not -limit <= digits <= limit or digits != int(digits):
        raise build_value_error(f"`digits` must be an integer from -{limit} to {limit}")
    exact, scale = to_exact(number), 10 ** abs(int(digits))
    budget.charge_steps(_FRACTION_STEPS + (_count_bits(exact) + scale.bit_length()) // _BITS_PER_STEP)
    multiplier, divisor = (scale, 1) if digits >= 0 else (1, scale)
    numerator, denominator = abs(exact.numerator) * multiplier, exact.denominator * divisor
    units = (2 * numerator + denominator) // (2 * denominator)
    return _normalize(Fraction((-units if exact.numerator < 0 else units) * divisor, multiplier))


def convert_to_int(budget: WorkBudget, value: Number | str) -> int:
    """Truncate a number toward zero, or parse the digits of a string."""
    budget.charge_steps(_FRACTION_STEPS)
    if isinstance(value, str):
        return int(_parse_number(value, _INTEGER_PATTERN, "an integer such as `-12`"))
    return int(_normalize(to_exact(value)))


def convert_to_double(budget: WorkBudget, value: Number | str) -> Number:
    """Parse a string as a number. A whole number becomes a float, unless that would lose digits."""
    budget.charge_steps(_FRACTION_STEPS)
    number = _parse_number(value, _DECIMAL_PATTERN, "a number such as `-1234.5`") if isinstance(value, str) else value
    return float(number) if isinstance(number, int) and abs(number) <= _MAX_EXACT_FLOAT_INTEGER else number


def _parse_number(text: str, pattern: re.Pattern[str], expected: str) -> ExactNumber:
    if len(text) > MAX_NUMBER_LENGTH or not pattern.fullmatch(text):
        # The text is not quoted: it could be part of a secret.
        raise build_value_error(f"the text is not {expected}, without spaces, units or thousands separators")
    return _normalize(Fraction(*Decimal(text).as_integer_ratio()))


def to_json_number(fraction: Fraction) -> float:
    """Return the float nearest to `fraction`. Raises NIKA-EXPR-001 if it would lose a leading or a decimal digit."""
    nearest = float(fraction)
    if abs(nearest) < sys.float_info.min:
        raise _build_underflow_error()
    if abs(nearest) >= MAX_INEXACT_MAGNITUDE and to_exact(nearest) != fraction:
        raise build_value_error(
            "the result is 10^12 or more, and has more decimals than a JSON number holds. Use `round(number, digits)`"
        )
    return nearest
