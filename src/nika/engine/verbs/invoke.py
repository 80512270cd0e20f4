"""`invoke`: one tool call, which the author wrote or a model proposed."""

from typing import Any

from nika.catalog.tools import TOOLS
from nika.engine.calls.admission import record_denial
from nika.engine.calls.tool import call_tool
from nika.engine.context import Scope, UnitContext
from nika.engine.verbs.interpolation import escape_interpolated_arguments
from nika.engine.verbs.settings import build_type_error
from nika.language.model import InvokeRequest, InvokeTool
from nika.language.permits import matches_tool
from nika.language.templates import render_value


async def run_invoke(context: UnitContext, verb: InvokeTool | InvokeRequest, scope: Scope) -> Any:
    """Render the tool call, check a proposed one against `allow`, and return the tool's result."""
    if isinstance(verb, InvokeTool):
        tool, args = verb.tool, render_value(verb.args, scope)
        if tool in TOOLS and isinstance(verb.args, dict):
            args = escape_interpolated_arguments(TOOLS[tool], verb.args, args, scope)
    else:
        request = render_value(verb.request, scope)
        if not isinstance(request, dict) or not isinstance(request.get("tool"), str):
            raise build_type_error("request", request, "an object with `tool` and `args`")
        tool, args = request["tool"], request.get("args", {})
        if not matches_tool(verb.allow, tool) or (tool in TOOLS and TOOLS[tool].kind in ("loop", "media")):
            message = f"the request is for `{tool}`, which is outside `allow`: {', '.join(verb.allow)}."
            raise record_denial(context, "allow", tool, message, "NIKA-SEC-002")
    if not isinstance(args, dict):
        raise build_type_error("args", args, "an object")
    return await call_tool(context, tool, args)
