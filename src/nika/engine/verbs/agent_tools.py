"""The tools of an agent: their definitions, the answer in `nika:done`, and calls that are written as plain text."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from nika.engine.context import UnitContext
from nika.engine.verbs import answers
from nika.engine.verbs.available_tools import list_available_tools
from nika.language.model import Agent, Schema
from nika.language.schemas import find_violations
from nika.language.values import to_sorted_json
from nika.models.messages import ToolDefinition
from nika.models.response_text import extract_json
from nika.trace.events import AgentToolsSelected

DONE_TOOL = "nika:done"
COMMAND_PREFIX = "command:"
_NO_ARGUMENTS: Schema = {"type": "object", "properties": {}, "additionalProperties": False}


async def build_tool_definitions(
    context: UnitContext, verb: Agent, schema: Schema | None
) -> tuple[ToolDefinition, ...]:
    """Return the agent's permitted tools and its `commands`. `schema` becomes the type of `nika:done`'s result."""
    tools = [
        _add_result_schema(tool, schema) if schema and tool.name == DONE_TOOL else tool
        for tool in await list_available_tools(context, verb.tools, is_agent=True)
    ]
    for name, argv in verb.commands.items():
        description = f"Run `{' '.join(argv)}`. Gives its exit code and output."
        tools.append(ToolDefinition(COMMAND_PREFIX + name, description, _NO_ARGUMENTS))
    return tuple(tools)


def _add_result_schema(done_tool: ToolDefinition, schema: Schema) -> ToolDefinition:
    """Return `done_tool` with `schema` as the type of its `result` argument."""
    # A `$ref` of `#/…` is relative to the root, so the definitions move there.
    definitions: Schema = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    result = {key: value for key, value in schema.items() if key not in definitions and key != "$schema"}
    parameters: Schema = {**_NO_ARGUMENTS, "properties": {"result": result}, "required": ["result"], **definitions}
    return replace(done_tool, parameters=parameters)


def record_tool_definitions(
    context: UnitContext, tools: tuple[ToolDefinition, ...], schema: Schema | None, commands: dict[str, tuple[str, ...]]
) -> None:
    """Write `AgentToolsSelected`, and discard the recorded turns if the author's tool definitions have changed.

    A call's hash covers only the tools' names, so that a release can reword a built-in tool. But the schema and the
    commands reach the model inside tool definitions too, so their hash is stored for each unit. Release 0.1.0 stored
    none: its turns are reused, and take the current hash.
    """
    calls = context.calls
    definitions_hash = sha256(to_sorted_json([schema, commands])).hexdigest()[:32]
    recorded_hash = context.run.checkpoint.tool_definitions.get(context.unit.key)
    if calls.has_next_record and recorded_hash == definitions_hash:
        return
    has_stale_turns = calls.has_next_record and recorded_hash is not None
    if has_stale_turns:
        calls.discard_remaining_records()
    selected = AgentToolsSelected(
        context.unit,
        tools=[tool.name for tool in tools],
        definitions_hash=definitions_hash,
        committed_count=calls.step if has_stale_turns else None,
    )
    context.run.journal.append(selected)


def parse_done_arguments(args: dict[str, Any], schema: Schema | None, last_text: str, *, can_fix_wrapper: bool) -> Any:
    """Return the answer in the `args` of `nika:done`, or raise a schema mismatch.

    Small models write the right data in the wrong wrapper. With `can_fix_wrapper`, it is accepted where that changes no
    value.
    """
    if schema is None:
        return args.get("result", last_text)
    if "result" not in args:
        if can_fix_wrapper and args and args.keys() <= schema.get("properties", {}).keys():
            return answers.validate_answer(args, schema)
        raise answers.SchemaMismatchError("`nika:done` needs the answer as its `result` argument")
    result = args["result"]
    if isinstance(result, str) and find_violations(result, schema):
        with suppress(ValueError):
            result = extract_json(result)
    has_one_property = schema.get("type") == "object" and len(schema.get("properties", ())) == 1
    if can_fix_wrapper and has_one_property and isinstance(result, list):
        result = dict.fromkeys(schema["properties"], result)
    return answers.validate_answer(result, schema)


def is_tool_call_as_text(text: str, tool_names: Collection[str], is_valid_answer: Callable[[str], bool]) -> bool:
    """Return whether `text` is a model's attempt to call one of `tool_names` without making a real tool call.

    JSON that resembles a call is an answer if `is_valid_answer` accepts it.
    """
    if re.search(r"<tool_call>|<function[=_ ]|\[TOOL_CALLS\]|<\|python_tag\|>", text):
        return True
    short_names = "|".join(re.escape(re.split("[:/]", name)[-1]) for name in sorted(tool_names))
    tool_pattern = rf"(?:[\w:/.-]{{0,64}}[_:/.])?(?:{short_names})"
    names_tool = re.search(rf"""["'](?:name|tool|function)["']\s*:\s*["']{tool_pattern}["']""", text)
    if names_tool and re.search(r"""["'](?:arguments|parameters|args|input)["']\s*:""", text):
        return not is_valid_answer(text)
    return re.fullmatch(rf"[`\s]*{tool_pattern}\s?[({{].*[)}}][`\s]*", text, re.DOTALL) is not None
