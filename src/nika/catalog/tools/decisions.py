"""The six decision tools: their arguments, the model that answers each call, and that model's limits."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from nika.catalog.formatting import format_suggestion
from nika.catalog.tools.declaration import UNKNOWN_VALUE, Args, ArgumentError, RequiredAccess, Tool, declare_object

EMBEDDED_MODEL = "embedded/all-MiniLM-L6-v2"
SERVED_MODEL = "decision/tev1:0.8b"
MIN_CONFIDENCE = 0.6
UNCERTAIN = "uncertain"

MAX_QUESTIONS = 64
MAX_LABELS = 1000
SERVED_MAX_LABELS = 26  # the limits of /v1/systemone
SERVED_MAX_LEVELS = 10

_OPTIONS_ARGUMENT = {"classify": "labels", "score": "levels"}
_ITEMS_ARGUMENT = {"anomaly": "history", "dedupe": "against"}
_REQUIRED_ARGUMENTS = {"classify": (), "gate": ("question",), "score": ("question", "levels")}

_RESULT_FIELDS = {  # the routing field is first
    "classify": ("label", "probabilities"),
    "gate": ("verdict", "probability"),
    "score": ("level", "score", "probabilities"),
    "ask": ("answers",),
    "anomaly": ("verdict", "probability"),
    "dedupe": ("verdict", "duplicate_of", "probability"),
}
_VERDICTS = {"gate": ("pass", "reject"), "anomaly": ("normal", "anomalous"), "dedupe": ("unique", "duplicate")}

_COMMON_PARAMETERS: dict[str, Any] = {
    "input": {"description": "The subject of the decision: text, or any other value, which is read as JSON."},
    "model": {
        "type": ["string", "array"],
        "items": {"type": "string"},
        "minItems": 1,
        "description": "embedded/NAME, decision/NAME or a chat model; or a list in fallback order.",
    },
}
_PER_QUESTION_PARAMETERS: dict[str, Any] = {
    "examples": {
        "type": ["string", "array"],
        "items": {},
        "description": "A list of {text, label}, or the path of a CSV or JSON Lines file with those columns.",
    },
    "min_confidence": {
        "type": "number",
        "minimum": 0,
        "maximum": 1,
        "description": f"Below this confidence the answer is `uncertain`. The default is {MIN_CONFIDENCE}.",
    },
    "accuracy": {
        "type": "number",
        "minimum": 0,
        "maximum": 1,
        "description": "In place of min_confidence, once calibrated: the target accuracy, not counting `uncertain`.",
    },
}
_QUESTION_PARAMETER = {"question": {"type": "string", "description": "The question, as the model reads it."}}
_BATCH_PARAMETERS: dict[str, Any] = {
    "inputs": {"type": "array", "items": {}, "description": "In place of input: a list, for a list of results."},
    "agreement": {
        "type": "number",
        "minimum": 0.5,
        "maximum": 1,
        "description": "With inputs: the share of labels that must be the model's own. The encoder gives those it can.",
    },
}
_TOOL_PARAMETERS: dict[str, dict[str, Any]] = {
    "classify": {
        **_QUESTION_PARAMETER,
        "labels": {
            "type": ["array", "object"],
            "items": {},
            "description": "The labels: a list, or a map of name to description. By default, those of the examples.",
        },
    },
    "gate": _QUESTION_PARAMETER,
    "score": {
        **_QUESTION_PARAMETER,
        "levels": {
            "type": ["array", "object"],
            "items": {},
            "description": "The levels, lowest first: a list, or a map of name to description.",
        },
    },
    "ask": {
        "questions": {
            "type": "object",
            "description": "A map of name to question: `type` (classify, gate or score) and that tool's own arguments.",
        }
    },
    "anomaly": {
        **_QUESTION_PARAMETER,
        "history": {"type": "array", "items": {}, "description": "Earlier inputs that are normal."},
    },
    "dedupe": {
        **_QUESTION_PARAMETER,
        "against": {"type": "array", "items": {}, "description": "The items that the input may repeat."},
    },
}


def format_option(value: Any) -> str:
    """Return a label as a string, whatever type YAML or JSON gave it."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def get_result_fields(kind: str) -> tuple[str, ...]:
    """Return the output fields of the tool `nika:KIND`, with the routing field first."""
    return (*_RESULT_FIELDS[kind], "confidence", "uncertain", "calibrated", "source")


