"""The events of a run. A trace is a sequence of these, and `reducer.RunState` is the state that they produce.

The journal redacts secrets in every field, with two exceptions that the field's annotation declares:

- `Plain[T]`: the engine's own identifiers and counts, which hold no data.
- `Redacted[T]`: data that is redacted already, such as a value from an earlier trace.

A unit makes its calls one after another, so its history is a list, and `step` is an index into that list. A result at
step N replaces every result from N on, and `committed_count` truncates the list to that length.
"""

from typing import Annotated, Any

from msgspec import Struct

from nika.trace.checkpoint import CallRecord, Checkpoint, ErrorRecord, Question, Wait
from nika.trace.reviews import ReviewState
from nika.trace.spend import Spend
from nika.trace.status import Cause, Decision, RunStatus, TaskStatus, WaitReason
from nika.trace.unit_key import AccountKey, Unit, UnitKey

type Plain[T] = Annotated[T, "plain"]
type Redacted[T] = Annotated[T, "redacted"]


class Event(Struct, frozen=True, gc=False):
    """The base of all events."""


class UnitEvent(Event, frozen=True):
    """The base of the events that belong to one task or item."""

    unit: Plain[Unit]


# The run


class RunStarted(Event, frozen=True, kw_only=True):
    """The manifest, which is the first event of every trace."""

    workflow_name: Plain[str] = ""
    workflow_path: Plain[str] = ""
    workflow_sha256: Plain[str] = ""
    normalized_sha256: Plain[str] = ""  # of the text with LF line endings
    permits_json: Plain[str] = "{}"
    sandbox: Plain[str] = ""
    engine_version: Plain[str] = ""
    spec_commit: Plain[str] = ""
    platform: Plain[str] = ""
    has_virtual_clock: Plain[bool] = False
    run_id: Plain[str | None] = None  # None for a seeded run, whose trace must be reproducible
    resumed_from: Plain[str | None] = None
    first_run_id: Plain[str | None] = None  # of the run's first trace; None in that trace
    blob_run_id: Plain[str | None] = None  # the run whose blob directory this trace uses; None for its own
    first_started_ns: Plain[int | None] = None  # the start of the run's first trace
    scheduled_for: Plain[str | None] = None  # `run.scheduled_for`; None in a trace of an earlier release
    scheduled_for_source: Plain[str | None] = None  # `slot` if an option gave it, or `start`
    missed: Plain[dict[str, Any] | None] = None  # `run.missed`
    provided_inputs: Redacted[dict[str, Any]] = {}
    model: Plain[str | None] = None  # --model
    models: Plain[list[str] | None] = None  # those that the audit found
    model_exempt_tasks: Plain[list[str] | None] = None  # the tasks that --model does not reach
    retained_models: Plain[dict[str, str] | None] = None  # by task, the model that it keeps despite --model
    max_cost_usd: Plain[float | None] = None
    target_task: Plain[str | None] = None  # --task
    function_groups: Plain[list[str] | None] = None  # the keys of the `tools` option
    seed: Plain[int | None] = None
    config_directory: Plain[str | None] = None
    output_files: Plain[list[str] | None] = None  # the files that the command's own output goes to
    accepted_changes: Redacted[list[str] | None] = None  # the files that --accept-changes covered


class CheckpointCarried(Event, frozen=True):
    """The checkpoint of the resumed trace, except its `call_records`, which follow in `CallsCarried` events."""

    checkpoint: Redacted[Checkpoint]


class CallsCarried(Event, frozen=True):
    """All the results of some units, from the resumed trace."""

    call_records: Redacted[dict[UnitKey, list[CallRecord]]]


class CallCarried(Event, frozen=True):
    """One result from the resumed trace, as releases up to 0.2.0 stored it."""

    key: Plain[UnitKey]
    step: Plain[int]
    record: Redacted[CallRecord]


class RunControlled(Event, frozen=True, kw_only=True):
    """A person's directive to a live run. A denied one may name any `directive` and `target`."""

    directive: Plain[str]
    decision: Plain[Decision]
    requested_by: str = ""
    request_id: Plain[str] = ""
    target: Plain[str | None] = None  # the address of a task or an item
    denial_reason: str | None = None


class SupervisorDirected(Event, frozen=True, kw_only=True):
    """A supervisor's directive. A denied one may name any `directive` and `target`."""

    target: Plain[str]  # the address of the supervised task, unless the directive named another
    item_index: Plain[int | None] = None
    key: Plain[UnitKey | None] = None  # of the supervised unit
    supervisor: str
    directive: Plain[str]
    decision: Plain[Decision]
    denial_reason: str | None = None
    watch: Plain[str] = ""  # the kind of signal
    source: Plain[str | None] = None  # `rule` or `model`
    message: str | None = None  # the signal's
    reason: str | None = None  # the model's


