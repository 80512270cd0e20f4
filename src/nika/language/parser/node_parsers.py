"""Composable parsers for YAML nodes. Each validates one kind of value, and describes itself as JSON Schema.

A parser that rejects its node adds a finding and returns `INVALID`. The enclosing parser continues without that value,
so one pass reports every error in a file.
"""

import re
from collections.abc import Callable
from typing import Any, Self

from nika.errors import NikaError
from nika.language.parser.diagnostics import INVALID, DiagnosticCollector, SpeculativeCollector
from nika.language.parser.fix_suggestions import (
    format_flow_value,
    is_quotable,
    suggest_boolean,
    suggest_expression,
    suggest_number,
)
from nika.language.yaml_tree import Node

_TEMPLATE_SCHEMA = {"type": "string", "pattern": r"\$\{\{"}
_DEFAULT_MAXIMUM = 2**63


def describe_node(node: Node) -> str:
    """Return a phrase for the value of `node` that completes "it is ..." in an error message."""
    value = node.value
    if isinstance(value, dict | list):
        return ("an empty " if not value else "a ") + ("mapping" if isinstance(value, dict) else "list")
    if value is None:
        return "empty"
    return f"`{node.raw}`" if is_quotable(node) else "a long string"


class NodeParser:
    """The base class of all node parsers."""

    expected = ""  # completes "`name` must be ..." in an error message
    _fix_suggester: Callable[[Node], str] | None = None

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the value of `node`, or `INVALID`.

        Args:
            node: The node to parse.
            name: What error messages call the node; usually its key.
            code: The error code for an invalid value.
            diagnostics: Receives the findings.
        """
        raise NotImplementedError

    def build_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the accepted values, for editors."""
        return {}

    def reject_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector, advice: str = "") -> Any:
        """Add the finding that `node` is not what was `expected`, and return `INVALID`."""
        span = node.key_span if node.value is None or "\n" in node.raw else node.span
        detail = f"`{name}` must be {self.expected}, but it is {describe_node(node)}.{advice}"
        return diagnostics.add(code, span, detail, "" if diagnostics.is_speculative else self.suggest_fix(node))

    def suggest_fix(self, node: Node) -> str:
        """Return what to write in place of the rejected `node`, or an empty string."""
        return self._fix_suggester(node) if self._fix_suggester else ""

    def with_fix(self, fix_suggester: Callable[[Node], str]) -> Self:
        """Make `suggest_fix` call `fix_suggester`, and return this parser."""
        self._fix_suggester = fix_suggester
        return self

    def can_parse(self, node: Node) -> bool:
        """Return whether `node` parses without a finding."""
        diagnostics = SpeculativeCollector()
        return self.parse_node(node, "", "", diagnostics) is not INVALID and not diagnostics.findings


class LiteralData(NodeParser):
    """Any value, with `${{ }}` left as text."""

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        return node.to_data()


class TemplatedData(NodeParser):
    """Any value, with templates at any depth."""

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        return _parse_templated_data(node, diagnostics)


class TemplatedCollection(NodeParser):
    """A `dict` or a `list` of any values, with templates at any depth."""

    def __init__(self, collection_type: type) -> None:
        self._collection_type = collection_type
        self.expected = "a mapping" if collection_type is dict else "a list"

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if type(node.value) is not self._collection_type:
            return self.reject_node(node, name, code, diagnostics)
        return _parse_templated_data(node, diagnostics)

    def build_schema(self) -> dict[str, Any]:
        return {"type": "object" if self._collection_type is dict else "array"}


def _parse_templated_data(node: Node, diagnostics: DiagnosticCollector) -> Any:
    value = node.value
    value_class = type(value)
    if value_class is str:
        return diagnostics.parse_node_template(value, node) if "${" in value else value
    if value_class is dict:
        return {key: _parse_templated_data(item, diagnostics) for key, item in value.items()}
    return [_parse_templated_data(item, diagnostics) for item in value] if value_class is list else value


