"""Evaluates values on the assumption that one question got a certain answer.

The answer is followed through bindings, into and out of child workflows, and into the next iteration of a loop.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from msgspec import structs

from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.effects import get_effects
from nika.audit.gates import Gate, get_gates
from nika.audit.inline_scopes import get_captured_value
from nika.audit.template_fields import KeyPath, get_bare_reference
from nika.catalog.tools.declaration import UNKNOWN_VALUE
from nika.language.expressions.syntax_tree import Constant, Expression, Reference
from nika.language.model import Status, Task
from nika.language.templates import Template, TemplatedValue, map_templates, rewrite_references

_MAX_QUESTIONS_PER_VALUE = 32  # each costs an evaluation


class TaskAddress(NamedTuple):
    """The name of a task, with the workflow that holds it."""

    context: AnalysisContext
    name: str

    @property
    def task(self) -> Task:
        return self.context.workflow.tasks[self.name]


type Question = tuple[TaskAddress, ...]  # the calls that lead from the file's workflow to a gate, and then the gate


def get_question_gate(question: Question) -> Gate:
    """Return the gate at the end of `question`."""
    context, name = question[-1]
    return get_gates(context)[name]


@cached_analysis
def get_questions(context: AnalysisContext) -> dict[str, list[Question]]:
    """Return, by task name, the questions that the task is or contains. A child file counts only if it just asks."""
    route: Question = ()
    ancestor = context
    while ancestor.caller:
        ancestor, call = ancestor.caller
        route = (TaskAddress(ancestor, call.name), *route)
    questions: dict[str, list[Question]] = {name: [(*route, TaskAddress(context, name))] for name in get_gates(context)}
    for name, child in context.children.items():
        if child.workflow.is_inline:
            questions[name] = [question for inner in get_questions(child).values() for question in inner]
        elif not get_effects(context)[name].is_external:
            questions[name] = [
                (*route, TaskAddress(context, name), TaskAddress(child, gate)) for gate in get_gates(child)
            ]
    return {name: task_questions for name, task_questions in questions.items() if task_questions}


def find_read_questions(context: AnalysisContext, task: Task, value: TemplatedValue) -> list[Question]:
    """Return the questions of the tasks whose records `value` reads, in any enclosing workflow, up to a limit."""
    return list(islice(dict.fromkeys(_iter_read_questions(context, task, value)), _MAX_QUESTIONS_PER_VALUE))


def _iter_read_questions(context: AnalysisContext, task: Task, value: TemplatedValue) -> Iterator[Question]:
    for source in context.data_flow.find_sources(task, value):
        if source.root == "tasks":
            yield from get_questions(context).get(source.name, ())
        elif source.root == "inputs" and context.caller:
            parent, call = context.caller
            yield from find_read_questions(parent, call, get_captured_value(call, source.name))


class Assumption(NamedTuple):
    """That the task at the end of `route` ended with `status` and `output`.

    Attributes:
        loop: If set, that happened in the previous iteration of this loop, and only `loop.previous` shows it.
        unrun_statuses: The statuses of other tasks that are known not to have run.
    """

    route: Question
    output: Any
    status: Status = "success"
    loop: TaskAddress | None = None
    unrun_statuses: Mapping[TaskAddress, Status] = {}

    def evaluate_value(self, context: AnalysisContext, task: Task | None, value: TemplatedValue) -> Any:
        """Return `value`, which is in `task`, as `ConstantEvaluator.evaluate_value` does."""

        def substitute_reference(reference: Reference) -> Expression:
            data = self._read_reference(context, task, reference)
            return Constant(data) if isinstance(data, str | bool | None) else reference

        def evaluate_template(template: Template) -> Any:
            if reference := get_bare_reference(template):
                if (data := self._read_reference(context, task, reference)) is not UNKNOWN_VALUE:
                    return data
            else:
                template = rewrite_references(template, substitute_reference)
            return context.constant_evaluator.evaluate_value(task, template)

        return map_templates(value, evaluate_template)

    def evaluate_condition(self, context: AnalysisContext, task: Task, condition: TemplatedValue) -> bool | None:
        """Return whether `condition` holds, or None if the assumption does not decide it."""
        result = self.evaluate_value(context, task, condition)
        return result is True if isinstance(result, bool | None) else None

    def read_output(self, address: TaskAddress, path: KeyPath = ()) -> Any:
        """Return the entry at `path` of the output of one execution of the verb at `address`."""
        if address == self.route[-1]:
            return _get_entry(self.output, path)
        if address not in self.route:
            return UNKNOWN_VALUE
        child = address.context.children[address.name]
        outputs = {name: output.value for name, output in child.workflow.outputs.items() if path[:1] in ((), (name,))}
        return _get_entry(self.evaluate_value(child, None, outputs), path)

    def _read_reference(self, context: AnalysisContext, task: Task | None, reference: Reference) -> Any:
        if not reference.path:
            return UNKNOWN_VALUE
        name, path = str(reference.path[0]), reference.path[1:]
        if reference.root == "tasks":
            return self._read_record(TaskAddress(context, name), path)
        if reference.root == "inputs" and context.caller:
            parent, call = context.caller
            captured_value = get_captured_value(call, name)
            return (
                _get_entry(self.evaluate_value(parent, call, captured_value), path) if captured_value else UNKNOWN_VALUE
            )
        if reference.root == "with" and task and name in task.bindings:
            return _get_entry(
                self.evaluate_value(context, structs.replace(task, bindings={}), task.bindings[name]), path
            )
        if reference.root == "loop" and task and task.loop:
            address = TaskAddress(context, task.name)
            if name == ("previous" if address == self.loop else "output"):
                return self._replace(loop=None).read_output(address, path)
        return UNKNOWN_VALUE

    def _read_record(self, address: TaskAddress, path: KeyPath) -> Any:
        if address in self.unrun_statuses:
            return _get_entry({"status": self.unrun_statuses[address], "output": None}, path)
        if address not in self.route or (self.loop and self.route.index(address) >= self.route.index(self.loop)):
            return UNKNOWN_VALUE
        task, is_last = address.task, address == self.route[-1]
        if path == ("status",):
            return self.status if is_last else "success"
        has_list_output = (task.loop and task.loop.collect) or (task.for_each and not is_last)
        if path[:1] != ("output",) or (has_list_output and self.status == "success"):
            return UNKNOWN_VALUE
        return self.read_output(address, path[1:])


def _get_entry(data: Any, path: KeyPath) -> Any:
    """Return the entry of partly known `data` at `path`. An entry of null is null: no condition on it can hold."""
    for key in path:
        if data is not None:
            data = data.get(key, UNKNOWN_VALUE) if isinstance(data, dict) else UNKNOWN_VALUE
    return data
