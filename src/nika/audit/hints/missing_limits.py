"""A model call or an agent with no token limit."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import get_verb_span
from nika.language.findings import Hint
from nika.language.model import Agent, Infer


def check_missing_limits(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each `infer` without `max_tokens`, and each `agent` without `max_tokens_total`."""
    for name, task in context.workflow.tasks.items():
        match task.verb:
            case Infer(max_tokens=None, classify=None):
                detail = f"`{name}` sets no limit on the length of its answer."
                yield Hint("missing-token-ceiling", detail, get_verb_span(task), name, "Add `max_tokens`.")
            case Agent(max_tokens_total=None):
                detail = f"`{name}` sets no limit on the tokens that its loop may spend."
                yield Hint("unleashed-agent", detail, get_verb_span(task), name, "Add `max_tokens_total`.")
