"""A run's progress as plain lines on standard error: one for each finished task and notable event."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from nika.catalog.formatting import format_duration
from nika.cli.event_text import describe_recovery, format_event, format_task_failures, format_task_heading, indent_text
from nika.cli.findings import Colorizer, print_retained_models
from nika.security.sandbox import UNCONFINED_BACKEND_NAME
from nika.trace import events

if TYPE_CHECKING:
    from nika.application.backend import RunHandle
    from nika.trace.reducer import RunState
    from nika.trace.unit_key import UnitKey

type _CallKey = tuple[UnitKey, int]  # the unit and the step

_FLUSH_DELAY_SECONDS = 0.05  # lines are written in batches
_SILENCE_POLL_SECONDS = 5
_FIRST_SILENCE_REPORT_SECONDS = 15
_SILENCE_REPORT_INTERVAL_SECONDS = 60
_REPORTED_EVENT_TYPES = frozenset(
    (
        *(events.RunStarted, events.TaskEnded, events.TaskRecovered, events.TaskLogged, events.TaskRetrying),
        *(events.SupervisorDirected, events.RunControlled),
    )
)


def list_silent_calls(handle: RunHandle) -> list[events.EffectStarted]:
    """Return the model calls in flight whose answer has not begun to arrive."""
    answering_keys = {response.unit.key for response in handle.responses.list_responses()}
    effects = handle.state.effects_in_flight
    return [effect for key, effect in effects.items() if effect.model and key not in answering_keys]


class ProgressPrinter:
    """Pass `observe_entry` as an observer of a run, then wait for the run inside `follow_run`."""

    def __init__(self) -> None:
        self.colorize = Colorizer(sys.stderr)
        self._state: RunState | None = None
        self._early_entries: list[events.TraceEntry] = []  # those that arrived before the run's handle
        self._pending_lines: list[str] = []
        self._silence_timer: asyncio.TimerHandle | None = None

    @contextmanager
    def follow_run(self, handle: RunHandle) -> Iterator[None]:
        """Report on the run of `handle` while the block executes."""
        self._state = handle.state
        for entry in self._early_entries:
            self.observe_entry(entry)
        self._report_silent_calls(handle, {})
        try:
            yield
        finally:
            if self._silence_timer:
                self._silence_timer.cancel()
            self.flush_lines()

    def observe_entry(self, entry: events.TraceEntry) -> None:
        """Queue the lines that report `entry`, if it has any."""
        if type(entry.event) not in _REPORTED_EVENT_TYPES:
            return
        if self._state is None:
            self._early_entries.append(entry)
        elif isinstance(entry.event, events.RunStarted):
            self._print_settings(entry.event)
        elif text := self._format_event(entry.event, self._state):
            if not self._pending_lines:
                asyncio.get_running_loop().call_later(_FLUSH_DELAY_SECONDS, self.flush_lines)
            self._pending_lines.append(text)

    def print_notice(self, text: str) -> None:
        """Print a message that is not a trace event, at once."""
        with suppress(OSError):
            self._write_text(indent_text(text, ""))

    def flush_lines(self) -> None:
        """Print the queued lines."""
        lines, self._pending_lines = self._pending_lines, []
        if lines:
            with suppress(OSError):  # a closed terminal must not fail the run
                self._write_text("\n".join(lines))

    def _report_silent_calls(self, handle: RunHandle, durations: dict[_CallKey, int]) -> None:
        """Print a line for each task that has waited long for a model. `durations` is from the previous poll."""
        calls = {(call.unit.key, call.step): call for call in list_silent_calls(handle)}
        durations = {key: durations[key] + _SILENCE_POLL_SECONDS if key in durations else 0 for key in calls}
        due_keys = {
            calls[key].unit.task_text: key
            for key, seconds in durations.items()
            if seconds % _SILENCE_REPORT_INTERVAL_SECONDS == _FIRST_SILENCE_REPORT_SECONDS
        }
        for task_name, key in due_keys.items():
            duration = format_duration(durations[key] * 1000)
            self.print_notice(f"… {task_name}  waiting for {calls[key].model}, for more than {duration}")
        loop = asyncio.get_running_loop()
        self._silence_timer = loop.call_later(_SILENCE_POLL_SECONDS, self._report_silent_calls, handle, durations)

    def _write_text(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def _print_settings(self, manifest: events.RunStarted) -> None:
        with suppress(OSError):
            print_retained_models(manifest.retained_models or {}, sys.stderr)
            if manifest.sandbox == UNCONFINED_BACKEND_NAME:
                self._write_text(f"{self.colorize('!', 'yellow')} The sandbox is off: programs run unconfined.")

    def _format_event(self, event: events.TraceEvent, state: RunState) -> str | None:
        match event:
            case events.TaskEnded():
                task = state.tasks[event.unit.task_text]
                heading = format_task_heading(task, self.colorize)
                return heading if task.cached else "\n".join([heading, *format_task_failures(task)])
            case events.TaskRecovered() if event.error and event.unit.item_index is None:  # items follow their task
                return indent_text(f"{event.unit} {describe_recovery(event.error)}", "  ")
            case _:
                return format_event(event, self.colorize)
