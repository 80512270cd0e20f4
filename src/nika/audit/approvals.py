"""Finds the tasks that a person controls.

The specification credits a gate that every path to the task passes. Without `--portable`, it is also enough that the
task cannot start without the person's "yes". A gate that answers with text counts only for a task that tests the text.

Invariant: a task that runs only after a "no" gets no credit from its position behind a gate.
"""

from collections.abc import Collection, Iterator

from nika.audit.answers import Assumption, Question, TaskAddress, find_read_questions, get_question_gate, get_questions
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.data_flow import RecordPart
from nika.audit.denials import get_denial_analysis
from nika.audit.gates import Gate, get_gates
from nika.audit.template_fields import resolve_binding
from nika.catalog.tools.declaration import UNKNOWN_VALUE
from nika.language.expressions.syntax_tree import Comparison, Constant, Reference, iter_nodes
from nika.language.model import Edge, InvokeTool, Task
from nika.language.templates import TemplatedValue, find_templates

_RELAY_TOOLS = ("nika:jq", "nika:value")  # a test of their output counts as a test of the answer that they read


@cached_analysis
def get_approvals(context: AnalysisContext) -> Approvals:
    """Return the approvals of the tasks of one workflow."""
    return Approvals(context)


@cached_analysis
def _find_no_branches(file_context: AnalysisContext) -> set[TaskAddress]:
    denied_tasks = get_denial_analysis(file_context).denied_tasks
    return {address for address, denials, loop in denied_tasks if denials.required and not loop}


class Approvals:
    """Which tasks of one workflow a person controls. The gates of the callers of an inline workflow count too."""

    def __init__(self, context: AnalysisContext) -> None:
        self._context = context
        self._gates = {name: gate for name, gate in get_gates(context).items() if self._is_credited(name, gate)}
        self._confirmations = {name for name, gate in self._gates.items() if gate.is_confirmation}
        self._text_gates = self._gates.keys() - self._confirmations
        self._dominated: set[str] = set()  # every path to them passes a gate
        self._approved: set[str] = set()  # they cannot start without a "yes"
        self._testers: set[str] = set()  # every path to them passes a text gate that they test
        self._relayed_gates: dict[str, set[str]] = {}  # the text gates whose answers each relay tool reads
        self._is_caller_gated = self._is_caller_approved = False
        file_context = context.file_context
        if not get_questions(file_context):
            return
        if context.caller:
            parent, call = context.caller
            self._is_caller_gated = get_approvals(parent).is_gated(call.name)
            self._is_caller_approved = call.name in get_approvals(parent)._approved
        for task in context.sorted_tasks:
            self._add_task(task, is_no_branch=TaskAddress(context, task.name) in _find_no_branches(file_context))

    def is_gated(self, name: str) -> bool:
        """Return whether a person controls the task `name`."""
        return name in self._dominated or name in self._approved or name in self._testers

    def find_untested_gate(self, task: Task) -> str | None:
        """Return a text gate that would control `task`, if `task` tested its answer."""
        reached_gates = self._find_cut(task, self._text_gates) if self._text_gates else None
        return min(reached_gates) if reached_gates else None

    def _is_credited(self, name: str, gate: Gate) -> bool:
        task = self._context.workflow.tasks[name]
        return gate.requires_person and not (self._context.portable and (task.on_error or task.for_each))

    def _add_task(self, task: Task, *, is_no_branch: bool) -> None:
        context, name = self._context, task.name
        questions = find_read_questions(context, task, task.when)
        required = [question for question in questions if _requires_yes(context, task, task.when, question)]
        if not context.portable and (required or self._is_caller_approved or self._follows_approval(task)):
            self._approved.add(name)
        if is_no_branch:
            return
        required_gates = {question[-1].name for question in required if question[-1].context is context}
        if self._is_dominated(task, required_gates & self._confirmations):
            self._dominated.add(name)
        elif (
            self._text_gates and (tested_gates := self._find_tested_gates(task)) and self._find_cut(task, tested_gates)
        ):
            (self._testers if context.portable else self._dominated).add(name)
        if self._text_gates and isinstance(task.verb, InvokeTool) and task.verb.tool in _RELAY_TOOLS:
            producers = {edge.producer for edge in task.edges if edge.kind == "value"}
            relayed = (self._relayed_gates.get(producer, ()) for producer in producers)
            self._relayed_gates[name] = (producers & self._text_gates).union(*relayed)

    def _is_dominated(self, task: Task, required_gates: set[str]) -> bool:
        """Return whether every incoming path of `task` passes a confirmation, or a task that a gate dominates."""
        if task.unwind_targets:
            credited_gates = self._confirmations if self._context.portable else ()
            return all(name in self._dominated or name in credited_gates for name in task.unwind_targets)
        if not task.edges:
            return self._is_caller_gated
        return all(
            edge.producer in self._dominated
            or edge.producer in required_gates
            or self._passes_gate(edge, self._confirmations)
            for edge in task.edges
        )

    def _passes_gate(self, edge: Edge, gate_names: Collection[str]) -> bool:
        """Return whether `edge` is from one of `gate_names`, and blocks when that question is skipped or times out."""
        return edge.producer in gate_names and (self._context.portable or self._requires_success(edge))

    def _requires_success(self, edge: Edge) -> bool:
        can_be_skipped = _can_be_skipped(self._context.workflow.tasks[edge.producer])
        return edge.accepted_statuses <= ({"success"} if can_be_skipped else {"success", "skipped"})

    def _find_cut(self, task: Task, text_gates: Collection[str]) -> set[str] | None:
        """Return those of `text_gates` that the paths to `task` pass, or None if some path passes no gate at all."""
        tasks, reached_gates = self._context.workflow.tasks, set()
        pending, visited = [task], {task.name}
        while pending:
            if not (edges := pending.pop().edges):
                return None
            for edge in edges:
                if self._passes_gate(edge, text_gates):
                    reached_gates.add(edge.producer)
                elif not (edge.producer in self._dominated or self._passes_gate(edge, self._confirmations)):
                    pending += [] if edge.producer in visited else [tasks[edge.producer]]
                    visited.add(edge.producer)
        return reached_gates

    def _follows_approval(self, task: Task) -> bool:
        if task.unwind_targets and self._approved.issuperset(task.unwind_targets):
            return True
        return any(
            (edge.producer in self._approved and edge.accepted_statuses <= {"success", "failure"})
            or (self._repeats_until_yes(edge.producer) and self._requires_success(edge))
            for edge in task.edges
        )

    def _repeats_until_yes(self, name: str) -> bool:
        """Return whether the task `name` is a loop that only a person's "yes" lets succeed."""
        task = self._context.workflow.tasks[name]
        if not task.loop or task.loop.until is None or task.on_error or task.for_each:
            return False
        questions = get_questions(self._context).get(name, ())
        return any(_requires_yes(self._context, task, task.loop.until, question) for question in questions)

    def _find_tested_gates(self, task: Task) -> set[str]:
        """Return the text gates whose answer can stop `task`, or is all that `task` sends."""
        tested_gates: set[str] = set()
        for producer in _find_tested_producers(task):
            if producer in self._text_gates:
                answers = self._gates[producer].choices or (UNKNOWN_VALUE,)
                question = get_questions(self._context)[producer][0]
                results = (
                    Assumption(question, answer).evaluate_condition(self._context, task, task.when)
                    for answer in answers
                )
                tested_gates |= set() if all(results) else {producer}
            elif self._context.constant_evaluator.evaluate_value(task, task.when) is not True:
                tested_gates |= self._relayed_gates.get(producer, set())
        if isinstance(task.verb, InvokeTool) and task.verb.tool.startswith("nika:"):
            sources = self._context.data_flow.find_verb_sources(task)
            sent = {(source.name, source.part) for source in sources if source.root not in ("const", "secrets")}
            input_gates = (name for name, _ in sent if name in self._text_gates and self._gates[name].is_input)
            tested_gates.update(name for name in input_gates if sent == {(name, RecordPart.OUTPUT)})
        return tested_gates


