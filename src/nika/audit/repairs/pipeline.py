"""Runs the repairs in order, then parses the result again to verify it.

A list-form file runs as it is, so it is rewritten entirely or not at all, and must mean the same afterwards. An invalid
map-form file has no meaning to compare with: each task is repaired independently, and only where the intent is clear.
"""

from functools import partial
from typing import NamedTuple

from nika.audit.check import check_text
from nika.audit.repairs import task_keys, workflow_keys
from nika.audit.repairs.edges import remove_depends_on, rewrite_edges
from nika.audit.repairs.editor import UNSAFE_LAYOUT, CannotRepairError, YamlEditor
from nika.audit.repairs.normal_form import normalize_workflow
from nika.audit.repairs.references import rename_reference_roots
from nika.language.loader import load_workflow_text
from nika.language.model import Workflow
from nika.language.yaml_parser import normalize_text, parse_yaml
from nika.project.settings import Project

_PASSES = (
    workflow_keys.move_workflow_name,
    workflow_keys.convert_description_to_comment,
    workflow_keys.nest_bare_defaults,
    workflow_keys.rewrite_types,
    task_keys.convert_task_list,
    task_keys.remove_ids,
    task_keys.name_finally_steps,
    task_keys.add_unwind_edges,
    task_keys.move_finally_steps,
    task_keys.rename_retired_keys,
    partial(task_keys.move_into_for_each, key="max_parallel"),
    partial(task_keys.move_into_for_each, key="fail_fast"),
    task_keys.remove_default_on_error,
)
_BYTE_ORDER_MARK = "\ufeff"


class RepairResult(NamedTuple):
    """The repaired text, and a note for each change and for each one that could not be made safely."""

    text: str
    notes: list[str]


def repair_workflow(text: str, path: str, project: Project) -> RepairResult:
    """Repair `text`, the content of the file `path`. Its byte-order mark and line endings are preserved."""
    root, yaml_errors = parse_yaml(normalize_text(text))
    original = load_workflow_text(text, path=path, root=project.root)
    if root is None or yaml_errors or original.workflow is None:
        return RepairResult(text, ["left as it is: its YAML must be corrected first"])
    editor = YamlEditor(root)
    try:
        if original.workflow.form == "map":
            _repair_map_form(editor, original.workflow, path, project)
        elif any(not finding.file for finding in original.findings):
            raise CannotRepairError("a file in the list form is rewritten only once its errors are corrected")
        else:
            _convert_list_form(editor, text, path, project)
    except CannotRepairError as error:
        return RepairResult(text, [f"left as it is: {reason}" for reason in error.args])
    notes = list(dict.fromkeys(editor.notes))
    if editor.text == root.source.text:
        return RepairResult(text, notes)
    repaired = editor.text.replace("\n", "\r\n") if "\r\n" in text else editor.text
    return RepairResult(_BYTE_ORDER_MARK + repaired if text.startswith(_BYTE_ORDER_MARK) else repaired, notes)


def _apply_repairs(editor: YamlEditor) -> list[str]:
    """Run every pass, and return the reason for each task whose edges could not be rewritten."""
    for repair_pass in _PASSES:
        repair_pass(editor)
        editor.apply_edits()
    if renames := workflow_keys.rename_namespaces(editor):
        rename_reference_roots(editor, renames)
        editor.apply_edits()
    rewritten_tasks, failure_reasons = rewrite_edges(editor)
    editor.apply_edits()
    remove_depends_on(editor, rewritten_tasks)
    editor.apply_edits()
    return failure_reasons


def _repair_map_form(editor: YamlEditor, original: Workflow, path: str, project: Project) -> None:
    failure_reasons = _apply_repairs(editor)
    editor.notes += [f"not repaired: {reason}" for reason in failure_reasons]
    repaired = load_workflow_text(editor.text, path=path, root=project.root).workflow
    if repaired is None or len(repaired.tasks) < len(original.tasks):
        raise CannotRepairError(UNSAFE_LAYOUT)


def _convert_list_form(editor: YamlEditor, text: str, path: str, project: Project) -> None:
    original = check_text(text, project, path=path)
    if failure_reasons := _apply_repairs(editor):
        raise CannotRepairError(*failure_reasons)
    if original.workflow and original.workflow.permits and not editor.root.get("permits"):
        workflow_keys.insert_permits(editor, original.workflow.permits)
        editor.apply_edits()
        editor.notes += [f"not derived: {note}" for note in original.underived_permits]
    converted = check_text(editor.text, project, path=path, hints=False)
    original_errors = {(error.code, error.task) for error in original.errors}
    new_errors = [error for error in converted.errors if (error.code, error.task) not in original_errors]
    if new_errors or original.workflow is None or converted.workflow is None:
        reasons = (f"in the map form it would be refused ({error.code}): {error.detail}" for error in new_errors)
        raise CannotRepairError(*reasons)
    expected, actual = normalize_workflow(original.workflow), normalize_workflow(converted.workflow)
    for section in expected:
        if expected[section] != actual.get(section):
            raise CannotRepairError(f"`{section}` would not mean the same in the map form")
