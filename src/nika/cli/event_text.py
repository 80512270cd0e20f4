"""Formats tasks and events as terminal text, for both a live run and `nika trace show`."""

from nika.catalog.formatting import format_count, format_duration
from nika.cli.findings import Colorizer, sanitize_text
from nika.language.values import to_json
from nika.security.secrets import mask_tokens
from nika.trace import events
from nika.trace.checkpoint import ErrorRecord
from nika.trace.reducer import MAX_LISTED_FAILURES, TaskState, format_item_failures
from nika.trace.status import Cause, Decision, TaskStatus

_MAX_ERROR_MESSAGE_LENGTH = 200  # in the line of a retry or a recovery
_WORKFLOW_RETRY_NOTE = "`retry` keeps the workflow's finished tasks. To run all of them again, use `loop`."
_BENIGN_BLOCKER_PHRASES = {TaskStatus.SUCCESS: "succeeded", TaskStatus.SKIPPED: "was skipped"}
_STATUS_SYMBOLS = {
    TaskStatus.SUCCESS: ("✔", "green"),
    TaskStatus.FAILURE: ("✘", "red"),
    TaskStatus.SKIPPED: ("○", "blue"),
    TaskStatus.CANCELLED: ("⊘", "yellow"),
    TaskStatus.WAITING: ("‖", "yellow"),
    TaskStatus.INTERRUPTED: ("?", "yellow"),
    TaskStatus.RUNNING: ("…", "blue"),
    TaskStatus.PENDING: ("·", "blue"),
}


def indent_text(text: str, indent: str = "    ") -> str:
    """Return `text` without control characters, and with `indent` before each line."""
    return "\n".join((indent + sanitize_text(line)).rstrip() for line in text.splitlines())


def describe_error(error: ErrorRecord, max_message_length: int | None = None) -> str:
    """Return `CODE: message`, with secrets masked."""
    return f"{error['code']}: {mask_tokens(error['message'])[:max_message_length]}"


def describe_recovery(error: ErrorRecord) -> str:
    """Return the phrase for a failure that `on_error` recovered from."""
    return f"recovered from {describe_error(error, _MAX_ERROR_MESSAGE_LENGTH)}"


def describe_task_progress(task: TaskState) -> list[str]:
    """Return phrases for what `task` calls, and for its items, turns, attempts and spend so far."""
    details = [task.note] if task.note else []
    if task.items is not None:
        details.append(f"{task.items_done:,} of {format_count(task.items, 'item')}")
    elif task.max_iterations is not None:
        details.append(f"{task.iterations_done:,} of at most {format_count(task.max_iterations, 'iteration')}")
    elif task.turns:
        details.append(format_count(task.turns, "turn"))
    if task.attempts > 1:
        details.append(format_count(task.attempts, "attempt"))
    if task.spend.model_calls:
        details.append(task.spend.format_model_usage())
    return details


def format_task_heading(task: TaskState, colorize: Colorizer) -> str:
    """Return the line with the status, name and details of `task`."""
    if task.cached:
        return f"{colorize('↷', 'blue')} {task.name} cache hit (resume)"
    details = _describe_task_status(task)
    if task.failures and task.status is TaskStatus.SUCCESS:
        details.append(f"{format_count(len(task.failures), 'failure')} handled by `on_error`")
    elif task.cause is Cause.RECOVERED:
        details.append("recovered by `on_error`")
    return f"{colorize(*_STATUS_SYMBOLS[task.status])} {task.name}  {sanitize_text(' · '.join(details))}"


def format_task_failures(task: TaskState, max_items: int | None = MAX_LISTED_FAILURES) -> list[str]:
    """Return the indented lines for the error of `task`, and for at most `max_items` of its failed items."""
    if not task.error and not task.failures:
        return []
    item_lines = format_item_failures(task.failures, max_items)
    if task.error:  # its message already lists the first failed items
        remaining = item_lines[MAX_LISTED_FAILURES:] if max_items is None else []
        return [indent_text(line) for line in (describe_error(task.error), *map(mask_tokens, remaining))]
    return [indent_text(mask_tokens(line)) for line in item_lines]


def format_event(event: events.TraceEvent, colorize: Colorizer) -> str | None:
    """Return the line for a log message, a retry or a directive, or None for any other event."""
    match event:
        case events.TaskLogged():
            data = f" {to_json(mask_tokens(event.data)).decode()}" if event.has_data else ""
            return indent_text(f"{event.level} [{event.unit}] {mask_tokens(event.message)}{data}", "  ")
        case events.TaskRetrying() if event.error:
            next_attempt = f"attempt {event.attempt + 1} in {format_duration(event.delay_ms)}"
            cause = sanitize_text(describe_error(event.error, _MAX_ERROR_MESSAGE_LENGTH))
            line = f"{colorize('↻', 'yellow')} {event.unit}  {next_attempt}, after {cause}"
            return (
                f"{line}\n{indent_text(_WORKFLOW_RETRY_NOTE)}"
                if event.is_workflow_call and event.attempt == 1
                else line
            )
        case events.SupervisorDirected():
            return _format_directive(event, f"supervisor `{event.supervisor}`", event.message, colorize)
        case events.RunControlled():
            return _format_directive(event, event.requested_by, None, colorize)
        case _:
            return None


def _describe_task_status(task: TaskState) -> list[str]:
    if task.blocked_as in _BENIGN_BLOCKER_PHRASES:
        return [f"not needed, since `{task.blocked_by}` {_BENIGN_BLOCKER_PHRASES[task.blocked_as]}"]
    if task.status is TaskStatus.CANCELLED:
        return [f"blocked by `{task.blocked_by}`" if task.blocked_by else "cancelled"]
    details = describe_task_progress(task)
    if task.status not in (TaskStatus.SUCCESS, TaskStatus.FAILURE):
        return [task.status, *details]
    return details if task.duration_ms is None else [*details, format_duration(task.duration_ms)]


def _format_directive(
    event: events.SupervisorDirected | events.RunControlled, author: str, message: str | None, colorize: Colorizer
) -> str:
    text = f"{author}: {event.directive} {event.target or ''}".rstrip()
    reason = f"denied, {event.denial_reason}" if event.decision is Decision.DENY else message
    if reason:
        text += f" ({mask_tokens(reason)})"
    return f"{colorize('!', 'yellow')} {sanitize_text(text)}"
