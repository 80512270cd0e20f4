"""The API's JSON for the parts of a run. Secrets in a value are masked before it is truncated."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import asdict

from nika.application.result import serialize_question
from nika.security.secrets import mask_tokens
from nika.trace import events
from nika.trace.checkpoint import ErrorRecord, Question
from nika.trace.codec.encoding import encode_event
from nika.trace.codec.formats import get_base_kind
from nika.trace.reducer import TaskState
from nika.trace.store import RunSummary
from nika.trace.unit_key import ItemIndex, Iteration, UnitKey
from nika.web.excerpts import MAX_EXCERPT_CHARACTERS, build_excerpt
from nika.web.json_api import JsonObject
from nika.web.run_history import list_attempts
from nika.web.trace_index import get_calling_unit
from nika.web.working_directories import WorkingDirectory

MAX_INLINE_ROWS = 20  # of the questions, and of the waits, that are sent with a run
_EXCERPTED_FIELDS = frozenset(("value", "data", "message"))
_INTERNAL_FIELDS = frozenset(
    (
        "task",
        "key",
        "hash",
        "reads",
        "keep",
        "times",
        "outcome",
        "request",
        "leash",
        "stands",
        "idle",
        "used",
        "needs_permit",
        "item_values",
        "item_hashes",
    )
)


def serialize_call_input(
    event: events.TraceEvent, max_characters: int | None = MAX_EXCERPT_CHARACTERS
) -> JsonObject | None:
    """Return an excerpt of a call's prompt or JSON arguments, or None if `event` has neither."""
    if not isinstance(event, events.EffectStarted | events.ToolInvoked) or event.input_text is None:
        return None
    if isinstance(event, events.EffectStarted) and event.model:
        return build_excerpt(event.input_text, max_characters)
    try:
        return build_excerpt(msgspec.json.format(event.input_text)) | {"json": True}
    except msgspec.DecodeError, RecursionError:  # the trace truncates long arguments
        return build_excerpt(event.input_text) | {"json": True, "whole": False}


def serialize_error(error: ErrorRecord | None) -> JsonObject | None:
    """Return the code and the truncated message of a recorded error, or None if there is none."""
    if not error:
        return None
    return {"code": error["code"], "message": mask_tokens(error["message"])[:MAX_EXCERPT_CHARACTERS]}


def serialize_summary(summary: RunSummary, directory: WorkingDirectory) -> JsonObject:
    """Return what the two ends of its trace say of an attempt in `directory`, with the attempts up to it."""
    attempts = list_attempts(directory.service.project.store, summary)
    return {
        **_serialize_attempt(summary),
        "workflow": summary.workflow,
        "file": summary.file and directory.to_server_path(summary.file),
        "cwd": directory.name,
        "attempts": list(map(_serialize_attempt, attempts)),
        "spend": summary.spend and asdict(summary.spend),
        "open_questions": 0 if summary.resumed_by else len(summary.questions),
        "resumed_from": summary.resumed_from,
        "resumed_by": summary.resumed_by,
    }


def _serialize_attempt(summary: RunSummary) -> JsonObject:
    return {
        "id": summary.id,
        "state": summary.state,
        "started_at": _format_start_time(summary),
        "duration_ms": summary.duration_ms,
    }


def serialize_open_question(question: Question) -> JsonObject:
    """Return `question`, with a `hash` that differs if a later attempt asks another question at the same address."""
    return serialize_question(question) | {"hash": question.hash}


def serialize_first_questions(questions: Sequence[Question]) -> list[JsonObject]:
    """Return the first `MAX_INLINE_ROWS` questions. None is truncated: a person must see all that they approve."""
    return [serialize_open_question(question) for question in questions[:MAX_INLINE_ROWS]]


def serialize_task(task: TaskState, run_started_ns: int) -> JsonObject:
    """Return a task's progress, with its times in milliseconds since `run_started_ns`."""
    return {
        "name": task.name,
        "note": task.note,
        "status": task.status,
        "cause": task.cause,
        "reused": task.cached,
        "attempts": task.attempts,
        "turns": task.turns,
        "started_ms": _compute_offset_ms(task.started_ns, run_started_ns),
        "ended_ms": _compute_offset_ms(task.ended_ns, run_started_ns),
        "duration_ms": task.duration_ms,
        "items": task.items,
        "items_done": task.items_done,
        "items_failed": len(task.failures),
        "max_iterations": task.max_iterations,
        "iterations_done": task.iterations_done,
        "spend": asdict(task.spend),
    }


def serialize_address(address: UnitKey) -> JsonObject:
    """Return the parts of a task's or an item's address, so that a client need not parse it."""
    parent = address.task if address.is_item else get_calling_unit(address)
    parent_item = parent[-1].index if parent and isinstance(parent[-1], ItemIndex) else None
    return {
        "address": str(address),
        "root_task": address.task_names[0],
        "in_item": address != address.strip_items_only(),
        "parent": {"address": str(parent), "task": str(parent.task), "item": parent_item} if parent else None,
    }


def serialize_child_task(task: TaskState, run_started_ns: int) -> JsonObject:
    """Like `serialize_task`, with the name that the task has inside its own workflow, and its caller's iteration."""
    address = UnitKey.parse(task.name)
    iteration = address[-2].index if isinstance(address[-2], Iteration) else None
    return serialize_task(task, run_started_ns) | {"short_name": address.task_names[-1], "iteration": iteration}


def serialize_event(
    frame_number: int,
    entry: events.TraceEntry,
    run_started_ns: int,
    *,
    max_characters: int | None = MAX_EXCERPT_CHARACTERS,
) -> JsonObject:
    """Return an event under its stored field names, without the fields that only a resume needs."""
    frame = encode_event(entry.event, entry.timestamp_ns)
    fields = dict(frame.fields)
    result = {
        "frame": frame_number,
        "kind": frame.kind,
        "base_kind": get_base_kind(frame.kind),
        "at_ms": _compute_offset_ms(frame.timestamp, run_started_ns),
    }
    if isinstance(entry.event, events.ModelReplied) and isinstance(reply := entry.event.value, dict):
        fields["value"] = reply.get("scores") or reply.get("text", "")
        if calls := reply.get("calls"):
            result["calls"] = [
                {"name": mask_tokens(call["name"]), "args": build_excerpt(call["args"], max_characters)}
                for call in calls
            ]
    for name, value in fields.items():
        if name == "input":
            result[name] = serialize_call_input(entry.event, max_characters)
        elif name == "error":
            result[name] = serialize_error(value)
        elif name in _EXCERPTED_FIELDS:
            result[name] = build_excerpt(value, max_characters)
        elif name not in _INTERNAL_FIELDS:
            result[name] = mask_tokens(value)
    return result


def _format_start_time(summary: RunSummary) -> str:
    """Prefer the time in the run ID, which is real even if the run used a virtual clock."""
    try:
        start_time = datetime.fromisoformat(summary.id.partition("-")[0])
    except ValueError:
        start_time = datetime.fromtimestamp(summary.started_ns / 1e9, UTC)
    return start_time.isoformat(timespec="milliseconds")


def _compute_offset_ms(timestamp_ns: int | None, origin_ns: int) -> float | None:
    return None if timestamp_ns is None else round((timestamp_ns - origin_ns) / 1e6, 2)
