"""Follows one run from a terminal. Outputs go to standard output, and everything else to standard error.

A signal cancels a local run, and a second one skips its unwind tasks. For a remote run only Ctrl-C does that: any
other signal, or a third Ctrl-C, detaches and leaves the run on the cluster.
"""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from nika.application.backend import RunCallbacks, RunRequest
from nika.application.options import validate_options
from nika.application.preparation import InvalidWorkflowError
from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService
from nika.cli.exit_status import ExitStatus
from nika.cli.findings import print_findings, sanitize_text
from nika.cli.progress import ProgressPrinter
from nika.cli.summary import ResumeCommand, print_json, print_summary
from nika.project.settings import UntrustedProjectError
from nika.trace.codec.encoding import format_json_line
from nika.trace.status import RunStatus

if TYPE_CHECKING:
    from nika.application.backend import QuestionHandler, RunBackend, RunHandle
    from nika.application.options import Options
    from nika.application.result import Result
    from nika.trace.events import TraceEntry

type _HandleOpener = Callable[[RunCallbacks], Awaitable[RunHandle]]

_HANDLED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MAX_REMOTE_CANCELLATIONS = 2


class RunSession:
    """One `nika run`, `nika try` or `nika triggers fire`.

    Args:
        options: The run options.
        backend: Executes the run. By default, it executes in this process.
        as_json: Whether to print the trace's lines instead of the outputs.
    """

    _handle: RunHandle
    result: Result | None = None  # not returned from the coroutine, because `asyncio.run` would take its large repr

    def __init__(self, options: Options, backend: RunBackend | None = None, *, as_json: bool = False) -> None:
        self._options = validate_options(options)
        project = ProjectDirectory(options.get("cwd"), options.get("config"))
        self._service = WorkflowService(project, backend, offload=False)
        self._is_remote = self._service.is_remote
        self._as_json = as_json
        self._is_interactive = sys.stderr.isatty() and sys.stdin.isatty()
        self._signal_count = 0
        self._stdout_error: OSError | None = None

    def run_workflow(self, path: str) -> int:
        """Start or resume the workflow at `path`, report on it, and return the exit status."""
        self._is_interactive &= path != "-"
        request = RunRequest(path, self._options, stream_responses=sys.stderr.isatty())

        async def start_run(callbacks: RunCallbacks) -> RunHandle:
            handle = await self._service.start_run(
                request, callbacks.observers, callbacks.question_handler, notice_handler=callbacks.notice_handler
            )
            if self._is_remote and callbacks.notice_handler:
                callbacks.notice_handler(f"Run {handle.id} is on the cluster.")
            return handle

        try:
            self._follow_after_trust(start_run)
        except InvalidWorkflowError as error:
            print_findings(error.report, sys.stderr, hints=False)
            print(f"{path} is refused, and nothing ran.", file=sys.stderr)
            return ExitStatus.REFUSED
        return self._report_result(path, self._options.get("config"))

    def attach_run(self, run: str) -> int:
        """Follow the remote `run` (a run ID, a trace's path or `last`), report on it, and return the exit status."""

        def attach_run(callbacks: RunCallbacks) -> Awaitable[RunHandle]:
            return self._service.attach_run(
                run,
                callbacks.observers,
                callbacks.question_handler,
                notice_handler=callbacks.notice_handler,
                by=self._options.get("by"),
            )

        asyncio.run(self._follow_run(attach_run))
        manifest = self._handle.state.manifest
        return self._report_result(manifest.workflow_path, manifest.config_directory)

    def _follow_after_trust(self, open_handle: _HandleOpener) -> None:
        """Follow the run. If the project is untrusted, ask the user for trust and try once more."""
        try:
            asyncio.run(self._follow_run(open_handle))
        except UntrustedProjectError as error:
            from nika.cli.trust import ask_for_trust

            if not (self._is_interactive and ask_for_trust(error.project)):
                raise
            asyncio.run(self._follow_run(open_handle))

    async def _follow_run(self, open_handle: _HandleOpener) -> None:
        view, question_handler = self._create_view()
        observers = [self._print_trace_line, view.observe_entry] if self._as_json else [view.observe_entry]
        self._handle = await open_handle(RunCallbacks(observers, question_handler, view.print_notice))
        self._install_signal_handlers()
        try:
            with view.follow_run(self._handle):
                self.result = await self._handle.wait()
        except asyncio.CancelledError:
            if not self._is_remote:
                raise
            command = shlex.join(["nika", "run", *self._handle.backend_flags, "--attach", self._handle.id])
            with suppress(OSError):
                print(sanitize_text(f"The run is still on the cluster: {command}"), file=sys.stderr)
            raise KeyboardInterrupt from None

    def _create_view(self) -> tuple[ProgressPrinter, QuestionHandler | None]:
        if not sys.stderr.isatty():
            return ProgressPrinter(), None
        from nika.cli.live import LiveView
        from nika.cli.terminal_questions import TerminalPrompter

        view = LiveView()
        return view, TerminalPrompter(view).ask_question if self._is_interactive else None

    def _install_signal_handlers(self) -> None:
        follower = asyncio.current_task()

        def handle_signal(received: signal.Signals) -> None:
            self._signal_count += 1
            cancels_remote_run = received is signal.SIGINT and self._signal_count <= _MAX_REMOTE_CANCELLATIONS
            if cancels_remote_run or not self._is_remote:
                self._handle.cancel(f"interrupted by {received.name}", force=self._signal_count > 1)
            elif follower:
                follower.cancel()

        for handled in _HANDLED_SIGNALS:
            if signal.getsignal(handled) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(handled, handle_signal, handled)

    def _print_trace_line(self, entry: TraceEntry) -> None:
        try:
            sys.stdout.buffer.write(format_json_line(entry))
            sys.stdout.buffer.flush()
        except OSError as error:  # the run continues, and the error is raised after it
            self._stdout_error = None if isinstance(error, BrokenPipeError) else error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _report_result(self, path: str, config_directory: str | os.PathLike[str] | None) -> int:
        result = self.result
        assert result is not None
        if result.state == RunStatus.SUCCESS and not self._as_json:
            print_json(result.outputs)
        command = ResumeCommand(path, result.id, config_directory, self._options.get("cwd"), self._handle.backend_flags)
        print_summary(result, command)
        if self._stdout_error:
            raise self._stdout_error
        match result.state:
            case RunStatus.SUCCESS:
                return ExitStatus.OK
            case RunStatus.PAUSED:
                return ExitStatus.PAUSED
            case RunStatus.CANCELLED if self._signal_count:
                return ExitStatus.INTERRUPTED
            case _:
                return ExitStatus.FAILED
