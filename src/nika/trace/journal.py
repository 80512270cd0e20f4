"""The only writer of a trace. It redacts each event, chains it, reduces it and notifies observers, without I/O."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, Protocol

from msgspec.structs import replace

from nika.errors import NikaError
from nika.trace.codec.encoding import encode_event
from nika.trace.codec.lines import Chain
from nika.trace.events import Event, Plain, Redacted, TraceEntry, TraceEvent
from nika.trace.reducer import RunState

type Observer = Callable[[TraceEntry], None]


class Redactor(Protocol):
    def __call__(self, value: Any, /) -> Any:
        """Return `value` with each secret replaced by a token, or the same object if it holds none."""


class TraceSink(Protocol):
    """The destination of a trace. Each method raises OSError if the trace cannot be written."""

    def write(self, line: bytes) -> None:
        """Append `line`, so that it survives the death of this process."""

    def store(self, name: str, data: bytes) -> None:
        """Durably store a value that is too large for its line, as the blob `name`."""

    async def sync(self) -> None:
        """Return once every written line would survive a power failure."""


class Journal:
    """Appends events to one trace.

    Attributes:
        state: The state after the events so far. It is updated before the observers are called.
        write_error: Set when the sink fails. Nothing more is written then, and no effect may begin.
    """

    def __init__(self, sink: TraceSink, chain: Chain, get_time_ns: Callable[[], int], redact: Redactor) -> None:
        self.chain = chain
        self.state = RunState()
        self.observers: list[Observer] = []
        self.write_error: NikaError | None = None
        self._sink = sink
        self._get_time_ns = get_time_ns
        self._redact = redact

    def append(self, event: TraceEvent) -> None:
        """Redact `event` and write it. A failure to write sets `write_error` and does not raise."""
        if sensitive := _find_sensitive_attributes(type(event)):
            values = sensitive.get_values(event)
            if values and (redacted_values := self._redact(values)) is not values:  # one scan covers them all
                event = sensitive.replace_values(event, redacted_values)
        timestamp_ns = self._get_time_ns()
        line = b""
        if self.write_error is None:
            try:
                line = self.chain.encode_frame(encode_event(event, timestamp_ns), self._sink.store)
                self._sink.write(line)
            except OSError as error:
                line = b""
                self._record_write_error(error)
        self.state.apply(event, timestamp_ns)
        for observer in self.observers:
            observer(TraceEntry(event, timestamp_ns, line))

    async def sync(self) -> None:
        """Return once the events so far would survive a power failure, or `write_error` is set."""
        if self.write_error is None:
            try:
                await self._sink.sync()
            except OSError as error:
                self._record_write_error(error)

    def _record_write_error(self, error: OSError) -> None:
        self.write_error = NikaError(
            "NIKA-TRACE-001",
            f"the trace cannot be written ({error.strerror or error}), so the run stopped before its next effect. "
            "Free some disk space, then resume it.",
        )


class _SensitiveAttributes:
    """The attributes of an event type that may hold secrets."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self.get_values = attrgetter(*names)  # returns a tuple, or the value itself for a single name

    def replace_values(self, event: TraceEvent, values: Any) -> TraceEvent:
        """Return a copy of `event` with `values`, which have the shape that `get_values` returns."""
        return replace(event, **dict(zip(self._names, values if len(self._names) > 1 else [values], strict=True)))


@cache
def _find_sensitive_attributes(event_type: type[Event]) -> _SensitiveAttributes | None:
    """Return the attributes that are annotated as neither `Plain` nor `Redacted`, if there are any."""
    names = [
        name
        for base in event_type.__mro__
        if issubclass(base, Event)
        for name, annotation in base.__annotations__.items()
        if getattr(annotation, "__origin__", None) not in (Plain, Redacted)
    ]
    return _SensitiveAttributes(names) if names else None
