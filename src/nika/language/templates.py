"""Strings that contain `${{ }}` expressions.

A template is parsed once, from the workflow's source. What it renders to is data, and is never parsed again.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from nika.errors import NikaError
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.expressions.parser import STRING_PATTERN, parse_expression, split_dotted_path
from nika.language.expressions.paths import Scope, resolve_reference
from nika.language.expressions.syntax_tree import (
    BinaryOperation,
    Constant,
    Expression,
    Extension,
    Reference,
    format_expression,
    is_extension,
    iter_nodes,
    list_addends,
    replace_references,
)
from nika.language.findings import Span

type TemplatedValue = Any  # JSON data in which any string, at any depth, may be a Template

OPENING_DELIMITER = "${{"
_BRACE_OR_STRING_PATTERN = rf"""(?s)[{{}}]|{STRING_PATTERN}|['"]"""
# How far past its opening delimiter the source is searched for a reference.
_MAX_SEARCH_LINES = 20
_MAX_SEARCH_COLUMNS = 400


class Template(Struct, frozen=True, gc=False):
    """A string with at least one expression in it."""

    parts: tuple[str | Expression, ...]  # literal text is never empty
    span: Span
    references: tuple[Reference, ...]
    extension: Extension | None = None  # the first node that the specification's grammar does not have

    @property
    def sole_expression(self) -> Expression | None:
        """The expression, if the template has no other part. Such a template keeps the type of its value."""
        first_part = self.parts[0]
        return None if len(self.parts) > 1 or isinstance(first_part, str) else first_part

    def to_interpolation(self) -> Template | None:
        """Return the template as text with values in it, `${{ 'a' + b }}` as `a${{ b }}`; None if it is one value."""
        if len(self.parts) > 1:
            return self
        if type(expression := self.parts[0]) is not BinaryOperation:
            return None
        parts = [
            addend.value if isinstance(addend, Constant) and isinstance(addend.value, str) else addend
            for addend in list_addends(expression)
        ]
        if not any(isinstance(part, str) for part in parts):
            return None
        return Template(tuple(filter(None, parts)), self.span, self.references)

    def __str__(self) -> str:
        """Return canonical source text that parses to the same parts."""
        text = ""
        for part, next_part in zip(self.parts, (*self.parts[1:], None), strict=True):
            if isinstance(part, str):
                text += escape_delimiters(part) + ("\\" * _count_trailing_backslashes(part) if next_part else "")
            else:
                text += f"{OPENING_DELIMITER} {format_expression(part)} }}}}"
        return text


def _count_trailing_backslashes(text: str) -> int:
    return len(text) - len(text.rstrip("\\"))


def escape_delimiters(text: str) -> str:
    """Return template source that renders to exactly `text`."""
    *chunks, last_chunk = text.split(OPENING_DELIMITER)
    escaped_chunks = (chunk + "\\" * (_count_trailing_backslashes(chunk) + 1) + OPENING_DELIMITER for chunk in chunks)
    return "".join(escaped_chunks) + last_chunk


def _build_template(parts: Sequence[str | Expression], span: Span) -> Template:
    all_references: list[Reference] = []
    extension = None
    for part in parts:
        if type(part) is Reference:
            all_references.append(part)
        elif not isinstance(part, str):
            for node in iter_nodes(part):
                if type(node) is Reference:
                    all_references.append(node)
                elif extension is None and is_extension(node):
                    extension = node
    return Template(tuple(parts), span, tuple(all_references), extension)


def parse_template(text: str, span: Span, lines: Sequence[str] = ()) -> str | Template:
    """Parse `text`, and return a plain string if it has no expression.

    Args:
        text: The value of a YAML string. A backslash before `${{` escapes it.
        span: The position of that string in its file.
        lines: The lines of the file. With them each reference gets its own span, and without them `span`.

    Raises:
        NikaError: NIKA-VAR-008 for a missing `}}`; NIKA-VAR-005 for a syntax error in an expression.
    """
    start = text.find(OPENING_DELIMITER)
    if start < 0:
        return text
    if start == 0 and (template := _parse_sole_reference(text, span, lines)):
        return template
    delimiter_positions = _iter_delimiter_positions(span, lines)
    parts: list[str | Expression] = []
    literal, end = "", 0
    while start >= 0:
        delimiter_position = next(delimiter_positions, None)
        preceding_text = text[end:start]
        backslash_count = _count_trailing_backslashes(preceding_text)
        literal += preceding_text[: len(preceding_text) - (backslash_count + 1) // 2]
        end = start + len(OPENING_DELIMITER)
        if backslash_count % 2:
            literal += OPENING_DELIMITER
        else:
            body, end = _scan_expression_body(text, end)
            if literal:
                parts.append(literal)
            parts.append(parse_expression(body, partial(_find_reference_span, body, delimiter_position, span, lines)))
            literal = ""
        start = text.find(OPENING_DELIMITER, end)
    if literal := literal + text[end:]:
        if not parts:
            return literal
        parts.append(literal)
    return _build_template(parts, span)


def _parse_sole_reference(text: str, span: Span, lines: Sequence[str]) -> Template | None:
    """Parse the most common template, `${{ a.b }}` written verbatim on one line. Return None for any other."""
    if not text.endswith("}}") or span.line != span.end_line or span.line > len(lines):
        return None
    path_text = text[len(OPENING_DELIMITER) : -len("}}")].strip(" ")
    if not (segments := split_dotted_path(path_text)):
        return None
    offset = lines[span.line - 1].find(text, span.column - 1, span.end_column - 1)
    if offset < 0:
        return None
    column = offset + text.index(path_text) + 1
    reference = Reference(segments[0], segments[1:], Span(span.line, column, span.line, column + len(path_text)))
    return Template((reference,), span, (reference,))


def _scan_expression_body(text: str, start: int) -> tuple[str, int]:
    """Return the expression at `start`, and the offset after its `}}`. A `}}` in a string or a map does not end it."""
    end = text.find("}}", start)
    if end < 0:
        excerpt = " ".join(text[start : start + 30].split())
        raise NikaError(
            "NIKA-VAR-008",
            f"`${{{{ {excerpt}` is never closed. Add `}}}}`, or write `\\${{{{` for the text itself.",
        )
    body = text[start:end]
    if "'" in body or '"' in body or "{" in body:
        open_brace_count = 0
        for match in re.compile(_BRACE_OR_STRING_PATTERN).finditer(text, start):
            if match[0] in ("'", '"'):
                break
            if not open_brace_count and text.startswith("}}", match.start()):
                return text[start : match.start()], match.start() + 2
            open_brace_count = max(0, open_brace_count + (match[0] == "{") - (match[0] == "}"))
    return body, end + 2  # if it has an unterminated string or map, the expression parser reports that


def _iter_delimiter_positions(span: Span, lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the line number of each opening delimiter within `span`, and the offset in that line just after it."""
    for line_number in range(span.line, min(span.end_line, len(lines)) + 1):
        line = lines[line_number - 1]
        offset = span.column - 1 if line_number == span.line else 0
        while (offset := line.find(OPENING_DELIMITER, offset)) >= 0:
            offset += len(OPENING_DELIMITER)
            yield line_number, offset


def _find_reference_span(
    body: str,
    delimiter_position: tuple[int, int] | None,
    string_span: Span,
    lines: Sequence[str],
    start: int,
    end: int,
) -> Span:
    """Find `body[start:end]` in the source, falling back to `string_span`.

    YAML quoting and folding only make the source longer than the string, so the search goes forward from `start`.
    """
    if delimiter_position is None:
        return string_span
    first_line, offset = delimiter_position
    reference_text, offset = body[start:end], offset + start
    length = len(reference_text)
    for line_number in range(first_line, min(string_span.end_line, len(lines), first_line + _MAX_SEARCH_LINES) + 1):
        index = lines[line_number - 1].find(reference_text, offset, offset + length + _MAX_SEARCH_COLUMNS)
        if index >= 0:
            return Span(line_number, index + 1, line_number, index + 1 + length)
        offset = 0
    return string_span


def render_value(value: TemplatedValue, scope: Scope) -> Any:
    """Return `value` as plain data, with each template evaluated in `scope`.

    Raises:
        NikaError: An expression fails, or binary data is interpolated into a string (NIKA-VAR-007).
    """
    value_class = type(value)
    if value_class is Template:
        parts = value.parts
        if len(parts) > 1:
            return "".join(
                [part if type(part) is str else format_as_text(evaluate_expression(part, scope)) for part in parts]
            )
        expression = parts[0]
        if type(expression) is Reference:  # the common case, without the dispatch
            return resolve_reference(expression, scope)
        return evaluate_expression(expression, scope)
    if value_class is dict:
        return {key: item if type(item) is str else render_value(item, scope) for key, item in value.items()}
    if value_class is list or value_class is tuple:
        return [item if type(item) is str else render_value(item, scope) for item in value]
    return value


def render_parts(template: str | Template, scope: Scope) -> list[tuple[str, bool]]:
    """Return the text of each part, and whether the author wrote it: literal text, or a plain `const` reference."""
    return [
        (part, True)
        if isinstance(part, str)
        else (format_as_text(evaluate_expression(part, scope)), isinstance(part, Reference) and part.root == "const")
        for part in ((template,) if isinstance(template, str) else template.parts)
    ]


def _reject_bytes(value: object) -> NoReturn:
    raise NikaError(
        "NIKA-VAR-007", "binary data cannot be put into text. Pass it whole to a tool, or write it to a file."
    )


_encode_compact_json = msgspec.json.Encoder(enc_hook=_reject_bytes, order="sorted").encode


def format_as_text(data: Any) -> str:
    """Return a string unchanged, and any other value as compact JSON with sorted keys."""
    return data if type(data) is str else _encode_compact_json(data).decode()


def find_templates(value: TemplatedValue) -> list[Template]:
    """Return every template in `value`, in source order."""
    value_class = type(value)
    if value_class is Template:
        return [value]
    result: list[Template] = []
    if value_class is dict or value_class is list or value_class is tuple:
        for item in value.values() if value_class is dict else value:
            if type(item) is Template:
                result.append(item)
            elif item and type(item) is not str:
                result += find_templates(item)
    return result


def iter_references(value: TemplatedValue) -> Iterator[Reference]:
    """Iterate over the references of every template in `value`, in source order."""
    if type(value) is Template:
        return iter(value.references)
    return iter([reference for template in find_templates(value) for reference in template.references])


def map_templates(value: TemplatedValue, transform: Callable[[Template], Any]) -> Any:
    """Return a copy of `value` in which each template is replaced by `transform(template)`."""
    if isinstance(value, Template):
        return transform(value)
    if isinstance(value, dict):
        return {key: map_templates(item, transform) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_templates(item, transform) for item in value]
    return value


def rewrite_references(value: TemplatedValue, replace: Callable[[Reference], Expression]) -> TemplatedValue:
    """Return a copy of `value` in which each reference is replaced by `replace(reference)`."""

    def rewrite_template(template: Template) -> Template:
        parts = [part if isinstance(part, str) else replace_references(part, replace) for part in template.parts]
        return _build_template(parts, template.span)

    return map_templates(value, rewrite_template)


def is_item_dependent(value: TemplatedValue, bindings: dict[str, TemplatedValue] | None = None) -> bool:
    """Return whether `value` reads `item`, `index` or one of `bindings`, the task's item-dependent `with` values."""
    for reference in iter_references(value):
        if reference.root in ("item", "index"):
            return True
        if bindings and reference.root == "with" and (not reference.path or reference.path[0] in bindings):
            return True
    return False
