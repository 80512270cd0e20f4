"""Converts a stored frame to its event. Unknown fields are ignored, and an unknown kind becomes an `UnknownEvent`."""

from typing import Any, cast

import msgspec

from nika.catalog.tools import TOOLS
from nika.trace import events
from nika.trace.checkpoint import CallRecord
from nika.trace.codec import formats
from nika.trace.codec.lines import TRACE_FORMAT, Frame, decode_line
from nika.trace.codec.parts import BlobLoader
from nika.trace.status import TaskStatus
from nika.trace.unit_key import AccountKey, Unit, UnitKey

type _Fields = dict[str, Any]

_RUN_STATUSES = {kind: status for status, kind in formats.RUN_END_KINDS.items()}
_EVENT_TYPES: dict[str, type[events.Event]] = {
    **{event_format.kind: event_type for event_type, event_format in formats.EVENT_FORMATS.items()},
    **dict.fromkeys(_RUN_STATUSES, events.RunEnded),
    **dict.fromkeys((*formats.TASK_END_KINDS.values(), formats.CACHE_HIT_KIND), events.TaskEnded),
    formats.ITEM_FAILED_KIND: events.ItemEnded,
}
_EVENT_TYPES |= {
    formats.CHILD_PREFIX + kind: event_type
    for kind, event_type in _EVENT_TYPES.items()
    if event_type in (events.TaskStarted, events.TaskEnded)
}


def get_event_type(frame: Frame) -> type[events.Event]:
    """Return the class that `frame` decodes to, without validating its fields."""
    return _EVENT_TYPES.get(frame.kind, events.UnknownEvent)


def is_first_frame(frame: Frame) -> bool:
    """Return whether `frame` starts a run in the supported trace format."""
    return get_event_type(frame) is events.RunStarted and frame.fields.get("trace_format") == TRACE_FORMAT


def is_final_frame(frame: Frame) -> bool:
    """Return whether `frame` ends a trace. Other engines of the language may end one with a seal."""
    return frame.kind in _RUN_STATUSES or frame.kind == "run_sealed"


def decode_event(frame: Frame) -> events.TraceEvent:
    """Return the event that `frame` stores.

    Raises:
        ValueError: A field of a known kind is missing or has the wrong type.
    """
    event_type, fields = _EVENT_TYPES.get(frame.kind), frame.fields
    if event_type is None:
        return events.UnknownEvent(frame.kind, fields)
    attributes = _rename_fields(fields, formats.EVENT_FORMATS[event_type].field_names)
    try:
        if event_type is events.CallsCarried:
            return events.CallsCarried(_decode_carried_calls(fields["calls"]))
        if issubclass(event_type, events.UnitEvent):
            item_index = msgspec.convert(fields["item"], int) if "item" in fields else None
            attributes["unit"] = Unit.parse(fields["task"], fields.get("key"), item_index)
        attributes |= _decode_structured_fields(event_type, frame)
        return cast("events.TraceEvent", msgspec.convert(attributes, event_type, dec_hook=_parse_key))
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise ValueError(f"invalid `{frame.kind}` frame: {error}") from None


def decode_summary_line(text: bytes, load_blob: BlobLoader) -> events.TraceEntry:
    """Decode the first or last line of a trace for a list of runs. Of its blobs, only the questions are loaded.

    Raises:
        ValueError: `text` is not a valid line.
    """
    try:
        line = decode_line(text)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    omitted_names = {field.key for field in line.fields if field.stored_parts and field.key != "questions"}
    line.fields = [field for field in line.fields if field.key not in omitted_names]
    frame = line.to_frame(text, load_blob)
    fields = {name: value for name, value in frame.fields.items() if name not in omitted_names}
    return events.TraceEntry(decode_event(Frame(frame.kind, fields, frame.timestamp)), frame.timestamp, text)


def _rename_fields(fields: _Fields, field_names: dict[str, str]) -> _Fields:
    return {attribute: fields[name] for attribute, name in field_names.items() if name in fields}


def _parse_key(key_type: type[UnitKey], text: str) -> UnitKey:
    return key_type.parse(text)


def _decode_structured_fields(event_type: type[events.Event], frame: Frame) -> _Fields:
    """Return the attributes that a rename does not cover."""
    fields = frame.fields
    match event_type:
        case events.EffectStarted if fields.get("writes") == formats.ANY_PERMITTED_PATH:
            return {"write_paths": None, "writes_any_permitted_path": True}
        case events.EffectStarted | events.ModelReplied if "leash" in fields:
            is_supervisor_call = "supervisor" in fields  # then the account is one of the unit's
            return {"agent_account": None if is_supervisor_call else AccountKey.parse(fields["leash"])}
        case events.ToolInvoked | events.ProcessEnded if "data" in fields:
            return {"egress": fields["data"].get("egress")}
        case events.ItemEnded:
            status = TaskStatus.FAILURE if frame.kind == formats.ITEM_FAILED_KIND else fields["status"]
            return {"status": status, "is_skip_requested": "skip" in fields}
        case events.TaskEnded:
            return _decode_task_end(frame)
        case events.CallCarried:
            return {"key": fields["key"], "record": _rename_fields(fields, formats.CALL_RECORD_NAMES)}
        case events.TaskLogged:
            return {"has_data": "data" in fields}
        case events.CustomEventEmitted:
            return dict(fields["data"])
        case events.CheckpointCarried:
            return {"checkpoint": _decode_checkpoint(fields["memory"])}
        case events.RunStarted:
            return {"has_virtual_clock": fields.get("clock") == "virtual"}
        case events.RunEnded:
            return {"status": _RUN_STATUSES[frame.kind]}
    return {}


def _decode_task_end(frame: Frame) -> _Fields:
    outcome = frame.fields["outcome"]
    payload = outcome.get("payload") or {}
    attributes = {
        "status": outcome["class"],
        "cause": outcome["cause"],
        "output": payload.get("value"),
        "error": payload.get("error") or payload.get("recovered_from"),
        "attempt_count": payload.get("attempts"),
        "is_cached": frame.kind.endswith(formats.CACHE_HIT_KIND),
    }
    if "needs_permit" not in frame.fields and outcome["class"] == TaskStatus.SUCCESS:
        attributes["needs_permit"] = _infer_needs_permit(frame.fields.get("note", ""))
    return attributes


def _infer_needs_permit(note: str) -> bool:
    """Release 0.1.0 and other engines record a task's verb only in its `note`, as `VERB · TARGET`."""
    verb, _, target = note.partition(" · ")
    return verb == "exec" or (verb == "invoke" and (target not in TOOLS or TOOLS[target].needs_permit))


def _decode_carried_calls(calls: list[Any]) -> dict[UnitKey, list[CallRecord]]:
    stored_records = [dict(zip(CallRecord.__struct_fields__, call[1:], strict=False)) for call in calls]
    records_by_key: dict[str, list[CallRecord]] = {}
    for call, record in zip(calls, msgspec.convert(stored_records, list[CallRecord]), strict=True):
        records_by_key.setdefault(call[0], []).append(record)
    return {UnitKey.parse(key_text): records for key_text, records in records_by_key.items()}


def _decode_checkpoint(stored: _Fields) -> _Fields:
    attributes = _rename_fields(stored, formats.CHECKPOINT_NAMES)
    attributes["spend"] = {AccountKey.parse(account): spend for account, spend in stored.get("spend", {}).items()}
    return attributes
