"""The codes of `nika diff` and `nika undo`."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-CHANGES-001",
        "tool_error",
        "A file changed again after the run wrote it, so the undo restored nothing.",
        "Give `nika undo` the paths of the other files, or add `--force`, which keeps a copy of what it replaces.",
    ),
    Code(
        "NIKA-CHANGES-002",
        "tool_error",
        "The undo restored some files, and left those that the message names.",
        "Act on the reason given for each file. An undo can be repeated.",
    ),
    Code(
        "NIKA-CHANGES-003",
        "internal_error",
        "The earlier content of a file could not be stored, so the run did not write it.",
        "Free disk space, or make `.nika/` writable, then resume.",
    ),
    Code(
        "NIKA-CHANGES-004",
        "validation_error",
        "The run's changes were undone, so a resume would skip tasks whose files are gone.",
        "Start a new run, or resume with `--from TASK` or `--accept-changes`.",
    ),
)
