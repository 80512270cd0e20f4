"""The state that code inside a run can reach, at four scopes: the run, a workflow invocation, a task, and a unit.

A unit is a task, one item of a `for_each` task, or one iteration of a `loop`. Calls and verbs receive a `UnitContext`,
and never a runner.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from hashlib import sha256
from typing import Any, Protocol

from msgspec import Struct

from nika.engine.budget import Account
from nika.engine.call_log import CallLog, TaskCalls
from nika.engine.clock import Clock
from nika.engine.control import DirectiveIssued, RunControl, TaskSuspended
from nika.engine.deadline import ActivityTracker, Deadline
from nika.engine.effects import Effect, EffectExecutor, EffectRequest, EffectResult, ProgressCallback
from nika.engine.outcome import TIMEOUT_CODE, Outcome
from nika.engine.policy import EffectivePolicy
from nika.engine.spec import RunSpec
from nika.engine.task_results import TaskResults
from nika.engine.workflow_tree import WorkflowId
from nika.errors import NikaError
from nika.language.model import Agent, Budget, InvokeRequest, Task, Workflow
from nika.project.settings import Project
from nika.security.secrets import Secrets
from nika.tools.context import EffectContext
from nika.trace.checkpoint import Checkpoint, Question, Wait
from nika.trace.events import QuestionOpened, TaskLogged
from nika.trace.journal import Journal
from nika.trace.live_responses import LiveResponses
from nika.trace.spend import ZERO_SPEND
from nika.trace.unit_key import ITEM_DIGEST_LENGTH, AccountKey, Unit, UnitKey

DEFAULT_MAX_PARALLEL = 64  # the items of a `for_each`, or the entries of a batch
MAX_CONCURRENT_EFFECTS = 128  # processes and external tool calls; model calls have their own rate limiter

type Scope = dict[str, Any]  # the variables that an expression can read


class QuestionResponse(Struct, frozen=True):
    """A valid answer to an open question."""

    value: Any
    answered_by: str


# Returns None to let the question take its default, or raises TaskSuspended to leave it open.
type QuestionHandler = Callable[[Question], Awaitable[QuestionResponse | None]]


class SupervisorHooks(Protocol):
    """The supervisor of one unit. It is told only of new work, and any method may raise DirectiveIssued."""

    async def watch_attempt(self, attempt: Coroutine[Any, Any, Outcome]) -> Outcome:
        """Await `attempt`, and interrupt it if a rule about stalls says so."""

    async def on_attempt_failed(self, error: NikaError, *, will_retry: bool = False) -> DirectiveIssued | None:
        """Return the directive to retry, if the supervisor issues one."""

    async def on_tool_called(self, tool: str, args: dict[str, Any], error: NikaError | None) -> None: ...

    async def on_turn_ended(self, turn: int, goal: str, response_text: str) -> None: ...

    async def on_question_opened(self, question: Question) -> QuestionResponse | None:
        """Return the supervisor's answer, if it gives one."""


class ReviewHooks(Protocol):
    """Keeps effects from running on an answer whose files have changed. `engine.reviews` implements it."""

    def note_reads(self, context: UnitContext, effect: Effect, fingerprints: dict[str, str] | None) -> None: ...

    def record_writes(self, context: UnitContext, effect: Effect) -> AbstractContextManager[None]: ...

    def has_review(self, context: UnitContext) -> bool: ...

    async def watch_question(self, context: UnitContext, call_hash: str) -> list[str]: ...

    async def rescan_question(self, context: UnitContext) -> None: ...

    def require_current_review(self, context: UnitContext, opened: QuestionOpened) -> None: ...

    def note_answer(self, context: UnitContext, opened: QuestionOpened) -> None: ...

    def report_replaced_question(self, context: UnitContext, files: list[str]) -> None: ...

    async def prepare_effect(self, context: UnitContext, effect: Effect) -> None: ...

    def is_answer_superseded(self, context: UnitContext) -> bool: ...

    async def record_final_writes(self) -> None: ...


