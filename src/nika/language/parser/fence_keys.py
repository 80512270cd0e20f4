"""Declares the keys of `permits:` and `fence:`."""

from typing import Any

from nika.language.durations import parse_duration
from nika.language.model import Budget, Fence, Supervisor, SupervisorRule
from nika.language.parser.blocks import Block, Key
from nika.language.parser.fix_suggestions import suggest_tool_name
from nika.language.parser.node_parsers import (
    Boolean,
    ByType,
    Converted,
    ListOf,
    MapOf,
    NodeParser,
    Number,
    OneOf,
    OrTemplate,
    String,
    TemplatedData,
)
from nika.language.parser.route_keys import ModelNames
from nika.language.resource_limits import DEFAULT_MAX_PROCESSES, SIZE_PATTERN, ResourceLimits, parse_memory_size

_TOOL_PATTERN = r"!?(?:(?!mcp:[\w-]+:)(?:nika|mcp):[^\s${}]+|\*+)"
_OR_TEMPLATE_PATTERN = r"|.*\$\{\{.*"  # accepted here, so that the audit rejects it with a specific reason
_EXPECTED_TOOL = "a literal `nika:NAME` or `mcp:SERVER/TOOL`, or a glob of them"


def _build_tuple_parser(item_parser: NodeParser) -> NodeParser:
    return Converted(ListOf(item_parser), tuple)


def _build_permit_fields(**categories: Any) -> dict[str, Any]:
    """Convert the keys of a `permits` block to the field names of `Permits`."""
    if "fs" in categories:
        file_permits = categories.pop("fs")
        categories |= file_permits or {"read": (), "write": ()}
    if "net" in categories:
        categories["hosts"] = categories.pop("net").get("http", ())
    return categories


TOOL_PATTERNS = _build_tuple_parser(String(_EXPECTED_TOOL, _TOOL_PATTERN).with_fix(suggest_tool_name))
_GRANTS = _build_tuple_parser(String("a single-line string", r"[^\n\x00]+"))
_FILE_PERMITS = {"read": Key(_GRANTS, "Globs of paths to read."), "write": Key(_GRANTS, "Globs of paths to write.")}
_TOOL_GRANT = String(_EXPECTED_TOOL, _TOOL_PATTERN + _OR_TEMPLATE_PATTERN).with_fix(suggest_tool_name)
_VARIABLE_GRANT = String("the exact name of a variable", "[A-Za-z_][A-Za-z0-9_]*" + _OR_TEMPLATE_PATTERN)
PERMITS = Block(
    {
        "fs": Key(Block(_FILE_PERMITS), "File access, relative to the working directory."),
        "net": Key(Block({"http": Key(_GRANTS, "Exact host names, or `*`.")}), "Network access."),
        "exec": Key(
            ByType("`true`, `false` or a list of programs", {bool: Boolean(), list: _GRANTS}),
            "Programs that may run. Only `true` allows a shell.",
        ),
        "tools": Key(_build_tuple_parser(_TOOL_GRANT), "Tools that may be called."),
        "env": Key(_build_tuple_parser(_VARIABLE_GRANT), "Environment variables that programs inherit."),
    },
    build=_build_permit_fields,
)


def _validate_filter(pattern: str) -> str:
    from nika.language.regex import compile_regex

    compile_regex(pattern)
    return pattern


_FILTERS = _build_tuple_parser(Converted(String("a regular expression", r"[\s\S]+"), _validate_filter))
_BUDGET_KEYS = {
    "cost_usd": Key(Number(0, is_integer_only=False), "The maximum cost, in US dollars."),
    "tokens": Key(Number(0), "The maximum number of input and output tokens."),
    "model_calls": Key(Number(0), "The maximum number of model calls."),
    "tool_calls": Key(Number(0), "The maximum number of tool calls."),
    "hard_stop": Key(Boolean(), "Whether an exhausted budget ends the whole run."),
}
_RESOURCE_KEYS = {
    "memory": Key(
        Converted(String("a size with a unit, such as `512MiB` or `2GiB`", SIZE_PATTERN), parse_memory_size),
        "The maximum memory. The default is half of the machine's.",
    ),
    "processes": Key(Number(1), f"The maximum number of processes at once. The default is {DEFAULT_MAX_PROCESSES:,}."),
}
_COMMON_FENCE_KEYS = {
    "resources": Key(Block(_RESOURCE_KEYS, build=ResourceLimits), "Limits for each command, with its descendants."),
    "budget": Key(Block(_BUDGET_KEYS, build=Budget), "Limits that are reserved before each call."),
    "deny_prompt": Key(_FILTERS, "RE2 patterns that no request to a model may match."),
    "deny_answer": Key(_FILTERS, "RE2 patterns that no response from a model may match."),
}
TASK_FENCE = Block(
    {
        **_COMMON_FENCE_KEYS,
        "mandatory": Key(Boolean(), "No flag, person or supervisor may skip the task."),
        "idempotent": Key(Boolean(), "The task is safe to repeat after a crash."),
        "permits": Key(PERMITS, "Narrows the categories that it names."),
    },
    build=Fence,
)


def _build_rule(**fields: Any) -> SupervisorRule:
    watch, after = fields["watch"], fields.get("after")
    if watch == "stall":
        fields["after"] = parse_duration(after) if isinstance(after, str) else 0
        if not fields["after"]:
            raise ValueError('`watch: stall` needs a duration, such as `after: "2m"`')
    elif isinstance(after, str) or (after is None and watch in ("loop", "drift")):
        raise ValueError(f"`watch: {watch}` needs a count, such as `after: 3`")
    if ("value" in fields) != (fields["do"] == "answer"):
        raise ValueError("`value` is required by `do: answer`, and allowed nowhere else")
    return SupervisorRule(**fields)


def _build_supervisors(fields_by_name: dict[str, dict[str, Any]]) -> tuple[Supervisor, ...]:
    return tuple(Supervisor(name=name, **fields) for name, fields in fields_by_name.items())


_DIRECTIVES = ("pause", "stop", "skip", "retry", "answer")
_RULE = Block(
    {
        "watch": Key(OneOf("loop", "stall", "failures", "drift", "question"), "The signal to watch.", required=True),
        "after": Key(
            ByType("a count or a duration", {int: Number(1), str: String()}),
            "The threshold: a count, or a duration for `stall`.",
        ),
        "when": Key(OrTemplate(Boolean()), "A condition over `signal`, `inputs` and `const`."),
        "do": Key(OneOf(*_DIRECTIVES, "decide"), "The directive; `decide` asks the model.", required=True),
        "value": Key(TemplatedData(), "The answer, for `do: answer`."),
    },
    build=_build_rule,
)
_SUPERVISOR = Block(
    {
        "owns": Key(_build_tuple_parser(String()), "Names or globs of the tasks that it supervises.", required=True),
        "may": Key(_build_tuple_parser(OneOf(*_DIRECTIVES)), "The directives that it may issue.", required=True),
        "rules": Key(_build_tuple_parser(_RULE), "The signals to watch, each with its directive.", required=True),
        "model": Key(ModelNames(String()), "The model for `decide` and `drift`, in place of the workflow's."),
    }
)
_SUPERVISORS = Key(Converted(MapOf(_SUPERVISOR), _build_supervisors), "Supervisors, by name.")
WORKFLOW_FENCE = Block({**_COMMON_FENCE_KEYS, "supervisors": _SUPERVISORS}, build=Fence)
