"""Each jq program compiles, and no task's result is interpolated into one."""

from collections.abc import Iterator

from nika.audit.context import AnalysisContext
from nika.catalog.tools import TOOLS
from nika.errors import NikaError
from nika.language.findings import Finding
from nika.language.jq import find_program_error
from nika.language.model import InvokeTool, Task
from nika.language.templates import OPENING_DELIMITER, Template, TemplatedValue, render_value
from nika.language.types import BOOL, NULL, NUMBER, UNKNOWN, Union, is_assignable
from nika.language.yaml_tree import find_span

_CODE = "NIKA-VAR-005"
_INJECTION_SAFE_TYPE = Union((NUMBER, BOOL, NULL))
_TEMPLATE_IN_EXTRACT = "A program here sees only the task's output, and cannot contain `${{ }}`"


def check_jq_programs(context: AnalysisContext) -> Iterator[Finding]:
    """Check the programs under `extract:` and in the arguments of built-in tools."""
    extract_key = "output" if context.workflow.form == "list" else "extract"
    for task in context.workflow.tasks.values():
        for name, program in task.extract.items():
            if error := _TEMPLATE_IN_EXTRACT if OPENING_DELIMITER in program else find_program_error(program):
                yield Finding(_CODE, f"{error.rstrip('.')}.", find_span(task.node, extract_key, name), task.name)
        verb = task.verb
        if isinstance(verb, InvokeTool) and verb.tool in TOOLS and isinstance(verb.args, dict):
            for name, grammar in TOOLS[verb.tool].grammars.items():
                if grammar == "jq":
                    yield from _check_argument(context, task, name, verb.args.get(name))


def _check_argument(context: AnalysisContext, task: Task, name: str, program: TemplatedValue) -> Iterator[Finding]:
    if isinstance(program, Template):
        yield from _check_injection(context, task, program)
        try:
            program = render_value(program, {"const": context.workflow.const})
        except NikaError:
            return  # the run compiles it once it is rendered
    if isinstance(program, str) and (error := find_program_error(program)):
        yield Finding(_CODE, f"{error.rstrip('.')}.", find_span(task.node, "invoke", "args", name), task.name)


def _check_injection(context: AnalysisContext, task: Task, program: Template) -> Iterator[Finding]:
    from nika.audit.reference_types import get_declared_types

    for reference in program.references:
        value_type = get_declared_types(context).resolve_reference(reference, task).type
        has_safe_type = value_type != UNKNOWN and is_assignable(value_type, _INJECTION_SAFE_TYPE)
        if has_safe_type or reference.root in ("const", "index"):
            continue
        sources = context.data_flow.find_sources(task, Template((reference,), reference.span, (reference,)))
        if any(source.root == "tasks" for source in sources):
            detail = "This value comes from another task, and would be run as jq code."
            fix = "Pass the value as part of the `input` of a `nika:jq`, and read it from `.` in the program."
            yield Finding(_CODE, detail, reference.span, task.name, fix)