class RunEnded(Event, frozen=True, kw_only=True):
    """The final event. `status` is SUCCESS, FAILURE, CANCELLED or PAUSED."""

    status: Plain[RunStatus]
    workflow_name: Plain[str] = ""
    outputs: Any = None
    error: ErrorRecord | None = None
    failed_task: Plain[str | None] = None
    reason: str | None = None  # of a pause or a cancellation
    file_fingerprints: dict[str, str] | None = None  # the final state of each file that a result depends on
    waits: Redacted[tuple[Wait, ...]] = ()
    questions: Redacted[tuple[Question, ...]] = ()
    spend: Plain[Spend | None] = None  # in this trace
    total_spend: Plain[Spend | None] = None  # in all the run's traces


# Tasks and items


class TaskScheduled(UnitEvent, frozen=True, kw_only=True):
    label: Plain[str] = ""  # the verb and what it calls, for display only


class TaskStarted(UnitEvent, frozen=True, kw_only=True):
    label: Plain[str] = ""
    item_count: Plain[int | None] = None
    item_values: Redacted[list[str] | None] = None  # the start of each item, masked before it is truncated
    max_iterations: Plain[int | None] = None


class TaskWaiting(UnitEvent, frozen=True, kw_only=True):
    """The task is left for a resume."""

    reason: Plain[WaitReason]
    breakpoint: Plain[UnitKey | None] = None  # the entry of `Checkpoint.breakpoints` that paused it


class TaskRetrying(UnitEvent, frozen=True, kw_only=True):
    attempt: Plain[int] = 1  # the one that failed
    error: ErrorRecord | None = None
    delay_ms: Plain[int] = 0
    is_workflow_call: Plain[bool] = False  # the next attempt keeps the tasks that have finished
    committed_count: Plain[int | None] = None


class TaskRecovered(UnitEvent, frozen=True, kw_only=True):
    """`on_error` replaced a failure by its `recover` value."""

    error: ErrorRecord | None = None


class TaskEnded(UnitEvent, frozen=True, kw_only=True):
    """A task's terminal event. `status` is SUCCESS, FAILURE, SKIPPED or CANCELLED."""

    status: Plain[TaskStatus]
    cause: Plain[Cause]
    output: Any = None
    error: ErrorRecord | None = None  # after a success, the error that it recovered from
    attempt_count: Plain[int | None] = None  # stored only for a success or a failure
    label: Plain[str] = ""
    is_cached: Plain[bool] = False  # every call was answered from the resumed trace
    is_idle: Plain[bool] = False  # it started, but neither made nor reused a call
    needs_permit: Plain[bool] = False  # its verb runs a process or a tool that the permits must admit
    times: Plain[tuple[int, int] | None] = None  # when its work began and ended, in nanoseconds
    duration_ms: Plain[int | None] = None
    used_approvals: Plain[tuple[UnitKey, ...]] = ()
    blocked_by: Plain[str | None] = None  # the upstream task that cancelled it
    blocker_status: Plain[TaskStatus | None] = None
    committed_count: Plain[int | None] = None
    is_failure_retained: Plain[bool] = False  # another task acts on the failure, so `committed_count` is deferred


class ItemEnded(UnitEvent, frozen=True, kw_only=True):
    """An item's terminal event. `status` is SUCCESS, FAILURE or SKIPPED."""

    status: Plain[TaskStatus]
    error: ErrorRecord | None = None  # the failure, or the error that `on_error` handled
    is_skip_requested: Plain[bool] = False  # it is listed in `Checkpoint.skips`
    committed_count: Plain[int | None] = None
    is_failure_retained: Plain[bool] = False


class ItemsReplayed(UnitEvent, frozen=True, kw_only=True):
    """Items of the task `unit` that ended without a new call or an error. It replaces their `ItemEnded` events."""

    succeeded: Plain[list[tuple[int, int]]] = []  # ranges of indexes, each without its end
    skipped: Plain[list[tuple[int, int]]] = []
    item_hashes: Plain[list[str] | None] = None  # in the task's first such event, the printed hash of every item


class IterationEnded(UnitEvent, frozen=True, kw_only=True):
    """An iteration's terminal event. `status` is SUCCESS, FAILURE or SKIPPED."""

    status: Plain[TaskStatus]
    output: Any = None
    error: ErrorRecord | None = None
    is_cached: Plain[bool] = False  # it made no new call, and replayed some or was skipped
    committed_count: Plain[int | None] = None
    is_failure_retained: Plain[bool] = False


# Calls


class PermitChecked(UnitEvent, frozen=True, kw_only=True):
    plane: Plain[str]  # the section of the permits, such as `tools` or `exec`
    subject: str  # the tool, program or variables
    decision: Plain[Decision]
    reason: str = ""


class EffectStarted(UnitEvent, frozen=True, kw_only=True):
    """An effect is about to begin. If no result follows, all of `spend` counts as spent."""

    step: Plain[int]
    model: Plain[str | None] = None
    agent_account: Plain[AccountKey | None] = None
    tool: str | None = None
    input_text: Redacted[str | None] = None  # redacted before it is truncated
    spend: Plain[Spend | None] = None
    description: str | None = None  # names the effect in a message about it
    is_unsafe: Plain[bool] = False  # it must not be repeated without a person's decision
    write_paths: list[str] | None = None
    writes_any_permitted_path: Plain[bool] = False  # true for a process, whose `write_paths` are unknown


