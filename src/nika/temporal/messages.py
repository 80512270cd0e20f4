"""The messages that pass through the Temporal server, which keeps them in its history.

Prompts, results and trace lines appear only inside a `PayloadRef`, so the server cannot read them.
"""

from msgspec import Struct

from nika.application.control import ControlRequest

RUN_WORKFLOW_TYPE = "nika.run"
PROBE_WORKFLOW_TYPE = "nika.probe"
EFFECT_ACTIVITY_TYPE = "nika.effect"
WRITE_ACTIVITY_TYPE = "nika.write"
TERMINAL_TIMEOUT_SECONDS = 45.0  # without a `TerminalResponded`, after which the question is left open


def get_workflow_id(run_id: str) -> str:
    return f"nika-{run_id}"


def get_trace_queue(task_queue: str) -> str:
    """Return the separate queue of the trace and control activities, which must not wait behind effects."""
    return f"{task_queue}.trace"


class PayloadRef(Struct, frozen=True, omit_defaults=True):
    """Data that a `PayloadStore` can return. Exactly one field is set."""

    ciphertext: bytes = b""  # small data, encrypted with the run's key
    blob_name: str = ""  # large data, stored in the project directory
    plaintext: str = ""  # the error of a worker that cannot read the run's key


class RunLocator(Struct, frozen=True):
    """Tells any worker where a run's files are."""

    project_root: str
    run_id: str
    snapshot_name: str  # the blob of its `RunSnapshot`
    engine_version: str


class EffectFinished(Struct, frozen=True, tag=True):
    effect_id: int
    result: PayloadRef | None  # None if its worker was lost or it was cancelled


class EffectProgressed(Struct, frozen=True, tag=True):
    """A worker has started the effect, or the effect has produced output."""

    effect_id: int


class TraceWritten(Struct, frozen=True, tag=True):
    trace_size: int  # the number of bytes that are on disk


class DirectiveReceived(Struct, frozen=True, tag=True):
    directive: ControlRequest


class CancelRequested(Struct, frozen=True, tag=True):
    reason: str
    force: bool = False  # cancel the unwind tasks too


class TerminalResponded(Struct, frozen=True, tag=True):
    """From a terminal that presents a question. With neither `answer` nor `has_detached`, it is a heartbeat."""

    address: str
    user_name: str
    answer: PayloadRef | None = None
    has_detached: bool = False


type ExternalEvent = (
    EffectFinished | EffectProgressed | TraceWritten | DirectiveReceived | CancelRequested | TerminalResponded
)


class Step(Struct, frozen=True, array_like=True):
    """The input of one transition of a `RunStateMachine`."""

    now_ns: int
    events: list[ExternalEvent]


class WorkflowInput(Struct, frozen=True):
    """The input of one Temporal execution of a run."""

    locator: RunLocator
    history_segments: list[str] = []  # for each previous execution, the blob of its steps
    continuation_name: str = ""  # the blob of the previous execution's `ContinuationState`


class ContinuationState(Struct, frozen=True):
    """What an execution passes on when it continues as new."""

    pending_events: list[ExternalEvent]  # received after its last step
    effects_in_flight: list[int]


class EffectInput(Struct, frozen=True, array_like=True):
    effect_id: int
    request: PayloadRef
    is_at_most_once: bool  # if its worker is lost, no other worker executes it
    reports_start: bool  # a timeout is suspended until a worker starts it
    reports_progress: bool


class EffectActivityInput(Struct, frozen=True):
    """One effect of any kind, or a batch of model calls."""

    locator: RunLocator
    activity_number: int
    effects: list[EffectInput]
    is_inherited: bool  # from an earlier activity, which may have started them

    @property
    def is_batch(self) -> bool:
        return len(self.effects) > 1


class EffectReport(Struct, frozen=True):
    """What an activity tells its workflow: by a signal while it runs, and as its result."""

    activity_number: int
    results: dict[int, PayloadRef | None]  # by effect ID; None if it was stopped, or its worker was lost
    progressed_ids: list[int]
    deferred_ids: list[int]  # the worker had no free slot for these effects


class ComputeActivityInput(Struct, frozen=True):
    """A batch of pure effects."""

    locator: RunLocator
    requests: dict[int, PayloadRef]  # by effect ID


class LineDigest(Struct, frozen=True):
    """Identifies a line of a trace."""

    length: int  # with its line ending
    sha256: str  # without its line ending


class WriteActivityInput(Struct, frozen=True):
    locator: RunLocator
    offset: int
    previous_line: LineDigest  # the one that ends at `offset`
    lines: PayloadRef
    is_final: bool