class String(NodeParser):
    """A string, which must fully match `pattern` if one is given."""

    def __init__(self, expected: str = "a string", pattern: str = "", *, is_template: bool = False) -> None:
        self.expected = expected
        self.pattern = pattern
        self._is_template = is_template

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        value = node.value
        if type(value) is not str or (self.pattern and not re.fullmatch(self.pattern, value)):
            return self.reject_node(node, name, code, diagnostics)
        return diagnostics.parse_node_template(value, node) if self._is_template and "${" in value else value

    def suggest_fix(self, node: Node) -> str:
        needs_quotes = isinstance(node.value, int | float) and re.fullmatch(self.pattern or ".*", node.raw)
        return f'Write "{node.raw}".' if needs_quotes else super().suggest_fix(node)

    def build_schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^(?:{self.pattern})$"} if self.pattern else {"type": "string"}


class ProcessString(String):
    """A string that is passed to a process. A bare number or boolean keeps its source text: `1.10` stays `1.10`."""

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if isinstance(node.value, int | float) and not diagnostics.portable and not node.raw.startswith("!"):
            return node.raw
        return super().parse_node(node, name, code, diagnostics)

    def build_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean"]}


class Boolean(NodeParser):
    """`true` or `false`."""

    expected = "`true` or `false`"

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        return node.value if type(node.value) is bool else self.reject_node(node, name, code, diagnostics)

    def suggest_fix(self, node: Node) -> str:
        return suggest_boolean(node)

    def build_schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class Number(NodeParser):
    """A number within inclusive bounds. As an integer, `3.0` is accepted and becomes `3`."""

    def __init__(self, minimum: float, maximum: float | None = None, *, is_integer_only: bool = True) -> None:
        self._minimum = minimum
        self._maximum = maximum
        self._is_integer_only = is_integer_only
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        self.expected = f"{'an integer' if is_integer_only else 'a number'} {bounds}"

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        value = node.value
        is_number = type(value) is int or (type(value) is float and (not self._is_integer_only or value.is_integer()))
        maximum = _DEFAULT_MAXIMUM if self._maximum is None else self._maximum
        if not is_number or not self._minimum <= value <= maximum:
            return self.reject_node(node, name, code, diagnostics)
        return int(value) if self._is_integer_only else value

    def suggest_fix(self, node: Node) -> str:
        return suggest_number(node)

    def build_schema(self) -> dict[str, Any]:
        json_schema = {"type": "integer" if self._is_integer_only else "number", "minimum": self._minimum}
        return json_schema if self._maximum is None else {**json_schema, "maximum": self._maximum}


class OneOf(NodeParser):
    """One of a fixed set of strings."""

    def __init__(self, *choices: str) -> None:
        self._choices = choices
        self.expected = "one of " + ", ".join(f"`{choice}`" for choice in choices)

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if node.value in self._choices:
            return node.value
        advice = diagnostics.suggest_name(node.value, self._choices) if isinstance(node.value, str) else ""
        return self.reject_node(node, name, code, diagnostics, advice)

    def build_schema(self) -> dict[str, Any]:
        return {"enum": list(self._choices)}


class OrTemplate(NodeParser):
    """A value that `inner` accepts, or a template that computes one at run time."""

    def __init__(self, inner: NodeParser) -> None:
        self._inner = inner
        self.expected = f"{inner.expected}, or a `${{{{ }}}}` expression"

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if type(node.value) is not str:
            return self._inner.parse_node(node, name, code, diagnostics)
        if "${{" in node.value:
            template = diagnostics.parse_node_template(node.value.strip(), node)  # a folded scalar ends in a newline
            if type(template) is not str or diagnostics.is_speculative:
                return template
        return self.reject_node(node, name, code, diagnostics)

    def suggest_fix(self, node: Node) -> str:
        return suggest_expression(node) or self._inner.suggest_fix(node)

    def build_schema(self) -> dict[str, Any]:
        return {"anyOf": [self._inner.build_schema(), _TEMPLATE_SCHEMA]}


class ByType(NodeParser):
    """Dispatches to one of `parsers` by the Python type of the value."""

    def __init__(self, expected: str, parsers: dict[type, NodeParser]) -> None:
        self.expected = expected
        self._parsers = parsers

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if parser := self._parsers.get(type(node.value)):
            return parser.parse_node(node, name, code, diagnostics)
        return self.reject_node(node, name, code, diagnostics)

    def build_schema(self) -> dict[str, Any]:
        return {"anyOf": [parser.build_schema() for parser in self._parsers.values()]}


