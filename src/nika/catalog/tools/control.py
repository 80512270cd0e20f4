"""The tools that control or inspect the run."""

import re
from collections.abc import Iterable
from typing import Any

from nika.catalog.tools.declaration import (
    UNKNOWN_VALUE,
    Args,
    ArgumentError,
    Tool,
    declare_any,
    declare_enum,
    declare_object,
    declare_parameter,
    validate_mode_arguments,
)

BOOLEAN_WORDS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}

_QUESTION_MODES = {"confirm": "", "input": "", "choice": "choices", "form": "schema"}
_ANSWER_TYPES = {"confirm": (bool, "a boolean"), "input": (str, "a string"), "form": (dict, "an object")}


def get_default_answer(args: Args) -> Any:
    """Return the `default` of a `nika:prompt`, or None. For a confirmation, a word such as `yes` becomes a boolean."""
    default = args.get("default")
    if isinstance(default, str) and args.get("mode", "confirm") == "confirm":
        return BOOLEAN_WORDS.get(default.lower(), default)
    return default


def _validate_question(args: Args) -> Iterable[ArgumentError]:
    yield from validate_mode_arguments(args, "mode", "confirm", _QUESTION_MODES)
    mode, default, choices = (
        args.get("mode", "confirm"),
        get_default_answer(args) if "default" in args else UNKNOWN_VALUE,
        args.get("choices", UNKNOWN_VALUE),
    )
    if default is UNKNOWN_VALUE:
        return
    if mode == "choice" and choices is not UNKNOWN_VALUE and UNKNOWN_VALUE not in choices and default not in choices:
        yield ArgumentError("NIKA-BUILTIN-PROMPT-002", f"the default `{default}` is not one of `choices`", "default")
    elif mode in _ANSWER_TYPES and not isinstance(default, _ANSWER_TYPES[mode][0]):
        yield ArgumentError(
            "NIKA-BUILTIN-PROMPT-002", f"under `mode: {mode}` `default` must be {_ANSWER_TYPES[mode][1]}", "default"
        )


def _list_question_extensions(args: Args) -> Iterable[str]:
    if "risk" in args:
        yield "risk"
    if args.get("mode") == "form":
        yield "mode"


def _validate_wait(args: Args) -> Iterable[ArgumentError]:
    if ("duration" in args) == ("until" in args):
        argument = "until" if "until" in args else None
        yield ArgumentError("NIKA-BUILTIN-WAIT-003", "give exactly one of `duration` and `until`", argument)
    elif "timeout" in args and "duration" in args:
        yield ArgumentError(
            "NIKA-BUILTIN-WAIT-003", "`timeout` limits a wait with `until`, not one with `duration`", "timeout"
        )


def _validate_event(args: Args) -> Iterable[ArgumentError]:
    name = args["event_type"]
    if name is not UNKNOWN_VALUE and not re.fullmatch(r"[a-z][a-z0-9_.-]*", name):
        message = f"`{name}` is not an event type: start with a lowercase letter, then use a-z, 0-9, `_`, `.` or `-`"
        yield ArgumentError("NIKA-BUILTIN-EMIT-001", message, "event_type")


CONTROL_TOOLS = (
    Tool(
        name="nika:log",
        description="Write a message to the run's log.",
        parameters=declare_object(
            "message",
            message=declare_any("The message."),
            level=declare_enum("debug info warn error", "The severity.", default="info"),
            data=declare_any("A value to record with the message."),
        ),
        returns="null",
        kind="run",
        needs_permit=False,
    ),
    Tool(
        name="nika:emit",
        description="Record a named event in the trace, for programs that follow it.",
        parameters=declare_object(
            "event_type",
            event_type=declare_parameter("string", "A lowercase name, such as `order.shipped`.", examples=["event"]),
            payload=declare_any("The event's data."),
        ),
        returns="null",
        kind="run",
        needs_permit=False,
        find_argument_errors=_validate_event,
        invalid_argument_code="NIKA-BUILTIN-EMIT-001",
    ),
    Tool(
        name="nika:assert",
        description="Fail unless a condition holds.",
        parameters=declare_object(
            "condition",
            condition=declare_parameter("boolean", "The condition that must be true."),
            message=declare_any("The error message if it is false."),
        ),
        returns="true",
        implementation="nika.tools.assertion:assert_condition",
        needs_permit=False,
    ),
    Tool(
        name="nika:prompt",
        description="Ask a person a question, and wait for the answer.",
        parameters=declare_object(
            "message",
            message=declare_parameter("string", "The question."),
            mode=declare_enum("confirm input choice form", "The kind of answer.", default="confirm"),
            choices=declare_parameter(
                "array", "The options, for `mode: choice`.", items={"type": "string"}, minItems=1
            ),
            schema=declare_parameter("object", "The JSON Schema of the answer, for `mode: form`."),
            default=declare_any("The answer when there is no terminal. Without one, the run pauses."),
            risk=declare_enum("low high", "`low`: a supervisor or an assistant may answer too. `high`: only a person."),
        ),
        returns="a boolean (confirm), text (input, choice) or an object (form)",
        kind="run",
        needs_permit=False,
        find_argument_errors=_validate_question,
        runtime_argument_code="NIKA-BUILTIN-PROMPT-002",
        list_extensions=_list_question_extensions,
        grammars={"schema": "schema"},
    ),
    Tool(
        name="nika:wait",
        description="Wait for a duration, or until a timestamp.",
        parameters=declare_object(
            duration=declare_parameter("string", "How long, such as `500ms` or `1h30m`."),
            until=declare_parameter("string", "An ISO 8601 timestamp in the future."),
            timeout=declare_parameter("string", "With `until`: fail rather than wait longer than this."),
        ),
        returns="null",
        kind="run",
        needs_permit=False,
        find_argument_errors=_validate_wait,
        grammars={"duration": "duration", "timeout": "duration"},
    ),
    Tool(
        name="nika:inspect",
        description="Inspect the run so far: its cost, its tasks, its graph or its queue.",
        parameters=declare_object("view", view=declare_enum("cost records dag_info threads", "The view to return.")),
        returns="{total_usd, by_task, by_provider}, {tasks}, {nodes, edges, waves} or {active, queued, completed}",
        kind="run",
        needs_permit=False,
        invalid_argument_code="NIKA-BUILTIN-INSPECT-001",
    ),
    Tool(
        name="nika:done",
        description="End the agent's loop and return its result.",
        parameters=declare_object(result=declare_any("The final answer.")),
        returns="nothing: the agent ends, with `result` as its output",
        kind="loop",
        needs_permit=False,
    ),
    Tool(
        name="nika:compose",
        description="Audit a drafted Nika workflow without running it.",
        parameters=declare_object("workflow_yaml", workflow_yaml=declare_parameter("string", "The whole draft.")),
        returns="the report of `nika check --json`",
        kind="loop",
        needs_permit=False,
    ),
)
