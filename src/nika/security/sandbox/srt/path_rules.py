"""Translates a FilesystemPolicy into the fixed paths that srt allows and denies.

Invariants:
- Everything is denied but the system, the installations and the permits.
- A permit is refused if its fixed paths would grant more than it does.
- Every reserved or withheld path that exists is denied. `protected_files` handles those that the process creates.
"""

import glob
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nika.errors import NikaError
from nika.language.globs import escape_glob, get_literal_prefix, is_within, normalize_path, parse_literal
from nika.language.permits import Access
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.installations import SYSTEM_PATHS, find_private_system_paths
from nika.security.sandbox.protected_scan import scan_tree


class PathRules(NamedTuple):
    """Real paths, each with its descendants. Of a readable and a hidden path, the more specific one applies."""

    readable: list[str]
    hidden: list[str]
    writable: list[str]
    read_only: list[str]  # inside the writable ones


def build_path_rules(policy: FilesystemPolicy, runtime_paths: Iterable[str]) -> PathRules:
    """Return the rules for `policy`. `runtime_paths` are readable too.

    Raises:
        NikaError: NIKA-SEC-004, for a write permit that srt cannot enforce.
    """
    _require_enforceable_writes(policy)
    system_paths = _remove_nested_paths([*SYSTEM_PATHS, os.path.realpath("/etc/resolv.conf"), *policy.installations])
    private_directories = [
        directory
        for directory in _remove_nested_paths({policy.root, policy.home} - {"/"})
        if any(is_within(directory, path) for path in system_paths) and not policy.is_in_tree("read", directory)
    ]
    granted_paths = [*policy.trees["read"], *policy.files["read"], *_iter_glob_matches(policy)]
    readable = [*system_paths, *_remove_nested_paths([*policy.installations, *granted_paths, *runtime_paths])]
    hidden = [*private_directories, *find_private_system_paths(), *find_withheld_paths(policy, "read")]
    return PathRules(
        readable=list(dict.fromkeys(readable)),
        hidden=[path for path in hidden if os.path.isfile(path) or not os.path.islink(path)],
        writable=[*policy.trees["write"], *policy.files["write"], policy.temporary_directory],
        read_only=[path for path in find_withheld_paths(policy, "write") if not os.path.islink(path)],
    )


def find_withheld_paths(policy: FilesystemPolicy, access: Access) -> list[str]:
    """Return the existing paths in the granted trees to which `access` is not granted, parents first."""
    paths = {path for path in policy.reserved_paths[access] if policy.is_in_tree(access, path)}
    for tree in policy.trees[access]:
        scan = scan_tree(tree, policy.reserved_paths["read"], is_exhaustive=True)
        paths.update(scan.unreadable_directories)
        paths.update(path for path in scan.protected_paths if policy.is_withheld(access, path))
    return _remove_nested_paths(paths)


def _require_enforceable_writes(policy: FilesystemPolicy) -> None:
    narrowing_advice = "or leave it out of this task with `fence: {permits: {fs: {write: [...]}}}`"
    for pattern in policy.other_patterns["write"]:
        prefix = normalize_path(get_literal_prefix(pattern), policy.root)
        directory = prefix if parse_literal(pattern) is None else os.path.dirname(prefix)
        raise NikaError(
            "NIKA-SEC-004",
            f"the srt sandbox cannot enforce `{pattern}` in `permits.fs.write`: it grants only whole directories and "
            f"existing files. Grant `{_format_pattern(policy, directory)}/**` instead, {narrowing_advice}.",
        )
    unreadable_patterns = [
        *(
            f"{_format_pattern(policy, tree)}/**"
            for tree in policy.trees["write"]
            if not policy.is_in_tree("read", tree)
        ),
        *(_format_pattern(policy, path) for path in policy.files["write"] if not policy.allows_path("read", path)),
    ]
    for pattern in unreadable_patterns:
        raise NikaError(
            "NIKA-SEC-004",
            f"the srt sandbox cannot enforce `{pattern}` in `permits.fs.write`: a process can read what it can write. "
            f"Add it to `permits.fs.read` too, {narrowing_advice}.",
        )


def _format_pattern(policy: FilesystemPolicy, path: str) -> str:
    return escape_glob(policy.guard.format_path(path))


def _iter_glob_matches(policy: FilesystemPolicy) -> Iterator[str]:
    """Yield the existing files that the read permits grant with a glob."""
    for pattern in policy.other_patterns["read"]:
        for match in glob.iglob(pattern, root_dir=policy.root, recursive=True, include_hidden=True):
            path = os.path.realpath(os.path.join(policy.root, match))
            if os.path.isfile(path) and policy.allows_path("read", path):
                yield path


def _remove_nested_paths(paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that exist and are not inside another."""
    outermost: list[str] = []
    for path in sorted(filter(os.path.lexists, paths), key=lambda path: path.split("/")):
        if not outermost or not is_within(path, outermost[-1]):
            outermost.append(path)
    return outermost
