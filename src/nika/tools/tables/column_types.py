"""Converts the columns that `types` names.

A cell has one *reading* for each convention under which it is valid: `1,234` is 1234 with a decimal point, and 1.234
with a decimal comma. Where the readings differ, the convention comes from the caller, or else from the cells of the
column that fit only one. If there is none, or they disagree, the cell is an error.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from math import fsum, isclose
from typing import Any

from msgspec import Struct

from nika.catalog.formatting import format_suggestion
from nika.language.templates import format_as_text
from nika.tools.tables.columns import Table
from nika.tools.tables.dates import get_customary_order, parse_date
from nika.tools.tables.numbers import parse_integer, parse_number, parse_plain_numbers
from nika.tools.tables.rows import TableError, is_filled, normalize_name

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "on", "wahr", "ja", "vrai", "oui", "verdadero", "sí"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "off", "falsch", "nein", "faux", "non", "falso"), False)
_TOTAL_LABEL = re.compile(r"\s*(?:(?:grand )?totals?|sum|summe|gesamt|suma|somme)\s*:?\s*", re.IGNORECASE)


class _ColumnType(Struct, frozen=True):
    description: str
    parse_text: Callable[[str], Mapping[str, Any]]  # the readings by convention
    argument: str = ""  # the argument that sets the convention
    get_customary_convention: Callable[[str], str | None] = lambda text: None


def _parse_boolean(text: str) -> dict[str, bool]:
    return {"": _BOOLEANS[text.casefold()]} if text.casefold() in _BOOLEANS else {}


_COLUMN_TYPES = {
    "number": _ColumnType("a number", parse_number, "decimal_separator"),
    "integer": _ColumnType("an integer", parse_integer, "decimal_separator"),
    "date": _ColumnType("a date", parse_date, "date_order", get_customary_order),
    "bool": _ColumnType("true or false", _parse_boolean),
}


def convert_columns(
    table: Table, types: Mapping[str, str], conventions: Mapping[str, str | None], total_row: bool | None
) -> Table:
    """Return `table` with each column of `types` converted, and spelled as in `types`.

    Args:
        table: The table as it was read.
        types: The type of each column, by a name that matches in any case.
        conventions: The values of `decimal_separator` and `date_order`.
        total_row: Whether the last row is a total, which is left out. None detects it.

    Raises:
        TableError: A column is missing, or a cell is invalid or ambiguous.
    """
    requested_names = {_find_column(name, list(table.columns)): name for name in types}
    numeric_names = [name for name, requested in requested_names.items() if types[requested] in ("number", "integer")]
    if total_row is None:
        total_row = _ends_with_total(table, numeric_names, conventions.get("decimal_separator"))
    if total_row:
        table = Table({name: cells[:-1] for name, cells in table.columns.items()}, table.row_numbers[:-1])
    allows_point = conventions.get("decimal_separator") != ","
    columns = {}
    for name, cells in table.columns.items():
        if (requested_name := requested_names.get(name)) is None:
            columns[name] = cells
        elif types[requested_name] == "string":
            columns[requested_name] = ["" if cell is None else format_as_text(cell) for cell in cells]
        elif types[requested_name] == "number" and allows_point and (numbers := parse_plain_numbers(cells)):
            columns[requested_name] = numbers
        else:
            column_type = _COLUMN_TYPES[types[requested_name]]
            convention = conventions.get(column_type.argument)
            columns[requested_name] = _convert_cells(name, cells, table.row_numbers, column_type, convention)
    return Table(columns, table.row_numbers)


def _ends_with_total(table: Table, numeric_names: list[str], decimal_separator: str | None) -> bool:
    """Return whether the last row is a total, which would double any sum of the columns `numeric_names`.

    Raises:
        TableError: The row could be a total or data, as that of a customer named Total could.
    """
    if len(table.row_numbers) < 2 or not numeric_names:
        return False
    columns = table.columns
    label_name = next((name for name, cells in columns.items() if _is_total_label(cells[-1])), None)
    if label_name is None:
        return False
    addend_count = max(_count_addends(table, name, decimal_separator) for name in numeric_names)
    has_gap = any(not is_filled(cells[-1]) and all(map(is_filled, cells[:-1])) for cells in columns.values())
    if not (addend_count or has_gap):
        return False
    has_other_text = any(
        is_filled(cells[-1]) and not parse_number(format_as_text(cells[-1]).strip())
        for name, cells in columns.items()
        if name != label_name
    )
    is_label_repeated = any(map(_is_total_label, columns[label_name][:-1]))
    if addend_count and not is_label_repeated and (has_gap or (addend_count > 1 and not has_other_text)):
        return True
    raise TableError(
        f"row {table.row_numbers[-1]}, `{columns[label_name][-1]}`, could be a total or data. "
        "Set `total_row: true` to leave it out, or `total_row: false` to keep it"
    )


def _is_total_label(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TOTAL_LABEL.fullmatch(cell))


def _count_addends(table: Table, name: str, decimal_separator: str | None) -> int:
    """Return how many nonzero cells of the column `name` add up to its last cell, or 0 if they do not."""
    cells = table.columns[name]
    if isinstance(cells[-1], str) and not parse_number(cells[-1].strip()):
        return 0
    *values, total = _convert_cells(name, cells, table.row_numbers, _COLUMN_TYPES["number"], decimal_separator)
    addends = list(filter(None, values))
    return len(addends) if total is not None and isclose(fsum(addends), total, abs_tol=1e-9) else 0


def _find_column(requested_name: str, names: list[str]) -> str:
    if requested_name in names:
        return requested_name
    matches = [name for name in names if normalize_name(name) == normalize_name(requested_name)]
    if len(matches) > 1:
        raise TableError(f"`{requested_name}` in `types` matches `{matches[0]}` and `{matches[1]}`. Use one of these")
    if not matches:
        listing = ", ".join(f"`{name[:40]}`" for name in names[:20]) or "none"
        suggestion = format_suggestion(requested_name, names)
        raise TableError(f"there is no column `{requested_name}`. The columns are: {listing}.{suggestion}")
    return matches[0]


def _convert_cells(
    name: str, cells: list[Any], row_numbers: Sequence[int], column_type: _ColumnType, convention: str | None
) -> list[Any]:
    def build_error(cell: Any, problem: str) -> TableError:
        location = f"row {row_numbers[cells.index(cell)]}, column `{name}`"
        return TableError(f"{location}: `{format_as_text(cell)[:60]}` {problem}")

    invalid = f"is not {column_type.description}. Correct the cell, or remove the column from `types`"
    values: dict[str, Any] = {}
    ambiguous_readings: dict[str, Mapping[str, Any]] = {}
    observed_conventions: set[str] = set()
    for text in dict.fromkeys(cell for cell in cells if isinstance(cell, str)):
        readings = column_type.parse_text(text.strip()) if is_filled(text) else {"": None}
        if not readings:
            raise build_error(text, invalid)
        if convention and readings.keys().isdisjoint((convention, "")):
            raise build_error(text, f'is not {column_type.description} under `{column_type.argument}: "{convention}"`')
        if len(distinct_values := set(readings.values())) > 1:
            ambiguous_readings[text] = readings
            continue
        values[text] = distinct_values.pop()
        if len(readings) == 1:
            observed_conventions.update(readings)
    observed_conventions.discard("")
    for text, readings in ambiguous_readings.items():
        selected = convention
        if selected is None and len(observed_conventions) < 2:
            selected = next(iter(observed_conventions), None) or column_type.get_customary_convention(text)
        if selected is None:
            choices = " or ".join(f'{value} (`{column_type.argument}: "{key}"`)' for key, value in readings.items())
            raise build_error(text, f"could be {choices}. Set `{column_type.argument}`")
        values[text] = readings[selected]

    def convert_typed_cell(cell: Any) -> Any:
        """Convert a cell of a workbook or of JSON that is not text. Its numbers always have a decimal point."""
        if cell is None:
            return None
        readings = column_type.parse_text(format_as_text(cell))
        if not readings or (isinstance(cell, float) and "." not in readings and "" not in readings):
            raise build_error(cell, invalid)
        return readings.get(".", next(iter(readings.values())))

    return [values[cell] if isinstance(cell, str) else convert_typed_cell(cell) for cell in cells]
