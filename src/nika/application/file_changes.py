"""What a stored run changed in the project's files, and undoing that. Every method blocks."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from nika.application.project_directory import ProjectDirectory
from nika.changes.history import list_changes
from nika.changes.log import ChangeLog
from nika.changes.patch import DiffFormatter
from nika.changes.records import Change, get_path, list_ancestors
from nika.changes.results import UndoResult, UndoStatus
from nika.changes.store import UNDO_SUFFIX, ChangeStore
from nika.changes.undo import get_undo_statuses, undo_changes
from nika.errors import NikaError, RefusedError, UsageError
from nika.language.globs import is_within, normalize_path
from nika.security.secrets import Secrets
from nika.trace.reader import read_manifest
from nika.trace.store import get_run_id, is_live


class RunChanges:
    """The file changes of the run that has the trace at the path `trace`, over all its attempts."""

    def __init__(self, project: ProjectDirectory, trace: str) -> None:
        self._project = project
        self._manifest = manifest = read_manifest(trace)
        self._store = ChangeStore(project.root)
        self._run_id = manifest.first_run_id or manifest.run_id or get_run_id(trace)
        self._config = manifest.config_directory or project.root

    def create_formatter(self) -> DiffFormatter:
        """Return the formatter of the run's diff. That of a live run is of the changes so far."""
        return DiffFormatter(self._current_changes, self._store)

    def list_undo_statuses(self) -> list[tuple[Change, UndoStatus]]:
        """Return each change of the diff, and each directory in conflict, with what an undo would do with it now."""
        statuses = get_undo_statuses(self._current_changes, self._create_undo_log())
        return [
            (change, statuses[change.name])
            for change in self._current_changes
            if change.has_file or change.is_repository or statuses[change.name] is UndoStatus.CONFLICT
        ]

    def find_live_attempt(self) -> str | None:
        """Return the ID of the run's latest attempt, if that is running."""
        traces, run_id = self._project.store, self._run_id
        while successor := traces.find_successor(run_id):
            run_id = successor
        return run_id if is_live(traces.get_trace_path(run_id)) else None

    def undo_changes(self, paths: Sequence[str] = (), *, force: bool = False) -> UndoResult:
        """Restore the changed files, or those at or under `paths`. With `force`, also replace later edits.

        Raises:
            RefusedError: The run is live.
            UsageError: The run changed nothing at one of `paths`.
            NikaError: NIKA-CHANGES-001 or NIKA-CHANGES-002, as `changes.undo.undo_changes` raises them.
        """
        self._require_not_live()
        changes = self._list_changes(persist=True)
        if paths:
            changes = self._select_changes(changes, paths)
        if not changes:
            return UndoResult(restored=[], backup_directory=None, repositories=[])
        undo_log = self._create_undo_log()
        undo_log.exclude_secret_content(change.after for change in changes)
        return undo_changes(changes, undo_log, force=force)

    @cached_property
    def _current_changes(self) -> list[Change]:
        return self._list_changes(persist=False)

    def _create_undo_log(self) -> ChangeLog:
        return ChangeLog(self._store, self._run_id + UNDO_SUFFIX, self._config, Secrets)

    def _list_changes(self, *, persist: bool) -> list[Change]:
        return list_changes(ChangeLog(self._store, self._run_id, self._config, self._load_secrets), persist=persist)

    def _load_secrets(self) -> Secrets | None:
        """Return the run's secrets, if its workflow is unchanged and they are set here."""
        from nika.application.preparation import resolve_secrets
        from nika.audit.check import check_file

        with suppress(NikaError):
            settings = self._project.load_settings(self._manifest)
            workflow = check_file(self._manifest.workflow_path, settings, hints=False).workflow
            if workflow and workflow.sha256 == self._manifest.workflow_sha256:
                return resolve_secrets(workflow, settings)
        return None

    def _require_not_live(self) -> None:
        if run_id := self.find_live_attempt():
            raise RefusedError("NIKA-TRACE-004", f"run {run_id} is still running. Wait, or: nika control {run_id} stop")

    def _select_changes(self, changes: list[Change], paths: Sequence[str]) -> list[Change]:
        root, names = self._project.root, set[bytes]()
        for path in paths:
            directory, name = os.path.split(normalize_path(path, root))
            real_path = os.path.join(os.path.realpath(directory), name)
            matches = {change.name for change in changes if is_within(get_path(change.name, root), real_path)}
            if not matches:
                raise UsageError("NIKA-USAGE-001", f"the run changed nothing at `{path}`. See `nika diff --stat`.")
            names |= matches
        names |= {ancestor for name in names for ancestor in list_ancestors(name)}
        return [change for change in changes if change.name in names]
