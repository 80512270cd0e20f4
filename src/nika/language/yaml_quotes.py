"""Finds the unclosed quote behind a YAML syntax error.

A quoted scalar may span lines, so one that lacks its closing quote runs on to the next quote in the file, and libyaml
reports an error there.
"""

import re

from yaml import MarkedYAMLError, YAMLError
from yaml._yaml import CParser

_QUOTED_SCALAR_CONTEXT = "while scanning a quoted scalar"  # only for one that a document ends in


def find_unclosed_quote(text: str, error: MarkedYAMLError) -> int | None:
    """Return the offset in `text` of the opening quote that caused `error`, or None if it has another cause."""
    if error.context == _QUOTED_SCALAR_CONTEXT and error.context_mark:
        # If an earlier unclosed quote consumed an opening quote on this line, then this is a closing one.
        offset = error.context_mark.index
        return _find_runaway_quote(text, offset) or offset
    offsets = (_find_runaway_quote(text, mark.index) for mark in (error.problem_mark, error.context_mark) if mark)
    return next((offset for offset in offsets if offset is not None), None)


def _find_runaway_quote(text: str, error_offset: int) -> int | None:
    """Return the offset of a quote that is open where the error's line begins, unless it is indented as one value."""
    line_start = text.rfind("\n", 0, error_offset) + 1
    quote_offset = _find_quote_open_at_end(text[:line_start])
    if quote_offset is None:
        return None
    first_line, *other_lines = text[text.rfind("\n", 0, quote_offset) + 1 : error_offset + 1].split("\n")
    key_column = len(first_line) - len(first_line.lstrip(" -"))
    has_sibling_line = any(re.match(rf" {{0,{key_column}}}\S", line) for line in other_lines)
    return quote_offset if has_sibling_line else None


def _find_quote_open_at_end(text: str) -> int | None:
    parser = CParser(text)
    try:
        while parser.get_token():
            pass
    except MarkedYAMLError as error:
        if error.context == _QUOTED_SCALAR_CONTEXT and error.context_mark:
            return int(error.context_mark.index)
    except YAMLError, UnicodeEncodeError:  # an invalid character, which is reported once the syntax is right
        pass
    return None
