"""The results that a test case gives in place of real effects. The field names are the keys of a case file."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import UNSET, Struct

from nika.errors import NikaError
from nika.models.messages import Reply
from nika.trace.unit_key import Iteration, Unit, UnitKey


class _Stub(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys with which any stub fails. `error` is the message."""

    error: str | None = None
    transient: bool = False
    code: str | None = None
    details: dict[str, Any] = {}

    def raise_error(self, default_code: str, *, unbilled: bool = False) -> None:
        """Raise the stub's error, if it has one."""
        if self.error is not None:
            code = self.code or default_code
            raise NikaError(code, self.error, transient=self.transient, details=self.details, unbilled=unbilled)


class ModelStub(_Stub, frozen=True):
    """A model's reply: text or JSON (`say`), a tool call (`call` with `args`), a whole `reply`, or an `error`."""

    say: Any = UNSET
    call: str | None = None
    args: dict[str, Any] = {}
    reply: Reply | None = None

    def __post_init__(self) -> None:
        if self.say is UNSET and self.call is None and self.reply is None and self.error is None:
            raise ValueError("a reply needs `say`, `call` or `error`")

    def list_tool_names(self) -> list[str]:
        """Return the names of the tools that the reply calls."""
        return [call.name for call in self.reply.calls] if self.reply else [self.call] if self.call else []


class ProcessStub(_Stub, frozen=True):
    """The output and exit code of a process."""

    stdout: Any = UNSET
    stderr: Any = ""
    exit_code: int = 0


class ToolStub(_Stub, frozen=True):
    """The `result` or the `error` of a tool that reaches outside the project, or of the one that `tool` names."""

    result: Any = None
    tool: str | None = None


class StubQueue[T]:
    """Hands out the stubs of one section of a case, which holds one stub or a list of them by task address."""

    def __init__(self, stubs: Mapping[str, T | list[T]]) -> None:
        self._stubs: dict[str, list[T]] = {
            address: entry if isinstance(entry, list) else [entry] for address, entry in stubs.items()
        }
        self._use_counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[T]:
        return (stub for stubs in self._stubs.values() for stub in stubs)

    def get_next_stub(self, unit: Unit) -> T | None:
        """Return the next stub for `unit`, or else for its item or its task. The last of a list repeats."""
        stub = self.peek_next_stub(unit)
        self._use_counts[self._select_address(unit)] += 1
        return stub

    def peek_next_stub(self, unit: Unit) -> T | None:
        """Like `get_next_stub`, but the stub stays the next."""
        address = self._select_address(unit)
        stubs = self._stubs.get(address)
        return stubs[min(self._use_counts[address], len(stubs) - 1)] if stubs else None

    def _select_address(self, unit: Unit) -> str:
        item_address = UnitKey(segment for segment in unit.address if not isinstance(segment, Iteration))
        candidates = (address for address in (str(unit), str(item_address)) if address in self._stubs)
        return next(candidates, str(unit.address.strip_items()))

    def list_unused_addresses(self) -> list[str]:
        return [address for address in self._stubs if address not in self._use_counts]
