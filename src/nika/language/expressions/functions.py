"""The implementations of the operators and functions that this engine adds to the specification.

Each takes the evaluation's budget, and charges its work before it does it. The evaluator has checked the type of each
argument against `SIGNATURES`, and adds the expression's text to any error.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from nika.errors import NikaError
from nika.language.expressions import arithmetic
from nika.language.expressions.arithmetic import build_value_error
from nika.language.expressions.limits import ITEM_SIZE, MAX_VALUE_DEPTH, LimitExceededError, WorkBudget
from nika.language.expressions.signatures import ITEM_TYPES, describe_mismatch, describe_operand_mismatch
from nika.language.regex import compile_regex
from nika.language.value_types import ValueType, get_value_type, to_comparable
from nika.language.values import Bytes, to_json

_COPIED_ITEMS_PER_STEP = 2
_REGEX_CALL_STEPS = 12
_REGEX_COMPILE_STEPS = 400
_REGEX_COMPILE_STEPS_PER_INSTRUCTION = 5
_REGEX_CHARACTERS_PER_STEP = 32
_REGEX_INSTRUCTIONS_PER_PASS = 100  # a longer program may be too large for RE2's fast matcher


def _apply_operator(symbol: str, budget: WorkBudget, left: Any, right: Any) -> Any:
    left_type, right_type = get_value_type(left), get_value_type(right)
    if left_type is right_type:
        if left_type is ValueType.NUMBER:
            return arithmetic.apply_operator(budget, symbol, left, right)
        if symbol == "+" and left_type is ValueType.STRING:
            budget.charge_allocation(len(left) + len(right))
            return left + right
        if symbol == "+" and left_type is ValueType.LIST:
            _charge_list(budget, len(left) + len(right))
            return [*left, *right]
        if symbol == "+" and left_type is ValueType.OBJECT:
            _charge_list(budget, len(left) + len(right))
            return {**left, **right}
    raise NikaError("NIKA-VAR-006", describe_operand_mismatch(symbol, left_type, right_type))


def _charge_list(budget: WorkBudget, item_count: int) -> None:
    budget.check_size(ITEM_SIZE * item_count)
    budget.charge_steps(item_count // _COPIED_ITEMS_PER_STEP)


def _check_items(budget: WorkBudget, name: str, items: Sequence[Any]) -> None:
    budget.charge_steps(len(items))
    for index, item in enumerate(items):
        if (item_type := get_value_type(item)) not in ITEM_TYPES[name]:
            raise NikaError(
                "NIKA-VAR-006", describe_mismatch(f"at index {index}, `{name}`", ITEM_TYPES[name], item_type)
            )


def _sum_items(budget: WorkBudget, items: Sequence[Any]) -> Any:
    _check_items(budget, "sum", items)
    return arithmetic.sum_numbers(budget, items)


def _find_extremum(select: Callable[..., Any], budget: WorkBudget, *arguments: Any) -> Any:
    name = select.__name__
    items = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments
    _check_items(budget, name, items)
    if not items:
        raise build_value_error("the list is empty. Test its `size(...)` first")
    item_classes = set(map(type, items))
    if len(item_classes) == 1 and Fraction not in item_classes:
        return select(items)
    if str in item_classes:
        raise NikaError("NIKA-VAR-006", f"`{name}` cannot compare a string with a number")
    budget.charge_steps(4 * len(items))
    return select(items, key=to_comparable)


def _trim_text(budget: WorkBudget, text: str) -> str:
    budget.charge_allocation(len(text))
    return text.strip()


def _lower_ascii(budget: WorkBudget, text: str) -> str:
    budget.charge_allocation(len(text))
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _split_text(budget: WorkBudget, text: str, separator: str) -> list[str]:
    budget.charge_allocation(len(text))
    budget.charge_steps(text.count(separator))
    return text.split(separator) if separator else list(text)


def _join_items(budget: WorkBudget, items: Sequence[str], separator: str = "") -> str:
    _check_items(budget, "join", items)
    budget.charge_allocation(sum(map(len, items)) + len(separator) * max(len(items) - 1, 0))
    return separator.join(items)


def _match_pattern(budget: WorkBudget, text: str, pattern: str) -> bool:
    try:
        regex = compile_regex(pattern)
    except ValueError as error:
        raise build_value_error(str(error).replace(f"`{pattern[:100]}`", "the pattern", 1)) from None
    budget.charge_once(pattern, _REGEX_COMPILE_STEPS + _REGEX_COMPILE_STEPS_PER_INSTRUCTION * regex.programsize)
    pass_count = 1 + regex.programsize // _REGEX_INSTRUCTIONS_PER_PASS
    budget.charge_steps(_REGEX_CALL_STEPS + pass_count * len(text) // _REGEX_CHARACTERS_PER_STEP)
    return regex.search(text.encode(errors="replace")) is not None


def _flatten_items(budget: WorkBudget, items: Sequence[Any]) -> list[Any]:
    budget.charge_steps(len(items))
    sublists = [item if isinstance(item, list | tuple) else (item,) for item in items]
    _charge_list(budget, sum(map(len, sublists)))
    result: list[Any] = []
    for sublist in sublists:
        result += sublist
    return result


def _count_values(budget: WorkBudget, items: Sequence[str]) -> dict[str, int]:
    _check_items(budget, "countValues", items)
    budget.charge_allocation(sum(map(len, items)))
    return dict(Counter(items))


def _zip_items(budget: WorkBudget, left: Sequence[Any], right: Sequence[Any]) -> list[list[Any]]:
    if len(left) != len(right):
        raise build_value_error(f"`zip` needs lists of the same size, and has {len(left)} and {len(right)} item(s)")
    budget.charge_steps(2 * len(left))
    return list(map(list, zip(left, right, strict=True)))


def _convert_to_string(budget: WorkBudget, value: Any) -> str:
    """Return the same text as interpolating `value` into a template gives."""
    return value if type(value) is str else to_json(export_value(budget, value)).decode()


IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_apply_operator, symbol) for symbol in "+-*/%"},
    "matches": _match_pattern,
    "trim": _trim_text,
    "lowerAscii": _lower_ascii,
    "split": _split_text,
    "join": _join_items,
    "flatten": _flatten_items,
    "countValues": _count_values,
    "zip": _zip_items,
    "int": arithmetic.convert_to_int,
    "double": arithmetic.convert_to_double,
    "string": _convert_to_string,
    "round": arithmetic.round_number,
    "sum": _sum_items,
    "min": partial(_find_extremum, min),
    "max": partial(_find_extremum, max),
}


def export_value(budget: WorkBudget, value: Any) -> Any:
    """Return the result of an evaluation as JSON data, after checking its size and depth.

    A list can hold the same value many times at no cost, but writing it costs its full size. So the size counts every
    occurrence, while each list and object is visited only once.
    """
    exported_by_id: dict[int, tuple[Any, int, int]] = {}

    def export_container(container: Any, depth: int) -> tuple[Any, int, int]:
        """Return the exported `container`, its size, and the number of levels in it."""
        is_object = isinstance(container, dict)
        size = ITEM_SIZE * len(container) + (sum(map(len, map(str, container))) if is_object else 0)
        height, replacements = 1, {}
        for key, item in container.items() if is_object else enumerate(container):
            if (item_class := type(item)) is str:
                size += len(item)
            elif item_class is dict or item_class is list or item_class is tuple:
                if id(item) not in exported_by_id and depth < MAX_VALUE_DEPTH:
                    exported_by_id[id(item)] = export_container(item, depth + 1)
                exported_item, item_size, item_height = exported_by_id.get(id(item), (item, 0, 1))
                size, height = size + item_size, max(height, item_height + 1)
                if exported_item is not item:
                    replacements[key] = exported_item
            elif item_class is Fraction:
                replacements[key] = arithmetic.to_json_number(item)
            elif item_class is int:
                size += item.bit_length() >> 2
            elif item_class is Bytes:
                size += len(item.data)
        budget.check_size(size)
        if depth + height > MAX_VALUE_DEPTH + 1:
            raise LimitExceededError(f"it builds a value that nests more than {MAX_VALUE_DEPTH} levels deep")
        if replacements and is_object:
            container = container | replacements
        elif replacements:
            container = [replacements.get(index, item) for index, item in enumerate(container)]
        return container, size, height

    if isinstance(value, dict | list | tuple):
        return export_container(value, 1)[0]
    return arithmetic.to_json_number(value) if type(value) is Fraction else value
