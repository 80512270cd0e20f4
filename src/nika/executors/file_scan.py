"""Finds the files that changed since the previous scan, and tells the run's own writes from external ones.

Every function here blocks. A change is the run's own only if the file's change time (ctime, which no program can set)
falls inside a write window that covers its path. Whatever cannot be attributed is reported as external.
"""

import hashlib
import os
import stat
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress

from nika.changes.file_system import CLOCK_TICK_NS, TEMPORARY_NAME, is_virtual_directory
from nika.engine.effects import FileScan, ScanEffect, WriteWindow
from nika.executors.git_files import GitIgnore, hash_staged_entries, list_state_files
from nika.language.globs import get_literal_prefix, is_within, normalize_path, parse_literal
from nika.language.permits import Permits
from nika.project.settings import Project
from nika.security.file_guard import FileAccessGuard
from nika.storage.fingerprints import compute_fingerprint, has_same_content
from nika.trace.reviews import get_content

_MAX_HASHED_FILE_BYTES = 64 << 20  # a larger file is identified by its size and times
_MAX_HASHED_SCAN_BYTES = 1 << 30


def scan_files(effect: ScanEffect, project: Project) -> FileScan:
    """Fingerprint the files that `effect` names, and compare them with `effect.fingerprints`."""
    root, previous = project.root, effect.fingerprints
    walked_paths = dict(_Walker(project, effect.patterns, effect.excluded).iter_files(previous))
    # Nothing is known about these from the previous scan, so being absent from it does not mean "created".
    newly_watched = {name for name, _ in effect.first_reads} - previous.keys() - walked_paths.keys()
    own_writes = _OwnWrites(effect.writes, root, previous, effect.previous_scan_ns)
    fingerprinter = _Fingerprinter()
    updates, external_changes = {}, []
    for name in sorted({*walked_paths, *previous, *effect.files}):
        path = walked_paths.get(name) or os.path.join(root, name)
        previous_fingerprint = previous.get(name, "")
        if (fingerprint := fingerprinter.compute(path, previous_fingerprint)) != previous_fingerprint:
            updates[name] = fingerprint
            is_changed = get_content(fingerprint) != get_content(previous_fingerprint) and name not in newly_watched
            if is_changed and not own_writes.is_own_change(path, is_created=not previous_fingerprint):
                external_changes.append(name)
    outdated_reads = [read for read in effect.first_reads if _is_read_outdated(*read, root, own_writes)]
    return FileScan(updates, external_changes, outdated_reads)


def find_changes_since(
    since_ns: int, patterns: Sequence[str], excluded: Sequence[str], writes: Sequence[WriteWindow], project: Project
) -> list[str]:
    """Return the files that match `patterns` and changed after `since_ns`, judging by file times alone.

    A deleted file leaves no time of its own, so the name of its directory stands for it.
    """
    walker = _Walker(project, patterns, excluded)
    own_writes = _OwnWrites(writes, project.root, {}, 0)
    names = {
        name
        for name, path in walker.iter_files()
        if _get_change_time(path) > since_ns and not own_writes.is_own_change(path, is_created=True)
    }
    directories = (path for path in walker.visited_directories if _has_deletion_since(since_ns, path))
    return sorted(names.union(os.path.relpath(path, project.root) + "/" for path in directories))


def _has_deletion_since(since_ns: int, directory: str) -> bool:
    """A directory that was modified later than all of its entries has lost one."""
    with suppress(OSError):
        modified_ns = os.stat(directory).st_mtime_ns
        paths = (os.path.join(directory, name) for name in os.listdir(directory) if name != ".nika")
        return modified_ns > since_ns and all(_get_change_time(path) < modified_ns for path in paths)
    return False


def _is_read_outdated(name: str, fingerprint: str, root: str, own_writes: _OwnWrites) -> bool:
    path = os.path.join(root, name)
    if os.path.isdir(path) or has_same_content(compute_fingerprint(path, fingerprint), fingerprint):
        return False
    return not own_writes.is_own_change(path, is_created=False)


