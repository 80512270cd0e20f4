"""The executor of one run of an evaluation. Its effects are real, but it changes no file or state of the project."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from nika.engine.effects import (
    ChatEffect,
    ComputeEffect,
    Effect,
    EffectRequest,
    EffectResult,
    FileScan,
    ProcessEffect,
    ProgressCallback,
    ScanEffect,
    ScoreEffect,
    TimeoutSuspender,
    ToolEffect,
)
from nika.engine.spec import RunSpec
from nika.executors.local import LocalExecutor
from nika.executors.overlay import Overlay, OverlayFileGuard
from nika.executors.reply_recordings import CaseRecorder
from nika.language.permits import Permits
from nika.models.rate_limiter import RateLimiter
from nika.project.settings import Project
from nika.security.file_guard import FileAccessGuard
from nika.security.secrets import Secrets
from nika.tools.computations import Computation
from nika.tools.context import RunResources, ToolContext

if TYPE_CHECKING:
    from nika.tools.functions import FunctionRegistry


class CaseFiles(Struct, frozen=True, kw_only=True):
    """Where a case's files are: the project's own, under an `overlay`, or a copy at `copy_directory` + their path."""

    overlay: Overlay | None = None
    copy_directory: str = ""


class SharedResources(Struct, frozen=True):
    """What all runs of an evaluation share. `resources` holds the connections, page parsers and loaded encoders."""

    project: Project
    secrets: Secrets
    functions: FunctionRegistry | None
    rate_limiter: RateLimiter
    resources: RunResources


class _RedirectedExecutor(LocalExecutor):
    """Executes effects on `files`, with `resources`."""

    keeps_items = False

    def __init__(
        self, shared: SharedResources, files: CaseFiles, resources: RunResources, spec: RunSpec | None = None
    ) -> None:
        super().__init__(shared.project, shared.secrets, shared.functions, spec=spec)
        self._resources = resources
        self._files = files

    async def _dispatch(self, effect: Effect, context: ToolContext, *args: Any) -> Any:
        if isinstance(effect, ProcessEffect) and self._files.copy_directory:
            context = replace(context, project=replace(self.project, root=context.file_guard.root))
        return await super()._dispatch(effect, context, *args)

    def _get_writable_root(self) -> str:
        overlay = self._files.overlay
        return (overlay.directory if overlay else self._files.copy_directory) + self.project.root

    def _create_file_guard(self, permits: Permits) -> FileAccessGuard:
        if self._files.overlay:
            return OverlayFileGuard(permits, self.project, self._files.overlay)
        return FileAccessGuard(permits, self._get_writable_root(), self.project.config)


class CaseExecutor(_RedirectedExecutor):
    """Implements `EffectExecutor`. What may keep state between calls, such as an MCP server, is the run's own.

    File changes are recorded only with a `spec`, in the case's own files.
    """

    def __init__(
        self, shared: SharedResources, files: CaseFiles, recorder: CaseRecorder | None, spec: RunSpec | None
    ) -> None:
        super().__init__(shared, files, RunResources(), spec)
        self.rate_limiter = shared.rate_limiter
        self._shared = shared
        self._recorder = recorder

    @cached_property
    def _shared_executor(self) -> LocalExecutor:
        executor = _RedirectedExecutor(self._shared, self._files, self._shared.resources)
        executor.fingerprints = self.fingerprints
        return executor

    async def execute(
        self,
        request: EffectRequest,
        on_progress: ProgressCallback | None = None,
        suspend_timeout: TimeoutSuspender | None = None,
    ) -> EffectResult:
        match request.effect:
            case ChatEffect(model_request) | ScoreEffect(model_request):
                recorder = self._recorder
                if recorder and recorder.is_replaying:
                    return recorder.replay_call(model_request, str(request.unit))
                result = await self._shared_executor.execute(request, on_progress, suspend_timeout)
                return recorder.record_call(model_request, str(request.unit), result) if recorder else result
            case ComputeEffect(Computation.LOAD_ANSWERS | Computation.SAVE_ANSWERS as computation, args):
                from nika.tools.decisions.cascade.messages import simulate_cascade_computation

                return EffectResult(simulate_cascade_computation(computation, args))
            case ComputeEffect(Computation.PREDICT_ANSWERS) | ToolEffect("nika:fetch"):
                return await self._shared_executor.execute(request, on_progress, suspend_timeout)
            case ScanEffect():  # the answers are given in advance, so none is about particular files
                return EffectResult(FileScan({}, [], []))
        return await super().execute(request, on_progress, suspend_timeout)
