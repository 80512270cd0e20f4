"""Declares the keys of `infer.classify`."""

from typing import Any

from nika.language.classification import find_options_error
from nika.language.model import Classify
from nika.language.parser.blocks import Block, Key
from nika.language.parser.node_parsers import Boolean, ByType, Converted, MapOf, Number, String


def _validate_min_confidence(min_confidence: float) -> float:
    if not min_confidence:
        raise ValueError("the value must be above 0. To accept every answer, remove the key")
    return min_confidence


def _build_classify(**fields: Any) -> Classify:
    classify = Classify(**fields)
    is_literal = isinstance(classify.options, dict)
    if is_literal and (reason := find_options_error(classify.options, offers_none=classify.none)):
        raise ValueError(reason)
    return classify


_OPTIONS_EXPRESSION = String("one whole `${{ }}` expression", r"\$\{\{(?:(?!\}\})[\s\S])*\}\}", is_template=True)
_OPTIONS = ByType(
    "a mapping from each key to its criterion, or one `${{ }}` expression",
    {dict: MapOf(String(is_template=True), placeholder="invalid"), str: _OPTIONS_EXPRESSION},
)
CLASSIFY = Block(
    {
        "options": Key(_OPTIONS, "Each option's key, and what an input must be to fit it.", required=True),
        "none": Key(Boolean(), "Whether the model may also answer `none`; true by default."),
        "min_confidence": Key(
            Converted(Number(0, 1, is_integer_only=False), _validate_min_confidence),
            "The task fails if the model reports a lower confidence, or none.",
        ),
    },
    build=_build_classify,
)