class CallEnded(UnitEvent, frozen=True, kw_only=True):
    """The base of the results of calls. A resume can reuse only a result with a `call_hash`."""

    step: Plain[int | None] = None
    call_hash: Plain[str | None] = None
    value: Any = None
    error: ErrorRecord | None = None
    attempt: Plain[int] = 1
    spend: Plain[Spend | None] = None
    read_fingerprints: dict[str, str] | None = None
    egress: list[dict[str, Any]] | None = None  # the connections that a process requested from the proxy


class ModelReplied(CallEnded, frozen=True, kw_only=True):
    model: Plain[str]
    agent_account: Plain[AccountKey | None] = None


class ToolInvoked(CallEnded, frozen=True, kw_only=True):
    tool: str
    input_text: Redacted[str | None] = None  # for a tool that has no `EffectStarted`


class ProcessEnded(CallEnded, frozen=True):
    pass


class ToolsListed(CallEnded, frozen=True):
    pass


class ItemsSelected(CallEnded, frozen=True):
    """`once_by` selected the items at `value["indexes"]`. Once the task has succeeded, `value["complete"]` is true."""


class CallOverridden(CallEnded, frozen=True):
    """An error in place of a call's result: a supervisor's `stop`, an expired deadline, or a budget's refusal."""


class WorkflowCallFailed(CallEnded, frozen=True):
    """The failure of a child workflow, recorded on the unit that called it."""


class EffectConfirmed(CallEnded, frozen=True, kw_only=True):
    """A person confirmed that an interrupted effect happened."""

    confirmed_by: str


# Questions


class QuestionOpened(UnitEvent, frozen=True, kw_only=True):
    arguments: dict[str, Any]  # of `nika:prompt`: message, mode, risk, choices, schema and default
    step: Plain[int]
    call_hash: Plain[str]
    committed_count: Plain[int | None] = None  # set when a used approval is requested again


class QuestionOffered(Event, frozen=True):
    """A run on a cluster asks the attached terminals to present the open question at `address`."""

    address: Plain[str]


class QuestionAnswered(CallEnded, frozen=True, kw_only=True):
    answered_by: str


class FilesScanned(Event, frozen=True):
    """The entries of `Checkpoint.reviews` that a scan of the reviewed files changed."""

    update: ReviewState


# Agents and logs


class AgentToolsSelected(UnitEvent, frozen=True, kw_only=True):
    tools: list[str] = []
    definitions_hash: Plain[str | None] = None  # for `Checkpoint.tool_definitions`
    committed_count: Plain[int | None] = None  # 0 when the agent starts over, because its definitions changed


class AgentTurnStarted(UnitEvent, frozen=True, kw_only=True):
    turn: Plain[int] = 0
    spent_tokens: Plain[int | None] = None
    max_tokens_total: Plain[int | None] = None


class AgentReprompted(UnitEvent, frozen=True, kw_only=True):
    """The engine added a corrective message to an agent's conversation."""

    reason: str = ""


class AgentCompacted(UnitEvent, frozen=True, kw_only=True):
    """An agent's history was shortened. The token counts are estimates."""

    previous_tokens: Plain[int] = 0
    remaining_tokens: Plain[int] = 0
    has_summary: Plain[bool] = False


class TaskLogged(UnitEvent, frozen=True, kw_only=True):
    level: str
    message: str
    has_data: Plain[bool] = False  # distinguishes `data: null` from no data
    data: Any = None


class CustomEventEmitted(UnitEvent, frozen=True, kw_only=True):
    """The event of a `nika:emit` call."""

    event_type: str
    payload: Any = None


class UnknownEvent(Event, frozen=True):
    """An event of a kind that another engine, or a later release, wrote."""

    kind: Plain[str]
    fields: Redacted[dict[str, Any]]


type CallResultEvent = (
    ModelReplied
    | ToolInvoked
    | ProcessEnded
    | ToolsListed
    | ItemsSelected
    | CallOverridden
    | WorkflowCallFailed
    | EffectConfirmed
    | QuestionAnswered
)
type TraceEvent = (
    RunStarted
    | CheckpointCarried
    | CallsCarried
    | CallCarried
    | RunControlled
    | SupervisorDirected
    | RunEnded
    | TaskScheduled
    | TaskStarted
    | TaskWaiting
    | TaskRetrying
    | TaskRecovered
    | TaskEnded
    | ItemEnded
    | ItemsReplayed
    | IterationEnded
    | PermitChecked
    | EffectStarted
    | CallResultEvent
    | QuestionOpened
    | QuestionOffered
    | FilesScanned
    | AgentToolsSelected
    | AgentTurnStarted
    | AgentReprompted
    | AgentCompacted
    | TaskLogged
    | CustomEventEmitted
    | UnknownEvent
)


class TraceEntry(Struct, frozen=True, gc=False):
    """An event as a trace holds it, with its secrets redacted."""

    event: TraceEvent
    timestamp_ns: int
    line: bytes  # with its line ending; empty if the trace could not be written
