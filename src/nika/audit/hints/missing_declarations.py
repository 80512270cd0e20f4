"""A workflow that declares no `permits:` block, or no model."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.derived_permits import derive_permits, describe_underived_permits
from nika.audit.effects import get_verb_span
from nika.audit.model_uses import find_tasks_without_model
from nika.catalog.formatting import format_names
from nika.language.findings import Hint
from nika.language.yaml_tree import find_span


def check_missing_permits(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at a missing block where that is valid: the workflow needs no permit, or is in the list form."""
    workflow = context.workflow
    if workflow.permits is not None or not workflow.tasks:
        return
    span, underived = find_span(workflow.node, "tasks", key=True), describe_underived_permits(context)
    if not derive_permits(context).to_mapping() and not underived:
        detail = "There is no `permits:` block, so nothing is permitted; and the workflow needs no permit."
        yield Hint("no-permits", detail, span, fix="Say so with `permits: {}`.")
    elif workflow.form == "list":
        detail = "There is no `permits:` block, so the workflow gets only what its literals and defaults require."
        if underived:
            detail += f" Not derived, and so not granted: {format_names(underived)}."
        yield Hint("no-permits", detail, span, fix="Start from the block that `nika check --infer-permits` prints.")


def check_missing_model(context: AnalysisContext) -> Iterator[Hint]:
    """Hint once, at the first of the tasks and supervisors that need `--model`."""
    names = find_tasks_without_model(context)
    if not names:
        return
    task = context.workflow.tasks.get(names[0])
    span = get_verb_span(task) if task else find_span(context.workflow.node, "fence", "supervisors", names[0], key=True)
    detail = f"No model is named for {format_names(f'`{name}`' for name in names)}, so `run` will need `--model`."
    fix = "Add `model: PROVIDER/NAME` at the top of the file."
    if (child := context.children.get(names[0])) and not child.caller:
        fix = f"Add `model: PROVIDER/NAME` to `{child.workflow.path}`: a child does not inherit its caller's."
    yield Hint("no-model", detail, span, task.name if task else None, fix)
