"""Keeps each case's file writes away from the project and from the other cases.

A workflow that cannot write needs nothing. Tools write through an overlay, which costs nothing until they do. A process
cannot be redirected, so its case gets a copy of every file that the permits let it read or write. No permit confines a
local MCP server, or a process under `sandbox: off`, so their cases get a copy of the whole project.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from nika.errors import UsageError
from nika.executors.case import CaseFiles
from nika.executors.overlay import Overlay
from nika.language.globs import get_literal_prefix, is_within, normalize_path
from nika.language.permits import Permits
from nika.language.state_directory import is_state_path
from nika.project.settings import Project
from nika.security.file_guard import FileAccessGuard


class _Isolation(Enum):
    NONE = auto()
    OVERLAY = auto()
    COPY = auto()


class Workspaces:
    """Creates the files of the cases of one evaluation.

    Args:
        permits: Of the workflow, and of its scorer, which sees the files that the workflow left.
        starts_processes: Whether either can start a process.
        uses_change_log: Whether either can show or undo its changes.

    Raises:
        UsageError: A process could write outside its copy.
    """

    def __init__(
        self, project: Project, permits: Sequence[Permits], *, starts_processes: bool, uses_change_log: bool
    ) -> None:
        self._project = project
        self._is_unconfined = (starts_processes and not project.sandbox) or _starts_local_server(project, permits)
        self._isolation = (
            _Isolation.COPY if self._is_unconfined else _select_isolation(permits, starts_processes, uses_change_log)
        )
        self._copied_paths: list[str] = []
        if self._isolation is _Isolation.COPY:
            _require_relative_writes(permits, project.root)
            self._copied_paths = sorted({path for entry in permits for path in self._iter_permitted_paths(entry)})

    @property
    def is_needed(self) -> bool:
        """Whether a case needs a directory."""
        return self._isolation is not _Isolation.NONE

    def open_files(self, directory: str) -> CaseFiles:
        """Return the files of the case that owns `directory`, with what an earlier attempt left there. It blocks."""
        if self._isolation is _Isolation.OVERLAY:
            os.makedirs(directory, exist_ok=True)
            return CaseFiles(overlay=Overlay(directory, frozenset(), hides_state=True))
        if not os.path.isdir(directory):
            self._copy_project(directory)
        return CaseFiles(copy_directory=directory)

    def _copy_project(self, directory: str) -> None:
        """As in an overlay, `directory` mirrors the whole file system, so that `../data` stays a sibling."""
        partial_directory = directory + ".part"
        shutil.rmtree(partial_directory, ignore_errors=True)
        os.makedirs(partial_directory + self._project.root)
        for path in self._copied_paths:
            target = partial_directory + path
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if os.path.islink(path):
                destination = os.readlink(path)
                is_internal = os.path.isabs(destination) and is_within(destination, self._project.root)
                os.symlink(directory + destination if is_internal else destination, target)
            elif os.path.isdir(path):
                os.makedirs(target, exist_ok=True)
            elif os.path.isfile(path) and os.access(path, os.R_OK):
                shutil.copy2(path, target)
        os.rename(partial_directory, directory)

    def _iter_permitted_paths(self, permits: Permits) -> Iterator[str]:
        """Yield the paths that a relative permit grants. An absolute one still reads the original."""
        project = self._project
        programs = () if isinstance(permits.exec, bool) else tuple(name for name in permits.exec if "/" in name)
        patterns = (*permits.process_read, *permits.write, *programs, *(("./**",) if self._is_unconfined else ()))
        patterns = tuple(pattern for pattern in patterns if not os.path.isabs(pattern))
        guard = FileAccessGuard(Permits(read=patterns), project.root, project.config)
        for prefix in {normalize_path(get_literal_prefix(pattern), project.root) for pattern in patterns}:
            for path in (prefix, os.path.dirname(prefix)):
                if os.path.isdir(path) and is_within(path, project.root) and not guard.is_reserved("read", path):
                    yield path
            yield from (path for path in _walk_paths(prefix) if guard.allows_path("read", path))


def _walk_paths(top: str) -> Iterator[str]:
    yield top
    for directory, subdirectories, files in os.walk(top):
        subdirectories[:] = [name for name in subdirectories if name != ".nika"]
        yield from (os.path.join(directory, name) for name in (*subdirectories, *files))


def _starts_local_server(project: Project, permits: Sequence[Permits]) -> bool:
    servers = (server for entry in permits for server in project.find_permitted_servers(entry.tools).values())
    return any(isinstance(server.entry, dict) and server.entry.get("command") for server in servers)


def _select_isolation(permits: Sequence[Permits], starts_processes: bool, uses_change_log: bool) -> _Isolation:
    if not any(entry.write or any(map(is_state_path, entry.read)) for entry in permits):
        return _Isolation.OVERLAY if uses_change_log else _Isolation.NONE
    # An overlay holds its removals in memory, where an interruption would lose them.
    can_remove = uses_change_log or any(entry.allows_tool("nika:remove_file") for entry in permits)
    return _Isolation.COPY if starts_processes or can_remove else _Isolation.OVERLAY


def _require_relative_writes(permits: Sequence[Permits], root: str) -> None:
    for pattern in (pattern for entry in permits for pattern in entry.write):
        if os.path.isabs(pattern) or not is_within(normalize_path(pattern, root), root):
            raise UsageError(
                "NIKA-EVAL-003",
                f"`fs.write` has `{pattern}`, where the cases would overwrite each other's files. Each case works in "
                "its own copy of the project, so give a relative path inside the project, such as `./out/**`.",
            )
