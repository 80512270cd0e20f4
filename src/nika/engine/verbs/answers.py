"""Converts a model's reply to the value that a task returns."""

from typing import Any

from nika.errors import NikaError
from nika.language.model import Schema
from nika.models.messages import Reply, Request
from nika.models.response_text import extract_json, strip_reasoning

_MAX_MISMATCH_BYTES = 1800  # with the rest of the repair prompt, at most REPAIR_BYTES


class SchemaMismatchError(Exception):
    """The answer does not match the schema. The message is for the model as well as for the user."""


def validate_answer(value: Any, schema: Schema) -> Any:
    """Return `value` if it matches `schema`, or raise a schema mismatch."""
    from nika.language.schemas import find_violations

    if errors := find_violations(value, schema):
        raise SchemaMismatchError("; ".join(errors).encode()[:_MAX_MISMATCH_BYTES].decode(errors="ignore"))
    return value


def parse_answer(text: str, schema: Schema) -> Any:
    """Return the JSON value in `text` if it matches `schema`, or raise a schema mismatch."""
    try:
        value = extract_json(text)
    except ValueError as error:
        raise SchemaMismatchError(f"it is not JSON ({error})") from None
    return validate_answer(value, schema)


def build_repair_prompt(mismatch: SchemaMismatchError) -> str:
    """Return the prompt that asks a model to correct `mismatch`."""
    return f"That answer does not fit the schema: {mismatch}. Answer again with only the JSON value."


def build_schema_error(mismatch: SchemaMismatchError, reply: Reply) -> NikaError:
    """Return the task's error for a `mismatch` that is not going to be repaired."""
    advice = " It was cut off at its output limit: raise `max_tokens`." if reply.finish == "length" else ""
    return NikaError(
        "NIKA-INFER-002",
        f"the answer does not fit the schema: {mismatch}.{advice}",
        details={"partial_output": reply.text},
    )


def get_answer_text(reply: Reply, model: str) -> str:
    """Return the reply's text without its reasoning, or raise NIKA-INFER-004 if nothing is left."""
    text = strip_reasoning(reply.text)
    if not text.strip():
        token_count = f" after {reply.usage.output_tokens:,} output tokens" if reply.usage else ""
        raise NikaError(
            "NIKA-INFER-004",
            f"`{reply.model or model}` gave no visible answer{token_count}. Reasoning may have used them all: "
            "raise `max_tokens`, or set `thinking: {enabled: false}`.",
        )
    return text


def require_complete_answer(reply: Reply, request: Request) -> None:
    """Raise NikaError if `reply` was truncated at its output limit."""
    if reply.finish != "length":
        return
    if reply.has_original_rules and (request.max_tokens is not None or request.schema is not None):
        return
    if request.max_tokens is None:
        raise build_truncation_error(reply, request.model)
    raise NikaError(
        "NIKA-INFER-005",
        f"the answer of `{reply.model or request.model}` was cut off at `max_tokens: {request.max_tokens}`. "
        "Raise that, or ask for a shorter answer.",
        details={"partial_output": strip_reasoning(reply.text), "stop_reason": reply.finish},
    )


def build_truncation_error(reply: Reply, model: str) -> NikaError:
    """Return the error for a reply that was truncated, where a part of an answer is of no use."""
    return NikaError(
        "NIKA-ANSWER-001",
        f"the answer of `{reply.model or model}` was cut off at its output limit. "
        "Ask for a shorter one, or set a larger `max_tokens`.",
        details={"partial_output": reply.text},
    )
