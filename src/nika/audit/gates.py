"""Questions as approval gates: what their answers can be, and which of them only a person can pass."""

from typing import Any

from msgspec import Struct

from nika.audit.constant_evaluator import is_fully_known
from nika.audit.context import AnalysisContext, cached_analysis
from nika.catalog.tools.control import get_default_answer
from nika.language.directives import is_question
from nika.language.model import InvokeTool, Task

UNKNOWN_RISK = "unknown"


class Gate(Struct, frozen=True):
    """What is known before the run about a `nika:prompt` task."""

    is_confirmation: bool  # its answer is true or false
    risk: str | None  # UNKNOWN_RISK if it is computed at run time
    default: Any  # None if it has none
    requires_person: bool  # only a person's answer can make it succeed
    is_input: bool  # its answer is free text
    choices: tuple[Any, ...]  # empty unless it offers a list that is known before the run


@cached_analysis
def get_gates(context: AnalysisContext) -> dict[str, Gate]:
    """Return the gate of each question task, by name."""
    return {
        name: _build_gate(task, context.constant_evaluator.evaluate_value(task, task.verb.args))
        for name, task in context.workflow.tasks.items()
        if is_question(task) and isinstance(task.verb, InvokeTool) and isinstance(task.verb.args, dict)
    }


def _build_gate(task: Task, args: dict[str, Any]) -> Gate:
    risk = args.get("risk") if isinstance(args.get("risk"), str | None) else UNKNOWN_RISK
    is_confirmation = args.get("mode", "confirm") == "confirm"
    on_error = task.on_error
    recovers = on_error and on_error.action == "recover" and not (is_confirmation and on_error.recover is False)
    requires_person = "default" not in args and risk in (None, "high") and not recovers and task.when is not False
    choices = args.get("choices")
    known_choices = tuple(choices) if isinstance(choices, list) and is_fully_known(choices) else ()
    return Gate(
        is_confirmation, risk, get_default_answer(args), requires_person, args.get("mode") == "input", known_choices
    )
