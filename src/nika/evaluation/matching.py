"""Compares a run's outputs with a case's expected values, which a CSV file can only give as text."""

from typing import Any

from nika.catalog.tools.control import BOOLEAN_WORDS
from nika.evaluation.results import Mismatch
from nika.language.inputs import parse_json_or_text
from nika.language.templates import format_as_text


def get_output(outputs: Any, path: str) -> Any:
    """Return the value at the dotted `path` in `outputs`, or None if there is none."""
    value = outputs
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def find_mismatches(expected: dict[str, Any], outputs: Any) -> list[Mismatch]:
    """Return the values of `expected`, which are keyed by dotted path, that `outputs` does not match."""
    comparisons = ((path, value, get_output(outputs, path)) for path, value in expected.items())
    return [Mismatch(path, value, actual) for path, value, actual in comparisons if not is_match(value, actual)]


def is_match(expected: Any, actual: Any) -> bool:
    """Return whether `actual` equals `expected`, read as the type of `actual`. Surrounding white space is ignored."""
    if isinstance(actual, str):
        return expected is not None and actual.strip() == format_as_text(expected).strip()
    if isinstance(expected, str):
        expected = parse_boolean_cell(expected) if isinstance(actual, bool) else parse_json_or_text(expected)
    return _is_equal(expected, actual)


def parse_boolean_cell(text: str) -> bool | str:
    """Return the boolean that a spreadsheet's `TRUE`, `no` or the like stands for, or else `text`."""
    return BOOLEAN_WORDS.get(text.strip().lower(), text)


def _is_equal(expected: Any, actual: Any) -> bool:
    """Compare as JSON does, where `true` is not 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_is_equal(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_is_equal, expected, actual, strict=True))
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)
