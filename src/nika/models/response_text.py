"""Extracts the answer from a model's text, without its reasoning or a code fence."""

import re
from typing import Any

import msgspec

from nika.language.external_json import decode_external_json

_REASONING_BLOCK = r"\s*<(think|thinking)>.*?(?:</\1>|\Z)\s*"
_LONE_CLOSING_TAG = r"(?<![`\"'])</think>(?![`'])\s*"  # in quotes, it is part of an answer about the tag
_CODE_FENCE = r"```[\w-]*[ \t]*\r?\n?(.*)```"


def strip_reasoning(text: str) -> str:
    """Return `text` without a leading `<think>` block, whose opening tag may have been in the prompt's template."""
    if "think" not in text:
        return text
    reasoning = re.match(_REASONING_BLOCK, text, re.DOTALL)
    if not reasoning and "<think>" not in text.partition("</think>")[0]:
        reasoning = re.search(_LONE_CLOSING_TAG, text)
    return text[reasoning.end() :] if reasoning else text


def extract_json(text: str) -> Any:
    """Decode `text` as JSON; failing that, the text after its reasoning or inside its outer code fence.

    Raises:
        ValueError: None of these is JSON.
    """
    try:
        return decode_external_json(text)
    except msgspec.DecodeError, RecursionError:
        text = strip_reasoning(text).strip()
    fenced = re.fullmatch(_CODE_FENCE, text, re.DOTALL)
    try:
        return decode_external_json(fenced[1] if fenced else text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
