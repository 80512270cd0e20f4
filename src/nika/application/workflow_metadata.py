"""How the web server and the MCP server describe a workflow to their clients."""

from itertools import takewhile
from typing import Any

from nika.language.model import Workflow
from nika.language.types import to_json_schema

_MAX_HEADER_CHARACTERS = 2000
_MAX_DESCRIPTION_CHARACTERS = 500


def get_description(workflow: Workflow) -> str:
    """Return the workflow's `description`, or else the comment at the top of its file."""
    lines = takewhile(lambda line: line.startswith("#"), workflow.text[:_MAX_HEADER_CHARACTERS].split("\n"))
    comment = " ".join(line.lstrip("# ") for line in lines if "yaml-language-server:" not in line)
    return (workflow.description or comment).strip()[:_MAX_DESCRIPTION_CHARACTERS]


def build_inputs_schema(workflow: Workflow) -> dict[str, Any]:
    """Return the JSON Schema of an object that holds the workflow's inputs."""
    properties = {}
    for name, declaration in workflow.inputs.items():
        schema = to_json_schema(declaration.type) if declaration.type else {}
        annotations = {"description": declaration.description or None, "default": declaration.default}
        properties[name] = schema | {key: value for key, value in annotations.items() if value is not None}
    required = [
        name for name, declaration in workflow.inputs.items() if declaration.required and declaration.default is None
    ]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
