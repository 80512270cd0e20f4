"""What workflows keep between runs: the keys of `once_by`, and the files of their state directories."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from nika.catalog.formatting import format_suggestion
from nika.errors import RefusedError, UsageError
from nika.language.state_directory import get_state_directory
from nika.storage.item_store import ItemStore, KeyCounts, StoredKey, has_item_store
from nika.trace.abandoned_claims import end_abandoned_claims
from nika.trace.store import TraceStore, is_live


class StateFile(Struct, frozen=True):
    """A regular file. `path` is relative to its state directory."""

    path: str
    size: int


class WorkflowState(Struct, frozen=True):
    """A summary of the state of one workflow."""

    workflow: str
    tasks: list[KeyCounts]
    files: list[StateFile]


class ProjectState:
    """Reads and removes the state of the workflows of the project that `traces` belongs to."""

    def __init__(self, traces: TraceStore) -> None:
        self._traces = traces

    def list_workflows(self) -> list[WorkflowState]:
        """Return each workflow that has state, by name."""
        with self._open_items() as items:
            counts = items.count_keys() if items else []
        directory_names = (path.name for path in self.get_directory("").glob("*/") if not path.is_symlink())
        states = (
            WorkflowState(name, [task for task in counts if task.workflow == name], self._list_files(name))
            for name in sorted({*directory_names, *(task.workflow for task in counts)})
        )
        return [state for state in states if state.tasks or state.files]

    def get_workflow(self, name: str, task: str | None = None) -> WorkflowState:
        """Return the state of the workflow `name`, or raise UsageError if it, or its `task`, has none."""
        states = {state.workflow: state for state in self.list_workflows()}
        if name not in states:
            advice = format_suggestion(name, states) or " `nika state ls` lists those that have."
            raise UsageError("NIKA-USAGE-001", f"no workflow named `{name}` has state here.{advice}")
        task_paths = [counts.task for counts in states[name].tasks]
        if task is not None and task not in task_paths:
            raise UsageError(
                "NIKA-USAGE-001", f"`{name}` has no keys for `{task}`.{format_suggestion(task, task_paths)}"
            )
        return states[name]

    def get_directory(self, name: str) -> Path:
        return Path(self._traces.root, get_state_directory(name))

    def list_keys(self, state: WorkflowState, task: str | None, limit: int | None) -> list[StoredKey]:
        """Return at most `limit` keys of a workflow or of its `task`: the claimed ones, then the latest handled."""
        with self._open_items() as items:
            return list(items.iter_keys(state.workflow, task, limit)) if items else []

    def remove_keys(self, state: WorkflowState, task: str | None, key: str | None) -> int:
        """Remove `key`, or every key, of a workflow or of its `task`. Return how many were removed."""
        self._require_no_live_run(state.workflow)
        with self._open_items() as items:
            return items.remove_keys(state.workflow, task, key) if items else 0

    def remove_files(self, state: WorkflowState) -> int:
        """Remove a workflow's state directory. Return how many files it had."""
        self._require_no_live_run(state.workflow)
        if state.files:
            shutil.rmtree(self.get_directory(state.workflow))
        return len(state.files)

    def _list_files(self, name: str) -> list[StateFile]:
        directory = self.get_directory(name)
        paths = sorted(path for path in directory.rglob("*") if path.is_file(follow_symlinks=False))
        return [StateFile(os.path.relpath(path, directory), path.stat().st_size) for path in paths]

    def _require_no_live_run(self, name: str) -> None:
        traces = self._traces
        for run_id in traces.list_run_ids():
            if is_live(traces.get_trace_path(run_id)) and traces.read_summary(run_id).workflow == name:
                message = f"run {run_id} of `{name}` is using its state. Wait, or: nika control {run_id} stop"
                raise RefusedError("NIKA-TRACE-004", message)

    @contextmanager
    def _open_items(self) -> Iterator[ItemStore | None]:
        """Yield the keys, brought up to date with the traces, or None if the project has none."""
        if not has_item_store(self._traces.root):
            yield None
            return
        with ItemStore(self._traces.root) as items:
            end_abandoned_claims(items, self._traces, items.list_claims())
            yield items
