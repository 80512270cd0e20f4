"""Suites, their benchmarks, and the formatting of their Markdown tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from benchmarks.harness import Case, Harness, Sample

type Row = Sequence[str]  # the cells of a table row
type Samples = dict[str, Sample]  # by case name
type Formatter = Callable[[float], str]


class Benchmark(NamedTuple):
    """Cases that are measured in alternation, so that they can be compared, and how to report them."""

    name: str
    cases: dict[str, Case]
    format_rows: Callable[[Samples], Iterable[Row]]


class Suite(NamedTuple):
    """The benchmarks of one table. With a `sort_key`, rows are printed only after all are measured."""

    description: str
    columns: Row
    build_benchmarks: Callable[[Harness], Iterable[Benchmark]]
    sort_key: Callable[[Row], float] | None = None


def format_markdown_row(row: Row) -> str:
    return f"| {' | '.join(row)} |"


def format_seconds(seconds: float) -> str:
    if abs(seconds) >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.{0 if abs(seconds) >= 0.01 else 2}f} ms"


def format_mebibytes(mebibytes: float) -> str:
    return f"{mebibytes:.1f} MiB"


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 2**20:.1f} MiB" if byte_count >= 2**20 else f"{byte_count / 2**10:.1f} KiB"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}×"


def format_percent(fraction: float) -> str:
    return f"{fraction:+.1%}"


def format_against_maximum(value: float, maximum: float, formatter: Formatter) -> Row:
    """Return three cells: `value`, its target, and whether it is met."""
    return formatter(value), f"≤ {formatter(maximum)}", _format_verdict(value <= maximum)


def format_against_minimum(value: float, minimum: float, formatter: Formatter) -> Row:
    """Return three cells: `value`, its target, and whether it is met."""
    return formatter(value), f"≥ {formatter(minimum)}", _format_verdict(value >= minimum)


def format_without_target(value: float, formatter: Formatter) -> Row:
    """Return three cells: `value`, and two empty ones."""
    return formatter(value), "", ""


def _format_verdict(is_met: bool) -> str:
    return "yes" if is_met else "**no**"
