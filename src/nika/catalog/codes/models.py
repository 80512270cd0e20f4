"""Errors of model calls."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-INFER-001",
        "provider_error",
        "A call to a model failed: the server was unreachable, timed out or rejected it, or its reply was unusable.",
        "The message names the cause. A rate limit or an overload has already been retried for a while. Those and "
        "broken connections are transient, so `retry:` repeats them. For a slow model, give the task a `timeout:`.",
    ),
    Code(
        "NIKA-INFER-002",
        "validation_error",
        "The model's answer is not JSON that matches the task's schema, even after it was asked to correct it.",
        "Simplify the schema, describe the fields in the prompt, raise `max_tokens`, or use a stronger model.",
    ),
    Code(
        "NIKA-INFER-003",
        "validation_error",
        "A priced model reported no token usage, so the cost of the call is unknown.",
        "Use a server that reports `usage`. If the model is really free, take it out of `prices` in nika.yaml.",
    ),
    Code(
        "NIKA-INFER-004",
        "validation_error",
        "The model spent its output tokens, usually on reasoning, and left no answer; or an agent's turns were empty.",
        "Raise `max_tokens`, or set `thinking: {enabled: false}`. For empty turns, use another model or fewer tools.",
    ),
    Code(
        "NIKA-INFER-005",
        "budget_error",
        "The model's answer was truncated at the task's `max_tokens`.",
        "Raise `max_tokens`, or ask for a shorter answer. To accept a truncated one, write "
        '`on_error: {recover: "${{ error.details.partial_output }}", on_codes: [NIKA-INFER-005]}`.',
    ),
    Code(
        "NIKA-INFER-006",
        "validation_error",
        "An `agent` has `vision` or `images`, which its route cannot carry.",
        "They need an agent application (`protocol: acp`), which this engine does not run. Send images with `infer`.",
    ),
    Code(
        "NIKA-INFER-007",
        "validation_error",
        "A classification's confidence is below `classify.min_confidence`, or the model reported none.",
        "Handle it with `on_error`, or with a task after its failure. Only a decision model reports a confidence.",
    ),
    Code(
        "NIKA-INFER-008",
        "validation_error",
        "A classification has invalid options, or a decision model is asked for something other than a choice.",
        "Give 1 to 32 snake_case keys, each with a criterion. Use a decision model only with `classify`, and without "
        "`temperature`, `thinking` or `vision`.",
    ),
    Code(
        "NIKA-PROVIDER-001",
        "validation_error",
        "A model's name does not start with a known provider.",
        "Write it as `provider/name`; `nika catalog` lists the providers. For any other OpenAI-compatible server, "
        "use `openai/name` and set NIKA_OPENAI_BASE_URL.",
    ),
)