class Converted(NodeParser):
    """Applies `convert` to the value that `inner` accepts. A ValueError or NikaError from it becomes a finding."""

    def __init__(self, inner: NodeParser, convert: Callable[[Any], Any]) -> None:
        self._inner = inner
        self._convert = convert
        self.expected = inner.expected

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        value = self._inner.parse_node(node, name, code, diagnostics)
        try:
            return value if value is INVALID else self._convert(value)
        except NikaError as error:
            code, detail = error.code, error.message
        except ValueError as error:
            detail = f"In `{name}`, {str(error).rstrip('.')}."
        return diagnostics.add(code, node.key_span if "\n" in node.raw else node.span, detail)

    def build_schema(self) -> dict[str, Any]:
        return self._inner.build_schema()


class ListOf(NodeParser):
    """A list whose items `item_parser` accepts. Invalid items are dropped."""

    def __init__(self, item_parser: NodeParser, expected: str = "a list", *, allow_empty: bool = True) -> None:
        self._item_parser = item_parser
        self._allow_empty = allow_empty
        self.expected = expected

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if type(node.value) is not list or not (node.value or self._allow_empty):
            self.reject_node(node, name, code, diagnostics)
            return self._recover_single_item(node, name, code)
        items = [
            self._item_parser.parse_node(item, f"{name}[{index}]", code, diagnostics)
            for index, item in enumerate(node.value)
        ]
        valid_items = [item for item in items if item is not INVALID]
        return valid_items if valid_items or self._allow_empty else INVALID

    def _recover_single_item(self, node: Node, name: str, code: str) -> Any:
        """Continue as if the brackets had been forgotten, which avoids follow-on findings."""
        if not node.value or not self._allow_empty:
            return INVALID
        item = self._item_parser.parse_node(node, name, code, SpeculativeCollector())
        return INVALID if item is INVALID else [item]

    def suggest_fix(self, node: Node) -> str:
        if self._fix_suggester or not node.value or not self._item_parser.can_parse(node):
            return super().suggest_fix(node)
        return f"Write `[{format_flow_value(node)}]`."

    def build_schema(self) -> dict[str, Any]:
        json_schema = {"type": "array", "items": self._item_parser.build_schema()}
        return json_schema if self._allow_empty else {**json_schema, "minItems": 1}


class MapOf(NodeParser):
    """A mapping with arbitrary keys, whose values `value_parser` accepts.

    Args:
        value_parser: Parses each value.
        expected: Describes the mapping in an error message.
        code: The error code for an invalid value, in place of the caller's.
        placeholder: Replaces an invalid value, so that its key stays defined. By default the entry is dropped.
    """

    def __init__(
        self, value_parser: NodeParser, expected: str = "a mapping", *, code: str = "", placeholder: Any = INVALID
    ) -> None:
        self._value_parser = value_parser
        self._code = code
        self._placeholder = placeholder
        self.expected = expected

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        if type(node.value) is not dict:
            return self.reject_node(node, name, code, diagnostics)
        entries = {}
        for key, item in node.value.items():
            value = self._value_parser.parse_node(item, key, self._code or code, diagnostics)
            if value is INVALID:
                value = self._placeholder
            if value is not INVALID:
                entries[key] = value
        return entries

    def build_schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self._value_parser.build_schema()}


class LongOrShortForm(NodeParser):
    """Uses `long_form` for a mapping that has all of `marker_keys`, and `short_form` for any other value."""

    def __init__(self, marker_keys: tuple[str, ...], long_form: NodeParser, short_form: NodeParser) -> None:
        self._marker_keys = marker_keys
        self._long_form = long_form
        self._short_form = short_form

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        parser = self._long_form if all(node.get(key) for key in self._marker_keys) else self._short_form
        return parser.parse_node(node, name, code, diagnostics)

    def build_schema(self) -> dict[str, Any]:
        condition = {"type": "object", "required": list(self._marker_keys)}
        return {"if": condition, "then": self._long_form.build_schema(), "else": self._short_form.build_schema()}


class Deferred(NodeParser):
    """Returns the node itself, for the caller to parse later. `inner` supplies only the JSON Schema."""

    def __init__(self, inner: NodeParser) -> None:
        self._inner = inner
        self.expected = inner.expected

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        return node

    def build_schema(self) -> dict[str, Any]:
        return self._inner.build_schema()
