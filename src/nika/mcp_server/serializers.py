"""The JSON that an assistant gets for a run: secrets masked, and truncated to fit its context window."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from msgspec.structs import asdict

from nika.application.result import Result, serialize_question
from nika.catalog.formatting import format_suggestion
from nika.errors import UsageError
from nika.language.questions import can_answer
from nika.language.values import map_text, to_json
from nika.trace.checkpoint import Question
from nika.trace.reducer import TaskState
from nika.trace.status import TaskStatus, WaitReason

MAX_VALUE_CHARACTERS = 20_000
_MAX_ROWS = 50  # of tasks, questions, waits or failed items
_MIN_ROW_CHARACTERS = 400
_OUTPUTS_TASK_NAME = "(outputs)"  # no real task can have this name
_STATUSES_LISTED_FIRST = (TaskStatus.FAILURE, TaskStatus.RUNNING, TaskStatus.WAITING)


def serialize_run(result: Result) -> dict[str, Any]:
    """Return a run's state and progress, without the keys that have no value."""
    tasks = sorted(result.tasks.values(), key=lambda task: task.status not in _STATUSES_LISTED_FIRST)
    stale_tasks = {wait["task"] for wait in result.waits if wait["reason"] == WaitReason.STALE_APPROVAL}
    omit_outputs = len(to_json(result.outputs).decode()) > MAX_VALUE_CHARACTERS
    omission_note = f'They are long. Read them with read_task, as the task "{_OUTPUTS_TASK_NAME}".'
    fields = {
        "run": result.id,
        "state": result.state,
        "outputs": None if omit_outputs else result.outputs,
        "outputs_left_out": omission_note if omit_outputs else None,
        "error": _truncate_strings(result.error),
        "reason": result.reason,
        "questions": serialize_questions(result.questions, stale_tasks=stale_tasks),
        "more_questions": max(0, len(result.questions) - _MAX_ROWS) or None,
        "waits": _truncate_rows([wait for wait in result.waits if wait["reason"] != WaitReason.QUESTION]),
        "task_counts": dict(Counter(task.status for task in tasks)),
        "tasks": {task.name: _format_progress(task) for task in tasks[:_MAX_ROWS]},
        "spend": asdict(result.total),
        "duration_ms": result.duration_ms,
    }
    return {key: value for key, value in fields.items() if value not in (None, [])}


def serialize_questions(
    questions: Sequence[Question], max_characters: int = MAX_VALUE_CHARACTERS, *, stale_tasks: Container[str] = ()
) -> Any:
    """Return the first questions, each with whether an assistant may answer it. Those of `stale_tasks` it may not."""
    rows = [
        {key: value for key, value in serialize_question(question).items() if value is not None}
        | {"you_may_answer": can_answer("assistant", question.risk) and question.task not in stale_tasks}
        for question in questions[:_MAX_ROWS]
    ]
    return _truncate_rows(rows, max_characters)


def serialize_task(result: Result, name: str, offset: int) -> dict[str, Any]:
    """Return the task `name`, with the page of its output that starts at the character `offset`."""
    if name == _OUTPUTS_TASK_NAME:
        return _paginate_output(result.outputs, offset)
    if name not in result.tasks:
        raise UsageError("NIKA-USAGE-001", f"that run has no task `{name}`.{format_suggestion(name, result.tasks)}")
    task = result.tasks[name]
    fields = {
        "status": task.status,
        "cause": task.cause,
        "attempts": task.attempts,
        "duration_ms": task.duration_ms,
        "blocked_by": task.blocked_by,
        "error": _truncate_strings(task.error),
        "failed_items": _truncate_rows(task.failures) or None,
    }
    return {key: value for key, value in fields.items() if value is not None} | _paginate_output(task.output, offset)


def _format_progress(task: TaskState) -> str:
    items = f", {task.items_done} of {task.items} items" if task.items is not None else ""
    return task.status + items + (f", {task.error['code']}" if task.error else "")


def _paginate_output(output: Any, offset: int) -> dict[str, Any]:
    text, end = to_json(output).decode(), offset + MAX_VALUE_CHARACTERS
    if len(text) <= MAX_VALUE_CHARACTERS and not offset:
        return {"output": output}
    page = {"output_json_part": text[offset:end], "length": len(text)}
    return page | {"next_offset": end} if end < len(text) else page


def _truncate_strings(value: Any, max_characters: int = MAX_VALUE_CHARACTERS) -> Any:
    """A message may quote data of any size."""

    def truncate(text: str) -> str:
        return text if len(text) <= max_characters else f"{text[:max_characters]}… (cut from {len(text):,})"

    return map_text(value, truncate)


def _truncate_rows(rows: Sequence[Any], max_characters: int = MAX_VALUE_CHARACTERS) -> Any:
    """Return the first `_MAX_ROWS` rows, with `max_characters` divided among them."""
    rows = rows[:_MAX_ROWS]
    return _truncate_strings(rows, max(_MIN_ROW_CHARACTERS, max_characters // (len(rows) or 1)))
