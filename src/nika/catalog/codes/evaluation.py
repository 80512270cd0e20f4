"""The codes of `nika eval`."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-EVAL-001",
        "validation_error",
        "The table of cases cannot be read, or does not fit the workflow.",
        "Name each column like an input, `expected.OUTPUT` or `answers.TASK`, and correct the case that is named.",
    ),
    Code(
        "NIKA-EVAL-002",
        "validation_error",
        "A model request has no recording, or a recording cannot be read or written.",
        "If the request was meant to change, run the evaluation with `--record` and commit the new files.",
    ),
    Code(
        "NIKA-EVAL-003",
        "validation_error",
        "A workflow could write outside the copy of the project that each case gets.",
        "Make every `fs.write` permit a relative path inside the project.",
    ),
    Code(
        "NIKA-EVAL-004",
        "validation_error",
        "A scorer has the wrong inputs, or did not output a score.",
        "A scorer takes `inputs`, `outputs` and `expected`, and outputs a `score` from 0 to 1.",
    ),
    Code(
        "NIKA-EVAL-005",
        "cancelled",
        "A case paused for a person, and an evaluation has none.",
        "Give the answer to each question in a column named `answers.TASK`.",
    ),
)
