"""The codes of `nika test`."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-REHEARSAL-001",
        "validation_error",
        "A stored case of `nika test` is missing, or is invalid.",
        "Correct the entry that the message names. `nika test FILE --update` writes a first case.",
    ),
)