def get_route_values(kind: str, args: Args) -> tuple[str, ...] | None:
    """Return the possible values of the routing field, or None if they are unknown before the run."""
    options = _VERDICTS.get(kind) or args.get(_OPTIONS_ARGUMENT.get(kind, ""))
    if isinstance(options, list | dict | tuple) and all(type(option) is str for option in options):
        return (*options, UNCERTAIN)
    return None


def get_questions(kind: str, args: Args) -> dict[str, dict[str, Any]]:
    """Return each question of a call with its `type`, by name. Outside `ask`, the only question is named ""."""
    if kind != "ask":
        return {"": {**args, "type": kind}}
    raw_questions = args.get("questions")
    questions = {}
    for name, raw_question in raw_questions.items() if isinstance(raw_questions, dict) else ():
        if isinstance(raw_question, dict):
            inherited = (
                ("examples",)
                if "min_confidence" in raw_question or "accuracy" in raw_question
                else _PER_QUESTION_PARAMETERS
            )
            questions[name] = {**{key: args[key] for key in inherited if key in args}, **raw_question}
    return questions


def split_by_model(args: Args) -> list[dict[str, Any]]:
    """Return the arguments of a call once for each entry of its `model` list, in fallback order."""
    models = args.get("model")
    return [{**args, "model": model} for model in models] if models and isinstance(models, list) else [dict(args)]


def select_decision_model(args: Args, default: str | None) -> str | None:
    """Return the model of a call, or None if it is unknown before the run. `default` is `decision_model`."""
    if "model" in args:
        return args["model"] if isinstance(args["model"], str) else None
    if "examples" in args:
        return EMBEDDED_MODEL
    questions = args.get("questions")
    if questions is UNKNOWN_VALUE or (
        isinstance(questions, dict) and any(raw_question is UNKNOWN_VALUE for raw_question in questions.values())
    ):
        return None
    has_examples = ["examples" in question for question in get_questions("ask", args).values()]
    return EMBEDDED_MODEL if has_examples and all(has_examples) else default or SERVED_MODEL


def get_encoder_directory(model: str) -> str | None:
    """Return the directory in `embedded/./DIRECTORY` or `embedded//ABSOLUTE/DIRECTORY`, otherwise None."""
    return model.removeprefix("embedded/") if model.startswith(("embedded/./", "embedded/../", "embedded//")) else None


class UsageBound(NamedTuple):
    calls: int
    prompt_bytes: int | None  # the whole request; None if it is unknown before the run
    output_tokens: int


def get_output_token_limit(question_count: int) -> int:
    """Return the output token limit of a chat model's reply to `question_count` questions."""
    return 128 + 128 * question_count


def compute_usage_bound(tool: str, args: Args, model: str | None) -> UsageBound:
    """Return upper bounds on the usage of one call of `tool` with `model`."""
    kind = tool.removeprefix("nika:")
    raw_questions = args.get("questions", {})
    question_count = len(raw_questions) if isinstance(raw_questions, dict) else MAX_QUESTIONS
    output_tokens = 0 if model and model.startswith("embedded/") else get_output_token_limit(max(question_count, 1))
    if not isinstance(raw_questions, dict) or any(
        raw_question is UNKNOWN_VALUE for raw_question in raw_questions.values()
    ):
        return UsageBound(1, None, output_tokens)
    try:
        prompt_bytes = 1000 + len(msgspec.json.encode(args.get("input")))
        for name, question in get_questions(kind, args).items():
            if question.get("type") == "classify" and "labels" not in question:
                return UsageBound(1, None, output_tokens)
            parts = [question.get(key) for key in ("question", "labels", "levels", "history", "against")]
            entry_count = sum(len(part) for part in parts if isinstance(part, list | dict))
            prompt_bytes += 600 + 4 * len(name.encode()) + 3 * len(msgspec.json.encode(parts)) + 24 * entry_count
    except TypeError:  # UNKNOWN_VALUE is not JSON
        return UsageBound(1, None, output_tokens)
    return UsageBound(1, prompt_bytes, output_tokens)


