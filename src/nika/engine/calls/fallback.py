"""Decides when the next model of a `model` list, or the next route of `access.fallback`, takes over.

Invariants:
- A route is left only after an error with which it served nothing, and once `retry:` allows no further attempt on it.
- A unit never returns to a route that it has left. A resume, and each item of a `for_each`, starts at the first.
- Only attempts that cost nothing are granted again, so the cost ceiling is that of the most expensive route.
"""

from msgspec import Struct

from nika.engine.context import UnitContext
from nika.errors import NikaError
from nika.models.failures import has_served_nothing
from nika.models.messages import Reply
from nika.trace.unit_key import SupervisorCall


class RenderedRoute(Struct, frozen=True, array_like=True):
    """A model, and the reasoning effort to request from it. Its encoded form is a hash input."""

    model: str
    effort: str | None = None


class Routes(Struct, frozen=True):
    """The routes of a unit, in fallback order.

    Attributes:
        can_switch_after_reply: Whether a route may take over from one that has already served the unit.
    """

    entries: tuple[RenderedRoute, ...]
    can_switch_after_reply: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether there is one route, which a request's `model` describes completely."""
        return len(self.entries) == 1 and self.entries[0].effort is None


def can_take_over(context: UnitContext, routes: Routes, error: NikaError) -> bool:
    """Return whether the next of `routes` takes over after `error` on the route in force."""
    if context.route_index + 1 == len(routes.entries) or not has_served_nothing(error):
        return False
    if context.has_route_served and not routes.can_switch_after_reply:
        return False
    return isinstance(context.unit.key[-1], SupervisorCall) or not context.is_retryable(error)


def select_next_route(context: UnitContext, routes: Routes, error: NikaError) -> None:
    """Put the next of `routes` in force, and report that `error` was the reason."""
    context.route_index += 1
    if not context.has_route_served:
        context.free_attempt_count = context.calls.attempt - 1
    report_fallback(context, routes.entries[context.route_index].model, error)


def report_fallback(context: UnitContext, next_model: str, error: NikaError) -> None:
    """Log, once for all the items of a task, that `next_model` takes over after `error`."""
    subject = (context.unit.task_text, next_model)
    context.warn_once(subject, f"`{next_model}` takes over after {error.code}: {error.message}")


def note_replayed_reply(context: UnitContext, routes: Routes, reply: Reply) -> None:
    """Keep a resumed unit on the route that gave `reply`, if its conversation may not change routes."""
    context.has_route_served = True
    models = [route.model for route in routes.entries]
    if not routes.can_switch_after_reply and reply.model in models[context.route_index :]:
        context.route_index = models.index(reply.model, context.route_index)
