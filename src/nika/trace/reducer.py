"""The one reducer from events to run state. The engine, resume, `trace show` and the web page all read its result."""

from typing import Any, assert_never

import msgspec
from msgspec import Struct

from nika.trace import events
from nika.trace.checkpoint import CallRecord, Checkpoint, ErrorRecord, Question
from nika.trace.reviews import ReviewState
from nika.trace.spend import ZERO_SPEND, Spend
from nika.trace.status import Cause, Decision, RunStatus, TaskStatus
from nika.trace.unit_key import RUN_ACCOUNT, AccountScope, Unit, UnitKey

MAX_LISTED_FAILURES = 5  # the number of failed items that a task's error message lists


class TaskState(Struct):
    """The state of one task. The public API and `--json` output show these field names."""

    name: str  # the address
    note: str = ""  # the verb and what it calls, for display only
    status: TaskStatus = TaskStatus.PENDING
    cause: Cause | None = None
    cached: bool = False
    output: Any = None
    error: ErrorRecord | None = None
    attempts: int = 0
    started_ns: int | None = None
    ended_ns: int | None = None
    duration_ms: int | None = None  # for a cached task, the duration in the trace that executed it
    blocked_by: str | None = None
    blocked_as: TaskStatus | None = None
    items: int | None = None
    items_done: int = 0
    failures: list[dict[str, Any]] = []  # `index`, `code` and `message` of each failed item
    max_iterations: int | None = None  # of each item, under `for_each`
    iterations_done: int = 0  # over all items
    turns: int = 0
    spend: Spend = ZERO_SPEND  # in this trace


