"""Names and literals that are valid, but that nothing in a run can match or use."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.reference_types import get_inferred_types
from nika.audit.template_fields import iter_comparisons, match_literal_comparison
from nika.catalog.formatting import format_names, format_suggestion
from nika.language.expressions.syntax_tree import Reference
from nika.language.findings import Hint
from nika.language.model import Exec, Task
from nika.language.permits import is_dangerous_env
from nika.language.types import Enum, Object
from nika.language.yaml_tree import find_span

_RULE = "no-effect"


def check_no_effect(context: AnalysisContext) -> Iterator[Hint]:
    """Hint at unknown error codes, environment variables that are dropped, and comparisons that never hold."""
    for task in context.workflow.tasks.values():
        yield from _check_error_codes(task)
        if isinstance(task.verb, Exec):
            for name in filter(is_dangerous_env, task.verb.env or ()):
                detail = f"`{name}` makes programs load other code, so it is never passed on."
                yield Hint(_RULE, detail, find_span(task.node, "exec", "env", name, key=True), task.name, "Remove it.")
    yield from _check_comparisons(context)


def _check_error_codes(task: Task) -> Iterator[Hint]:
    for key, policy in (("retry", task.retry), ("on_error", task.on_error)):
        if policy and policy.on_codes:
            from nika.catalog.codes.registry import get_declared_codes

            for index, code in enumerate(policy.on_codes):
                if code not in get_declared_codes():
                    span = find_span(task.node, key, "on_codes", index)
                    detail = f"This engine has no error `{code}`, so it never matches."
                    yield Hint(_RULE, detail, span, task.name, "`nika explain` lists the codes.")


def _check_comparisons(context: AnalysisContext) -> Iterator[Hint]:
    types = get_inferred_types(context)
    for task, expression, span in iter_comparisons(context.workflow) if types else ():
        comparison = match_literal_comparison(expression)
        if comparison is None or not isinstance(operand := comparison.operand, Reference):
            continue
        strings = [literal for literal in comparison.literals if isinstance(literal, str)]
        task_name = task.name if task else None
        match types.resolve_reference(operand, task).type:
            case Object(fields) if fields and strings:
                detail = f"`{operand}` is an object, so it never equals a string."
                yield Hint(_RULE, detail, span, task_name, f"Compare one of its fields: {format_names(fields)}.")
            case Enum(members):
                for string in strings:
                    if string not in members:
                        detail = f"`{operand}` is never `{string}`.{format_suggestion(string, members)}"
                        yield Hint(_RULE, detail, span, task_name, f"It is one of {format_names(members)}.")
