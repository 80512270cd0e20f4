"""A run's progress on a terminal: finished work scrolls up, and running tasks are redrawn below it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, override

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from nika.catalog.formatting import format_count, format_duration
from nika.cli.event_text import describe_task_progress
from nika.cli.findings import sanitize_text
from nika.cli.progress import ProgressPrinter, list_silent_calls
from nika.trace.status import TaskStatus

if TYPE_CHECKING:
    from nika.application.backend import RunHandle
    from nika.trace.reducer import TaskState

_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_TASK_ROWS = 12
_MAX_ANSWER_LINES = 6
_MAX_WRAPPED_LENGTH = 4000
_ANSWER_INDENT = "    "
_REDRAW_INTERVAL_SECONDS = 0.1
_UNFINISHED_STATUSES = (TaskStatus.PENDING, TaskStatus.RUNNING, TaskStatus.WAITING)


class LiveView(ProgressPrinter):
    """Adds a redrawn table of the running tasks to the lines of `ProgressPrinter`."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False)
        self._handle: RunHandle | None = None  # set while a run is followed
        self._display: Live | None = None
        self._redraw_timer: asyncio.TimerHandle | None = None
        self._started_at = time.monotonic()
        self._is_suspended = False

    @override
    @contextmanager
    def follow_run(self, handle: RunHandle) -> Iterator[None]:
        with super().follow_run(handle):
            self._handle, self._started_at = handle, time.monotonic()
            self._start_display()
            try:
                yield
            finally:
                self._handle = None
                self._stop_display()

    @contextmanager
    def suspend_display(self) -> Iterator[None]:
        """Stop drawing while the block uses the terminal. Progress lines are buffered until it ends."""
        self._stop_display()
        self.flush_lines()
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False
            self.flush_lines()
            self._start_display()

    @override
    def flush_lines(self) -> None:
        if not self._is_suspended:
            super().flush_lines()

    @override
    def _report_silent_calls(self, handle: RunHandle, durations: object) -> None:
        """The table shows them."""

    @override
    def _write_text(self, text: str) -> None:
        self._console.print(Text.from_ansi(text), soft_wrap=True)

    def _start_display(self) -> None:
        if self._handle is not None:
            self._display = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=True
            )
            self._display.start()
            self._redraw_display(self._display, self._handle)

    def _stop_display(self) -> None:
        if self._redraw_timer:
            self._redraw_timer.cancel()
        if self._display:
            with suppress(OSError):
                self._display.stop()

    def _redraw_display(self, display: Live, handle: RunHandle) -> None:
        rows = _build_rows(handle, time.monotonic() - self._started_at, self._console)
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        with suppress(OSError):
            display.update(Group(*rows), refresh=True)
        loop = asyncio.get_running_loop()
        self._redraw_timer = loop.call_later(_REDRAW_INTERVAL_SECONDS, self._redraw_display, display, handle)


def _build_rows(handle: RunHandle, elapsed_seconds: float, console: Console) -> list[Text]:
    tasks = handle.state.tasks.values()
    running_tasks = [task for task in tasks if task.status is TaskStatus.RUNNING]
    spinner = _SPINNER_FRAMES[int(elapsed_seconds / _REDRAW_INTERVAL_SECONDS) % len(_SPINNER_FRAMES)]
    responses = {response.unit.task_text: response for response in reversed(handle.responses.list_responses())}
    waiting_tasks = {call.unit.task_text for call in list_silent_calls(handle)} - responses.keys()
    line_count = _MAX_ANSWER_LINES if len(responses) == 1 else 1
    rows = []
    for task in running_tasks[:_MAX_TASK_ROWS]:
        details = _describe_running_task(task, handle, is_waiting=task.name in waiting_tasks)
        rows.append(Text.assemble((spinner, "cyan"), f" {task.name}  ", (details, "dim")))
        if response := responses.get(task.name):
            rows += _format_last_lines(response.text, line_count, console)
    if len(running_tasks) > _MAX_TASK_ROWS:
        rows.append(Text(f"  and {len(running_tasks) - _MAX_TASK_ROWS:,} more running", "dim"))
    finished_count = sum(task.status not in _UNFINISHED_STATUSES for task in tasks)
    totals = [
        f"{finished_count:,} of {format_count(len(tasks), 'task')}",
        str(handle.state.total_spend),
        format_duration(elapsed_seconds * 1000),
    ]
    return [*rows, Text(" · ".join(filter(None, totals)), "bold")]


def _format_last_lines(text: str, line_count: int, console: Console) -> list[Text]:
    """Return the last `line_count` rows that `text` takes on the terminal."""
    width = max(1, console.width - len(_ANSWER_INDENT))
    lines = [line for line in text.splitlines() if line.strip()][-line_count:]
    rows = [row for line in lines for row in Text(sanitize_text(line[-_MAX_WRAPPED_LENGTH:])).wrap(console, width)]
    return [Text.assemble(_ANSWER_INDENT, row) for row in rows[-line_count:]]


def _describe_running_task(task: TaskState, handle: RunHandle, *, is_waiting: bool) -> str:
    details = describe_task_progress(task)
    if is_waiting:
        details.append("waiting for the model")
    if task.started_ns and not handle.state.manifest.has_virtual_clock:
        details.append(format_duration((time.time_ns() - task.started_ns) / 1e6))
    return sanitize_text(" · ".join(details))
