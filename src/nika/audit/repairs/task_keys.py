"""Repairs to the keys of tasks. Each public function is one pass of edits."""

import re

from nika.audit.model_uses import DECISION_TOOL_NAMES
from nika.audit.repairs.editor import CannotRepairError, YamlEditor, get_entries, is_flow_style
from nika.language.parser.list_form import allocate_cleanup_name
from nika.language.yaml_tree import Node

_BARE_REFERENCE_PATTERN = r"\$\{\{\s*(?P<root>\w+)[\w.\[\]]+\s*\}\}"
_RETIRED_PREDICATES = {"succeeded": "success", "failed": "failure"}


def convert_task_list(editor: YamlEditor) -> None:
    """Change a list of tasks to a mapping, keyed by each task's `id`."""
    tasks = editor.root.get("tasks")
    if tasks and isinstance(tasks.value, list) and tasks.value:
        names = [node.value for task in tasks.value if (node := task.get("id")) and isinstance(node.value, str)]
        if len(set(names)) < len(tasks.value):
            raise CannotRepairError("each task first needs a unique `id`")
        editor.convert_list_to_mapping(tasks, names)
        editor.notes.append("made `tasks` a mapping from names to tasks")


def remove_ids(editor: YamlEditor) -> None:
    """Remove each `id` that repeats its task's key."""
    for name, task in editor.tasks.items():
        if (id_node := task.get("id")) and id_node.value == name:
            editor.remove_entry_keeping_comments(task, id_node)
            editor.notes.append("removed `id` from tasks, whose keys are their names")


def name_finally_steps(editor: YamlEditor) -> None:
    """Change each `on_finally` list to a mapping, keyed by the names that the parser gives its steps."""
    used_names = set(editor.tasks)
    for name, task in editor.tasks.items():
        steps = task.get("on_finally")
        if get_entries(steps):
            raise CannotRepairError(f"the `on_finally` of `{name}` must be a list of steps, not a mapping")
        if steps and isinstance(steps.value, list) and all(map(get_entries, steps.value)):
            step_names = [allocate_cleanup_name(name, index, used_names) for index in range(len(steps.value))]
            editor.convert_list_to_mapping(steps, step_names)


def add_unwind_edges(editor: YamlEditor) -> None:
    """Add `after: {TASK: unwind}` to each named `on_finally` step."""
    for name, task in editor.tasks.items():
        for step in get_entries(task.get("on_finally")).values():
            if get_entries(step):
                editor.insert_lines(step, [editor.format_entry("after", {name: "unwind"})])


def move_finally_steps(editor: YamlEditor) -> None:
    """Move each named `on_finally` step into `tasks`, after its task."""
    for name, task in editor.tasks.items():
        steps = task.get("on_finally")
        if steps is None or not isinstance(steps.value, dict):
            continue
        if is_flow_style(steps):
            lines = [editor.text[step.key_start : step.end] for step in steps.value.values()]
        else:
            key_line, *lines = editor.text[steps.key_end : editor.find_line_end(steps.end)].split("\n")
            indentation = re.compile(f" {{0,{len(editor.get_indentation(steps.start))}}}")
            lines = [*re.findall("#.*", key_line), *(indentation.sub("", line, count=1) for line in lines)]
        editor.remove_entry(task, steps)
        editor.insert_lines(editor.root.value["tasks"], lines, task)
        editor.notes.append(f"`{name}`: made each step of `on_finally` an unwind task")


def rename_retired_keys(editor: YamlEditor) -> None:
    """Replace retired keys and predicates, a string `command`, and a `for_each` that is not a block."""
    for name, task in editor.tasks.items():
        _rename_key(editor, name, task, "output", "extract")
        _rename_key(editor, name, task.get("on_error"), "value", "recover")
        _rename_fallback(editor, name, task)
        command = get_entries(task.get("exec")).get("command")
        if command and isinstance(command.value, str):
            _rename_key(editor, name, task.get("exec"), "command", "shell")
        for predicate in get_entries(task.get("after")).values():
            if isinstance(predicate.value, str) and (replacement := _RETIRED_PREDICATES.get(predicate.value)):
                editor.replace_value(predicate, replacement)
                editor.notes.append(f"`{name}`: wrote `{predicate.value}` as `{replacement}`")
        items = task.get("for_each")
        if items and isinstance(items.value, str | list):
            editor.nest_value(task, items, "items")
            editor.notes.append(f"`{name}`: made `for_each` a block with `items`")


def _rename_fallback(editor: YamlEditor, name: str, task: Node) -> None:
    """The retired `fallback` took a reference to a value. Anything else may name a model, a task or a command."""
    fallback = get_entries(task.get("on_error")).get("fallback")
    if fallback is None:
        return
    reference = isinstance(fallback.value, str) and re.fullmatch(_BARE_REFERENCE_PATTERN, fallback.value)
    if reference and (reference["root"] == "tasks" or not _can_call_model(task)):
        _rename_key(editor, name, task.get("on_error"), "fallback", "recover")
    else:
        editor.notes.append(
            f"not repaired: `{name}` has `on_error.fallback`. As `recover`, its value would become the task's output, "
            "and would not select another model, task or command. Rename it yourself if that is what you mean"
        )


def _can_call_model(task: Node) -> bool:
    tool = get_entries(task.get("invoke")).get("tool")
    return not task.get("exec") and (tool is None or str(tool.value) in DECISION_TOOL_NAMES)


def _rename_key(editor: YamlEditor, task_name: str, mapping: Node | None, old_key: str, new_key: str) -> None:
    entries = get_entries(mapping)
    if old_key in entries and new_key not in entries:
        editor.rename_key(entries[old_key], new_key)
        editor.notes.append(f"`{task_name}`: renamed `{old_key}` to `{new_key}`")


def move_into_for_each(editor: YamlEditor, key: str) -> None:
    """Move `key`, such as `max_parallel`, from each task into its `for_each` block."""
    for name, task in editor.tasks.items():
        node, block = task.get(key), task.get("for_each")
        if node and block and get_entries(block) and not block.get(key) and isinstance(node.value, int):
            line = f"{editor.format_inline(key)}: {node.raw}"
            if is_flow_style(block):
                editor.remove_entry_keeping_comments(task, node)
            else:
                line += editor.text[node.end : editor.find_line_end(node.end)]
                editor.remove_entry(task, node)
            editor.insert_lines(block, [line], next(reversed(block.value.values())))
            editor.notes.append(f"`{name}`: moved `{key}` into `for_each`")


def remove_default_on_error(editor: YamlEditor) -> None:
    """Remove each `on_error: {fail_workflow: true}`."""
    for name, task in editor.tasks.items():
        block = task.get("on_error")
        settings = {key: node.value for key, node in get_entries(block).items() if key != "on_codes"}
        if block and settings == {"fail_workflow": True}:
            editor.remove_entry_keeping_comments(task, block)
            editor.notes.append(f"`{name}`: removed an `on_error` that only restated the default")
