"""Parses the language's profile of YAML 1.2 into a tree of `Node`s.

libyaml supplies the events. Scalars are resolved here, because its own rules are those of YAML 1.1. Nothing recurses
until the depth is known to be within `MAX_DOCUMENT_DEPTH`.
"""

import re
from math import isfinite
from typing import Any

from nika.errors import NikaError
from nika.language.findings import FILE_START, Finding
from nika.language.yaml_tree import Node, SourceText

MAX_DOCUMENT_DEPTH = 64
MAX_DOCUMENT_BYTES = 32 << 20
MAX_PORTABLE_DOCUMENT_BYTES = 1 << 20
MAX_PORTABLE_SCALAR_BYTES = 64 << 10

_KEYWORD_VALUES = {
    spelling: value
    for keyword, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (keyword, keyword.title(), keyword.upper())
}
_NUMBER_PATTERN = (
    r"(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_NUMBER_FIRST_CHARACTERS = frozenset("0123456789+-.")
_MAX_INTEGER_LENGTH = 250
_CORE_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPES_BY_TAG = {
    _CORE_TAG_PREFIX + name: type_
    for name, type_ in (("int", int), ("float", float), ("bool", bool), ("null", type(None)))
}
_QUOTE_TEMPLATE_FIX = 'Inside `{ }` and `[ ]`, a template must be quoted: "${{ … }}".'


def parse_yaml(text: str, *, portable: bool = False) -> tuple[Node | None, list[Finding]]:
    """Return the tree of the normalized `text`, and its violations of the profile. A syntax error gives no tree."""
    builder = TreeBuilder(text, portable=portable)
    return builder.build_tree(), builder.findings


def load_yaml(text: str) -> Any:
    """Return the data in `text`, or raise NikaError for its first violation of the profile."""
    return TreeBuilder(normalize_text(text)).build_tree_or_raise().to_data()


def normalize_text(text: str) -> str:
    """Remove a byte-order mark, and convert line endings to LF."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def build_size_finding(max_bytes: int) -> Finding:
    """Build the finding for a document that is larger than `max_bytes`."""
    detail = f"The document is larger than {max_bytes >> 20} MiB."
    return Finding("NIKA-YAML-010", detail, FILE_START, fix="Move its data to a file that a task reads, or split it.")


class _CharacterMask:
    """Hides from libyaml what YAML 1.2 and JSON allow, and YAML 1.1 does not.

    libyaml treats U+0085, U+2028 and U+2029 as line breaks, and rejects some other characters and escaped surrogate
    pairs. Each is replaced by one unused character, so offsets in `masked_text` are those of the source.
    """

    _UNSUPPORTED_CHARACTER = "[\x7f-\x9f\u2028\u2029\ufffe\uffff]"
    _SURROGATE_PAIR = r"\\(u[dD][89abAB][0-9a-fA-F]{2})\\(u[dD][c-fC-F][0-9a-fA-F]{2})"

    def __init__(self, text: str) -> None:
        used_codes = {*map(ord, set(text)), *(int(code, 16) for code in re.findall(r"\\U([0-9a-fA-F]{8})", text))}
        unused_characters = (chr(code) for code in range(0x10FFFD, 0xFFFF, -1) if code not in used_codes)
        self._backslash = backslash = next(unused_characters, "\\")
        replacements = dict(zip(set(re.findall(self._UNSUPPORTED_CHARACTER, text)), unused_characters, strict=False))
        self._originals = str.maketrans({backslash: "\\"} | {new: old for old, new in replacements.items()})
        self.masked_text = re.sub(
            rf"\\\\|{self._SURROGATE_PAIR}",
            lambda match: f"{backslash}{match[1]}{backslash}{match[2]}" if match[1] else match[0],
            text.translate(str.maketrans(replacements)),
        )

    @classmethod
    def is_needed(cls, text: str) -> bool:
        has_unsupported = "\x7f" in text if text.isascii() else re.search(cls._UNSUPPORTED_CHARACTER, text)
        return bool(has_unsupported) or "\\ud" in text or "\\uD" in text

    def unmask_scalar(self, value: str, style: str | None) -> str:
        """Restore the original characters. Surrogate pairs are escapes only in the double-quoted `style`."""
        if style != '"' or self._backslash not in value:
            return value.translate(self._originals)
        chunks = re.split(f"{re.escape(self._backslash)}u(....).u(....)", value)
        output = [chunks[0].translate(self._originals)]
        for high, low, following_text in zip(chunks[1::3], chunks[2::3], chunks[3::3], strict=True):
            output += bytes.fromhex(high + low).decode("utf-16-be"), following_text.translate(self._originals)
        return "".join(output)


class TreeBuilder:
    """Builds the tree of one document. A subclass relaxes the profile by overriding the `handle_*` methods."""

    def __init__(self, text: str, *, portable: bool = False) -> None:
        self.source = SourceText(text)
        self.findings: list[Finding] = []
        self.anchors: dict[str, Node] = {}
        self._portable = portable

    def add_finding(self, code: str, detail: str, fix: str, start: int, end: int) -> None:
        self.findings.append(Finding(code, detail, self.source.get_span(start, end), fix=fix))

    def build_tree_or_raise(self) -> Node:
        """Return the root node, or raise the first finding as a NikaError."""
        root = self.build_tree()
        if root is None or self.findings:
            finding = self.findings[0]
            location = f"line {finding.span.line}, column {finding.span.column}"
            raise NikaError(finding.code, f"{location}: {finding.detail} {finding.fix}")
        return root

    def build_tree(self) -> Node | None:
        """Return the root node, or None after an error that stops parsing. Errors are added to `findings`."""
        from yaml import MarkedYAMLError
        from yaml.reader import ReaderError

        text = self.source.text
        if len(text) > MAX_DOCUMENT_BYTES:
            self.findings.append(build_size_finding(MAX_DOCUMENT_BYTES))
            return None
        mask = _CharacterMask(text) if _CharacterMask.is_needed(text) else None
        try:
            return self._consume_events(mask)
        except MarkedYAMLError as error:
            from nika.language.yaml_quotes import find_unclosed_quote

            offset = min(error.problem_mark.index if error.problem_mark else 0, len(text))
            reason = str(error.problem)
            if "nesting depth" in reason:  # libyaml looks ahead, so it may reach its own limit first
                self._report_excessive_depth(offset)
                return None
            if (quote_offset := find_unclosed_quote(mask.masked_text if mask else text, error)) is not None:
                self._report_unclosed_quote(quote_offset)
                return None
            if error.context_mark:
                reason += f", {error.context} from line {self._get_line_number(error.context_mark.index)}"
        except ReaderError, UnicodeEncodeError:
            match = re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", text)
            offset = match.start() if match else 0
            reason = f"it holds the character U+{ord(text[offset]):04X}"
        fix = self._suggest_syntax_fix(offset)
        self.add_finding(
            "NIKA-PARSE-001", f"This is not valid YAML: {reason}.", fix, offset, min(offset + 1, len(text))
        )
        return None

    def _consume_events(self, mask: _CharacterMask | None) -> Node | None:
        """Assemble libyaml's events into a tree. This loop dominates parsing time, so the common cases are inlined."""
        from yaml import events
        from yaml._yaml import CParser

        source, text, portable = self.source, self.source.text, self._portable
        get_event: Any = CParser(mask.masked_text if mask else text).get_event
        scalar, mapping_start, sequence_start = events.ScalarEvent, events.MappingStartEvent, events.SequenceStartEvent
        has_no_break_space = ":\xa0" in text
        interned_strings: dict[str, str] = {}
        documents: list[Node] = []
        parent = Node(documents, source, 0, 0)
        ancestors: list[Node] = []
        siblings: Any = documents  # `parent.value`
        pending_key: Node | None = None
        end = 0  # of the latest value
        while True:
            event = get_event()
            event_type = type(event)
            if event_type is scalar:
                value = event.value if mask is None else mask.unmask_scalar(event.value, event.style)
                start, end = event.start_mark.index, event.end_mark.index
                node = Node(interned_strings.setdefault(value, value), source, start, end - start)
                if event.tag:
                    self._apply_tag(node, event.tag)
                elif not event.style:
                    if value in _KEYWORD_VALUES:
                        node.value = _KEYWORD_VALUES[value]
                    elif value[0] in _NUMBER_FIRST_CHARACTERS:
                        self._resolve_number(node)
                    elif has_no_break_space:
                        self._check_no_break_space(node)
                elif event.style in "|>":
                    node.size = len(text[start:end].rstrip())
                    end = node.end
                if portable and len(value.encode()) > MAX_PORTABLE_SCALAR_BYTES:
                    detail, fix = "A portable value is at most 64 KiB.", "Put the text in a file that a task reads."
                    self.add_finding("NIKA-YAML-005", detail, fix, node.start, node.start + 1)
            elif event_type is mapping_start or event_type is sequence_start:
                is_mapping = event_type is mapping_start
                node = Node({} if is_mapping else [], source, event.start_mark.index, 1)
                if len(ancestors) == MAX_DOCUMENT_DEPTH:
                    self._report_excessive_depth(node.start)
                    return None
                if event.tag and event.tag not in ("!", _CORE_TAG_PREFIX + ("map" if is_mapping else "seq")):
                    self._report_invalid_tag(node, event.tag)
            elif event_type is events.MappingEndEvent or event_type is events.SequenceEndEvent:
                closing_end = event.end_mark.index
                if closing_end != event.start_mark.index:  # a closing bracket; a block ends with its last value
                    end = closing_end
                parent.size = end - parent.start
                parent = ancestors.pop()
                siblings = parent.value
                continue
            elif event_type is events.AliasEvent:
                end = event.end_mark.index
                node = self.handle_alias(event.anchor, event.start_mark.index, end)
            elif event_type is events.StreamEndEvent:
                return documents[0] if documents else Node(None, source, 0, 0)
            elif event_type is events.DocumentStartEvent and documents:
                start = event.start_mark.index
                detail, fix = "A second YAML document starts here.", "Keep one document per file."
                self.add_finding("NIKA-PARSE-001", detail, fix, start, start + len("---"))
                return documents[0]
            else:
                continue

            if event.anchor and event_type is not events.AliasEvent:
                self.handle_anchor(event.anchor, node)
            if type(siblings) is list:
                siblings.append(node)
            elif pending_key is None:
                pending_key = node
            else:
                name = pending_key.value
                node.key_gap, node.key_size = node.start - pending_key.start, pending_key.size
                if type(name) is str and name not in siblings and name != "<<":
                    siblings[name] = node
                else:
                    self.handle_special_key(parent, pending_key, node)
                pending_key = None
            if event_type is mapping_start or event_type is sequence_start:
                if pending_key is node:
                    detail = "A list or a mapping cannot be a key."
                    self.add_finding("NIKA-YAML-007", detail, _QUOTE_TEMPLATE_FIX, node.start, node.start + 1)
                    return None
                ancestors.append(parent)
                parent, siblings = node, node.value

    def handle_anchor(self, name: str, node: Node) -> None:
        """Reject the anchor `&name` on `node`."""
        self.anchors[name] = node
        detail = f"The anchor `&{name}` is not allowed: a file must show all that it means."
        fix = "Remove it. A shared value can go under `const:`."
        self.add_finding("NIKA-YAML-001", detail, fix, node.start, node.start + len(name) + 1)

    def handle_alias(self, name: str, start: int, end: int) -> Node:
        """Reject the alias `*name`, and return a node of its anchor's type, which avoids a second finding."""
        fix = "Write the value out, or quote text that starts with `*`."
        self.add_finding("NIKA-YAML-002", f"The alias `*{name}` is not allowed.", fix, start, end)
        value = self.anchors[name].value if name in self.anchors else f"*{name}"
        return Node(type(value)() if isinstance(value, dict | list) else value, self.source, start, end - start)

    def handle_special_key(self, parent: Node, key: Node, node: Node) -> None:
        """Reject a `key` that is not a string, is a duplicate, or is the merge key. `node` is its value."""
        name, entries = key.value, parent.value
        if not isinstance(name, str):
            fix = f'Write it as `"{key.raw}"`.'
            self.add_finding("NIKA-YAML-007", f"The key `{key.raw}` is not a string.", fix, key.start, key.end)
            entries.setdefault(key.raw, node)
        elif name in entries:
            detail = f"The key `{name}` is already on line {entries[name].key_span.line}."
            for code in ("NIKA-PARSE-017", "NIKA-YAML-004"):
                self.add_finding(code, detail, "Remove or rename one of the two.", key.start, key.end)
        elif key.raw == "<<":
            self.add_finding("NIKA-YAML-003", "A merge key is not allowed.", "Write the keys out.", key.start, key.end)
        else:
            entries[name] = node

    def _resolve_number(self, node: Node) -> None:
        text = node.value
        if text.isascii() and text.isdigit() and len(text) <= _MAX_INTEGER_LENGTH:  # most files need no more
            node.value = int(text)
            return
        match = re.fullmatch(_NUMBER_PATTERN, text)
        if match is None:
            return
        if match.lastgroup in ("decimal", "prefixed") and len(text) <= _MAX_INTEGER_LENGTH:
            node.value = int(text, 10 if match.lastgroup == "decimal" else 0)
        elif match.lastgroup == "float" and isfinite(float(text)):
            node.value = float(text)
        else:
            node.value = 0
            detail = f"`{text[:40]}` is not a number that JSON can hold."
            self.add_finding("NIKA-YAML-008", detail, "Quote it if it is text.", node.start, node.end)

    def _apply_tag(self, node: Node, tag: str) -> None:
        if tag in ("!", f"{_CORE_TAG_PREFIX}str"):
            return
        if node.value in _KEYWORD_VALUES:
            node.value = _KEYWORD_VALUES[node.value]
        else:
            self._resolve_number(node)
        if _TYPES_BY_TAG.get(tag) is float and type(node.value) is int:
            node.value = float(node.value)
        if _TYPES_BY_TAG.get(tag) is not type(node.value):
            self._report_invalid_tag(node, tag)

    def _check_no_break_space(self, node: Node) -> None:
        """Reject `key:<U+00A0>value` at the start of a line, which YAML parses as one string."""
        if re.match(r"[\w-]+:\xa0", node.raw) and not self.source[node.span.line - 1][: node.span.column - 1].strip():
            detail, fix = "This colon is followed by a no-break space, so it makes no key.", "Type a plain space."
            self.add_finding("NIKA-PARSE-001", detail, fix, node.start, node.end)

    def _report_invalid_tag(self, node: Node, tag: str) -> None:
        detail = f"The tag `{tag.replace(_CORE_TAG_PREFIX, '!!')}` is not allowed on this value."
        fix = "Remove it, or quote text that starts with `!`."
        self.add_finding("NIKA-YAML-006", detail, fix, node.start, node.end)

    def _report_excessive_depth(self, offset: int) -> None:
        detail = f"The document is nested more than {MAX_DOCUMENT_DEPTH} levels deep."
        self.add_finding("NIKA-YAML-009", detail, "Flatten it.", offset, offset + 1)

    def _report_unclosed_quote(self, offset: int) -> None:
        detail = "This is not valid YAML: the quote that opens here is not closed."
        fix = f"Add a closing `{self.source.text[offset]}` at the end of the value."
        self.add_finding("NIKA-PARSE-001", detail, fix, offset, offset + 1)

    def _get_line_number(self, offset: int) -> int:
        return self.source.get_span(offset, offset).line

    def _suggest_syntax_fix(self, error_offset: int) -> str:
        """Guess the cause of a syntax error from the text up to `error_offset`."""
        text, end = self.source.text, error_offset + 1
        if (space_offset := max(text.rfind(":\xa0", 0, end), text.rfind("\n\xa0", 0, end))) >= 0:
            return f"Line {self._get_line_number(space_offset + 1)} has a no-break space where a plain one is needed."
        if re.search(r"(?m)^ *//", text[: end + 1]):
            return "A comment starts with `#`, not `//`."
        line = text[text.rfind("\n", 0, error_offset) + 1 : end]
        if "\t" in line and not line.strip():
            return "Indent with spaces, not tabs."
        if line.startswith("`"):
            return "Remove the Markdown fence around it."
        if line.rstrip("{").endswith("$"):
            return _QUOTE_TEMPLATE_FIX
        if line.endswith(":") and line.count(":") > 1:
            return "Quote a value that holds `: `."
        return "Check the indentation, quotes and brackets here and just above."
