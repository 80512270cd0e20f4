"""Asks a run's questions on the terminal, one at a time, while the rest of the run continues."""

import asyncio
import os
import sys
import termios
from typing import Any

from nika.application.backend import QuestionDeferred
from nika.catalog.tools.control import BOOLEAN_WORDS
from nika.cli.event_text import indent_text
from nika.cli.findings import sanitize_text
from nika.cli.live import LiveView
from nika.errors import UsageError
from nika.language.inputs import parse_json_or_text
from nika.language.schemas import find_violations
from nika.language.templates import format_as_text
from nika.security.secrets import mask_tokens
from nika.trace.answers import describe_expected_answer, parse_answer
from nika.trace.checkpoint import Question

_PROMPTS_BY_MODE = {"confirm": "yes or no", "choice": "choice", "form": "JSON"}
_DEFINITION_KEYS = ("$defs", "definitions")
_MAX_LINE_BYTES = 1 << 16


class TerminalPrompter:
    """Reads answers from standard input, and suspends `view` meanwhile."""

    def __init__(self, view: LiveView) -> None:
        self._view = view
        self._lock = asyncio.Lock()
        self._is_input_closed = False

    async def ask_question(self, question: Question) -> Any:
        """Return a valid answer to `question`. After Ctrl-D, raise QuestionDeferred for it and all later ones."""
        async with self._lock:
            if self._is_input_closed:
                raise QuestionDeferred
            with self._view.suspend_display():
                termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys typed before the question are no answer to it
                self._print_question(question)
                try:
                    return await _read_valid_answer(question)
                except EOFError:
                    self._is_input_closed = True
                    raise QuestionDeferred from None

    def _print_question(self, question: Question) -> None:
        risk = " (high risk)" if question.risk == "high" else ""
        _print_line(f"{self._view.colorize('?', 'yellow')} {question.task}{risk}")
        _print_line(indent_text(mask_tokens(question.message), "  "))
        for number, choice in enumerate(question.choices or (), 1):
            _print_line(f"  {number}) {sanitize_text(mask_tokens(choice))}")


async def _read_valid_answer(question: Question) -> Any:
    while True:
        try:
            return parse_answer(question, await _read_answer(question))
        except UsageError as error:
            expected = f"It takes {mask_tokens(describe_expected_answer(question))}."
            explanation = error.message if question.mode == "form" else expected
            _print_line(indent_text(f"{explanation} Ctrl-D leaves it for later.", "  "))


async def _read_answer(question: Question) -> Any:
    if question.mode == "form" and question.schema and question.schema.get("properties"):
        return await _read_form(question.schema, question.default if isinstance(question.default, dict) else {})
    text = await _read_line(_PROMPTS_BY_MODE.get(question.mode, "answer"), question.default)
    if not text and question.default is not None:
        return question.default
    choices = question.choices or []
    if text not in choices and text.isdecimal() and 1 <= int(text) <= len(choices):
        return choices[int(text) - 1]
    return text


async def _read_form(schema: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    for name, field in schema["properties"].items():
        field = field if isinstance(field, dict) else {}
        answer |= await _read_field(schema, name, field, defaults.get(name, field.get("default")))
    return answer


async def _read_field(schema: dict[str, Any], name: str, field: dict[str, Any], default: Any) -> dict[str, Any]:
    """Return `{name: value}` once the value is valid, or `{}` for an optional field that is left empty."""
    is_required = name in schema.get("required", ())
    field_schema = {key: schema[key] for key in _DEFINITION_KEYS if key in schema}
    field_schema |= {"properties": {name: field}, "required": [name] if is_required else []}
    notes = [field.get("description"), _describe_field_type(field), None if is_required else "optional"]
    while True:
        if text := await _read_line(f"{name} ({', '.join(filter(None, notes))})", default):
            answer = {name: _parse_field(text, field)}
        else:
            answer = {} if default is None else {name: default}
        violations = find_violations(answer, field_schema)
        if not violations:
            return answer
        _print_line(indent_text("; ".join(violations), "  "))


def _describe_field_type(field: dict[str, Any]) -> str:
    if "enum" in field:
        return " | ".join(map(format_as_text, field["enum"]))
    return format_as_text(field.get("type", "JSON"))


def _parse_field(text: str, field: dict[str, Any]) -> Any:
    if field.get("type") == "boolean":
        return BOOLEAN_WORDS.get(text.strip().lower(), text)
    type_schema = {key: field[key] for key in ("type", "enum") if key in field}
    return text if type_schema and not find_violations(text, type_schema) else parse_json_or_text(text)


def _print_line(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


async def _read_line(prompt: str, default: Any) -> str:
    """Read one line without blocking the event loop. Raises EOFError after Ctrl-D."""
    default_note = "" if default is None else f" [{format_as_text(mask_tokens(default))}]"
    _print_line(sanitize_text(f"  {prompt}{default_note}: "), end="")
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    data = b""
    loop.add_reader(sys.stdin, readable.set)
    try:
        await readable.wait()
        data = os.read(sys.stdin.fileno(), _MAX_LINE_BYTES)
    finally:
        loop.remove_reader(sys.stdin)
        if not data.endswith(b"\n"):
            _print_line("")
    if not data:
        raise EOFError
    return data.decode(errors="replace").rstrip("\n")
