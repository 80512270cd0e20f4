"""A workflow's meaning, as data that is equal for the list form and the equivalent map form."""

from typing import Any

from msgspec import Struct, structs

from nika.audit.repairs.edges import get_possible_statuses
from nika.language.expressions.syntax_tree import Reference
from nika.language.model import Status, Task, Workflow
from nika.language.templates import Template, rewrite_references


def normalize_workflow(workflow: Workflow) -> dict[str, Any]:
    """Return the normal form of each section, by name. It omits input and output types, which a repair may refine."""
    sections = {name: getattr(workflow, name) for name in ("name", "model", "const", "secrets", "permits", "fence")}
    sections["run"] = (workflow.entropy, workflow.seed, workflow.virtual_clock, workflow.access, workflow.reasoning)
    sections["inputs"] = {name: (declared.required, declared.default) for name, declared in workflow.inputs.items()}
    sections["outputs"] = {name: output.value for name, output in workflow.outputs.items()}
    sections["tasks"] = list(workflow.tasks)
    possible_statuses = {name: get_possible_statuses(task.node) for name, task in workflow.tasks.items()}
    tasks = {f"tasks.{name}": _normalize_task(task, possible_statuses) for name, task in workflow.tasks.items()}
    return {name: _normalize_value(value, {}) for name, value in sections.items()} | tasks


def _normalize_task(task: Task, possible_statuses: dict[str, frozenset[Status]]) -> Any:
    admitted: dict[str, frozenset[Status]] = {}
    for edge in task.edges:
        admitted[edge.producer] = admitted.get(edge.producer, possible_statuses[edge.producer]) & edge.accepted_statuses
    aliases = {
        name: value.sole_expression
        for name, value in task.bindings.items()
        if isinstance(value, Template)
        and isinstance(value.sole_expression, Reference)
        and value.sole_expression.root == "tasks"
        and len(value.sole_expression.path) == 2
    }
    fields = structs.asdict(task) | {"node": None, "edges": None}
    fields["bindings"] = {name: value for name, value in task.bindings.items() if name not in aliases}
    return admitted, _normalize_value(fields, aliases)


def _normalize_value(value: Any, aliases: dict[str, Reference]) -> Any:
    """Return `value` without source positions, and with each binding in `aliases` replaced by its target."""

    def resolve_alias(reference: Reference) -> Reference:
        target = aliases.get(str(reference.path[0])) if reference.root == "with" and reference.path else None
        return structs.replace(target, path=target.path + reference.path[1:]) if target else reference

    if isinstance(value, Template):
        return Template, str(rewrite_references(value, resolve_alias))
    if isinstance(value, Workflow):
        return value.sha256
    if isinstance(value, Struct):
        return type(value), _normalize_value(structs.asdict(value), aliases)
    if isinstance(value, dict):
        return {key: _normalize_value(item, aliases) for key, item in value.items()}
    return [_normalize_value(item, aliases) for item in value] if isinstance(value, list | tuple) else value