def _find_existing_ancestor(path: str) -> str:
    """Return `path` if it exists, and otherwise its nearest directory that does."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _get_change_time(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0


class _Walker:
    """Lists the files that read `patterns` grant, except those that git ignores and those named in `excluded`.

    Of a `.git` directory it lists only the files that hold the staged changes and the current commit.
    """

    def __init__(self, project: Project, patterns: Sequence[str], excluded: Iterable[str]) -> None:
        self.visited_directories: set[str] = set()
        self._root, self._patterns, self._excluded = project.root, patterns, set(excluded)
        self._guard = FileAccessGuard(Permits(read=tuple(patterns)), project.root, project.config)
        self._gitignore = GitIgnore(project.root)
        self._git_directories: set[str] = set()

    def iter_files(self, known_names: Container[str] = ()) -> Iterator[tuple[str, str]]:
        """Yield the name and the absolute path of each file. Symbolic links are files, and are not followed.

        The files in `known_names` are watched already, which spares checking them again.
        """
        for pattern in self._patterns:
            for path in self._iter_candidates(pattern):
                name = self._get_name(path)
                if name in known_names or (
                    not self._gitignore.is_ignored(path, is_directory=False) and self._is_watched(name, path)
                ):
                    yield name, path
        for git_directory in sorted(self._git_directories):
            for path in list_state_files(git_directory):
                if self._is_watched(name := self._get_name(path), path):
                    yield name, path

    def _get_name(self, path: str) -> str:
        return os.fsencode(path.removeprefix(self._root + "/")).decode(errors="backslashreplace")

    def _is_watched(self, name: str, path: str) -> bool:
        return name not in self._excluded and self._guard.allows_path("read", path)

    def _iter_candidates(self, pattern: str) -> Iterator[str]:
        prefix = get_literal_prefix(pattern)
        base_path = normalize_path(prefix, self._root)
        if not os.path.lexists(base_path):
            self.visited_directories.add(_find_existing_ancestor(base_path))
        elif parse_literal(pattern) is not None:
            yield base_path
        else:
            pending = [(base_path, float("inf") if "**" in pattern else pattern.count("/") - prefix.count("/") + 1)]
            while pending:
                directory, remaining_depth = pending.pop()
                for entry in self._list_directory(directory):
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry.path
                    elif remaining_depth > 1:
                        pending.append((entry.path, remaining_depth - 1))

    def _list_directory(self, directory: str) -> list[os.DirEntry[str]]:
        if os.path.basename(directory) == ".git":
            self._git_directories.add(directory)
        is_virtual = is_virtual_directory(directory, self._root)
        is_ignored = directory != self._root and self._gitignore.is_ignored(directory, is_directory=True)
        if is_virtual or is_ignored or self._guard.is_reserved("read", directory):
            return []
        self.visited_directories.add(directory)
        with suppress(OSError), os.scandir(directory) as entries:
            return [entry for entry in entries if not TEMPORARY_NAME.fullmatch(entry.name)]
        return []


class _Fingerprinter:
    """Computes `SIZE:MTIME:CTIME:CONTENT`, and reads only the files whose size or times differ from the previous."""

    def __init__(self) -> None:
        self._remaining_bytes = _MAX_HASHED_SCAN_BYTES

    def compute(self, path: str, previous: str) -> str:
        """Return "" unless `path` is a regular file or a symbolic link."""
        try:
            status = os.lstat(path)
        except OSError:
            return ""
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return ""
        metadata = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:"
        if previous.startswith(metadata):
            return previous
        # A second write within the same clock tick would leave the times equal, so they are no evidence yet.
        is_recent = time.time_ns() - status.st_ctime_ns < CLOCK_TICK_NS
        content = self._hash_content(path, status)
        return (":" if is_recent else metadata) + content if content else metadata + metadata.replace(":", "-")

    def _hash_content(self, path: str, status: os.stat_result) -> str | None:
        """Return None if the file is too large or unreadable."""
        with suppress(OSError):
            if path.endswith("/.git/index"):
                return hash_staged_entries(path)
            if stat.S_ISLNK(status.st_mode):
                return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()[:32] + "-link"
            if status.st_size <= min(_MAX_HASHED_FILE_BYTES, self._remaining_bytes):
                self._remaining_bytes -= status.st_size
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
                return digest + ("-executable" if status.st_mode & stat.S_IXUSR else "")
        return None


class _OwnWrites:
    """Attributes changes to the run's write windows. `known_names` are the files of the previous scan."""

    def __init__(
        self, windows: Sequence[WriteWindow], root: str, known_names: Iterable[str], previous_scan_ns: int
    ) -> None:
        self._windows, self._root, self._previous_scan_ns = windows, root, previous_scan_ns
        self._known_directories = {os.path.dirname(os.path.join(root, name)) for name in known_names}
        self._by_path: dict[str, list[WriteWindow]] = {}
        self._by_permits: dict[Permits, list[WriteWindow]] = {}
        for window in windows:
            if window.patterns:
                self._by_permits.setdefault(Permits(write=window.patterns), []).append(window)
            for target in window.paths:
                with suppress(ValueError):  # such a path was never written
                    self._by_path.setdefault(os.path.realpath(os.path.join(root, target)), []).append(window)

    def is_own_change(self, path: str, *, is_created: bool) -> bool:
        """Return whether one of the run's own effects made the latest change to `path`."""
        windows = list(self._by_path.get(path, ()))
        for permits, permitted_windows in self._by_permits.items():
            if permits.allows_path("write", path, self._root):
                windows += permitted_windows
        if not os.path.lexists(path):
            # A deletion leaves only its directory's time, which any later write there moves.
            is_possible = any(window.end_ns is None or window.end_ns >= self._previous_scan_ns for window in windows)
            return is_possible and _is_in_window(_find_existing_ancestor(path), self._windows, is_created=False)
        # The files of a renamed directory keep their times, so a new directory stands for them.
        while not _is_in_window(path, windows, is_created=is_created):
            path = os.path.dirname(path)
            if not (is_created and windows and self._is_new_directory(path)):
                return False
        return True

    def _is_new_directory(self, directory: str) -> bool:
        return not is_within(self._root, directory) and not any(
            is_within(known, directory) for known in self._known_directories
        )


def _is_in_window(path: str, windows: Iterable[WriteWindow], *, is_created: bool) -> bool:
    changed_ns = _get_change_time(path)
    return any(
        window.start_ns - CLOCK_TICK_NS <= changed_ns
        and (window.end_ns is None or changed_ns <= window.end_ns + window.creation_grace_ns * is_created)
        for window in windows
    )
