"""Routes that are valid in the language, but that this engine does not run."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import get_verb_span
from nika.language.findings import Hint
from nika.language.model import Agent, Infer
from nika.language.routes import find_unsupported_task_reason


def check_unsupported_routes(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each task that has no route that this engine runs."""
    for name, task in context.workflow.tasks.items():
        verb = task.verb
        if isinstance(verb, Infer | Agent) and (reason := find_unsupported_task_reason(context.workflow, verb)):
            yield Hint("unsupported-route", f"`nika run` will refuse the file: {reason}", get_verb_span(task), name)
