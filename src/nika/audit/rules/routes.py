"""An `access.via` that reads an input can only select one of the routes that the file names."""

import re
from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.template_fields import get_bare_reference
from nika.language.findings import Finding
from nika.language.model import Agent, Infer, Input, Route
from nika.language.routes import ROUTE_NAME_PATTERN
from nika.language.types import Enum


def check_routes(context: AnalysisContext) -> Iterator[Finding]:
    """Report each `via` whose input is not a closed choice of route names that always has a value."""
    workflow = context.workflow
    routes: dict[str | None, Route | None] = {None: workflow.access}
    routes |= {name: task.verb.access for name, task in workflow.tasks.items() if isinstance(task.verb, Infer | Agent)}
    for task_name, route in routes.items():
        if route and (reference := get_bare_reference(route.via)):
            input_name = str(reference.path[0])
            if (declared := workflow.inputs.get(input_name)) and not _is_route_choice(declared):
                detail = f"`via` reads the input `{input_name}`, which does not always select one of a list of routes."
                fix = "Give it a type such as `{enum: [openai, anthropic]}`, and a `default` or `required: true`."
                yield Finding("NIKA-PARSE-019", detail, reference.span, task_name, fix)


def _is_route_choice(declared: Input) -> bool:
    if not isinstance(declared.type, Enum) or not (declared.required or declared.default is not None):
        return False
    return all(re.fullmatch(ROUTE_NAME_PATTERN, str(member)) for member in declared.type.members)
