"""Codes for what an assistant may not do through `nika mcp`."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-ASSISTANT-001",
        "security_error",
        "A workflow that an assistant may have written or changed was about to run, and no person has approved it.",
        "A person runs `nika approve FILE` at a terminal. Any later change to the workflow needs a new approval.",
    ),
    Code(
        "NIKA-ASSISTANT-002",
        "security_error",
        "An assistant referenced a file that is not one of the project's workflows.",
        "Use a `*.nika` file in the project, outside hidden directories. A draft's `{file:}` and skills are "
        "opened only once a person has run `nika approve FILE`, so write prompts and schemas into the workflow.",
    ),
    Code(
        "NIKA-ASSISTANT-003",
        "security_error",
        "An assistant tried to control or resume a run in a way that only a person may.",
        "A person uses `nika control`, or `nika run FILE --resume RUN`.",
    ),
    Code(
        "NIKA-ASSISTANT-004",
        "security_error",
        "A workflow changed between its review and its start, so no task ran.",
        "Try again once nothing is writing to it.",
    ),
)
