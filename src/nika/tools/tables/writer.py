"""Encodes rows in the format that a file's suffix names, so that `read_table` gives them back."""

import re
from itertools import chain
from typing import Any

from nika.language.values import contains_bytes, to_json, to_stored_json
from nika.tools.tables.csv_writer import add_formula_guard, format_csv
from nika.tools.tables.rows import TableError, check_cell_count

_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # 1234 where the decimal separator is a comma


def format_table(records: list[dict[str, Any]], columns: list[str] | None, suffix: str) -> bytes:
    """Return the content of a table file.

    Args:
        records: One dict for each row.
        columns: The columns to write, in order. By default, every key, in order of first appearance.
        suffix: One of `TABLE_SUFFIXES`.

    Raises:
        TableError: The format cannot hold `records`, or no record has one of `columns`.
    """
    if contains_bytes(to_stored_json(records)):
        raise TableError("`rows` contains binary data, which a table cannot hold")
    keys = dict.fromkeys(chain.from_iterable(records))
    if records and (missing := [name for name in columns or () if name not in keys]):
        raise TableError(f"no row has the key `{missing[0]}` of `columns`. The keys are: {', '.join(list(keys)[:20])}")
    if suffix in (".jsonl", ".ndjson"):
        if columns:
            records = [{name: record[name] for name in columns if name in record} for record in records]
        return b"".join(to_json(record) + b"\n" for record in records)
    names = columns or list(keys)
    check_cell_count(len(records), len(names))
    rows: list[list[Any]] = [names, *([record.get(name) for name in names] for record in records)]
    if suffix in (".csv", ".tsv"):
        return _format_delimited(rows, "," if suffix == ".csv" else "\t") if names else b""
    from nika.tools.tables.workbook_writer import format_ods, format_xlsx

    return format_xlsx(rows) if suffix == ".xlsx" else format_ods(rows)


def _format_delimited(rows: list[list[Any]], delimiter: str) -> bytes:
    cells = [list(map(_prepare_cell, row)) for row in rows]
    text = format_csv(cells, delimiter=delimiter, guard_formulas=False, quoted_characters="|[{`=")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel recognizes UTF-8 only by its byte-order mark


def _prepare_cell(value: Any) -> Any:
    if isinstance(value, str):
        if "\0" in value:
            raise TableError(f"CSV cannot hold the NUL character of {value[:40]!r}. Write JSON Lines instead")
        return add_formula_guard(value)
    return f"{value}0" if isinstance(value, float) and _AMBIGUOUS_NUMBER.fullmatch(str(value)) else value
