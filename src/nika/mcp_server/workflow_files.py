"""Access to the project's workflow files, which are the only files that an assistant may read or write."""

import os
from contextlib import suppress
from hashlib import sha256

from nika.application.project_directory import ProjectDirectory
from nika.errors import NikaError, UsageError
from nika.language.yaml_parser import MAX_DOCUMENT_BYTES
from nika.project.settings import SETTINGS_FILE
from nika.security.file_guard import open_verified_path
from nika.storage.atomic import write_atomically, write_in_directory
from nika.tools.files.content import open_regular_file


class WorkflowFiles:
    """Every method blocks. A `path` parameter must be a result of `resolve_path`."""

    def __init__(self, project: ProjectDirectory) -> None:
        self.root = project.root
        self._project = project

    def resolve_path(self, name: str) -> str:
        """Return the real path of the workflow `name`, relative to the project root. It need not exist.

        Raises:
            UsageError: `name` is not a workflow of the project, is hidden, or is a hard link.
        """
        path = self._project.resolve_workflow_path(name)
        # Creating a directory named like the settings file would shadow the settings.
        if any(segment.startswith(".") or segment.lower() == SETTINGS_FILE for segment in path.split("/")):
            raise UsageError("NIKA-ASSISTANT-002", f"`{name}` is hidden, or is one of the engine's own files.")
        absolute_path = os.path.join(self.root, path)
        with suppress(OSError):
            if os.path.isfile(absolute_path) and os.stat(absolute_path).st_nlink > 1:
                raise UsageError("NIKA-ASSISTANT-002", f"`{name}` is a hard link, so it may be any file. Use a copy.")
        return path

    def is_accessible(self, name: str) -> bool:
        """Return whether `resolve_path` accepts `name`."""
        try:
            self.resolve_path(name)
        except NikaError:
            return False
        return True

    def list_paths(self) -> list[str]:
        """Return the sorted paths of the accessible workflows."""
        return sorted({self.resolve_path(name) for name in self._project.list_workflows() if self.is_accessible(name)})

    def read_file(self, path: str) -> bytes:
        """Return the file's content, or raise UsageError if it is unreadable or too large."""
        try:
            with open_regular_file(os.path.join(self.root, path)) as file:
                data = file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            raise UsageError("NIKA-USAGE-002", f"cannot read `{path}`: {error.strerror}.") from None
        _check_size(path, data)
        return data

    def write_file(self, path: str, data: bytes) -> str | None:
        """Write `data` atomically. If that replaces other content, return the relative path of its backup."""
        _check_size(path, data)
        absolute_path = os.path.join(self.root, path)
        backup_path = None
        if os.path.lexists(absolute_path) and (previous_data := self.read_file(path)) != data:
            backup_path = self._write_backup(path, previous_data)
        directory, name = os.path.split(absolute_path)
        try:
            directory_fd = open_verified_path(directory, os.O_RDONLY | os.O_DIRECTORY, create_directories=True)
            try:
                write_in_directory(directory_fd, name, data)
            finally:
                os.close(directory_fd)
        except OSError as error:
            raise UsageError("NIKA-USAGE-002", f"cannot write `{path}`: {error.strerror}.") from None
        return backup_path

    def _write_backup(self, path: str, data: bytes) -> str:
        name = f"{sha256(data).hexdigest()[:16]}-{os.path.basename(path)[-50:]}"
        backup_path = f"{self._project.store.ensure_directory('assistant/replaced')}/{name}"
        write_atomically(backup_path, data)
        return os.path.relpath(backup_path, self.root)


def _check_size(path: str, data: bytes) -> None:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UsageError(
            "NIKA-USAGE-003", f"`{path}` exceeds the maximum size of a workflow, {MAX_DOCUMENT_BYTES >> 20} MiB."
        )
