"""Values as text and as tables, for display. Secrets in a value are masked before it is truncated."""

from typing import Any

import msgspec

from nika.language.values import Bytes, to_json
from nika.security.secrets import mask_tokens
from nika.web.json_api import JsonObject

MAX_EXCERPT_CHARACTERS = 20_000
MAX_LINE_CHARACTERS = 200  # of a value in a list's row or a table's cell
INLINE_TABLE_ROWS = 10
_MAX_FORMATTED_BYTES = 4 << 20
_MAX_TABLES = 10
_MAX_COLUMNS = 50


def build_excerpt(value: Any, max_characters: int | None = MAX_EXCERPT_CHARACTERS, *, indent: int = 2) -> JsonObject:
    """Return `value` as `text` of at most `max_characters`, with flags for whether it is `json` and `whole`."""
    if isinstance(value, Bytes):
        return {"text": f"{len(value.data):,} bytes of binary data", "json": False, "whole": False}
    value = mask_tokens(value)
    if isinstance(value, str):
        text = value
    else:
        data = to_json(value)
        is_formatted = max_characters is None or len(data) < _MAX_FORMATTED_BYTES
        text = (msgspec.json.format(data, indent=indent) if is_formatted else data).decode()
    excerpt = text[:max_characters]
    return {"text": excerpt, "json": not isinstance(value, str), "whole": len(excerpt) == len(text)}


def build_line_excerpt(value: Any) -> JsonObject:
    """Return a short excerpt of `value`, without indentation."""
    return build_excerpt(value, MAX_LINE_CHARACTERS, indent=0)


def build_excerpt_with_tables(value: Any) -> JsonObject:
    """Return an excerpt of `value`. If it is or has lists of records, `tables` holds the first rows of each."""
    lists = list(find_record_lists(value).items())[:_MAX_TABLES]
    tables = [{"name": mask_tokens(name)} | build_table(records, 0, INLINE_TABLE_ROWS) for name, records in lists]
    return build_excerpt(value) | ({"tables": tables} if tables else {})


def find_record_lists(value: Any) -> dict[str, list[Any]]:
    """Return the members of `value` that are lists of records. If `value` is one itself, its name is empty."""
    members = value if isinstance(value, dict) else {"": value}
    return {name: member for name, member in members.items() if _is_record_list(member)}


def build_table(records: list[Any], offset: int, limit: int) -> JsonObject:
    """Return the `columns` and the `rows` of text of one page of `records`, and their `total`."""
    page = [record or {} for record in records[offset : offset + limit]]
    columns = list(dict.fromkeys(name for record in page for name in record))
    rows = [[_format_cell(record, name) for name in columns[:_MAX_COLUMNS]] for record in page]
    return {
        "columns": mask_tokens(columns[:_MAX_COLUMNS]),
        "omitted_columns": len(columns[_MAX_COLUMNS:]),
        "rows": rows,
        "total": len(records),
    }


def _is_record_list(value: Any) -> bool:
    """A skipped item of a `for_each` leaves a null among the records."""
    return isinstance(value, list) and set(map(type, value)) <= {dict, type(None)} and any(value)


def _format_cell(record: dict[str, Any], name: str) -> str:
    if name not in record:
        return ""
    excerpt = build_line_excerpt(record[name])
    return str(excerpt["text"]) + ("" if excerpt["whole"] else "…")
