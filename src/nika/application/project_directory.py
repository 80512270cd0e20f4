"""A project's directory: its settings, its workflow files and its traces."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from nika.errors import UsageError
from nika.language.permits import is_reserved_path
from nika.project.settings import Project, load_project

if TYPE_CHECKING:
    from nika.application.options import StrPath
    from nika.trace.events import RunStarted
    from nika.trace.store import TraceStore

DEFAULT_PORT = 8642  # of `nika serve`
WORKFLOW_SUFFIXES = (".nika", ".nika.yaml", ".nika.yml")
_IGNORED_DIRECTORIES = frozenset((".git", ".hg", ".nika", "node_modules", "__pycache__", "site-packages"))
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class ProjectDirectory:
    """The location of a project. Settings are read again for each operation, so a server follows edits to them.

    Args:
        root: The project root. Defaults to the working directory.
        config: The directory that the user named for settings and MCP servers, absolute or relative to `root`. Naming
            one counts as trusting it, so pass None when the user named none.

    Attributes:
        page_url: The address of the web page, if this process serves it.

    Raises:
        UsageError: `root` is not a directory.
    """

    def __init__(self, root: StrPath | None = None, config: StrPath | None = None) -> None:
        self.root = os.path.realpath(root or ".")
        self.config = os.path.realpath(os.path.join(self.root, config)) if config else None
        self.page_url: str | None = None
        if not os.path.isdir(self.root):
            raise UsageError("NIKA-USAGE-002", f"there is no directory `{self.root}`. Name one that exists.")

    @cached_property
    def store(self) -> TraceStore:
        """The project's `.nika/` directory."""
        from nika.trace.store import TraceStore

        return TraceStore(self.root)

    def load_settings(self, manifest: RunStarted | None = None) -> Project:
        """Read the project's current settings.

        Args:
            manifest: The manifest of a run, to read the settings directory that it used, unless the user named one.
                That directory does not count as trusted, because a checkout can contain traces.
        """
        if self.config or manifest is None:
            return load_project(self.root, self.config)
        return load_project(self.root, manifest.config_directory, config_is_trusted=False)

    def list_workflows(self) -> list[str]:
        """Return the sorted relative paths of the workflow files. Blocks."""
        paths = []
        for directory, subdirectories, files in os.walk(self.root):
            if directory != self.root and any(name in files or name in subdirectories for name in _ENVIRONMENT_MARKERS):
                subdirectories.clear()
                continue
            subdirectories[:] = [name for name in subdirectories if name not in _IGNORED_DIRECTORIES]
            paths += [os.path.join(directory, name) for name in files if name.endswith(WORKFLOW_SUFFIXES)]
        relative_paths = (os.path.relpath(path, self.root) for path in paths if os.path.isfile(path))
        return sorted(path for path in relative_paths if (self._resolve(path) or "").endswith(WORKFLOW_SUFFIXES))

    def resolve_path(self, path: str) -> str:
        """Return `path` relative to the root, with symbolic links resolved. The file need not exist.

        Raises:
            UsageError: `path` is outside the project, inside `.nika/`, or not a regular file.
        """
        relative_path = self._resolve(path)
        if relative_path is None:
            raise UsageError(
                "NIKA-WORKSPACE-001", f"{path!r} is outside the project directory, or is one of the engine's own files."
            )
        real_path = os.path.join(self.root, relative_path)
        if os.path.exists(real_path) and not os.path.isfile(real_path):  # opening a FIFO would block forever
            raise UsageError("NIKA-USAGE-002", f"cannot read `{path}`: it is not a regular file.")
        return "./-" if relative_path == "-" else relative_path  # a bare dash means standard input

    def resolve_workflow_path(self, path: str) -> str:
        """Like `resolve_path`, but also require a workflow suffix, because findings quote the file's content."""
        relative_path = self.resolve_path(path)
        if not relative_path.endswith(WORKFLOW_SUFFIXES):
            raise UsageError(
                "NIKA-WORKSPACE-001", f"`{path}` is not a workflow: its name must end in {WORKFLOW_SUFFIXES[0]}."
            )
        return relative_path

    def get_trace_path(self, run_id: str) -> str:
        """Return the trace path for a complete run ID. Unlike `Store.find`, this accepts no path and no `last`.

        Raises:
            UsageError: The project has no such run.
        """
        trace = self.store.get_trace_path(run_id)
        if "/" in run_id or not run_id.isprintable() or not os.path.isfile(trace):
            raise UsageError("NIKA-WORKSPACE-002", f"there is no run {run_id!r} in this project.")
        return trace

    def _resolve(self, path: str) -> str | None:
        if not path.isprintable():  # this includes names that are not UTF-8, which JSON cannot carry
            return None
        real_path = os.path.realpath(os.path.join(self.root, path))
        if not real_path.startswith(os.path.join(self.root, "")) or is_reserved_path("read", real_path, self.root):
            return None
        return os.path.relpath(real_path, self.root)
