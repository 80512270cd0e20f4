"""A YAML document as a tree of nodes that know their source positions.

A node stores character offsets. Lines and columns are computed only when a span is requested.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from msgspec import Struct

from nika.language.findings import Span


class SourceText(Sequence[str]):
    """The text that a tree was parsed from, as a sequence of lines."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._cached_line: tuple[int | None, str] = None, ""

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate([len(line) + 1 for line in self.text.split("\n")[:-1]])]

    def __len__(self) -> int:
        return len(self._line_starts)

    def __getitem__(self, index: Any) -> str:
        if index != self._cached_line[0]:  # a JSON document may be one very long line, which is costly to copy
            start = self._line_starts[index]
            end = self.text.find("\n", start)
            self._cached_line = index, self.text[start : end if end >= 0 else None]
        return self._cached_line[1]

    def get_span(self, start: int, end: int) -> Span:
        """Convert the character offsets `start` and `end` to lines and columns."""
        line_starts = self._line_starts
        line = bisect_right(line_starts, start)
        is_single_line = line == len(line_starts) or end < line_starts[line]
        end_line = line if is_single_line else bisect_right(line_starts, end, line)
        return Span(line, start - line_starts[line - 1] + 1, end_line, end - line_starts[end_line - 1] + 1)


class Node(Struct, gc=False, eq=False):
    """A YAML value, with its position and the position of the key that holds it.

    Only `start` is an absolute offset. The other positions are relative, since small integers need no allocation.
    """

    value: Any  # a scalar, a list of nodes, or a dict of nodes
    source: SourceText
    start: int
    size: int
    key_gap: int = 0  # from the start of the key to `start`
    key_size: int = 0  # 0 unless the node is the value of a key

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def key_start(self) -> int:
        return self.start - self.key_gap

    @property
    def key_end(self) -> int:
        return self.key_start + self.key_size

    @property
    def span(self) -> Span:
        return self.source.get_span(self.start, self.end)

    @property
    def key_span(self) -> Span:
        """The span of the node's key, or its own span if it has no key."""
        return self.source.get_span(self.key_start, self.key_end) if self.key_size else self.span

    @property
    def raw(self) -> str:
        """The node's source text, with its quotes and escapes."""
        return self.source.text[self.start : self.end]

    def with_key_range(self, key_start: int, key_size: int) -> Node:
        """Return a copy whose `key_span` is the given range of the source."""
        return Node(self.value, self.source, self.start, self.size, self.start - key_start, key_size)

    def get(self, key: str) -> Node | None:
        """Return the child under `key`; None if it is absent, or if this node is not a mapping."""
        return self.value.get(key) if type(self.value) is dict else None

    def to_data(self) -> Any:
        """Return the value as JSON data, without positions."""
        value = self.value
        if type(value) is dict:
            return {key: node.to_data() for key, node in value.items()}
        return [node.to_data() for node in value] if type(value) is list else value


def find_span(node: Node, *path: str | int, key: bool = False) -> Span:
    """Return the span of the deepest node that exists on `path`; with `key`, the span of the last key.

    Where `path` leaves the tree at a collection, the result is that collection's key, not all of its lines.
    """
    for segment in path:
        value = node.value
        indexes = range(len(value)) if isinstance(value, list) and isinstance(segment, int) else ()
        if segment in (value if isinstance(value, dict) else indexes):
            node = value[segment]
        else:
            return node.key_span if isinstance(value, dict | list) else node.span
    return node.key_span if key else node.span
