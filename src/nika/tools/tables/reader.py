"""The one table reader, behind `nika:read_table`, `nika:convert`, decision examples and evaluation cases."""

import asyncio
import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Struct

from nika.errors import NikaError
from nika.language.json_data import parse_json
from nika.tools.files.content import decode_text
from nika.tools.offloading import offload_if_large
from nika.tools.readers.formats import is_document
from nika.tools.tables.columns import Source, Table, build_lists, build_table
from nika.tools.tables.csv_reader import split_csv
from nika.tools.tables.csv_writer import remove_formula_guards
from nika.tools.tables.header import find_header_index
from nika.tools.tables.rows import SAMPLE_ROWS, Row, TableError, check_cell_count, normalize_name

ERROR_CODE = "NIKA-BUILTIN-READ_TABLE-001"
_JSON_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*[{\]]")
_JSON_OBJECT_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*["}]')

type Records = list[dict[str, Any]]


class TableOptions(Struct, frozen=True, kw_only=True):
    """The arguments of `nika:read_table` other than `path`."""

    sheet: str | int | None = None
    header_row: int | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    types: dict[str, str] = {}
    decimal_separator: str | None = None
    date_order: str | None = None
    total_row: bool | None = None


_DEFAULT_OPTIONS = TableOptions()


async def read_table(data: bytes, path: str, options: TableOptions = _DEFAULT_OPTIONS) -> Records:
    """Return one dict for each row of a CSV, TSV, workbook, JSON Lines file or JSON array.

    Args:
        data: The file's content, which determines its format.
        path: The file's name, for error messages.
        options: How to read it.

    Raises:
        NikaError: NIKA-BUILTIN-READ_TABLE-001 for the table; NIKA-BUILTIN-READ-003 or -004 for the file that holds it.
    """
    try:
        if not is_document(data, path):
            return await offload_if_large(len(data), _read_text_table, data, path, options)
        from nika.tools.readers.client import read_sheet

        rows = await read_sheet(data, path, options.sheet)
        selected_rows = (row for row in rows if row[0] >= (options.header_row or 1))
        return await asyncio.to_thread(lambda: _build_records(_parse_rows(selected_rows, None, options), options))
    except TableError as error:
        raise NikaError(ERROR_CODE, f"`{path}`: {error}") from None


def read_table_blocking(data: bytes, path: str, options: TableOptions = _DEFAULT_OPTIONS) -> Records:
    """Return the result of `read_table`, whether or not this thread has an event loop."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, read_table(data, path, options)).result()


def parse_csv(text: str, delimiter: str | None, *, has_header: bool) -> Records | list[list[Any]]:
    """Return the rows of `text` with every line and character kept: no title is skipped. Raises TableError."""
    rows, delimiter = split_csv(text.encode(), delimiter)
    source = Source(delimiter, "remove it or use nika:read_table")
    if not has_header:
        return build_lists(list(rows), source)
    header = next(rows, None)
    return build_table(header, rows, source).build_records() if header else []


def _read_text_table(data: bytes, path: str, options: TableOptions) -> Records:
    if options.sheet is not None:
        raise TableError("it is not a workbook, so it has no sheets. Remove `sheet`")
    data = _transcode_to_utf8(data, path, options.encoding)
    if _JSON_ARRAY_START.match(data):
        return _convert_json_records(_iter_json_array(data), options)
    if _JSON_OBJECT_START.match(data) or path.lower().endswith((".jsonl", ".ndjson")):
        return _convert_json_records(_iter_json_lines(data), options)
    is_tsv = path.lower().endswith(".tsv") and b"\t" in data
    rows, delimiter = split_csv(data, options.delimiter or ("\t" if is_tsv else None), options.header_row or 1)
    return _build_records(remove_formula_guards(_parse_rows(rows, delimiter, options), data), options)


def _transcode_to_utf8(data: bytes, path: str, encoding: str) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif encoding == "utf-8" and data.isascii():
        return data
    advice = 'Set `encoding` (spreadsheets often save cp1252), or save it as "CSV UTF-8"'
    text = decode_text(data, encoding, path, "NIKA-BUILTIN-READ-003", advice)
    return data if codecs.lookup(encoding).name == "utf-8" else text.encode()


def _parse_rows(rows: Iterator[Row], delimiter: str | None, options: TableOptions) -> Table:
    sample = list(islice(rows, SAMPLE_ROWS))
    if options.header_row and (not sample or sample[0][0] != options.header_row):
        raise TableError(f"`header_row` is {options.header_row}, but that row is empty. Rows are counted from 1")
    if not sample:
        return Table({name: [] for name in options.types}, ())
    index = 0 if options.header_row else find_header_index(sample, set(map(normalize_name, options.types)))
    return build_table(sample[index], chain(sample[index + 1 :], rows), Source(delimiter))


def _build_records(table: Table, options: TableOptions) -> Records:
    if options.types or options.total_row:
        from nika.tools.tables.column_types import convert_columns

        conventions = {"decimal_separator": options.decimal_separator, "date_order": options.date_order}
        table = convert_columns(table, options.types, conventions, options.total_row)
    return table.build_records()


def _iter_json_array(data: bytes) -> Iterator[tuple[int, Any]]:
    try:
        return enumerate(parse_json(data.decode("utf-8-sig")), 1)
    except (ValueError, RecursionError) as error:
        raise TableError(str(error)) from None


def _iter_json_lines(data: bytes) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if line.strip():
                yield number, msgspec.json.decode(line)
        except msgspec.DecodeError, RecursionError:
            raise TableError(f"line {number} is not JSON. Write one object per line") from None


def _convert_json_records(numbered_records: Iterator[tuple[int, Any]], options: TableOptions) -> Records:
    """Return the records as they are; or, with `types`, with every column in each, and null where it was absent."""
    records_by_number = dict(numbered_records)
    for number, record in records_by_number.items():
        if not isinstance(record, dict):
            raise TableError(f"row {number} is not a JSON object")
    records = list(records_by_number.values())
    if not (options.types or options.total_row) or not records:
        return records
    names = dict.fromkeys(chain.from_iterable(records))
    check_cell_count(len(records), len(names))
    columns = {name: [record.get(name) for record in records] for name in names}
    return _build_records(Table(columns, list(records_by_number)), options)
