"""Splits CSV, as spreadsheets save it, into rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from nika.tools.tables.rows import MAX_TITLE_ROWS, SAMPLE_ROWS, Row, TableError

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 1 << 16
_MIN_REGULAR_SHARE = 0.75  # of the sampled rows, for a delimiter that the first row does not contain

csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))


class _Split(NamedTuple):
    """How one delimiter splits the first rows. The body starts at the first row with the most common width."""

    delimiter: str
    title_row_count: int
    body_row_count: int
    regular_row_count: int


def split_csv(data: bytes, delimiter: str | None = None, first_line: int = 1) -> tuple[Iterator[Row], str]:
    """Return the rows of the UTF-8 `data` that are not blank, from `first_line` on, and their delimiter.

    `delimiter` is detected by default. This function and the iterator raise TableError.
    """
    if (index := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, index) + 1
        raise TableError(
            f"line {line} of the CSV contains a NUL character. If the file is UTF-16, read it with `encoding`"
        )
    start = data[:_SAMPLE_BYTES].decode("utf-8-sig", errors="ignore")
    if re.match(r"\s*```\w*[\r\n]", start):
        raise TableError("the CSV is inside a Markdown fence. Remove the lines with ```")
    if declaration := re.match(r'"?sep=([^"\r\n])"?[\r\n]', start):  # Excel's delimiter declaration
        first_line, delimiter = max(first_line, 2), delimiter or declaration[1]
    delimiter = delimiter or _detect_delimiter(data, first_line)
    is_padded = _is_padded(data, delimiter, first_line)
    return _iter_rows(data, delimiter, first_line, is_padded=is_padded), delimiter


def _iter_rows(data: bytes, delimiter: str, first_line: int, *, is_padded: bool) -> Iterator[Row]:
    lines = islice(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"), first_line - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=is_padded and delimiter != " ")
    line = first_line
    try:
        for cells in reader:
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                yield line, cells
            line = reader.line_num + first_line
    except csv.Error:
        raise TableError(
            f"line {line} of the CSV has a quoted cell that is not closed, or has text after its closing quote. "
            'Inside quotes, write a quote as ""'
        ) from None


def _sample_rows(data: bytes, delimiter: str, first_line: int, *, is_padded: bool = True) -> list[list[str]]:
    """Return the first rows, up to the first one that `delimiter` cannot parse."""
    rows = []
    try:
        for _, cells in islice(_iter_rows(data, delimiter, first_line, is_padded=is_padded), SAMPLE_ROWS):
            rows.append(cells)
    except TableError:
        return rows
    return rows


def _is_padded(data: bytes, delimiter: str, first_line: int) -> bool:
    """Return whether a space follows every delimiter of the first rows, as in `a, b`."""
    rows = _sample_rows(data, delimiter, first_line, is_padded=False)
    widest_row = max(rows[:MAX_TITLE_ROWS], key=len, default=[])
    header = next((cells for cells in rows if len(cells) > 1), [])
    return bool(header) and all(cell.startswith(" ") for cell in header[1:] + widest_row[1:] if cell)


def _measure_split(data: bytes, delimiter: str, first_line: int) -> _Split | None:
    widths = [len(cells) for cells in _sample_rows(data, delimiter, first_line)]
    if not (width_counts := Counter(width for width in widths if width > 1)):
        return None
    width, regular_row_count = width_counts.most_common(1)[0]
    title_row_count = widths.index(width)
    if widths[0] == 1 and (regular_row_count == 1 or title_row_count > MAX_TITLE_ROWS):
        return None
    return _Split(delimiter, title_row_count, len(widths) - title_row_count, regular_row_count)


def _detect_delimiter(data: bytes, first_line: int) -> str:
    """Return the delimiter that gives rows of equal width from the earliest row on."""
    splits = [split for delimiter in _DELIMITERS if (split := _measure_split(data, delimiter, first_line))]
    regular = [split for split in splits if split.regular_row_count == split.body_row_count]
    if regular:
        earliest = min(split.title_row_count for split in regular)
        delimiter, *others = (split.delimiter for split in regular if split.title_row_count == earliest)
        if others:
            raise TableError(f"the CSV can be split at {delimiter!r} or at {others[0]!r}. Set `delimiter`")
        return delimiter
    # The irregular rows are reported later. A file with one column may contain any delimiter here and there.
    plausible = [
        split
        for split in splits
        if not split.title_row_count or split.regular_row_count >= _MIN_REGULAR_SHARE * split.body_row_count
    ]
    return max(plausible, key=lambda split: split.regular_row_count).delimiter if plausible else ","
