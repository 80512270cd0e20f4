"""Formats changes as a diff in git's format. What `git apply` cannot take becomes comment lines, which it skips."""

import os
import re
import stat
import zlib
from base64 import b85encode
from hashlib import sha1
from string import ascii_lowercase, ascii_uppercase

from msgspec import Struct

from nika.changes.line_diff import format_hunks
from nika.changes.records import WITHHELD, Change, FileState, format_name, get_path, is_file
from nika.changes.results import OMISSION_PHRASES, ChangeKind, Diff, FileDiff, Omission
from nika.changes.store import ChangeStore
from nika.language.protected_paths import get_protection

_LINE_LENGTH_CODES = ascii_uppercase + ascii_lowercase  # a line of a binary patch starts with its number of bytes
_ESCAPED_BYTES = re.compile(rb"[^ !#-\[\]-~]")


class DiffFormatter:
    """Formats the `changes` of one run, one file at a time.

    Attributes:
        changes: Those that a diff lists, which leaves out plain directories.
    """

    def __init__(self, changes: list[Change], store: ChangeStore) -> None:
        self.changes = [change for change in changes if change.has_file or change.is_repository]
        self._store = store
        credential_changes = (change for change in self.changes if self._is_credential(change))
        self._credential_digests = {
            state.digest for change in credential_changes for state in _list_file_states(change) if state.size
        } - {None}
        self._rename_sources = self._match_renames()
        self._renamed_names = {source.name for source in self._rename_sources.values()}

    def format_all(self) -> Diff:
        files = [self.format_change(change) for change in self.changes]
        return Diff("".join(file.diff for file in files), files)

    def format_change(self, change: Change) -> FileDiff:
        before, after = (state if is_file(state) else None for state in (change.before, change.after))
        kind = get_change_kind(change)
        if change.name in self._renamed_names:
            return FileDiff(path=change.path, change=kind)
        if source := self._rename_sources.get(change.name):
            text = _format_rename(source.name, change.name)
            return FileDiff(path=change.path, change=kind, diff=text, renamed_from=source.path)
        omission = self._find_omission(change)
        old, new = (None, None) if omission else (self._read_content(before), self._read_content(after))
        name = _get_display_name(change)
        if old is None or new is None:
            omission = omission or Omission.NOT_STORED
            text = f"# {_quote_name(name)} was {kind}. Its content is not shown: {OMISSION_PHRASES[omission]}.\n"
            return FileDiff(path=change.path, change=kind, diff=text, omitted=omission)
        if before and after and stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
            patches = [_format_patch(name, before, None, old, b""), _format_patch(name, None, after, b"", new)]
        else:
            patches = [_format_patch(name, before, after, old, new)]
        text = "".join(patch.text for patch in patches)
        if not _is_applicable(change):  # applying it would fail, or write the mask in place of a secret
            text = re.sub(r"(?m)^(?=.)", "# ", text)
        return FileDiff(
            path=change.path,
            change=kind,
            diff=text,
            added=sum(patch.added for patch in patches),
            removed=sum(patch.removed for patch in patches),
            is_binary=any(patch.is_binary for patch in patches),
        )

    def _is_credential(self, change: Change) -> bool:
        return get_protection("read", get_path(change.name, self._store.root)) is not None

    def _find_omission(self, change: Change) -> Omission | None:
        states = _list_file_states(change)
        if change.is_repository:
            return Omission.REPOSITORY
        if self._is_credential(change) or any(state.digest in self._credential_digests for state in states):
            return Omission.CREDENTIAL
        return Omission.SECRET if any(state.masked_digest == WITHHELD for state in states) else None

    def _read_content(self, state: FileState | None) -> bytes | None:
        return self._store.read_content(state.masked_digest or state.digest) if state else b""

    def _match_renames(self) -> dict[bytes, Change]:
        """Return, by the name of a created file, a deleted file that had the same content and mode."""
        candidates = [change for change in self.changes if _is_applicable(change) and not self._find_omission(change)]
        deletions: dict[tuple[int, str], list[Change]] = {}
        for change in reversed(candidates):
            if change.before and change.before.size and change.before.digest and change.after is None:
                deletions.setdefault((change.before.mode, change.before.digest), []).append(change)
        sources = {}
        for change in candidates:
            is_created = change.before is None
            if (
                is_created
                and change.after
                and (matches := deletions.get((change.after.mode, change.after.digest or "")))
            ):
                sources[change.name] = matches.pop()
        return sources


