"""Codes for the `exec` verb."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-EXEC-001",
        "process_error",
        "A program ended with an exit status other than zero.",
        "Read the end of its stderr in the message; if the sandbox blocked it, the message names the permit to add. "
        "To branch on the status instead of failing, use `capture: structured`.",
    ),
    Code(
        "NIKA-EXEC-002",
        "process_error",
        "A program could not be started.",
        "Check that it is installed, executable and on PATH, and that `cwd` exists. "
        "Pass a long value through `stdin`, not as an argument.",
    ),
    Code(
        "NIKA-EXEC-003",
        "process_error",
        "A program printed more than 64 MiB, so it was stopped.",
        "Have it write to a file inside `permits.fs.write`, or print less.",
    ),
    Code(
        "NIKA-EXEC-004",
        "security_error",
        "A value is interpolated into a part of a `shell:` line where the shell would not treat it as plain text.",
        "Move it out of the arithmetic, backticks, `${...}`, `eval` or `sh -c` script. "
        "Pass it as an argument, or use `command:`, which has no shell.",
    ),
    Code(
        "NIKA-EXEC-005",
        "process_error",
        "A command exceeded its limit of memory or processes, so it was stopped.",
        "If it needs more, raise the limit in the task's `fence: {resources: {memory: 8GiB, processes: 2048}}`. "
        "The defaults are half of the machine's memory and 1,024 processes.",
    ),
)
