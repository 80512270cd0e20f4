"""`for_each`: a fixed number of workers take the items in order, so memory grows with the results alone."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from nika.engine.budget import BUDGET_EXHAUSTED_CODE
from nika.engine.context import DEFAULT_MAX_PARALLEL, Scope, TaskContext, UnitContext
from nika.engine.control import RunAborted, TaskSuspended
from nika.engine.item_pacer import ItemPacer
from nika.engine.outcome import SKIPPED, TIMEOUT_CODE, Outcome, build_error_value, build_failure
from nika.engine.replayed_items import MIN_ITEM_COUNT, ReplayedItems
from nika.engine.retry import run_unit
from nika.engine.verbs.settings import build_type_error, evaluate_condition
from nika.engine.verbs.workflow import ChildWorkflowRunner
from nika.errors import NikaError
from nika.language.expressions.syntax_tree import Reference
from nika.language.model import InvokeWorkflow
from nika.language.templates import TemplatedValue, is_item_dependent, iter_references, render_value
from nika.trace.events import ItemEnded
from nika.trace.reducer import format_item_failures
from nika.trace.status import Cause, TaskStatus, WaitReason
from nika.trace.unit_key import ItemHash, Unit

_ITEMS_BETWEEN_YIELDS = 128  # items that never wait would otherwise starve signal handlers and other tasks

type _Item = tuple[int, Any, Unit]  # its index, its value and its unit


def render_items(task: TaskContext, scope: Scope) -> list[Any]:
    """Return the items of `task`, or raise NikaError if they are not a list or exceed `max_items`."""
    for_each = task.definition.for_each
    assert for_each is not None
    items = render_value(for_each.items, scope)
    if items is None and _reads_skipped_task(task, for_each.items):
        return []
    if not isinstance(items, list):
        raise build_type_error("for_each.items", items, "a list")
    if for_each.max_items is not None and len(items) > for_each.max_items:
        raise NikaError(
            "NIKA-FENCE-008", f"there are {len(items):,} items and `max_items` is {for_each.max_items:,}, so none ran."
        )
    return items


def _reads_skipped_task(task: TaskContext, value: TemplatedValue) -> bool:
    """Return whether `value` reads a skipped task's output, through `with` of `task` or of an inline caller."""
    workflow = task.workflow
    skipped_bindings = {
        edge.label
        for edge in task.definition.edges
        if edge.kind == "value" and workflow.results.get_status(edge.producer) is TaskStatus.SKIPPED
    }

    def is_skipped(reference: Reference) -> bool:
        name = str(reference.path[0]) if reference.path else ""
        if reference.root == "with":
            return name in skipped_bindings or _reads_skipped_task(task, task.definition.bindings.get(name))
        if reference.root == "inputs" and workflow.caller and workflow.definition.is_inline:
            call = workflow.caller.task.definition.verb
            assert isinstance(call, InvokeWorkflow)
            return _reads_skipped_task(workflow.caller.task, call.args.get(name))
        return False

    return any(map(is_skipped, iter_references(value)))


