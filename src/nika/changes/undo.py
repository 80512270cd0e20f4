"""Restores the files that a run changed. Every function blocks.

Invariants:
- Every file is checked before the first is restored, so a conflict changes nothing.
- A file is kept under `.nika/` before it is replaced or removed, and is replaced atomically.
- A file that is already restored is no conflict, so an interrupted undo can be run again.
- No symbolic link is followed.
"""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nika.catalog.formatting import format_count
from nika.changes.capture import MAX_FILE_BYTES, read_state
from nika.changes.file_system import stat_file
from nika.changes.log import ChangeLog
from nika.changes.records import Change, FileState, get_path, is_directory, is_file, is_same_state, list_ancestors
from nika.changes.results import UndoResult, UndoStatus
from nika.errors import NikaError
from nika.security.file_guard import open_verified_path

_MAX_NAMES_IN_MESSAGE = 20


def undo_changes(changes: list[Change], log: ChangeLog, *, force: bool = False) -> UndoResult:
    """Restore `changes`, and record that in `log`. With `force`, also replace what something else wrote.

    Raises:
        NikaError: NIKA-CHANGES-001 if a file changed after the run wrote it; then nothing is restored.
            NIKA-CHANGES-002 if some files could not be restored; the others are.
    """
    with _lock_undo(log):
        undo = _Undo([change for change in changes if not change.is_repository], log)
        if not force:
            undo.require_no_conflict()
        restored = undo.restore_files(force=force)
    backup_directory = os.path.relpath(undo.backup_directory, log.store.root) if undo.has_backup else None
    if undo.failures:
        failures = list(undo.failures.items())[:_MAX_NAMES_IN_MESSAGE]
        lines = [f"  {_escape_path(path)}: {reason}" for path, reason in failures]
        backup_note = f" What was replaced is in {backup_directory}." if backup_directory else ""
        summary = f"restored {format_count(len(restored), 'file')}, and left {len(undo.failures):,}.{backup_note}"
        details = {"files": list(undo.failures), "restored": restored}
        raise NikaError("NIKA-CHANGES-002", "\n".join([summary, *lines]), details=details)
    repositories = [change.path for change in changes if change.is_repository]
    return UndoResult(restored=restored, backup_directory=backup_directory, repositories=repositories)


def get_undo_statuses(changes: list[Change], log: ChangeLog) -> dict[bytes, UndoStatus]:
    """Return, by name, what `undo_changes` would do with each of `changes`. This writes nothing."""
    undo = _Undo([change for change in changes if not change.is_repository], log)
    return {change.name: undo.get_status(change) for change in changes}


def format_paths(paths: list[str]) -> str:
    """Return the first few of `paths`, and the number of the others."""
    remaining_count = len(paths) - _MAX_NAMES_IN_MESSAGE
    listing = ", ".join(f"`{_escape_path(path)}`" for path in paths[:_MAX_NAMES_IN_MESSAGE])
    return f"{listing} and {remaining_count:,} more" if remaining_count > 0 else listing


def _escape_path(path: str) -> str:
    return path if path.isprintable() else repr(path)[1:-1]


