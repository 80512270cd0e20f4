"""Reads a git repository's ignore rules, index and HEAD. Running git would execute a checkout's configuration."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_STAT_BYTES = 40  # of an index entry, before its object hash
_MODE_OFFSET = 24
_EXTENDED_FLAG = 0x4000


class _IndexEntry(Struct, frozen=True):
    name: bytes
    mode: bytes
    object_id: bytes


class _Rules(Struct, frozen=True):
    """The ignore rules that apply to the entries of one directory."""

    specs: tuple[tuple[str, GitIgnoreSpec], ...] = ()  # each with its base directory, highest precedence first
    tracked_paths: frozenset[str] = frozenset()  # with their parent directories; no rule ignores these
    is_excluded: bool = False  # a rule matches the directory itself

    def is_match(self, path: str, *, is_directory: bool) -> bool:
        if self.is_excluded:
            return True
        for base, spec in self.specs:
            relative_path = path[len(base) :].lstrip("/") + "/" * is_directory
            if (verdict := spec.check_file(relative_path).include) is not None:
                return verdict
        return False


class GitIgnore:
    """Applies `.gitignore` files, `.git/info/exclude` and the user's global excludes to absolute, real paths.

    An enclosing repository that ignores `root` as a whole says nothing about the files in it.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._rules: dict[str, _Rules] = {}

    def is_ignored(self, path: str, *, is_directory: bool) -> bool:
        """Return whether git ignores `path`. Git's own directory counts as ignored, and a tracked file never does."""
        directory, name = os.path.split(path)
        rules = self._get_rules(directory)
        return name == ".git" or (path not in rules.tracked_paths and rules.is_match(path, is_directory=is_directory))

    def _get_rules(self, directory: str) -> _Rules:
        if directory not in self._rules:
            self._rules[directory] = self._load_rules(directory)
        return self._rules[directory]

    def _load_rules(self, directory: str) -> _Rules:
        parent, name = os.path.split(directory)
        inherited = self._get_rules(parent) if name else _Rules()
        is_excluded = name == ".git" or inherited.is_match(directory, is_directory=True)
        git_directory = _find_git_directory(directory)
        if git_directory:
            shared_directory = os.path.join(git_directory, _read_text(f"{git_directory}/commondir").strip())
            specs = _load_specs(directory, f"{shared_directory}/info/exclude", _find_global_excludes())
            inherited, is_excluded = (
                _Rules(specs, _read_tracked_paths(directory, git_directory, shared_directory)),
                False,
            )
        elif directory == self._root and is_excluded:
            inherited, is_excluded = _Rules(), False
        specs = _load_specs(directory, os.path.join(directory, ".gitignore"))
        return _Rules(specs + inherited.specs, inherited.tracked_paths, is_excluded)


def list_state_files(git_directory: str) -> list[str]:
    """Return the files that determine what `git diff` and `git log` show: the index, HEAD and the current branch."""
    head = _read_text(f"{git_directory}/HEAD").strip()
    names = ["index", "HEAD"] if head else []
    if branch := re.fullmatch(r"ref: (refs/[^\0]+)", head):
        names.append(branch[1])
    return [os.path.normpath(os.path.join(git_directory, name)) for name in names]


def hash_staged_entries(index_path: str) -> str | None:
    """Return a hash of the staged paths, modes and objects, which `git status` leaves alone. None if it is damaged."""
    git_directory, digest = os.path.dirname(index_path), sha256()
    with suppress(ValueError, IndexError):
        for entry in _parse_index(_read_bytes(index_path), hash_size=_get_hash_size(git_directory)):
            digest.update(entry.mode + entry.object_id + entry.name + b"\0")
        return digest.hexdigest()[:32]
    return None


def _read_bytes(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would block
            with open(path, "rb") as file:
                return file.read()
    return b""


def _read_text(path: str) -> str:
    return os.fsdecode(_read_bytes(path))


def _find_git_directory(directory: str) -> str | None:
    """A worktree and a submodule have a `.git` file that names the directory."""
    path = os.path.join(directory, ".git")
    if os.path.isdir(path):
        return path
    target = _read_text(path).removeprefix("gitdir:").strip()
    return os.path.join(directory, target) if target else None


def _find_global_excludes() -> str:
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    for path in (os.path.expanduser("~/.gitconfig"), f"{config_home}/git/config"):
        if setting := re.search(r'(?im)^\s*excludesfile\s*=\s*"?([^"\n#;]+)', _read_text(path)):
            return os.path.expanduser(setting[1].strip())
    return f"{config_home}/git/ignore"


def _load_specs(base: str, *paths: str) -> tuple[tuple[str, GitIgnoreSpec], ...]:
    specs = []
    for text in filter(None, map(_read_text, paths)):
        from pathspec import GitIgnoreSpec

        with suppress(ValueError, re.error):  # without its rules, more files count as changed
            specs.append((base, GitIgnoreSpec.from_lines(text.splitlines(), backend="simple")))
    return tuple(specs)


def _get_hash_size(shared_directory: str) -> int:
    return 32 if re.search(r"(?im)^\s*objectformat\s*=\s*sha256", _read_text(f"{shared_directory}/config")) else 20


def _read_tracked_paths(work_tree: str, git_directory: str, shared_directory: str) -> frozenset[str]:
    paths: set[str] = set()
    with suppress(ValueError, IndexError):  # a damaged index
        for entry in _parse_index(_read_bytes(f"{git_directory}/index"), hash_size=_get_hash_size(shared_directory)):
            path = os.path.join(work_tree, os.fsdecode(entry.name))
            while len(path) > len(work_tree) and path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
    return frozenset(paths)


def _parse_index(data: bytes, *, hash_size: int) -> Iterator[_IndexEntry]:
    """Yield each entry of a git index of version 2, 3 or 4 (see gitformat-index)."""
    version, entry_count = int.from_bytes(data[4:8]), int.from_bytes(data[8:12])
    offset, name = 12, b""
    for _ in range(entry_count):
        flags_offset = offset + _STAT_BYTES + hash_size
        is_extended = int.from_bytes(data[flags_offset : flags_offset + 2]) & _EXTENDED_FLAG
        name_offset = flags_offset + (4 if is_extended else 2)
        prefix = b""
        if version == 4:  # the name replaces a suffix of the previous one
            suffix_length, name_offset = _parse_varint(data, name_offset)
            prefix = name[: len(name) - suffix_length]
        name_end = data.index(0, name_offset)
        name = prefix + data[name_offset:name_end]
        mode = data[offset + _MODE_OFFSET : offset + _MODE_OFFSET + 4]
        yield _IndexEntry(name, mode, data[offset + _STAT_BYTES : flags_offset])
        offset = name_end + 1 if version == 4 else offset + (name_end - offset + 8) // 8 * 8


def _parse_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the integer at `offset` in git's offset encoding, and the offset after it."""
    value = data[offset] & 0x7F
    while data[offset] & 0x80:
        offset += 1
        value = (value + 1) << 7 | data[offset] & 0x7F
    return value, offset + 1
