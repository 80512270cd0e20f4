"""nika:remove_file. It never follows a symbolic link in the last segment, and never opens the file."""

import os
from typing import Any

from nika.errors import NikaError
from nika.security.file_guard import FileAccessGuard
from nika.storage.atomic import require_regular_file
from nika.tools.context import ToolContext
from nika.tools.files.content import lock_parent_directory
from nika.tools.offloading import run_shielded

_ERROR_CODE = "NIKA-BUILTIN-REMOVE_FILE-002"


async def remove_file(args: dict[str, Any], context: ToolContext) -> str:
    """Remove the regular file `path`, and return `path`. Raises NIKA-SEC-004 or NIKA-BUILTIN-REMOVE_FILE-002."""
    path: str = args["path"]
    real_path = _require_removable(path, context.file_guard)
    try:
        async with lock_parent_directory(real_path, is_edit=True) as directory_fd:
            await run_shielded(_unlink_regular_file, directory_fd, os.path.basename(real_path))
    except OSError as error:
        raise NikaError(_ERROR_CODE, f"cannot remove `{path}`: {error.strerror}") from None
    return path


def _require_removable(path: str, file_guard: FileAccessGuard) -> str:
    """Return the real path of the directory entry `path`, which must be permitted and must not be a link."""
    directory, name = os.path.split(path)
    entry_path = os.path.join(file_guard.resolve_path(directory), name)
    if not file_guard.allows_path("write", entry_path):
        raise file_guard.build_denial_error("write", path, entry_path)
    if file_guard.resolve_path(path) == entry_path:
        real_path = file_guard.require_writable(path)
        if file_guard.resolve_path(real_path) == entry_path:  # it has not become a link in the meantime
            return real_path
    raise NikaError(_ERROR_CODE, f"cannot remove `{path}`: it is a symbolic link, not a regular file")


def _unlink_regular_file(directory_fd: int, name: str) -> None:
    require_regular_file(os.stat(name, dir_fd=directory_fd, follow_symlinks=False))
    os.unlink(name, dir_fd=directory_fd)
    os.fsync(directory_fd)
