"""Infers headings, paragraphs, lists and tables from the positions of a page's text.

Spans keep the order in which they are drawn, which is the reading order in files that word processors write, also for
pages with several columns. Every span appears in the result exactly once.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from nika.tools.readers.pages import format_markdown_table, join_blocks

_BULLET = re.compile("[•◦▪▫‣●○■□·\u2013\uf0a7\uf0b7\uf0d8\uf0fc] *")
_LIST_LABEL = re.compile(rf"{_BULLET.pattern}|[-*] |\(?(?:\d{{1,3}}|[a-z])[.)] ")
_MIN_HEADING_RATIO = 1.15  # of the body's font size
_MAX_HEADING_CHARACTERS = 200
_MAX_LINE_SPACING = 1.5  # in font sizes; a larger distance between baselines ends a paragraph
_MAX_CELL_HEIGHT = 7  # in font sizes
_MIN_WRAPPED_WIDTH = 15  # in font sizes; narrower lines, as in an address, were broken on purpose

type _Line = list[Span]


class Span(NamedTuple):
    """Text on one baseline. Coordinates are in points, and `baseline` grows upward."""

    text: str
    left: float
    right: float
    baseline: float
    size: float

    def shares_line(self, other: Span) -> bool:
        return abs(self.baseline - other.baseline) < max(self.size, other.size) / 2

    def extend(self, other: Span) -> Span:
        """Return this span followed by `other`, on this baseline."""
        size = self.size if len(self.text) > len(other.text) else other.size
        left, right = min(self.left, other.left), max(self.right, other.right)
        return Span(f"{self.text} {other.text}", left, right, self.baseline, size)


def find_heading_levels(spans: Iterable[Span]) -> dict[float, int]:
    """Return the heading level of each font size that is clearly larger than that of most of the text."""
    character_counts: Counter[float] = Counter()
    for span in spans:
        character_counts[span.size] += len(span.text)
    body_size = max(character_counts, key=character_counts.__getitem__, default=0)
    sizes = sorted((size for size in character_counts if size >= body_size * _MIN_HEADING_RATIO), reverse=True)
    return {size: min(level, 6) for level, size in enumerate(sizes, 1)}


def convert_spans(spans: list[Span], heading_levels: dict[float, int]) -> str:
    """Return the Markdown for the `spans` of one page."""
    blocks: list[str] = []
    pending_lines: list[Span] = []
    for has_columns, group in groupby(_group_lines(spans), lambda line: len(line) > 1):
        lines = list(group)
        if has_columns and len(lines) > 1 and _are_separate(columns := _find_columns(lines)):
            blocks += [*_iter_paragraphs(pending_lines, heading_levels), _format_table(lines, columns)]
            pending_lines = []
        else:
            pending_lines += [line[0]._replace(text="  ".join(span.text for span in line)) for line in lines]
    return join_blocks([*blocks, *_iter_paragraphs(pending_lines, heading_levels)])


def _group_lines(spans: list[Span]) -> list[_Line]:
    """Group the spans by line. A table row is one line, even if the text of its cells wraps."""
    lines: list[_Line] = [[span] for span in spans[:1]]
    for previous, span in pairwise(spans):
        line = lines[-1]
        if len(line) == 1 and previous.shares_line(span) and _LIST_LABEL.fullmatch(f"{previous.text} "):
            line[0] = previous.extend(span)
        elif previous.shares_line(span):
            line.append(span)
        elif _starts_next_cell(line, previous, span):
            _join_wrapped_first_cell(lines, span)
            lines[-1].append(span)
        elif len(line) > 1 and _is_next_line(previous, span) and _continues_last_cell(line, span):
            line[-1] = line[-1].extend(span)
        else:
            lines.append([span])
    return lines


def _starts_next_cell(line: _Line, previous: Span, span: Span) -> bool:
    """The next cell is on the right, and a few lines up at most. The next column of a page starts higher."""
    return span.left > line[-1].right and 0 < span.baseline - previous.baseline <= _MAX_CELL_HEIGHT * span.size


def _join_wrapped_first_cell(lines: list[_Line], next_cell: Span) -> None:
    """Join the last of `lines` to those above it, up to the line on which `next_cell` starts."""
    while len(lines) > 1 and len(lines[-1]) == len(lines[-2]) == 1:
        (upper,), (lower,) = lines[-2:]
        if lower.shares_line(next_cell) or upper.right > next_cell.left or not _is_next_line(upper, lower):
            return
        lines[-2:] = [[upper.extend(lower)]]


def _is_next_line(previous: Span, span: Span) -> bool:
    has_similar_size = max(previous.size, span.size) < _MIN_HEADING_RATIO * min(previous.size, span.size)
    return has_similar_size and 0 < previous.baseline - span.baseline <= _MAX_LINE_SPACING * span.size


def _continues_last_cell(line: _Line, span: Span) -> bool:
    """A cell wraps at a space, so a single word such as an amount is never continued by the row below it."""
    return " " in line[-1].text and abs(line[-1].left - span.left) < 1 and span.left > line[-2].right


def _find_columns(lines: list[_Line]) -> list[tuple[float, float]]:
    """Return the left and right edge of each column, which the rows with the most cells define."""
    width = max(map(len, lines))
    full_rows = [sorted(line, key=lambda span: span.left) for line in lines if len(line) == width]
    return [
        (min(span.left for span in column), max(span.right for span in column))
        for column in zip(*full_rows, strict=True)
    ]


def _are_separate(columns: list[tuple[float, float]]) -> bool:
    """The wide gaps of justified text do not line up, so its supposed columns overlap."""
    return all(right < next_left for (_, right), (next_left, _) in pairwise(columns))


def _format_table(lines: list[_Line], columns: list[tuple[float, float]]) -> str:
    """In a row with empty cells, each span joins the column that it overlaps most."""
    width = len(columns)
    rows = []
    for line in lines:
        cells = [""] * width
        for position, span in enumerate(sorted(line, key=lambda span: span.left)):
            overlaps = [min(right, span.right) - max(left, span.left) for left, right in columns]
            index = position if len(line) == width else overlaps.index(max(overlaps))
            cells[index] = f"{cells[index]} {span.text}"
        rows.append(cells)
    return format_markdown_table(rows)


def _iter_paragraphs(lines: list[Span], heading_levels: dict[float, int]) -> Iterator[str]:
    paragraphs: list[list[Span]] = []
    for line in lines:
        if paragraphs and _is_next_line(paragraphs[-1][-1], line):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    for paragraph in paragraphs:
        title = " ".join(line.text for line in paragraph)
        if (level := heading_levels.get(paragraph[0].size)) and len(title) <= _MAX_HEADING_CHARACTERS:
            yield f"{'#' * level} {title}"
        else:
            yield _join_lines(paragraph)


def _join_lines(paragraph: list[Span]) -> str:
    """Undo the wrapping of a paragraph. A line break is kept before a list item, and after a line that is short."""
    left, right = min(line.left for line in paragraph), max(line.right for line in paragraph)
    parts, previous = [], None
    for line in paragraph:
        if previous:
            first_word_width = (line.right - line.left) * (len(line.text.split()[0]) + 2) / len(line.text)
            is_wrapped = previous.right + first_word_width > right and right - left > _MIN_WRAPPED_WIDTH * line.size
            if not is_wrapped or _LIST_LABEL.match(line.text):
                parts.append("\n")
            elif not re.search(r"\w-$", previous.text):
                parts.append(" ")
        bullet = _BULLET.match(line.text)
        parts.append(f"- {line.text[bullet.end() :]}" if bullet else line.text)
        previous = line
    return "".join(parts)
