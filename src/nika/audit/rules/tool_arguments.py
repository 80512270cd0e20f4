"""Each built-in tool that a workflow names exists, is allowed where it is named, and gets valid arguments."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from nika.audit.constant_evaluator import UNKNOWN_TEXT, is_fully_known
from nika.audit.context import AnalysisContext
from nika.audit.kept_files import find_kept_file_errors
from nika.audit.model_uses import DECISION_TOOL_NAMES
from nika.audit.template_fields import KeyPath, get_bare_reference, resolve_binding
from nika.catalog.formatting import format_suggestion
from nika.catalog.tools import TOOLS
from nika.catalog.tools.arguments import validate_arguments
from nika.catalog.tools.declaration import UNKNOWN_VALUE, ArgumentError, Tool
from nika.language.durations import parse_duration
from nika.language.findings import Finding, Hint, build_portability_finding, downgrade_unless_portable
from nika.language.model import Agent, Infer, InvokeRequest, InvokeTool, Task
from nika.language.permits import matches_tool
from nika.language.regex import compile_regex
from nika.language.templates import Template, TemplatedValue
from nika.language.yaml_tree import find_span


def check_tool_arguments(context: AnalysisContext) -> Iterator[Finding | Hint]:
    """Report unknown or misplaced built-in tools, and arguments that a tool does not accept."""
    for task in context.workflow.tasks.values():
        match task.verb:
            case InvokeTool(tool=name, args=args) if name.startswith("nika:"):
                if finding := _check_tool_name(context, task, name, ("invoke", "tool")):
                    yield finding
                elif isinstance(args, dict) and name in TOOLS:
                    yield from _check_arguments(context, task, TOOLS[name], args)
            case Agent(tools=patterns):
                yield from _check_tool_list(context, task, patterns, ("agent", "tools"))
            case InvokeRequest(allow=patterns):
                yield from _check_tool_list(context, task, patterns, ("invoke", "allow"))
            case Infer(propose=tuple(patterns)):
                yield from _check_tool_list(context, task, patterns, ("infer", "propose"))


@lru_cache(maxsize=256)
def _describe_unknown_tool(pattern: str) -> str | None:
    """Return an error message if `pattern` matches no built-in tool."""
    if pattern in TOOLS or any(matches_tool([pattern], name) for name in TOOLS):
        return None
    message = f"There is no built-in tool `{pattern}`."
    if pattern.removeprefix("nika:") in ("bash", "sh", "shell", "exec", "run"):
        return f"{message} A task runs a program with `exec:`, and an agent with `commands:`."
    suggestion = format_suggestion(pattern.removeprefix("nika:"), [name.removeprefix("nika:") for name in TOOLS])
    return message + suggestion.replace("`", "`nika:", 1)


def _check_tool_name(context: AnalysisContext, task: Task, name: str, key_path: KeyPath) -> Finding | None:
    if detail := _describe_unknown_tool(name):
        fix = "`nika catalog tools` lists them."
        return Finding("NIKA-INVOKE-001", detail, find_span(task.node, *key_path), task.name, fix)
    if context.portable and name in TOOLS and (TOOLS[name].is_extension or name in DECISION_TOOL_NAMES):
        return build_portability_finding(f"`{name}`", find_span(task.node, *key_path), task.name)
    if name in TOOLS and TOOLS[name].kind == "loop" and not isinstance(task.verb, Agent):
        code = f"NIKA-BUILTIN-{name.removeprefix('nika:').upper()}-001"
        detail = f"`{name}` exists only inside an agent's loop."
        return Finding(code, detail, find_span(task.node, *key_path), task.name, "List it under `agent.tools` instead.")
    return None


def _check_tool_list(
    context: AnalysisContext, task: Task, patterns: tuple[str, ...], key_path: KeyPath
) -> Iterator[Finding]:
    for index, pattern in enumerate(patterns):
        if pattern.startswith("nika:"):
            if finding := _check_tool_name(context, task, pattern, (*key_path, index)):
                yield finding
        elif pattern.startswith("!nika:") and (detail := _describe_unknown_tool(pattern[1:])):
            # A misspelled exclusion would silently exclude nothing.
            yield Finding("NIKA-INVOKE-001", detail, find_span(task.node, *key_path, index), task.name)


def _check_arguments(
    context: AnalysisContext, task: Task, tool: Tool, source_args: dict[str, TemplatedValue]
) -> Iterator[Finding | Hint]:
    args = {name: _evaluate_argument(context, task, tool, name, value) for name, value in source_args.items()}
    errors = validate_arguments(tool, args) or [
        *_check_syntax(tool, args),
        *_check_private_key(task, tool, source_args),
        *find_kept_file_errors(context, task, source_args),
    ]
    for error in errors:
        yield _build_finding(task, error, has_arguments=bool(args))
    for error in () if errors else tool.find_portability_errors(args):
        yield downgrade_unless_portable(_build_finding(task, error, has_arguments=True), portable=context.portable)
    for name in tool.list_extensions(args) if context.portable else ():
        span = find_span(task.node, "invoke", "args", name, key=True)
        yield build_portability_finding(f"This use of `{name}` in {tool.name}", span, task.name)


def _build_finding(task: Task, error: ArgumentError, *, has_arguments: bool) -> Finding:
    if error.argument is None:
        span = find_span(task.node, "invoke", "args" if has_arguments else "tool", key=has_arguments)
    else:
        span = find_span(task.node, "invoke", "args", error.argument, *error.key_path, key=True)
    detail = error.message if error.message.endswith((".", "?")) else f"{error.message}."
    return Finding(error.code, detail, span, task.name)


def _evaluate_argument(context: AnalysisContext, task: Task, tool: Tool, name: str, value: TemplatedValue) -> Any:
    if isinstance(value, Template):
        accepted_types = tool.parameters["properties"].get(name, {}).get("type")
        if not accepted_types:
            return UNKNOWN_VALUE  # any value is valid, and evaluating a large constant is slow
        if not value.sole_expression and "string" not in accepted_types:
            return str(value)  # interpolation always gives a string
    if tool.checks_literals_only:
        return _replace_unknown_text(value)
    return _replace_unknown_text(context.constant_evaluator.evaluate_value(task, value))


def _replace_unknown_text(data: Any) -> Any:
    """Return `data` with each template and each partly unknown string replaced by an unknown value."""
    if isinstance(data, dict):
        return {key: _replace_unknown_text(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_replace_unknown_text(item) for item in data]
    is_unknown = isinstance(data, Template) or (isinstance(data, str) and UNKNOWN_TEXT in data)
    return UNKNOWN_VALUE if is_unknown else data


def _check_syntax(tool: Tool, args: dict[str, Any]) -> Iterator[ArgumentError]:
    """Check the durations, regular expressions and JSON Schemas in `args`. jq programs have their own rule."""
    for name, grammar in tool.grammars.items():
        if grammar == "jq" or name not in args or not is_fully_known(args[name]):
            continue
        try:
            if grammar == "duration":
                parse_duration(args[name])
            elif grammar == "regex":
                compile_regex(args[name])
            else:
                from nika.language.schemas import find_schema_error

                if schema_error := find_schema_error(args[name]):
                    raise ValueError(f"`{name}` is not a valid JSON Schema: {schema_error}")
        except ValueError as error:
            yield ArgumentError(tool.invalid_argument_code, str(error), name)


def _check_private_key(task: Task, tool: Tool, source_args: dict[str, TemplatedValue]) -> Iterator[ArgumentError]:
    if tool.name != "nika:hash" or "key" not in source_args:
        return
    reference = resolve_binding(get_bare_reference(source_args["key"]), task)
    if reference is None or reference.root != "secrets":
        yield ArgumentError(
            tool.invalid_argument_code, "a private key must be a secret: write `key: ${{ secrets.NAME }}`", "key"
        )
