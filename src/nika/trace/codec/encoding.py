"""Converts an event to the frame that stores it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import NODEFAULT, Struct, to_builtins
from msgspec.structs import astuple

from nika.trace import events
from nika.trace.checkpoint import CallRecord
from nika.trace.codec import formats
from nika.trace.codec.lines import TRACE_FORMAT, Frame, expand_line, names_blobs
from nika.trace.status import RunStatus, TaskStatus
from nika.trace.unit_key import AccountKey, AccountScope, UnitKey

type _Fields = dict[str, Any]
type _FieldLayout = tuple[int, str, object]  # an attribute's index, its stored name and its default
# Completes the fields with what a rename does not cover. It returns the kind, if that is not the event's default.
type _StructuredEncoder = Callable[[Any, _Fields], str | None]

_OPTIONAL_RECORD_DEFAULTS = astuple(CallRecord(""))[2:]  # of the attributes after the hash and the value
# The attributes that are stored even when they equal their default.
_ALWAYS_STORED: dict[type[Struct], tuple[str, ...]] = {
    events.RunStarted: ("permits_json",),
    events.RunControlled: ("request_id", "denial_reason"),
    events.SupervisorDirected: ("denial_reason", "reason"),
    events.TaskRetrying: ("attempt", "delay_ms"),
}


class _EventLayout(Struct, frozen=True):
    kind: str
    fields: tuple[_FieldLayout, ...]
    encode_structured: _StructuredEncoder | None


def encode_event(event: events.TraceEvent, timestamp_ns: int) -> Frame:
    """Return the frame of `event`, which is also what the public API shows. Values are shared, not copied."""
    if type(event) is events.UnknownEvent:
        return Frame(event.kind, event.fields, timestamp_ns)
    layout = _get_event_layout(type(event))
    fields: _Fields = {}
    if isinstance(event, events.UnitEvent):
        unit = event.unit
        fields["task"] = unit.task_text
        if unit.item_index is not None:
            fields["item"] = unit.item_index
        if unit.key_text != unit.task_text:
            fields["key"] = unit.key_text
            if unit.iteration is not None:
                fields["iteration"] = unit.iteration
            if (account := unit.accounts[-1]).scope is AccountScope.SUPERVISOR:
                fields["supervisor"], fields["leash"] = account.name, str(account)
    values = astuple(event)
    for index, name, default in layout.fields:
        if (value := values[index]) is not default:
            fields[name] = value
    special_kind = layout.encode_structured and layout.encode_structured(event, fields)
    return Frame(special_kind or layout.kind, fields, timestamp_ns)


def format_json_line(entry: events.TraceEntry) -> bytes:
    """Return the line of `entry` for a reader of `run --json`, who has no blobs: with its values, if they fit."""
    if not names_blobs(entry.line):
        return entry.line
    return expand_line(entry.line, encode_event(entry.event, entry.timestamp_ns))


@cache
def _get_event_layout(event_type: type[events.Event]) -> _EventLayout:
    event_format = formats.EVENT_FORMATS[event_type]
    defaults = dict(zip(reversed(event_type.__struct_fields__), reversed(event_type.__struct_defaults__), strict=False))
    for attribute in _ALWAYS_STORED.get(event_type, ()):
        del defaults[attribute]
    names = event_format.field_names.items()
    get_index = event_type.__struct_fields__.index
    fields = tuple((get_index(attribute), name, defaults.get(attribute, NODEFAULT)) for attribute, name in names)
    encoder = _encode_call_result if issubclass(event_type, events.CallEnded) else _STRUCTURED_ENCODERS.get(event_type)
    return _EventLayout(event_format.kind, fields, encoder)


def _encode_call_result(event: events.CallEnded, fields: _Fields) -> None:
    if event.call_hash is not None and event.error is None:
        fields["value"] = event.value
    if event.egress:
        fields["data"] = {"egress": event.egress}
    if "leash" in fields:
        fields["leash"] = str(fields["leash"])


def _encode_item_end(event: events.ItemEnded, fields: _Fields) -> str | None:
    if event.is_skip_requested:
        fields["skip"] = str(event.unit)
    if event.status is TaskStatus.FAILURE:
        del fields["status"]
        return formats.ITEM_FAILED_KIND
    return None


def _encode_effect_start(event: events.EffectStarted, fields: _Fields) -> None:
    if event.agent_account:
        fields["leash"] = str(event.agent_account)
    if event.model is None:
        fields["unsafe"] = event.is_unsafe
    if event.writes_any_permitted_path:
        fields["writes"] = formats.ANY_PERMITTED_PATH


def _encode_task_start(event: events.TaskStarted, fields: _Fields) -> str | None:
    return formats.CHILD_PREFIX + formats.TASK_STARTED_KIND if event.unit.is_in_child_workflow else None


def _encode_task_wait(event: events.TaskWaiting, fields: _Fields) -> None:
    if event.breakpoint:
        fields["hold"] = str(event.breakpoint)


def _encode_supervisor_directive(event: events.SupervisorDirected, fields: _Fields) -> None:
    if event.key:
        fields["key"] = str(event.key)


def _encode_log(event: events.TaskLogged, fields: _Fields) -> None:
    if event.has_data:
        fields["data"] = event.data


def _encode_custom_event(event: events.CustomEventEmitted, fields: _Fields) -> None:
    fields["data"] = {"event_type": event.event_type, "payload": event.payload}


def _encode_task_end(event: events.TaskEnded, fields: _Fields) -> str:
    payload: _Fields
    match event.status:
        case TaskStatus.SUCCESS:
            fields["needs_permit"] = event.needs_permit  # a frame without it is judged by its label
            payload = {"value": event.output, "attempts": event.attempt_count}
            if event.error:
                payload["recovered_from"] = event.error
        case TaskStatus.FAILURE:
            payload = {"error": event.error, "attempts": event.attempt_count}
        case TaskStatus.SKIPPED:
            payload = {"error": event.error} if event.error else {}
        case _:
            payload = {"reason": event.cause}
    if event.used_approvals:
        fields["used"] = list(map(str, event.used_approvals))
    fields["outcome"] = {"class": event.status, "cause": event.cause, "payload": payload}
    kind = formats.CACHE_HIT_KIND if event.is_cached else formats.TASK_END_KINDS[event.status]
    return formats.CHILD_PREFIX + kind if event.unit.is_in_child_workflow else kind


def _encode_carried_call(event: events.CallCarried, fields: _Fields) -> None:
    fields["key"] = str(event.key)
    for attribute, name in formats.CALL_RECORD_NAMES.items():
        if (value := getattr(event.record, attribute)) is not None:
            fields[name] = value
    if event.record.attempt == 1:
        del fields["attempt"]


def _encode_carried_calls(event: events.CallsCarried, fields: _Fields) -> None:
    """Each call is a list of its unit's key and the attributes of its record, without the defaults at the end."""
    fields["calls"] = calls = []
    for key, records in event.call_records.items():
        key_text = str(key)
        for record in records:
            values = astuple(record)
            calls.append([key_text, *(values[:2] if values[2:] == _OPTIONAL_RECORD_DEFAULTS else values)])


