"""A value interpolated into the code that an interpreter runs. Only `shell:` can quote such a value."""

import re
from collections.abc import Iterator
from posixpath import basename

from nika.audit.constant_evaluator import is_fully_known
from nika.audit.context import AnalysisContext
from nika.audit.template_fields import get_literal_argv
from nika.catalog.hints import HINTS
from nika.language.commands import INTERPRETER_PATTERN
from nika.language.findings import Hint
from nika.language.model import Exec
from nika.language.yaml_tree import find_span

_RULE = "spliced-code"
_EVAL_OPTION_PATTERN = r"-[a-z]*[ce]|--eval"


def check_code_injection(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at each `command` whose code argument, as after `sh -c`, is not constant."""
    for name, task in context.workflow.tasks.items():
        if not (isinstance(task.verb, Exec) and isinstance(command := task.verb.command, list)):
            continue
        argv = get_literal_argv(task.verb)
        code_index = _find_code_index(argv)
        if code_index and not is_fully_known(context.constant_evaluator.evaluate_value(task, command[code_index])):
            detail = f"A value becomes part of the code that `{argv[0]}` runs, so it could add commands of its own."
            yield Hint(_RULE, detail, find_span(task.node, "exec", "command", code_index), name, HINTS[_RULE].remedy)


def _find_code_index(argv: list[str]) -> int | None:
    if not re.fullmatch(INTERPRETER_PATTERN, basename(argv[0])):
        return None
    operand_index = next((index for index in range(1, len(argv)) if not argv[index].startswith("-")), 0)
    return operand_index if operand_index > 1 and re.fullmatch(_EVAL_OPTION_PATTERN, argv[operand_index - 1]) else None
