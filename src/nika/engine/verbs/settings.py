"""Renders and validates the settings of verbs, because a template can produce a value of any type."""

from typing import Any

from msgspec.structs import replace

from nika.engine.calls.fallback import RenderedRoute, Routes
from nika.engine.context import Scope, UnitContext
from nika.errors import NikaError
from nika.language.classification import INVALID_CLASSIFICATION_CODE, find_decision_model_error
from nika.language.model import Agent, Infer, Schema
from nika.language.routes import find_unsupported_reason, list_candidates
from nika.language.templates import TemplatedValue, format_as_text, render_value
from nika.language.types import to_json_schema
from nika.language.value_types import describe_value_type


def build_type_error(name: str, value: Any, expected: str) -> NikaError:
    """Return the error for a setting `name` whose rendered `value` is not what `expected` describes."""
    actual = value if type(value) in (int, float) else describe_value_type(value)
    return NikaError("NIKA-VAR-006", f"`{name}` must be {expected}, and is {actual}.")


def render_text(value: TemplatedValue, scope: Scope) -> str:
    """Render `value` as text. An absent setting is the empty string."""
    return "" if value is None else format_as_text(render_value(value, scope))


def render_positive_integer(name: str, value: TemplatedValue, scope: Scope) -> int | None:
    """Render the setting `name`, which must be a positive integer or null."""
    number = render_value(value, scope)
    if number is not None and (type(number) is not int or number < 1):
        raise build_type_error(name, number, "a whole number above zero")
    return number


def render_temperature(verb: Infer | Agent, scope: Scope) -> float | None:
    """Render `temperature`, which must be a number from 0 to 2, or null."""
    number: float | None = render_value(verb.temperature, scope)
    if number is not None and (type(number) not in (int, float) or not 0 <= number <= 2):
        raise build_type_error("temperature", number, "a number from 0 to 2")
    return number


def render_thinking(verb: Infer | Agent, scope: Scope) -> tuple[bool | None, int | None]:
    """Return `thinking.enabled` and `thinking.budget_tokens`. None leaves either to the provider."""
    if not verb.thinking:
        return None, None
    enabled = render_value(verb.thinking.get("enabled", True), scope)
    if enabled is not None and not isinstance(enabled, bool):
        raise build_type_error("thinking.enabled", enabled, "true or false")
    return enabled, render_positive_integer("thinking.budget_tokens", verb.thinking.get("budget_tokens"), scope)


def render_routes(context: UnitContext, verb: Infer | Agent, scope: Scope) -> Routes:
    """Render the task's models and routes, or else the workflow's. A route that this engine cannot run is left out."""
    workflow = context.task.workflow.definition
    entries: list[RenderedRoute] = []
    unsupported_reasons = []
    for candidate in list_candidates(workflow, verb):
        route = candidate.route
        model = render_value(route.model, scope)
        if not isinstance(model, str) or "/" not in model:
            raise build_type_error("model", model, "written as provider/name")
        if reason := find_decision_model_error(verb, model, has_effort=route.reasoning is not None):
            raise NikaError(INVALID_CLASSIFICATION_CODE, reason)
        if reason := find_unsupported_reason(replace(route, via=render_value(route.via, scope), model=model)):
            unsupported_reasons.append(reason)
        elif (entry := RenderedRoute(model, route.reasoning.effort if route.reasoning else None)) not in entries:
            entries.append(entry)
    if not entries:
        raise NikaError("NIKA-USAGE-008", unsupported_reasons[0])
    for reason in unsupported_reasons:
        context.warn_once((context.unit.task_text, reason), f"a route is skipped: {reason}")
    # The specification lets an `access.fallback` take over only before any work. A repair continues an answer.
    access = verb.access or workflow.access
    return Routes(tuple(entries), can_switch_after_reply=isinstance(verb, Agent) and not (access and access.fallback))


def get_answer_schema(context: UnitContext, verb: Infer | Agent) -> Schema | None:
    """Return the schema of the task's answer. `returns` takes precedence over `schema`."""
    returns = context.task.definition.returns
    return verb.schema if returns is None else to_json_schema(returns)


def evaluate_condition(condition: TemplatedValue, scope: Scope, name: str = "when") -> bool:
    """Return the value of the condition `name`, or raise NikaError if it is not a boolean."""
    value = render_value(condition, scope)
    if not isinstance(value, bool):
        raise build_type_error(name, value, "true or false")
    return value
