"""Turns a stored run into a test case: each result that came from outside the engine becomes a stub."""

import os
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from nika.catalog.tools import TOOLS
from nika.engine.directives import find_address_error
from nika.engine.workflow_tree import iter_tasks_on_path
from nika.errors import UsageError
from nika.language.model import Exec, Infer, Verb, Workflow
from nika.language.values import Bytes, to_json, to_plain
from nika.models.messages import Reply
from nika.security.secrets import mask_tokens
from nika.trace import events
from nika.trace.checkpoint import ErrorRecord
from nika.trace.reader import TraceReader
from nika.trace.reducer import RunState
from nika.trace.store import TraceStore
from nika.trace.unit_key import Unit, UnitKey

_NONDETERMINISTIC_TOOLS = ("nika:uuid", "nika:date", "nika:diff", "nika:undo")
_EXIT_ERROR_CODE = "NIKA-EXEC-001"


class _Call(Struct):
    """One call of the run. `section` is that of its stub."""

    unit: Unit
    section: str
    step: int | None
    tool: str | None = None
    value: Any = None
    error: ErrorRecord | None = None
    has_ended: bool = False


def build_trace_case(workflow: Workflow, store: TraceStore, trace: str) -> tuple[dict[str, Any], RunState]:
    """Return the content of a case that repeats the run at the path `trace`, without `expected`; and that run.

    Secrets are masked. The stubs of tasks that `workflow` no longer has are left out.

    Raises:
        UsageError: The run is of another workflow, or it resumed one whose trace is gone.
    """
    calls, state = _collect_calls(store, trace)
    manifest = state.manifest
    if manifest.workflow_name != workflow.name:
        message = f"that run is of workflow `{manifest.workflow_name}`, not `{workflow.name}`. See `nika trace ls`."
        raise UsageError("NIKA-USAGE-001", message)
    sections: dict[str, dict[str, list[Any]]] = {}
    for call in calls:
        if call.has_ended and _needs_stub(call) and not find_address_error(workflow, str(call.unit)):
            sections.setdefault(call.section, {}).setdefault(str(call.unit), []).append(_build_stub(workflow, call))
    start_seconds = (manifest.first_started_ns or state.started_ns) // 10**9
    case: dict[str, Any] = {
        "inputs": {name: value for name, value in manifest.provided_inputs.items() if name in workflow.inputs},
        "now": datetime.fromtimestamp(start_seconds, UTC).isoformat(),
    }
    for section, stubs_by_address in sections.items():
        case[section] = {address: stubs if stubs[1:] else stubs[0] for address, stubs in stubs_by_address.items()}
    return to_plain(mask_tokens(case)), state


def _collect_calls(store: TraceStore, trace: str) -> tuple[list[_Call], RunState]:
    """Return the calls of a run in the order in which they began, with those that it took over from earlier traces."""
    collector = _CallCollector()
    state = TraceReader(trace).read_state(observer=collector.observe_entry)
    if not collector.carried_steps:
        return collector.calls, state
    previous_trace = os.path.join(
        os.path.dirname(trace), os.path.basename(store.get_trace_path(state.manifest.resumed_from or ""))
    )
    if not os.path.isfile(previous_trace):
        message = f"that run continues {state.manifest.resumed_from}, whose trace is missing. Put it beside {trace}."
        raise UsageError("NIKA-USAGE-002", message)
    latest_calls = {(call.unit.key, call.step): call for call in _collect_calls(store, previous_trace)[0]}
    repeated_steps = {(call.unit.key, call.step) for call in collector.calls}
    kept_steps = collector.carried_steps - repeated_steps
    return [*(call for step, call in latest_calls.items() if step in kept_steps), *collector.calls], state