class RunState:
    """The state of a run after the events that were applied so far. Secrets in it are redacted.

    Args:
        keep_call_records: Whether `checkpoint` keeps each call's result and the reviews, and `failed_items` is filled.
            Only a resume needs those.
    """

    def __init__(self, *, keep_call_records: bool = False) -> None:
        self.manifest = events.RunStarted()
        self.ending: events.RunEnded | None = None
        self.status = RunStatus.RUNNING
        self.tasks: dict[str, TaskState] = {}  # by printed address
        self.questions: dict[str, Question] = {}  # the open ones, by printed address
        self.spend = ZERO_SPEND  # in this trace
        self.spend_by_provider: dict[str, Spend] = {}  # in this trace
        self.checkpoint = Checkpoint()
        self.effects_in_flight: dict[UnitKey, events.EffectStarted] = {}
        self.interrupted_effects: list[events.EffectStarted] = []  # those that will never get a result
        self.retained_failures: dict[UnitKey, int] = {}  # the deferred `committed_count` of each
        self.failed_items: list[events.ItemEnded] = []  # also those that `on_error` handled
        self.reached_breakpoints: set[UnitKey] = set()
        self.is_paused_by_supervisor = False
        self.started_ns = self.latest_ns = 0
        self._child_addresses: dict[str, UnitKey] = {}  # of each task of a child workflow, by its name in `tasks`
        self._keep_call_records = keep_call_records

    @property
    def total_spend(self) -> Spend:
        """The spend of the whole run, including the traces that this one resumes."""
        return self.checkpoint.spend.get(RUN_ACCOUNT, ZERO_SPEND)

    def find_indeterminate_effect(self, key: UnitKey) -> str | None:
        """Return the description of the non-idempotent effect that the unit at `key` began and has no result for."""
        effect = self.effects_in_flight.get(key)
        return effect.description if effect and effect.is_unsafe else self.checkpoint.indeterminate_effects.get(key)

    def apply(self, event: events.TraceEvent, timestamp_ns: int) -> None:
        """Update the state for `event`. The cases are ordered by frequency."""
        self.latest_ns = timestamp_ns
        match event:
            case events.CallEnded():
                self._end_call(event)
            case events.ItemEnded():
                self._end_item(event)
            case events.IterationEnded():
                self._end_iteration(event)
            case events.EffectStarted():
                self._start_effect(event)
            case events.TaskScheduled():
                self._get_task(event.unit).note = event.label
            case events.TaskStarted():
                self._start_task(event)
            case events.TaskEnded():
                self._end_task(event)
            case events.PermitChecked():
                pass
            case events.AgentTurnStarted():
                self._get_task(event.unit).turns = event.turn
            case events.ItemsReplayed():
                ranges = (*event.succeeded, *event.skipped)
                self._get_task(event.unit).items_done += sum(end - start for start, end in ranges)
            case events.CallsCarried():
                if self._keep_call_records:
                    self.checkpoint.call_records |= {key: list(records) for key, records in event.call_records.items()}
            case events.CallCarried():
                if self._keep_call_records:
                    self._store_record(event.key, event.step, event.record)
            case events.AgentToolsSelected():
                if event.definitions_hash:
                    self.checkpoint.tool_definitions[event.unit.key] = event.definitions_hash
                self._truncate_records(event.unit.key, event.committed_count)
            case events.FilesScanned():
                self._merge_reviews(event.update)
            case events.TaskRetrying():
                self._retry_task(event)
            case events.TaskWaiting():
                self._get_task(event.unit).status = TaskStatus.WAITING
                if event.breakpoint:
                    self.reached_breakpoints.add(event.breakpoint)
            case events.QuestionOpened():
                self._open_question(event)
            case events.RunControlled() | events.SupervisorDirected():
                self._apply_directive(event)
            case events.RunStarted():
                self.manifest, self.started_ns = event, timestamp_ns
            case events.CheckpointCarried():
                self.checkpoint = event.checkpoint.copy_with_records(self.checkpoint.call_records)
            case events.RunEnded():
                self.status, self.ending = event.status, event
                self.mark_writer_gone()
            case (
                events.TaskRecovered()
                | events.QuestionOffered()
                | events.AgentReprompted()
                | events.AgentCompacted()
                | events.TaskLogged()
                | events.CustomEventEmitted()
                | events.UnknownEvent()
            ):
                pass
            case _:
                assert_never(event)

    def interrupt_effects(self) -> None:
        """Count each effect in flight at its reserved spend, and mark the non-idempotent ones as indeterminate."""
        for key in list(self.effects_in_flight):
            self._interrupt_effect(key)

    def mark_writer_gone(self) -> None:
        """Record that no event will follow, so that nothing is still shown as running."""
        self.interrupt_effects()
        is_interrupted = self.status is RunStatus.RUNNING
        for task in self.tasks.values():
            if task.status is TaskStatus.RUNNING:
                task.status = TaskStatus.INTERRUPTED if is_interrupted else TaskStatus.WAITING
        if is_interrupted:
            self.status = RunStatus.INTERRUPTED

    def release_iterations(self, loop: Unit, index: int) -> None:
        """Forget the iterations of `loop` before `index`. Only the writer may, since the trace still has them."""
        self.checkpoint.remove_units(lambda key: key.is_in_iteration_before(loop.key, index))
        address = loop.address
        for name in [
            name for name, task in self._child_addresses.items() if task.is_in_iteration_before(address, index)
        ]:
            del self.tasks[name], self._child_addresses[name]

    # Tasks and items

    def _get_task(self, unit: Unit) -> TaskState:
        task = self.tasks.get(unit.task_text)
        if task is None:
            task = self.tasks[unit.task_text] = TaskState(unit.task_text)
            if unit.is_in_child_workflow:
                self._child_addresses[unit.task_text] = unit.task_address
        return task

    def _start_task(self, event: events.TaskStarted) -> None:
        task = self._get_task(event.unit)
        task.status, task.note, task.attempts, task.error = TaskStatus.RUNNING, event.label, 1, None
        task.started_ns, task.ended_ns = self.latest_ns, None
        task.items, task.items_done, task.failures = event.item_count, 0, []
        task.max_iterations, task.iterations_done = event.max_iterations, 0

    def _retry_task(self, event: events.TaskRetrying) -> None:
        task = self._get_task(event.unit)
        next_attempt = self.checkpoint.attempts[event.unit.key] = event.attempt + 1
        task.attempts = max(task.attempts, next_attempt)
        self._truncate_records(event.unit.key, event.committed_count)

    def _end_task(self, event: events.TaskEnded) -> None:
        task, key = self._get_task(event.unit), event.unit.key
        task.status, task.cause, task.cached = event.status, event.cause, event.is_cached
        task.output = event.output
        task.error = None if event.status is TaskStatus.SUCCESS else event.error
        if event.status in (TaskStatus.SUCCESS, TaskStatus.FAILURE) and event.attempt_count is not None:
            task.attempts = event.attempt_count
        task.ended_ns, task.duration_ms = self.latest_ns, event.duration_ms
        task.blocked_by, task.blocked_as = event.blocked_by, event.blocker_status
        if event.times:
            self.checkpoint.task_times[key] = event.times
        for approval in event.used_approvals:
            self.checkpoint.approval_uses.setdefault(approval, []).append(key)
        self._end_unit(event)

    def _end_item(self, event: events.ItemEnded) -> None:
        unit, skips = event.unit, self.checkpoint.skips
        task = self._get_task(unit)
        task.items_done += 1
        if error := event.error:
            task.failures.append({"index": unit.item_index, "code": error["code"], "message": error["message"]})
            if self._keep_call_records:
                self.failed_items.append(event)
        if event.is_skip_requested and unit.address in skips:  # its index may differ in a later resume
            skips[skips.index(unit.address)] = unit.key
        self._end_unit(event)

    def _end_iteration(self, event: events.IterationEnded) -> None:
        unit, last_iterations = event.unit, self.checkpoint.last_iterations
        if event.status is not TaskStatus.FAILURE and unit.iteration is not None:
            self._get_task(unit).iterations_done += 1
            loop_key = UnitKey(unit.key[:-1])
            if not event.is_cached or unit.iteration > last_iterations.get(loop_key, (-1, 0))[0]:
                last_iterations[loop_key] = (unit.iteration, self.latest_ns)
        self._end_unit(event)

    def _end_unit(self, event: events.TaskEnded | events.ItemEnded | events.IterationEnded) -> None:
        if self.checkpoint.attempts:
            self.checkpoint.attempts.pop(event.unit.key, None)
        if event.committed_count is None:
            return
        if event.is_failure_retained:
            self.retained_failures[event.unit.key] = event.committed_count
        else:
            self._truncate_records(event.unit.key, event.committed_count)

    # Calls

    def _start_effect(self, event: events.EffectStarted) -> None:
        key, checkpoint = event.unit.key, self.checkpoint
        if key in self.effects_in_flight:
            self._interrupt_effect(key)
        if checkpoint.indeterminate_effects:
            self._resolve_indeterminate_effect(event.unit)
        for account in event.unit.accounts:  # the task and its callers are executing again
            if account.scope is AccountScope.TASK:
                checkpoint.task_times.pop(account.owner, None)
        self.effects_in_flight[key] = event

    def _resolve_indeterminate_effect(self, unit: Unit) -> None:
        checkpoint = self.checkpoint
        if checkpoint.indeterminate_effects.pop(unit.key, None):
            paths = (unit.key, unit.address)
            checkpoint.confirmations = [path for path in checkpoint.confirmations if path not in paths]

    def _interrupt_effect(self, key: UnitKey) -> None:
        effect = self.effects_in_flight.pop(key)
        self.interrupted_effects.append(effect)
        self._add_spend(effect.unit, effect.spend)
        if effect.model:
            self._add_model_spend(effect)
        if effect.is_unsafe:
            self.checkpoint.indeterminate_effects[key] = effect.description or "an effect"

    def _end_call(self, event: events.CallResultEvent) -> None:
        key = event.unit.key
        if self.effects_in_flight:
            self.effects_in_flight.pop(key, None)
        self._add_spend(event.unit, event.spend)
        if type(event) is events.ModelReplied:
            self._add_model_spend(event)
        elif type(event) is events.QuestionAnswered:
            self.questions.pop(str(event.unit), None)
            self.checkpoint.approval_uses.pop(key if event.unit.iteration is None else UnitKey(key[:-1]), None)
        elif type(event) is events.EffectConfirmed:
            self._resolve_indeterminate_effect(event.unit)
        if self._keep_call_records and event.call_hash is not None and event.step is not None:
            record = CallRecord(
                event.call_hash,
                event.value,
                event.error,
                event.attempt,
                event.read_fingerprints,
                answered_by=event.answered_by if isinstance(event, events.QuestionAnswered) else None,
                confirmed_by=event.confirmed_by if isinstance(event, events.EffectConfirmed) else None,
            )
            self._store_record(key, event.step, record)

    def _store_record(self, key: UnitKey, step: int, record: CallRecord) -> None:
        self.retained_failures.pop(key, None)
        self.checkpoint.call_records.setdefault(key, [])[step:] = [record]

    def _truncate_records(self, key: UnitKey, committed_count: int | None) -> None:
        if committed_count is not None and (records := self.checkpoint.call_records.get(key)):
            del records[committed_count:]

    def _add_spend(self, unit: Unit, spend: Spend | None) -> None:
        if spend is None:
            return
        self.spend += spend
        self._get_task(unit).spend += spend
        spend_by_account = self.checkpoint.spend
        for account in unit.accounts:
            spend_by_account[account] = spend_by_account.get(account, ZERO_SPEND) + spend

    def _add_model_spend(self, event: events.EffectStarted | events.ModelReplied) -> None:
        if event.spend is None or event.model is None:
            return
        provider = event.model.partition("/")[0]
        self.spend_by_provider[provider] = self.spend_by_provider.get(provider, ZERO_SPEND) + event.spend
        if account := event.agent_account:
            self.checkpoint.spend[account] = self.checkpoint.spend.get(account, ZERO_SPEND) + event.spend

    # Questions and directives

    def _open_question(self, event: events.QuestionOpened) -> None:
        unit = event.unit
        identity = {"task": str(unit), "key": unit.key_text, "step": event.step, "hash": event.call_hash}
        self.questions[str(unit)] = msgspec.convert(event.arguments | identity, Question)
        self._truncate_records(unit.key, event.committed_count)

    def _merge_reviews(self, update: ReviewState) -> None:
        if self._keep_call_records:
            self.checkpoint.reviews = self.checkpoint.reviews or ReviewState()
            self.checkpoint.reviews.merge(msgspec.convert(update, ReviewState))  # redaction turns a struct into a dict

    def _apply_directive(self, event: events.RunControlled | events.SupervisorDirected) -> None:
        if event.decision is Decision.DENY:
            return
        if isinstance(event, events.SupervisorDirected) and event.directive == "pause":
            self.is_paused_by_supervisor = True
        targets = {"skip": self.checkpoint.skips, "pause-before": self.checkpoint.breakpoints}.get(event.directive)
        if targets is not None and event.target and (address := UnitKey.parse(event.target)) not in targets:
            targets.append(address)


def format_item_failures(failures: list[dict[str, Any]], limit: int | None = MAX_LISTED_FAILURES) -> list[str]:
    """Return one line for each of the first `limit` entries of `TaskState.failures`, and a count of the others."""
    lines = [f"item {failure['index']}: {failure['code']}: {failure['message']}" for failure in failures[:limit]]
    if len(lines) < len(failures):
        lines.append(f"and {len(failures) - len(lines):,} more, which `nika trace show` lists")
    return lines
