"""Users' regular expressions, which use RE2's syntax and so run in linear time."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=256)
def compile_regex(pattern: str, *, by_line: bool = False, ignore_case: bool = False) -> Any:
    """Compile `pattern` with RE2. With `by_line`, `^` and `$` match at each line, and no match spans two lines.

    Raises:
        ValueError: `pattern` is invalid.
    """
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.never_nl = by_line
    options.case_sensitive = not ignore_case
    try:
        return re2.compile(f"(?m){pattern}" if by_line else pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").partition(": ")[0]
        raise ValueError(f"`{pattern[:100]}` is not a regular expression in RE2 syntax: {reason}") from None
