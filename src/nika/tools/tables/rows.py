"""The rows of a table before it has a header, and the error that every step of reading or writing one raises."""

from typing import Any

type Row = tuple[int, list[Any]]  # the number of the line or sheet row where the row starts, and its cells

MAX_CELLS = 20_000_000
MAX_TITLE_ROWS = 20
SAMPLE_ROWS = 200


class TableError(Exception):
    """A table cannot be read or written. The caller adds the file's name and an error code."""


def check_cell_count(row_count: int, column_count: int) -> None:
    """Raise TableError if a table of this size exceeds `MAX_CELLS`."""
    if row_count * column_count > MAX_CELLS:
        raise TableError(f"{row_count:,} rows of {column_count:,} columns exceed the limit of {MAX_CELLS:,} cells")


def is_filled(cell: Any) -> bool:
    """Return whether `cell` holds anything but white space."""
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def get_filled_indices(cells: list[Any]) -> set[int]:
    """Return the indices of the `cells` that are not blank."""
    return {index for index, cell in enumerate(cells) if is_filled(cell)}


def normalize_name(name: Any) -> str:
    """Return the form in which column names are compared: without case or repeated white space."""
    return " ".join(str(name).split()).casefold()
