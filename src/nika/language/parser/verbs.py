"""Builds the model of a verb from its accepted keys, loading the files that they name."""

import re
from typing import Any

from nika.language.model import (
    INLINE_TARGET,
    Agent,
    Exec,
    Infer,
    InvokeRequest,
    InvokeTool,
    InvokeWorkflow,
    Schema,
    Verb,
)
from nika.language.parser.context import INVALID_VALUE_CODE, ParseContext
from nika.language.parser.diagnostics import INVALID
from nika.language.yaml_tree import Node, find_span

INVALID_VERB = InvokeWorkflow(target="", args={}, workflow=None)  # the audit can infer nothing about it
_MAX_PORTABLE_TURNS = 1000


def build_verb(context: ParseContext, keyword: str, fields: dict[str, Any], node: Node) -> Verb:
    """Build the verb `keyword` from `fields`, the accepted values of `node`. It may modify `fields`."""
    if keyword == "invoke":
        return _build_invoke(context, fields, node)
    if keyword == "exec":
        return _build_exec(context, fields, node)
    for key in ("prompt", "system"):
        if type(fields.get(key)) is dict:
            from nika.language.parser.includes import load_prompt

            fields[key] = load_prompt(context, fields[key]["file"], find_span(node, key, "file"))
    if fields.get("schema"):
        fields["schema"] = _resolve_schema(context, fields["schema"], node)
    return _build_infer(context, fields, node) if keyword == "infer" else _build_agent(context, fields, node)


def _build_infer(context: ParseContext, fields: dict[str, Any], node: Node) -> Infer:
    for key in ("schema", "propose"):
        if key in fields and "classify" in fields:
            detail = f"`classify` determines the answer's structure, so it cannot be combined with `{key}`."
            context.add(INVALID_VALUE_CODE, find_span(node, key, key=True), detail, "Remove one of the two.")
    return Infer(**fields)


def _resolve_schema(context: ParseContext, json_schema: Schema, node: Node) -> Schema:
    """Load `json_schema` if it names a file, and validate it. An invalid one is replaced by the empty schema."""
    from nika.language.schemas import find_schema_error, find_schema_error_path

    if "file" in json_schema:
        from nika.language.parser.includes import load_schema

        json_schema = load_schema(context, json_schema["file"], find_span(node, "schema", "file"))
    if not (reason := find_schema_error(json_schema)):
        return json_schema
    detail = f"This is not a usable JSON Schema: {reason}{'' if reason.endswith(('.', '?')) else '.'}"
    span = find_span(node, "schema", *find_schema_error_path(json_schema), key=True)
    context.add(INVALID_VALUE_CODE, span, detail, "Correct it, or declare a type with `returns:`.")
    return {}


def _build_exec(context: ParseContext, fields: dict[str, Any], node: Node) -> Exec:
    if "decode" in fields and fields.get("capture") == "structured":
        detail = "`capture: structured` already gives an object, so there is nothing to decode."
        context.add("NIKA-PARSE-025", find_span(node, "decode", key=True), detail, "Remove one of the two.")
        del fields["decode"]
    for variable in fields.get("env", ()):
        if not variable or "=" in variable or "\0" in variable:
            span = find_span(node, "env", variable, key=True)
            context.add(INVALID_VALUE_CODE, span, f"`{variable}` cannot name a variable.", "Write `NAME: VALUE`.")
    return Exec(**fields)


def _build_invoke(context: ParseContext, fields: dict[str, Any], node: Node) -> Verb:
    if "outputs" in fields and "tasks" not in fields:
        span = find_span(node, "outputs", key=True)
        context.add(INVALID_VALUE_CODE, span, "`outputs` goes only with `tasks`.", "Remove it.")
    if "request" in fields:
        return _build_invoke_request(context, fields, node)
    if "allow" in fields:
        span = find_span(node, "allow", key=True)
        context.add(INVALID_VALUE_CODE, span, "`allow` goes only with `request`.", "Remove it.")
    if "tasks" in fields:
        return _build_inline_call(context, fields, node)
    if "args" not in fields and node.get("args"):
        return INVALID_VERB  # `args` was rejected; the audit would otherwise report each required argument as missing
    args = fields.get("args", {})
    if "tool" in fields:
        return InvokeTool(tool=fields["tool"], args=args)
    target, span = fields["workflow"], find_span(node, "workflow")
    if context.load_child is None:
        context.add("NIKA-COMP-001", span, f"`{target}` cannot be opened from here.", "Write its tasks into this file.")
        return InvokeWorkflow(target=target, args=args, workflow=None)
    return InvokeWorkflow(target=target, args=args, workflow=context.load_child(context, target, span))


def _build_inline_call(context: ParseContext, fields: dict[str, Any], node: Node) -> InvokeWorkflow:
    """Return the call without its workflow, whose tasks `parse_workflow` parses."""
    if context.is_list_form:
        detail = "The list form has no inline workflows."
        fix = "`check --fix` rewrites the file as the map form."
        context.add("NIKA-PARSE-005", find_span(node, "tasks", key=True), detail, fix)
        return INVALID_VERB
    if "args" in fields:
        detail = "An inline workflow takes no `args`: it reads its caller's `with`, `inputs` and `const` directly."
        context.add(INVALID_VALUE_CODE, find_span(node, "args", key=True), detail, "Move them to the task's `with:`.")
    return InvokeWorkflow(target=INLINE_TARGET, args={}, workflow=None)


def _build_invoke_request(context: ParseContext, fields: dict[str, Any], node: Node) -> InvokeRequest:
    if "args" in fields:
        span = find_span(node, "args", key=True)
        context.add(INVALID_VALUE_CODE, span, "A `request` brings its own `args`.", "Remove these.")
    if not node.get("allow"):
        context.add("NIKA-PARSE-018", node.key_span, "`request` needs `allow`.", "List the tools that it may name.")
    return InvokeRequest(request=fields["request"], allow=fields.get("allow", ()))


def _build_agent(context: ParseContext, fields: dict[str, Any], node: Node) -> Agent:
    if type(fields.get("max_turns")) is int and fields["max_turns"] > _MAX_PORTABLE_TURNS:
        detail = f"`max_turns` is above {_MAX_PORTABLE_TURNS:,}."
        context.add_if_portable(INVALID_VALUE_CODE, find_span(node, "max_turns"), detail, "Lower it.")
    for name in fields.get("commands", ()):
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,47}", name):
            span = find_span(node, "commands", name, key=True)
            fix = "Start with a letter, and use up to 48 letters, digits, `_` and `-`."
            context.add(INVALID_VALUE_CODE, span, f"`{name}` cannot name a command.", fix)
    if "skills" in fields:
        from nika.language.parser.includes import load_skill

        paths = fields["skills"]
        skills = [load_skill(context, path, find_span(node, "skills", index)) for index, path in enumerate(paths)]
        fields["skills"] = tuple(skill for skill in skills if skill is not INVALID)
    return Agent(**fields)
