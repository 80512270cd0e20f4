"""Declares every key of a task, once, for both the parser and the editor schema."""

from typing import Any

from nika.language.durations import parse_duration
from nika.language.model import Lift, Loop, Retry
from nika.language.parser.blocks import Block, Key, RetiredKey
from nika.language.parser.classify_keys import CLASSIFY
from nika.language.parser.diagnostics import INVALID, DiagnosticCollector
from nika.language.parser.fence_keys import TASK_FENCE, TOOL_PATTERNS
from nika.language.parser.fix_suggestions import (
    suggest_after_mapping,
    suggest_argv,
    suggest_command,
    suggest_error_action,
    suggest_tool_name,
)
from nika.language.parser.image_keys import AGENT_IMAGES, AGENT_VISION, INFER_VISION
from nika.language.parser.node_parsers import (
    Boolean,
    ByType,
    Converted,
    Deferred,
    ListOf,
    LiteralData,
    LongOrShortForm,
    MapOf,
    NodeParser,
    Number,
    OneOf,
    OrTemplate,
    ProcessString,
    String,
    TemplatedCollection,
    TemplatedData,
)
from nika.language.parser.route_keys import ROUTE_KEYS, ModelNames
from nika.language.type_parser import parse_type
from nika.language.yaml_tree import Node

TASK_NAME_PATTERN = "[a-z][a-z0-9_]*"
VERBS = ("infer", "exec", "invoke", "agent")
TYPE = Converted(LiteralData(), parse_type)
TEMPLATE = String(is_template=True)

_MAX_OK_EXIT_CODES = 16
_MAX_TIMEOUT_SECONDS = 24 * 3600
_MAX_ITERATIONS = 1_000_000


class _Setting(OrTemplate):
    """A model's setting, which the specification requires to be a literal."""

    def parse_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector) -> Any:
        value = super().parse_node(node, name, code, diagnostics)
        if value is not INVALID and type(node.value) is str:
            diagnostics.add_if_portable(code, node.span, f"`{name}` is an expression.", "Write a literal value.")
        return value


class _ToolName(String):
    """A tool's name. It is never interpolated, but the specification reports a malformed reference in it too."""

    def reject_node(self, node: Node, name: str, code: str, diagnostics: DiagnosticCollector, advice: str = "") -> Any:
        if diagnostics.portable and type(node.value) is str and "${{" not in node.value:
            diagnostics.parse_node_template(node.value, node)
        return super().reject_node(node, name, code, diagnostics, advice)


_FILE_PATH = String("a path", r"[\s\S]+")
_FILE = Block({"file": Key(_FILE_PATH, "A path relative to the workflow's directory.", required=True)})
_PROMPT = ByType("a string, or `{file: PATH}`", {str: TEMPLATE, dict: _FILE})
_ERROR_CODE = String("a code such as `NIKA-TIMEOUT-001`", "NIKA-[A-Z]{2,9}(-[A-Z][A-Z0-9_]{1,15})?-[0-9]{3}")
_ERROR_CODES = Converted(ListOf(_ERROR_CODE), tuple)
_TOOL_NAME = _ToolName(
    "a literal `nika:NAME` or `mcp:SERVER/TOOL`", "nika:[A-Za-z0-9_/-]+|mcp:[a-z0-9][a-z0-9-]*/[A-Za-z0-9_.-]+"
).with_fix(suggest_tool_name)

_MODEL_CALL_KEYS = {
    "prompt": Key(_PROMPT, "The user message.", required=True),
    "system": Key(_PROMPT, "The system prompt."),
    "model": Key(ModelNames(TEMPLATE), "`provider/name`, or a list in fallback order, in place of the workflow's."),
    **ROUTE_KEYS,
    "temperature": Key(_Setting(Number(0, 2, is_integer_only=False)), "The sampling temperature."),
    "schema": Key(
        LongOrShortForm(("file",), _FILE, MapOf(LiteralData(), "a JSON Schema, or `{file: PATH}`")),
        "A JSON Schema that the response must satisfy.",
    ),
}


