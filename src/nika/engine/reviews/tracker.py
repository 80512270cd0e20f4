"""Connects questions to the tasks upstream of them, and withholds the answers and effects that have become stale."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from nika.engine.context import RunContext, UnitContext
from nika.engine.control import TaskSuspended
from nika.engine.effects import Effect
from nika.engine.reviews.file_access import get_read_patterns, get_write_scope
from nika.engine.reviews.questions import can_ask_question, find_reviewed_tasks
from nika.engine.reviews.scanner import Scanner, ScanRequest
from nika.engine.workflow_tree import WorkflowId, find_upstream_tasks, get_workflow_id, is_mandatory, is_upstream
from nika.language.model import Workflow
from nika.trace.checkpoint import Wait
from nika.trace.events import QuestionOpened
from nika.trace.reviews import ReviewState, Source
from nika.trace.status import WaitReason
from nika.trace.unit_key import TaskName, Unit, UnitKey

_MAX_FILES_IN_MESSAGE = 20
_MAX_FILES_IN_WAIT = 100


class _Reads(Struct):
    """What the units of one task have read in this attempt, whether live or replayed."""

    patterns: dict[str, None] = {}  # an ordered set: all that its processes could read
    fingerprints: dict[str, str] = {}  # of each file that a tool read, at that time


class ReviewTracker:
    """Implements `ReviewHooks` for one attempt at a run of the root `workflow`."""

    def __init__(self, run: RunContext, workflow: Workflow) -> None:
        self._run = run
        self._workflow = workflow
        self._scanner = Scanner(run)
        # Both of these are indexed by every key through which another task can depend on the unit.
        self._reads: dict[UnitKey, dict[UnitKey, _Reads]] = {}  # then by the reading task, at or below that key
        self._applied_answers: dict[UnitKey, list[QuestionOpened]] = {}
        self._failed_keys = {
            key for key, records in run.spec.checkpoint.call_records.items() if records and records[-1].error
        }
        self._reviewed_tasks: dict[WorkflowId, set[str]] = {}  # a cache
        self._withheld_keys: set[UnitKey] = set()
        self._verified_task_keys: set[UnitKey] = set()

    # What tasks read and write

    def note_reads(self, context: UnitContext, effect: Effect, fingerprints: dict[str, str] | None) -> None:
        """Note what `effect` could read. `fingerprints` holds the files that a tool did read."""
        patterns = get_read_patterns(effect, context.task.policy.permits, self._run.project)
        for key in self._list_reviewed_keys(context):
            reads = self._reads.setdefault(key, {}).setdefault(_get_source_key(context, key), _Reads())
            reads.patterns |= dict.fromkeys(patterns)
            reads.fingerprints |= fingerprints or {}

    async def prepare_effect(self, context: UnitContext, effect: Effect) -> None:
        """Do what must precede a new external effect of the unit.

        Raises:
            TaskSuspended: The effect is downstream of a stale answer.
        """
        await self._require_current_answers(context)
        permits, project = context.task.policy.permits, self._run.project
        if context.calls.last_call_non_idempotent or get_write_scope(effect, permits, project).paths:
            self._supersede_questions(context)
        if patterns := get_read_patterns(effect, permits, project):
            for key in self._list_reviewed_keys(context):
                await self._watch_process(context, _get_source_key(context, key), patterns)

    @contextmanager
    def record_writes(self, context: UnitContext, effect: Effect) -> Iterator[None]:
        """Attribute to the run whatever `effect` may write while the block lasts."""
        scope = get_write_scope(effect, context.task.policy.permits, self._run.project)
        if not (scope.patterns or scope.paths):
            yield
            return
        writes, get_time_ns = self._scanner.writes, self._run.executor.get_time_ns
        writes.open_window(scope, get_time_ns())
        try:
            yield
        finally:
            writes.close_window(scope, get_time_ns())

    async def record_final_writes(self) -> None:
        """Scan once more before the run ends, so that a resume can take every later change as external."""
        if self._scanner.state.sources and self._scanner.writes.has_unscanned_writes:
            await self._scanner.scan_files(ScanRequest())

    def _list_reviewed_keys(self, context: UnitContext) -> list[UnitKey]:
        """Return those of the unit's dependency keys through which a question can depend on it."""
        keys = [context.unit.key] if can_ask_question(context.task.definition) else []
        for ancestor in context.iter_ancestors():
            workflow = ancestor.task.workflow.definition
            if (workflow_id := get_workflow_id(workflow)) not in self._reviewed_tasks:
                self._reviewed_tasks[workflow_id] = find_reviewed_tasks(workflow)
            if ancestor.task.definition.name in self._reviewed_tasks[workflow_id]:
                keys.append(ancestor.task.unit.key)
        return keys

    async def _watch_process(self, context: UnitContext, source_key: UnitKey, patterns: tuple[str, ...]) -> None:
        source = Source(task=str(source_key), patterns=patterns)
        is_restarted = source_key == context.unit.key and context.calls.step == 0  # none of its old results remains
        if is_restarted or source.id not in self._scanner.state.sources:
            with context.suspend_timeout():
                await self._scanner.watch_source(source)

    def _supersede_questions(self, context: UnitContext) -> None:
        """If the unit or a caller failed in the previous attempt, mark the questions that were asked about that."""
        failed_keys = self._failed_keys.intersection(ancestor.unit.key for ancestor in context.iter_ancestors())
        if not failed_keys:
            return
        self._failed_keys -= failed_keys
        reviews = {
            question_key: replace(review, is_superseded=True)
            for question_key, review in self._scanner.state.reviews.items()
            if any(is_upstream(self._workflow, key, UnitKey.parse(question_key)) for key in failed_keys)
        }
        self._scanner.apply_update(ReviewState(reviews=reviews))

    # Questions

    def is_answer_superseded(self, context: UnitContext) -> bool:
        """Return whether a failure upstream has run again since the unit's question was asked."""
        review = self._scanner.state.reviews.get(context.unit.key_text)
        return review is not None and review.is_superseded

    def has_review(self, context: UnitContext) -> bool:
        """Return whether files are being watched for the unit's question."""
        return context.unit.key_text in self._scanner.state.reviews

    async def watch_question(self, context: UnitContext, call_hash: str) -> list[str]:
        """Start watching the sources of the question that the unit is about to ask.

        Returns:
            The files that had changed, if the question replaces an earlier one with other content.
        """
        previous = self._scanner.state.reviews.get(context.unit.key_text)
        upstream_keys = [key for key in _iter_upstream_keys(context) if key in self._reads]
        if upstream_keys or previous:
            await self._scan_files(context, self._build_watch_request(context, call_hash, upstream_keys))
        return sorted(previous.changed) if previous and previous.call_hash != call_hash else []

    async def rescan_question(self, context: UnitContext) -> None:
        """Look for changes that were made while the unit's question waited for a live answer."""
        if self.has_review(context):
            await self._scan_files(context, ScanRequest())

    def require_current_review(self, context: UnitContext, opened: QuestionOpened) -> None:
        """Leave the unit's question open, and raise TaskSuspended, if its files have changed."""
        if context.unit.key_text in self._scanner.stale_keys:
            self._withhold_answer(opened)
            raise TaskSuspended(WaitReason.STALE_APPROVAL)

    def note_answer(self, context: UnitContext, opened: QuestionOpened) -> None:
        """Note an applied answer other than "no", so that the effects downstream of it can be withheld."""
        if self.has_review(context):
            for key in _list_dependency_keys(context):
                self._applied_answers.setdefault(key, []).append(opened)

    def report_replaced_question(self, context: UnitContext, files: list[str]) -> None:
        """Add a wait which says that the unit's question is asked again because `files` changed."""
        consequence = "The question is asked again, with the new content."
        self._add_wait(context.unit, files, None, consequence)

    async def _require_current_answers(self, context: UnitContext) -> None:
        """Raise TaskSuspended if the unit's next effect is downstream of a stale answer."""
        if not self._applied_answers or context.task.is_unwinding:
            return
        for ancestor in context.iter_ancestors():
            task_key = ancestor.task.unit.key
            if task_key not in self._verified_task_keys and self._is_approved_task(ancestor):
                await self._scan_files(context, ScanRequest())
                self._verified_task_keys.add(task_key)
        if not self._scanner.stale_keys:
            return
        answers = [opened for key in _iter_upstream_keys(context) for opened in self._applied_answers.get(key, ())]
        stale_answers = [opened for opened in answers if opened.unit.key_text in self._scanner.stale_keys]
        for opened in stale_answers:
            self._withhold_answer(opened)
        if stale_answers:
            raise TaskSuspended(WaitReason.STALE_APPROVAL)

    def _is_approved_task(self, context: UnitContext) -> bool:
        caller_key, edges = context.unit.key.caller, context.task.definition.edges
        return any(caller_key.join(TaskName(edge.producer)) in self._applied_answers for edge in edges)

    def _build_watch_request(self, context: UnitContext, call_hash: str, upstream_keys: list[UnitKey]) -> ScanRequest:
        sources, read_fingerprints = [], {}
        for key in upstream_keys:
            for task_key, reads in self._reads[key].items():
                if reads.patterns:
                    sources.append(Source(task=str(task_key), patterns=tuple(reads.patterns)))
                if reads.fingerprints:
                    sources.append(source := Source(task=str(task_key), files=tuple(reads.fingerprints)))
                    read_fingerprints[source.id] = reads.fingerprints
        return ScanRequest(context.unit.key_text, call_hash, sources, read_fingerprints)

    async def _scan_files(self, context: UnitContext, request: ScanRequest) -> None:
        with context.suspend_timeout():
            await self._scanner.scan_files(request)

    # Reporting

    def _withhold_answer(self, opened: QuestionOpened) -> None:
        """Reopen the question if it was answered, and report it once."""
        unit, journal = opened.unit, self._run.journal
        if unit.key in self._withheld_keys:
            return
        self._withheld_keys.add(unit.key)
        if str(unit) not in journal.state.questions:
            journal.append(opened)
        from_task = str(self._choose_restart_task(unit))
        consequence = (
            f"The answer is not applied. Resume with `--from {from_task}` to review the current files, "
            "or with `--accept-changes`."
        )
        self._add_wait(unit, self._scanner.state.get_changed_files(unit.key_text), from_task, consequence)

    def _choose_restart_task(self, question: Unit) -> UnitKey:
        """Return the first stale source that a resume does not run again by itself; failing that, the question."""
        state = self._scanner.state
        for source_id in state.reviews[question.key_text].sources:
            source = state.sources[source_id]
            if source.changed and source.is_process and not is_mandatory(self._workflow, source.task_path):
                return UnitKey.parse(source.task).strip_items_only()
        return question.key.strip_items_only()

    def _add_wait(self, question: Unit, files: list[str], from_task: str | None, consequence: str) -> None:
        tokenize = self._run.secrets.tokenize_secrets
        names = ", ".join(files[:_MAX_FILES_IN_MESSAGE])
        if len(files) > _MAX_FILES_IN_MESSAGE:
            names += f" and {len(files) - _MAX_FILES_IN_MESSAGE:,} more"
        message = f"NIKA-FENCE-009: files that `{question}` depends on have changed: {tokenize(names)}. {consequence}"
        listed_files = tokenize(files[:_MAX_FILES_IN_WAIT])
        self._run.waits.append(Wait(str(question), WaitReason.STALE_APPROVAL, message, listed_files, from_task))


def _list_dependency_keys(context: UnitContext) -> list[UnitKey]:
    """Return the key of the unit, of its task, and of each task that calls its workflow."""
    task_keys = (ancestor.task.unit.key for ancestor in context.iter_ancestors())
    return list(dict.fromkeys((context.unit.key, *task_keys)))


def _get_source_key(context: UnitContext, dependency_key: UnitKey) -> UnitKey:
    """Return the unit's key without the items below `dependency_key`, which all share one source."""
    return UnitKey((*dependency_key, *UnitKey(context.unit.key[len(dependency_key) :]).strip_items()))


def _iter_upstream_keys(context: UnitContext) -> Iterator[UnitKey]:
    """Yield the key of each task upstream of the unit or of a caller, earliest first, and then the unit's own."""
    for ancestor in reversed(list(context.iter_ancestors())):
        task = ancestor.task
        for name in find_upstream_tasks(task.workflow.definition, task.definition.name):
            yield task.unit.key.caller.join(TaskName(name))
    yield context.unit.key  # an agent's earlier calls precede its question