def find_model_errors(kind: str, args: Args, model: str) -> Iterator[ArgumentError]:
    """Yield an error for each part of `args` that `model` does not support."""
    for name, question in get_questions(kind, args).items():
        prefix, question_type = _format_prefix(name), question.get("type")
        if not isinstance(question_type, str):
            continue
        if model.startswith("embedded/") and question_type not in _ITEMS_ARGUMENT and "examples" not in question:
            yield ArgumentError(
                "NIKA-DECISION-002",
                f"{prefix}`{model}` learns from examples and cannot read a question. "
                "Give `examples`, or name a decision model or a chat model.",
                *_locate_argument(name, "model"),
            )
        if model.startswith("embedded/") and "agreement" in question:
            message = "`agreement` is with the model that the encoder learns from. Name a chat model in `model`."
            yield ArgumentError("NIKA-DECISION-002", message, "agreement")
        if model.startswith("decision/") and (key := _OPTIONS_ARGUMENT.get(question_type)):
            options, limit = question.get(key), SERVED_MAX_LEVELS if question_type == "score" else SERVED_MAX_LABELS
            if isinstance(options, list | dict) and len(options) > limit:
                yield ArgumentError(
                    "NIKA-DECISION-003",
                    f"{prefix}`{model}` takes at most {limit} {key}, and there are {len(options)}. "
                    f"Use fewer, a chat model, or `examples` with `{EMBEDDED_MODEL}`.",
                    *_locate_argument(name, key),
                )


def _format_prefix(name: str) -> str:
    return f"question `{name}`: " if name else ""


def _locate_argument(name: str, argument: str | None) -> tuple[str | None, tuple[str, ...]]:
    return ("questions", (name, argument) if argument else (name,)) if name else (argument, ())


def _find_option_errors(key: str, options: Any) -> Iterator[str]:
    if not isinstance(options, list | dict):
        return
    if not 2 <= len(options) <= MAX_LABELS:
        yield f"`{key}` needs from 2 to {MAX_LABELS} entries, and has {len(options)}."
    if isinstance(options, dict) and not all(
        text is UNKNOWN_VALUE or isinstance(text, str | None) for text in options.values()
    ):
        yield f"each description in `{key}` must be a string."
    seen = set()
    for option in options:
        if option is UNKNOWN_VALUE:
            continue
        if not isinstance(option, str | int | float) or not (name := format_option(option).strip().casefold()):
            yield f"each entry of `{key}` must be a name. For descriptions, write `{key}` as a map of name to text."
            return
        if name == UNCERTAIN:
            yield f"`{UNCERTAIN}` is reserved for low confidence, so it cannot be one of the `{key}`. Rename it."
        elif name in seen:
            yield f"`{key}` names `{option}` twice."
        seen.add(name)


def _find_question_errors(question: Args) -> Iterator[tuple[str, str | None]]:
    if isinstance(question.get("question"), str) and not question["question"].strip():
        yield "`question` is empty.", "question"
    if "accuracy" in question and "min_confidence" in question:
        yield "`accuracy` replaces `min_confidence`. Give one of them.", "accuracy"
    if "accuracy" in question and "examples" not in question:
        yield "`accuracy` is measured on `examples`. Give them, or use `min_confidence`.", "accuracy"
    if question.get("type") == "classify" and "labels" not in question and "examples" not in question:
        yield "there is nothing to choose from. Give `labels` or `examples`.", None
    for key in _OPTIONS_ARGUMENT.values():
        for message in _find_option_errors(key, question.get(key)):
            yield message, key


def _find_batch_errors(args: Args) -> Iterator[tuple[str, str | None]]:
    if ("input" in args) == ("inputs" in args):
        yield "give either `input`, or `inputs` for a list.", "inputs" if "inputs" in args else None
    if "agreement" in args and "inputs" not in args:
        yield "`agreement` applies to a list. Give it as `inputs`.", "agreement"
    if "agreement" in args and "examples" in args:
        yield "with `agreement`, the model's own answers are the examples. Give `labels`, not `examples`.", "examples"