class RunContext:
    """What all the tasks of one attempt at a run share.

    Attributes:
        seed: The root workflow's seed. A seeded run executes one unit at a time, so that its trace is reproducible.
        write_count: How many effects that may write a file have ended.
        first_started_ns: When the run's first attempt started.
        run_values: What expressions read as `run`.
        responses: Receives the text of each model's answer while it arrives. None if nobody observes it.
        warned_subjects: What `UnitContext.warn_once` has reported.
        reviews: None if the workflow can ask no question.
        waits: Each unit that needs a person before it can continue.
        approvals: For each confirmation that guards an effect, the event that would open it again.
        answered_keys: The units whose questions `spec` answers.
        workflow_digests: A cache of the content hash of each child workflow.
    """

    def __init__(
        self,
        spec: RunSpec,
        project: Project,
        executor: EffectExecutor,
        secrets: Secrets,
        journal: Journal,
        clock: Clock,
        seed: int | None,
    ) -> None:
        self.spec = spec
        self.project = project
        self.executor = executor
        self.secrets = secrets
        self.journal = journal
        self.clock = clock
        self.seed = seed
        self.control = RunControl(journal)
        self.effect_slots = asyncio.Semaphore(MAX_CONCURRENT_EFFECTS)
        self.first_started_ns = 0
        self.write_count = 0
        self.run_values: dict[str, Any] = {}
        self.responses: LiveResponses | None = None
        self.warned_subjects: set[tuple[str, str]] = set()
        self.question_handler: QuestionHandler | None = None
        self.reviews: ReviewHooks | None = None
        self.waits: list[Wait] = []
        self.approvals: dict[UnitKey, QuestionOpened] = {}
        self.answered_keys = {UnitKey.parse(answer.question.key) for answer in spec.answers}
        self.workflow_digests: dict[WorkflowId, str] = {}
        self._accounts: dict[AccountKey, Account] = {}

    @property
    def checkpoint(self) -> Checkpoint:
        return self.journal.state.checkpoint

    def add_wait(self, unit: Unit, suspended: TaskSuspended) -> None:
        """List `unit` among those that need a person, if `suspended` has a message for one."""
        if suspended.message:
            self.waits.append(Wait(str(unit), suspended.reason, suspended.message))

    def compute_item_digest(self, item: Any) -> str:
        """Return the digest of the `ItemHash` of `item`."""
        return sha256(self.secrets.serialize_for_hash(item)).hexdigest()[:ITEM_DIGEST_LENGTH]

    def get_account(self, key: AccountKey, label: str, budget: Budget) -> Account:
        """Return the account `key`, which starts from the spend of earlier attempts. Errors name it by `label`."""
        if key not in self._accounts:
            self._accounts[key] = Account(label, budget, self.checkpoint.spend.get(key, ZERO_SPEND))
        return self._accounts[key]

    def release_iterations(self, loop: Unit, index: int) -> None:
        """Forget the iterations of `loop` before `index`, which this attempt never runs again."""
        self.journal.state.release_iterations(loop, index)
        for account_key in [key for key in self._accounts if key.owner.is_in_iteration_before(loop.key, index)]:
            del self._accounts[account_key]
        for key in [key for key in self.approvals if key.is_in_iteration_before(loop.key, index)]:
            del self.approvals[key]


class WorkflowContext(Struct, frozen=True):
    """One invocation of a workflow: the root, or a child that `caller` runs."""

    run: RunContext
    definition: Workflow
    policy: EffectivePolicy
    scope: Scope
    results: TaskResults
    caller: UnitContext | None


