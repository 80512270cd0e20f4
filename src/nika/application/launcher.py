"""Prepares a run and hands it to a backend."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, cast

from msgspec import Struct
from msgspec.structs import replace

from nika.application.backend import RunBackend, RunCallbacks, RunHandle, RunRequest
from nika.application.preparation import PreparedRun, prepare_run
from nika.application.project_directory import ProjectDirectory
from nika.errors import UsageError, build_missing_extra_error
from nika.trace.events import RunStarted

if TYPE_CHECKING:
    from nika.application.telemetry import LiveSpans

# Awaited after a run is prepared and before its trace exists. If it raises, the run does not start.
type StartHook = Callable[[PreparedRun], Awaitable[None]]


class RunLauncher(Struct, frozen=True):
    """Starts runs of one project on one backend.

    Attributes:
        offload: Whether to prepare on a worker thread. Preparation audits the workflow and, for a resume, reads the
            previous trace and hashes files, any of which can take seconds.
    """

    project: ProjectDirectory
    backend: RunBackend
    offload: bool

    async def start_run(
        self,
        request: RunRequest,
        callbacks: RunCallbacks,
        *,
        before_start: StartHook | None = None,
        manifest: RunStarted | None = None,
    ) -> RunHandle:
        """Prepare and start `request`. For `manifest`, see `ProjectDirectory.load_settings`."""
        with ExitStack() as resume_lock:

            def prepare() -> PreparedRun:
                settings = request.settings or self.project.load_settings(manifest)
                preparation = prepare_run(request.path, request.options, settings, self.backend.resolve_secret)
                return resume_lock.enter_context(preparation)

            if self.offload:
                from nika.tools.offloading import run_shielded

                # Cancellation waits for the thread, which would otherwise acquire the lock after this block exits.
                prepared = await run_shielded(prepare)
            else:
                prepared = prepare()
            prepared.project.require_trust(sends_alerts=True)
            if before_start:
                await before_start(prepared)
            if prepared.project.alerts and not callbacks.question_handler:
                from nika.application.alerts import watch_run

                await watch_run(prepared.project, prepared.spec.id, self.project.page_url)
            if spans := _start_telemetry(callbacks):
                callbacks = replace(callbacks, observers=(*callbacks.observers, spans.observe_entry))
            handle = await self.backend.start_run(prepared, request, callbacks)
        if not (spans or prepared.project.alerts or prepared.project.traces):
            return handle
        from nika.application.run_follow_up import FollowedRunHandle

        return cast("RunHandle", FollowedRunHandle(handle, prepared.project, callbacks, spans, self.project.page_url))


def _start_telemetry(callbacks: RunCallbacks) -> LiveSpans | None:
    """Return the observer that sends spans, if there is an endpoint or a tracer. Otherwise nothing is imported."""
    has_endpoint = any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT"))
    if not has_endpoint and "opentelemetry.trace" not in sys.modules:
        return None
    try:
        from nika.application.telemetry import create_live_spans

        return create_live_spans(has_endpoint=has_endpoint)
    except (ModuleNotFoundError, UsageError) as error:  # the variables may be meant for other programs
        cause = error if isinstance(error, UsageError) else build_missing_extra_error("otel")
        if callbacks.notice_handler:
            callbacks.notice_handler(f"No spans are sent: {cause.message}")
        return None
