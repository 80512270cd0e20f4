"""A child workflow has only the permits that it declares itself. An inline workflow has those of its file."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effective_permits import lacks_permits_block
from nika.audit.effects import get_effects, get_verb_span
from nika.language.findings import Finding


def check_child_permits(context: AnalysisContext) -> Iterator[Finding]:
    """Report each call of a child workflow that has effects and no `permits:` block."""
    for name, child in context.children.items():
        effects = get_effects(context)[name]
        if not child.caller and lacks_permits_block(child.workflow) and (effects.tools or effects.commands):
            yield Finding(
                "NIKA-COMP-002",
                f"`{child.workflow.path}` has effects but no `permits:` block, and a child inherits no permit.",
                get_verb_span(context.workflow.tasks[name]),
                name,
                "Give the child its own `permits:`. It is limited to what both files allow.",
            )
