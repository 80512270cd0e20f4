"""The declarations as plain data and as Markdown, for `nika catalog`, assistants and docs/tools.md."""

import json
from typing import Any

from nika.catalog.tools import GROUPS
from nika.catalog.tools.declaration import UNKNOWN_VALUE, Tool

_AVAILABILITY_NOTES = {
    "loop": "Only under `agent.tools`.",
    "media": "`check` accepts it, but this engine does not run it.",
}
_PERMIT_CATEGORIES = {"read": "fs.read", "write": "fs.write", "net": "net.http"}


def list_required_permits(tool: Tool) -> list[str]:
    """Return the categories of `permits:` that every call of `tool` needs. An argument may require more."""
    requirements = tool.get_required_access(dict.fromkeys(tool.parameters.get("required", ()), UNKNOWN_VALUE))
    return ["tools"] * tool.needs_permit + list(
        dict.fromkeys(
            _PERMIT_CATEGORIES[requirement.access] for requirement in requirements if not requirement.is_runtime_only
        )
    )


def build_tool_reference() -> list[dict[str, Any]]:
    """Return each tool as the JSON object that `nika catalog tools --json` prints."""
    return [
        {
            "name": tool.name,
            "group": group,
            "about": f"{tool.description} {_AVAILABILITY_NOTES.get(tool.kind, '')}".rstrip(),
            "parameters": tool.parameters,
            "returns": tool.returns,
            "permits": list_required_permits(tool),
            "runs": tool.kind != "media",
        }
        for group, tools in GROUPS.items()
        for tool in tools
    ]


def build_argument_rows(parameters: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return each argument's name, type, default (or `required`) and description."""
    rows = []
    for name, schema in parameters["properties"].items():
        types = schema.get("enum") or schema.get("type", "any")
        type_text = types if isinstance(types, str) else ", ".join(map(_format_value, types))
        default = _format_value(schema["default"]) if "default" in schema else ""
        rows.append((name, type_text, "required" if name in parameters["required"] else default, schema["description"]))
    return rows


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def render_markdown(*groups: str) -> str:
    """Return the Markdown reference of the tools in `groups`."""
    lines = []
    for tool in build_tool_reference():
        if tool["group"] in groups:
            permits = ", ".join(f"`{name}`" for name in tool["permits"]) or "none"
            lines += [f"### {tool['name']}", "", f"{tool['about']} Returns {tool['returns']}. Permits: {permits}.", ""]
            if rows := ["| `{}` | {} | {} | {} |".format(*row) for row in build_argument_rows(tool["parameters"])]:
                lines += ["| Argument | Type | Default | Meaning |", "|---|---|---|---|", *rows, ""]
    return "\n".join(lines)
