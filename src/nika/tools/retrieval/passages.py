"""Splits a text into passages, at headings and between paragraphs where it can."""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_PASSAGE_CHARACTERS = 1600
_HEADING = re.compile(r"^#{1,6} ", re.MULTILINE)
_SEPARATORS = ("\n\n", "\n", ". ", " ")  # where a long section is split, by preference


class Passage(NamedTuple):
    """A part of a file. `line` is its first line, counted from 1, and `page` is None unless the file has pages."""

    line: int
    page: int | None
    text: str


def split_passages(text: str, page: int | None = None, first_line: int = 1) -> Iterator[Passage]:
    """Yield the passages of `text`, which is on `page` and begins at `first_line` of its file."""
    line, position = first_line, 0
    for start, end in _iter_spans(text):
        content = text[start:end]
        if stripped := content.strip():
            start += len(content) - len(content.lstrip())
            line += text.count("\n", position, start)
            position = start
            yield Passage(line, page, stripped)


def _iter_spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for heading in _HEADING.finditer(text):
        # A heading with nothing under it stays with the one that follows.
        if _has_body(text[start : heading.start()]):
            yield from _split_section(text, start, heading.start())
            start = heading.start()
    yield from _split_section(text, start, len(text))


def _has_body(section: str) -> bool:
    lines = (line for line in section.splitlines() if line.strip())
    return len(section) > MAX_PASSAGE_CHARACTERS or not all(map(_HEADING.match, lines))


def _split_section(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield spans of about equal length, so that the last is not a fragment."""
    while (length := end - start) > MAX_PASSAGE_CHARACTERS:
        span_count = -(-length // MAX_PASSAGE_CHARACTERS)
        target_length = -(-length // span_count)
        earliest, latest = start + target_length // 2, start + min(target_length * 5 // 4, MAX_PASSAGE_CHARACTERS)
        boundaries = (
            index + len(separator)
            for separator in _SEPARATORS
            if (index := text.rfind(separator, earliest, latest)) >= 0
        )
        boundary = next(boundaries, latest)
        yield start, boundary
        start = boundary
    yield start, end
