"""The project's files as a test sees them: a write goes to a temporary directory, and overrides the real file."""

import os
import shutil
from contextlib import suppress

from msgspec import Struct, field

from nika.language.permits import Permits
from nika.language.state_directory import is_state_path
from nika.project.settings import Project
from nika.security.file_guard import FileAccessGuard


class Overlay(Struct, frozen=True):
    """A writable layer over the file system.

    Attributes:
        directory: Mirrors the whole file system, so `DIRECTORY/a/b` overrides `/a/b`.
        hidden_paths: Real paths that no listing includes. A stored result that listed its own file could never match.
        copied_paths: Real paths that were copied to `directory`. Once a copy is removed, its original stays hidden.
        hides_state: Whether the workflow's state directory starts empty.
    """

    directory: str
    hidden_paths: frozenset[str]
    copied_paths: set[str] = field(default_factory=set)
    hides_state: bool = False

    def get_override_path(self, real_path: str) -> str:
        return self.directory + real_path

    def hides_original(self, real_path: str) -> bool:
        """Return whether `real_path` exists only if its override does."""
        return real_path in self.copied_paths or (self.hides_state and is_state_path(real_path))


class OverlayFileGuard(FileAccessGuard):
    """Checks paths as a real run does, and redirects them to `overlay`."""

    __slots__ = ("_overlay",)

    def __init__(self, permits: Permits, project: Project, overlay: Overlay) -> None:
        super().__init__(permits, project.root, project.config)
        self._overlay = overlay

    def resolve_path(self, path: str) -> str:
        return super().resolve_path(path.removeprefix(self._overlay.directory))

    def get_storage_path(self, real_path: str) -> str:
        override_path = self._overlay.get_override_path(real_path)
        is_overridden = self._overlay.hides_original(real_path) or os.path.exists(override_path)
        return override_path if is_overridden else real_path

    def require_readable(self, path: str) -> str:
        return self.get_storage_path(super().require_readable(path))

    def require_writable(self, path: str) -> str:
        """Return the override path. An existing file is copied there first, so that an edit or `overwrite` finds it."""
        real_path = super().require_writable(path)
        override_path = self._overlay.get_override_path(real_path)
        if os.path.exists(real_path) and self.get_storage_path(real_path) == real_path:
            self._overlay.copied_paths.add(real_path)
            os.makedirs(os.path.dirname(override_path), exist_ok=True)
            if os.path.isfile(real_path):
                with suppress(PermissionError):
                    shutil.copy(real_path, override_path)
            else:
                os.mkdir(override_path)
        return override_path

    def list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        entries: dict[str, os.DirEntry[str]] = {}
        for layer in (directory, self._overlay.get_override_path(directory)):
            with suppress(FileNotFoundError, NotADirectoryError):
                for entry in super().list_entries(layer):
                    if layer != directory or not self._is_hidden(entry.path):
                        entries[entry.name] = entry
        return list(entries.values())

    def _is_hidden(self, real_path: str) -> bool:
        return real_path in self._overlay.hidden_paths or self._overlay.hides_original(real_path)