def _find_schema_errors(raw_question: Any) -> Iterator[str]:
    """Yield the schema errors of one entry of `questions`, which the tool's own schema does not cover."""
    from nika.catalog.tools.arguments import validate_arguments

    question_type = raw_question.get("type") if isinstance(raw_question, dict) else None
    if raw_question is UNKNOWN_VALUE or question_type is UNKNOWN_VALUE:
        return
    if not isinstance(question_type, str) or question_type not in _REQUIRED_ARGUMENTS:
        yield f"it needs a `type`: classify, gate or score.{format_suggestion(str(question_type), _REQUIRED_ARGUMENTS)}"
        return
    schema = declare_object(
        *_REQUIRED_ARGUMENTS[question_type], **_TOOL_PARAMETERS[question_type], **_PER_QUESTION_PARAMETERS
    )
    entry = Tool(name=f"nika:{question_type}", description="", parameters=schema, returns="")
    for problem in validate_arguments(entry, {key: value for key, value in raw_question.items() if key != "type"}):
        yield problem.message


def _validate_decision(kind: str, args: Args) -> Iterator[ArgumentError]:
    code = "NIKA-DECISION-001"
    if kind == "classify":
        yield from (ArgumentError(code, message, argument) for message, argument in _find_batch_errors(args))
    if isinstance(raw_questions := args.get("questions"), dict):
        if not 1 <= len(raw_questions) <= MAX_QUESTIONS or "" in raw_questions:
            yield ArgumentError(
                code, f"`questions` needs from 1 to {MAX_QUESTIONS} entries, each with a name.", "questions"
            )
        for name, raw_question in raw_questions.items():
            for message in _find_schema_errors(raw_question):
                yield ArgumentError(code, _format_prefix(name) + message, *_locate_argument(name, None))
    for name, question in get_questions(kind, args).items():
        for message, argument in _find_question_errors(question):
            yield ArgumentError(code, _format_prefix(name) + message, *_locate_argument(name, argument))


def _get_required_access(kind: str, args: Args) -> Iterator[RequiredAccess]:
    raw_questions = args.get("questions")
    sources = [("examples", args.get("examples"))]
    if kind == "ask" and isinstance(raw_questions, dict):
        sources += [
            ("questions", raw_question.get("examples"))
            for raw_question in raw_questions.values()
            if isinstance(raw_question, dict)
        ]
    for argument, source in sources:
        if isinstance(source, str):
            yield RequiredAccess("read", source, argument)
        elif source is UNKNOWN_VALUE:  # it may be an inline list
            yield RequiredAccess("read", None, argument, is_runtime_only=True)
    for model in (candidate.get("model") for candidate in split_by_model(args)):
        if isinstance(model, str) and (directory := get_encoder_directory(model)):
            yield RequiredAccess("read", directory, "model", is_recursive=True)


def _declare_tool(kind: str, description: str, *required: str) -> Tool:
    is_batchable = kind == "classify"
    parameters = _COMMON_PARAMETERS | _TOOL_PARAMETERS[kind] | _PER_QUESTION_PARAMETERS
    parameters |= _BATCH_PARAMETERS if is_batchable else {}
    return Tool(
        name=f"nika:{kind}",
        description=description,
        parameters=declare_object(*required, **parameters)
        if is_batchable
        else declare_object("input", *required, **parameters),
        returns=f"{{{', '.join(get_result_fields(kind))}}}" + (", or a list of them" if is_batchable else ""),
        kind="run",
        implementation=f"nika.tools.decisions.steps:{kind}",
        needs_permit=False,
        get_required_access=partial(_get_required_access, kind),
        find_argument_errors=partial(_validate_decision, kind),
    )


DECISION_TOOLS: tuple[Tool, ...] = (
    _declare_tool("classify", "Choose one label for the input, or for each of the inputs, or `uncertain`."),
    _declare_tool("gate", "Answer a yes-or-no question: `pass`, `reject` or `uncertain`.", "question"),
    _declare_tool("score", "Place the input on a scale of levels.", *_REQUIRED_ARGUMENTS["score"]),
    _declare_tool("ask", "Answer several classify, gate and score questions in one request.", "questions"),
    _declare_tool("anomaly", "Decide whether the input is `normal` or `anomalous`.", "history"),
    _declare_tool("dedupe", "Decide whether the input is `unique` or a `duplicate`.", "against"),
)
