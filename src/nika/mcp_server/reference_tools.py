"""The MCP tools that document the workflow language. Each docstring is the description that an assistant sees."""

from importlib.resources import files
from typing import Any

from nika.catalog.formatting import format_suggestion
from nika.catalog.tools.reference import build_tool_reference
from nika.errors import UsageError
from nika.explanations import Explanation, find_explanations
from nika.language.parser.workflow_keys import build_workflow_schema
from nika.starters import EXAMPLES, TEMPLATES, load_starter


def read_guide() -> str:
    """A short guide to the workflow language, with examples. Read it before writing a workflow."""
    return files().joinpath("guide.md").read_text(encoding="utf-8")


def read_schema() -> dict[str, Any]:
    """The JSON Schema of a workflow file: every key, with its meaning."""
    return build_workflow_schema()


def describe_tools(name: str | None = None) -> dict[str, Any]:
    """List the built-in tools that a workflow can invoke, or return one tool's arguments, result and permits.

    Args:
        name: Such as `nika:fetch`.
    """
    tools = {tool["name"]: tool for tool in build_tool_reference() if tool["runs"]}
    if name is None:
        return {"tools": {name: tool["about"] for name, tool in tools.items()}}
    if (name := f"nika:{name.removeprefix('nika:')}") not in tools:
        raise UsageError("NIKA-USAGE-001", f"there is no tool `{name}`.{format_suggestion(name, tools)}")
    return tools[name]


def read_template(name: str | None = None) -> dict[str, Any]:
    """List the templates and examples, or return the text of one to start from.

    Args:
        name: Such as `fan-out`.
    """
    if name is None:
        return {"templates": {name: load_starter(name).summary for name in TEMPLATES + EXAMPLES}}
    template = load_starter(name)
    return {"name": name, "content": template.workflow_text, "also_needs": list(template.support_files)}


def explain(code: str) -> dict[str, Any]:
    """Explain an error code or a hint, and how to fix its cause.

    Args:
        code: A code (`NIKA-VAR-001`), a hint (`dead-spend`) or a family of codes (`SEC`).
    """
    explanation = find_explanations(code)
    if isinstance(explanation, Explanation):
        return explanation._asdict()
    return {"codes": [entry._asdict() for entry in explanation]}


REFERENCE_TOOLS = (read_guide, read_schema, describe_tools, read_template, explain)
