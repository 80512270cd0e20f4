"""Reads what calamine does not report: zero-padded numbers, formulas without a value, and an ods file's merged cells.

A sheet's XML is parsed a second time only if a search of its bytes shows that it may have one of these.
"""

import io
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, iterparse

from msgspec import Struct

from nika.tools.readers.archive import Archive, get_local_name
from nika.tools.readers.pages import DocumentError

type Position = tuple[int, int]  # row and column, from 0

_PADDED_FORMAT = re.compile("00+")
_XLSX_CELL = re.compile(rb'<c r="([A-Z]+)([0-9]+)"[^>]*? s="([0-9]+)"')
_XLSX_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_ODS_DETAIL = re.compile(rb'number-rows-spanned="(?!1")|<text:p>0[0-9]+<')
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MAX_REPEATED_PADDED_CELLS = 1 << 20


class SheetDetails(Struct, frozen=True):
    """`padded_widths` has the digit count of each zero-padded cell. `merged_ranges` is None if calamine has them."""

    padded_widths: dict[Position, int] = {}
    merged_ranges: list[tuple[Position, Position]] | None = None


def read_sheet_details(archive: Archive, sheet_name: str) -> SheetDetails:
    """Return the details of the sheet `sheet_name`. Raises DocumentError if a formula has no stored value."""
    if "content.xml" in archive.names:
        return _read_ods_details(archive.read_part("content.xml"), sheet_name)
    workbook_name = archive.find_related_part("", "officeDocument")
    sheets = archive.parse_part(workbook_name).iter("sheet")
    relationship_id = next(sheet.get("r:id", "") for sheet in sheets if sheet.get("name") == sheet_name)
    content = archive.read_part(archive.read_relationships(workbook_name)[relationship_id].target)
    if b"<f" in content and (formula := _XLSX_FORMULA_WITHOUT_VALUE.search(content)):
        raise DocumentError(
            f"has a formula with no stored value, in cell {formula[1].decode()} of the sheet `{sheet_name}`. "
            "Open it in a spreadsheet program and save it, which calculates the formulas"
        )
    widths = _find_padded_styles(archive.parse_part(archive.find_related_part(workbook_name, "styles")))
    cells = _XLSX_CELL.finditer(content) if widths else ()
    return SheetDetails(
        {(int(cell[2]) - 1, _parse_column(cell[1])): widths[int(cell[3])] for cell in cells if int(cell[3]) in widths}
    )


def _find_padded_styles(styles: Element) -> dict[int, int]:
    """Return the digit count of each cell style whose number format is like `00000`, by the style's index."""
    codes = {element.get("numFmtId"): element.get("formatCode", "") for element in styles.findall("numFmts/numFmt")}
    style_codes = (codes.get(style.get("numFmtId"), "") for style in styles.findall("cellXfs/xf"))
    return {index: len(code) for index, code in enumerate(style_codes) if _PADDED_FORMAT.fullmatch(code)}


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _read_ods_details(content: bytes, sheet_name: str) -> SheetDetails:
    padded_widths: dict[Position, int] = {}
    merged_ranges: list[tuple[Position, Position]] = []
    for rows, columns, cell in _iter_ods_cells(content, sheet_name) if _ODS_DETAIL.search(content) else ():
        if (row_count := _get_count(cell, "number-rows-spanned")) > 1:
            merged_ranges.append(((rows[0], columns[0]), (rows[0] + row_count - 1, columns[0])))
        text = "".join(cell.itertext())
        if re.fullmatch("0[0-9]+", text) and len(rows) * len(columns) <= _MAX_REPEATED_PADDED_CELLS:
            padded_widths |= {(row, column): len(text) for row in rows for column in columns}
    return SheetDetails(padded_widths, merged_ranges)


def _iter_ods_cells(content: bytes, sheet_name: str) -> Iterator[tuple[range, range, Element]]:
    """Yield each cell element of the sheet, with the rows and columns in which it is repeated."""
    is_selected, rows = False, range(0)
    for event, element in iterparse(io.BytesIO(content), ("start", "end")):
        tag = get_local_name(element.tag)
        if event == "start" and tag == "table":
            is_selected = element.get(f"{_ODS_TABLE}name") == sheet_name
        elif event == "end" and tag == "table-row":
            if is_selected:
                rows, columns = range(rows.stop, rows.stop + _get_count(element, "number-rows-repeated")), range(0)
                for cell in element:
                    columns = range(columns.stop, columns.stop + _get_count(cell, "number-columns-repeated"))
                    yield rows, columns, cell
            element.clear()


def _get_count(element: Element, attribute: str) -> int:
    return max(int(element.get(_ODS_TABLE + attribute, 1)), 1)
