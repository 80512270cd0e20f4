"""Which model each task and each supervisor calls."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

from nika.audit.constant_evaluator import is_fully_known
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.effects import expand_per_item, get_callable_patterns, match_builtin_tools
from nika.audit.template_fields import KeyPath, get_bare_reference, resolve_binding
from nika.catalog.formatting import format_suggestion
from nika.catalog.providers import PROVIDERS
from nika.catalog.tools.decisions import DECISION_TOOLS, select_decision_model, split_by_model
from nika.language.findings import Span
from nika.language.model import Agent, Infer, InvokeTool, Supervisor, Task
from nika.language.routes import Candidate, list_candidates, list_model_candidates
from nika.language.templates import TemplatedValue
from nika.language.types import Enum
from nika.language.yaml_tree import find_span

DECISION_TOOL_NAMES = frozenset(tool.name for tool in DECISION_TOOLS)
_DECISION_ONLY_PROVIDERS = ("embedded", "decision", "typesafe")


class ModelUse(Struct, frozen=True):
    """One model that a task or a supervisor calls."""

    caller: Task | Supervisor
    model: str | None  # given the inputs' defaults; None if it is known only at run time, or is missing
    is_constant: bool  # no input can change it
    key_path: KeyPath  # from the file's root if `is_inherited` or for a supervisor; otherwise from the task
    is_inherited: bool = False  # the workflow names it, as its default or in `run.access`
    is_missing: bool = False  # neither the caller nor the workflow names a model
    is_indirect: bool = False  # it answers a decision tool that another model chooses to call

    def get_span(self, context: AnalysisContext) -> Span:
        """Return the span where the model is named."""
        if isinstance(self.caller, Task) and not self.is_inherited:
            return find_span(self.caller.node, *self.key_path)
        return find_span(context.workflow.node, *self.key_path)


def find_model_name_error(model: str, *, is_for_decision: bool) -> str | None:
    """Return why `model` does not name a usable model, or None. `is_for_decision` admits decision-only providers."""
    provider, _, name = model.partition("/")
    if provider in _DECISION_ONLY_PROVIDERS and name:
        return None if is_for_decision else f"`{model}` answers only decision steps, such as `nika:classify`."
    if not name:
        from nika.catalog.prices import find_canonical_name

        suggestion = f" Did you mean `{catalog_name}`?" if (catalog_name := find_canonical_name(model)) else ""
        return f"`{model}` is missing its provider or its model name.{suggestion}"
    if provider not in PROVIDERS:
        return f"There is no provider `{provider}`.{format_suggestion(provider, PROVIDERS)}"
    return None


@cached_analysis
def get_model_uses(context: AnalysisContext) -> list[ModelUse]:
    """Return the workflow's own model uses. A caller has one for each model that it may call."""
    uses = [use for task in context.workflow.tasks.values() for use in _iter_task_uses(context, task)]
    for supervisor in context.workflow.fence.supervisors:
        if any(rule.do == "decide" or rule.watch == "drift" for rule in supervisor.rules):
            key_path = ("fence", "supervisors", supervisor.name, "model")
            candidates = list_model_candidates(context.workflow, supervisor.model, key_path)
            uses += (_build_use(context, supervisor, candidate) for candidate in candidates)
    return uses


@cached_analysis
def get_tree_model_uses(context: AnalysisContext) -> list[ModelUse]:
    """Return the model uses of the workflow and of all its descendants."""
    return [use for member in context.list_with_descendants() for use in get_model_uses(member)]


def has_only_free_models(context: AnalysisContext, unpriced_models: Iterable[str]) -> bool:
    """Return whether every model of the workflow, and each of `unpriced_models`, is local or a mock, with no price."""
    from nika.catalog.prices import is_free

    models = (*(use.model for use in get_tree_model_uses(context) if use.model), *unpriced_models)
    return all(is_free(model) and model not in context.project.prices for model in models)


