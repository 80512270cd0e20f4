"""One confirmation that authorizes several kinds of effect."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import Effects, get_effects, get_verb_span
from nika.audit.gates import get_gates
from nika.language.findings import Hint


def check_broad_approvals(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each confirmation that has several kinds of effect downstream, before any further confirmation."""
    gates = get_gates(context)
    if not gates:
        return
    downstream_kinds: dict[str, set[str]] = {name: set() for name in context.workflow.tasks}
    for task in reversed(context.sorted_tasks):
        kinds = downstream_kinds[task.name]
        if task.name in gates and gates[task.name].is_confirmation:
            if len(kinds) > 1:
                detail = f"One yes to `{task.name}` lets the workflow {' and '.join(sorted(kinds))}."
                yield Hint("wide-approval", detail, get_verb_span(task), task.name, "Ask once for each kind of effect.")
            continue
        kinds |= _describe_effect_kinds(get_effects(context)[task.name])
        for producer in context.dependencies[task.name]:
            downstream_kinds[producer] |= kinds


def _describe_effect_kinds(effects: Effects) -> set[str]:
    kinds = {
        "run programs": effects.commands,
        "write files": effects.writes_files,
        "use the network": effects.uses_network,
    }
    return {kind for kind, is_present in kinds.items() if is_present}
