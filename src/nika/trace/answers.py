"""What counts as an answer to a question. The engine and every interface validate answers here."""

from typing import Any

import msgspec

from nika.catalog.tools.control import BOOLEAN_WORDS
from nika.errors import UsageError
from nika.language.schemas import find_violations
from nika.language.templates import format_as_text
from nika.trace.checkpoint import Question


def describe_expected_answer(question: Question) -> str:
    """Return a phrase that says which answers `question` accepts."""
    match question.mode:
        case "choice":
            return "one of: " + ", ".join(map(format_as_text, question.choices or ()))
        case "form":
            return f"a JSON object that fits {format_as_text(question.schema)}"
        case "confirm":
            return "true or false (yes or no)"
        case _:
            return "text"


def parse_answer(question: Question, answer: Any) -> Any:
    """Return `answer` as the value that `question` expects. Text is parsed according to the question's mode.

    Raises:
        UsageError: `answer` is not valid for `question`.
    """
    value, detail = answer, ""
    if question.mode == "confirm":
        value = BOOLEAN_WORDS.get(answer.strip().lower()) if isinstance(answer, str) else answer
        is_valid = isinstance(value, bool)
    elif question.mode == "form":
        try:
            value = msgspec.json.decode(answer) if isinstance(answer, str) else answer
            detail = "; ".join(find_violations(value, question.schema or {}))
        except msgspec.DecodeError, RecursionError:
            detail = "it is not JSON"
        is_valid = not detail
    else:
        is_valid = isinstance(value, str) and (question.mode == "input" or value in (question.choices or ()))
    if not is_valid:
        raise UsageError(
            "NIKA-USAGE-004",
            f"{format_as_text(answer)[:80]!r} does not answer `{question.task}`{f' ({detail})' if detail else ''}. "
            f"It takes {describe_expected_answer(question)}. The question is still open.",
        )
    return value
