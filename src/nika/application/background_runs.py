"""The runs that a server executes, or follows on a cluster, after the request that started them has returned."""

import asyncio
import logging

from msgspec import Struct
from msgspec.structs import replace

from nika.application.backend import RunCallbacks, RunHandle, RunRequest
from nika.application.control import POLL_INTERVAL_SECONDS
from nika.application.launcher import RunLauncher, StartHook
from nika.application.options import Options
from nika.application.preparation import PreparedRun
from nika.errors import NikaError, UsageError
from nika.security.secrets import Secrets
from nika.trace.events import RunStarted
from nika.trace.reader import read_manifest
from nika.trace.status import RunStatus
from nika.trace.store import is_live

MAX_ACTIVE_RUNS = 500  # each holds a file descriptor
_UNWIND_TIMEOUT_SECONDS = 10
_MAX_TRACE_LOCK_POLLS = 200

_logger = logging.getLogger("nika")


class ActiveRun(Struct, frozen=True):
    """A started background run.

    Attributes:
        secrets: The run's secrets, which are needed to validate an answer.
        task: Completes when the run ends. Use `asyncio.wait` on it, because cancelling it cancels a local run.
    """

    handle: RunHandle
    secrets: Secrets
    task: asyncio.Task[None]


class BackgroundRuns:
    """Owns one asyncio task for each run, from its preparation to its end."""

    def __init__(self, launcher: RunLauncher) -> None:
        self.active: dict[str, ActiveRun] = {}  # by run ID
        self._launcher = launcher
        self._project = launcher.project
        self._tasks: set[asyncio.Task[None]] = set()  # includes runs that are still being prepared
        self._shutdown_reason: str | None = None

    @property
    def count(self) -> int:
        """The number of runs that are active or being prepared."""
        return len(self._tasks)

    async def submit_run(
        self, request: RunRequest, before_start: StartHook | None, manifest: RunStarted | None = None
    ) -> str:
        """Start `request`, and return its run ID as soon as its trace exists. Cancelling this does not stop the run."""
        if self._shutdown_reason or self.count >= MAX_ACTIVE_RUNS:
            reason = self._shutdown_reason or f"{MAX_ACTIVE_RUNS} runs are already active"
            raise NikaError("NIKA-WORKSPACE-003", f"no run can start now: {reason}. Try again later.", transient=True)
        request = replace(request, path=self._project.resolve_path(request.path), stream_responses=True)
        started: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        secrets = Secrets()

        async def on_prepared(prepared: PreparedRun) -> None:
            nonlocal secrets
            secrets = prepared.secrets
            if before_start:
                await before_start(prepared)

        async def execute() -> None:
            callbacks = RunCallbacks(notice_handler=_logger.warning)
            handle = await self._launcher.start_run(request, callbacks, before_start=on_prepared, manifest=manifest)
            started.set_result(handle.id)
            await self._supervise(ActiveRun(handle, secrets, task))

        task = asyncio.create_task(execute())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        await asyncio.wait((started, task), return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            task.result()  # raises the error that prevented the start
        return started.result()

    async def resume_run(self, run_id: str, options: Options, before_start: StartHook | None) -> str:
        """Resume `run_id` with the workflow file and settings directory that its trace names. Return the new ID."""
        trace = self._project.get_trace_path(run_id)
        manifest = read_manifest(trace)
        path = manifest.workflow_path
        if path in ("", "-"):
            raise UsageError(
                "NIKA-USAGE-001", f"run {run_id} has no file. Resume it with: nika run FILE --resume {run_id}"
            )
        # A run's last event is visible shortly before its writer releases the trace.
        for _ in range(_MAX_TRACE_LOCK_POLLS):
            if not is_live(trace) or self._project.store.read_summary(run_id).state == RunStatus.RUNNING:
                break
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        return await self.submit_run(RunRequest(path, {**options, "resume": trace}), before_start, manifest)

    async def aclose(self, reason: str) -> None:
        """Refuse new runs, and stop each active one with `reason`. Return once all have released their traces."""
        self._shutdown_reason = reason
        force = False
        while self._tasks:
            for run in list(self.active.values()):
                self._stop_run(run, reason, force=force)
            await asyncio.wait(self._tasks, timeout=_UNWIND_TIMEOUT_SECONDS)
            force = True

    async def _supervise(self, run: ActiveRun) -> None:
        run_id = run.handle.id
        self.active[run_id] = run
        if self._shutdown_reason:
            self._stop_run(run, self._shutdown_reason, force=False)
        try:
            await run.handle.wait()
        except NikaError as error:  # no request is left to report it to
            _logger.warning("run %s: %s", run_id, error)
        finally:
            del self.active[run_id]

    def _stop_run(self, run: ActiveRun, reason: str, *, force: bool) -> None:
        if self._launcher.backend.is_remote:
            run.task.cancel()  # only detaches: the run continues on the cluster
        else:
            run.handle.cancel(reason, force=force)
