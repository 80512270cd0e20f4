"""The identity of a unit of work: a task, one item of a `for_each` task, or one iteration of a `loop`.

A unit has two paths. Its *address* names each item by index, as users do: `caller[2]/task`. Its *key* names each item
by the hash of its content, so that it survives a reordering of the items: `caller[9f86d081884c7d65]/task`. Recorded
results and budget accounts are stored by key. Both paths name an iteration by its index, after the item if there is
one: `rounds@2/task`, `poll[1]@0`. No other module parses or prints either form.
"""

import re
from collections.abc import Iterator
from enum import IntEnum, auto
from functools import lru_cache
from typing import Self

from msgspec import Struct

ITEM_DIGEST_LENGTH = 16
_COMPONENT_PATTERN = r"""(?sx)
    (?P<name>[^/@\[\]]+)
    (?: \[ (?P<digest>[0-9a-f]{16}) (?:\.(?P<occurrence>[0-9]{1,15}))? \]
      | \[ (?P<index>[0-9]{1,15}) \]
      | \[ (?P<supervisor>.*) \. (?P<number>[0-9]{1,15}) \] \Z  # a supervisor may have any name
    )?
    (?: @ (?P<iteration>[0-9]{1,15}) )?
    (?: \[ entry: (?P<entry>[0-9a-f]{16}) \] \Z )?
    (?: /(?!\Z) | \Z )
"""


class TaskName(Struct, frozen=True, gc=False, cache_hash=True):
    """The segment that selects a task of a workflow."""

    name: str


class ItemIndex(Struct, frozen=True, gc=False):
    """The segment that selects an item by its position."""

    index: int


class ItemHash(Struct, frozen=True, gc=False, cache_hash=True):
    """The segment that selects an item by its content."""

    digest: str  # ITEM_DIGEST_LENGTH hexadecimal digits
    occurrence: int = 0  # the number of equal items that precede this one

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the form that `str` prints, or raise ValueError."""
        digest, _, occurrence = text.partition(".")
        return cls(digest, int(occurrence or 0))

    def __str__(self) -> str:
        return f"{self.digest}.{self.occurrence}" if self.occurrence else self.digest


class Iteration(Struct, frozen=True, gc=False):
    """The segment that selects an iteration of a loop."""

    index: int


class BatchEntry(Struct, frozen=True, gc=False):
    """The last segment of the key of one of the model calls that a unit makes at once."""

    digest: str  # ITEM_DIGEST_LENGTH hexadecimal digits


class SupervisorCall(Struct, frozen=True, gc=False):
    """The last segment of the key of a model call that a supervisor makes about a task."""

    supervisor: str
    number: int  # counts the calls about this task, from 1


type Segment = TaskName | ItemIndex | ItemHash | Iteration | BatchEntry | SupervisorCall


class UnitKey(tuple[Segment, ...]):
    """A path from the root workflow to a unit. Every segment other than a `TaskName` qualifies the task before it."""

    __slots__ = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the form that `str` prints.

        Raises:
            ValueError: `text` is not of the form `task`, `task[3]`, `task@2` or `caller[2]/task`.
        """
        segments: list[Segment] = []
        pattern, position = re.compile(_COMPONENT_PATTERN), 0
        while position < len(text) or not segments:
            match = pattern.match(text, position)
            if match is None:
                raise ValueError(f"expected `task`, `task[3]`, `task@2` or `caller/task`, got `{text}`")
            segments.append(TaskName(match["name"]))
            if match["digest"]:
                segments.append(ItemHash(match["digest"], int(match["occurrence"] or 0)))
            elif match["index"]:
                segments.append(ItemIndex(int(match["index"])))
            elif match["number"]:
                segments.append(SupervisorCall(match["supervisor"], int(match["number"])))
            if match["iteration"]:
                segments.append(Iteration(int(match["iteration"])))
            if match["entry"]:
                segments.append(BatchEntry(match["entry"]))
            position = match.end()
        return cls(segments)

    def __str__(self) -> str:
        text = ""
        for segment in self:
            match segment:
                case TaskName():
                    text = f"{text}/{segment.name}" if text else segment.name
                case ItemHash():
                    text += f"[{segment}]"
                case ItemIndex():
                    text += f"[{segment.index}]"
                case Iteration():
                    text += f"@{segment.index}"
                case BatchEntry():
                    text += f"[entry:{segment.digest}]"
                case SupervisorCall():
                    text += f"[{segment.supervisor}.{segment.number}]"
        return text

    def __repr__(self) -> str:
        return f"UnitKey.parse({str(self)!r})"

    def join(self, segment: Segment) -> UnitKey:
        """Return this path extended by `segment`."""
        return UnitKey((*self, segment))

    def strip_items(self) -> UnitKey:
        """Return the path of task names alone: `caller/task` for `caller[2]/task[3]`."""
        return UnitKey(segment for segment in self if isinstance(segment, TaskName))

    def strip_items_only(self) -> UnitKey:
        """Return the path of task names and iterations: `caller@1/task` for `caller[2]@1/task[3]`."""
        return UnitKey(segment for segment in self if isinstance(segment, TaskName | Iteration))

    def iter_iterations(self) -> Iterator[tuple[UnitKey, int]]:
        """Yield the path of each loop that this path passes through, outermost first, with the iteration's index."""
        for length, segment in enumerate(self):
            if isinstance(segment, Iteration):
                yield UnitKey(self[:length]), segment.index

    def is_in_iteration_before(self, loop: UnitKey, index: int) -> bool:
        """Return whether this is within an iteration of the unit at `loop` that precedes iteration `index`."""
        segment = self[len(loop)] if len(self) > len(loop) else None
        return isinstance(segment, Iteration) and segment.index < index and self.is_within(loop)

    def matches(self, target: UnitKey) -> bool:
        """Return whether `target` names this unit, either exactly or by its task names alone."""
        return self == target or self.strip_items() == target

    def is_within(self, ancestor: UnitKey) -> bool:
        """Return whether this is `ancestor`, one of its items, or a unit of a workflow that it calls."""
        return self[: len(ancestor)] == ancestor

    @property
    def task_names(self) -> list[str]:
        """The name of each task on the path, outermost first."""
        return [segment.name for segment in self if isinstance(segment, TaskName)]

    @property
    def is_item(self) -> bool:
        """Whether the path ends at an item or an iteration, as opposed to a whole task."""
        return bool(self) and not isinstance(self[-1], TaskName)

    @property
    def task(self) -> UnitKey:
        """The path of the whole task: `caller[2]/task` for `caller[2]/task[3]`."""
        return UnitKey(self[:-1]).task if self.is_item else self

    @property
    def caller(self) -> UnitKey:
        """The unit that called this unit's workflow. It is empty for a unit of the root workflow."""
        return UnitKey(self.task[:-1])


