"""Enforces file permits at run time. A path is checked by its resolved target, at the moment of use."""

import os
from contextlib import suppress

from nika.errors import NikaError
from nika.language.globs import escape_glob, is_within, normalize_path
from nika.language.permits import Access, Permits, is_reserved_path
from nika.language.protected_paths import get_protection
from nika.language.state_directory import is_state_path

SETTINGS_FILES = ("nika.yaml", ".mcp.json", ".nika/mcp_servers.json")
_TRAVERSAL_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class FileAccessGuard:
    """Checks paths against `permits`. `root` is the working directory, and `config` the one that holds nika.yaml."""

    __slots__ = ("_state_prefixes", "permits", "project_directories", "root")

    def __init__(self, permits: Permits, root: str, config: str) -> None:
        self.permits = permits
        self.root = root
        self.project_directories = (root,) if config == root else (root, config)
        self._state_prefixes: tuple[str, ...] = ()

    def require_readable(self, path: str) -> str:
        """Return the real absolute path of `path`. Raises NIKA-SEC-004 if it may not be read."""
        return self._require_access("read", path)

    def require_writable(self, path: str) -> str:
        """Return the real absolute path of `path`. Raises NIKA-SEC-004 if it may not be written."""
        return self._require_access("write", path)

    def resolve_path(self, path: str) -> str:
        """Return the real absolute path of `path`, whether or not it is permitted."""
        try:
            return os.path.realpath(os.path.join(self.root, path))
        except ValueError, RecursionError:
            raise NikaError("NIKA-SEC-004", f"{path[:200]!r} cannot be a path") from None

    def get_storage_path(self, real_path: str) -> str:
        """Return the path that holds the content of `real_path`. `nika test` redirects it to an overlay."""
        return real_path

    def list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        """Return the entries of a directory, given its real path. Raises OSError."""
        with os.scandir(directory) as listing:
            return list(listing)

    def allows_path(self, access: Access, real_path: str) -> bool:
        """Whether `access` to the real absolute path `real_path` is permitted."""
        return self.permits.allows_path(access, real_path, self.root) and not self.is_reserved(access, real_path)

    def allows_link(self, access: Access, path: str) -> bool:
        """Whether the symbolic link `path` may be followed: one with a protected name needs a literal permit."""
        is_protected = get_protection(access, normalize_path(path, self.root)) is not None
        return not is_protected or self.permits.allows_path(access, path, self.root)

    def is_reserved(self, access: Access, real_path: str) -> bool:
        """Whether `real_path` is one of the engine's own files, or the target of one that is a symbolic link."""
        if (state := self.permits.state_directory) and is_within(real_path, normalize_path(state, self.root)):
            return False
        directories = self.project_directories
        if not self._state_prefixes:
            self._state_prefixes = tuple(os.path.realpath(f"{directory}/.nika") + "/" for directory in directories)
        if f"{real_path}/".startswith(self._state_prefixes):
            return True
        if any(is_reserved_path(access, real_path, directory) for directory in directories):
            return True
        settings = (f"{directory}/{name}" for directory in directories for name in SETTINGS_FILES)
        return access == "write" and any(
            os.path.islink(path) and os.path.realpath(path) == real_path for path in settings
        )

    def format_path(self, real_path: str) -> str:
        """Return `real_path` as a permit spells it: `./…` inside the working directory, and absolute outside it."""
        if not is_within(real_path, self.root):
            return real_path
        return f"./{os.path.relpath(real_path, self.root)}".removesuffix("/.")

    def build_denial_error(self, access: Access, path: str, real_path: str, grant: str = "") -> NikaError:
        """Build the error for `path`, which resolves to `real_path`. It advises the permit `real_path` + `grant`."""
        if self.is_reserved(access, real_path):
            reason = "no permit opens the engine's own files"
            if is_state_path(real_path):
                reason = "a state directory is open only to the tools of its own workflow, under a permit that names it"
            return NikaError("NIKA-SEC-004", f"cannot {access} `{path}`: {reason}")
        display_path = self.format_path(real_path)
        link = (
            "" if real_path == normalize_path(path, self.root) else f" leads through a link to `{display_path}`, which"
        )
        permit = f"{escape_glob(display_path)}{grant}"
        if not grant and (protection := get_protection(access, real_path)):
            return NikaError(
                "NIKA-SEC-004",
                f"`{path}`{link} is {protection.value}, which no wildcard grants. "
                f'To allow it, add "{permit}" to `permits.fs.{access}`',
            )
        return NikaError(
            "NIKA-SEC-004", f'`{path}`{link} is outside `permits.fs.{access}`. To allow it, add "{permit}" there'
        )

    def _require_access(self, access: Access, path: str) -> str:
        real_path = self.resolve_path(path)
        if not self.allows_path(access, real_path):
            raise self.build_denial_error(access, path, real_path)
        lexical_path = normalize_path(path, self.root)
        if lexical_path != real_path and not self.allows_link(access, path):
            raise self.build_denial_error(access, path, lexical_path)
        return real_path


def open_verified_path(real_path: str, flags: int, *, create_directories: bool = False) -> int:
    """Open a real path that the guard returned, and return its descriptor.

    A symbolic link that has since appeared in the path raises OSError, and is not followed. With `create_directories`,
    missing segments are created as directories.
    """
    *parent_names, last_name = real_path.split("/")
    directory_fd = os.open("/", _TRAVERSAL_FLAGS)
    try:
        for name in parent_names[1:]:
            parent_fd = directory_fd
            directory_fd = _open_entry(parent_fd, name, _TRAVERSAL_FLAGS, create_directory=create_directories)
            os.close(parent_fd)
        return _open_entry(directory_fd, last_name or ".", flags | os.O_NOFOLLOW, create_directory=create_directories)
    finally:
        os.close(directory_fd)


def _open_entry(directory_fd: int, name: str, flags: int, *, create_directory: bool) -> int:
    try:
        return os.open(name, flags, dir_fd=directory_fd)
    except FileNotFoundError:
        if not create_directory:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=directory_fd)
    syncable_fd = os.open(".", os.O_RDONLY, dir_fd=directory_fd)  # an O_PATH descriptor cannot be synced
    try:
        os.fsync(syncable_fd)
    finally:
        os.close(syncable_fd)
    return os.open(name, flags, dir_fd=directory_fd)
