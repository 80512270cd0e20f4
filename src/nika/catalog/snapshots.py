"""Looks a model up in a packaged TSV snapshot, by a text search that parses no other row.

A name is matched whole, or whole but for a date at its end. There is no nearest match.
"""

import os
import re
from functools import cache


def get_snapshot_path(file_name: str) -> str:
    """Return the path of the snapshot `file_name`."""
    return os.path.join(os.path.dirname(__file__), file_name)


@cache
def read_snapshot(file_name: str) -> str:
    """Return the text of the snapshot `file_name`."""
    with open(get_snapshot_path(file_name), encoding="utf-8") as file:
        return file.read()


def find_row(file_name: str, model: str, date_replacement: str) -> list[str] | None:
    """Return the columns after the name in the row of `model`, or else of `model` with its date replaced."""
    if not model.isprintable():
        return None
    text, name = read_snapshot(file_name), model.lower()
    start = text.find(f"\n{name}\t")
    if start < 0 and "-20" in name:
        undated = re.sub(r"-20\d\d(-?)\d\d\1\d\d$", date_replacement, name)
        start = text.find(f"\n{undated}\t")
    return None if start < 0 else text[start + 1 : text.index("\n", start + 1)].split("\t")[1:]
