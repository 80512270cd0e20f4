"""Parses the list form (`nika: v1`), and lowers its keys to those of the map form.

A lowered task's node also has the map form's keys, so the audit finds the right span without knowing the form.
`edges` implements the semantics of `depends_on`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct, structs

from nika.language.expressions.syntax_tree import Reference
from nika.language.model import Exec, Input
from nika.language.parser.blocks import Key
from nika.language.parser.context import INVALID_VALUE_CODE, ParseContext
from nika.language.parser.node_parsers import (
    Boolean,
    ByType,
    Converted,
    Deferred,
    ListOf,
    LiteralData,
    LongOrShortForm,
    MapOf,
    String,
)
from nika.language.parser.task_keys import ARGV, EXEC, FOR_EACH, ON_ERROR, TASK, TEMPLATE
from nika.language.parser.tasks import UnlinkedTask, parse_task
from nika.language.parser.workflow_keys import WORKFLOW, WORKFLOW_NAME, build_input_block, build_outputs_key
from nika.language.templates import Template, rewrite_references
from nika.language.type_parser import parse_type
from nika.language.types import BOOL, UNKNOWN, Array, Map, Type
from nika.language.yaml_tree import Node, find_span

LIST_FORM_NAMESPACES = {"vars": "inputs", "env": "const"}  # each with its name in the map form
TEMPLATED_KEYS = frozenset(
    (
        *("prompt", "system", "model", "temperature", "max_tokens", "thinking", "vision", "max_turns"),
        *("max_tokens_total", "command", "shell", "cwd", "env", "stdin", "args", "request", "when", "value"),
        *("context_tokens", "max_result_characters", "access"),
    )
)
_LIST_FORM_TYPES: dict[str, Type] = {"boolean": BOOL, "array": Array(UNKNOWN), "object": Map(UNKNOWN)}


def _parse_list_form_type(data: Any) -> Type:
    return _LIST_FORM_TYPES[data] if isinstance(data, str) and data in _LIST_FORM_TYPES else parse_type(data)


def _validate_fail_workflow(fail_workflow: bool) -> bool:
    if not fail_workflow:
        raise ValueError("only `true` has a meaning. To continue without the task, write `skip: true`")
    return fail_workflow


_TYPE = Converted(LiteralData(), _parse_list_form_type)
_VARIABLE = LongOrShortForm(
    ("type",), build_input_block(_TYPE), Converted(LiteralData(), lambda value: Input(type=None, default=value))
)
LIST_WORKFLOW = WORKFLOW.with_keys(
    {
        "nika": Key(String(), "`v1`.", required=True),
        "workflow": Key(WORKFLOW_NAME, "The workflow's name.", required=True, code="NIKA-PARSE-003"),
        "description": Key(String(), "What the workflow does."),
        "vars": Key(MapOf(_VARIABLE), "Inputs."),
        "env": Key(MapOf(Converted(LiteralData(), lambda value: {"value": value})), "Constants."),
        "outputs": build_outputs_key(_TYPE),
    },
    without=("inputs", "const"),
)
_COMMAND = Key(ByType("a shell command line, or a list", {str: TEMPLATE, list: ARGV}), "The command to run.")
_FAIL_WORKFLOW = Key(Converted(Boolean(), _validate_fail_workflow), "Fail the run, which is the default.")
_CLEANUP_STEP = TASK.with_keys(
    {
        "exec": Key(EXEC.with_keys({"command": _COMMAND}), "A process."),
        "on_error": Key(
            ON_ERROR.with_keys({"fail_workflow": _FAIL_WORKFLOW}, one_of=("recover", "skip", "fail_workflow")),
            "What to do when the last attempt fails.",
            code="NIKA-PARSE-012",
        ),
    },
    without=("after", "group", "for_each", "loop"),
)
_ITEMS = FOR_EACH.keys["items"].parser
_LIST_TASK = TASK.with_keys(
    {
        **_CLEANUP_STEP.keys,
        "id": Key(LiteralData(), "The task's name."),
        "depends_on": Key(ListOf(String()), "Tasks to wait for."),
        "for_each": Key(
            ByType("a list, or a `${{ }}` expression", {str: _ITEMS, list: _ITEMS, dict: FOR_EACH}),
            "The list to run the task over.",
        ),
        "max_parallel": FOR_EACH.keys["max_parallel"],
        "fail_fast": FOR_EACH.keys["fail_fast"],
        "output": TASK.keys["extract"],
        "on_finally": Key(ListOf(Deferred(_CLEANUP_STEP)), "Steps that run however the task ends."),
    },
    without=("extract", "loop"),
)


def is_list_form(root: Node) -> bool:
    """Return whether `root` has `nika: v1` and a list of tasks; or, if `tasks` is invalid, a `workflow` key."""
    version, tasks = root.get("nika"), root.get("tasks")
    if version is None or version.value != "v1":
        return False
    if tasks is not None and isinstance(tasks.value, list | dict):
        return isinstance(tasks.value, list)
    return root.get("workflow") is not None


def lower_top_level(fields: dict[str, Any], root: Node) -> Node:
    """Rename the top-level `fields` in place, and return `root` with the map form's keys added."""
    fields["nika"] = fields.get("workflow", "")
    for list_name, map_name in LIST_FORM_NAMESPACES.items():
        fields[map_name] = fields.pop(list_name, {})
    fields["model"] = rewrite_references(fields.get("model"), _rename_namespace)
    fields["outputs"] = {
        name: _rewrite_struct(output, _rename_namespace) for name, output in fields.get("outputs", {}).items()
    }
    if fence := fields.get("fence"):
        supervisors = tuple(
            structs.replace(
                supervisor, rules=tuple(_rewrite_struct(rule, _rename_namespace) for rule in supervisor.rules)
            )
            for supervisor in fence.supervisors
        )
        fields["fence"] = structs.replace(fence, supervisors=supervisors)
    return _add_node_keys(root, {map_name: root.get(list_name) for list_name, map_name in LIST_FORM_NAMESPACES.items()})


