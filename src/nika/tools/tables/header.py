"""Finds the header of a table, below any title. A row is skipped only where it cannot be the header or data."""

import re
from collections.abc import Collection
from typing import Any

from nika.tools.tables.rows import MAX_TITLE_ROWS, Row, TableError, get_filled_indices, is_filled, normalize_name

_NUMBER_OR_DATE = re.compile(r"[\W\d]*\d[\W\dTZ]*")


def find_header_index(rows: list[Row], required_names: Collection[str]) -> int:
    """Return the index of the header among the first `rows` of a table.

    Args:
        rows: The first rows that are not blank.
        required_names: Normalized names that the header is known to contain.

    Raises:
        TableError: Two rows could be the header.
    """
    filled = [get_filled_indices(cells) for _, cells in rows]
    for index, (_, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        has_names = required_names and set(map(normalize_name, cells)).issuperset(required_names)
        if has_names and _names_every_column(filled, index):
            return index
    for index in range(min(len(rows), MAX_TITLE_ROWS + 1)):
        if _names_every_column(filled, index):
            if index and not _is_below_title(rows, filled, index):
                return 0
            _check_later_rows(rows, filled, index)
            return index
    return 0


def _names_every_column(filled: list[set[int]], index: int) -> bool:
    """The first column needs no name, because data frames save their index without one."""
    return filled[index].issuperset(set().union(*filled[index + 1 :]) - {0})


def _is_below_title(rows: list[Row], filled: list[set[int]], index: int) -> bool:
    has_one_cell_per_title_row = all(len(indices) == 1 for indices in filled[:index])
    is_text = not any(map(_is_number_or_date, rows[index][1]))
    if _follows_blank_row(rows, index):
        return has_one_cell_per_title_row or (is_text and index + 1 < len(rows))
    return has_one_cell_per_title_row and is_text and (len(filled[index]) > 2 or _is_text_above_numbers(rows, index))


def _check_later_rows(rows: list[Row], filled: list[set[int]], index: int) -> None:
    """Raise TableError if the row at `index` may start a title that is as wide as the table below it."""
    for later in range(index + 1, min(len(rows) - 1, MAX_TITLE_ROWS + 1)):
        starts_block = _follows_blank_row(rows, later) and not _follows_blank_row(rows, later + 1)
        if not starts_block or not _names_every_column(filled, later) or any(map(_is_number_or_date, rows[later][1])):
            continue
        if (later == index + 1 and len(filled[index]) == 1) or _is_text_above_numbers(rows, later):
            raise TableError(f"the header could be row {rows[index][0]} or row {rows[later][0]}. Set `header_row`")


def _follows_blank_row(rows: list[Row], index: int) -> bool:
    previous_number, previous_cells = rows[index - 1]
    line_break_count = sum(str(cell).count("\n") for cell in previous_cells)
    return rows[index][0] > previous_number + line_break_count + 1


def _is_text_above_numbers(rows: list[Row], index: int) -> bool:
    columns = zip(*(cells for _, cells in rows[index + 1 :]), strict=False)
    filled_columns = (list(filter(is_filled, column)) for column in columns)
    return any(column and all(map(_is_number_or_date, column)) for column in filled_columns)


def _is_number_or_date(cell: Any) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell)) if isinstance(cell, str) else cell is not None
