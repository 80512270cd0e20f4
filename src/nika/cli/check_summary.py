"""The summary that `check` prints: one line for each topic, then the verdict."""

from typing import TextIO

from nika.audit.report import Report
from nika.audit.summary import build_summary_lines
from nika.catalog.formatting import format_count
from nika.cli.findings import Colorizer, sanitize_text

_SYMBOLS_AND_COLORS = {"holds": ("✔", "green"), "open": ("○", "yellow"), "fails": ("✖", "red")}


def print_check_summary(report: Report, stream: TextIO, *, strict: bool) -> None:
    """Write the summary of `report` to `stream`. With `strict`, a hint makes the verdict "refused"."""
    colorize = Colorizer(stream)
    for line in build_summary_lines(report):
        symbol, topic = colorize(*_SYMBOLS_AND_COLORS[line.verdict]), colorize(f"{line.name:8}", "bold")
        stream.write(f"{symbol} {topic} {sanitize_text(line.fact)}\n")
    if report.errors or (strict and report.hints):
        verdict = colorize("refused" if report.errors else "refused under --strict", "red")
    else:
        verdict = colorize("valid", "green")
    counts = {"error": len(report.distinct_errors), "hint": len(report.hints)}
    totals = ", ".join(format_count(number, noun) for noun, number in counts.items() if number)
    path = "<stdin>" if report.path == "-" else sanitize_text(report.path)
    stream.write(f"{path} is {verdict}{': ' if totals else ''}{totals}\n")
