"""Each model names an existing provider, and has a price if a cost budget covers it."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.model_uses import (
    DECISION_TOOL_NAMES,
    ModelUse,
    find_model_name_error,
    get_model_uses,
    get_tree_model_uses,
)
from nika.language.classification import is_decision_model
from nika.language.findings import Finding, Span
from nika.language.model import Agent, Fence, Infer, InvokeTool, Task
from nika.language.routes import list_model_candidates
from nika.language.yaml_tree import find_span


def check_models(context: AnalysisContext) -> Iterator[Finding]:
    """Report malformed model names, and unpriced models under a cost budget, including those of child workflows."""
    workflow = context.workflow
    has_run_budget = _has_workflow_budget(context)
    for default in list_model_candidates(workflow, None, ()):
        model = default.route.model
        if isinstance(model, str) and (error := find_model_name_error(model, is_for_decision=is_decision_model(model))):
            yield _report_invalid_name(error, find_span(workflow.node, *default.key_path), None)
    for use in get_model_uses(context):
        if use.model is None:
            continue
        task = use.caller if isinstance(use.caller, Task) else None
        task_name = task.name if task and not use.is_inherited else None
        if error := find_model_name_error(use.model, is_for_decision=_is_decision_use(use)):
            yield _report_invalid_name(error, use.get_span(context), task_name)
        elif has_run_budget or (task and _has_cost_budget(task.fence)):
            yield from _check_price(context, use.model, use.get_span(context), task_name)
    for name, child in context.children.items():
        call = workflow.tasks[name]
        if not child.caller and (has_run_budget or _has_cost_budget(call.fence)):
            for model in _list_tree_models(child):
                yield from _check_price(context, model, find_span(call.node, "invoke", "workflow"), name)


def _has_workflow_budget(context: AnalysisContext) -> bool:
    """Return whether a cost budget covers every task. That of an inline workflow is its caller's."""
    if context.caller:
        caller_context, call = context.caller
        return _has_cost_budget(call.fence) or _has_workflow_budget(caller_context)
    has_run_limit = context.max_cost_usd is not None or context.project.daily_cost_usd is not None
    return has_run_limit or _has_cost_budget(context.workflow.fence)


def _is_decision_use(use: ModelUse) -> bool:
    if isinstance(use.caller, Task):
        if isinstance(use.caller.verb, Infer | Agent):  # `check_classification` reports those that it cannot answer
            return is_decision_model(str(use.model))
        return isinstance(use.caller.verb, InvokeTool) and use.caller.verb.tool in DECISION_TOOL_NAMES
    # A supervisor detects drift with `nika:gate`, and has no examples from which an embedded model could learn.
    return str(use.model).startswith("decision/") and all(rule.do != "decide" for rule in use.caller.rules)


@cached_analysis
def _list_tree_models(context: AnalysisContext) -> list[str]:
    return list(dict.fromkeys(use.model for use in get_tree_model_uses(context) if use.model))


def _has_cost_budget(fence: Fence) -> bool:
    return fence.budget is not None and fence.budget.cost_usd is not None


def _report_invalid_name(detail: str, span: Span, task_name: str | None) -> Finding:
    fix = "Write `PROVIDER/NAME`, such as `ollama/llama3.2:3b`. `nika catalog` lists the providers."
    return Finding("NIKA-PROVIDER-001", detail, span, task_name, fix)


def _check_price(context: AnalysisContext, model: str, span: Span, task_name: str | None) -> Iterator[Finding]:
    from nika.catalog.prices import get_price, is_free

    if not is_free(model) and get_price(model, context.project.prices) is None:
        yield Finding(
            "NIKA-COST-001",
            f"`{model}` has no price, so a cost budget cannot be enforced.",
            span,
            task_name,
            f"Add to nika.yaml, in dollars per million tokens:\nprices:\n  {model}: {{input: …, output: …}}",
        )