class TaskContext(Struct, kw_only=True):
    """One task of one workflow invocation. All its items share it.

    Attributes:
        has_task_timeout: Whether this task or a caller has a timeout.
        is_idempotent: Whether this task or a caller declares its effects safe to repeat.
        is_unwinding: Whether this task or a caller is an unwind task.
        is_supervised: Whether this task or a caller has a supervisor.
        is_failure_observed: Whether another task, or a caller's `on_error`, acts on its failure.
        is_replay_only: Whether a caller's failure is being replayed, so that no new call may be made.
        can_caller_retry: Whether a caller may run this task again, which must then find its recorded calls.
        used_approvals: The approvals upstream under which this task has already completed once.
        create_supervisor: Creates the supervisor of one unit. None if this task has none of its own.
    """

    run: RunContext
    workflow: WorkflowContext
    definition: Task
    unit: Unit
    policy: EffectivePolicy
    calls: TaskCalls
    has_task_timeout: bool = False
    is_idempotent: bool = False
    is_unwinding: bool = False
    is_supervised: bool = False
    is_failure_observed: bool = False
    is_replay_only: bool = False
    can_caller_retry: bool = False
    used_approvals: tuple[UnitKey, ...] = ()
    create_supervisor: Callable[[UnitContext], SupervisorHooks] | None = None


