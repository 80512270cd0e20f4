"""Loads the attempt that a resume continues, and checks that it fits the workflow and the options."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from msgspec import Struct

from nika.application.first_release import CallerFailureCollector, is_from_first_release
from nika.application.manifest import get_model_override
from nika.application.options import Options
from nika.application.workflow_approvals import require_approved_rewrite
from nika.audit.model_override import ALL_TASKS, ModelOverride
from nika.audit.report import Report
from nika.changes.store import UNDO_SUFFIX, ChangeStore
from nika.errors import RefusedError, UsageError
from nika.language.model import Workflow
from nika.project.settings import Project
from nika.trace.blob_directories import is_run_id
from nika.trace.reader import TraceReader, read_manifest
from nika.trace.reducer import RunState
from nika.trace.status import RunStatus
from nika.trace.store import ResumeLock, TraceStore, get_run_id


class PreviousAttempt(Struct, frozen=True):
    """A stored attempt, with its call records, and the exclusive right to continue it."""

    run_id: str
    trace_path: str
    state: RunState
    resume_lock: ResumeLock

    def inherit_options(self, options: Options) -> Options:
        """Return `options` with the `max_cost_usd` and `task` of this attempt as defaults."""
        manifest = self.state.manifest
        inherited: Options = {}
        if manifest.max_cost_usd is not None:
            inherited["max_cost_usd"] = manifest.max_cost_usd
        if manifest.target_task and self.state.status is not RunStatus.SUCCESS:  # an answer must not start the rest
            inherited["task"] = manifest.target_task
        return {**inherited, **options}

    def select_model(self, requested_model: str | None) -> str | ModelOverride | None:
        """Return `requested_model` if it is new, or else the override that this attempt used."""
        stored = get_model_override(self.state.manifest)
        if stored is None or requested_model not in (None, stored.model):
            return requested_model
        if ALL_TASKS not in stored.exempt_tasks:
            return stored
        # Only the tasks that have already made calls stay exempt, so that those calls are reused.
        call_records = self.state.checkpoint.call_records
        started_tasks = frozenset(str(key.strip_items()) for key, records in call_records.items() if records)
        return ModelOverride(stored.model, started_tasks)

    def require_not_undone(self, options: Options, root: str) -> None:
        """Raise RefusedError if `nika undo` has restored files since this attempt, unless `options` allow for it."""
        if options.get("from_task") or options.get("accept_changes"):
            return
        undo_logs = ChangeStore(root).list_logs([(self.state.manifest.first_run_id or self.run_id) + UNDO_SUFFIX])
        if any(log.created_ns > os.stat(self.trace_path).st_mtime_ns for log in undo_logs):
            raise RefusedError(
                "NIKA-CHANGES-004",
                f"the changes of run {self.run_id} were undone, and a resume would not make them again. Start a new "
                "run, resume with `--from TASK`, or continue without them with `--accept-changes`.",
            )

    def require_resumable(
        self, workflow: Workflow, report: Report, project: Project, function_groups: Collection[str]
    ) -> None:
        """Check that `workflow` may continue this attempt. `function_groups` holds the keys of the `tools` option.

        Raises:
            RefusedError: The attempt is of another workflow, or an assistant has rewritten this one since.
            UsageError: The attempt used Python functions that are missing now.
        """
        manifest = self.state.manifest
        if manifest.workflow_name != workflow.name:
            message = f"run {self.run_id} is of workflow `{manifest.workflow_name}`, not `{workflow.name}`."
            raise RefusedError("NIKA-TRACE-006", message)
        require_approved_rewrite(report, project, self.run_id, manifest.workflow_sha256)
        if missing_groups := [name for name in manifest.function_groups or () if name not in function_groups]:
            raise UsageError(
                "NIKA-USAGE-001",
                f"run {self.run_id} was given Python functions as `mcp:{missing_groups[0]}/…`. Resume it from the "
                "program that started it, with the same `tools`.",
            )


@contextmanager
def lock_previous_attempt(store: TraceStore, trace: str, workflow_name: str) -> Iterator[PreviousAttempt]:
    """Load an attempt, and keep others from resuming it during the block.

    Args:
        store: The project's traces.
        trace: A trace's path, a run ID, or `last` for the latest run of `workflow_name`.
        workflow_name: The name of the workflow that is being resumed.

    Raises:
        UsageError: There is no such trace.
        RefusedError: The trace is damaged, is live, or has already been resumed.
    """
    trace_path = store.find_trace(trace, workflow_name)
    manifest = read_manifest(trace_path)
    run_id = manifest.run_id or get_run_id(trace_path)
    if not is_run_id(run_id):
        raise RefusedError("NIKA-TRACE-003", f"{trace_path} does not say which run it is. Restore its original name.")
    with store.lock_for_resume(trace_path, run_id) as resume_lock:
        failures = CallerFailureCollector()
        observer = failures.observe_entry if is_from_first_release(manifest) else None
        state = TraceReader(trace_path).read_state(keep_call_records=True, observer=observer)
        failures.add_records(state)
        yield PreviousAttempt(run_id, trace_path, state, resume_lock)
