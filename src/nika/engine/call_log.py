"""The recorded results of one unit's calls. Replaying them is all that distinguishes a resume from a first run.

Invariants:
- A unit makes its calls one after another, and `records[n]` is the result of its nth call.
- A recorded result is replayed only if every call before it was, so an agent never receives a result from a history
  that did not happen.
- When an attempt fails, only the committed results remain. A result that was rejected is never among them.
- The inputs of a call's hash never change, because later releases must find the results that earlier ones stored.
"""

from hashlib import sha256

from msgspec.structs import replace

from nika.engine.deadline import ActivityTracker
from nika.engine.effects import EffectResult
from nika.errors import NikaError
from nika.trace import events
from nika.trace.checkpoint import CallRecord
from nika.trace.journal import Journal
from nika.trace.unit_key import Unit

ANY_CALL_HASH = "*"  # matches whichever call comes next


class TaskCalls:
    """What the call logs of all the items of one task share. An iteration has its own, below that of its task.

    Attributes:
        salt: Mixed into every hash. It covers inputs that count as a change although no request mentions them.
        has_executed: Whether the task, or a workflow that it called, made a new call.
        has_replayed: Whether the task, or a workflow that it called, replayed a recorded call.
    """

    __slots__ = ("_caller", "has_executed", "has_replayed", "salt")

    def __init__(self, caller: TaskCalls | None) -> None:
        self.salt = b""
        self.has_executed = False
        self.has_replayed = False
        self._caller = caller

    def mark_executed(self) -> None:
        self.has_executed = True
        if self._caller:
            self._caller.mark_executed()

    def mark_replayed(self) -> None:
        self.has_replayed = True
        if self._caller:
            self._caller.mark_replayed()


class CallLog:
    """Replays, records, commits and rolls back the results of one unit's calls.

    Attributes:
        step: The index of the next call.
        attempt: The number of the current attempt, from 1.
        is_replaying: Whether the last call was answered from `records`.
        is_confirmed: Whether the last call is an interrupted effect that a person confirmed.
        last_call_non_idempotent: Whether the last call was of a kind that is unsafe to repeat.
        pending_call: The result event of the call in flight, still without its result.
    """

    def __init__(
        self,
        unit: Unit,
        records: list[CallRecord],
        task_calls: TaskCalls,
        journal: Journal,
        activity: ActivityTracker | None,
    ) -> None:
        self.records = records
        self.step = 0
        self.attempt = journal.state.checkpoint.attempts.get(unit.key, 1)
        self.is_replaying = False
        self.is_confirmed = False
        self.last_call_non_idempotent = False
        self.pending_call: events.CallResultEvent | None = None
        self._committed_count = 0
        self._unit = unit
        self._task_calls = task_calls
        self._journal = journal
        self._activity = activity

    @property
    def has_next_record(self) -> bool:
        """Whether a result is recorded for the next step. It may still belong to a different request."""
        return self.step < len(self.records)

    def compute_hash(self, serialized_request: bytes) -> str:
        """Return the hash of a request, given the result of `Secrets.serialize_for_hash`."""
        return sha256(self._task_calls.salt + serialized_request).hexdigest()[:32]

    def find_recorded_result(self, call_hash: str, equivalent_hash: str | None = None) -> CallRecord | None:
        """Replay the next recorded result if it has either hash. Otherwise discard it and all later ones."""
        records = self.records
        accepted_hashes = (call_hash, equivalent_hash, ANY_CALL_HASH)
        self.is_replaying = self.step < len(records) and records[self.step].call_hash in accepted_hashes
        if not self.is_replaying:
            self.is_confirmed = False
            self.discard_remaining_records()
            return None
        record = records[self.step]
        self.is_confirmed = record.confirmed_by is not None
        self.step += 1
        if self.step == len(records) and (record.error or not self._committed_count):
            self.attempt = max(self.attempt, record.attempt)
        self._task_calls.mark_replayed()
        return record

    def record_result(self, call: events.CallResultEvent, result: EffectResult, *, is_new_work: bool = True) -> None:
        """Append `result` to the log and to the trace.

        Args:
            call: The event to write, with its `call_hash` and without a result.
            result: The call's value or error.
            is_new_work: Whether tasks downstream must treat the unit as having executed.
        """
        assert call.call_hash is not None
        event = replace(
            call,
            step=self.step,
            attempt=self.attempt,
            value=result.value if result.error is None else None,
            error=result.error,
            read_fingerprints=result.read_fingerprints,
            egress=result.egress,
        )
        confirmed_by = call.confirmed_by if isinstance(call, events.EffectConfirmed) else None
        self.records.append(
            CallRecord(call.call_hash, result.value, result.error, self.attempt, confirmed_by=confirmed_by)
        )
        self.step += 1
        self.pending_call = None
        self.is_confirmed = confirmed_by is not None
        if is_new_work:
            self._task_calls.mark_executed()
        if self._activity:
            self._activity.record_activity()
        self._journal.append(event)

    def discard_remaining_records(self) -> None:
        """Discard the results that have not been replayed yet, so that every later call executes."""
        del self.records[self.step :]

    def commit_results(self) -> None:
        """Keep all results so far, even if this attempt fails later."""
        self._committed_count = self.step

    def rollback_results(self, *, restart: bool = False) -> int:
        """Discard the uncommitted results, or all of them if `restart`, and return how many remain."""
        remaining_count = 0 if restart else self._committed_count
        del self.records[remaining_count:]
        self.step = self._committed_count = 0
        return remaining_count

    def abort_pending_call(self, error: NikaError) -> None:
        """Record `error` as the result of the call in flight, if there is one."""
        if self.pending_call:
            self.record_result(self.pending_call, EffectResult(error=error.to_record()))

    def override_call_result(self, error: NikaError) -> None:
        """Record `error` as the result of the call in flight, or else of whichever call comes next."""
        call = self.pending_call or events.CallOverridden(self._unit, call_hash=ANY_CALL_HASH)
        self.record_result(call, EffectResult(error=error.to_record()))
