"""Follows a path into a value.

A missing member is an error, with the specification's one exception: below a null error, or below an error's
`details`, it reads as null.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError
from nika.language.expressions.syntax_tree import Expression, Reference, Variable, format_expression
from nika.language.value_types import ValueType, describe_value_type

type Scope = Mapping[str, Any]  # namespace (`inputs`, `with`, `item`, ...) -> its value

_MAX_SUGGESTION_KEYS = 200  # bounds the cost of a suggestion: every item of a fan-out may fail in the same way
# A record is recognized by its keys, which, unlike a class, survive being stored in a trace.
_RECORD_KEYS = ({"status", "output", "duration_ms", "error"}, {"item", "output", "error"})  # of a task; of an item


class PathState(Enum):
    """Where a path has led so far."""

    DATA = auto()
    ERROR = auto()  # to the error of a task, an item or a recovery
    OPTIONAL = auto()  # to where a missing member reads as null


def advance_state(state: PathState, container: Any, segment: str | int) -> PathState:
    """Return the state after reading `segment`, which `container` has."""
    if state is PathState.ERROR:
        return PathState.OPTIONAL if segment == "details" else PathState.DATA
    if state is PathState.DATA and segment == "error" and any(keys <= container.keys() for keys in _RECORD_KEYS):
        return PathState.OPTIONAL if container[segment] is None else PathState.ERROR
    return state


def find_state(reference: Reference | Variable, scope: Scope) -> PathState:
    """Return the state at the end of the part of `reference` that exists."""
    if reference.root not in scope:
        return PathState.DATA
    value = scope[reference.root]
    state = PathState.ERROR if isinstance(reference, Reference) and reference.root == "error" else PathState.DATA
    for segment in reference.path:
        if not has_segment(value, segment):
            break
        state, value = advance_state(state, value, segment), value[segment]
    return state


def has_segment(value: Any, segment: str | int) -> bool:
    """Return whether `value` has the key or the index `segment`."""
    if isinstance(segment, str):
        return (type(value) is dict or isinstance(value, Mapping)) and segment in value
    return isinstance(value, (list, tuple)) and 0 <= segment < len(value)


def resolve_reference(reference: Reference | Variable, scope: Scope) -> Any:
    """Return the value at the path of `reference`.

    Raises:
        NikaError: NIKA-VAR-001, naming the first path segment that does not exist.
    """
    try:
        value = scope[reference.root]
        for segment in reference.path:
            if type(value) is str:  # Python would index its characters
                break
            value = value[segment]
        else:
            return value
    except LookupError, TypeError:
        pass
    if find_state(reference, scope) is PathState.OPTIONAL:
        return None
    raise NikaError("NIKA-VAR-001", f"`{reference}` has no value: {_describe_unresolved(reference, scope)}")


def _describe_unresolved(reference: Reference | Variable, scope: Scope) -> str:
    """Walk the path again, off the fast path, to find the segment that is missing."""
    if reference.root in scope:
        value = scope[reference.root]
        for index, segment in enumerate(reference.path):
            if not has_segment(value, segment):
                resolved_prefix = Reference(reference.root, reference.path[:index], reference.span)
                return describe_missing_segment(resolved_prefix, value, segment)
            value = value[segment]
    return f"`{reference.root}` is not available here."


def describe_missing_segment(target: Expression, value: Any, segment: str | int) -> str:
    """Return the reason why `value`, the value of `target`, has no `segment`."""
    target_text = format_expression(target)
    if isinstance(segment, str) and isinstance(value, Mapping):
        key = segment[:100]
        suggestion = format_suggestion(key, map(str, value)) if len(value) <= _MAX_SUGGESTION_KEYS else ""
        return f"`{target_text}` has no key `{key}`.{suggestion or ' Test an optional key with `has(...)`.'}"
    if isinstance(segment, int) and isinstance(value, list | tuple):
        return f"`{target_text}` has {len(value)} item(s), so there is none at index {segment}."
    expected_type = ValueType.OBJECT if isinstance(segment, str) else ValueType.LIST
    advice = " Test it with `has(...)` first." if value is None else ""
    return f"`{target_text}` is {describe_value_type(value)}, not {expected_type.description}.{advice}"