def get_change_kind(change: Change) -> ChangeKind:
    """Return what happened to the file of `change`. A directory in its place counts as no file."""
    existed, exists = (
        bool(state and (is_file(state) or state.is_repository)) for state in (change.before, change.after)
    )
    return ChangeKind.MODIFIED if existed and exists else ChangeKind.CREATED if exists else ChangeKind.DELETED


def _list_file_states(change: Change) -> list[FileState]:
    return [state for state in (change.before, change.after) if state and is_file(state)]


def _get_display_name(change: Change) -> bytes:
    return change.name if change.path == format_name(change.name) else change.path.encode()


def _is_applicable(change: Change) -> bool:
    is_masked = _get_display_name(change) != change.name or any(
        state.masked_digest for state in _list_file_states(change)
    )
    return not (is_masked or os.path.isabs(change.name) or b".git" in change.name.lower().split(b"/"))


class _Patch(Struct, frozen=True):
    text: str
    added: int = 0
    removed: int = 0
    is_binary: bool = False


def _format_patch(name: bytes, before: FileState | None, after: FileState | None, old: bytes, new: bytes) -> _Patch:
    old_name, new_name = _quote_name(b"a/" + name.lstrip(b"/")), _quote_name(b"b/" + name.lstrip(b"/"))
    old_mode, new_mode = _format_mode(before), _format_mode(after)
    header = f"diff --git {old_name} {new_name}\n"
    if before is None or after is None:
        header += f"new file mode {new_mode}\n" if after else f"deleted file mode {old_mode}\n"
    elif old_mode != new_mode:
        header += f"old mode {old_mode}\nnew mode {new_mode}\n"
    elif old == new:  # git records no mode bit but the owner's `x`
        modes = f"{stat.S_IMODE(before.mode):o} to {stat.S_IMODE(after.mode):o}"
        description = "a secret changed" if before.mode == after.mode else f"the mode changed from {modes}"
        return _Patch(f"# {_quote_name(name)}: {description}.\n")
    if old == new:
        return _Patch(header)
    old_text, new_text = _decode_text(old), _decode_text(new)
    if old_text is None or new_text is None:
        header += f"index {_hash_object(old if before else None)}..{_hash_object(new if after else None)}\n"
        return _Patch(f"{header}GIT binary patch\n{_format_literal(new)}{_format_literal(old)}", is_binary=True)
    terminator = "\t\n" if b" " in name else "\n"
    header += f"--- {old_name}{terminator}" if before else "--- /dev/null\n"
    header += f"+++ {new_name}{terminator}" if after else "+++ /dev/null\n"
    hunks, added, removed = format_hunks(old_text, new_text)
    return _Patch(header + hunks, added, removed)


def _format_rename(old_name: bytes, new_name: bytes) -> str:
    return (
        f"diff --git {_quote_name(b'a/' + old_name)} {_quote_name(b'b/' + new_name)}\n"
        f"similarity index 100%\nrename from {_quote_name(old_name)}\nrename to {_quote_name(new_name)}\n"
    )


def _format_mode(state: FileState | None) -> str:
    if state is None:
        return ""
    return "120000" if stat.S_ISLNK(state.mode) else "100755" if state.mode & stat.S_IXUSR else "100644"


def _quote_name(name: bytes) -> str:
    """Return `name` as it is if it is printable text, and otherwise as a C string."""
    text = name.decode(errors="surrogateescape")
    if text.isprintable() and '"' not in text and "\\" not in text:
        return text
    return f'"{_ESCAPED_BYTES.sub(lambda match: b"\\%03o" % match[0][0], name).decode()}"'


def _decode_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeError:
        return None


def _hash_object(data: bytes | None) -> str:
    return "0" * 40 if data is None else sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _format_literal(data: bytes) -> str:
    compressed, line_size = zlib.compress(data, 1), len(_LINE_LENGTH_CODES)
    chunks = (compressed[offset : offset + line_size] for offset in range(0, len(compressed), line_size))
    lines = (f"{_LINE_LENGTH_CODES[len(chunk) - 1]}{b85encode(chunk, pad=True).decode()}\n" for chunk in chunks)
    return f"literal {len(data)}\n{''.join(lines)}\n"
