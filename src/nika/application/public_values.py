"""Converts the engine's status enums to plain strings for the Python API.

The members equal their strings, but libraries that check exact types, such as `yaml.safe_dump`, reject them. Only the
API converts, because code inside the engine compares members by identity.
"""

from enum import Enum
from typing import Any

from msgspec.structs import replace

from nika.application.result import Result
from nika.trace.codec.encoding import encode_event
from nika.trace.codec.lines import Frame
from nika.trace.events import TaskEnded, TraceEntry
from nika.trace.store import RunSummary


def export_result(result: Result) -> Result:
    """Return `result` with string statuses. Its tasks, which belong to it alone, are changed in place."""
    for task in result.tasks.values():
        task.status, task.cause, task.blocked_as = map(_unwrap_enum, (task.status, task.cause, task.blocked_as))
    return replace(result, state=_unwrap_enum(result.state))


def export_summary(summary: RunSummary) -> RunSummary:
    """Return `summary` with a string state."""
    return replace(summary, state=_unwrap_enum(summary.state))


def export_frame(entry: TraceEntry) -> Frame:
    """Return the frame of `entry`, with strings in place of enum members."""
    frame = encode_event(entry.event, entry.timestamp_ns)
    fields = _unwrap_enums(frame.fields)
    if isinstance(entry.event, TaskEnded):
        outcome = fields["outcome"]
        fields["outcome"] = _unwrap_enums(outcome) | {"payload": _unwrap_enums(outcome["payload"])}
    return replace(frame, fields=fields)


def _unwrap_enums(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _unwrap_enum(value) for name, value in fields.items()}


def _unwrap_enum(value: object) -> Any:
    return value.value if isinstance(value, Enum) else value