class FanOut:
    """Runs one task once for each of `items`, and combines the outcomes.

    Args:
        context: That of the task's own unit. The task has a `for_each`.
        items: A non-empty list.
        scope: The variables that all items share.
        item_bindings: The `with:` entries that depend on the item, and so are not in `scope` yet.
        run_child_workflow: Runs the child, if the task calls a workflow.
        on_item_ended: Called with the unit and the outcome of each item.
    """

    def __init__(
        self,
        context: UnitContext,
        items: list[Any],
        scope: Scope,
        item_bindings: dict[str, TemplatedValue],
        run_child_workflow: ChildWorkflowRunner,
        on_item_ended: Callable[[Unit, Outcome], None] | None = None,
    ) -> None:
        task = self._task = context.task
        assert task.definition.for_each is not None
        self._calls = context.calls
        self._on_item_ended = on_item_ended
        self._for_each = task.definition.for_each
        self._items = items
        self._scope = scope
        self._item_bindings = item_bindings
        self._run_child_workflow = run_child_workflow
        self._condition = task.definition.when if is_item_dependent(task.definition.when, item_bindings) else True
        self._workers: list[asyncio.Task[None]] = []
        self._values: list[Any] = [None] * len(items)
        self._extracts: dict[str, list[Any]] = {name: [None] * len(items) for name in task.definition.extract}
        self._failures: list[tuple[int, Outcome]] = []
        self._handled_errors: dict[int, NikaError] = {}  # by index: those that `on_error` recovered from or skipped
        self._ended_count = 0
        self._pacer = ItemPacer(task, self._for_each.min_interval) if self._for_each.min_interval else None
        self._virtual_deadline_ns: int | None = None
        self._has_expired = False
        self._max_attempt_count = 1
        self._interruption: TaskSuspended | RunAborted | None = None
        self._task_override: Outcome | None = None
        self._is_aborted = False
        self._replayed_items: ReplayedItems | None = None

    async def run(self) -> Outcome:
        """Return the outcome of the whole task.

        Raises:
            TaskSuspended, RunAborted: An item was interrupted, and no failure decides the outcome.
        """
        if self._for_each.deadline is not None:
            return await self._run_with_deadline(self._for_each.deadline)
        await self._run_workers()
        return self._combine_outcomes()

    async def _run_with_deadline(self, deadline_seconds: float) -> Outcome:
        """The expiry is recorded on the task, so that a resume which retains the failure starts no further item."""
        calls, clock = self._calls, self._task.run.clock
        if (record := calls.find_recorded_result(calls.compute_hash(b"deadline"))) and record.error:
            return build_failure(NikaError.from_record(record.error), 1, calls.rollback_results())
        if clock.virtual_ns is not None:
            self._virtual_deadline_ns = clock.virtual_ns + round(deadline_seconds * 1e9)
        timer = asyncio.get_running_loop().call_later(deadline_seconds, self._expire)
        try:
            await self._run_workers()
        finally:
            timer.cancel()
        if not self._has_expired or isinstance(self._interruption, RunAborted):
            return self._combine_outcomes()
        message = (
            f"only {self._ended_count:,} of {len(self._items):,} items ended within its `for_each.deadline` of "
            f"{deadline_seconds:g}s. Raise that if it needs longer."
        )
        error = NikaError(TIMEOUT_CODE, message)
        calls.override_call_result(error)
        return build_failure(error, 1, calls.rollback_results())

    def _expire(self) -> None:
        if not self._is_aborted and self._ended_count < len(self._items):
            self._has_expired = self._is_aborted = True
            self._cancel_other_workers()

    def _check_virtual_deadline(self) -> None:
        """A virtual clock advances without the event loop's, so no timer sees it pass the deadline."""
        if self._virtual_deadline_ns is not None and self._task.run.clock.get_time_ns() > self._virtual_deadline_ns:
            self._expire()

    async def _run_workers(self) -> None:
        item_hashes: Iterable[ItemHash] = self._iter_item_hashes()
        # The trace is the record of which `once_by` claims have succeeded, so their items keep their own events.
        if self._task.run.spec.manifest.resumed_from and len(self._items) >= MIN_ITEM_COUNT and not self._on_item_ended:
            item_hashes = list(item_hashes)
            self._replayed_items = ReplayedItems(self._task, item_hashes)
        try:
            await self._run_queue(self._iter_items(item_hashes))
        finally:
            if self._replayed_items:
                self._replayed_items.write_event()

    async def _run_queue(self, queue: Iterator[_Item]) -> None:
        queue = await self._replay_retained_failures(queue)
        max_parallel = 1 if self._task.run.seed is not None else self._for_each.max_parallel or DEFAULT_MAX_PARALLEL
        worker_count = min(max_parallel, len(self._items))
        self._workers = [asyncio.ensure_future(self._run_items(queue)) for _ in range(worker_count)]
        await self._join_workers()

    def _combine_outcomes(self) -> Outcome:
        if self._task_override:
            return replace(self._task_override, committed_count=None)
        if self._failures and (self._is_aborted or not isinstance(self._interruption, TaskSuspended)):
            return self._combine_failures()
        if self._interruption:
            raise self._interruption
        first_error = self._handled_errors[min(self._handled_errors)] if self._handled_errors else None
        return Outcome(
            TaskStatus.SUCCESS,
            Cause.RECOVERED if first_error else Cause.NORMAL,
            self._values,
            first_error,
            self._max_attempt_count,
            self._extracts or None,
            item_rows=self._build_rows() if self._for_each.has_row_readers else None,
        )

    def _build_rows(self) -> list[dict[str, Any]]:
        errors = {index: build_error_value(error) for index, error in self._handled_errors.items()}
        return [
            {"item": item, "output": self._values[index], "error": errors.get(index)}
            for index, item in enumerate(self._items)
        ]

    def _iter_items(self, item_hashes: Iterable[ItemHash]) -> Iterator[_Item]:
        for index, item_hash in enumerate(item_hashes):
            yield index, self._items[index], self._task.unit.for_item(index, item_hash)

    def _iter_item_hashes(self) -> Iterator[ItemHash]:
        """Key each item by its content, so that adding or removing other items does not make it run again."""
        occurrences: dict[str, int] = {}
        for value in self._items:
            digest = self._task.run.compute_item_digest(value)
            occurrence = occurrences.get(digest, 0)
            occurrences[digest] = occurrence + 1
            yield ItemHash(digest, occurrence)

    async def _replay_retained_failures(self, queue: Iterator[_Item]) -> Iterator[_Item]:
        """Under `fail_fast`, let a retained failure abort the task before any other item starts. Return the others."""
        retained_keys = self._task.run.spec.retained_failures
        if not (self._for_each.fail_fast and any(key.is_within(self._task.unit.key) for key in retained_keys)):
            return queue
        items = [(item, item[-1].key in retained_keys) for item in queue]
        await self._run_items(item for item, is_retained in items if is_retained)
        return (item for item, is_retained in items if not is_retained)

    async def _join_workers(self) -> None:
        """Wait for every worker, even when cancelled.

        A TaskGroup would cancel the workers in an arbitrary order, which breaks replay on Temporal, and only once.
        """
        is_cancelled = False
        while not all(worker.done() for worker in self._workers):
            try:
                await asyncio.gather(*self._workers, return_exceptions=True)
            except asyncio.CancelledError:
                is_cancelled = True
        if is_cancelled:
            raise asyncio.CancelledError
        for worker in self._workers:
            if not worker.cancelled():
                worker.result()

    async def _run_items(self, queue: Iterable[_Item]) -> None:
        for index, value, unit in queue:
            if self._is_aborted:
                return
            context = UnitContext(self._task, unit)
            skips = self._task.run.checkpoint.skips
            is_skip_requested = bool(skips) and (unit.key in skips or unit.address in skips)
            try:
                outcome = SKIPPED if is_skip_requested else await self._run_item(context, index, value)
            except RunAborted as aborted:
                self._interruption = aborted
                return
            except TaskSuspended as suspended:
                self._task.run.add_wait(unit, suspended)
                self._interruption = self._interruption or TaskSuspended(suspended.reason)
                # Under `max_parallel`, a suspended item keeps its slot.
                if suspended.reason is WaitReason.PAUSE or self._for_each.max_parallel:
                    return
            else:
                self._check_virtual_deadline()
                if outcome is None or self._has_expired:
                    return
                replayed = self._replayed_items
                if is_skip_requested or not (replayed and replayed.add_if_replayed(context, index, outcome)):
                    self._record_item(unit, outcome, is_skip_requested=is_skip_requested)
                self._collect_outcome(index, outcome)
            if index % _ITEMS_BETWEEN_YIELDS == _ITEMS_BETWEEN_YIELDS - 1:
                await asyncio.sleep(0)

    async def _run_item(self, context: UnitContext, index: int, value: Any) -> Outcome | None:
        """Return the item's outcome, or None if the task was aborted while the item waited for its start."""
        scope = {**self._scope, "item": value, "index": index}
        try:
            if self._item_bindings:
                scope["with"] = {**scope["with"], **render_value(self._item_bindings, scope)}
            if self._condition is not True and not evaluate_condition(self._condition, scope):
                return SKIPPED
        except NikaError as error:
            return build_failure(error)
        if self._pacer:
            await self._pacer.wait_for_start(context)
            self._check_virtual_deadline()
            if self._is_aborted:
                return None
        return await run_unit(context, scope, self._run_child_workflow)

    def _record_item(self, unit: Unit, outcome: Outcome, *, is_skip_requested: bool) -> None:
        event = ItemEnded(
            unit,
            status=outcome.status,
            error=outcome.error.to_record() if outcome.error else None,
            is_skip_requested=is_skip_requested,
            committed_count=outcome.committed_count,
            is_failure_retained=outcome.committed_count is not None and self._task.is_failure_observed,
        )
        self._task.run.journal.append(event)
        if self._on_item_ended:
            self._on_item_ended(unit, outcome)

    def _collect_outcome(self, index: int, outcome: Outcome) -> None:
        self._max_attempt_count = max(self._max_attempt_count, outcome.attempt_count)
        self._ended_count += 1
        has_failed = outcome.status is TaskStatus.FAILURE
        if has_failed:
            self._failures.append((index, outcome))
        else:
            self._values[index] = outcome.value
            if outcome.error:
                self._handled_errors[index] = outcome.error
            for name, value in (outcome.extracts or {}).items():
                self._extracts[name][index] = value
        if outcome.is_task_override:
            self._task_override = self._task_override or outcome
        if not self._is_aborted and (outcome.is_task_override or (has_failed and self._for_each.fail_fast)):
            self._abort(outcome)

    def _abort(self, cause: Outcome) -> None:
        """Start no more items, and cancel those in flight."""
        self._is_aborted = True
        if cause.error and cause.error.code == BUDGET_EXHAUSTED_CODE:
            return  # the budget has already paid for the calls in flight, so they may finish
        self._cancel_other_workers()

    def _cancel_other_workers(self) -> None:
        for worker in self._workers:
            if worker is not asyncio.current_task():
                worker.cancel()

    def _combine_failures(self) -> Outcome:
        """Return one failure that lists every failed item, with the code of the lowest index."""
        errors = {index: outcome.error for index, outcome in self._failures if outcome.error}
        listed = [{"index": i, "code": errors[i].code, "message": errors[i].message} for i in sorted(errors)]
        message = f"{len(errors):,} of {len(self._items):,} items failed.\n" + "\n".join(format_item_failures(listed))
        first = errors[min(errors)]
        error = NikaError(first.code, message, transient=first.transient, details={**first.details, "failures": listed})
        return build_failure(error, self._failures[0][1].attempt_count)
