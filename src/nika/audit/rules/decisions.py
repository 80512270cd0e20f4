"""The model of each decision step supports the step's arguments."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.model_uses import DECISION_TOOL_NAMES, get_model_uses
from nika.catalog.tools.decisions import find_model_errors
from nika.catalog.tools.mock_decisions import apply_mock_model
from nika.language.findings import Finding
from nika.language.model import InvokeTool, Task
from nika.language.yaml_tree import find_span


def check_decisions(context: AnalysisContext) -> Iterator[Finding]:
    """Report the questions that a step's model cannot answer, such as one with more labels than it accepts."""
    for use in get_model_uses(context):
        task = use.caller
        if (
            use.model
            and isinstance(task, Task)
            and isinstance(task.verb, InvokeTool)
            and task.verb.tool in DECISION_TOOL_NAMES
        ):
            args = apply_mock_model(context.default_evaluator.evaluate_value(task, task.verb.args), task.mock_model)
            for error in find_model_errors(task.verb.tool.removeprefix("nika:"), args, use.model):
                span = find_span(task.node, "invoke", "args", error.argument or "", *error.key_path)
                yield Finding(error.code, error.message, span, task.name)
