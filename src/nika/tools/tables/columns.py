"""Arranges rows as named columns. It works on whole batches, so that the loops over cells run in C."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, repeat
from operator import ior
from typing import Any

from msgspec import Struct

from nika.tools.tables.rows import Row, TableError, get_filled_indices, is_filled

_BATCH_ROWS = 256  # a larger batch no longer fits the processor's cache
_MAX_SHARED_STRINGS = 4096  # in one column
_MAX_SHARED_KEYS = 30  # CPython's limit


class Table(Struct, frozen=True):
    """The cells of each column by its name, and the number that each row has in its file."""

    columns: dict[str, list[Any]]
    row_numbers: Sequence[int]

    def build_records(self) -> list[dict[str, Any]]:
        """Return one dict for each row."""
        rows = zip(*self.columns.values(), strict=True)
        records = map(dict.copy, repeat(_build_record_template(self.columns)))
        return list(map(ior, records, map(zip, repeat(tuple(self.columns)), rows, strict=False), strict=False))


def _build_record_template(names: Iterable[str]) -> dict[str, Any]:
    """Return a dict with the keys `names`, whose copies share one table of keys (PEP 412) and take half the memory.

    Only an instance's `__dict__` shares its keys. CPython reserves less spare room in it with each new instance.
    """
    record_type = type("Record", (), {})
    template: dict[str, Any] = {}
    for _ in range(_MAX_SHARED_KEYS):
        template = vars(record_type())
        template.update(zip(names, repeat(None)))
    return template


class Source(Struct, frozen=True):
    """How error messages refer to a table's file. `delimiter` is None for a sheet."""

    delimiter: str | None
    title_advice: str = "remove it or set `header_row`"

    def format_row(self, number: int) -> str:
        return f"line {number} of the CSV" if self.delimiter else f"row {number}"


def build_table(header: Row, rows: Iterable[Row], source: Source) -> Table:
    """Return the columns that `header` names. Empty columns without a name are dropped. Raises TableError."""
    names = [str(cell).strip() for cell in header[1]]
    columns: list[list[Any]] = [[] for _ in names]
    row_numbers = array("L")
    shared_strings: list[dict[str, str]] = [{} for _ in names]
    for batch in batched(rows, _BATCH_ROWS, strict=False):
        numbers, cell_lists = zip(*batch, strict=True)
        if set(map(len, cell_lists)) != {len(names)}:
            cell_lists = tuple(_iter_resized_rows(header, batch, source))
        row_numbers.extend(numbers)
        for column, strings, cells in zip(columns, shared_strings, zip(*cell_lists, strict=True), strict=True):
            # In a CSV column with few different values, equal cells share one string.
            is_repetitive = source.delimiter and len(strings) < _MAX_SHARED_STRINGS
            column.extend(map(strings.setdefault, cells, cells, strict=True) if is_repetitive else cells)
    return Table(_name_columns(header[0], names, columns, source), row_numbers)


def build_lists(rows: list[Row], source: Source) -> list[list[Any]]:
    """Return the cells of a table that has no header, without the empty columns on its right. Raises TableError."""
    if not rows:
        return []
    width = max(max(get_filled_indices(cells)) for _, cells in rows) + 1
    for row in rows:
        if len(row[1]) < width:
            reference = next(other for other in rows if len(other[1]) >= width)
            raise _build_width_error(reference, row, "Fill in the missing cells, or set `delimiter`", source)
    return [cells[:width] for _, cells in rows]


def _iter_resized_rows(header: Row, rows: Iterable[Row], source: Source) -> Iterator[list[Any]]:
    """Yield each row at the width of `header`. Only empty cells without a column name may be added or removed."""
    width, named_width = len(header[1]), max(get_filled_indices(header[1])) + 1
    for row in rows:
        cells = row[1]
        if len(cells) < named_width:
            raise _build_width_error(
                header, row, "Fill in the missing cells, or remove the line if it is a note", source
            )
        if any(map(is_filled, cells[width:])):
            advice = (
                f"Quote a cell that contains {source.delimiter!r}, or set `delimiter`; "
                f"or check line {header[0]}: if it is a title, {source.title_advice}"
            )
            raise _build_width_error(header, row, advice, source)
        yield cells[:width] + [""] * (width - len(cells))


def _build_width_error(reference: Row, row: Row, advice: str, source: Source) -> TableError:
    return TableError(
        f"{source.format_row(row[0])} has {len(row[1])} cell(s), but line {reference[0]} has {len(reference[1])}. "
        + advice
    )


def _name_columns(number: int, names: list[str], columns: list[list[Any]], source: Source) -> dict[str, list[Any]]:
    named_columns: dict[str, list[Any]] = {}
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        if not name and not any(map(is_filled, column)):
            continue
        if not name and index:  # data frames save their index as a first column with no name
            raise TableError(
                f"column {index + 1} has no name on {source.format_row(number)}. "
                f"Name it; or check that row: if it is a title, {source.title_advice}"
            )
        if name in named_columns:
            raise TableError(f"{source.format_row(number)} names two columns `{name}`. Rename one")
        named_columns[name] = column
    return named_columns
