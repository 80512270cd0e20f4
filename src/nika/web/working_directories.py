"""The directories that a server runs workflows in: its own, and those below it that hold a workflow.

Each has its own settings and its own `.nika/`, exactly as if `nika run` had been started there. Paths in the API are
relative to the server's directory.
"""

import asyncio
import os
from collections.abc import Iterable
from threading import RLock

from msgspec import Struct

from nika.application.service import WorkflowService
from nika.audit.report import Report
from nika.errors import UsageError
from nika.language.globs import get_literal_prefix
from nika.project.settings import SETTINGS_FILE

ROOT_NAME = "."


class WorkingDirectory(Struct, frozen=True):
    """A directory, by its `name` relative to the server's, and the service that runs workflows in it."""

    name: str
    service: WorkflowService

    def to_server_path(self, path: str) -> str:
        """Return `path`, which is absolute or relative to this directory, relative to the server's if it is inside."""
        path = os.path.normpath(path).removeprefix(os.path.join(self.service.project.root, ""))
        return os.path.normpath(os.path.join(self.name, path))


class WorkingDirectories:
    """The server's directory, `root`, and each other one that has runs or was asked to start one. Thread-safe."""

    def __init__(self, root_service: WorkflowService) -> None:
        self.root = WorkingDirectory(ROOT_NAME, root_service)
        self._directories = {ROOT_NAME: self.root}
        self._has_scanned = False
        self._lock = RLock()

    @property
    def background_run_count(self) -> int:
        """The number of background runs that are active or being prepared, in all directories."""
        return sum(directory.service.background_run_count for directory in self._directories.copy().values())

    def list_workflows(self) -> list[str]:
        """Return the path of each workflow file, and add the directories among theirs that have runs. Blocks."""
        project = self.root.service.project
        with self._lock:
            paths = project.list_workflows()
            for name in set(map(os.path.dirname, paths)) - {""}:
                if os.path.isdir(os.path.join(project.root, name, ".nika")):
                    self._add_directory(name)
            self._has_scanned = True
        return paths

    def list_directories(self) -> list[WorkingDirectory]:
        """Return the directories that may have runs. The first call blocks."""
        if not self._has_scanned:
            self.list_workflows()
        return list(self._directories.copy().values())

    def find_run_directory(self, run_id: str) -> WorkingDirectory:
        """Return the directory that has the trace of `run_id`, or else the root, which then reports it as missing."""

        def has_trace(directory: WorkingDirectory) -> bool:
            return os.path.isfile(directory.service.project.store.get_trace_path(run_id))

        return self.root if has_trace(self.root) else next(filter(has_trace, self.list_directories()), self.root)

    def get_run_service(self, run_id: str) -> WorkflowService:
        """Return the service of the directory that `find_run_directory` finds."""
        return self.find_run_directory(run_id).service

    def select_directory(self, name: str, workflow_path: str) -> WorkingDirectory:
        """Return the directory `name` for a run of the resolved `workflow_path`, or raise UsageError."""
        name, choices = os.path.normpath(name), list_choices(workflow_path)
        if name not in choices:
            listing = " or ".join(f"`{choice}`" for choice in choices)
            raise UsageError("NIKA-WEB-003", f"`cwd` must be {listing} for `{workflow_path}`, and is `{name}`.")
        return self._add_directory(name)

    def suggest_directory(self, workflow_path: str, report: Report) -> str | None:
        """Return the one of `list_choices` that the workflow is clearly meant to run in, or None if that is unclear."""
        root, choices = self.root.service.project.root, list_choices(workflow_path)
        permits = report.permits
        has_own_settings = os.path.lexists(os.path.join(root, choices[-1], SETTINGS_FILE))
        if len(choices) == 1 or not (permits.read or permits.write or permits.exec or has_own_settings):
            return ROOT_NAME
        read_paths = list(_iter_relative_prefixes(report.derived_permits.read))
        matches = [
            name for name in choices if any(os.path.exists(os.path.join(root, name, path)) for path in read_paths)
        ]
        if len(matches) != 1:
            return None
        other_name = choices[0] if matches[0] == choices[1] else choices[1]
        has_settings = {name: os.path.lexists(os.path.join(root, name, SETTINGS_FILE)) for name in choices}
        return None if has_settings[other_name] and not has_settings[matches[0]] else matches[0]

    async def aclose(self) -> None:
        """Close the service of each directory but the root, which its creator closes."""
        others = [directory for directory in self._directories.copy().values() if directory is not self.root]
        await asyncio.gather(*(directory.service.aclose() for directory in others))

    def _add_directory(self, name: str) -> WorkingDirectory:
        if name not in self._directories:
            self._directories.setdefault(name, WorkingDirectory(name, self.root.service.for_subdirectory(name)))
        return self._directories[name]


def list_choices(workflow_path: str) -> list[str]:
    """Return the names of the directories that the workflow at `workflow_path` can run in: the root, and its own."""
    return list(dict.fromkeys((ROOT_NAME, os.path.dirname(workflow_path) or ROOT_NAME)))


def _iter_relative_prefixes(patterns: Iterable[str]) -> Iterable[str]:
    """Yield the literal start of each pattern, if its meaning depends on the working directory."""
    prefixes = (os.path.normpath(get_literal_prefix(pattern)) for pattern in patterns)
    return (prefix for prefix in prefixes if prefix != ROOT_NAME and not prefix.startswith(("/", "~")))
