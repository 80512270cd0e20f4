"""Supplies what a trace of release 0.1.0 lacks: the failures of child workflows, and the files that questions watch."""

from collections.abc import Iterator

from nika.engine.budget import BUDGET_EXHAUSTED_CODE
from nika.engine.workflow_tree import is_upstream
from nika.language.model import Workflow
from nika.trace.checkpoint import CallRecord
from nika.trace.events import CheckpointCarried, ItemEnded, RunStarted, TaskEnded, TaskRetrying, TraceEntry
from nika.trace.reducer import RunState
from nika.trace.status import TaskStatus
from nika.trace.unit_key import UnitKey

_ANY_CALL_HASH = "*"  # the stored hash that matches whichever call comes next


def is_from_first_release(manifest: RunStarted) -> bool:
    return manifest.engine_version == "0.1.0"


class CallerFailureCollector:
    """Rebuilds the failure record of each caller whose child workflow failed, from the events that ended them."""

    def __init__(self) -> None:
        self._callers_of_failures: set[UnitKey] = set()
        self._attempts: dict[UnitKey, int] = {}
        self._records: dict[UnitKey, CallRecord] = {}

    def observe_entry(self, entry: TraceEntry) -> None:
        event = entry.event
        if isinstance(event, TaskRetrying):
            self._attempts[event.unit.key] = event.attempt + 1
        elif isinstance(event, CheckpointCarried):
            self._attempts |= event.checkpoint.attempts
        if not isinstance(event, TaskEnded | ItemEnded):
            return
        key, has_failed = event.unit.key, event.status is TaskStatus.FAILURE
        is_reused = event.is_failure_retained or not has_failed  # another task acts on it, or `on_error` handled it
        # After an exhausted budget, a resume with a larger one tries again.
        if (
            key in self._callers_of_failures
            and is_reused
            and event.error
            and event.error["code"] != BUDGET_EXHAUSTED_CODE
        ):
            self._records[key] = CallRecord(_ANY_CALL_HASH, error=event.error, attempt=self._attempts.get(key, 1))
        if has_failed or event.status is TaskStatus.CANCELLED:
            self._callers_of_failures.add(key.caller)

    def add_records(self, state: RunState) -> None:
        """Add the collected records to the checkpoint of `state`."""
        for key, record in self._records.items():
            state.checkpoint.call_records[key] = [record]


def iter_upstream_paths(state: RunState, workflow: Workflow, question_key: UnitKey) -> Iterator[UnitKey]:
    """Yield, without items and each once, the path of every task upstream of a question that has recorded calls."""
    keys = (key for key, records in state.checkpoint.call_records.items() if records)
    yield from dict.fromkeys(key.strip_items() for key in keys if is_upstream(workflow, key, question_key))
