"""A file that is written with `keep_on_failure` is marked by a literal, has one writer, and is not state."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.audit.effects import get_effects
from nika.catalog.tools.declaration import INVALID_ARGUMENT_CODE, ArgumentError
from nika.language.globs import is_within, normalize_path
from nika.language.model import InvokeTool, Task
from nika.language.templates import Template, TemplatedValue

_ARGUMENT = "keep_on_failure"
_WRITING_TOOLS = ("nika:write", "nika:write_table", "nika:edit", "nika:remove_file")


def find_kept_file_errors(
    context: AnalysisContext, task: Task, source_args: dict[str, TemplatedValue]
) -> Iterator[ArgumentError]:
    """Yield the errors in the use of `keep_on_failure` by `task`, whose arguments as written are `source_args`."""
    if isinstance(source_args.get(_ARGUMENT), Template):
        yield ArgumentError(INVALID_ARGUMENT_CODE, f"`{_ARGUMENT}` must be a literal `true` or `false`", _ARGUMENT)
    if source_args.get(_ARGUMENT) is not True or (path := _find_static_path(context, task)) is None:
        return
    if is_within(path, f"{context.project.root}/.nika/state"):
        yield ArgumentError(INVALID_ARGUMENT_CODE, f"a file in a state directory cannot have `{_ARGUMENT}`", _ARGUMENT)
    for other in context.workflow.tasks.values():
        if other is not task and _find_static_path(context, other) == path:
            message = f"`{other.name}` changes the same file, so it cannot have `{_ARGUMENT}`. Use another path"
            yield ArgumentError(INVALID_ARGUMENT_CODE, message, _ARGUMENT)


def _find_static_path(context: AnalysisContext, task: Task) -> str | None:
    """Return the absolute path that `task` changes with a file tool, if no input or item affects it."""
    if isinstance(task.verb, InvokeTool) and task.verb.tool in _WRITING_TOOLS:
        for access in get_effects(context)[task.name].accesses:
            if access.exact_target and not access.inputs and not access.is_deferred:
                return normalize_path(access.exact_target, context.project.root)
    return None
