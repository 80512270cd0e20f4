"""What happened inside each task, for `nika trace show`: the steps of agents, iterations, answers and recoveries."""

from collections import Counter, defaultdict, deque
from typing import Any

from nika.catalog.formatting import format_count
from nika.cli.event_text import describe_error, describe_recovery, indent_text
from nika.language.templates import format_as_text
from nika.security.secrets import mask_tokens
from nika.trace import events
from nika.trace.status import TaskStatus

_MAX_STEPS = 30
_MAX_STEP_LENGTH = 200


class StepHistory:
    """Collects the latest steps of each task, in memory that does not grow with the trace."""

    def __init__(self) -> None:
        self._steps: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_MAX_STEPS))
        self._step_counts: Counter[str] = Counter()
        self._agent_tasks: set[str] = set()

    def add_event(self, event: events.TraceEvent) -> None:
        """Record the steps that `event` describes, if any."""
        if not isinstance(event, events.UnitEvent):
            return
        task, item_index = event.unit.task_text, event.unit.item_index
        if isinstance(event, events.AgentTurnStarted):
            self._agent_tasks.add(task)
        for step in _describe_steps(event, is_agent=task in self._agent_tasks):
            prefix = "" if item_index is None else f"item {item_index}: "
            prefix += "" if event.unit.iteration is None else f"iteration {event.unit.iteration}: "
            text = prefix + " ".join(step.split())
            self._steps[task].append(text if len(text) <= _MAX_STEP_LENGTH else text[: _MAX_STEP_LENGTH - 1] + "…")
            self._step_counts[task] += 1

    def format_steps(self, task: str) -> list[str]:
        """Return the indented lines for the task whose printed address is `task`."""
        steps = list(self._steps.get(task, ()))
        if omitted_count := self._step_counts[task] - len(steps):
            steps.insert(0, f"… {format_count(omitted_count, 'earlier step')}")
        return [indent_text(step) for step in steps]


def _describe_steps(event: events.UnitEvent, *, is_agent: bool) -> list[str]:
    match event:
        case events.QuestionAnswered():
            return [f"{event.answered_by} answered {_format_value(event.value)}"]
        case events.IterationEnded(error=dict(error)):
            return [describe_error(error)]
        case events.IterationEnded():
            return [_format_value(event.output) if event.status is TaskStatus.SUCCESS else event.status]
        case events.TaskRecovered() if event.error:
            return [describe_recovery(event.error)]
        case events.ModelReplied() if is_agent and event.value:
            return _describe_reply(event.value)
        case events.AgentReprompted():
            return [f"corrected: {event.reason}"]
        case events.AgentCompacted():
            method = ", with a summary" if event.has_summary else ""
            return [f"compacted from about {event.previous_tokens:,} to {event.remaining_tokens:,} tokens{method}"]
        case events.ToolInvoked() | events.ProcessEnded() if is_agent and event.error:
            return [f"← {describe_error(event.error)}"]
        case events.ProcessEnded() if is_agent:
            return [f"← exit code {event.value['exit_code']}"]
        case _:
            return []


def _describe_reply(reply: dict[str, Any]) -> list[str]:
    steps = [f"said: {_format_value(reply['text'])}"] if reply.get("text") else []
    return steps + [f"→ {call['name']} {_format_value(call.get('args') or '')}" for call in reply.get("calls", ())]


def _format_value(value: object) -> str:
    return format_as_text(mask_tokens(value))