def _find_tested_producers(task: Task) -> set[str]:
    """Return the tasks whose output the `when:` of `task` reads through an exact binding, except in a null test."""
    nodes = [
        node
        for template in find_templates(task.when)
        for part in template.parts
        if not isinstance(part, str)
        for node in iter_nodes(part)
    ]
    null_tests = (node for node in nodes if isinstance(node, Comparison) and Constant(None) in (node.left, node.right))
    ignored = {id(operand) for test in null_tests for operand in (test.left, test.right)}
    targets = (resolve_binding(node, task) for node in nodes if isinstance(node, Reference) and id(node) not in ignored)
    return {
        str(target.path[0])
        for target in targets
        if target and target.root == "tasks" and target.path[1:2] == ("output",)
    }


def _can_be_skipped(task: Task) -> bool:
    skips_on_error = task.on_error is not None and task.on_error.action == "skip"
    return task.when is not True or task.for_each is not None or skips_on_error


def _requires_yes(context: AnalysisContext, task: Task, condition: TemplatedValue, question: Question) -> bool:
    """Return whether a person can make `condition` false with an answer, and it is false if there is no answer."""
    gate = get_question_gate(question)
    if not gate.requires_person:
        return False

    def is_false(assumption: Assumption) -> bool:
        return assumption.evaluate_condition(context, task, condition) is False

    answers = (False,) if gate.is_confirmation else gate.choices
    can_decline = any(is_false(Assumption(question, answer)) for answer in answers)
    return can_decline and all(map(is_false, _iter_unanswered_cases(context, task, question)))


def _iter_unanswered_cases(context: AnalysisContext, task: Task, question: Question) -> Iterator[Assumption]:
    """Yield each way in which `task` can be reached although nobody has answered `question`."""
    readers = {context: task}  # in each enclosing workflow, `task` or the call that leads to it
    while context.caller:
        context, call = context.caller
        readers[context] = call
    for depth, address in enumerate(question, 1):
        route, holder, reader = question[:depth], address.task, readers.get(address.context)
        if reader is holder:
            continue
        if reader is None or _can_be_skipped(holder):  # a call also succeeds if a task inside it is cancelled
            yield Assumption(route, None, "skipped")
        if reader and all(
            edge.accepted_statuses & {"failure", "cancelled"} for edge in reader.edges if edge.producer == holder.name
        ):
            yield Assumption(route, None, "failure")
        if route != question and holder.on_error and holder.on_error.action == "recover":
            yield Assumption(route, address.context.constant_evaluator.evaluate_value(holder, holder.on_error.recover))
