"""One difference between two versions of a workflow, and the differences between two sets of phrases or limits."""

from collections.abc import Iterable, Iterator
from enum import StrEnum, auto
from math import inf

from msgspec import Struct

from nika.audit.comparison.authority import get_default_limit


class ChangeKind(StrEnum):
    PERMIT = auto()
    MODEL = auto()
    SECRET = auto()
    PROJECT = auto()  # a connection, an MCP server or the sandbox
    COST = auto()
    LIMIT = auto()
    SAFEGUARD = auto()  # a gate, a filter or a supervisor
    ABILITY = auto()  # a lift, or what a model or a supervisor may choose
    TASK = auto()


class Change(Struct, frozen=True):
    """One difference. `task` is the address in the new file, or None for the whole workflow."""

    kind: ChangeKind
    widens: bool
    description: str
    task: str | None = None


def describe_gains(kind: ChangeKind, gained: Iterable[str], lost: Iterable[str]) -> Iterator[Change]:
    """Yield a widening for each phrase in `gained`, and a narrowing for each in `lost`."""
    yield from (Change(kind, True, f"may now {phrase}") for phrase in gained)
    yield from (Change(kind, False, f"may no longer {phrase}") for phrase in lost)


def compare_abilities(kind: ChangeKind, old: Iterable[str], new: Iterable[str]) -> Iterator[Change]:
    """Yield a change for each phrase that only one of `old` and `new` has."""
    old_phrases, new_phrases = set(old), set(new)
    return describe_gains(kind, sorted(new_phrases - old_phrases), sorted(old_phrases - new_phrases))


def compare_limits(old: dict[str, float], new: dict[str, float]) -> Iterator[Change]:
    """Yield a change for each limit that differs. One that is absent has its default."""
    for name in old | new:
        old_limit, new_limit = (limits[name] if name in limits else get_default_limit(name) for limits in (old, new))
        if old_limit != new_limit:
            old_text, new_text = ("unlimited" if limit == inf else f"{limit:,.12g}" for limit in (old_limit, new_limit))
            yield Change(ChangeKind.LIMIT, new_limit > old_limit, f"has `{name}` {new_text}, and had {old_text}")
