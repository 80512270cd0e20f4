"""Reads the sheets of an xlsx or ods workbook, with each formula's stored value."""

import io
from datetime import date, datetime, time, timedelta
from itertools import groupby
from typing import Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nika.tools.readers.archive import Archive
from nika.tools.readers.pages import DocumentError, format_markdown_table, join_blocks
from nika.tools.readers.sheet_details import read_sheet_details

MAX_SHEET_CELLS = 20_000_000
_SIGNIFICANT_DIGITS = 15  # what a spreadsheet shows; further digits are rounding errors of its formulas

type SheetRow = tuple[int, list[Any]]  # the row's number, counted from 1, and its cells


class Workbook:
    """The workbook in `data`, which `archive` has opened.

    Attributes:
        visible_names: The names of the worksheets that are not hidden, in order.
    """

    def __init__(self, data: bytes, archive: Archive) -> None:
        self._workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self._archive = archive
        self.visible_names = [
            sheet.name
            for sheet in self._workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]

    def read_selected_sheet(self, sheet: str | int | None) -> list[SheetRow]:
        """Return the rows of `sheet`, which is a name or a number from 1. By default, of the only sheet with data."""
        if sheet is None:
            filled_sheets = {name: rows for name in self.visible_names if (rows := self.read_rows(name))}
            if len(filled_sheets) > 1:
                raise DocumentError(f"has several sheets. Set `sheet` to one of: {', '.join(filled_sheets)}")
            return next(iter(filled_sheets.values()), [])
        if isinstance(sheet, int) and 1 <= sheet <= len(self.visible_names):
            return self.read_rows(self.visible_names[sheet - 1])
        for name in self._workbook.sheet_names:
            if name.strip().casefold() == str(sheet).strip().casefold():
                return self.read_rows(name)
        raise DocumentError(f"has no sheet `{sheet}`. Set `sheet` to one of: {', '.join(self.visible_names)}")

    def read_rows(self, name: str) -> list[SheetRow]:
        """Return the rows of the sheet `name` that are not blank. A merged cell has its value in each of its rows."""
        details = read_sheet_details(self._archive, name)
        sheet = self._workbook.get_sheet_by_name(name, load_merged_cells=details.merged_ranges is None)
        row_count, column_count = (index + 1 for index in sheet.end or (0, 0))
        if row_count * column_count > MAX_SHEET_CELLS:
            raise DocumentError(
                f"has {row_count:,} rows of {column_count:,} columns on the sheet `{name}`, "
                f"and the limit is {MAX_SHEET_CELLS:,} cells"
            )
        rows = [list(map(_convert_cell, cells)) for cells in sheet.to_python(False, preserve_errors=True)]
        for (row, column), width in details.padded_widths.items():
            if row < len(rows) and column < column_count and type(value := rows[row][column]) is int and value >= 0:
                rows[row][column] = str(value).zfill(width)
        merged_ranges = sheet.merged_cell_ranges if details.merged_ranges is None else details.merged_ranges
        for (first_row, column), (last_row, _) in merged_ranges:
            for cells in rows[first_row + 1 : last_row + 1] if column < column_count else ():
                cells[column] = rows[first_row][column]
        return [(number, cells) for number, cells in enumerate(rows, 1) if any(str(cell).strip() for cell in cells)]

    def format_sheet(self, name: str) -> str:
        """Return the sheet `name` as Markdown: a heading, and a table for each group of consecutive rows."""
        blocks = [f"# {name}"]
        for _, group in groupby(enumerate(self.read_rows(name)), lambda entry: entry[1][0] - entry[0]):
            rows = ([_format_cell(cell) for cell in cells] for _, (_, cells) in group)
            columns = [column for column in zip(*rows, strict=True) if any(column)]
            is_text = len(columns) == 1
            blocks.append("\n".join(columns[0]) if is_text else format_markdown_table(list(zip(*columns, strict=True))))
        return join_blocks(blocks)


def _convert_cell(cell: Any) -> Any:
    match cell:
        case str() | int():
            return cell
        case float():
            if cell.is_integer() and abs(cell) < 1 << 53:
                return int(cell)
            rounded = float(f"{cell:.{_SIGNIFICANT_DIGITS}g}")
            return int(rounded) if rounded.is_integer() and abs(rounded) < 1 << 53 else rounded
        case datetime():
            return cell.isoformat().removesuffix("T00:00:00")
        case date() | time():
            return cell.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case CellError():
            return cell.value
    return str(cell)


def _format_cell(cell: Any) -> str:
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
