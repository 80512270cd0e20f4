"""A decision model is asked only for a choice, and a constant's options are as valid as literal ones."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.model_uses import get_model_uses
from nika.audit.template_fields import get_bare_reference
from nika.language.classification import (
    INVALID_CLASSIFICATION_CODE,
    find_decision_model_error,
    find_options_error,
    is_decision_model,
)
from nika.language.findings import Finding, Hint
from nika.language.model import Agent, Classify, Infer, Task
from nika.language.yaml_tree import find_span


def check_classification(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report each `infer` or `agent` that its decision model cannot answer, and each invalid `classify`."""
    for use in get_model_uses(context):
        task, model = use.caller, use.model if use.is_constant and not use.is_indirect else None
        if not (model and isinstance(task, Task) and isinstance(verb := task.verb, Infer | Agent)):
            continue
        if reason := find_decision_model_error(verb, model):
            yield Finding(INVALID_CLASSIFICATION_CODE, reason, use.get_span(context), task.name)
        elif (
            isinstance(verb, Infer) and verb.classify and verb.classify.min_confidence and not is_decision_model(model)
        ):
            detail = f"`{model}` reports no confidence, so `min_confidence` rejects every answer of it."
            span = find_span(task.node, "infer", "classify", "min_confidence", key=True)
            yield Hint("sure-failure", detail, span, task.name, "Use a decision model, or remove `min_confidence`.")
    for task in context.workflow.tasks.values():
        if isinstance(task.verb, Infer) and task.verb.classify:
            yield from _check_classify(context, task, task.verb.classify)


def _check_classify(context: AnalysisContext, task: Task, classify: Classify) -> Iterator[Finding]:
    if task.returns:
        detail = "This task has both `returns:` and `classify:`, which already declares the type of its output."
        yield Finding(
            "NIKA-TYPE-003", detail, find_span(task.node, "returns", key=True), task.name, "Remove `returns`."
        )
    reference = get_bare_reference(classify.options)
    if reference and reference.root == "const" and len(reference.path) == 1:
        constants, name = context.workflow.const, str(reference.path[0])
        if name in constants and (reason := find_options_error(constants[name], offers_none=classify.none)):
            yield Finding(INVALID_CLASSIFICATION_CODE, f"With `{reference}`, {reason}.", reference.span, task.name)
