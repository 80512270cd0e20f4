"""Maps a run's events to OpenTelemetry spans: the run, its tasks, and their calls. It imports no OpenTelemetry code.

Names and attributes follow release 0.1.0 of the semantic conventions for generative AI. Spans carry names, times,
counts and error codes. Prompts and answers are included only on request, and other values never.
"""

from typing import Any, Protocol, assert_never

from msgspec import Struct

from nika.language.values import to_json, to_plain
from nika.trace import events
from nika.trace.checkpoint import ErrorRecord
from nika.trace.status import RunStatus, TaskStatus
from nika.trace.unit_key import UnitKey

SCOPE_NAME = "nika-py"
SERVICE_NAME = "nika"
_PROVIDER_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}

type AttributeValue = str | bool | int | float | list[str]


class Span(Struct, kw_only=True, eq=False):
    """A span. Its name and attributes may change until it ends."""

    parent: Span | None
    name: str
    started_ns: int
    is_client: bool = False
    attributes: dict[str, AttributeValue] = {}
    error_code: str | None = None

    def set_attributes(self, attributes: dict[str, AttributeValue | None]) -> None:
        """Set those of `attributes` that are not None."""
        self.attributes |= {name: value for name, value in attributes.items() if value is not None}

    def set_operation(self, operation: str, subject: str, subject_attribute: str) -> None:
        """Name this span as the generative AI `operation` on `subject`."""
        self.name = f"{operation} {subject}"
        self.set_attributes({"gen_ai.operation.name": operation, subject_attribute: subject})

    def set_error(self, error: ErrorRecord | None) -> None:
        if error:
            self.error_code = self.attributes["error.type"] = error["code"]


class SpanSink(Protocol):
    """Receives each span twice. A span starts after its parent."""

    def start_span(self, span: Span) -> None: ...

    def end_span(self, span: Span, ended_ns: int) -> None: ...