def _encode_checkpoint(event: events.CheckpointCarried, fields: _Fields) -> None:
    sections = {name: getattr(event.checkpoint, attribute) for attribute, name in formats.CHECKPOINT_NAMES.items()}
    fields["memory"] = {name: _print_keys(section) for name, section in sections.items() if section}


def _print_keys(value: Any) -> Any:
    """Return a section of a checkpoint as JSON data, with each unit key and account key printed."""
    match value:
        case UnitKey() | AccountKey():
            return str(value)
        case dict():
            return {_print_keys(key): _print_keys(member) for key, member in value.items()}
        case list():
            return list(map(_print_keys, value))
    return to_builtins(value)


def _encode_run_start(event: events.RunStarted, fields: _Fields) -> None:
    fields["trace_format"] = TRACE_FORMAT
    fields["permits"] = "zero authority" if event.permits_json == "{}" else "default-deny"
    fields["clock"] = "virtual" if event.has_virtual_clock else "system"
    fields["stamper_kind"] = "system" if event.seed is None else "deterministic"


def _encode_run_end(event: events.RunEnded, fields: _Fields) -> str:
    if event.status is RunStatus.SUCCESS:
        fields["outputs"] = event.outputs
    if event.status is RunStatus.PAUSED:
        fields["waits"], fields["questions"] = to_builtins(list(event.waits)), list(event.questions)
    return formats.RUN_END_KINDS[event.status]


_STRUCTURED_ENCODERS: dict[type[events.Event], _StructuredEncoder] = {
    events.RunStarted: _encode_run_start,
    events.CheckpointCarried: _encode_checkpoint,
    events.CallsCarried: _encode_carried_calls,
    events.CallCarried: _encode_carried_call,
    events.SupervisorDirected: _encode_supervisor_directive,
    events.RunEnded: _encode_run_end,
    events.TaskStarted: _encode_task_start,
    events.TaskWaiting: _encode_task_wait,
    events.TaskEnded: _encode_task_end,
    events.ItemEnded: _encode_item_end,
    events.EffectStarted: _encode_effect_start,
    events.TaskLogged: _encode_log,
    events.CustomEventEmitted: _encode_custom_event,
}
