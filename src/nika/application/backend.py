"""The interface between `WorkflowService` and whatever executes a run: this process, or a Temporal cluster.

The service prepares a run (audit, inputs, secrets, resume lock). A `RunBackend` opens its trace and executes it, and
callers see it only through a `RunHandle`.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

if TYPE_CHECKING:
    from nika.application.options import Options
    from nika.application.preparation import PreparedRun
    from nika.application.result import Result
    from nika.language.model import Secret
    from nika.project.settings import Project
    from nika.trace.checkpoint import Question
    from nika.trace.journal import Observer
    from nika.trace.live_responses import LiveResponses
    from nika.trace.reducer import RunState
    from nika.trace.store import TraceStore

type QuestionHandler = Callable[[Question], Awaitable[Any]]
type NoticeHandler = Callable[[str], None]


class QuestionDeferred(Exception):
    """Raised by a question handler to leave the question open, even if it has a default. The run then pauses."""


class RunRequest(Struct, frozen=True):
    """A request to start or resume a run.

    Attributes:
        path: The workflow file, absolute or relative to the project root, or `-` for standard input.
        options: The run options. `cwd` and `config` are ignored, because the service has its own project.
        stream_responses: Whether to stream model responses, so that `RunHandle.responses` is updated.
        settings: The settings to run under, in place of those that are on disk now.
    """

    path: str
    options: Options
    stream_responses: bool = False
    settings: Project | None = None


class RunCallbacks(Struct, frozen=True):
    """The functions that a run calls in the caller's event loop.

    Attributes:
        observers: Called with every trace event, starting with the first. Some may arrive before the handle exists.
        question_handler: Asks a person, and returns a valid answer or raises `QuestionDeferred`. Without one, a
            question that has no default pauses the run.
        notice_handler: Called with warnings that are not trace events, such as an unreachable cluster.
    """

    observers: Sequence[Observer] = ()
    question_handler: QuestionHandler | None = None
    notice_handler: NoticeHandler | None = None


class RunHandle(Protocol):
    """A run whose trace exists. Its owner must await `wait` exactly once, which releases its resources."""

    @property
    def id(self) -> str:
        """The run ID."""

    @property
    def state(self) -> RunState:
        """The state reduced from the trace so far. It is one object, updated before observers see each event."""

    @property
    def responses(self) -> LiveResponses:
        """The answers that models are writing. Add an observer before `wait`. A cluster delivers each answer whole."""

    @property
    def backend_flags(self) -> Sequence[str]:
        """The command-line flags that select this run's backend, for printing a resume or attach command."""

    def get_suspended_questions(self) -> list[Question]:
        """Return the open questions that wait for a person; a supervisor may still answer the others. Thread-safe."""

    def cancel(self, reason: str, *, force: bool = False) -> None:
        """Request cancellation, and return at once. Unwind tasks still run unless `force` is true."""

    async def wait(self) -> Result:
        """Return the result once the run has ended or paused.

        A local run executes only during this call, and cancelling the call cancels the run and ends its trace. A remote
        run continues: cancelling the call only detaches from it.
        """


class RunBackend(Protocol):
    """Executes prepared runs."""

    @property
    def is_remote(self) -> bool:
        """Whether runs continue after this process exits."""

    def resolve_secret(self, name: str, secret: Secret, root: str) -> str:
        """Return a declared secret's value for run preparation. It may be called on a worker thread."""

    async def start_run(self, prepared: PreparedRun, request: RunRequest, callbacks: RunCallbacks) -> RunHandle:
        """Open the trace of `prepared` and start it. The caller holds the resume lock until this returns.

        Raises:
            NikaError: The trace cannot be written, or this backend is unavailable or cannot serve `request`.
        """

    async def attach_run(self, store: TraceStore, trace: str, by: str, callbacks: RunCallbacks) -> RunHandle:
        """Follow the run whose trace is at the path `trace`. Answers are recorded as given by `by`.

        Raises:
            UsageError: The run is not on this backend.
        """
