"""The context that a tool receives in addition to its arguments."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from nika.language.permits import Permits
from nika.language.resource_limits import DEFAULT_RESOURCE_LIMITS, ResourceLimits
from nika.security.file_guard import FileAccessGuard

if TYPE_CHECKING:
    from nika.models.messages import Reply, Request, ScoringRequest
    from nika.project.settings import Project
    from nika.security.sandbox.write_log import WriteLog
    from nika.tools.change_recorder import ChangeRecorder
    from nika.tools.computations import Computation


class EffectContext(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The permits and run settings of one effect. It is plain data, so it can be sent to a Temporal worker."""

    permits: Permits
    code_is_data: bool = False  # the task lifts the data-as-code law
    has_task_timeout: bool = False  # the task has a `timeout:`, so a tool applies no default timeout
    is_model_call: bool = False  # a model wrote the arguments, in an agent or for `invoke.request`
    started_ns: int = 0  # the start of the run, by the run's clock
    write_count: int = 0  # changes whenever an effect of the run that may write a file has ended
    now_ns: int | None = None  # the virtual clock's time; None means the system clock
    seed: int | None = None  # specific to this call; None unless the run is seeded
    resource_limits: ResourceLimits = DEFAULT_RESOURCE_LIMITS


class RunResources:
    """Resources that are created on first use, at most once per run, and closed when the run ends."""

    def __init__(self) -> None:
        self._resources: dict[object, Any] = {}
        self._exit_stack = AsyncExitStack()

    def get_or_create[T](self, key: object, factory: Callable[[], T]) -> T:
        """Return the resource stored under `key`, calling `factory` if there is none.

        If the resource has an `aclose` method, it is awaited when the run ends.
        """
        if key not in self._resources:
            resource = self._resources[key] = factory()
            if closer := getattr(resource, "aclose", None):
                self._exit_stack.push_async_callback(closer)
        cached: T = self._resources[key]
        return cached

    async def aclose(self) -> None:
        """Close every resource, last created first, even if one fails to close. The last failure is then raised."""
        await self._exit_stack.aclose()


class ToolContext(Struct, frozen=True, kw_only=True):
    """The second argument of a tool of kind `executor`: `async def tool(args, context: ToolContext) -> Any`."""

    effect: EffectContext
    file_guard: FileAccessGuard
    project: Project
    resources: RunResources
    # The real path of each file read and each directory listed, even if missing. A resume checks them for changes.
    read_paths: set[str]
    register_secret: Callable[[str], None]  # marks a value as a secret, to be masked from now on
    get_change_recorder: Callable[[], ChangeRecorder | None] = lambda: None  # None outside a run
    write_logs: list[WriteLog] = []  # that of the effect's process, if its sandbox keeps one


def create_standalone_context(
    project: Project, effect: EffectContext, register_secret: Callable[[str], None] = lambda secret: None
) -> ToolContext:
    """Create a context for calling tools outside a run. The caller must close its `resources`."""
    file_guard = FileAccessGuard(effect.permits, project.root, project.config)
    return ToolContext(
        effect=effect,
        file_guard=file_guard,
        project=project,
        resources=RunResources(),
        read_paths=set(),
        register_secret=register_secret,
    )


class ModelContext(Protocol):
    """The context of a decision tool. Its model calls are budgeted, filtered, recorded and replayed like any other."""

    @property
    def project(self) -> Project: ...

    async def call_model(self, request: Request | ScoringRequest) -> Reply:
        """Return the model's reply to `request`."""

    async def run_computation(self, computation: Computation, args: dict[str, Any]) -> Any:
        """Return the result of `computation` for `args`. No budget counts it."""

    async def run_entries(self, entries: Sequence[tuple[Any, Callable[[ModelContext], Awaitable[None]]]]) -> None:
        """Run the entries of a batch concurrently. Each is a value that identifies it, and its work."""

    async def run_recorded_step(self, identity: Any, produce: Callable[[], Awaitable[Any]]) -> Any:
        """Return the recorded result of the step `identity`, or else record that of `produce`, a JSON value."""

    def admit_texts(self, texts: list[str]) -> list[str]:
        """Return `texts` without secrets, for a model in this process. Raises NikaError if a filter refuses one."""

    def get_mean_call_cost(self) -> float:
        """Return the mean cost, in dollars, of the task's model calls so far."""

    def report_progress(self, message: str) -> None:
        """Log `message`, unless this context's last call was replayed."""
