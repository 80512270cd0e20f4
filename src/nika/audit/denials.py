"""Finds the tasks that still run after a "no".

A declined question succeeds, with `false`, so every path from it needs a condition. The analysis propagates sets of
declined questions through the graph, into and out of inline workflows, and into the next iteration of a loop. A set is
a bit mask, so each edge costs one operation.

Invariants:
- What leaves an inline workflow is what passes its last tasks: an answer that it has tested stays inside.
- A task that cannot run after a "yes" is that question's "no" branch. The denial still passes through it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nika.audit.answers import Assumption, Question, TaskAddress, find_read_questions, get_question_gate, get_questions
from nika.audit.context import AnalysisContext, cached_analysis
from nika.audit.data_flow import Source
from nika.audit.inline_scopes import get_captured_value, get_inline_child
from nika.language.model import Loop, Status, Task
from nika.language.templates import TemplatedValue


class Denials(NamedTuple):
    """The masks of the questions whose "no" does not stop a task."""

    certain: int = 0
    possible: int = 0
    required: int = 0  # those of either mask without whose "no" the task does not run

    @property
    def mask(self) -> int:
        return self.certain | self.possible

    def select(self, mask: int) -> Denials:
        """Return only the denials in `mask`."""
        return Denials(self.certain & mask, self.possible & mask, self.required & mask)

    def weaken(self, mask: int) -> Denials:
        """Return these denials, of which those in `mask` are no longer certain."""
        return Denials(self.certain & ~mask, self.possible | self.certain & mask, self.required)


class DeniedTask(NamedTuple):
    """A task that runs after `denials`. `loop` is set if they are from the previous iteration of that loop."""

    address: TaskAddress
    denials: Denials
    loop: TaskAddress | None


class DenialAnalysis:
    """The denials of one file.

    Attributes:
        questions: The confirmations, in the order of their bits.
        person_mask: Those of this file that a person must answer.
        denied_tasks: Each task that a "no" does not stop, apart from the callers of inline workflows.
        skip_masks: By task, the denials that certainly skip it.
    """

    def __init__(self, context: AnalysisContext) -> None:
        all_questions = (question for questions in get_questions(context).values() for question in questions)
        self.questions = [question for question in all_questions if _is_observable_confirmation(question)]
        self.bits = {question: 1 << index for index, question in enumerate(self.questions)}
        self.person_mask = sum(
            bit
            for question, bit in self.bits.items()
            if _is_in_same_file(question) and get_question_gate(question).risk != "low"
        )
        self.denied_tasks: list[DeniedTask] = []
        self.skip_masks: dict[TaskAddress, int] = {}
        if self.questions:
            _WorkflowPass(self, context, Denials()).propagate()

    def get_own_mask(self, context: AnalysisContext, name: str) -> int:
        """Return the questions that the task `name` is or contains."""
        return sum(self.bits.get(question, 0) for question in get_questions(context).get(name, ()))

    def iter_questions(self, mask: int) -> Iterator[tuple[Question, int]]:
        """Yield each question in `mask` with its bit, the latest first."""
        while mask:
            bit = 1 << (mask.bit_length() - 1)
            yield self.questions[mask.bit_length() - 1], bit
            mask ^= bit


@cached_analysis
def get_denial_analysis(file_context: AnalysisContext) -> DenialAnalysis:
    """Return the analysis of the file whose own workflow is that of `file_context`."""
    return DenialAnalysis(file_context)


def find_answer_output(question: Question, call: TaskAddress) -> str | None:
    """Return the name of an output of `call` that is false after a "no" to `question`, and not after a "yes"."""
    declined, accepted = (Assumption(question, answer).read_output(call) for answer in (False, True))
    return next((name for name, value in declined.items() if value is False and accepted[name] is not False), None)


def _is_in_same_file(question: Question) -> bool:
    return len(question) == 1 or question[-1].context.workflow.is_inline


def _is_observable_confirmation(question: Question) -> bool:
    """Return whether `question` is a confirmation, and is exported if it is in a child file."""
    if not get_question_gate(question).is_confirmation:
        return False
    return _is_in_same_file(question) or find_answer_output(question, question[-2]) is not None


class _WorkflowPass:
    """One pass over a workflow, which starts under the denials `entry`.

    If `loop` is set, the pass is that loop's next iteration, and follows only the denials of the previous one.
    `parent` is the pass over the workflow that holds an inline one.
    """

    def __init__(
        self,
        analysis: DenialAnalysis,
        context: AnalysisContext,
        entry: Denials,
        loop: TaskAddress | None = None,
        parent: _WorkflowPass | None = None,
    ) -> None:
        self._analysis, self._context, self._entry, self._loop, self._parent = analysis, context, entry, loop, parent
        # By task name:
        self._outgoing: dict[str, Denials] = {}  # the denials that pass through it
        self._answer_masks: dict[str, int] = {}  # the questions whose answers its result may depend on
        self._inherited_masks: dict[str, int] = {}  # the required denials for want of which a "yes" cancels it
        self._success_masks: dict[str, int] = {}  # the denials after which it does not succeed

    def propagate(self) -> Denials:
        """Record the denied tasks, and return the denials that pass the last tasks."""
        for task in self._context.sorted_tasks:
            address, denials = TaskAddress(self._context, task.name), self._find_incoming(task)
            self._inherited_masks[task.name] = denials.required
            if denials.mask and task.when is not True:
                incoming_mask, denials = denials.mask, self._apply_condition(task, denials)
                if task.when is not False and not self._loop:
                    self._analysis.skip_masks[address] = incoming_mask & ~denials.mask
            if denials.mask and task.for_each and not self._context.portable:
                denials = self._apply_items(task, task.for_each.items, denials)
            self._outgoing[task.name] = self._visit_verb(task, denials)
            own_mask = self._analysis.get_own_mask(self._context, task.name)
            sources = self._context.data_flow.find_verb_sources(task) if denials.mask else ()
            self._answer_masks[task.name] = own_mask | self._combine_answer_masks(sources)
        producers = {name for names in self._context.dependencies.values() for name in names}
        certain = possible = 0
        for name in self._outgoing.keys() - producers:
            certain |= self._outgoing[name].certain
            possible |= self._outgoing[name].possible
        return Denials(certain, possible, self._entry.required)

    def _find_incoming(self, task: Task) -> Denials:
        producers = (*task.unwind_targets, *(edge.producer for edge in task.edges))
        if not producers:
            return self._entry
        certain = possible = blocked = 0
        required = self._entry.required
        for producer in producers:
            outgoing = self._outgoing.get(producer, Denials())
            certain |= outgoing.certain
            possible |= outgoing.possible
        for edge in task.edges:
            if "success" not in edge.accepted_statuses and edge.producer not in self._context.children:
                blocked |= self._analysis.get_own_mask(self._context, edge.producer)
            if edge.accepted_statuses <= {"success", "skipped"}:
                blocked |= self._success_masks.get(edge.producer, 0)
            if edge.producer in self._outgoing and "cancelled" not in edge.accepted_statuses:
                required |= self._inherited_masks[edge.producer]
                if "skipped" not in edge.accepted_statuses:
                    required |= self._outgoing[edge.producer].required
        return Denials(certain, possible, required).select(~blocked)

    def _apply_condition(self, task: Task, denials: Denials) -> Denials:
        """Return those of `denials` that pass the `when:` of `task`."""
        if task.when is False:
            return Denials()
        blocked = passing = read_mask = 0
        for question in find_read_questions(self._context, task, task.when):
            if bit := self._analysis.bits.get(question, 0) & denials.mask:
                result = self._assume(question, answer=False).evaluate_condition(self._context, task, task.when)
                read_mask |= bit
                blocked |= bit if result is False else 0
                passing |= bit if result else 0
        undecided = self._combine_answer_masks(self._context.data_flow.find_sources(task, task.when))
        required = 0
        for question, bit in self._analysis.iter_questions((read_mask | self._find_branch_mask(task)) & ~blocked):
            if self._assume_yes(task, question, bit).evaluate_condition(self._context, task, task.when) is False:
                required |= bit
        return denials._replace(required=denials.required | required).weaken(undecided & ~passing).select(~blocked)

    def _apply_items(self, task: Task, items: TemplatedValue, denials: Denials) -> Denials:
        """Return `denials` for a fan-out, whose `items` may be empty after a "no", or null after a "yes"."""
        blocked = passing = required = 0
        for question in find_read_questions(self._context, task, items):
            result = self._assume(question, answer=False).evaluate_value(self._context, task, items)
            if isinstance(result, list):
                bit = self._analysis.bits.get(question, 0)
                blocked, passing = (blocked, passing | bit) if result else (blocked | bit, passing)
        for question, bit in self._analysis.iter_questions(self._find_branch_mask(task)):
            if self._assume_yes(task, question, bit).evaluate_value(self._context, task, items) is None:
                required |= bit
        undecided = self._combine_answer_masks(self._context.data_flow.find_sources(task, items))
        return denials._replace(required=denials.required | required).weaken(undecided & ~passing).select(~blocked)

    def _find_branch_mask(self, task: Task) -> int:
        """Return the denials that some producer of `task` requires."""
        mask = 0
        for edge in task.edges:
            mask |= self._outgoing.get(edge.producer, Denials()).required
        return mask

    def _assume(self, question: Question, *, answer: bool) -> Assumption:
        return Assumption(question, answer, loop=self._loop)

    def _assume_yes(self, task: Task, question: Question, bit: int) -> Assumption:
        """Assume a "yes" to `question`, so that the producers of `task` on its "no" branch have not run."""
        unrun_statuses: dict[TaskAddress, Status] = {
            TaskAddress(self._context, name): "cancelled" if self._inherited_masks[name] & bit else "skipped"
            for name in (edge.producer for edge in task.edges)
            if self._outgoing.get(name, Denials()).required & bit & ~self._entry.required
        }
        return self._assume(question, answer=True)._replace(unrun_statuses=unrun_statuses)

    def _combine_answer_masks(self, sources: Iterable[Source]) -> int:
        mask = 0
        for source in sources:
            if source.is_task_data:
                mask |= self._answer_masks.get(source.name, 0)
            elif source.root == "inputs" and self._parent and self._context.caller:
                context, call = self._context.caller
                captured_sources = context.data_flow.find_sources(call, get_captured_value(call, source.name))
                mask |= self._parent._combine_answer_masks(captured_sources)
        return mask

    def _visit_verb(self, task: Task, denials: Denials) -> Denials:
        """Record what the verb of `task` does under `denials`, and return the denials that pass it."""
        address, child = TaskAddress(self._context, task.name), get_inline_child(self._context, task)
        own_mask = self._analysis.get_own_mask(self._context, task.name)
        new_mask = 0 if self._loop else own_mask
        if child and (own_mask or denials.mask):
            outgoing = _WorkflowPass(self._analysis, child, denials, self._loop, self).propagate()
        else:
            if denials.mask:
                self._analysis.denied_tasks.append(DeniedTask(address, denials, self._loop))
            if own_mask & self._analysis.person_mask:  # a later question to a person supersedes the earlier ones
                denials = Denials(required=denials.required)
            outgoing = denials._replace(certain=denials.certain | new_mask)
        if task.loop and new_mask:
            self._visit_next_iteration(address, task.loop, outgoing.select(new_mask))
        return outgoing

    def _visit_next_iteration(self, address: TaskAddress, loop: Loop, denials: Denials) -> None:
        """Follow the loop's own `denials` through its `until`, and then through its body again."""
        context, task = address.context, address.task
        stopping = repeating = required = undecided = 0
        for question, bit in self._analysis.iter_questions(denials.mask if loop.until is not None else 0):
            after_no, after_yes = (
                Assumption(question, answer).evaluate_condition(context, task, loop.until) for answer in (False, True)
            )
            stopping |= bit if after_no else 0
            repeating |= bit if after_no is False else 0
            required |= bit if after_yes else 0
            undecided |= bit if after_no is None and after_yes is not None else 0
        self._success_masks[task.name] = 0 if task.on_error else repeating
        carried = denials._replace(required=required).weaken(undecided).select(~stopping)
        if carried.mask and loop.max_iterations > 1 and (child := get_inline_child(context, task)):
            self._answer_masks[task.name] = denials.mask  # `loop.previous` holds these answers
            _WorkflowPass(self._analysis, child, carried, address, self).propagate()