_THINKING = Block(
    {
        "enabled": Key(_Setting(Boolean()), "Whether the model reasons first."),
        "budget_tokens": Key(_Setting(Number(1)), "The maximum number of reasoning tokens."),
    }
)
_INFER = Block(
    {
        **_MODEL_CALL_KEYS,
        "max_tokens": Key(_Setting(Number(1)), "The maximum number of output tokens."),
        "thinking": Key(_THINKING, "Extended reasoning."),
        "vision": Key(INFER_VISION, "Images to send with the prompt."),
        "classify": Key(CLASSIFY, "Makes the answer one of a set of options."),
        "propose": Key(TOOL_PATTERNS, "Tools that the model may request. None is run.", is_extension=True),
    },
    missing_key_code="NIKA-PARSE-018",
)


def _validate_exit_codes(exit_codes: list[int]) -> tuple[int, ...]:
    if len(exit_codes) > _MAX_OK_EXIT_CODES or len(set(exit_codes)) < len(exit_codes):
        raise ValueError(f"the list must have at most {_MAX_OK_EXIT_CODES} exit codes, each only once")
    return tuple(exit_codes)


_EXIT_CODES = Converted(ListOf(Number(0, 255), "a list of exit codes", allow_empty=False), _validate_exit_codes)
ARGV = ListOf(
    ProcessString(is_template=True),
    "a list of a program and its arguments (a shell command line goes in `shell`)",
    allow_empty=False,
).with_fix(suggest_command)
EXEC = Block(
    {
        "command": Key(ARGV, "A program and its arguments, run without a shell."),
        "shell": Key(TEMPLATE, "A command line for `/bin/sh -c`."),
        "cwd": Key(TEMPLATE, "The working directory of the process."),
        "env": Key(MapOf(ProcessString(is_template=True)), "Environment variables for this process."),
        "stdin": Key(TEMPLATE, "Text for standard input."),
        "capture": Key(OneOf("stdout", "stderr", "combined", "structured"), "What becomes the task's output."),
        "decode": Key(OneOf("text", "json", "jsonl", "bytes"), "How the captured bytes are decoded."),
        "ok_exit": Key(_EXIT_CODES, "The exit codes that count as success, under any `capture`."),
    },
    one_of=("command", "shell"),
    missing_key_code="NIKA-PARSE-018",
)


class _TopLevelKey(NodeParser):
    """Stands for the top-level key `name` in the editor schema, which could not otherwise contain itself."""

    def __init__(self, name: str) -> None:
        self._name = name

    def build_schema(self) -> dict[str, Any]:
        return {"$ref": f"#/properties/{self._name}"}


_INVOKE = Block(
    {
        "tool": Key(_TOOL_NAME, "The tool to call."),
        "workflow": Key(String(), "A child workflow's path, relative to this workflow's directory."),
        "request": Key(OrTemplate(TemplatedCollection(dict)), "A tool call that a model proposed.", is_extension=True),
        "args": Key(TemplatedCollection(dict), "The tool's arguments, or the child's inputs."),
        "allow": Key(TOOL_PATTERNS, "The tools that `request` may name.", is_extension=True),
        "tasks": Key(Deferred(_TopLevelKey("tasks")), "The tasks of an inline workflow.", is_extension=True),
        "outputs": Key(Deferred(_TopLevelKey("outputs")), "What the inline workflow returns.", is_extension=True),
    },
    one_of=("tool", "workflow", "request", "tasks"),
    missing_key_code="NIKA-PARSE-018",
)

_LITERAL_ARGV = ListOf(
    ProcessString("a string with no `${{ }}` in it", r"(?![\s\S]*\$\{\{)[\s\S]*"),
    "a list of a program and its arguments",
    allow_empty=False,
).with_fix(suggest_argv)
_AGENT = Block(
    {
        **_MODEL_CALL_KEYS,
        "tools": Key(TOOL_PATTERNS, "The tools that the agent may call; none by default."),
        "commands": Key(MapOf(Converted(_LITERAL_ARGV, tuple)), "Fixed commands, offered as tools.", is_extension=True),
        "skills": Key(ListOf(String()), "Paths of SKILL.md files, relative to the workflow's directory."),
        "max_turns": Key(_Setting(Number(1)), "The maximum number of model calls; 10 by default."),
        "max_tokens": Key(OrTemplate(Number(1)), "The maximum output tokens of one turn.", is_extension=True),
        "thinking": Key(_THINKING, "Extended reasoning.", is_extension=True),
        "context_tokens": Key(
            OrTemplate(Number(1)),
            "The size at which the history is compacted; 80% of the model's context window by default.",
            is_extension=True,
        ),
        "max_result_characters": Key(
            OrTemplate(Number(1)),
            "The maximum length of a tool result that the model reads; 30000 by default.",
            is_extension=True,
        ),
        "max_tokens_total": Key(_Setting(Number(1)), "The maximum number of tokens over all turns."),
        "vision": Key(AGENT_VISION, "Images to send to an agent application. This engine does not run it."),
        "images": Key(AGENT_IMAGES, "Images to receive from an agent application. This engine does not run it."),
    },
    missing_key_code="NIKA-PARSE-018",
)


