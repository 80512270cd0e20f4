"""Writes xlsx and ods files, in which a string is always a text cell and never a formula, a number or a link."""

import io
import re
import zipfile
from datetime import UTC, datetime
from typing import Any
from xml.sax.saxutils import escape

from nika.errors import build_missing_extra_error
from nika.language.templates import format_as_text
from nika.tools.tables.rows import TableError

_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_MAX_EXACT_INTEGER = 10**15  # a spreadsheet keeps 15 digits
_FIXED_TIME = datetime(2000, 1, 1, tzinfo=UTC)  # equal rows give equal files
_ODS_MEDIA_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
_ODS_NAMESPACE = "urn:oasis:names:tc:opendocument:xmlns"
_ODS_MANIFEST = (
    f'<manifest:manifest xmlns:manifest="{_ODS_NAMESPACE}:manifest:1.0" manifest:version="1.2">'
    f'<manifest:file-entry manifest:full-path="/" manifest:media-type="{_ODS_MEDIA_TYPE}"/>'
    '<manifest:file-entry manifest:full-path="content.xml" manifest:media-type="text/xml"/></manifest:manifest>'
)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

type _Cell = str | float | bool | None


def format_xlsx(rows: list[list[Any]]) -> bytes:
    """Return a workbook with `rows` on one sheet. The first row is the header. Raises TableError or NIKA-USAGE-005."""
    try:
        from xlsxwriter import Workbook
    except ImportError:
        raise build_missing_extra_error("documents") from None
    output = io.BytesIO()
    workbook = Workbook(output, {"in_memory": True})
    workbook.set_properties({"created": _FIXED_TIME})
    sheet, header_format = workbook.add_worksheet(), workbook.add_format({"bold": True})
    for row_index, cells in enumerate(_convert_cells(rows)):
        for column_index, cell in enumerate(cells):
            if isinstance(cell, str) and cell.startswith("<r>") and cell.endswith("</r>"):
                # XlsxWriter takes such a string for its own rich-text markup, and would not escape it.
                sheet.write_rich_string(row_index, column_index, cell[:1], cell[1:2], cell[2:])
            elif isinstance(cell, str):
                sheet.write_string(row_index, column_index, cell, None if row_index else header_format)
            elif cell is not None:
                sheet.write(row_index, column_index, cell)
    sheet.freeze_panes(1, 0)
    sheet.autofit(400)
    workbook.close()
    return output.getvalue()


def format_ods(rows: list[list[Any]]) -> bytes:
    """Return an OpenDocument spreadsheet with `rows` on one sheet. Raises TableError."""
    namespaces = " ".join(f'xmlns:{name}="{_ODS_NAMESPACE}:{name}:1.0"' for name in ("office", "table", "text"))
    body = "".join(
        f"<table:table-row>{''.join(map(_format_ods_cell, cells))}</table:table-row>" for cells in _convert_cells(rows)
    )
    content = (
        f'<?xml version="1.0" encoding="UTF-8"?><office:document-content {namespaces} office:version="1.2">'
        f'<office:body><office:spreadsheet><table:table table:name="Sheet1">{body}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr(zipfile.ZipInfo("mimetype"), _ODS_MEDIA_TYPE)  # first and uncompressed, as the format requires
        archive.writestr(zipfile.ZipInfo("META-INF/manifest.xml"), _ODS_MANIFEST, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("content.xml"), content, zipfile.ZIP_DEFLATED)
    return output.getvalue()


def _format_ods_cell(cell: _Cell) -> str:
    if cell is None:
        return "<table:table-cell/>"
    if isinstance(cell, bool):
        text = format_as_text(cell)
        attributes = f'office:value-type="boolean" office:boolean-value="{text}"'
    elif isinstance(cell, str):
        if character := _NOT_XML.search(cell):
            raise TableError(f"an ods file cannot hold the character {character[0]!r} of {cell[:40]!r}. Write xlsx")
        text = re.sub(r"(?m)^ | (?= |$)", "<text:s/>", escape(cell, {"\r": "&#13;"}))
        text, attributes = text.replace("\n", "</text:p><text:p>"), 'office:value-type="string"'
    else:
        text, attributes = str(cell), f'office:value-type="float" office:value="{cell}"'
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def _convert_cells(rows: list[list[Any]]) -> list[list[_Cell]]:
    if len(rows) > _MAX_ROWS or len(rows[0]) > _MAX_COLUMNS:
        raise TableError(f"a sheet holds at most {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns. Write CSV instead")
    return [[_convert_cell(value, number) for value in row] for number, row in enumerate(rows, 1)]


def _convert_cell(value: Any, row_number: int) -> _Cell:
    if value is None or value == "":
        return None
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < _MAX_EXACT_INTEGER):
        return value
    if len(text := format_as_text(value)) > _MAX_CELL_CHARACTERS:
        raise TableError(
            f"row {row_number} has a cell of {len(text):,} characters, and a sheet holds {_MAX_CELL_CHARACTERS:,}. "
            "Write CSV or JSON Lines instead"
        )
    return text
