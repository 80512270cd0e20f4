"""The routes on which a task may reach a model, in fallback order. The audit and the run share these rules."""

from msgspec import Struct
from msgspec.structs import replace

from nika.language.model import Agent, Infer, Route, Workflow
from nika.language.templates import TemplatedValue

ROUTE_NAME_PATTERN = "[a-z][a-z0-9]*(?:-[a-z0-9]+)*"
_DEFAULT_ROUTE = Route()


class Candidate(Struct, frozen=True):
    """A route with its effective `model` and `reasoning`.

    Attributes:
        key_path: Leads to the model's name: from the file's root if `is_inherited`, and otherwise from its caller.
        is_inherited: Whether the workflow names the model, and not the task or the supervisor.
    """

    route: Route
    key_path: tuple[str | int, ...]
    is_inherited: bool


def list_model_candidates(
    workflow: Workflow, own_model: TemplatedValue, key_path: tuple[str, ...], route: Route = _DEFAULT_ROUTE
) -> list[Candidate]:
    """Return `route` with each model in `own_model`, which is at `key_path`; or else with the workflow's models."""
    is_inherited = own_model is None
    value, key_path = (workflow.model, ("model",)) if is_inherited else (own_model, key_path)
    if not isinstance(value, list):
        return [Candidate(replace(route, model=value), key_path, is_inherited)]
    return [Candidate(replace(route, model=name), (*key_path, index), is_inherited) for index, name in enumerate(value)]


def list_candidates(workflow: Workflow, verb: Infer | Agent) -> list[Candidate]:
    """Return a candidate for each entry of the task's `model`, then one for each entry of `access.fallback`.

    A task's `access` replaces the run's whole. The run's `reasoning` belongs to the run's route, so it goes too.
    """
    access = verb.access or workflow.access or _DEFAULT_ROUTE
    reasoning = verb.reasoning or (None if verb.access else workflow.reasoning)
    route = access if reasoning is None else replace(access, reasoning=reasoning)
    candidates = list_model_candidates(workflow, verb.model, (verb.keyword, "model"), route)
    first = candidates[0]
    for index, alternative in enumerate(access.fallback):
        if alternative.model is None:
            candidates.append(replace(first, route=replace(alternative, model=first.route.model)))
        else:
            key_path = (verb.keyword if verb.access else "run", "access", "fallback", index, "model")
            candidates.append(Candidate(alternative, key_path, is_inherited=verb.access is None))
    return candidates


def find_unsupported_reason(route: Route) -> str | None:
    """Return why this engine cannot run `route`, and what to do, or None. A template in it is assumed to be valid."""
    if route.protocol == "acp":
        return "this engine does not run `protocol: acp`. Write `protocol: api`, with the model's provider as `via`."
    if route.service_tier:
        return f"this engine does not run `service_tier: {route.service_tier}`. Remove it."
    if isinstance(route.via, str) and isinstance(route.model, str) and not route.model.startswith(f"{route.via}/"):
        return f"`via: {route.via}` does not serve `{route.model}`. Make `via` the provider that the model names."
    return None


def find_unsupported_task_reason(workflow: Workflow, verb: Infer | Agent) -> str | None:
    """Return why this engine can run none of the task's routes, or None if it can run one."""
    if not (verb.access or workflow.access):
        return None
    reasons = [find_unsupported_reason(candidate.route) for candidate in list_candidates(workflow, verb)]
    return reasons[0] if all(reasons) else None