class SpanMapper:
    """Passes the spans of one trace to `sink`. With `includes_content`, model calls have their prompt and answer."""

    def __init__(self, sink: SpanSink, *, includes_content: bool = False) -> None:
        self._sink = sink
        self._includes_content = includes_content
        self._run: Span | None = None
        self._tasks: dict[UnitKey, Span] = {}  # the running ones, by address
        self._effects: dict[UnitKey, tuple[events.EffectStarted, int]] = {}  # those in flight, with their start
        self._cost_usd = 0.0
        self._now_ns = 0

    def add_event(self, event: events.TraceEvent, timestamp_ns: int) -> None:
        """Start, update or end the spans that `event` concerns."""
        self._now_ns = timestamp_ns
        match event:
            case events.EffectStarted():
                self._effects[event.unit.key] = event, timestamp_ns
            case events.CallEnded():
                self._add_call(event)
            case events.TaskStarted():
                self._start_task(event)
            case events.AgentTurnStarted() if task := self._tasks.get(event.unit.task_address):
                task.set_operation("invoke_agent", str(event.unit.key.strip_items()), "gen_ai.agent.name")
            case events.IterationEnded() if task := self._tasks.get(event.unit.task_address):
                if event.status is not TaskStatus.FAILURE and isinstance(
                    count := task.attributes["nika.iterations"], int
                ):
                    task.attributes["nika.iterations"] = count + 1
            case events.TaskEnded() if task := self._tasks.get(event.unit.task_address):
                task.set_attributes({"nika.cached": event.is_cached})
                task.set_error(event.error if event.status is TaskStatus.FAILURE else None)
                self._end_task(event.unit.task_address, event.status)
            case events.TaskWaiting():
                self._end_task(event.unit.task_address, TaskStatus.WAITING)
            case events.RunStarted():
                self._start_run(event)
            case events.RunEnded() if self._run:
                self._run.set_error(event.error)
                self._cost_usd = event.spend.cost_usd if event.spend else self._cost_usd
                self.end_open_spans(event.status)

    def end_open_spans(self, status: RunStatus = RunStatus.RUNNING) -> None:
        """End the run's span with `status`, and those of its running tasks, at the time of the latest event."""
        task_status = TaskStatus.INTERRUPTED if status is RunStatus.INTERRUPTED else TaskStatus.RUNNING
        for address in reversed(list(self._tasks)):
            self._end_task(address, task_status)
        if self._run:
            self._run.set_attributes({"nika.state": status.value, "nika.cost_usd": self._cost_usd})
            self._sink.end_span(self._run, self._now_ns)
            self._run = None

    def _start_run(self, event: events.RunStarted) -> None:
        self._run = Span(parent=None, name="", started_ns=self._now_ns)
        self._run.set_operation("invoke_workflow", event.workflow_name, "gen_ai.agent.name")
        self._run.set_attributes({"nika.run": event.run_id, "nika.resumed_from": event.resumed_from})
        self._sink.start_span(self._run)

    def _start_task(self, event: events.TaskStarted) -> None:
        address = event.unit.task_address
        self._end_task(address, TaskStatus.CANCELLED)  # a caller's retry starts it again
        parent = self._tasks.get(address.caller.task, self._run)
        span = self._tasks[address] = Span(parent=parent, name=event.unit.task_text, started_ns=self._now_ns)
        iteration_indexes = [index for _, index in address.iter_iterations()]
        span.set_attributes(
            {
                "nika.task": event.unit.task_text,
                "nika.verb": event.label,
                "nika.cached": False,
                "nika.iteration": iteration_indexes[-1] if iteration_indexes else None,
                "nika.iterations": 0 if event.max_iterations else None,
            }
        )
        self._sink.start_span(span)

    def _end_task(self, address: UnitKey, status: TaskStatus) -> None:
        if span := self._tasks.pop(address, None):
            span.set_attributes({"nika.status": status.value})
            self._sink.end_span(span, self._now_ns)

    def _add_call(self, event: events.CallResultEvent) -> None:
        started, started_ns = self._effects.pop(event.unit.key, (None, self._now_ns))
        self._cost_usd += event.spend.cost_usd if event.spend else 0.0
        span = Span(parent=self._tasks.get(event.unit.task_address, self._run), name="", started_ns=started_ns)
        match event:
            case events.ModelReplied():
                _describe_model_call(span, event)
                if self._includes_content:
                    _add_content(span, started.input_text if started else None, to_plain(event.value))
            case events.ToolInvoked():
                span.set_operation("execute_tool", event.tool, "gen_ai.tool.name")
            case events.ProcessEnded():
                span.name, span.is_client = "process", True
            case events.ToolsListed():
                span.name, span.is_client = "tools", True
            case events.QuestionAnswered():
                span.name = "question"
            case events.CallOverridden():
                span.name = "call"
            case events.WorkflowCallFailed():
                span.name = "workflow"
            case events.EffectConfirmed():
                span.name = "effect"
            case events.ItemsSelected():
                return
            case _:
                assert_never(event)
        span.set_attributes({"nika.item": event.unit.item_index, "nika.iteration": event.unit.iteration})
        span.set_error(event.error)
        self._sink.start_span(span)
        self._sink.end_span(span, self._now_ns)


def _describe_model_call(span: Span, event: events.ModelReplied) -> None:
    provider, _, model = event.model.partition("/")
    reply = to_plain(event.value) or {}  # a `Reply` in a live run, and a dict in a stored one
    usage = reply.get("usage") or {}
    span.is_client = True
    span.set_operation("chat" if reply.get("scores") is None else "classify", model, "gen_ai.request.model")
    span.set_attributes(
        {
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.response.finish_reasons": [_get_finish_reason(reply)] if reply else None,
            "gen_ai.usage.input_tokens": usage.get("input_tokens"),
            "gen_ai.usage.output_tokens": usage.get("output_tokens"),
            "gen_ai.usage.cache_read.input_tokens": usage.get("cached_tokens"),
            "gen_ai.usage.cache_write.input_tokens": usage.get("written_tokens"),
            "nika.cost_usd": event.spend.cost_usd if event.spend else None,
        }
    )


def _get_finish_reason(reply: dict[str, Any]) -> str:
    return str(reply.get("finish") or ("tool_call" if reply.get("calls") else "stop"))


def _add_content(span: Span, prompt: str | None, reply: dict[str, Any] | None) -> None:
    def format_messages(role: str, text: str, **fields: str) -> str:
        return to_json([{"role": role, "parts": [{"type": "text", "content": text}], **fields}]).decode()

    if prompt:
        span.attributes["gen_ai.input.messages"] = format_messages("user", prompt)
    if reply:
        text, reason = reply.get("text", ""), _get_finish_reason(reply)
        span.attributes["gen_ai.output.messages"] = format_messages("assistant", text, finish_reason=reason)
