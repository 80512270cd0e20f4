"""Formats a path through the task graph for a finding. Long paths are truncated, so the cost is constant."""

from collections.abc import Mapping

MAX_PATH_STEPS = 6


def format_dependency_path(origin: str, destination: str, predecessors: Mapping[str, str]) -> str:
    """Return `origin → … → destination`, following `predecessors` backwards from `destination`."""
    steps = [destination]
    while steps[-1] != origin and len(steps) < MAX_PATH_STEPS and steps[-1] in predecessors:
        steps.append(predecessors[steps[-1]])
    if steps[-1] != origin:
        steps += ["…", origin]
    return " → ".join(reversed(steps))
