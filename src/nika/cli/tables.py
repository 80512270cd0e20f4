"""Plain-text tables."""

from collections.abc import Sequence

from nika.cli.findings import sanitize_text


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print `rows` to standard output in left-aligned columns, with `indent` before each row."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(indent + sanitize_text("  ".join(cells).rstrip()))
