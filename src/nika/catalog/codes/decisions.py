"""Codes of the decision tools."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-DECISION-001",
        "validation_error",
        "A decision's arguments do not make a question that can be answered, or its input is empty.",
        "Correct the argument that the message names. Filter out empty inputs before the decision.",
    ),
    Code(
        "NIKA-DECISION-002",
        "validation_error",
        "The embedded model was given a question without examples. It learns from examples and reads no question.",
        "Add `examples`, or set `model` to a decision model (decision/NAME) or a chat model.",
    ),
    Code(
        "NIKA-DECISION-003",
        "validation_error",
        "A decision is larger than its model takes: too much text, or too many options or examples.",
        "Input is never truncated. Send less, split the decision, or use another kind of model.",
    ),
    Code(
        "NIKA-DECISION-004",
        "validation_error",
        "A decision's examples cannot be used: unreadable, a column missing, an unknown label, or too few for a label.",
        "Give each example a `text` and a `label`, and each label at least three different texts.",
    ),
    Code(
        "NIKA-DECISION-005",
        "provider_error",
        "The model's answer to a decision is malformed, or is not one of the options.",
        "No answer is guessed. Add a `retry:`, or use a more capable model.",
    ),
    Code(
        "NIKA-DECISION-006",
        "validation_error",
        "`accuracy` needs a calibration, and none is stored for this model, question, options and examples.",
        "Run `nika calibrate FILE TASK`, and again after any of those changes; or use `min_confidence`.",
    ),
    Code(
        "NIKA-DECISION-007",
        "provider_error",
        "The embedded encoder could not be downloaded or loaded.",
        "Check the name and the network, or name a directory that contains tokenizer.json and an ONNX model.",
    ),
)