def _parse_timeout(value: Any) -> float:
    timeout_seconds = parse_duration(str(value))
    if not 0 < timeout_seconds <= _MAX_TIMEOUT_SECONDS:
        raise ValueError("the duration must be above zero and at most `24h`")
    return timeout_seconds


_DURATION = Converted(LiteralData(), _parse_timeout)
_ITEM_KEY = String("an expression such as `${{ item.id }}`", r"[\s\S]*\$\{\{[\s\S]*", is_template=True)
FOR_EACH = Block(
    {
        "items": Key(OrTemplate(TemplatedCollection(list)), "The list to run the task over.", required=True),
        "max_parallel": Key(Number(1), "The maximum number of items that run concurrently."),
        "fail_fast": Key(Boolean(), "Whether one failed item cancels the rest; true by default."),
        "max_items": Key(Number(1), "The task fails if the list is longer."),
        "min_interval": Key(_DURATION, "The minimum time between the starts of two items.", code="NIKA-PARSE-010"),
        "deadline": Key(_DURATION, "The maximum duration of all items together.", code="NIKA-PARSE-010"),
        "once_by": Key(_ITEM_KEY, "An item's key. Each key is handled once, across runs.", is_extension=True),
    }
)

_RETRY = Block(
    {
        "max_attempts": Key(Number(1), "The maximum number of attempts, including the first.", required=True),
        "backoff_ms": Key(Number(0), "The first delay, in milliseconds; 1000 by default."),
        "backoff_strategy": Key(OneOf("fixed", "linear", "exponential"), "How the delay grows."),
        "backoff_max_ms": Key(Number(0), "The maximum delay, in milliseconds; 60000 by default."),
        "jitter": Key(Boolean(), "Whether delays are randomized; true by default."),
        "on_codes": Key(_ERROR_CODES, "Retry these codes, in place of all transient errors."),
    },
    build=Retry,
)


def _validate_skip(skip: bool) -> bool:
    if not skip:
        raise ValueError("only `true` has a meaning. To let the task fail, remove `on_error`")
    return skip


ON_ERROR = Block(
    {
        "recover": Key(TemplatedData(), "The output to use instead."),
        "skip": Key(Converted(Boolean(), _validate_skip), "End the task as skipped."),
        "on_codes": Key(_ERROR_CODES, "Handle only these codes."),
    },
    one_of=("recover", "skip"),
    retired={
        "fallback": RetiredKey(
            "NIKA-PARSE-012",
            "If it is the output to use when the task fails, rename it `recover`. "
            "A model, task or command cannot be named here: `recover` would make that text the output.",
            "recover",
        ),
        "value": RetiredKey("NIKA-PARSE-012", "Rename it `recover`.", "recover"),
        "fail_workflow": RetiredKey(
            "NIKA-PARSE-012", "For `true`, remove `on_error`: failing is the default. For `false`, write `skip: true`."
        ),
    },
).with_fix(suggest_error_action)


def _parse_delay(value: Any) -> float:
    delay_seconds = parse_duration(str(value))
    if delay_seconds > _MAX_TIMEOUT_SECONDS:
        raise ValueError("the duration must be at most `24h`")
    return delay_seconds


