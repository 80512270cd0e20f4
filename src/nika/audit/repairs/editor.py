"""Edits to YAML text that preserve everything else in it, comments and layout included."""

import json
import re
from typing import Any, NamedTuple

from nika.language.parser.list_form import is_list_form
from nika.language.yaml_parser import parse_yaml
from nika.language.yaml_tree import Node

UNSAFE_LAYOUT = "its layout cannot be rewritten safely"

_PLAIN_SCALAR_PATTERN = r"(?ia)(?!(true|false|null|yes|no|on|off)$)[a-z_][\w-]*"


class CannotRepairError(Exception):
    """The file must be left unchanged. Each argument is a reason."""


class _Edit(NamedTuple):
    start: int
    end: int
    replacement: str


def get_entries(node: Node | None) -> dict[str, Node]:
    """Return the entries of `node` if it is a mapping, or else none."""
    return node.value if node and isinstance(node.value, dict) else {}


def is_flow_style(node: Node) -> bool:
    """Return whether the collection `node` is written in brackets."""
    return node.source.text[node.start] in "{["


class YamlEditor:
    """Collects edits until `apply_edits` applies them and parses the text again. Pending edits must not overlap.

    Attributes:
        root: The current syntax tree. Offsets and nodes are valid only until the next `apply_edits`.
        text: The current text.
        was_list_form: Whether the original text was in the list form.
        notes: A message for the user about each change, and each one that was not made.
    """

    def __init__(self, root: Node) -> None:
        self.root = root
        self.text = root.source.text
        self.was_list_form = is_list_form(root)
        self.notes: list[str] = []
        self._is_json = bool(re.match(r'\s*\{\s*"', self.text))
        self._edits: list[_Edit] = []

    @property
    def tasks(self) -> dict[str, Node]:
        """The task nodes by name; none while `tasks` is still a list."""
        return get_entries(self.root.get("tasks"))

    def apply_edits(self) -> None:
        """Apply the pending edits, and raise CannotRepairError if the result is not valid YAML."""
        if not self._edits:
            return
        pieces: list[str] = []
        offset = 0
        for edit in sorted(self._edits, key=lambda edit: (edit.start, edit.end)):
            pieces += self.text[offset : edit.start], edit.replacement
            offset = max(offset, edit.end)
        self.text, self._edits = "".join(pieces) + self.text[offset:], []
        root, errors = parse_yaml(self.text)
        if root is None or errors:
            raise CannotRepairError(UNSAFE_LAYOUT)
        self.root = root

    def replace_text(self, start: int, end: int, replacement: str) -> None:
        """Queue the replacement of `text[start:end]`."""
        self._edits.append(_Edit(start, end, replacement))

    def insert_text(self, offset: int, text: str) -> None:
        """Queue the insertion of `text` at `offset`."""
        self.replace_text(offset, offset, text)

    def format_inline(self, data: Any) -> str:
        """Return `data` on one line, as JSON if the file is JSON."""
        if self._is_json:
            return json.dumps(data, ensure_ascii=False)
        if isinstance(data, dict):
            entries = ", ".join(self.format_entry(key, value) for key, value in data.items())
            return f"{{ {entries} }}" if data else "{}"
        if isinstance(data, list):
            return f"[{', '.join(map(self.format_inline, data))}]"
        is_plain = isinstance(data, str) and re.fullmatch(_PLAIN_SCALAR_PATTERN, data)
        return data if is_plain else json.dumps(data, ensure_ascii=False)

    def format_entry(self, key: str, value: Any) -> str:
        """Return `key: value` on one line."""
        return f"{self.format_inline(key)}: {self.format_inline(value)}"

    def replace_value(self, node: Node, data: Any) -> None:
        """Queue the replacement of `node` with `data`, on one line."""
        self.replace_text(node.start, node.end, self.format_inline(data))

    def rename_key(self, node: Node, new_key: str) -> None:
        """Queue the replacement of the key whose value is `node`."""
        self.replace_text(node.key_start, node.key_end, self.format_inline(new_key))

    def find_line_start(self, offset: int) -> int:
        """Return the offset of the first character on the line of `offset`."""
        return self.text.rfind("\n", 0, offset) + 1

    def find_line_end(self, offset: int) -> int:
        """Return the offset of the line break after `offset`, or the end of the text."""
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def get_indentation(self, offset: int) -> str:
        """Return the spaces that indent a line to the column of `offset`."""
        return " " * (offset - self.find_line_start(offset))

    def indent_lines(self, start: int, end: int) -> None:
        """Indent by two columns each non-empty line that begins between `start` and `end`."""
        for match in re.compile(r"\n(?=[^\n])").finditer(self.text, start - 1, end):
            self.insert_text(match.end(), "  ")

    def insert_entries(self, mapping: Node, entries: dict[str, Any], after: Node | None = None) -> None:
        """Add `entries` to `mapping`, after its value `after`, or else first."""
        lines = []
        for key, value in entries.items():
            if isinstance(value, dict) and value and not is_flow_style(mapping):
                lines.append(f"{self.format_inline(key)}:")
                lines += (f"  {self.format_entry(name, item)}" for name, item in value.items())
            else:
                lines.append(self.format_entry(key, value))
        self.insert_lines(mapping, lines, after)

    def insert_lines(self, mapping: Node, lines: list[str], after: Node | None = None) -> None:
        """Add formatted `lines` to `mapping`, after its value `after`, or else first."""
        if not lines:
            return
        if not mapping.value:
            self.insert_text(mapping.start + 1, ", ".join(lines))
            return
        first_key_start = next(iter(mapping.value.values())).key_start
        separator = ", " if is_flow_style(mapping) else f"\n{self.get_indentation(first_key_start)}"
        if after is None:
            self.insert_text(first_key_start, "".join(line + separator for line in lines))
        else:
            offset = after.end if is_flow_style(mapping) else self.find_line_end(after.end)
            self.insert_text(offset, "".join(separator + line for line in lines))

    def remove_entry(self, mapping: Node, node: Node) -> None:
        """Remove the entry `node`, with its comments. Only one removal from `mapping` may be pending."""
        if not is_flow_style(mapping):
            start, end = self.find_line_start(node.key_start), self.find_line_end(node.end)
            if start:
                self.replace_text(start - 1, end, "")
            else:
                self.replace_text(0, end + 1, "")
        elif comma := re.compile(r"\s*, *").match(self.text, node.end):
            self.replace_text(node.key_start, comma.end(), "")
        else:
            sibling_ends = (sibling.end for sibling in mapping.value.values() if sibling.end < node.end)
            previous_end = max(sibling_ends, default=node.key_start)
            follows_comment = "#" in self.text[previous_end : node.key_start]
            self.replace_text(node.key_start if follows_comment else previous_end, node.end, "")

    def remove_entry_keeping_comments(self, mapping: Node, node: Node) -> None:
        """Remove the entry `node`, which must contain only names and numbers, since any ` #` is taken as a comment."""
        self.remove_entry(mapping, node)
        end = node.end if is_flow_style(mapping) else self.find_line_end(node.end)
        comments = re.findall(r"\s(#.*)", self.text[node.key_start : end])
        line_start, indentation = self.find_line_start(node.key_start), self.get_indentation(node.key_start)
        if is_flow_style(mapping) or not line_start:
            self.insert_text(node.key_start, "".join(f" {comment}\n{indentation}" for comment in comments))
        else:
            self.insert_text(line_start - 1, "".join(f"\n{indentation}{comment}" for comment in comments))

    def nest_value(self, mapping: Node, node: Node, key: str) -> None:
        """Change the entry `a: VALUE` of `mapping` to `a: {key: VALUE}`."""
        if is_flow_style(mapping):
            self.insert_text(node.start, f"{{{self.format_inline(key)}: ")
            self.insert_text(node.end, "}")
        else:
            colon_end = self.text.index(":", node.key_end) + 1
            self.insert_text(colon_end, f"\n{self.get_indentation(node.key_start)}  {key}:")
            self.indent_lines(colon_end, node.end)

    def convert_list_to_mapping(self, items: Node, keys: list[str]) -> None:
        """Give each mapping in the list `items` one of `keys`. An `id` on an item's first line is replaced by it."""
        if is_flow_style(items):
            self.replace_text(items.start, items.start + 1, "{")
            self.replace_text(items.end - 1, items.end, "}")
            for item, key in zip(items.value, keys, strict=True):
                self.insert_text(item.start, f"{self.format_inline(key)}: ")
            return
        is_unindented = self.get_indentation(items.start) == self.get_indentation(items.key_start)
        if is_unindented:
            self.indent_lines(items.key_end, items.end)
        previous_end = items.key_end
        for item, key in zip(items.value, keys, strict=True):
            dash = re.compile(r"(?m)^ *-").search(self.text, previous_end, item.start)
            if dash is None:
                raise CannotRepairError(UNSAFE_LAYOUT)
            dash_offset, heading, id_node = dash.end() - 1, f"{self.format_inline(key)}:", item.get("id")
            if is_flow_style(item) or "\n" in self.text[dash_offset : item.start]:
                self.replace_text(dash_offset, dash_offset + 1, heading)
            elif id_node and id_node.key_start == item.start:
                self.replace_text(dash_offset, id_node.end, heading)
            else:
                indentation = self.get_indentation(item.start) + ("  " if is_unindented else "")
                self.replace_text(dash_offset, item.start, f"{heading}\n{indentation}")
            previous_end = item.end