def index_tasks_by_id(context: ParseContext, tasks_node: Node) -> dict[str, Node]:
    """Map the `id` of each entry in a list of tasks to its node, whose key span becomes that of the `id`."""
    nodes: dict[str, Node] = {}
    for node in tasks_node.value:
        id_node = node.get("id")
        if id_node is None or not isinstance(id_node.value, str):
            span = id_node.span if id_node else node.source.get_span(node.start, node.start + 1)
            context.add(INVALID_VALUE_CODE, span, "This task has no name.", "Start it with `id: NAME`.")
        elif id_node.value in nodes:
            detail = f"There is already a task `{id_node.value}`, on line {nodes[id_node.value].key_span.line}."
            context.add("NIKA-PARSE-007", id_node.span, detail, "Rename one of the two.")
        else:
            nodes[id_node.value] = node.with_key_range(id_node.start, id_node.size)
    return nodes


def parse_listed_tasks(context: ParseContext, nodes: dict[str, Node]) -> dict[str, UnlinkedTask]:
    """Parse and lower each task of `nodes`. Each `on_finally` step becomes an unwind task."""
    tasks: dict[str, UnlinkedTask] = {}
    used_names = set(nodes)
    for name, node in nodes.items():
        task = tasks[name] = parse_task(context, name, node, _LIST_TASK)
        _lower_keys(context, task)
        _lower_references(task, ReferenceHoister(task.fields.get("with", {})))
        for index, step_node in enumerate(task.fields.pop("on_finally", ())):
            step_name = allocate_cleanup_name(name, index, used_names)
            step_node = step_node.with_key_range(step_node.start, 1)
            step = tasks[step_name] = parse_task(context, step_name, step_node, _CLEANUP_STEP)
            step.fields["after"] = {name: "unwind"}
            _lower_keys(context, step)
            _lower_references(step, None)
    return tasks


def allocate_cleanup_name(task_name: str, index: int, used_names: set[str]) -> str:
    """Return an unused name for the `on_finally` step at `index`, and add it to `used_names`."""
    return _allocate_name(f"{task_name}_finally_{index + 1}", used_names)


def _allocate_name(name: str, used_names: set[str]) -> str:
    while name in used_names:
        name += "_"
    used_names.add(name)
    return name


