"""Escapes the values that a template interpolates into a jq program or a URL's query, so that they stay data."""

import re
from typing import Any

from nika.catalog.tools.declaration import RequiredAccess, Tool
from nika.engine.context import Scope
from nika.errors import NikaError
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.templates import Template, render_parts
from nika.language.values import to_json

_JQ_TOKEN_PATTERN = r'(?s)\\\(|\\.|["()#\n]'


def escape_interpolated_arguments(
    tool: Tool, templates: dict[str, Any], args: dict[str, Any], scope: Scope
) -> dict[str, Any]:
    """Return `args`, the rendered `templates`, with interpolated values escaped.

    An argument that is one whole `${{ }}` is meant as a program or a URL, and is unchanged, unless it joins literal
    text to values with `+`.
    """
    if not (tool.grammars or tool.needs_permit):  # a tool that takes a URL needs a permit
        return args
    for name, value in templates.items():
        if isinstance(value, Template) and (template := value.to_interpolation()):
            if tool.grammars.get(name) == "jq":
                args = {**args, name: _render_jq_program(template, scope)}
            elif name == "path" and "connection" in args:
                args = {**args, name: _render_connection_path(template, scope)}
            elif any(_is_url_argument(access, name, args) for access in tool.get_required_access(args)):
                args = {**args, name: _render_url(template, scope)}
    return args


def _is_url_argument(access: RequiredAccess, name: str, args: dict[str, Any]) -> bool:
    return access.access == "net" and access.argument == name and access.target == args[name]


def _render_jq_program(template: Template, scope: Scope) -> str:
    pieces = []
    open_delimiters = ["("]  # a stack of parentheses, strings and comments
    for part, (text, is_literal) in zip(template.parts, render_parts(template, scope), strict=True):
        if is_literal:
            for token in re.findall(_JQ_TOKEN_PATTERN, text):
                if token == {"(": ")", '"': '"', "#": "\n"}[open_delimiters[-1]]:
                    open_delimiters = open_delimiters[:-1] or open_delimiters
                elif open_delimiters[-1] == "(" and token in ("(", '"', "#"):
                    open_delimiters.append(token)
                elif open_delimiters[-1] == '"' and token == "\\(":
                    open_delimiters.append("(")
        elif open_delimiters[-1] != "(":
            text = to_json(text).decode()[1:-1]
        elif not isinstance(part, str):
            text = to_json(evaluate_expression(part, scope)).decode()
        pieces.append(text)
    return "".join(pieces)


def _render_connection_path(template: Template, scope: Scope) -> str:
    """Render `template` with each value as one path segment or query value, so that it cannot name another request."""
    from urllib.parse import quote

    path = ""
    for text, is_literal in render_parts(template, scope):
        if not is_literal and text in (".", "..") and "?" not in path:
            raise NikaError("NIKA-SEC-017", f"the value `{text}` in `path` would lead to another resource of the API.")
        path += text if is_literal else quote(text, safe="")
    return path


def _render_url(template: Template, scope: Scope) -> str:
    from urllib.parse import quote

    url = ""
    for text, is_literal in render_parts(template, scope):
        if not is_literal and "=" in url.partition("?")[2].rpartition("&")[2] and "#" not in url:
            text = re.sub("%(?![0-9A-Fa-f]{2})", "%25", quote(text, safe="%"))  # keep existing escapes
        url += text
    return url