@cached_analysis
def find_tasks_without_model(context: AnalysisContext) -> list[str]:
    """Return the tasks and supervisors that need a model and have none, and the tasks that call such a child."""
    names = [use.caller.name for use in get_model_uses(context) if use.is_missing]
    return names + [name for name, child in context.children.items() if find_tasks_without_model(child)]


def find_retained_models(context: AnalysisContext, model: str) -> dict[str, str]:
    """Return the model of each task and supervisor that does not call `model`, by address.

    A child workflow that several tasks call is listed once, under its first caller.
    """
    models: dict[str, list[str]] = {}
    prefixes = {context: ""}
    for member in context.list_with_descendants():
        for name, child in member.children.items():
            prefixes.setdefault(child, f"{prefixes[member]}{name}/")
        for use in get_model_uses(member):
            if not use.is_indirect and not (use.is_constant and use.model == model):
                address = prefixes[member] + use.caller.name
                address = address if isinstance(use.caller, Task) else f"supervisor {address}"
                models.setdefault(address, []).append(
                    use.model if use.model and use.is_constant else "chosen at run time"
                )
    return {address: " or ".join(names) for address, names in models.items()}


def _iter_task_uses(context: AnalysisContext, task: Task) -> Iterator[ModelUse]:
    verb = task.verb
    if isinstance(verb, Infer | Agent):
        for candidate in list_candidates(context.workflow, verb):
            use = _build_use(context, task, candidate)
            names = [] if use.is_constant else _list_possible_names(context, task, candidate.route.model)
            yield from [structs.replace(use, model=name, is_constant=True) for name in names] or [use]
    elif isinstance(verb, InvokeTool) and verb.tool in DECISION_TOOL_NAMES and isinstance(verb.args, dict):
        yield from (_build_decision_use(context, task, args) for args in split_by_model(verb.args))
    if (patterns := get_callable_patterns(task)) and any(
        tool.name in DECISION_TOOL_NAMES for tool in match_builtin_tools(patterns)
    ):
        yield ModelUse(task, task.mock_model, task.mock_model is not None, (), is_indirect=True)


def _build_use(context: AnalysisContext, caller: Task | Supervisor, candidate: Candidate) -> ModelUse:
    value = candidate.route.model
    task = caller if isinstance(caller, Task) else None
    model = context.default_evaluator.evaluate_value(task, value)
    return ModelUse(
        caller,
        model if isinstance(model, str) and is_fully_known(model) else None,
        is_constant=is_fully_known(context.constant_evaluator.evaluate_value(task, value)),
        key_path=candidate.key_path,
        is_inherited=candidate.is_inherited,
        is_missing=value is None,
    )


def _build_decision_use(context: AnalysisContext, task: Task, args: TemplatedValue) -> ModelUse:
    from nika.catalog.tools.mock_decisions import apply_mock_model

    default_args = apply_mock_model(context.default_evaluator.evaluate_value(task, args), task.mock_model)
    constant_args = apply_mock_model(context.constant_evaluator.evaluate_value(task, args), task.mock_model)
    model = select_decision_model(default_args, context.project.decision_model)
    model = model if is_fully_known(model) else None
    is_constant = model is not None and model == select_decision_model(constant_args, context.project.decision_model)
    return ModelUse(task, model, is_constant, ("invoke", "args", "model"))


def _list_possible_names(context: AnalysisContext, task: Task, value: TemplatedValue) -> list[str]:
    """Return every name that `value` can have, if it is an input of an enum type or comes from constant items."""
    reference = resolve_binding(get_bare_reference(value), task)
    if reference and reference.root == "inputs" and len(reference.path) == 1:
        declared = context.workflow.inputs.get(str(reference.path[0]))
        names: list[Any] = list(declared.type.members) if declared and isinstance(declared.type, Enum) else []
    else:
        names = expand_per_item(task, context.constant_evaluator, value).results
    return list(dict.fromkeys(names)) if all(isinstance(name, str) and is_fully_known(name) for name in names) else []
