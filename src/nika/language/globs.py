"""Glob patterns. For paths: `*`, `?` and `[…]` inside one segment, and `**` for any number of segments.

Everything here is lexical. The caller resolves symbolic links, at the moment of use.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate, islice
from operator import or_
from posixpath import join, normpath

_ATOM_PATTERN = r"(?s)\[!?\]?[^]]*\]|."
_ESCAPE_PATTERN = r"\[([*?[])\]"
_TOOL_ATOM_PATTERN = r"(?s)\*\*+|."
# An intersection is truncated at these limits, which can only make it narrower.
_MAX_INTERSECTION_PATTERNS = 64
_MAX_INTERSECTION_STATES = 20_000


def normalize_path(path: str, root: str) -> str:
    """Return `path` joined to `root`, with `.`, `..` and repeated separators resolved."""
    return "/" + normpath(join(root, path)).lstrip("/")


def is_within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or a descendant of it. Both must be normalized."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def escape_glob(path: str) -> str:
    """Return the pattern that matches `path` and nothing else."""
    return re.sub(r"([*?[])", r"[\1]", path) if _has_wildcard(path) else path


def parse_literal(pattern: str) -> str | None:
    """Return the only path or segment that `pattern` matches, or None if it has an unescaped wildcard."""
    if not _has_wildcard(pattern):
        return pattern
    if _has_wildcard(re.sub(_ESCAPE_PATTERN, "", pattern)):
        return None
    return re.sub(_ESCAPE_PATTERN, r"\1", pattern)


def get_literal_prefix(pattern: str) -> str:
    """Return the path before the first segment with a wildcard: `./data` for `./data/*/x.csv`, and `.` for `**`."""
    prefix, _ = _split_pattern(pattern)
    return "/".join(prefix) or ("/" if pattern.startswith("/") else ".")


def _has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def _split_pattern(pattern: str) -> tuple[list[str], list[str]]:
    """Return the leading literal segments, unescaped, and the remaining segments."""
    segments, prefix = pattern.split("/"), []
    for segment in segments:
        if (name := parse_literal(segment)) is None:
            break
        prefix.append(name)
    return prefix, segments[len(prefix) :]


def _anchor_pattern(pattern: str, root: str) -> str:
    return normalize_path(pattern, escape_glob(root)).rstrip("/")


def _match_segments(pattern: Sequence[str], path: Sequence[str]) -> bool:
    pattern_index = path_index = 0
    backtrack: tuple[int, int] | None = None  # only the latest `**` ever needs to consume more segments
    while path_index < len(path):
        segment = pattern[pattern_index] if pattern_index < len(pattern) else None
        if segment == "**":
            pattern_index += 1
            backtrack = (pattern_index, path_index)
        elif segment is not None and fnmatchcase(path[path_index], segment):
            pattern_index, path_index = pattern_index + 1, path_index + 1
        elif backtrack:
            pattern_index, path_index = backtrack = (backtrack[0], backtrack[1] + 1)
        else:
            return False
    return all(segment == "**" for segment in pattern[pattern_index:])


class PathSet:
    """Patterns indexed by their literal prefix, so that the cost of a match does not depend on their number."""

    def __init__(self, patterns: Iterable[str], root: str) -> None:
        self._root = root
        self._suffixes_by_prefix: dict[tuple[str, ...], list[list[str]]] = {}
        for pattern in patterns:
            prefix, suffix = _split_pattern(_anchor_pattern(pattern, root))
            self._suffixes_by_prefix.setdefault(tuple(prefix), []).append(suffix)

    def __contains__(self, path: str) -> bool:
        segments = self._split_path(path)
        for depth in range(len(segments), 0, -1):
            for suffix in self._suffixes_by_prefix.get(segments[:depth], ()):
                if _match_segments(suffix, segments[depth:]):
                    return True
        return False

    def has_literal(self, path: str) -> bool:
        """Whether a pattern without wildcards names `path`."""
        return [] in self._suffixes_by_prefix.get(self._split_path(path), ())

    def iter_candidates(self, pattern: str) -> Iterator[str]:
        """Yield the absolute patterns whose literal prefix is that of `pattern`, or an ancestor of it."""
        prefix, _ = _split_pattern(_anchor_pattern(pattern, self._root))
        for depth in range(len(prefix), 0, -1):
            for suffix in self._suffixes_by_prefix.get(tuple(prefix[:depth]), ()):
                yield "/".join([*map(escape_glob, prefix[:depth]), *suffix])

    def _split_path(self, path: str) -> tuple[str, ...]:
        return tuple(normalize_path(path, self._root).rstrip("/").split("/"))


def _intersect_sequences(
    left: Sequence[str], right: Sequence[str], star: str, intersect_atoms: Callable[[str, str], Iterable[str]]
) -> Iterator[tuple[str, ...]]:
    """Yield patterns whose union matches what both `left` and `right` match. `star` matches any run of atoms."""
    pending: list[tuple[int, int, tuple[str, ...]]] = [(0, 0, ())]
    visited: set[tuple[int, int, tuple[str, ...]]] = set()
    while pending and len(visited) < _MAX_INTERSECTION_STATES:
        if (state := pending.pop()) in visited:
            continue
        visited.add(state)
        left_index, right_index, prefix = state
        left_atom = left[left_index] if left_index < len(left) else None
        right_atom = right[right_index] if right_index < len(right) else None
        if left_atom is None and right_atom is None:
            yield prefix
        elif left_atom == star and right_atom == star:
            prefix = prefix if prefix[-1:] == (star,) else (*prefix, star)
            pending += [(left_index + 1, right_index, prefix), (left_index, right_index + 1, prefix)]
        elif left_atom == star:
            pending.append((left_index + 1, right_index, prefix))
            if right_atom is not None:
                pending.append((left_index, right_index + 1, (*prefix, right_atom)))
        elif right_atom == star:
            pending.append((left_index, right_index + 1, prefix))
            if left_atom is not None:
                pending.append((left_index + 1, right_index, (*prefix, left_atom)))
        elif left_atom is not None and right_atom is not None:
            for atom in intersect_atoms(left_atom, right_atom):
                pending.append((left_index + 1, right_index + 1, (*prefix, atom)))


def _intersect_characters(left: str, right: str) -> list[str]:
    for narrow, wide in ((left, right), (right, left)):
        if narrow == wide or wide == "?" or ((character := parse_literal(narrow)) and fnmatchcase(character, wide)):
            return [narrow]
    return []


def _split_atoms(segment: str) -> list[str]:
    return [escape_glob(atom) if atom == "[" else atom for atom in re.findall(_ATOM_PATTERN, segment)]


def _intersect_segments(left: str, right: str) -> list[str]:
    if left == right:
        return [left]
    for narrow, wide in ((left, right), (right, left)):
        if not _has_wildcard(narrow):
            return [narrow] if fnmatchcase(narrow, wide) else []
    intersections = _intersect_sequences(_split_atoms(left), _split_atoms(right), "*", _intersect_characters)
    return ["".join(atoms) for atoms in islice(intersections, _MAX_INTERSECTION_PATTERNS)]


def intersect_patterns(left: Sequence[str], left_set: PathSet, right: Sequence[str], root: str) -> tuple[str, ...]:
    """Return patterns that match only the paths that both `left` and `right` match. `left_set` indexes `left`."""
    root_pattern = _anchor_pattern(".", root)
    searches = [(pattern, left_set) for pattern in right]
    if any(_has_wildcard(pattern) for pattern in right):
        right_set = PathSet(right, root)
        searches += [(pattern, right_set) for pattern in left]
    results: dict[str, None] = {}
    for pattern, other_set in searches:
        segments = _anchor_pattern(pattern, root).split("/")
        for candidate in other_set.iter_candidates(pattern):
            intersections = _intersect_sequences(segments, candidate.split("/"), "**", _intersect_segments)
            for intersection in islice(intersections, _MAX_INTERSECTION_PATTERNS):
                result = "/".join(intersection)
                is_under_root = f"{result}/".startswith(f"{root_pattern}/")
                results["." + result.removeprefix(root_pattern) if is_under_root else result or "/"] = None
    return tuple(results)


def covers_path_pattern(wide: str, narrow: str, root: str) -> bool:
    """Whether `wide` matches every path that `narrow` matches. An unusual pair may give False although it does."""
    wide_segments, narrow_segments = (_anchor_pattern(pattern, root).split("/") for pattern in (wide, narrow))
    return _covers_sequence(wide_segments, narrow_segments, "**", _covers_segment)


def _covers_segment(wide: str, narrow: str) -> bool:
    return _covers_sequence(_split_atoms(wide), _split_atoms(narrow), "*", _covers_character)


def _covers_character(wide: str, narrow: str) -> bool:
    return _intersect_characters(narrow, wide) == [narrow]


def _covers_sequence(
    wide: Sequence[str], narrow: Sequence[str], star: str, covers_atom: Callable[[str, str], bool]
) -> bool:
    """Whether `wide` matches `narrow`, read as plain atoms. Only `star` matches a `star`."""
    matched = [True] + [False] * len(narrow)  # for each prefix of `narrow`: whether `wide` so far matches it
    for expected in wide:
        if expected == star:
            matched = list(accumulate(matched, or_))
        else:
            pairs = zip(matched, narrow, strict=False)
            matched = [False] + [previous and atom != star and covers_atom(expected, atom) for previous, atom in pairs]
    return matched[-1]


def covers_tool(pattern: str, name: str) -> bool:
    """Whether `pattern` matches the tool `name`. `*` stops at `:` and `/`, and `**` matches anything.

    If `name` is a pattern too: whether `pattern` matches every tool that `name` matches.
    """
    if "*" not in pattern:
        return pattern == name
    if not name.startswith(pattern.partition("*")[0]):
        return False
    atoms = re.findall(_TOOL_ATOM_PATTERN, name)
    matched = [True] + [False] * len(atoms)  # for each prefix of `name`: whether the pattern so far matches it
    for expected in re.findall(_TOOL_ATOM_PATTERN, pattern):
        if expected[0] != "*":
            matched = [False] + [previous and atom == expected for previous, atom in zip(matched, atoms, strict=False)]
            continue
        for index, atom in enumerate(atoms):
            matched[index + 1] |= matched[index] and (expected != "*" or (len(atom) == 1 and atom not in ":/"))
    return matched[-1]
