"""Restores the state machine of a run that continues as new, so that each worker replays each step only once."""

import time
from collections import OrderedDict

import msgspec
from msgspec import Struct

from nika.application.preparation import resolve_secrets
from nika.temporal.messages import RunLocator, Step, WorkflowInput
from nika.temporal.snapshot import load_snapshot
from nika.temporal.state_machine import RunStateMachine

_MAX_CACHED_MACHINES = 16
_SLOW_REPLAY_SECONDS = 4.0


class _CacheEntry(Struct, frozen=True):
    machine: RunStateMachine
    history_segments: list[str]  # those that the machine has applied


_entries: OrderedDict[RunLocator, _CacheEntry] = OrderedDict()  # the SDK gives a workflow no way to receive an object


def cache_machine(locator: RunLocator, machine: RunStateMachine, history_segments: list[str]) -> None:
    """Keep `machine`, which has applied exactly `history_segments`. The cache closes it when it is evicted."""
    if locator in _entries:
        _entries.pop(locator).machine.close()
    _entries[locator] = _CacheEntry(machine, history_segments)
    if len(_entries) > _MAX_CACHED_MACHINES:
        _, oldest = _entries.popitem(last=False)
        oldest.machine.close()


def close_cached_machines() -> None:
    while _entries:
        _, entry = _entries.popitem()
        entry.machine.close()


def restore_machine(workflow_input: WorkflowInput) -> RunStateMachine:
    """Return the machine after the history segments of `workflow_input`. The caller must close or cache it.

    Raises:
        RuntimeError: The replay took so long that the server may have abandoned the workflow task. The machine is
            cached, so the retry of that task is quick.
    """
    started_at, locator, segments = time.monotonic(), workflow_input.locator, workflow_input.history_segments
    entry = _entries.get(locator)
    if entry and entry.history_segments == segments[: len(entry.history_segments)]:
        del _entries[locator]
        if entry.history_segments == segments:
            return entry.machine
    else:
        snapshot = load_snapshot(locator)
        entry = _CacheEntry(RunStateMachine(snapshot, resolve_secrets(snapshot.workflow, snapshot.project)), [])
    machine = entry.machine
    try:
        for segment in segments[len(entry.history_segments) :]:
            for step in msgspec.json.decode(machine.payloads.read_blob(segment), type=list[Step]):
                machine.apply_step(step)
                machine.take_lines()
    except BaseException:
        machine.close()
        raise
    if time.monotonic() - started_at > _SLOW_REPLAY_SECONDS:
        cache_machine(locator, machine, segments)
        raise RuntimeError(f"run {locator.run_id} took long to replay, so it continues with the next workflow task")
    return machine
