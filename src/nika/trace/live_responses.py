"""The answers that models are writing now. They are for display only, and no trace holds them."""

from collections.abc import Callable

from msgspec import Struct

from nika.trace.unit_key import Unit


class TextChunk(Struct, frozen=True):
    """A part of a model's answer, with secrets masked.

    Attributes:
        task: The address of the task or item, such as `summarize[2]`.
        text: The new text.
        offset: The number of characters of this answer before `text`. Zero starts a new answer, as after a retry.
    """

    task: str
    text: str
    offset: int


class LiveResponse(Struct):
    """The text of one call so far."""

    unit: Unit
    parts: list[str] = []
    length: int = 0

    @property
    def text(self) -> str:
        return "".join(self.parts)


class LiveResponses:
    """The answers in progress in one run.

    Attributes:
        observers: Called with each chunk, in the run's event loop. They must not raise.
    """

    def __init__(self) -> None:
        self.observers: list[Callable[[TextChunk], None]] = []
        self._responses: dict[str, LiveResponse] = {}  # by address

    def list_responses(self) -> list[LiveResponse]:
        """Return the answers that have begun and not ended, oldest first. Thread-safe."""
        return list(self._responses.copy().values())

    def append_text(self, unit: Unit, text: str) -> None:
        """Add `text` to the answer of `unit`, and pass it to the observers."""
        if not text:
            return
        address = str(unit)
        response = self._responses.setdefault(address, LiveResponse(unit))
        chunk = TextChunk(address, text, response.length)
        response.parts.append(text)
        response.length += len(text)
        for observer in self.observers:
            observer(chunk)

    def complete_text(self, unit: Unit, text: str) -> None:
        """Make `text` the whole answer of `unit`. If it does not continue the text so far, it starts a new answer."""
        response = self._responses.get(str(unit))
        if response and text.startswith(response.text):
            self.append_text(unit, text[response.length :])
        else:
            self.end_response(unit)
            self.append_text(unit, text)

    def end_response(self, unit: Unit) -> None:
        """Discard the answer of `unit`, whose call has ended."""
        self._responses.pop(str(unit), None)
