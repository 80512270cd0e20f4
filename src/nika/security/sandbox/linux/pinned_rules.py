"""Keeps the paths of the system's Landlock rules open, because opening them is a third of the cost of a start."""

import os
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress

from nika.security.sandbox.linux.landlock import Rule, open_rule
from nika.security.sandbox.protected_scan import MIN_CACHE_AGE_NS

type _DirectoryVersion = tuple[int, int] | None  # the inode number and the change time; None if it is missing


class PinnedRules:
    """The rules for `paths`, each a path with its rights. Their descriptors are closed with this object."""

    def __init__(self, paths: Iterable[tuple[str, int]]) -> None:
        self.rules: list[Rule] = []
        self._versions: dict[str, _DirectoryVersion] = {}  # of each directory that contains one of `paths`
        self._opened_ns = time.time_ns()
        weakref.finalize(self, _close_rules, self.rules)
        for path, rights in paths:
            if (directory := os.path.dirname(path)) not in self._versions:
                self._versions[directory] = _get_version(directory)
            if rule := open_rule(path, rights):
                self.rules.append(rule)

    def is_current(self) -> bool:
        """Whether each path still names the inode that is open."""
        return all(
            _get_version(directory) == version and (not version or self._opened_ns - version[1] > MIN_CACHE_AGE_NS)
            for directory, version in self._versions.items()
        )


def _get_version(directory: str) -> _DirectoryVersion:
    with suppress(OSError):
        status = os.stat(directory)
        return status.st_ino, status.st_ctime_ns
    return None


def _close_rules(rules: list[Rule]) -> None:
    for rule in rules:
        os.close(rule.fd)