_LOOP = Block(
    {
        "max_iterations": Key(
            Number(1, _MAX_ITERATIONS), "The maximum number of iterations, as a literal number.", required=True
        ),
        "until": Key(OrTemplate(Boolean()), "The loop ends when this is true after an iteration.", code="NIKA-VAR-005"),
        "initial": Key(TemplatedData(), "The value of `loop.previous` in the first iteration; null by default."),
        "delay": Key(Converted(LiteralData(), _parse_delay), "The time between two iterations, such as `5s`."),
        "collect": Key(Boolean(), "Whether the output is the list of every iteration's output, and not the last one."),
    },
    build=Loop,
).with_fix(lambda node: "Write `{max_iterations: N}`. To run the task for each item of a list, use `for_each`.")


def _build_lift(**fields: Any) -> Lift:
    if ("from" in fields) != (fields["law"] == "taint"):
        raise ValueError("`from` is required by `law: taint`, and allowed nowhere else")
    return Lift(fields["law"], fields["because"], fields.get("from"))


_LIFT = Block(
    {
        "law": Key(OneOf("taint", "data-as-code"), "The safety rule to disable.", required=True),
        "from": Key(String(), "The one binding to trust, such as `inputs.path`."),
        "because": Key(String("a reason in words", r"\s*\S[\s\S]*"), "Why this is safe.", required=True),
    },
    build=_build_lift,
)
_AFTER = MapOf(
    OneOf("success", "failure", "skipped", "terminal", "unwind"),
    "a mapping such as `{build: success}`",
    code="NIKA-DAG-005",
    placeholder="terminal",
).with_fix(suggest_after_mapping)

_MOVED_TO_FOR_EACH = RetiredKey("NIKA-PARSE-005", "Move it into the `for_each:` block, beside `items`.")
TASK = Block(
    {
        "with": Key(
            TemplatedCollection(dict), "Named values. Each `tasks.*` reference here orders this task after that one."
        ),
        "after": Key(_AFTER, "Tasks to wait for, each with the status in which it must end."),
        "group": Key(
            String("a snake_case name", TASK_NAME_PATTERN), "A set of tasks that another can read as `group.NAME`."
        ),
        "when": Key(OrTemplate(Boolean()), "The task is skipped unless this is true.", code="NIKA-VAR-005"),
        "for_each": Key(FOR_EACH, "Runs the task once for each item."),
        "loop": Key(_LOOP, "Repeats the verb in sequence.", is_extension=True),
        "retry": Key(_RETRY, "Retries after a transient error.", code="NIKA-PARSE-011"),
        "on_error": Key(ON_ERROR, "What to do when the last attempt fails.", code="NIKA-PARSE-012"),
        "timeout": Key(
            _DURATION,
            "The maximum duration, including retries, such as `30s`.",
            code="NIKA-PARSE-010",
        ),
        "infer": Key(_INFER, "One call to a model."),
        "exec": Key(EXEC, "A process."),
        "invoke": Key(_INVOKE, "A tool, a child workflow, or an inline workflow."),
        "agent": Key(_AGENT, "A model that calls tools in a loop."),
        "extract": Key(MapOf(String("a jq program"), placeholder="."), "jq programs over the output, by name."),
        "returns": Key(TYPE, "The type of the output."),
        "lift": Key(Converted(ListOf(_LIFT), tuple), "Safety rules to disable for this task, each with its reason."),
        "fence": Key(TASK_FENCE, "Budgets, filters and narrower permits for this task.", is_extension=True),
    },
    one_of=VERBS,
    missing_key_code="NIKA-PARSE-008",
    allow_incomplete=True,
    retired={
        "id": RetiredKey("NIKA-PARSE-023", "Remove it: a task's key is its name."),
        "depends_on": RetiredKey(
            "NIKA-PARSE-024",
            "Read the task's output in `with:`, or write `after: {NAME: success}`. `check --fix` can do it.",
        ),
        "output": RetiredKey("NIKA-PARSE-005", "Rename it `extract`.", "extract"),
        "max_parallel": _MOVED_TO_FOR_EACH,
        "fail_fast": _MOVED_TO_FOR_EACH,
        "on_finally": RetiredKey("NIKA-PARSE-005", "Make each step a task with `after: {NAME: unwind}`."),
        "declassify": RetiredKey("NIKA-PARSE-005", "Write a `lift:` with `law: taint`."),
        "inert": RetiredKey("NIKA-PARSE-005", "Write a `lift:` with `law: data-as-code`."),
    },
)
TASKS = Deferred(MapOf(TASK))
