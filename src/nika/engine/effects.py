"""Everything that a run does to the outside world, as plain data, and the interface that executes it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from msgspec import Struct

from nika.errors import NikaError
from nika.models.messages import Request, ScoringRequest
from nika.models.rate_limiter import RateLimiter
from nika.tools.computations import Computation
from nika.tools.context import EffectContext
from nika.trace.checkpoint import CallRecord, ErrorRecord
from nika.trace.unit_key import Unit

type ServerFilter = tuple[tuple[str, ...], ...]  # a server starts only if each list of globs admits a tool of it


class CallSize(Struct, frozen=True):
    """The most tokens that a model call can be billed for."""

    input_tokens: int
    output_tokens: int


class ChatEffect(Struct, frozen=True, tag=True):
    """A request to a chat model. Its value is a `Reply`."""

    request: Request
    max_size: CallSize | None = None  # set if the project has a `daily_cost_usd`


class ScoreEffect(Struct, frozen=True, tag=True):
    """A request to a decision model. Its value is a `Reply`."""

    request: ScoringRequest
    max_size: CallSize | None = None


class ToolEffect(Struct, frozen=True, tag=True):
    """A call of a built-in tool, an MCP tool or a Python function."""

    tool: str
    args: dict[str, Any]


class ComputeEffect(Struct, frozen=True, tag=True):
    """An internal operation that only reads or computes. It is neither budgeted nor recorded."""

    computation: Computation
    args: dict[str, Any]


class ListToolsEffect(Struct, frozen=True, tag=True):
    """Lists the MCP tools and Python functions that match `patterns`."""

    patterns: tuple[str, ...]
    server_filter: ServerFilter = ()


class ProcessEffect(Struct, frozen=True, tag=True, kw_only=True):
    """Runs a program to completion. Its value is the output that `capture` selects, decoded as `decode` says."""

    argv: tuple[str, ...]
    cwd: str | None = None
    env: dict[str, str] = {}
    stdin: str | None = None
    capture: Literal["stdout", "stderr", "combined", "structured"] = "stdout"
    decode: Literal["text", "json", "jsonl", "bytes"] = "text"
    ok_exit: tuple[int, ...] | None = None  # None: 0, or every status under `capture: structured`


class WriteWindow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A period in which the run's own effects could write the files that `patterns` match, and `paths`."""

    patterns: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    start_ns: int = 0
    end_ns: int | None = None  # None while an effect is in flight
    creation_grace_ns: int = 0  # how long after `end_ns` a file that did not exist before still counts


class ScanEffect(Struct, frozen=True, tag=True, kw_only=True):
    """Fingerprints the files that questions depend on. Its value is a `FileScan`."""

    patterns: tuple[str, ...]  # read permits; files that git ignores and `excluded` are left out
    excluded: tuple[str, ...]
    files: tuple[str, ...]  # scanned even if git ignores them
    fingerprints: dict[str, str]  # from the previous scan
    writes: tuple[WriteWindow, ...]
    first_reads: tuple[tuple[str, str], ...] = ()  # each newly watched file, and its fingerprint when a tool read it
    previous_scan_ns: int = 0


class FileScan(Struct, frozen=True):
    """The value of a `ScanEffect`."""

    fingerprints: dict[str, str]  # those that differ from the previous scan; "" for a deleted file
    external_changes: list[str]  # the files whose content changed outside every write window
    outdated_reads: list[tuple[str, str]]  # those of `first_reads` whose file has such a change


class ClaimingTask(Struct, frozen=True):
    """A task that has `once_by`, by its root workflow and its task names, in the attempt `run_id`."""

    workflow: str
    path: str
    run_id: str


class ClaimItemsEffect(Struct, frozen=True, tag=True):
    """Claims the keys that no other run, and no other unit of this run, has handled or claimed.

    Its value is a pair: the keys that the task's `unit` now owns, and by run ID, how many claims wait for a resume.
    """

    task: ClaimingTask
    first_run_id: str
    unit: str
    item_units: dict[str, str]  # by key, the printed key of the item's unit


class ReleaseItemsEffect(Struct, frozen=True, tag=True):
    """Ends the claims on items. The keys of those that succeeded are stored, and the others become free."""

    task: ClaimingTask
    has_succeeded: dict[str, bool]  # by the printed key of the item's unit


type ItemsEffect = ClaimItemsEffect | ReleaseItemsEffect
type Effect = (
    ChatEffect | ScoreEffect | ToolEffect | ComputeEffect | ListToolsEffect | ProcessEffect | ScanEffect | ItemsEffect
)
type ProgressCallback = Callable[[str], None]  # receives new text of an answer, or "" for any other output
type TimeoutSuspender = Callable[[], AbstractContextManager[None]]


class EffectRequest(Struct, frozen=True):
    """An effect, with all that an executor needs to know about it.

    Attributes:
        context: The permits, and what the effect may know of its run.
        unit: The task or item that requests it, or None for the run itself.
        call_hash: Identifies the call within its unit. None for an effect whose result is not recorded.
        unsafe_description: Names an effect that must not be repeated without a person's decision. None if it may be.
    """

    effect: Effect
    context: EffectContext
    unit: Unit | None = None
    call_hash: str | None = None
    unsafe_description: str | None = None


class EffectResult(Struct, frozen=True, omit_defaults=True):
    """The value of an effect, or its error."""

    value: Any = None
    error: ErrorRecord | None = None
    read_fingerprints: dict[str, str] | None = None  # by path, for each file that the result depends on
    egress: list[dict[str, Any]] | None = None  # the connections that a process requested from the proxy
    snapshot_warning: str | None = None  # the effect did not start; the engine logs this, and requests it again


def unwrap_result(result: EffectResult | CallRecord) -> Any:
    """Return the value of `result`, or raise its error as a NikaError."""
    if result.error is not None:
        raise NikaError.from_record(result.error)
    return result.value


class WorkerLostError(Exception):
    """The worker that made a model call was lost before it delivered the reply."""


class EffectExecutor(Protocol):
    """Executes the effects of one run, and is its only source of time and randomness."""

    @property
    def rate_limiter(self) -> RateLimiter:
        """Limits the run's model calls, by provider."""

    async def execute(
        self,
        request: EffectRequest,
        on_progress: ProgressCallback | None = None,
        suspend_timeout: TimeoutSuspender | None = None,
    ) -> EffectResult:
        """Execute `request`. An effect that fails returns its error in the result.

        Args:
            request: The effect and its context.
            on_progress: Called as output arrives. None if nobody observes progress.
            suspend_timeout: To be entered while the effect is queued. None if no timeout or supervisor applies.

        Raises:
            WorkerLostError: The reply to a model call was lost.
            TaskSuspended: The result of an unsafe effect was lost.
        """

    def is_idempotent(self, tool: str) -> bool:
        """Return whether `tool`, which is not built in, is safe to repeat."""

    def get_time_ns(self) -> int:
        """Return the current time, in nanoseconds since the epoch."""

    def get_random_bits(self) -> int:
        """Return a random 64-bit integer."""
