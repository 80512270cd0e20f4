"""The options of `infer.classify` and the schema of its answer. The parser, the audit and the run share them."""

import re
from collections.abc import Iterable
from typing import Any

from nika.language.model import Agent, Classify, Infer, Schema
from nika.language.templates import Template

NONE_KEY = "none"
NONE_CRITERION = "none of the other options fits"
OPTION_KEY_PATTERN = "[a-z][a-z0-9_]*"
MAX_OPTIONS = 32
INVALID_CLASSIFICATION_CODE = "NIKA-INFER-008"

_PROBABILITY_SCHEMA = {"type": "number", "minimum": 0, "maximum": 1}


def is_decision_model(model: str) -> bool:
    """Return whether `model` answers a choice through /v1/systemone, and generates no text."""
    return model.startswith(("decision/", "typesafe/")) or model == "mock/decision"


def find_decision_model_error(verb: Infer | Agent, model: str, *, has_effort: bool = False) -> str | None:
    """Return why `model` cannot answer `verb` because it is a decision model, and what to do; or None."""
    if not is_decision_model(model):
        return None
    if isinstance(verb, Agent) or verb.classify is None:
        return f"`{model}` is a decision model, which only chooses among options. Use `infer` with `classify`."
    settings = {"temperature": verb.temperature, "thinking": verb.thinking, "vision": verb.vision}
    settings["reasoning"] = has_effort or None
    key = next((key for key, value in settings.items() if value is not None), None)
    return key and f"`{model}` is a decision model, which takes no `{key}`. Remove it, or use a chat model."


def find_options_error(options: Any, *, offers_none: bool) -> str | None:
    """Return why `options` is not a valid mapping of key to criterion, or None. A criterion may be a `Template`."""
    min_count = 1 if offers_none else 2
    if not isinstance(options, dict):
        return "`options` must be a mapping from each key to its criterion"
    if not min_count <= len(options) <= MAX_OPTIONS:
        return f"`options` must have from {min_count} to {MAX_OPTIONS} entries, and has {len(options):,}"
    for key, criterion in options.items():
        if key == NONE_KEY:
            return f"`{NONE_KEY}` cannot be a key of `options`, because `none: true` adds that option"
        if not re.fullmatch(OPTION_KEY_PATTERN, key):
            return f"the key `{key[:80]}` of `options` must be snake_case"
        if not criterion or not isinstance(criterion, str | Template):
            return f"the criterion of `{key}` must be a string that is not empty"
    return None


def list_offered_keys(classify: Classify, own_keys: Iterable[str]) -> list[str]:
    """Return `own_keys` in code-point order, followed by `none` if `classify` offers it."""
    return sorted(own_keys) + ([NONE_KEY] if classify.none else [])


def build_choice_schema(offered_keys: list[str]) -> Schema:
    """Return the schema of a chat model's response."""
    return _build_closed_object({"choice": {"type": "string", "enum": offered_keys}})


def build_classification_schema(classify: Classify, options: Any) -> Schema:
    """Return the schema of the task's output. If `options` is not a mapping yet, it admits any key."""
    choice: Schema = {"type": "string"}
    probabilities: Schema = {"additionalProperties": _PROBABILITY_SCHEMA}
    if isinstance(options, dict):
        choice["enum"] = list_offered_keys(classify, options)
        probabilities = _build_closed_object(dict.fromkeys(choice["enum"], _PROBABILITY_SCHEMA))
    return _build_closed_object(
        {
            "choice": choice,
            "probabilities": {**probabilities, "type": ["object", "null"]},
            "confidence": {**_PROBABILITY_SCHEMA, "type": ["number", "null"]},
        }
    )


def _build_closed_object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "additionalProperties": False, "required": list(properties), "properties": properties}
