"""Every error code, declared once with its explanation.

Each module of this package has a `CODES` tuple, and is listed in `registry`.
"""

from typing import Literal, NamedTuple

Category = Literal[
    "parse_error",
    "validation_error",
    "variable_error",
    "provider_error",
    "network_error",
    "tool_error",
    "process_error",
    "budget_error",
    "security_error",
    "timeout_error",
    "cancelled",
    "internal_error",
]


class Code(NamedTuple):
    """The declaration of an error code."""

    code: str
    category: Category
    meaning: str  # one sentence: what went wrong
    remedy: str  # what to do about it
