"""The files that one process may access. Every path here is real and absolute."""

import os
from contextlib import suppress

from msgspec import structs

from nika.errors import NikaError
from nika.language.globs import escape_glob, get_literal_prefix, is_within, normalize_path
from nika.language.permits import Access
from nika.language.protected_paths import get_protection
from nika.security.file_guard import SETTINGS_FILES
from nika.security.sandbox.installations import (
    HOME_INSTALLATION_PATHS,
    SYSTEM_PATHS,
    WRITABLE_DEVICES,
    find_installations,
    find_private_system_paths,
)
from nika.security.sandbox.interface import LaunchSpec, SandboxPolicy


class FilesystemPolicy:
    """Answers whether a path is granted, and lists the paths from which a backend builds its rules.

    The constructor creates the directories of the write permits. It raises NIKA-SEC-004 for a permit that leads
    through a symbolic link to a path outside the permits.
    """

    def __init__(self, process: LaunchSpec, policy: SandboxPolicy) -> None:
        self.guard = policy.file_guard
        self.root = self.guard.root
        self.permits = structs.replace(self.guard.permits, read=self.guard.permits.process_read)
        self.temporary_directory = policy.temporary_directory
        self.home = os.path.realpath(os.path.expanduser("~"))
        search_path = os.environ.get("PATH", "")
        self.installations = find_installations(process.executable, search_path, self.root, process.cwd, self.home)
        directories = self.guard.project_directories
        settings = [f"{directory}/{name}" for directory in directories for name in (".nika", *SETTINGS_FILES)]
        self.reserved_paths: dict[Access, set[str]] = {
            "read": {os.path.realpath(f"{directory}/.nika") for directory in directories},
            "write": {*settings, *map(os.path.realpath, settings)},
        }
        self.trees: dict[Access, list[str]] = {"read": [], "write": []}  # granted as `directory/**`
        self.files: dict[Access, list[str]] = {"read": [], "write": []}  # granted literally, and existing
        self.other_patterns: dict[Access, list[str]] = {"read": [], "write": []}  # globs, and missing files
        self._read_glob_prefixes: list[str] = []
        for pattern in self.permits.read:
            self._add_pattern("read", pattern)
        for pattern in self.permits.write:
            self._add_pattern("write", pattern)

    def allows_path(self, access: Access, path: str, *, is_directory: bool = False) -> bool:
        """Whether the permits or the temporary directory grant `access` to `path`. Installations are separate."""
        if self.is_temporary(path):
            return True
        is_granted = self.permits.allows_path(access, path, self.root, is_directory=is_directory)
        return is_granted and not self.guard.is_reserved(access, path)

    def allows_tree(self, access: Access, path: str) -> bool:
        """Whether the directory `path` is allowed with all its possible descendants, apart from protected ones."""
        if any(is_within(reserved_path, path) for reserved_path in self.reserved_paths[access]):
            return False
        is_in_tree = self.is_temporary(path) or self.is_in_tree(access, path)
        return is_in_tree and self.allows_path(access, path, is_directory=True)

    def allows_descendant(self, access: Access, directory: str) -> bool:
        """Whether a permit grants `access` to some path beneath `directory`."""
        if self.guard.is_reserved(access, directory) or get_protection(access, directory, is_directory=True):
            return False
        return self.permits.overlaps_pattern(access, f"{escape_glob(directory.rstrip('/'))}/*/**", self.root)

    def allows_filtered_listing(self, directory: str) -> bool:
        """Whether the process may list the granted entries of `directory`, which leads to a read permit."""
        is_in_scope = any(is_within(directory, prefix) for prefix in (self.root, *self._read_glob_prefixes))
        return is_in_scope and self.allows_descendant("read", directory)

    def is_withheld(self, access: Access, path: str, *, is_directory: bool = False) -> bool:
        """Whether `path` is protected, and no literal permit grants `access` to it."""
        is_protected = get_protection(access, path, is_directory=is_directory) is not None
        return is_protected and not self.allows_path(access, path, is_directory=is_directory)

    def is_temporary(self, path: str) -> bool:
        """Whether `path` is in the private temporary directory."""
        return is_within(path, self.temporary_directory)

    def is_installed(self, path: str) -> bool:
        """Whether `path` belongs to the system or to an installation."""
        return path not in find_private_system_paths() and any(
            is_within(path, prefix) and not (is_within(self.root, prefix) and is_within(path, self.root))
            for prefix in (*SYSTEM_PATHS, *WRITABLE_DEVICES, *self.installations)
        )

    def link_home_entries(self) -> None:
        """Link the readable dot files of the user's home directory into the private one, where programs expect them."""
        candidates = [f"{self.home}/{name}" for name in HOME_INSTALLATION_PATHS]
        paths = [path for path in candidates if any(is_within(installed, path) for installed in self.installations)]
        paths += [path for path in (*self.trees["read"], *self.files["read"]) if path.startswith(f"{self.home}/.")]
        linked: list[str] = []
        for path in sorted(filter(os.path.exists, paths)):
            if not any(is_within(path, directory) for directory in linked):
                linked.append(path)
                link = self.temporary_directory + path.removeprefix(self.home)
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(path, link)

    def is_in_tree(self, access: Access, path: str) -> bool:
        """Whether `path` is in a directory that is granted as `directory/**`."""
        return any(is_within(path, tree) for tree in self.trees[access])

    def _add_pattern(self, access: Access, pattern: str) -> None:
        prefix = normalize_path(get_literal_prefix(pattern), self.root)
        suffix = normalize_path(pattern, escape_glob(self.root)).removeprefix(escape_glob(prefix)).strip("/")
        if (real_prefix := os.path.realpath(prefix)) != prefix:
            self._require_link_target(access, pattern, prefix, real_prefix)
            return  # another permit covers the target
        if self.guard.is_reserved(access, prefix) or any(
            is_within(prefix, path) for path in self.reserved_paths[access]
        ):
            return
        if suffix and get_protection(access, prefix, is_directory=not os.path.isfile(prefix)):
            return  # `.git/hooks/**` and `.env/**` are wildcards too
        if access == "write":
            with suppress(OSError):  # the process gets the same error, if it needs the directory
                os.makedirs(prefix if suffix else os.path.dirname(prefix), exist_ok=True)
        if self.is_in_tree(access, prefix):
            return
        if suffix == "**":
            self.trees[access].append(prefix)
        elif not suffix and os.path.isfile(prefix):
            self.files[access].append(prefix)
        else:
            self.other_patterns[access].append(pattern)
            if suffix and access == "read":
                self._read_glob_prefixes.append(prefix)

    def _require_link_target(self, access: Access, pattern: str, prefix: str, target: str) -> None:
        if self.allows_path(access, target, is_directory=os.path.isdir(target)):
            return
        if access == "read" and self.is_installed(target):
            return
        raise NikaError(
            "NIKA-SEC-004",
            f"`{pattern}` in `permits.fs.{access}` leads through a symbolic link to `{target}`, which is "
            "outside the permits. Grant that path itself, or remove the link.",
            details={"fs.path_mismatch": {"judged": prefix, "resolved": target}},
        )
