"""The end of a run: its outputs, what it spent, and the commands that continue it."""

import os
import shlex
import sys
from binascii import b2a_base64
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from nika.catalog.formatting import format_count, format_duration
from nika.cli.event_text import describe_error, indent_text
from nika.cli.findings import Colorizer, sanitize_text
from nika.security.secrets import mask_tokens
from nika.trace.status import RunStatus, TaskStatus, WaitReason

if TYPE_CHECKING:
    from nika.application.result import Result
    from nika.trace.checkpoint import Question

_HEADINGS: dict[str, tuple[str, str]] = {
    RunStatus.SUCCESS: ("Completed", "green"),
    RunStatus.FAILURE: ("Failed", "red"),
    RunStatus.PAUSED: ("Paused", "yellow"),
    RunStatus.CANCELLED: ("Cancelled", "yellow"),
    RunStatus.INTERRUPTED: ("Interrupted", "yellow"),
    RunStatus.RUNNING: ("Running", "blue"),
}
_UNFINISHED_STATUSES = (TaskStatus.WAITING, TaskStatus.CANCELLED, TaskStatus.INTERRUPTED)
_ANSWER_PLACEHOLDERS = {"confirm": "true|false", "choice": "CHOICE", "form": "{…}"}
_MAX_LISTED_QUESTIONS = 20


class ResumeCommand(Struct, frozen=True):
    """The `nika run` command that resumes the run `run_id`."""

    workflow_path: str
    run_id: str
    config_directory: str | os.PathLike[str] | None = None
    working_directory: str | os.PathLike[str] | None = None  # if it is not the user's own
    backend_flags: Sequence[str] = ()

    def format_line(self, questions: Iterable[Question] = (), extra_flags: Sequence[str] = ()) -> str:
        """Return the shell line, with a placeholder answer for each of `questions`."""
        arguments = ["nika", "run", self.workflow_path, "--resume", self.run_id]
        if self.config_directory:
            arguments += ["--config", os.fspath(self.config_directory)]
        for question in questions:
            arguments += ["--answer", f"{question.task}={_ANSWER_PLACEHOLDERS.get(question.mode, 'TEXT')}"]
        line = shlex.join([*arguments, *self.backend_flags, *extra_flags])
        if self.working_directory:
            line = f"cd {shlex.quote(os.fspath(self.working_directory))} && {line}"
        return sanitize_text(line)


def print_json(value: Any) -> None:
    """Print `value` to standard output as one JSON document, with bytes as base64."""
    data = msgspec.json.encode(value, enc_hook=lambda binary: b2a_base64(binary.data, newline=False).decode())
    sys.stdout.flush()
    sys.stdout.buffer.write((msgspec.json.format(data, indent=2) if sys.stdout.isatty() else data) + b"\n")
    sys.stdout.buffer.flush()


def print_summary(result: Result, command: ResumeCommand) -> None:
    """Print the summary of `result` to standard error, with the forms of `command` that continue an unfinished run."""
    lines = format_summary(result, Colorizer(sys.stderr))
    lines.append(f"Trace: {result.trace.removeprefix(os.getcwd() + '/')} (head {result.head})")
    if result.state != RunStatus.SUCCESS:
        lines += _format_continuations(result, command)
    print("\n".join(lines), file=sys.stderr)


def format_summary(result: Result, colorize: Colorizer) -> list[str]:
    """Return the lines that say how the run ended, what it spent, and what it waits for."""
    heading = f"{colorize(*_HEADINGS[result.state])} after {format_duration(result.duration_ms)}"
    lines = [" · ".join(filter(None, (heading, str(result.spend))))]
    if result.total != result.spend:
        lines.append(f"Whole run, with earlier attempts: {result.total}")
    if result.reason:
        code_prefix = "NIKA-CANCEL-001: " if result.state == RunStatus.CANCELLED else ""
        lines.append(indent_text(code_prefix + result.reason))
    if result.error and not any(task.error == result.error for task in result.tasks.values()):
        lines.append(indent_text(describe_error(result.error)))
    return [*lines, *_format_partial_fan_outs(result), *_format_waits(result, colorize)]


def format_question(question: Question, colorize: Colorizer) -> list[str]:
    """Return a heading with the address and the expected answer of `question`, then its message."""
    from nika.trace.answers import describe_expected_answer

    expected = sanitize_text(mask_tokens(describe_expected_answer(question)))
    risk = f", {question.risk} risk" if question.risk else ""
    heading = f"{colorize('?', 'yellow')} {question.task}  takes {expected}{risk}"
    return [heading, indent_text(mask_tokens(question.message))]


def _format_partial_fan_outs(result: Result) -> list[str]:
    lines = []
    for task in result.tasks.values():
        finished_count = task.items_done - len(task.failures)
        if task.items and finished_count and task.status in _UNFINISHED_STATUSES:
            lines.append(indent_text(f"{task.name}: {finished_count:,} of {format_count(task.items, 'item')} finished"))
    return lines


def _format_waits(result: Result, colorize: Colorizer) -> list[str]:
    lines = []
    for question in result.questions[:_MAX_LISTED_QUESTIONS]:
        lines += format_question(question, colorize)
    if (omitted_count := len(result.questions) - _MAX_LISTED_QUESTIONS) > 0:
        lines.append(f"… and {omitted_count:,} more questions, which `nika inbox` lists.")
    for wait in result.waits:
        if wait["reason"] != WaitReason.QUESTION:
            lines += [f"{colorize('‖', 'yellow')} {wait['task']}", indent_text(wait["message"])]
    return lines


def _format_continuations(result: Result, command: ResumeCommand) -> list[str]:
    """Return each way to continue an unfinished run, as a label and a command."""
    questions = result.questions[:_MAX_LISTED_QUESTIONS]
    interrupted_tasks = [wait["task"] for wait in result.waits if wait["reason"] == WaitReason.INDETERMINATE_EFFECT]
    # A stale approval has no `from_task` if its question was asked again, and so only needs a new answer.
    stale_waits = [wait for wait in result.waits if wait["reason"] == WaitReason.STALE_APPROVAL]
    review_tasks = [wait["from_task"] for wait in stale_waits if wait.get("from_task")]
    lines = []
    if interrupted_tasks:
        confirmations = [argument for task in interrupted_tasks for argument in ("--confirm-interrupted", task)]
        lines.append(f"If it did not happen: {command.format_line(questions, ['--retry-interrupted'])}")
        lines.append(f"If it did: {command.format_line(questions, confirmations)}")
    if review_tasks:
        for task in dict.fromkeys(review_tasks):
            lines.append(f"To review again: {command.format_line(extra_flags=['--from', task])}")
        lines.append(f"To accept the changes: {command.format_line(questions, ['--accept-changes'])}")
    return lines or [f"Continue: {command.format_line(questions)}"]
