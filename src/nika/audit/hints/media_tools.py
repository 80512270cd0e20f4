"""The media tools, which are valid in the language but which this engine does not run."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import get_verb_span
from nika.catalog.tools import TOOLS
from nika.language.findings import Hint
from nika.language.model import InvokeTool


def check_media_tools(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each task that invokes a media tool."""
    for name, task in context.workflow.tasks.items():
        if isinstance(task.verb, InvokeTool) and (tool := TOOLS.get(task.verb.tool)) and tool.kind == "media":
            detail = f"This engine does not run `{tool.name}`, so `nika run` will refuse the file."
            fix = "Call an MCP server or a program that does the same work."
            yield Hint("media-tool", detail, get_verb_span(task), name, fix)
