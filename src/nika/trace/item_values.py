"""The text by which a trace identifies each item of a `for_each` to a person."""

from typing import Any

from nika.language.values import to_json

_MAX_CHARACTERS = 120


def format_item_values(masked_items: list[Any]) -> list[str]:
    """Return the start of each item, as JSON unless it is text. Secrets must be masked before this truncates them."""
    texts = (item if type(item) is str else to_json(item).decode() for item in masked_items)
    return [text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…" for text in texts]