class UnitContext:
    """One unit, through all its attempts. That of a `loop` stands for each iteration in turn.

    Attributes:
        deadline: None unless a timeout applies.
        activity: None unless a supervisor applies.
        task_calls: Learns whether the unit, or a workflow that it calls, executes or replays a call.
        is_replaying_failure: Whether the unit's child workflow runs only to restore the results of its tasks.
        agent_accounts: The `max_tokens_total` accounts of an agent, which outlive an attempt.
        route_index: The route in force, among the models that the unit may fall back to.
        has_route_served: Whether a model has answered the unit, or may have billed it.
        free_attempt_count: The attempts on earlier routes that served nothing, which `retry:` does not count.
    """

    def __init__(self, task: TaskContext, unit: Unit, batch_owner: UnitContext | None = None) -> None:
        """`batch_owner` is the unit whose batch has `unit` as an entry."""
        self.task = task
        self.run = task.run
        self._is_entry = batch_owner is not None
        caller = batch_owner or task.workflow.caller
        self.deadline: Deadline | None = None
        if task.has_task_timeout:
            self.deadline = Deadline(caller.deadline if caller else None)
        self.activity: ActivityTracker | None = None
        if task.is_supervised:
            self.activity = ActivityTracker(caller.activity if caller else None)
        self._begin_unit(unit, batch_owner.task_calls if batch_owner else task.calls)

    def begin_iteration(self, index: int) -> None:
        """Stand for iteration `index` of this unit, which has its own calls, agent accounts and supervisor."""
        iteration_calls = TaskCalls(self.task.calls)
        iteration_calls.salt = self.task.calls.salt
        self._begin_unit(self.unit.for_iteration(index), iteration_calls)

    def _begin_unit(self, unit: Unit, task_calls: TaskCalls) -> None:
        task, run = self.task, self.run
        self.unit, self.task_calls = unit, task_calls
        # Records leave the checkpoint when they can, so that memory is released as each unit ends.
        all_records = run.checkpoint.call_records
        can_repeat = task.can_caller_retry or self._is_entry
        records = all_records.setdefault(unit.key, []) if can_repeat else all_records.pop(unit.key, [])
        self.calls = CallLog(unit, records, task_calls, run.journal, self.activity)
        self.is_replaying_failure = False
        self.agent_accounts: dict[AccountKey, Account] = {}
        self.route_index = self.free_attempt_count = 0
        self.has_route_served = False
        self.supervisor = task.create_supervisor(self) if task.create_supervisor and not self._is_entry else None

    def iter_ancestors(self) -> Iterator[UnitContext]:
        """Yield this unit, then the unit that called its workflow, and so on up to the root workflow."""
        context: UnitContext | None = self
        while context:
            yield context
            context = context.task.workflow.caller

    def execute_effect(
        self,
        effect: Effect,
        call_hash: str | None = None,
        on_progress: ProgressCallback | None = None,
        unsafe_description: str | None = None,
    ) -> Awaitable[EffectResult]:
        """Pass `effect` to the executor under this unit's permits. `engine.calls` authorizes and records it."""
        run, task = self.run, self.task
        lifts = task.definition.lifts
        context = EffectContext(
            permits=task.policy.permits,
            resource_limits=task.policy.resource_limits,
            code_is_data=bool(lifts) and any(lift.law == "data-as-code" for lift in lifts),
            has_task_timeout=task.has_task_timeout,
            is_model_call=isinstance(task.definition.verb, Agent | InvokeRequest),
            started_ns=run.first_started_ns,
            write_count=run.write_count,
            now_ns=run.clock.virtual_ns,
            seed=None if run.seed is None else self.get_random_bits(),
        )
        request = EffectRequest(effect, context, self.unit, call_hash, unsafe_description)
        suspend_timeout = self.suspend_timeout if self.deadline or self.activity else None
        return run.executor.execute(request, on_progress, suspend_timeout)

    def get_random_bits(self) -> int:
        """Return a random 64-bit integer. In a seeded run it depends only on the seed, unit, step and attempt."""
        if self.run.seed is None:
            return self.run.executor.get_random_bits()
        identity = f"{self.run.seed} {self.unit.key_text} {self.calls.step} {self.calls.attempt}"
        return int.from_bytes(sha256(identity.encode()).digest()[:8])

    def is_retryable(self, error: NikaError) -> bool:
        """Return whether `retry:` allows another attempt after `error`."""
        retry = self.task.definition.retry
        if retry is None or self.calls.attempt - self.free_attempt_count >= retry.max_attempts:
            return False
        is_covered = error.transient if retry.on_codes is None else error.code in retry.on_codes
        return is_covered and error.code != TIMEOUT_CODE

    def warn_once(self, subject: tuple[str, str], message: str) -> None:
        """Log the warning `message`, unless this run has already logged one about `subject`."""
        if subject not in self.run.warned_subjects:
            self.run.warned_subjects.add(subject)
            self.run.journal.append(TaskLogged(self.unit, level="warn", message=message))

    def record_activity(self) -> None:
        """Tell the supervisors of this unit and of its callers that it made progress."""
        if self.activity:
            self.activity.record_activity()

    @contextmanager
    def attach_to_caller(self) -> Iterator[None]:
        """Count this unit as running during the block, so that its caller is not waiting unless it is."""
        trackers = [tracker for tracker in (self.deadline, self.activity) if tracker]
        for tracker in trackers:
            tracker.attach()
        try:
            yield
        finally:
            for tracker in trackers:
                tracker.detach()

    @contextmanager
    def suspend_timeout(self) -> Iterator[None]:
        """Count the block as waiting, which neither consumes the `timeout:` nor is a stall."""
        trackers = [tracker for tracker in (self.deadline, self.activity) if tracker]
        for tracker in trackers:
            tracker.begin_wait()
        try:
            yield
        finally:
            for tracker in trackers:
                tracker.end_wait()

    async def sleep(self, seconds: float, *, is_pausable: bool = False) -> None:
        """Sleep by the run's clock. This consumes the `timeout:`, but is not a stall.

        Raises:
            RunAborted: The run aborts first.
            TaskSuspended: `is_pausable` is true, and the run pauses first.
        """
        if self.activity:
            self.activity.begin_wait()
        try:
            if self.run.clock.try_advance(seconds):
                if self.deadline:
                    self.deadline.consume(seconds)
                await asyncio.sleep(0)  # an expired timeout fires now, and its cancellation arrives in the sleep below
                seconds = 0
            control = self.run.control
            async with control.interrupt_when_stopping(is_unwinding=self.task.is_unwinding, is_pausable=is_pausable):
                await asyncio.sleep(seconds)
        finally:
            if self.activity:
                self.activity.end_wait()
