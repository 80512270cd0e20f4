"""Looks up the meaning of an error code or a hint, and its remedy."""

from typing import NamedTuple

from nika.catalog.codes.registry import get_declared_codes
from nika.catalog.formatting import format_suggestion
from nika.catalog.hints import HINTS
from nika.errors import UsageError


class Explanation(NamedTuple):
    """What `nika explain` prints for one code or hint. The field names are its JSON keys."""

    name: str
    kind: str  # the code's category, or `hint`
    meaning: str
    remedy: str


def _normalize_name(name: str) -> str:
    return name.strip().lower().removeprefix("nika-")


def find_explanations(name: str) -> Explanation | list[Explanation]:
    """Return the code or hint called `name`; else those in the family `name`, such as `PARSE`; for "", all.

    Raises:
        UsageError: Nothing matches `name`.
    """
    explanations = [Explanation(*code) for code in get_declared_codes().values()]
    explanations += (Explanation(rule, "hint", *texts) for rule, texts in HINTS.items())
    explanations_by_key = {_normalize_name(explanation.name): explanation for explanation in explanations}
    query = _normalize_name(name)
    if query in explanations_by_key:
        return explanations_by_key[query]
    prefixes = (f"{query}-", f"{query}/") if query else ""
    if family := [explanation for key, explanation in explanations_by_key.items() if key.startswith(prefixes)]:
        return family
    names = [explanation.name for explanation in explanations]
    suggestion = format_suggestion(query, HINTS) or format_suggestion(f"NIKA-{query.upper()}", names)
    raise UsageError("NIKA-USAGE-001", f"there is no code or hint `{name}`.{suggestion} `nika explain` lists them.")
