"""Writes CSV that is safe to open in a spreadsheet."""

import re
from typing import Any

from nika.language.templates import format_as_text
from nika.tools.tables.columns import Table
from nika.tools.tables.rows import TableError, check_cell_count

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?")
_POSSIBLE_GUARD = re.compile(rb"'[\s=+\-@\x1c-\x1f\xc2\xe1-\xe3\xef]")  # `'`, and the first byte of any formula


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)


def add_formula_guard(text: str) -> str:
    """Prefix `'` to a formula, and to text that looks like a guarded one, so that removing the guard is exact."""
    return f"'{text}" if _is_formula(text.lstrip("'")) else text


def remove_formula_guards(table: Table, data: bytes) -> Table:
    """Undo `add_formula_guard` in each name and cell of `table`, which was read from the UTF-8 `data`."""
    if not _POSSIBLE_GUARD.search(data):
        return table

    def remove_guard(text: str) -> str:
        return text[1:] if text.startswith("'") and _is_formula(text.lstrip("'")) else text

    columns = {remove_guard(name): list(map(remove_guard, cells)) for name, cells in table.columns.items()}
    return Table(columns, table.row_numbers)


def format_csv(
    value: Any,
    *,
    columns: list[str] | None = None,
    delimiter: str = ",",
    include_header: bool = True,
    guard_formulas: bool = True,
    quoted_characters: str = "",
) -> str:
    """Return `value` as CSV.

    Args:
        value: A list of dicts, whose keys become the columns, or a list of lists.
        columns: The first columns; other keys follow, sorted. By default, keys are in order of first appearance.
        delimiter: The cell separator.
        include_header: Whether to write the keys as the first row.
        guard_formulas: Whether to prefix `'` to strings that a spreadsheet would evaluate as formulas.
        quoted_characters: Further characters that put a cell in quotes.

    Raises:
        TableError: `value` is not a table, or is too large.
    """
    rows = [value] if isinstance(value, dict) else value
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row))
        if columns is not None:
            names = list(dict.fromkeys([*columns, *sorted(names)]))
        check_cell_count(len(rows), len(names))
        rows = [names] * bool(include_header and names) + [[row.get(name) for name in names] for row in rows]
    elif not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise TableError("CSV is made from a list of objects or a list of lists. Reshape the input with nika:jq")
    elif columns:
        raise TableError("`columns` orders the keys of objects, but the rows of `input` are lists. Remove `columns`")
    # A spreadsheet in another locale splits at another delimiter, which must not start an unguarded cell.
    needs_quotes = re.compile(f'["\n\r,;\t{re.escape(delimiter + quoted_characters)}]|^ ').search

    def format_cell(item: Any) -> str:
        text = "" if item is None else format_as_text(item)
        if guard_formulas and isinstance(item, str) and _is_formula(text):
            text = f"'{text}"
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text

    return "".join((delimiter.join(map(format_cell, row)) or '""') + "\n" for row in rows)
