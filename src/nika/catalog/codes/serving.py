"""Errors of project trust, and of the web and MCP servers."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-USAGE-009",
        "security_error",
        "The run needs the project's `sandbox: off`, MCP servers or triggers, and they are new or have changed.",
        "Review and accept them with `nika trust`. In CI, set NIKA_TRUST=1.",
    ),
    Code(
        "NIKA-WORKSPACE-001",
        "security_error",
        "A requested path leads out of the project directory or into `.nika/`, or does not name a workflow.",
        "Give the path of a `*.nika` file, from the directory in which the server was started.",
    ),
    Code(
        "NIKA-WORKSPACE-002",
        "validation_error",
        "The project has no run with that id, or the run has no such task or frame.",
        "Use a whole id, as the list of runs gives it.",
    ),
    Code(
        "NIKA-WORKSPACE-003",
        "validation_error",
        "The server is shutting down, or has as many active runs as its limit allows.",
        "Try again later.",
    ),
    Code(
        "NIKA-WEB-001",
        "security_error",
        "The request lacks the server's token.",
        "Open the address that `nika serve` printed, or send `Authorization: Bearer TOKEN`.",
    ),
    Code(
        "NIKA-WEB-002",
        "security_error",
        "The request names another host, or comes from a page of another origin.",
        "Use the address that `nika serve` printed. Behind a proxy, give its address with `--origin`.",
    ),
    Code(
        "NIKA-WEB-003",
        "validation_error",
        "The request has an unknown address, method, field or value, or is too large.",
        "The message names the part. docs/web.md describes each request.",
    ),
    Code(
        "NIKA-WEB-004",
        "validation_error",
        "The idempotency key has already been used for a different request.",
        "Use a new key for a new request.",
    ),
    Code(
        "NIKA-WEB-005",
        "validation_error",
        "An active run could not accept an answer, as when it was stopped or a supervisor paused it meanwhile.",
        "Look at the run, then answer again.",
    ),
    Code(
        "NIKA-TRIGGER-001",
        "validation_error",
        "The project has no trigger of that name, or the address is not that of a webhook.",
        "`nika triggers` lists them.",
    ),
    Code(
        "NIKA-TRIGGER-002",
        "security_error",
        "A webhook's request does not prove that its sender has the secret.",
        "Sign the exact body in `X-Hub-Signature-256`, or send `Authorization: Bearer SECRET`.",
    ),
    Code(
        "NIKA-TRIGGER-003",
        "validation_error",
        "A trigger's queue is full or cannot be written, so the delivery was not accepted.",
        "Send it again later. `nika triggers` shows why a queue is waiting; `concurrency` and `max_queued` size it.",
    ),
    Code(
        "NIKA-TRIGGER-004",
        "validation_error",
        "An expression in a trigger's `when` or `inputs` fails for the values of a delivery.",
        "Correct it in nika.yaml, testing optional keys with `has(...)`. Then run `nika triggers retry NAME`.",
    ),
)
