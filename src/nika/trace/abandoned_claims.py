"""Ends the `once_by` claims that a run left behind, from what its trace shows.

A run ends its own claims only when their task ends, so until then the trace is the record of what succeeded. The claim
on an unfinished item stays while the run is live or paused, and also if the item began an effect that is unsafe to
repeat: only a resume can finish that item without repeating the effect.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from nika.errors import RefusedError
from nika.storage.item_store import Claim, ItemStore
from nika.trace import events
from nika.trace.status import RunStatus, TaskStatus
from nika.trace.store import TraceStore, is_live
from nika.trace.unit_key import UnitKey


class _ItemHistory(Struct):
    """Sets of printed unit keys."""

    succeeded: set[str] = set()
    indeterminate: set[str] = set()  # began an effect that is unsafe to repeat, and did not end


def end_abandoned_claims(items: ItemStore, traces: TraceStore, claims: Iterable[Claim]) -> dict[str, int]:
    """End those of `claims` that no run needs.

    Returns:
        By the ID of each run that is neither live nor paused, the number of claims that wait for its resume.
    """
    claims_by_run: defaultdict[str, list[Claim]] = defaultdict(list)
    for claim in claims:
        claims_by_run[claim.run_id].append(claim)
    retained_counts: Counter[str] = Counter()
    for run_id, run_claims in claims_by_run.items():
        if is_live(trace := traces.get_trace_path(run_id)):
            continue
        history = _read_item_history(trace, run_claims)
        latest_attempt = traces.read_latest_attempt(run_id)
        is_active = latest_attempt.state in (RunStatus.RUNNING, RunStatus.PAUSED)
        handled, released = [], []
        for claim in run_claims:
            if claim.item_unit in history.succeeded:
                handled.append(claim)
            elif not is_active and claim.item_unit in history.indeterminate:
                retained_counts[latest_attempt.id] += 1
            elif not is_active:
                released.append(claim)
        items.end_claims(handled, released)
    return dict(retained_counts)


def _read_item_history(trace: str, claims: list[Claim]) -> _ItemHistory:
    """Return what the trace at the path `trace` shows. A damaged one leaves each of `claims` indeterminate."""
    from nika.trace.reader import TraceReader

    history, unsafe_units = _ItemHistory(), set[str]()
    if not os.path.exists(trace):
        return history

    def observe_entry(entry: events.TraceEntry) -> None:
        match entry.event:
            case events.EffectStarted(unit=unit, is_unsafe=True):
                unsafe_units.update(_list_enclosing_units(unit.key))
            case events.ItemEnded(unit=unit, status=status, error=error):
                unsafe_units.discard(unit.key_text)
                if status is TaskStatus.SUCCESS and error is None:
                    history.succeeded.add(unit.key_text)

    try:
        state = TraceReader(trace).read_state(observer=observe_entry)
    except RefusedError:
        return _ItemHistory(history.succeeded, {claim.item_unit for claim in claims})
    history.indeterminate = unsafe_units.union(*map(_list_enclosing_units, state.checkpoint.indeterminate_effects))
    return history


def _list_enclosing_units(key: UnitKey) -> list[str]:
    return [str(UnitKey(key[:length])) for length in range(1, len(key) + 1)]