class _CallCollector:
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.carried_steps: set[tuple[UnitKey, int | None]] = set()
        self._pending_calls: dict[UnitKey, _Call] = {}

    def observe_entry(self, entry: events.TraceEntry) -> None:
        match event := entry.event:
            case events.EffectStarted():
                section = "models" if event.model else "tools" if event.tool else "processes"
                self._pending_calls[event.unit.key] = call = _Call(event.unit, section, event.step, event.tool)
                self.calls.append(call)
            case events.CallsCarried():
                logs = event.call_records.items()
                self.carried_steps.update((key, step) for key, records in logs for step in range(len(records)))
            case events.CallCarried():
                self.carried_steps.add((event.key, event.step))
            case events.QuestionAnswered():
                self.calls.append(_Call(event.unit, "answers", event.step, value=event.value, has_ended=True))
            case events.ToolInvoked() if event.unit.key not in self._pending_calls:
                self.calls.append(_Call(event.unit, "tools", event.step, event.tool, event.value, event.error, True))
            case events.CallEnded():
                self._end_call(event.unit, event.value, event.error)
            case events.TaskEnded() | events.ItemEnded() | events.IterationEnded() | events.TaskRetrying() if (
                event.error
            ):
                self._end_call(event.unit, None, event.error)  # a timeout ends a call without a result

    def _end_call(self, unit: Unit, value: Any, error: ErrorRecord | None) -> None:
        if call := self._pending_calls.pop(unit.key, None):
            call.value, call.error, call.has_ended = value, error, True


def _needs_stub(call: _Call) -> bool:
    """What only computes runs again in a test."""
    return call.tool not in TOOLS or call.tool in _NONDETERMINISTIC_TOOLS or TOOLS[call.tool].needs_permit


def _build_stub(workflow: Workflow, call: _Call) -> Any:
    if call.section == "answers":
        return call.value
    if call.section == "processes" and (call.error is None or call.error["code"] == _EXIT_ERROR_CODE):
        return _build_process_stub(workflow, call)
    stub: dict[str, Any] = {"tool": call.tool} if call.tool else {}
    if error := call.error:
        optional_fields = {"transient": error["transient"], "details": error.get("details")}
        stub |= {"error": error["message"], "code": error["code"]}
        return stub | {name: value for name, value in optional_fields.items() if value}
    return stub | {"result": call.value} if call.tool else _build_model_stub(workflow, call)


def _get_verb(workflow: Workflow, call: _Call) -> Verb:
    return [task.verb for _, task in iter_tasks_on_path(workflow, call.unit.key)][-1]


def _build_model_stub(workflow: Workflow, model_call: _Call) -> dict[str, Any]:
    """Use `say` or `call` where they give the same reply, because they are easier to edit."""
    verb, reply = _get_verb(workflow, model_call), msgspec.convert(model_call.value, Reply)
    calls = [{"id": call.id, "name": call.name, "args": call.args} for call in reply.calls]
    if reply.finish == "stop" and reply.scores is None and not reply.logprobs:
        if len(calls) == 1 and calls[0]["args"] is not None:
            return ({"say": reply.text} if reply.text else {}) | {"call": calls[0]["name"], "args": calls[0]["args"]}
        if not calls and isinstance(verb, Infer):  # an agent or a decision step gives `say` another meaning
            return {"say": reply.text}
    fields = {name: getattr(reply, name) for name in ("text", "finish", "rejection", "logprobs", "scores")}
    return {"reply": {name: value for name, value in (fields | {"calls": calls}).items() if value}}


def _build_process_stub(workflow: Workflow, call: _Call) -> Any:
    if error := call.error:
        return {"exit_code": error["details"]["exit_code"], "stderr": error["message"].partition(": ")[2]}
    verb, value = _get_verb(workflow, call), call.value
    if not isinstance(verb, Exec) or verb.capture == "structured":
        return value if isinstance(value, dict) else {"stdout": value}
    if isinstance(value, Bytes):
        value = value.data.decode(errors="replace")
    elif verb.decode == "jsonl" and isinstance(value, list):
        value = "".join(to_json(row).decode() + "\n" for row in value)
    elif isinstance(value, str):
        value = to_json(value).decode() if verb.decode == "json" else value + "\n" * value.endswith("\n")
    stub: dict[str, Any] = {"stderr" if verb.capture == "stderr" else "stdout": value}
    return stub | ({"exit_code": verb.ok_exit[0]} if verb.ok_exit and 0 not in verb.ok_exit else {})