@contextmanager
def _lock_undo(log: ChangeLog) -> Iterator[None]:
    with open(f"{log.store.ensure_directory('runs')}/.undo.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _Undo:
    """One undo.

    Attributes:
        failures: By path, why a file was not restored.
    """

    def __init__(self, changes: list[Change], log: ChangeLog) -> None:
        self._log, self._root = log, log.store.root
        self._current = {change.name: self._read_state(change.name) for change in changes}
        self._pending = [change for change in changes if not is_same_state(self._current[change.name], change.before)]
        backups = log.store.list_files(f"runs/{log.run_id}/replaced")
        number = 1 + max((int(name) for name in map(os.path.basename, backups) if name.isdecimal()), default=0)
        self.backup_directory = f"{log.store.directory}/runs/{log.run_id}/replaced/{number}"
        self.has_backup = False
        self.failures: dict[str, str] = {}

    def get_status(self, change: Change) -> UndoStatus:
        if change.is_repository:
            return UndoStatus.REPOSITORY
        if is_same_state(self._current[change.name], change.before):
            return UndoStatus.RESTORED
        if change.is_uncertain:
            return UndoStatus.UNCERTAIN
        if self._has_conflict(change):
            return UndoStatus.CONFLICT
        return UndoStatus.RESTORABLE if _is_stored(change) else UndoStatus.NOT_STORED

    def require_no_conflict(self) -> None:
        if paths := [change.path for change in self._pending if self.get_status(change) is UndoStatus.CONFLICT]:
            message = (
                f"nothing was restored, because {format_paths(paths)} changed again after the run wrote there. "
                "`nika undo` with `--force` restores anyway, and keeps a copy of what it replaces."
            )
            raise NikaError("NIKA-CHANGES-001", message, details={"files": paths})

    def _has_conflict(self, change: Change) -> bool:
        current = self._current[change.name]
        if not change.has_file:
            return is_file(current)
        if is_directory(change.before) != is_directory(change.after) and change.before and change.after:
            if current is None or is_directory(current):  # an interrupted undo leaves either
                return False
        elif current is None and change.before and self._has_blocked_ancestor(change.name):
            return True
        return change.is_interleaved or not is_same_state(current, change.after)

    def _has_blocked_ancestor(self, name: bytes) -> bool:
        """Return whether a file or link that the run did not put there has replaced a directory above `name`."""
        ancestors = (ancestor for ancestor in list_ancestors(name) if ancestor not in self._current)
        return any(is_file(self._read_state(ancestor)) for ancestor in ancestors)

    def restore_files(self, *, force: bool) -> list[str]:
        """Restore what can be restored, and return the paths of the files among that."""
        changes = [change for change in self._pending if self._can_restore(change, force=force)]
        if not changes:
            return []
        writes = self._log.begin_writes(change.name for change in changes)
        try:
            for step, ordered_changes in (
                (self._unlock_directory, changes),
                (self._remove_entry, changes[::-1]),
                (self._create_entry, changes),
                (self._restore_directory_mode, changes[::-1]),
            ):
                for change in ordered_changes:
                    try:
                        if change.path not in self.failures:
                            step(change)
                    except OSError as error:
                        self.failures[change.path] = f"{error.strerror}. Correct that, and undo again."
        finally:
            self._log.end_writes(writes)
        return [change.path for change in changes if change.has_file and change.path not in self.failures]

    def _can_restore(self, change: Change, *, force: bool) -> bool:
        if change.is_uncertain and not force:
            if change.has_file:
                self.failures[change.path] = "another run or program may have made this change. --force restores it."
            return False
        if not _is_stored(change):
            self.failures[change.path] = "it was too large for the snapshot, or unreadable."
            return False
        return True

    def _unlock_directory(self, change: Change) -> None:
        if (current := self._current[change.name]) and is_directory(current) and ~current.mode & stat.S_IRWXU:
            os.chmod(get_path(change.name, self._root), stat.S_IMODE(current.mode) | stat.S_IRWXU)

    def _remove_entry(self, change: Change) -> None:
        """Remove what is at the path, unless a file will replace it atomically or it stays a directory."""
        current, path = self._current[change.name], get_path(change.name, self._root)
        if is_file(current) and not is_file(change.before):
            self._keep_backup(change)
            with _open_parent(path) as directory_fd:
                os.unlink(os.path.basename(path), dir_fd=directory_fd)
        elif is_directory(current) and not is_directory(change.before):
            with _open_parent(path) as directory_fd:
                if change.before or not os.listdir(path):  # a created directory stays if others have files in it
                    os.rmdir(os.path.basename(path), dir_fd=directory_fd)

    def _create_entry(self, change: Change) -> None:
        path = get_path(change.name, self._root)
        if change.before is None:
            return
        if is_directory(change.before):
            os.close(open_verified_path(path, os.O_RDONLY | os.O_DIRECTORY, create_directories=True))
        elif (data := self._log.store.read_content(change.before.digest)) is None:
            self.failures[change.path] = "its copy in .nika/changes is missing or damaged."
        else:
            if is_file(self._current[change.name]):
                self._keep_backup(change)
            with _open_parent(path) as directory_fd:
                _install_file(directory_fd, os.path.basename(path), change.before.mode, data)

    def _restore_directory_mode(self, change: Change) -> None:
        if change.before and is_directory(change.before):
            os.chmod(get_path(change.name, self._root), stat.S_IMODE(change.before.mode))

    def _keep_backup(self, change: Change) -> None:
        source, target = get_path(change.name, self._root), get_path(change.name.lstrip(b"/"), self.backup_directory)
        os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
        try:
            os.link(source, target, follow_symlinks=False)  # unlike a copy, it also gets a write that comes now
        except OSError:  # another file system
            shutil.copy2(source, target, follow_symlinks=False)
        self.has_backup = True

    def _read_state(self, name: bytes) -> FileState | None:
        path = get_path(name, self._root)
        return read_state(path, stat_file(path), MAX_FILE_BYTES)[0]


def _is_stored(change: Change) -> bool:
    """Return whether the store has what restoring `change` needs."""
    return not (change.before and is_file(change.before) and change.before.digest is None)


@contextmanager
def _open_parent(path: str) -> Iterator[int]:
    directory_fd = open_verified_path(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY, create_directories=True)
    try:
        yield directory_fd
    finally:
        os.close(directory_fd)


def _install_file(directory_fd: int, name: str, mode: int, data: bytes) -> None:
    """Atomically put a file or link at `name`. Unlike `write_in_directory`, this replaces any type and mode."""
    temporary_name = ".nika-0.tmp"  # fixed, so that the next undo removes what an interrupted one left
    with suppress(FileNotFoundError):
        os.unlink(temporary_name, dir_fd=directory_fd)
    if stat.S_ISLNK(mode):
        os.symlink(data, temporary_name, dir_fd=directory_fd)
    else:
        file_fd = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory_fd)
        with open(file_fd, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(file_fd, stat.S_IMODE(mode))
            os.fsync(file_fd)
    os.replace(temporary_name, name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
