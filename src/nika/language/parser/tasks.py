"""Builds a `Task` in two steps: `parse_task` reads its keys, and `build_task` adds its resolved edges."""

import re
from typing import Any

from msgspec import Struct

from nika.language.model import NO_FENCE, RECORD_FIELDS, Edge, ForEach, Infer, Loop, OnError, Task, Verb
from nika.language.parser.blocks import Block
from nika.language.parser.context import INVALID_VALUE_CODE, ParseContext, build_placeholder_template
from nika.language.parser.diagnostics import INVALID
from nika.language.parser.single_braces import report_single_braces
from nika.language.parser.task_keys import TASK_NAME_PATTERN, VERBS
from nika.language.parser.verbs import INVALID_VERB, build_verb
from nika.language.templates import iter_references
from nika.language.yaml_tree import Node, find_span

_TOP_LEVEL_KEYS = ("inputs", "const", "secrets", "permits", "outputs")
_TASK_NAME = re.compile(TASK_NAME_PATTERN)


class UnlinkedTask(Struct):
    """A task without its edges, which can be resolved only when every task's name and group are known."""

    name: str
    node: Node
    fields: dict[str, Any]  # the accepted values, by YAML key, except the verb
    verb: Verb
    inline_nodes: dict[str, Node] | None = None  # the `tasks` and `outputs` of its inline workflow


def parse_task(context: ParseContext, name: str, node: Node, block: Block) -> UnlinkedTask:
    """Parse the task in `node`, whose keys `block` declares. It is returned even if there are findings."""
    context.task = name
    if not _TASK_NAME.fullmatch(name):
        context.add(
            "NIKA-PARSE-006", node.key_span, f"The task name `{name}` is not snake_case.", _suggest_rename(name)
        )
    if name in _TOP_LEVEL_KEYS and isinstance(node.value, dict) and node.value.keys().isdisjoint(block.keys):
        detail = f"`{name}` is indented under `tasks`, so it is read as a task, and it has no verb."
        context.add("NIKA-PARSE-008", node.key_span, detail, "Move it out, to the same level as `tasks:`.")
        return UnlinkedTask(name, node, {}, INVALID_VERB)
    fields = block.parse_node(node, name, "NIKA-PARSE-008" if node.value is None else INVALID_VALUE_CODE, context)
    if fields is INVALID:
        fields = {}
    inline_nodes = fields["invoke"] if "tasks" in fields.get("invoke", ()) else None
    verbs = [build_verb(context, key, fields.pop(key), node.get(key) or node) for key in VERBS if key in fields]
    _report_reserved_names(context, fields, node, "output" if context.is_list_form else "extract")
    if verbs and isinstance(verbs[0], Infer) and verbs[0].propose is not None:
        for conflicting_node in filter(None, ((node.get("infer") or node).get("schema"), node.get("returns"))):
            detail = "With `propose`, the output is always `{text, actions}`, so it cannot be given another type."
            context.add(INVALID_VALUE_CODE, conflicting_node.key_span, detail, "Remove one of the two.")
    if "recover" in fields.get("on_error", ()):
        report_single_braces(context, fields["on_error"]["recover"], find_span(node, "on_error", "recover"), "error")
    if isinstance(fields.get("for_each"), dict):  # in the list form, it holds the items
        _report_excess_items(context, fields["for_each"], node)
    if len(verbs) != 1:
        return UnlinkedTask(name, node, fields, INVALID_VERB)
    return UnlinkedTask(name, node, fields, verbs[0], inline_nodes)


def _suggest_rename(name: str) -> str:
    snake_case_name = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")
    if _TASK_NAME.fullmatch(snake_case_name):
        return f"Rename it `{snake_case_name}`."
    return "Start with a letter; use `a-z`, `0-9` and `_`."


def _report_reserved_names(context: ParseContext, fields: dict[str, Any], node: Node, key: str) -> None:
    for name in fields.get(key, ()):
        if name in RECORD_FIELDS:
            detail = f"`{name}` is a field of every task's result, so it cannot be a name in `{key}`."
            context.add("NIKA-PARSE-013", find_span(node, key, name, key=True), detail, f"Rename it, say `its_{name}`.")


def _report_excess_items(context: ParseContext, for_each: dict[str, Any], node: Node) -> None:
    items, max_items = for_each.get("items"), for_each.get("max_items")
    if isinstance(items, list) and max_items is not None and len(items) > max_items:
        detail = f"`items` has {len(items):,} entries and `max_items` is {max_items:,}, so the task can only fail."
        context.add_if_portable(INVALID_VALUE_CODE, find_span(node, "for_each", "max_items"), detail, "Raise it.")


def build_task(context: ParseContext, task: UnlinkedTask, edges: tuple[Edge, ...], unwinds: tuple[str, ...]) -> Task:
    """Return the final form of `task`."""
    fields = task.fields
    for_each = fields.get("for_each")
    if for_each is None and (invalid_node := task.node.get("for_each")):
        for_each = {"items": build_placeholder_template(invalid_node.span)}  # keeps `item` defined
    loop = fields.get("loop")
    if loop is None and (invalid_node := task.node.get("loop")):
        loop = Loop(max_iterations=1, initial=build_placeholder_template(invalid_node.span))  # keeps `loop` defined
    return Task(
        name=task.name,
        verb=task.verb,
        node=task.node,
        bindings=fields.get("with") or {},
        edges=edges,
        unwind_targets=unwinds,
        group=fields.get("group"),
        when=fields.get("when", True),
        for_each=for_each and ForEach(**for_each, has_row_readers=task.name in context.row_producers),
        loop=loop,
        retry=fields.get("retry"),
        on_error=_build_on_error(fields["on_error"]) if "on_error" in fields else None,
        timeout=fields.get("timeout"),
        extract=fields.get("extract") or {},
        returns=fields.get("returns"),
        lifts=fields.get("lift", ()),
        fence=fields.get("fence", NO_FENCE),
    )


def _build_on_error(fields: dict[str, Any]) -> OnError | None:
    if "skip" in fields:
        return OnError(action="skip", on_codes=fields.get("on_codes"))
    if "recover" not in fields:  # the list form's `fail_workflow`, which is the default
        return None
    task_names = (
        str(reference.path[0])
        for reference in iter_references(fields["recover"])
        if reference.root == "tasks" and reference.path
    )
    return OnError(
        action="recover",
        recover=fields["recover"],
        referenced_tasks=tuple(dict.fromkeys(task_names)),
        on_codes=fields.get("on_codes"),
    )