ROOT_KEY = UnitKey()


class AccountScope(IntEnum):
    WORKFLOW = auto()  # the run, or one call of a child workflow
    TASK = auto()  # a task with all its items
    AGENT = auto()  # the `max_tokens_total` of one agent
    SUPERVISOR = auto()  # the model calls of one supervisor, in one call of its workflow


class AccountKey(Struct, frozen=True, gc=False, cache_hash=True):
    """The identity of an account that spend is charged to."""

    scope: AccountScope
    owner: UnitKey  # the task, the agent's unit, or else the unit that called the workflow
    name: str = ""  # the hash of an agent's model and prompt, or a supervisor's name

    @classmethod
    def parse(cls, text: str) -> AccountKey:
        """Parse the form that `str` prints, or raise ValueError."""
        owner_text, separator, name = text.partition("#")
        if owner_text and not owner_text.endswith("/"):
            return cls(AccountScope.AGENT if separator else AccountScope.TASK, UnitKey.parse(owner_text), name)
        caller = UnitKey.parse(owner_text[:-1]) if owner_text else ROOT_KEY
        return cls(AccountScope.SUPERVISOR if separator else AccountScope.WORKFLOW, caller, name)

    def __str__(self) -> str:
        match self.scope:
            case AccountScope.WORKFLOW:
                return f"{self.owner}/" if self.owner else ""
            case AccountScope.TASK:
                return str(self.owner)
            case AccountScope.AGENT:
                return f"{self.owner}#{self.name}"
            case AccountScope.SUPERVISOR:
                return f"{self.owner}/#{self.name}" if self.owner else f"#{self.name}"


RUN_ACCOUNT = AccountKey(AccountScope.WORKFLOW, ROOT_KEY)


def list_accounts(key: UnitKey) -> tuple[AccountKey, ...]:
    """Return the accounts of the unit at `key`: each enclosing workflow and task, outermost first."""
    if not key:
        return ()
    caller, last_segment = key.caller, key[-1]
    accounts = (
        *list_accounts(caller),
        AccountKey(AccountScope.WORKFLOW, caller),
        AccountKey(AccountScope.TASK, key.task),
    )
    if isinstance(last_segment, SupervisorCall):
        return (*accounts, AccountKey(AccountScope.SUPERVISOR, caller, last_segment.supervisor))
    return accounts


