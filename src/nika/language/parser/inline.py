"""Closure conversion of inline workflows, after which each one is an ordinary child workflow.

An inline workflow may read its caller's `inputs`, `with`, `item`, `index` and `loop`. Each such value becomes an input
of the child, and an entry of the caller's `args`. So the audit and the engine follow it as they follow any argument.

Invariants:
- A task's own `with` entry, `item`, `index` or `loop` shadows that of a caller, wherever the task can read its own.
- A name that no caller defines is left as written, for the audit to report.
- Every reference keeps its span.
"""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct, structs

from nika.language.directives import is_owner
from nika.language.expressions.syntax_tree import CAPTURED_PREFIX, Reference
from nika.language.model import LOOP_BODY_FIELDS, Fence, Input, InvokeWorkflow, Task, Workflow
from nika.language.templates import Template, rewrite_references
from nika.language.yaml_tree import Node

type _Variable = tuple[str | int, ...]  # a namespace, and the entry of it if it has entries

_BODY_KEYS = ("tasks", "outputs")
_ITEM_VARIABLES: frozenset[_Variable] = frozenset((("item",), ("index",)))
_LOOP_VARIABLES: frozenset[_Variable] = frozenset(("loop", field) for field in LOOP_BODY_FIELDS)


def convert_inline_workflows(workflow: Workflow) -> Workflow:
    """Return `workflow` with each inline workflow, at any depth, given its settings and the values that it reads."""
    inputs = frozenset(("inputs", name) for name in workflow.inputs)
    tasks = {name: _convert_call(task, workflow, inputs) for name, task in workflow.tasks.items()}
    return structs.replace(workflow, tasks=tasks)


def _convert_call(task: Task, root: Workflow, outer_variables: frozenset[_Variable]) -> Task:
    """Convert the inline workflow of `task`, if it has one. `root` is the workflow of the whole file."""
    verb = task.verb
    if not (isinstance(verb, InvokeWorkflow) and verb.workflow and verb.workflow.is_inline):
        return task
    variables = outer_variables | _list_bindings(task) | _list_item_variables(task) | _list_loop_variables(task)
    closure = _Closure(variables)
    tasks = {
        name: closure.capture_in_task(_convert_call(inner_task, root, variables))
        for name, inner_task in verb.workflow.tasks.items()
    }
    outputs, model = closure.capture(verb.workflow.outputs), closure.capture(root.model)
    access = closure.capture(root.access)
    supervisors = closure.capture(
        tuple(owner for owner in root.fence.supervisors if any(is_owner(owner, name) for name in tasks))
    )
    child = structs.replace(
        root,
        is_inline=True,
        node=_replace_body(root.node, verb.workflow.node),
        tasks=tasks,
        outputs=outputs,
        model=model,
        access=access,
        inputs={name: Input(type=None) for name in closure.args} | root.inputs,
        fence=Fence(supervisors=supervisors),  # the caller's budgets and filters apply to any child
    )
    return structs.replace(task, verb=structs.replace(verb, args=closure.args, workflow=child))


def _replace_body(root_node: Node, invoke_node: Node) -> Node:
    """Return the file's root node with the `tasks` and `outputs` of `invoke_node` in place of its own."""
    settings = {key: node for key, node in root_node.value.items() if key not in _BODY_KEYS}
    body = {key: node for key in _BODY_KEYS if (node := invoke_node.get(key))}
    return structs.replace(root_node, value=settings | body)


def _list_bindings(task: Task) -> frozenset[_Variable]:
    return frozenset(("with", name) for name in task.bindings)


def _list_item_variables(task: Task) -> frozenset[_Variable]:
    return _ITEM_VARIABLES if task.for_each else frozenset()


def _list_loop_variables(task: Task) -> frozenset[_Variable]:
    return _LOOP_VARIABLES if task.loop else frozenset()


class _Closure:
    """Collects in `args` those of the caller's `variables` that one inline workflow reads."""

    def __init__(self, variables: frozenset[_Variable]) -> None:
        self._variables = variables
        self.args: dict[str, Template] = {}

    def capture_in_task(self, task: Task) -> Task:
        """Return `task` with each of its fields converted, given what the task itself defines for that field."""
        bindings, item, loop = _list_bindings(task), _list_item_variables(task), _list_loop_variables(task)
        body = structs.replace(task, bindings={}, when=True, for_each=None, loop=None)
        converted: Task = structs.replace(
            self.capture(body, bindings | item | loop),
            bindings=self.capture(task.bindings, item | loop),
            when=self.capture(task.when, bindings | item),
        )
        if for_each := task.for_each:
            settings = self.capture(structs.replace(for_each, items=None), bindings | item)
            for_each = structs.replace(settings, items=self.capture(for_each.items, bindings))
        if task_loop := task.loop:
            until = self.capture(task_loop.until, bindings | item | loop)
            task_loop = structs.replace(
                task_loop, until=until, initial=self.capture(task_loop.initial, bindings | item)
            )
        return structs.replace(converted, for_each=for_each, loop=task_loop)

    def capture(self, value: Any, shadowed: Collection[_Variable] = ()) -> Any:
        """Return `value` with each reference to a variable of the caller, except `shadowed`, replaced by an input."""

        def capture_reference(reference: Reference) -> Reference:
            root, span = reference.root, reference.span
            entry = () if (root,) in _ITEM_VARIABLES else reference.path[:1]
            if (root, *entry) not in self._variables or (root, *entry) in shadowed:
                return reference
            source = Reference(root, entry, span)
            name = str(entry[0]) if root == "inputs" else f"{CAPTURED_PREFIX}{source}"
            self.args.setdefault(name, Template((source,), span, (source,)))
            return Reference("inputs", (name, *reference.path[len(entry) :]), span)

        return _map_model_templates(value, lambda template: rewrite_references(template, capture_reference))


def _map_model_templates(value: Any, transform: Callable[[Template], Any]) -> Any:
    """Return `value`, any part of the model, with its templates transformed. A part without any is not copied."""
    if isinstance(value, Template):
        return transform(value)
    if isinstance(value, list | tuple):
        items = [_map_model_templates(item, transform) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
    if isinstance(value, Struct) and not isinstance(value, Node | Workflow):
        fields = structs.asdict(value)
        new_fields = _map_model_templates(fields, transform)
        return value if new_fields is fields else structs.replace(value, **new_fields)
    if isinstance(value, dict):
        entries = {key: _map_model_templates(item, transform) for key, item in value.items()}
        return value if all(entries[key] is item for key, item in value.items()) else entries
    return value
