"""Finds the protected paths in a directory tree, so that a backend can withhold them.

Every process start scans its granted trees. A directory whose change time is unchanged costs one `lstat`.
"""

import os
import stat
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from nika.language.protected_paths import DEPENDENCY_DIRECTORIES, get_protection

# Large trees of generated or published files. Under Landlock, the broker's check on each call protects paths in them.
_SKIPPED_SUFFIXES = (*(f"/{name}" for name in DEPENDENCY_DIRECTORIES), "/.git/objects")
_VIRTUAL_FILE_SYSTEMS = ("/proc", "/sys", "/dev")
# Timestamps are coarse, so a directory that changed this recently could change again and keep its change time.
MIN_CACHE_AGE_NS = 2_000_000_000
_MAX_CACHED_DIRECTORIES = 200_000


class ScanResult(NamedTuple):
    """The real paths that a scan found."""

    protected_paths: list[str]  # for reading or for writing
    unreadable_directories: list[str]  # these may hold more


class _Listing(NamedTuple):
    version: tuple[int, int]  # the inode number and the change time
    subdirectories: list[str]
    protected_paths: list[str]


_listings: dict[str, _Listing] = {}
_scan_lock = threading.Lock()  # concurrent processes wait for one scan, and then share its cache


def scan_tree(tree: str, excluded_directories: Collection[str], *, is_exhaustive: bool = False) -> ScanResult:
    """Scan the descendants of the real path `tree`, except `excluded_directories`. No symbolic link is followed.

    Only an exhaustive scan enters dependency directories.
    """
    result = ScanResult([], [])
    pending = [tree]
    with _scan_lock:
        while pending:
            directory = pending.pop()
            is_skipped = not is_exhaustive and directory != tree and directory.endswith(_SKIPPED_SUFFIXES)
            if is_skipped or directory in excluded_directories:
                continue
            try:
                listing = _get_listing(directory)
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError:
                result.unreadable_directories.append(directory)
                continue
            pending += listing.subdirectories
            result.protected_paths.extend(listing.protected_paths)
    return result


def _get_listing(directory: str) -> _Listing:
    status = os.lstat(directory)
    version = (status.st_ino, status.st_ctime_ns)
    if (cached := _listings.get(directory)) and cached.version == version:
        return cached
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(directory)
    is_cacheable = time.time_ns() - status.st_ctime_ns > MIN_CACHE_AGE_NS
    listing = _Listing(version, [], [])
    with os.scandir(directory) as entries:
        for entry in entries:
            path, is_directory = entry.path, entry.is_dir(follow_symlinks=False)
            if get_protection("write", path, is_directory=is_directory):  # a superset of those for reading
                listing.protected_paths.append(path)
            if is_directory and path not in _VIRTUAL_FILE_SYSTEMS:
                listing.subdirectories.append(path)
    if len(_listings) >= _MAX_CACHED_DIRECTORIES:
        _listings.clear()
    if is_cacheable:
        _listings[directory] = listing
    return listing
