"""Suggests what to write in place of a rejected value. A `suggest_*` function returns "" if it has no good guess."""

import re

from nika.errors import NikaError
from nika.language.type_parser import parse_type
from nika.language.yaml_tree import Node

_MAX_QUOTED_LENGTH = 60
_MAX_EXPRESSION_LENGTH = 200
_BOOLEAN_SPELLINGS = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}
_PRIMITIVE_TYPE_NAMES = {str: "string", bool: "bool", int: "integer", float: "number"}


def is_quotable(node: Node) -> bool:
    """Return whether the source of `node` is short enough to repeat in a message."""
    return len(node.raw) <= _MAX_QUOTED_LENGTH and "\n" not in node.raw


def format_flow_value(node: Node) -> str:
    """Return the value of `node` as it must be written inside `{ }` or `[ ]`."""
    if not is_quotable(node):
        return "…"
    is_unquoted_string = isinstance(node.value, str) and node.value == node.raw
    return _quote_if_needed(node.raw) if is_unquoted_string else node.raw


def _quote_if_needed(text: str) -> str:
    import json

    return text if re.fullmatch(r"[\w./=+-][\w./=+ -]*", text) else json.dumps(text, ensure_ascii=False)


def suggest_boolean(node: Node) -> str:
    """Suggest `true` for `yes`, `on` or `"true"`, and likewise `false`."""
    boolean = _BOOLEAN_SPELLINGS.get(str(node.value).strip().lower())
    return f"Write `{boolean}`." if boolean else ""


def suggest_number(node: Node) -> str:
    """Suggest a plain number for a string such as `"5"`, `$0.50` or `4k`."""
    match = isinstance(node.value, str) and re.fullmatch(r"\s*\$?([0-9]{1,15}(?:\.[0-9]{1,9})?)(k?)\s*", node.value)
    if not match:
        return ""
    digits, thousands_suffix = match.groups()
    return f"Write `{round(float(digits) * 1000) if thousands_suffix else digits}`."


def suggest_expression(node: Node) -> str:
    """Suggest `${{ }}` for an expression that has no delimiters, or those of another template language."""
    text = node.value.strip("${} \n") if isinstance(node.value, str) else ""
    if len(text) > _MAX_EXPRESSION_LENGTH or "\n" in text or not re.search(r"\b(with|inputs|const|tasks|item)\b", text):
        return ""
    return f"Write `${{{{ {text} }}}}`."


def suggest_workflow_name(node: Node) -> str:
    """Suggest the name in kebab-case."""
    name = re.sub("[^a-z0-9]+", "-", str(node.value).lower()).strip("-")
    return f"Write `{name}`." if isinstance(node.value, str) and re.match("(?!v[0-9]+$)[a-z]", name) else ""


def suggest_tool_name(node: Node) -> str:
    """Suggest `nika:NAME` or `mcp:SERVER/TOOL` for a name with a missing prefix or other separators."""
    from nika.catalog.tools import TOOLS

    text = str(node.value)
    if (builtin_name := "nika:" + re.sub("^nika[./]", "", text.lower())) in TOOLS:
        return f"Write `{builtin_name}`."
    mcp_name = re.fullmatch(r"(?:mcp(?::|__))?(?!nika\b|mcp\b)([a-z0-9-]+)(?:[:./]|__)([\w-]+)", text)
    return f"Write `mcp:{mcp_name[1]}/{mcp_name[2]}`." if mcp_name else ""


def suggest_argv(node: Node) -> str:
    """Suggest a list for a command line that uses no shell syntax."""
    if not isinstance(node.value, str) or not is_quotable(node) or not node.value.strip():
        return ""
    if re.search(r"""[|&;<>*$'"`\\]""", re.sub(r"\$\{\{.*?\}\}", "", node.value)):
        return ""
    argv = re.findall(r"(?:\$\{\{.*?\}\}|\S)+", node.value)
    return f"Write `[{', '.join(map(_quote_if_needed, argv))}]`."


def suggest_command(node: Node) -> str:
    """Suggest a list for a command line, or the `shell` key if it uses shell syntax."""
    return suggest_argv(node) or ("Rename `command` to `shell`." if isinstance(node.value, str) else "")


def suggest_after_mapping(node: Node) -> str:
    """Suggest `{NAME: success}` for a bare task name, or a list of them."""
    names = node.to_data() if isinstance(node.value, list) else [node.value]
    if not (names and is_quotable(node) and all(isinstance(name, str) for name in names)):
        return ""
    return "Write `{" + ", ".join(f"{name}: success" for name in names) + "}`."


def suggest_error_action(node: Node) -> str:
    """Name the two actions of `on_error`."""
    return "Write `{skip: true}` to continue without the task, or `{recover: VALUE}`."


def suggest_input_declaration(node: Node) -> str:
    """Suggest a full declaration for an input that is written as a bare type, or as a bare default."""
    try:
        parse_type(node.to_data() or "")
    except NikaError:
        type_name = _PRIMITIVE_TYPE_NAMES.get(type(node.value))
        return f"Write `{{type: {type_name}, default: {format_flow_value(node)}}}`." if type_name else ""
    return f"Write `{{type: {node.raw}, required: true}}`." if is_quotable(node) else ""