class Unit(Struct, frozen=True, gc=False):
    """Both paths of a unit, with the derived values that each of its events needs.

    Create one with `parse` or a `for_` method. The items of a task share everything but their last segment.
    """

    key: UnitKey
    task_address: UnitKey
    item_index: int | None
    key_text: str
    task_text: str  # `task_address` as printed, which is the task's name in `RunState.tasks`
    accounts: tuple[AccountKey, ...]
    iteration: int | None = None

    @classmethod
    def for_task(cls, name: str, caller: Unit | None = None) -> Unit:
        """Return the unit of task `name`, in the root workflow or in the child workflow that `caller` runs."""
        segment = TaskName(name)
        if caller is None:
            key = UnitKey((segment,))
            return cls(key, key, None, name, name, (RUN_ACCOUNT, AccountKey(AccountScope.TASK, key)))
        key, address = caller.key.join(segment), caller.address.join(segment)
        accounts = (*caller.accounts, AccountKey(AccountScope.WORKFLOW, caller.key), AccountKey(AccountScope.TASK, key))
        return cls(key, address, None, f"{caller.key_text}/{name}", f"{caller}/{name}", accounts)

    def for_item(self, index: int, item_hash: ItemHash) -> Unit:
        """Return the unit of one item of this task."""
        key, key_text = UnitKey((*self.key, item_hash)), f"{self.key_text}[{item_hash}]"
        return Unit(key, self.task_address, index, key_text, self.task_text, self.accounts)

    def for_iteration(self, index: int) -> Unit:
        """Return the unit of one iteration of this task or item."""
        key, key_text = UnitKey((*self.key, Iteration(index))), f"{self.key_text}@{index}"
        return Unit(key, self.task_address, self.item_index, key_text, self.task_text, self.accounts, index)

    def for_entry(self, digest: str) -> Unit:
        """Return the unit of one entry of this unit's batch, which has this unit's address."""
        key = self.key.join(BatchEntry(digest))
        return Unit(key, self.task_address, self.item_index, str(key), self.task_text, self.accounts, self.iteration)

    def for_supervisor_call(self, supervisor: str, number: int) -> Unit:
        """Return the unit of a model call about this unit. Its last account is that of `supervisor`."""
        key = self.key.task.join(SupervisorCall(supervisor, number))
        return Unit(key, self.task_address, self.item_index, str(key), self.task_text, list_accounts(key))

    @staticmethod
    @lru_cache(maxsize=256)  # consecutive events mostly belong to the same few units
    def parse(address_text: str, key_text: str | None = None, item_index: int | None = None) -> Unit:
        """Return the unit with the given printed address and key, or raise ValueError.

        Args:
            address_text: The address of the unit, or of its task if `item_index` is given.
            key_text: The key, if it differs from `address_text`.
            item_index: The index of the item, if `address_text` omits it.
        """
        key = UnitKey.parse(key_text or address_text)
        if key_text and item_index is not None and isinstance(key[-1], ItemHash):  # items share what their task has
            task = Unit.parse(address_text, key_text[: key_text.rindex("[")])
            return Unit(key, task.task_address, item_index, key_text, task.task_text, task.accounts)
        address = UnitKey.parse(address_text) if key_text else key
        task_address, last_segment = address.task, key[-2 if isinstance(key[-1], BatchEntry) else -1]
        iteration = last_segment.index if isinstance(last_segment, Iteration) else None
        for segment in address[len(task_address) :]:
            if isinstance(segment, ItemIndex):
                item_index = segment.index
        key_text = key_text or address_text
        return Unit(key, task_address, item_index, key_text, str(task_address), list_accounts(key), iteration)

    @property
    def address(self) -> UnitKey:
        address = self.task_address if self.item_index is None else self.task_address.join(ItemIndex(self.item_index))
        return address if self.iteration is None else address.join(Iteration(self.iteration))

    @property
    def is_in_child_workflow(self) -> bool:
        return len(self.task_address) > 1

    def __str__(self) -> str:
        """Return the address as a user writes it."""
        text = self.task_text if self.item_index is None else f"{self.task_text}[{self.item_index}]"
        return text if self.iteration is None else f"{text}@{self.iteration}"
