"""The rule that a `recover:` value is null or has its task's declared type. The audit and the run share it."""

from typing import Any

from nika.language.model import Agent, Infer, Schema, Task
from nika.language.types import find_type_mismatch

RECOVERY_MISMATCH_CODE = "NIKA-TYPE-101"


def find_recovery_mismatch(task: Task, value: Any, classify_options: Any) -> str | None:
    """Return why `value` cannot replace the output of `task`, or of one of its items; None if it can.

    `classify_options` is the value of the task's `classify.options`, as far as it is known.
    """
    schema = _get_output_schema(task, classify_options)
    if value is None or not (task.returns or schema):
        return None
    outputs = value if task.loop and task.loop.collect else [value]
    if not isinstance(outputs, list):
        return "`loop.collect` makes the output a list"
    for output in outputs:
        if mismatch := find_type_mismatch(output, task.returns) if task.returns else _find_violation(output, schema):
            return mismatch
    return None


def _get_output_schema(task: Task, classify_options: Any) -> Schema:
    match task.verb:
        case Infer(classify=classify) if classify:
            from nika.language.classification import build_classification_schema

            return build_classification_schema(classify, classify_options)
        case Infer(schema=schema) | Agent(schema=schema, images=None):
            return schema or {}
    return {}


def _find_violation(value: Any, schema: Schema) -> str | None:
    from nika.language.schemas import find_violations

    return next(iter(find_violations(value, schema)), None)
