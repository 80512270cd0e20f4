"""Repairs to the top-level keys of a workflow. Each public function is one pass of edits."""

from typing import Any

from nika.audit.repairs.editor import YamlEditor, get_entries, is_flow_style
from nika.language.parser.list_form import LIST_FORM_NAMESPACES
from nika.language.permits import Permits

_ANY_OBJECT = {"object": {}, "additional": True}
_ANY = {"union": ["string", "number", "bool", None, _ANY_OBJECT]}  # the closest that the type grammar has
_TYPES_BY_CLASS = {str: "string", bool: "bool", int: "number", float: "number", dict: _ANY_OBJECT}
_DECLARATION_KEYS = {"default", "required", "description"}


def move_workflow_name(editor: YamlEditor) -> None:
    """Replace `nika: v1` and `workflow: NAME` with `nika: NAME`."""
    root = editor.root
    marker, name = root.get("nika"), root.get("workflow")
    if marker and name and isinstance(name.value, str) and marker.value in ("v1", name.value):
        editor.replace_value(marker, name.value)
        editor.remove_entry_keeping_comments(root, name)
        editor.notes.append("moved the name from `workflow:` to `nika:`")


def convert_description_to_comment(editor: YamlEditor) -> None:
    """Replace `description:`, which the map form does not have, with a comment."""
    root = editor.root
    description = root.get("description")
    if description is None or not isinstance(description.value, str):
        return
    comment = "".join(f"# {line}".rstrip() + "\n" for line in description.value.splitlines())
    if is_flow_style(root):
        editor.insert_text(root.start, comment)
        editor.remove_entry(root, description)
    else:
        editor.replace_text(description.key_start, description.end, comment.rstrip("\n"))
    editor.notes.append("made `description:` a comment")


def nest_bare_defaults(editor: YamlEditor) -> None:
    """Change each `NAME: VALUE` under `vars:` to `NAME: {default: VALUE}`."""
    variables = editor.root.get("vars")
    if variables and not editor.root.get("inputs"):
        for node in get_entries(variables).values():
            keys = get_entries(node).keys()
            is_declaration = "type" in keys or (keys and keys <= _DECLARATION_KEYS)
            if not is_declaration:
                editor.nest_value(variables, node, "default")


def rewrite_types(editor: YamlEditor) -> None:
    """Give each untyped variable the type of its default, and replace the retired type names."""
    root = editor.root
    for block in ("inputs" if root.get("inputs") else "vars", "outputs"):
        for name, node in get_entries(root.get(block)).items():
            type_node, default_node = node.get("type"), node.get("default")
            default = default_node.to_data() if default_node else None
            if type_node is None and block == "vars":
                editor.insert_entries(node, {"type": _infer_type(default)})
                editor.notes.append(f"typed the input `{name}` from its default, so `--var` must now match that type")
            is_declaration = block != "outputs" or node.get("value")
            if type_node and is_declaration and (new_type := _replace_retired_type(type_node.value, default)):
                editor.replace_value(type_node, new_type)
                editor.notes.append(f"wrote the type of `{name}` as `{editor.format_inline(new_type)}`")


def _replace_retired_type(type_name: Any, default: Any) -> Any:
    match type_name:
        case "boolean":
            return "bool"
        case "object":
            return _ANY_OBJECT
        case "array":  # it accepted items of any type, not only those of its default
            has_nested_lists = isinstance(default, list) and any(isinstance(item, list) for item in default)
            return _infer_type(default) if has_nested_lists else {"array": _ANY}
    return None


def _infer_type(value: Any) -> Any:
    if not isinstance(value, list):
        return _TYPES_BY_CLASS.get(type(value), _ANY)
    item_types = list({repr(item_type): item_type for item_type in map(_infer_type, value)}.values())
    if len(item_types) > 1:
        return {"array": {"union": item_types}}
    return {"array": item_types[0] if item_types else _ANY}


def rename_namespaces(editor: YamlEditor) -> dict[str, str]:
    """Rename `vars:` and `env:`, and return the new name of each one that was renamed."""
    renames = {}
    for old_name, new_name in LIST_FORM_NAMESPACES.items():
        node = editor.root.get(old_name)
        if node is None or editor.root.get(new_name):
            continue
        if old_name == "env" and not editor.was_list_form and _starts_processes(editor):
            editor.notes.append(
                "not repaired: as `const`, the top-level `env` would reach no process. Move variables to `exec.env`, "
                "and rename what is left to `const`"
            )
            continue
        editor.rename_key(node, new_name)
        editor.notes.append(f"renamed `{old_name}` to `{new_name}`")
        renames[old_name] = new_name
    return renames


def _starts_processes(editor: YamlEditor) -> bool:
    return any(task.get("exec") or "commands" in get_entries(task.get("agent")) for task in editor.tasks.values())


def insert_permits(editor: YamlEditor, permits: Permits) -> None:
    """Add a `permits:` block just before `tasks:`."""
    keys = list(editor.root.value)
    previous_node = editor.root.value[keys[keys.index("tasks") - 1]] if keys[0] != "tasks" else None
    editor.insert_entries(editor.root, {"permits": permits.to_mapping()}, previous_node)
    editor.notes.append("wrote out the `permits:` that were derived")
