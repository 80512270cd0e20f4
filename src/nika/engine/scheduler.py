"""Decides which tasks run next. It never recurses, and examines each edge once.

A task is started or cancelled only when the last of its producers has ended. So it always follows all of its ancestors,
and the result does not depend on the order in which they end.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from nika.language.model import Edge
from nika.trace.status import TaskStatus


class SchedulerStep(Struct, frozen=True):
    """The consequences of one task's end."""

    ready: list[str]
    cancelled: list[tuple[str, str]]  # each task that can never run, and a producer whose status it does not accept


class Scheduler:
    """Tracks the dependencies of a graph, given the incoming `edges` of each task."""

    def __init__(self, edges: Mapping[str, Sequence[Edge]]) -> None:
        self._pending_edge_counts = {name: len(incoming) for name, incoming in edges.items()}
        self._blockers: dict[str, str] = {}
        self._consumers: dict[str, list[tuple[str, Collection[str]]]] = {}
        for name, incoming in edges.items():
            for edge in incoming:
                self._consumers.setdefault(edge.producer, []).append((name, edge.accepted_statuses))

    def get_initial_tasks(self) -> list[str]:
        """Return the tasks that depend on no other."""
        return [name for name, edge_count in self._pending_edge_counts.items() if not edge_count]

    def end_task(self, name: str, status: TaskStatus) -> SchedulerStep:
        """Record that task `name` ended with `status`, and return the tasks that this starts or cancels."""
        step = SchedulerStep([], [])
        ended = [(name, status)]
        for producer, producer_status in ended:  # grows as cancellations propagate
            for consumer, accepted_statuses in self._consumers.pop(producer, ()):
                if producer_status not in accepted_statuses:
                    self._blockers.setdefault(consumer, producer)
                self._pending_edge_counts[consumer] -= 1
                if self._pending_edge_counts[consumer]:
                    continue
                if consumer in self._blockers:
                    step.cancelled.append((consumer, self._blockers[consumer]))
                    ended.append((consumer, TaskStatus.CANCELLED))
                else:
                    step.ready.append(consumer)
        return step
