"""An agent's `vision` and `images` are declared only on routes that can carry them."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import get_bare_reference
from nika.language.findings import Finding, Hint
from nika.language.model import Agent, Route, Workflow
from nika.language.routes import list_candidates
from nika.language.types import Enum
from nika.language.yaml_tree import find_span

_DRAWING_ROUTE = "claude-code"


def check_agent_images(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report images on a declared route that cannot carry them. Hint at the others, which this engine cannot run."""
    workflow = context.workflow
    for name, task in workflow.tasks.items():
        if not (isinstance(verb := task.verb, Agent) and (verb.vision or verb.images)):
            continue
        key = "vision" if verb.vision else "images"
        span, fix = find_span(task.node, "agent", key, key=True), "To show a model an image, use `infer.vision`."
        reasons = (_find_route_error(workflow, verb, candidate.route) for candidate in list_candidates(workflow, verb))
        if reason := next(filter(None, reasons), None):
            yield Finding("NIKA-INFER-006", reason, span, name, fix)
        else:
            detail = f"This engine does not run `agent.{key}`, so `nika run` will refuse the file."
            yield Hint("media-tool", detail, span, name, fix)


def _find_route_error(workflow: Workflow, verb: Agent, route: Route) -> str | None:
    if route.protocol == "api":
        return "An agent's `vision` and `images` need an agent application, and its route has `protocol: api`."
    if route.protocol == "acp" and any(image["source"] == "url" for image in verb.vision or ()):
        return "An agent application takes no image with `source: url`."
    if verb.images and verb.images.draw_model:
        for route_name in _list_route_names(workflow, route):
            if route_name != _DRAWING_ROUTE:
                return f"`images.draw` needs `via: {_DRAWING_ROUTE}`, and the route can be `{route_name}`."
    return None


def _list_route_names(workflow: Workflow, route: Route) -> tuple[object, ...]:
    if reference := get_bare_reference(route.via):
        declared = workflow.inputs.get(str(reference.path[0]))
        return declared.type.members if declared and isinstance(declared.type, Enum) else ()
    return (route.via,) if route.via else ()