def _add_node_keys(node: Node, entries: dict[str, Node | None]) -> Node:
    present_entries = {key: value for key, value in entries.items() if value}
    return structs.replace(node, value=node.value | present_entries) if present_entries else node


def _lower_keys(context: ParseContext, task: UnlinkedTask) -> None:
    fields, node, verb = task.fields, task.node, task.verb
    map_form_entries = {"extract": node.get("output")}
    if "output" in fields:
        fields["extract"] = fields.pop("output")
    if "for_each" in fields and not isinstance(fields["for_each"], dict):
        fields["for_each"] = {"items": fields["for_each"]}
        if items_node := node.get("for_each"):
            map_form_entries["for_each"] = structs.replace(items_node, value={"items": items_node})
    for key in ("max_parallel", "fail_fast"):
        if key in fields and "for_each" in fields:
            fields["for_each"][key] = fields.pop(key)
        elif key in fields and not node.get("for_each"):
            detail = f"`{key}` means nothing without `for_each`."
            context.add(INVALID_VALUE_CODE, find_span(node, key, key=True), detail, "Remove it.")
    if isinstance(verb, Exec) and isinstance(verb.command, str | Template):
        task.verb = structs.replace(verb, command=None, shell=verb.command)
        if exec_node := node.get("exec"):
            map_form_entries["exec"] = _add_node_keys(exec_node, {"shell": exec_node.get("command")})
    task.node = _add_node_keys(node, map_form_entries)


class ReferenceHoister:
    """Replaces each reference to a task with a reference to a new `with` binding.

    Only `tasks.NAME.FIELD` is bound. An invalid segment after it therefore still fails inside the task, where
    `on_error` can handle it.
    """

    def __init__(self, binding_names: Iterable[str]) -> None:
        self.added_bindings: dict[str, Template] = {}
        self._used_names = set(binding_names)
        self._names_by_path: dict[tuple[str | int, ...], str] = {}

    def __call__(self, reference: Reference) -> Reference:
        field_path, remaining_path = reference.path[:2], reference.path[2:]
        if reference.root != "tasks" or len(field_path) < 2:
            return _rename_namespace(reference)
        if field_path not in self._names_by_path:
            name = _allocate_name(f"{field_path[0]}_{field_path[1]}", self._used_names)
            self._names_by_path[field_path] = name
            task_field = Reference("tasks", field_path, reference.span)
            self.added_bindings[name] = Template((task_field,), reference.span, (task_field,))
        return Reference("with", (self._names_by_path[field_path], *remaining_path), reference.span)


def _rename_namespace(reference: Reference) -> Reference:
    root = LIST_FORM_NAMESPACES.get(reference.root)
    return Reference(root, reference.path, reference.span) if root else reference


def _rewrite_struct[T: Struct](struct: T, replace: Callable[[Reference], Reference]) -> T:
    names = (name for name in struct.__struct_fields__ if name in TEMPLATED_KEYS)
    return structs.replace(struct, **{name: rewrite_references(getattr(struct, name), replace) for name in names})


def _lower_references(task: UnlinkedTask, hoister: ReferenceHoister | None) -> None:
    """Rewrite every reference of `task`. An unwind task has no `hoister`, because it reads its target directly."""
    fields, replace_in_body = task.fields, hoister or _rename_namespace
    for key in ("when", "for_each"):
        if key in fields:
            fields[key] = rewrite_references(fields[key], replace_in_body)
    task.verb = _rewrite_struct(task.verb, replace_in_body)
    if "recover" in fields.get("on_error", ()):
        fields["on_error"]["recover"] = rewrite_references(fields["on_error"]["recover"], _rename_namespace)
    fields["with"] = rewrite_references(fields.get("with", {}), _rename_namespace)
    if hoister:
        fields["with"] |= hoister.added_bindings
    if "lift" in fields:
        fields["lift"] = tuple(
            structs.replace(lift, source=_rename_lift_source(lift.source)) for lift in fields["lift"]
        )


def _rename_lift_source(source: str | None) -> str | None:
    if source is None:
        return None
    root, dot, path = source.partition(".")
    return LIST_FORM_NAMESPACES.get(root, root) + dot + path
