"""`WorkflowService`: every operation that the command line, Python, the web server and the MCP server offer.

Everything except the audit is imported on first use, so that checking a workflow loads neither the engine nor asyncio.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nika.application.backend import NoticeHandler, QuestionHandler, RunBackend, RunHandle, RunRequest
    from nika.application.background_runs import BackgroundRuns
    from nika.application.file_changes import RunChanges
    from nika.application.idempotency import RunStarter, Submission
    from nika.application.launcher import RunLauncher, StartHook
    from nika.application.options import Options
    from nika.application.project_directory import ProjectDirectory
    from nika.application.result import Result
    from nika.audit.report import Report
    from nika.trace.events import RunStarted
    from nika.trace.journal import Observer
    from nika.trace.store import RunSummary

SHUTDOWN_REASON = "the server shut down"  # stored in traces; a triggered run that ends with it is resumed


class WorkflowService:
    """Checks, runs, reads and controls the workflows of one project.

    Methods that are not coroutines may block, and may be called from any thread. A `run` parameter is a run ID, a
    trace's path or `last`; a `run_id` parameter is a complete ID, and so is safe to take from a request.

    Args:
        project: The project.
        backend: Executes the runs. By default, they execute in this process.
        offload: Whether to prepare runs on a worker thread. Pass False if nothing else uses the event loop.
    """

    def __init__(self, project: ProjectDirectory, backend: RunBackend | None = None, *, offload: bool = True) -> None:
        self.project = project
        self._backend = backend
        self._offload = offload
        self._background_runs: BackgroundRuns | None = None

    def for_subdirectory(self, name: str) -> WorkflowService:
        """Return a service with the same backend and `config`, for the project in the subdirectory `name`."""
        from nika.application.project_directory import ProjectDirectory

        project = ProjectDirectory(f"{self.project.root}/{name}", self.project.config)
        return WorkflowService(project, self._backend, offload=self._offload)

    def check_workflow(
        self, path: str, *, portable: bool = False, model: str | None = None, manifest: RunStarted | None = None
    ) -> Report:
        """Audit the workflow at `path` without running it. An invalid workflow gives a report with errors.

        Args:
            path: The workflow file, absolute or relative to the project root.
            portable: Whether to reject this engine's extensions to the language.
            model: Replaces the workflow's default model.
            manifest: The manifest of a run, to audit with the settings that a resume of it would use.
        """
        from nika.audit.check import check_file

        return check_file(path, self.project.load_settings(manifest), portable=portable, model=model)

    def get_run(self, run: str) -> Result:
        """Return the result so far of any run, from its trace."""
        from nika.application.result import build_result
        from nika.trace.reader import TraceReader
        from nika.trace.store import get_run_id

        reader = TraceReader(self.project.store.find_trace(run))
        return build_result(reader.read_state(), get_run_id(reader.path), reader.path, reader.head)

    def get_changes(self, run: str) -> RunChanges:
        """Return the file changes of any run, to show or to undo."""
        from nika.application.file_changes import RunChanges

        return RunChanges(self.project, self.project.store.find_trace(run))

    def list_runs(self, *, waiting: bool = False) -> Iterable[RunSummary]:
        """Return the project's runs, newest first. With `waiting`, only paused runs that have not been resumed."""
        store = self.project.store
        return store.list_paused_runs() if waiting else store.iter_summaries()

    def control_run(self, run: str, directive: str, task: str | None = None, *, by: str | None = None) -> None:
        """Send `directive` to a live run in any process or on a cluster, and block until it is accepted.

        Raises:
            UsageError: The run is not live, or rejects the directive.
        """
        from nika.application.control import get_login_name, send_control_request

        store = self.project.store
        send_control_request(store, store.find_trace(run), directive, task, by or get_login_name())

    # Runs that the caller waits for

    async def start_run(
        self,
        request: RunRequest,
        observers: Sequence[Observer] = (),
        question_handler: QuestionHandler | None = None,
        *,
        notice_handler: NoticeHandler | None = None,
    ) -> RunHandle:
        """Audit a workflow, and start or resume it. The caller must then await the handle's `wait`.

        The callbacks are described in `RunCallbacks`.

        Raises:
            RefusedError: The workflow is invalid (`InvalidWorkflowError`), or the run cannot be resumed.
            UsageError: An option, an input or the environment is invalid.
        """
        from nika.application.backend import RunCallbacks

        return await self._launcher.start_run(request, RunCallbacks(observers, question_handler, notice_handler))

    async def attach_run(
        self,
        run: str,
        observers: Sequence[Observer] = (),
        question_handler: QuestionHandler | None = None,
        *,
        notice_handler: NoticeHandler | None = None,
        by: str | None = None,
    ) -> RunHandle:
        """Follow a run on a remote backend from its first event. `by` names who answers its questions."""
        from nika.application.backend import RunCallbacks
        from nika.application.control import get_login_name

        store = self.project.store
        callbacks = RunCallbacks(observers, question_handler, notice_handler)
        return await self._launcher.backend.attach_run(store, store.find_trace(run), by or get_login_name(), callbacks)

    # Background runs, for servers. Their workflow files must be inside the project.

    async def submit_run(self, request: RunRequest, before_start: StartHook | None = None) -> str:
        """Start a run in the background, and return its ID as soon as its trace exists. Raises as `start_run` does."""
        return await self._get_background_runs().submit_run(request, before_start)

    async def resume_run(self, run_id: str, options: Options, before_start: StartHook | None = None) -> str:
        """Resume a run in the background, with the file and settings that its trace names. Return the new run's ID."""
        return await self._get_background_runs().resume_run(run_id, options, before_start)

    async def answer_question(self, run_id: str, options: Options, before_start: StartHook | None = None) -> str:
        """Resume a run with `options["answers"]`. If it is an active background run, pause it first."""
        from nika.application.live_answers import pause_for_answers

        if active_run := self._get_background_runs().active.get(run_id):
            options = await pause_for_answers(active_run, options, self.project.store)
        return await self.resume_run(run_id, options, before_start)

    async def start_once(self, key: str | None, request_body: object, start_run: RunStarter) -> Submission:
        """Call `start_run` unless the idempotency key `key` has already started a run.

        Args:
            key: The idempotency key. With None, the run is always started.
            request_body: A JSON-serializable value that a repeated request must match.
            start_run: `submit_run`, `resume_run` or `answer_question`, with every argument but `before_start` bound.
        """
        from asyncio import shield

        from nika.application.idempotency import Submission, start_once

        if key is None:
            return Submission(await start_run(None), is_new=True)
        # Shielded, so that the key stays locked until it names its run.
        return await shield(start_once(self.project.store, key, request_body, start_run))

    async def wait_for_run(self, run_id: str) -> None:
        """Return once a run has ended or paused, or can no longer be followed. Cancelling this does not affect it.

        It returns at once for a local run of another process.
        """
        from asyncio import wait

        if active_run := self._get_background_runs().active.get(run_id):
            await wait([active_run.task])
        elif self.is_remote and self.project.store.read_summary(run_id).state == "running":
            await (await self.attach_run(run_id)).wait()

    @property
    def is_remote(self) -> bool:
        """Whether runs continue after this process exits."""
        return self._backend is not None and self._backend.is_remote

    @property
    def background_run_count(self) -> int:
        """The number of background runs that are active or being prepared."""
        return self._background_runs.count if self._background_runs else 0

    def find_background_run(self, run_id: str) -> RunHandle | None:
        """Return the handle of an active background run. The service waits for it, so the caller must not."""
        active_run = self._background_runs.active.get(run_id) if self._background_runs else None
        return active_run.handle if active_run else None

    async def aclose(self) -> None:
        """Refuse new background runs, cancel the local ones and detach from the remote ones. All can be resumed."""
        await self._get_background_runs().aclose(SHUTDOWN_REASON)

    @cached_property
    def _launcher(self) -> RunLauncher:
        from nika.application.launcher import RunLauncher
        from nika.application.local_backend import LocalBackend

        return RunLauncher(self.project, self._backend or LocalBackend(), self._offload)

    def _get_background_runs(self) -> BackgroundRuns:
        """Only coroutines call this, so two threads never create the object at once."""
        from nika.application.background_runs import BackgroundRuns

        if self._background_runs is None:
            self._background_runs = BackgroundRuns(self._launcher)
        return self._background_runs
