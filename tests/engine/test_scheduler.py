"""The scheduler's result is independent of the order in which tasks end."""

import random

import pytest

from nika.engine.scheduler import Scheduler
from nika.language.model import Edge
from nika.trace.status import TaskStatus

EXECUTED_STATUSES = (TaskStatus.SUCCESS, TaskStatus.FAILURE, TaskStatus.SKIPPED)
FINAL_STATUSES = (*EXECUTED_STATUSES, TaskStatus.CANCELLED)


def build_edge(producer, accepted_statuses):
    return Edge(producer, frozenset(accepted_statuses), "control", "")


def generate_graph(rng):
    """Return the incoming edges of each task, in topological order."""
    edges = {}
    for index in range(rng.randint(1, 30)):
        producers = rng.choices(list(edges), k=rng.randint(0, 3)) if edges else []
        edges[f"t{index}"] = [build_edge(name, rng.sample(FINAL_STATUSES, rng.randint(1, 4))) for name in producers]
    return edges


def compute_expected_statuses(edges, outcomes):
    """`outcomes` holds the status that each task ends with if it runs."""
    statuses = {}
    for name, incoming in edges.items():
        is_admitted = all(statuses[edge.producer] in edge.accepted_statuses for edge in incoming)
        statuses[name] = outcomes[name] if is_admitted else TaskStatus.CANCELLED
    return statuses


def run_in_random_order(edges, outcomes, rng):
    scheduler, statuses = Scheduler(edges), {}
    running = scheduler.get_initial_tasks()
    while running:
        name = running.pop(rng.randrange(len(running)))
        assert name not in statuses
        assert all(edge.producer in statuses for edge in edges[name])
        statuses[name] = outcomes[name]
        step = scheduler.end_task(name, outcomes[name])
        for cancelled, blocker in step.cancelled:
            assert cancelled not in statuses
            blocker_edges = [edge for edge in edges[cancelled] if edge.producer == blocker]
            assert any(statuses[blocker] not in edge.accepted_statuses for edge in blocker_edges)
            statuses[cancelled] = TaskStatus.CANCELLED
        running += step.ready
    return statuses


@pytest.mark.parametrize("seed", range(5))
def test_statuses_are_independent_of_completion_order(seed):
    rng = random.Random(seed)
    for _ in range(100):
        edges = generate_graph(rng)
        outcomes = {name: rng.choice(EXECUTED_STATUSES) for name in edges}
        for _ in range(5):
            assert run_in_random_order(edges, outcomes, rng) == compute_expected_statuses(edges, outcomes)


def test_cancellation_propagates_along_long_chain_without_recursion():
    edges = {"0": []} | {str(index): [build_edge(str(index - 1), ["success"])] for index in range(1, 20_000)}
    assert len(Scheduler(edges).end_task("0", TaskStatus.FAILURE).cancelled) == 19_999
