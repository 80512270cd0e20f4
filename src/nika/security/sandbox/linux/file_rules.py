"""Translates a FilesystemPolicy into Landlock rules.

Invariants:
- No rule covers a reserved path, or a protected path that the scan found and no literal permit grants.
- Only the temporary directory has the right to create files, directories and links. Elsewhere the broker creates them,
  after it has checked the name.
- Where the rules are narrower than the policy (a glob, a new entry beside an excluded one), the broker compensates.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from nika.language.globs import is_within
from nika.language.permits import Access
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.installations import (
    INACCESSIBLE_ERRORS,
    SYSTEM_PATHS,
    WRITABLE_DEVICES,
    find_private_system_paths,
)
from nika.security.sandbox.linux.landlock import CREATE, LIST, MODIFY, READ, Ruleset
from nika.security.sandbox.linux.pinned_rules import PinnedRules
from nika.security.sandbox.protected_scan import scan_tree

_MAX_ENTRY_RULES = 500  # in a larger directory only subdirectories and executables get a rule each
_PERMIT_RIGHTS: dict[Access, int] = {"read": READ, "write": MODIFY}

_latest_system_rules: tuple[object, PinnedRules] | None = None  # with their cache key


def add_file_rules(ruleset: Ruleset, policy: FilesystemPolicy) -> None:
    """Add the rules for the system, the installations, the temporary directory and the permits to `ruleset`."""
    exclusions = _find_exclusions(policy)
    system_rules = _get_system_rules(policy, exclusions["read"])
    for rule in system_rules.rules:
        ruleset.add_rule(rule)
    ruleset.allow_path("/proc", LIST)  # the broker opens its files
    for path in (*WRITABLE_DEVICES, policy.temporary_directory):
        ruleset.allow_path(path, READ | MODIFY | CREATE)
    for access, access_rights in _PERMIT_RIGHTS.items():
        for granted_path in (*policy.trees[access], *policy.files[access]):
            for path, rights in _iter_rules(granted_path, access_rights, exclusions[access], is_permit=True):
                ruleset.allow_path(path, rights)


def _get_system_rules(policy: FilesystemPolicy, read_exclusions: set[str]) -> PinnedRules:
    """Return the rules for the system and the installations, which consecutive processes usually share."""
    global _latest_system_rules
    private_directories = {policy.root, policy.home} - {"/"}  # not readable merely because they are under /usr or /opt
    exclusions = read_exclusions | find_private_system_paths()
    paths = {*SYSTEM_PATHS, os.path.realpath("/etc/resolv.conf"), *policy.installations}
    cache_key, latest = (paths, exclusions, private_directories), _latest_system_rules
    if latest and latest[0] == cache_key and latest[1].is_current():
        return latest[1]

    def iter_system_rules() -> Iterator[tuple[str, int]]:
        for path in paths:
            nested = {directory for directory in private_directories if is_within(directory, path)}
            yield from _iter_rules(path, READ, exclusions | nested, is_permit=False)

    rules = PinnedRules(iter_system_rules())
    _latest_system_rules = (cache_key, rules)
    return rules


def _find_exclusions(policy: FilesystemPolicy) -> dict[Access, set[str]]:
    """Return the paths that no rule may cover."""
    exclusions = {access: set(paths) for access, paths in policy.reserved_paths.items()}
    for tree in {*policy.trees["read"], *policy.trees["write"]}:
        scan = scan_tree(tree, policy.reserved_paths["read"])
        for access, paths in exclusions.items():
            paths.update(scan.unreadable_directories)
            paths.update(path for path in scan.protected_paths if policy.is_withheld(access, path))
    return exclusions


def _iter_rules(path: str, rights: int, exclusions: Collection[str], *, is_permit: bool) -> Iterator[tuple[str, int]]:
    """Yield the paths and rights that grant `path` without `exclusions`.

    A rule has no exceptions, so a directory that contains one of `exclusions` is granted entry by entry.
    `is_permit` says that the broker also grants `path`, so that its plain files can do without a rule.
    """
    if any(is_within(path, excluded) for excluded in exclusions):
        return
    prefix = path.rstrip("/") + "/"
    exclusions_by_entry: defaultdict[str, list[str]] = defaultdict(list)
    for excluded in exclusions:
        if excluded.startswith(prefix):
            exclusions_by_entry[excluded.removeprefix(prefix).partition("/")[0]].append(excluded)
    if not exclusions_by_entry:
        yield path, rights
        return
    if is_permit or is_within(path, "/etc"):
        yield path, rights & LIST
    with suppress(*INACCESSIBLE_ERRORS), os.scandir(path) as listing:
        entries = [entry for entry in listing if not entry.is_symlink()]
        if is_permit and len(entries) > _MAX_ENTRY_RULES:
            entries = [entry for entry in entries if entry.is_dir() or os.access(entry, os.X_OK)]
        for entry in entries:
            if nested := exclusions_by_entry.get(entry.name):
                yield from _iter_rules(entry.path, rights, nested, is_permit=is_permit)
            else:
                yield entry.path, rights
