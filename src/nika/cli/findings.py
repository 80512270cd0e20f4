"""Errors and hints in a compiler's format: the cause, the underlined source line, and the fix."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TextIO

from nika.catalog.formatting import format_count
from nika.language.findings import Finding, Hint, Span

if TYPE_CHECKING:
    from nika.audit.report import Report

_MAX_FINDINGS = 50  # of errors, and of hints
_MAX_EXCERPT_LENGTH = 110  # a longer source line is truncated around the span
_MAX_MESSAGE_LENGTH = 1000
_ANSI_CODES = {"red": "1;31", "green": "32", "yellow": "1;33", "blue": "34", "bold": "1"}


class _Excerpt(NamedTuple):
    text: str
    underline_offset: int  # in terminal cells
    underline_width: int


def sanitize_text(text: str) -> str:
    """Return `text` with each control or formatting character replaced, so that a terminal only displays it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char in "\t\n\xa0" else "\ufffd" for char in text)


class Colorizer:
    """Adds ANSI colors to text if `stream` is a terminal that allows them."""

    def __init__(self, stream: TextIO) -> None:
        self._is_enabled = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def __call__(self, text: str, color: str) -> str:
        return f"\x1b[{_ANSI_CODES[color]}m{text}\x1b[0m" if self._is_enabled else text


def print_findings(report: Report, stream: TextIO, *, hints: bool = True) -> None:
    """Write the errors of `report` to `stream`, followed by its hints unless `hints` is False."""
    colorize = Colorizer(stream)
    lines_by_file = {file: text.split("\n") for file, text in report.sources.items()}
    for noun, findings in (("error", report.distinct_errors), ("hint", report.hints if hints else [])):
        for finding in findings[:_MAX_FINDINGS]:
            file = finding.file if isinstance(finding, Finding) else ""
            stream.write(_format_finding(finding, file or report.path, lines_by_file.get(file, []), colorize))
        if len(findings) > _MAX_FINDINGS:
            stream.write(
                f"… and {format_count(len(findings) - _MAX_FINDINGS, f'more {noun}')}; `check --json` lists all.\n\n"
            )


def print_retained_models(retained_models: Mapping[str, str], stream: TextIO) -> None:
    """Name every task that `--model` does not apply to, with the model that it keeps."""
    if retained_models:
        listing = ", ".join(f"`{address}` ({model})" for address, model in retained_models.items())
        stream.write(
            sanitize_text(f"note: --model does not apply to tasks that keep their own model: {listing}.") + "\n"
        )


def _format_message(message: str) -> str:
    return sanitize_text(message if len(message) <= _MAX_MESSAGE_LENGTH else f"{message[:700]} … {message[-250:]}")


def _format_finding(finding: Finding | Hint, path: str, source_lines: list[str], colorize: Colorizer) -> str:
    is_error = isinstance(finding, Finding)
    label = f"error[{finding.code}]" if isinstance(finding, Finding) else f"hint[{finding.rule}]"
    color, span = "red" if is_error else "yellow", finding.span
    gutter = " " * len(str(span.line))
    location = sanitize_text(f"{'<stdin>' if path == '-' else path}:{span.line}:{span.column}")
    if finding.task:
        location += _format_message(f", in task {finding.task}")
    rows = [
        f"{colorize(label, color)}: {colorize(_format_message(finding.detail), 'bold')}",
        f"{gutter}{colorize('-->', 'blue')} {location}",
    ]
    if 1 < span.line == len(source_lines) and not source_lines[-1]:  # show the end of the file on its last line
        end_column = len(source_lines[-2]) + 1
        span = Span(span.line - 1, end_column, span.line - 1, end_column)
    if span.line <= len(source_lines) and source_lines[span.line - 1].strip():
        excerpt = _build_excerpt(source_lines[span.line - 1], span)
        underline = " " * excerpt.underline_offset + colorize("^" * excerpt.underline_width, color)
        rows.append(f"{colorize(f'{span.line:>{len(gutter)}} |', 'blue')} {excerpt.text}")
        rows.append(f"{gutter} {colorize('|', 'blue')} {underline}")
    if finding.fix:
        first_line, *other_lines = finding.fix.split("\n")
        rows.append(f"{gutter} {colorize('= fix:', 'blue')} {_format_message(first_line)}")
        rows += [f"{gutter}        {_format_message(line)}" for line in other_lines]
    return "\n".join(rows) + "\n\n"


def _build_excerpt(line: str, span: Span) -> _Excerpt:
    start = min(span.column - 1, len(line))
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    context_length = _MAX_EXCERPT_LENGTH // 3
    window_start = max(0, start - context_length) if min(end, start + context_length) > _MAX_EXCERPT_LENGTH else 0
    window_end = window_start + _MAX_EXCERPT_LENGTH
    prefix = sanitize_text(("…" if window_start else "") + line[window_start:start])
    underlined = sanitize_text(line[start : min(end, window_end)])
    text = prefix + sanitize_text(line[start:window_end]) + ("…" if len(line) > window_end else "")
    return _Excerpt(text, _measure_width(prefix), max(1, _measure_width(underlined)))


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)
