"""Parses a mapping that has a closed set of keys."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from msgspec import Struct

from nika.language.findings import Span
from nika.language.parser.diagnostics import INVALID, DiagnosticCollector, SpeculativeCollector
from nika.language.parser.fix_suggestions import format_flow_value
from nika.language.parser.node_parsers import NodeParser
from nika.language.yaml_tree import Node

# For each key, the names that other tools use for it, which a spelling comparison would not find.
_SYNONYMS = {
    "after": "needs depends dependencies requires wait_for",
    "args": "with arguments params parameters input inputs",
    "command": "run cmd",
    "cwd": "dir workdir working-directory working_dir",
    "exec": "run script bash",
    "for_each": "loop foreach matrix map with_items",
    "infer": "llm chat",
    "invoke": "uses call",
    "items": "in over list",
    "key": "name var variable",
    "max_attempts": "retries times count",
    "max_iterations": "max times count limit iterations max_rounds max_attempts",
    "max_parallel": "concurrency parallel parallelism workers",
    "max_turns": "max_steps max_iterations",
    "nika": "name",
    "on_error": "continue-on-error continue_on_error ignore_errors catch",
    "prompt": "goal task user message question",
    "schema": "response_format output_schema",
    "system": "instructions system_prompt",
    "tasks": "steps jobs nodes",
    "until": "stop_when break_if condition",
    "when": "if condition",
    "with": "inputs",
}


class Key(Struct, frozen=True):
    """The declaration of one key of a `Block`."""

    parser: NodeParser
    description: str  # shown by editors, and when a required key is missing
    required: bool = False
    code: str = ""  # the error code for an invalid value at any depth, in place of the enclosing block's
    is_extension: bool = False  # not in the specification, so `--portable` rejects it


class RetiredKey(Struct, frozen=True):
    """A key of an earlier version of the language, and how to report it."""

    code: str
    fix: str
    replacement: str = ""  # the current key as which its value is parsed


class Block(NodeParser):
    """A mapping with a closed set of keys. A misspelt key is reported, and then parsed as the intended key.

    Args:
        keys: The declarations, by key name.
        build: Called with the accepted values as keyword arguments. It raises ValueError for an invalid combination.
            Without it, the result is a dict of the accepted values.
        one_of: Keys of which exactly one must be present.
        retired: Keys that have their own error code and advice.
        missing_key_code: The error code for a missing key, in place of the caller's.
        allow_incomplete: Whether to return a result, not `INVALID`, when a required key is missing or invalid.
    """

    def __init__(
        self,
        keys: dict[str, Key],
        *,
        build: Callable[..., Any] | None = None,
        one_of: tuple[str, ...] = (),
        retired: dict[str, RetiredKey] | None = None,
        missing_key_code: str = "",
        allow_incomplete: bool = False,
    ) -> None:
        self.keys = keys
        self._build = build
        self._one_of = one_of
        self._retired = retired or {}
        self._missing_key_code = missing_key_code
        self._allow_incomplete = allow_incomplete
        self._required_keys = [key_name for key_name, key in keys.items() if key.required]
        self._parent: Block | None = None  # the first block that declares this one as a value
        for key in keys.values():
            if isinstance(key.parser, Block):
                key.parser._parent = key.parser._parent or self
        if one_of and not self._required_keys:
            self.expected = f"a mapping with one of {_format_keys(one_of)}"
        else:
            self.expected = f"a mapping with {_format_keys(self._required_keys or keys)}"

    def with_keys(self, keys: dict[str, Key], *, without: tuple[str, ...] = (), one_of: tuple[str, ...] = ()) -> Block:
        """Return a copy that adds or replaces `keys`, drops the keys in `without`, and has no retired keys."""
        return Block(
            {key_name: key for key_name, key in (self.keys | keys).items() if key_name not in without},
            build=self._build,
            one_of=one_of or self._one_of,
            missing_key_code=self._missing_key_code,
            allow_incomplete=self._allow_incomplete,
        )

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if type(node.value) is not dict:
            return self.reject_node(node, name, code, diagnostics)
        values, invalid_keys = self._parse_entries(node, name, code, diagnostics)
        is_complete = not self._one_of or self._check_one_of(node, name, code, values, invalid_keys, diagnostics)
        for key_name in self._required_keys:
            if key_name not in values:
                is_complete = False
                if key_name not in invalid_keys:
                    detail = f"`{name}` has no `{key_name}`."
                    fix = f"Add `{key_name}:`. {self.keys[key_name].description}"
                    diagnostics.add(self._missing_key_code or code, _get_header_span(node), detail, fix)
        if not is_complete and not self._allow_incomplete:
            return INVALID
        try:
            return self._build(**values) if self._build else values
        except ValueError as error:
            if invalid_keys:  # the combination may be invalid only because a value was dropped
                return INVALID
            return diagnostics.add(code, _get_header_span(node), f"In `{name}`, {error}.")

    def _parse_entries(
        self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the accepted values, and the keys whose values were rejected."""
        values: dict[str, Any] = {}
        invalid_keys: list[str] = []
        for key_name, item in node.value.items():
            key = self.keys.get(key_name)
            if key is None:
                key_name, can_parse_value = self._report_unknown_key(key_name, node, name, diagnostics)
                if (key := self.keys.get(key_name)) is None or key_name in values or key_name in invalid_keys:
                    continue
                if not can_parse_value:
                    invalid_keys.append(key_name)  # so that it is not also reported as missing
                    continue
            if key.is_extension:
                diagnostics.check_portability(item.key_span, f"`{key_name}`")
            value = key.parser.parse_node(item, key_name, key.code or code, diagnostics)
            if value is INVALID:
                invalid_keys.append(key_name)
            else:
                values[key_name] = value
        return values, invalid_keys

    def _check_one_of(
        self,
        node: Node,
        name: str,
        code: str,
        valid_keys: Collection[str],
        invalid_keys: Collection[str],
        diagnostics: DiagnosticCollector,
    ) -> bool:
        """Return whether exactly one key of `one_of` is present, with a valid value."""
        present_keys = [key_name for key_name in self._one_of if key_name in valid_keys or key_name in invalid_keys]
        if len(present_keys) == 1:
            return present_keys[0] in valid_keys
        choices = _format_keys(self._one_of)
        code = self._missing_key_code or code
        if present_keys:
            code = "NIKA-PARSE-009" if code in ("NIKA-PARSE-008", "NIKA-PARSE-018") else code
            span = (node.get(present_keys[1]) or node).key_span
            detail = f"`{name}` has both `{present_keys[0]}` and `{present_keys[1]}`."
            diagnostics.add(code, span, detail, f"Keep exactly one of {choices}.")
        else:
            diagnostics.add(
                code, _get_header_span(node), f"`{name}` has none of {choices}.", "Add exactly one of them."
            )
        return False

    def _report_unknown_key(
        self, key_name: str, node: Node, name: str, diagnostics: DiagnosticCollector
    ) -> tuple[str, bool]:
        """Add a finding. Return the intended key, or an empty string, and whether the value is valid for that key."""
        item = node.value[key_name]
        if retired := self._retired.get(key_name):
            diagnostics.add(retired.code, item.key_span, f"`{key_name}` is no longer a key of `{name}`.", retired.fix)
            return "" if retired.replacement in node.value else retired.replacement, True
        unused_keys = [key for key in self.keys if key not in node.value]
        if any(key in node.value for key in self._one_of):
            unused_keys = [key for key in unused_keys if key not in self._one_of]
        intended_key = next((key for key in unused_keys if key_name in _SYNONYMS.get(key, "").split()), None)
        fix = "" if intended_key else self._suggest_other_level(key_name, node, name)
        if not intended_key and not fix:
            intended_key = diagnostics.find_intended_name(key_name, unused_keys)
        detail, can_parse_value = f"`{name}` has no key `{key_name}`.", False
        if intended_key:
            detail += f" Did you mean `{intended_key}`?"
            parser = self.keys[intended_key].parser
            can_parse_value = parser.parse_node(item, intended_key, "", SpeculativeCollector()) is not INVALID
            if not can_parse_value:
                fix = parser.suggest_fix(item).replace("Write `", f"Write `{intended_key}: ", 1)
        diagnostics.add("NIKA-PARSE-005", item.key_span, detail, fix or f"Its keys are {_format_keys(self.keys)}.")
        return intended_key or "", can_parse_value

    def _suggest_other_level(self, key_name: str, node: Node, name: str) -> str:
        """Return where to move `key_name` if it is valid one level up or down, or an empty string."""
        for sibling_name in node.value:
            parser = self.keys[sibling_name].parser if sibling_name in self.keys else None
            if isinstance(parser, Block) and key_name in parser.keys:
                return f"Move it under `{sibling_name}:`."
        if self._parent and key_name in self._parent.keys:
            return f"Move it out, to the same level as `{name}:`."
        if (tool_node := node.get("tool")) and "args" in self.keys:
            from nika.catalog.tools import TOOLS

            if (tool := TOOLS.get(str(tool_node.value))) and key_name in tool.parameters["properties"]:
                return "Move it under `args:`."
        return ""

    def suggest_fix(self, node: Node) -> str:
        """Suggest putting a bare value under the first key that accepts it."""
        if self._fix_suggester or node.value is None:
            return super().suggest_fix(node)
        if len(self._required_keys) > 1:
            return ""
        candidates = self._required_keys or self._one_of or (self.keys if len(self.keys) == 1 else ())
        key_name = next((key_name for key_name in candidates if self.keys[key_name].parser.can_parse(node)), None)
        return f"Write `{{{key_name}: {format_flow_value(node)}}}`." if key_name else ""

    def build_schema(self) -> dict[str, Any]:
        properties = {
            key_name: {"description": key.description, **key.parser.build_schema()}
            for key_name, key in self.keys.items()
        }
        json_schema: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": False}
        if self._required_keys:
            json_schema["required"] = self._required_keys
        if self._one_of:
            json_schema["oneOf"] = [{"required": [key_name]} for key_name in self._one_of]
        return json_schema


def _format_keys(key_names: Iterable[str]) -> str:
    return ", ".join(f"`{key_name}`" for key_name in key_names)


def _get_header_span(node: Node) -> Span:
    """Return a short span for a finding about a whole mapping: its key, or else its first entry's key."""
    return node.key_span if node.key_size or not node.value else next(iter(node.value.values())).key_span
