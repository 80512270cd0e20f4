"""The type of one step of a path into a typed value."""

from nika.catalog.formatting import format_suggestion
from nika.language.expressions.syntax_tree import CAPTURED_PREFIX
from nika.language.types import UNKNOWN, Array, Map, Object, Type, Union, build_union, describe_type, get_union_members

_MAX_LISTED_FIELDS = 12


def get_member_type(container: Type, step: str | int) -> Type | None:
    """Return the type of the field or item `step` of `container`, or None if it cannot have one."""
    if isinstance(container, Object) and isinstance(step, str):
        return container.fields.get(step) or (UNKNOWN if container.additional else None)
    if isinstance(container, Array | Map):
        return container.item if isinstance(step, int) == isinstance(container, Array) else None
    if isinstance(container, Union):
        member_types = [result for member in container.members if (result := get_member_type(member, step))]
        return build_union(member_types) if member_types else None
    return UNKNOWN if container == UNKNOWN else None


def describe_missing_member(container: Type, step: str | int, parent_path: tuple[str | int, ...]) -> str:
    """Return the reason why `container`, the type of the value at `parent_path`, has no member `step`."""
    is_named = parent_path and isinstance(parent_path[-1], str)
    parent = f"`{str(parent_path[-1]).removeprefix(CAPTURED_PREFIX)}`" if is_named else "the item"
    objects = [member for member in get_union_members(container) if isinstance(member, Object)]
    if isinstance(step, str) and objects:
        fields = list(dict.fromkeys(name for member in objects for name in member.fields))
        listing = f" It has: {', '.join(fields[:_MAX_LISTED_FIELDS])}." if fields else ""
        return f"{parent} declares no field `{step}`.{format_suggestion(step, fields) or listing}"
    missing = f"field `{step}`" if isinstance(step, str) else f"item {step}"
    advice = " Select an item first, as in `[0]`." if isinstance(container, Array) else ""
    return f"{parent} is of type {describe_type(container)}, which has no {missing}.{advice}"
