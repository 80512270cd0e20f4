"""Turns `thinking` into an effort level, for the protocols and models that set reasoning in that way."""

from collections.abc import Callable

from nika.models.protocols.base import RequestBuilder
from nika.models.protocols.parsing import Json

type EffortFormatter = Callable[[str], Json]  # returns the fields of a body that select an effort level

_LOWEST_COMMON_EFFORT = "low"


def enable_thinking(builder: RequestBuilder, switch_fields: Json, format_effort: EffortFormatter) -> None:
    """Turn reasoning on: with a middle effort if the model has only levels, and otherwise with `switch_fields`."""
    reasoning = builder.endpoint.capabilities.reasoning
    if reasoning and reasoning.efforts and not reasoning.has_switch:
        effort = next((level for level in ("medium", "high") if level in reasoning.efforts), reasoning.efforts[-1])
        switch_fields = format_effort(effort)
    builder.add_option("thinking", switch_fields)


def disable_thinking(builder: RequestBuilder, switch_fields: Json, format_effort: EffortFormatter) -> None:
    """Turn reasoning off. Where the model refuses that, select its lowest effort and report the option as dropped."""
    reasoning = builder.endpoint.capabilities.reasoning
    efforts = reasoning.efforts if reasoning else ()
    if reasoning is None or reasoning.has_switch:
        is_disabled = builder.add_option("no thinking", switch_fields)
    elif "none" in efforts:
        is_disabled = builder.add_option("no thinking", format_effort("none"))
    else:
        is_disabled = False
        builder.dropped_options.append("no thinking")
    if not is_disabled:
        lowest_effort = next((level for level in efforts if level != "none"), _LOWEST_COMMON_EFFORT)
        builder.add_option("lowest effort", format_effort(lowest_effort))
