"""The hunks of a unified diff, in time that grows little faster than the number of lines.

`difflib` is quadratic. Here, the lines that occur once on each side are matched first, as in patience diff. Myers's
algorithm then compares the ranges between them, within a limit of steps.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from io import StringIO

_CONTEXT_LINES = 3
_MAX_STEPS_PER_LINE = 50  # a range that needs more is shown as replaced

type _Edit = tuple[int, int, int, int]  # the start and end of the old lines, and of the new lines that replace them
type _Run = tuple[int, int, int]  # the start in the old lines and in the new, and the number of equal lines
type _RunChain = tuple[_Run, _RunChain] | None  # a linked list, last run first


def format_hunks(old_text: str, new_text: str) -> tuple[str, int, int]:
    """Return the hunks that turn `old_text` into `new_text`, and the numbers of added and of removed lines."""
    old, new = (StringIO(text, newline="\n").readlines() for text in (old_text, new_text))
    edits = list(_iter_edits(old, new))
    groups: list[list[_Edit]] = []
    for edit in edits:
        if groups and edit[0] - groups[-1][-1][1] <= 2 * _CONTEXT_LINES:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    text = "".join(line for group in groups for line in _iter_hunk_lines(group, old, new))
    return text, sum(end - start for _, _, start, end in edits), sum(end - start for start, end, _, _ in edits)


def _iter_edits(old: list[str], new: list[str]) -> Iterator[_Edit]:
    old_start = new_start = 0
    for old_end, new_end in (*_match_unique_lines(old, new), (len(old), len(new))):
        if old_start < old_end or new_start < new_end:
            yield from _compare_range(old, new, old_start, old_end, new_start, new_end)
        old_start, new_start = old_end + 1, new_end + 1


def _match_unique_lines(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the longest ascending sequence of index pairs of lines that occur once in `old` and once in `new`."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {line: index for index, line in enumerate(new) if new_counts[line] == 1}
    tails: list[int] = []  # for each length, the smallest index in `new` at which a sequence of that length ends
    matches: dict[int, tuple[int, int]] = {}  # by index in `new`: the index in `old`, and the previous index in `new`
    for old_index, line in enumerate(old):
        if old_counts[line] == 1 and (new_index := new_indexes.get(line)) is not None:
            length = bisect_left(tails, new_index)
            matches[new_index] = old_index, tails[length - 1] if length else -1
            tails[length : length + 1] = [new_index]
    pairs, new_index = [], tails[-1] if tails else -1
    while new_index >= 0:
        old_index, previous_index = matches[new_index]
        pairs.append((old_index, new_index))
        new_index = previous_index
    return pairs[::-1]


def _compare_range(
    old: list[str], new: list[str], old_start: int, old_end: int, new_start: int, new_end: int
) -> Iterator[_Edit]:
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    old_position, new_position = old_start, new_start
    matches = _match_common_runs(old[old_start:old_end], new[new_start:new_end])
    for old_offset, new_offset, length in (*matches, (old_end - old_start, new_end - new_start, 0)):
        old_match, new_match = old_start + old_offset, new_start + new_offset
        if old_position < old_match or new_position < new_match:
            yield old_position, old_match, new_position, new_match
        old_position, new_position = old_match + length, new_match + length


def _match_common_runs(old: list[str], new: list[str]) -> list[_Run]:
    """Return the runs of equal lines that a shortest edit script keeps, or none if that takes too many steps."""
    if set(old).isdisjoint(new):
        return []
    remaining_steps = _MAX_STEPS_PER_LINE * (len(old) + len(new))
    # By diagonal (index in `old` minus index in `new`): the furthest index in `old`, and the runs that lead there.
    paths: dict[int, tuple[int, _RunChain]] = {1: (0, None)}
    edit_count = 0
    while remaining_steps > 0:
        for diagonal in range(-edit_count, edit_count + 1, 2):
            is_insertion = diagonal == -edit_count or (
                diagonal != edit_count and paths[diagonal - 1][0] < paths[diagonal + 1][0]
            )
            start, chain = paths[diagonal + 1 if is_insertion else diagonal - 1]
            start = end = start + (not is_insertion)
            while end < len(old) and end - diagonal < len(new) and old[end] == new[end - diagonal]:
                end += 1
            if end > start:
                chain = ((start, start - diagonal, end - start), chain)
            if end >= len(old) and end - diagonal >= len(new):
                return _list_runs(chain)
            paths[diagonal] = end, chain
            remaining_steps -= 1 + end - start
        edit_count += 1
    return []


def _list_runs(chain: _RunChain) -> list[_Run]:
    runs = []
    while chain:
        run, chain = chain
        runs.append(run)
    return runs[::-1]


def _iter_hunk_lines(edits: list[_Edit], old: list[str], new: list[str]) -> Iterator[str]:
    leading_count, trailing_count = min(_CONTEXT_LINES, edits[0][0]), min(_CONTEXT_LINES, len(old) - edits[-1][1])
    position, hunk_end = edits[0][0] - leading_count, edits[-1][1] + trailing_count
    new_range = _format_range(edits[0][2] - leading_count, edits[-1][3] + trailing_count)
    yield f"@@ -{_format_range(position, hunk_end)} +{new_range} @@\n"
    for old_start, old_end, new_start, new_end in edits:
        yield from _prefix_lines(" ", old[position:old_start])
        yield from _prefix_lines("-", old[old_start:old_end])
        yield from _prefix_lines("+", new[new_start:new_end])
        position = old_end
    yield from _prefix_lines(" ", old[position:hunk_end])


def _format_range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _prefix_lines(prefix: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield prefix + line if line.endswith("\n") else f"{prefix}{line}\n\\ No newline at end of file\n"
