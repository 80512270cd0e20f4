"""Parses users' YAML data files. Unlike a workflow, they may use aliases, merge keys and keys such as `200`."""

from typing import Any

from nika.errors import NikaError
from nika.language.yaml_parser import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, TreeBuilder, normalize_text
from nika.language.yaml_tree import Node

MAX_EXPANDED_VALUES = 1_000_000  # the number of values that aliases may add to a document
_MERGE_KEY = object()  # distinct from a quoted "<<"


def load_yaml_data(text: str) -> Any:
    """Return the JSON data in `text`. A key that is not a string becomes its source text.

    Raises:
        NikaError: `text` is invalid, or its aliases expand beyond the size or depth limits.
    """
    builder = _DataTreeBuilder(normalize_text(text))
    return builder.expand_node(builder.build_tree_or_raise(), 0)


class _DataTreeBuilder(TreeBuilder):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._remaining_values = len(text) + MAX_EXPANDED_VALUES
        self._remaining_characters = len(text) + MAX_DOCUMENT_BYTES

    def handle_anchor(self, name: str, node: Node) -> None:
        self.anchors[name] = node

    def handle_alias(self, name: str, start: int, end: int) -> Node:
        if name not in self.anchors:
            detail = f"There is no anchor `&{name}` above this."
            self.add_finding("NIKA-YAML-002", detail, "Quote it if it is text.", start, end)
        return Node(self.anchors[name].value if name in self.anchors else None, self.source, start, end - start)

    def handle_special_key(self, parent: Node, key: Node, node: Node) -> None:
        name = key.value if isinstance(key.value, str) else key.raw
        entry_key = _MERGE_KEY if key.raw == "<<" else name
        if entry_key in parent.value:
            self.add_finding("NIKA-YAML-004", f"The key `{name}` is here twice.", "Remove one.", key.start, key.end)
        parent.value[entry_key] = node

    def expand_node(self, node: Node, depth: int) -> Any:
        """Return the data of `node`, with aliases copied and merge keys applied."""
        value = node.value
        self._remaining_values -= 1
        self._remaining_characters -= len(value) if isinstance(value, str) else 0
        if self._remaining_values < 0 or self._remaining_characters < 0:
            raise NikaError("NIKA-YAML-010", "its aliases expand beyond the size limit. Use fewer of them.")
        if depth > MAX_DOCUMENT_DEPTH:
            message = f"line {node.span.line}: aliases nest over {MAX_DOCUMENT_DEPTH} levels, or form a cycle."
            raise NikaError("NIKA-YAML-009", message)
        if isinstance(value, list):
            return [self.expand_node(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        self._remaining_characters -= sum(len(key) for key in value if key is not _MERGE_KEY)
        data = {key: self.expand_node(item, depth + 1) for key, item in value.items()}
        merge_sources = data.pop(_MERGE_KEY, [])
        inherited: dict[str, Any] = {}
        for source in merge_sources if isinstance(merge_sources, list) else [merge_sources]:
            if not isinstance(source, dict):
                raise NikaError("NIKA-YAML-003", f"line {value[_MERGE_KEY].key_span.line}: `<<` merges only mappings.")
            inherited |= {key: item for key, item in source.items() if key not in inherited}
        return inherited | data if inherited else data
