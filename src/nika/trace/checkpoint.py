"""What a trace passes on to the run that resumes it. Secrets in these values are redacted."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any
from zlib import crc32

from msgspec import Struct

from nika.trace.reviews import ReviewState
from nika.trace.spend import Spend
from nika.trace.status import WaitReason
from nika.trace.unit_key import AccountKey, UnitKey

type ErrorRecord = dict[str, Any]  # the result of `NikaError.record`

_MIN_MEAN_GROUP_SIZE = 256
_GROUPS_PER_CHECKPOINT = 128  # at most, on average


class CallRecord(Struct, frozen=True, gc=False):
    """The result of one call. Traces store the attributes by position, so a new one goes last."""

    call_hash: str  # of the request
    value: Any = None
    error: ErrorRecord | None = None
    attempt: int = 1
    read_fingerprints: dict[str, str] | None = None  # by path, for each file that the result depends on
    answered_by: str | None = None
    confirmed_by: str | None = None  # who confirmed that an interrupted effect happened


class Checkpoint(Struct):
    """The state that accumulates over all the traces of a run."""

    call_records: dict[UnitKey, list[CallRecord]] = {}
    indeterminate_effects: dict[UnitKey, str] = {}  # describes each non-idempotent effect that began without a result
    spend: dict[AccountKey, Spend] = {}
    task_times: dict[UnitKey, tuple[int, int]] = {}  # when each finished task began and ended its work, in nanoseconds
    attempts: dict[UnitKey, int] = {}  # the attempt that each unfinished unit had reached
    last_iterations: dict[UnitKey, tuple[int, int]] = {}  # by loop, its last finished iteration, and when that ended
    approval_uses: dict[UnitKey, list[UnitKey]] = {}  # by approval, the tasks that completed under it
    skips: list[UnitKey] = []  # addresses; an item's address is replaced by its key once it has been skipped
    breakpoints: list[UnitKey] = []  # the addresses of the tasks to pause before
    confirmations: list[UnitKey] = []  # by key or by address, the units whose interrupted effect did happen
    tool_definitions: dict[UnitKey, str] = {}  # by agent unit, the hash of the schema and commands that its turns saw
    reviews: ReviewState | None = None

    def copy_with_records(self, call_records: dict[UnitKey, list[CallRecord]]) -> Checkpoint:
        """Return a copy that has `call_records` and shares no mutable container with this checkpoint."""
        return Checkpoint(
            call_records=call_records,
            indeterminate_effects=dict(self.indeterminate_effects),
            spend=dict(self.spend),
            task_times=dict(self.task_times),
            attempts=dict(self.attempts),
            last_iterations=dict(self.last_iterations),
            approval_uses={approval: list(tasks) for approval, tasks in self.approval_uses.items()},
            skips=list(self.skips),
            breakpoints=list(self.breakpoints),
            confirmations=list(self.confirmations),
            tool_definitions=dict(self.tool_definitions),
            reviews=deepcopy(self.reviews),
        )

    def remove_units(self, is_removed: Callable[[UnitKey], bool]) -> None:
        """Remove the records, times and accounts of the finished units that `is_removed` selects."""
        sections = (self.call_records, self.task_times, self.last_iterations, self.approval_uses, self.tool_definitions)
        for section in sections:
            for key in list(filter(is_removed, section)):
                del section[key]
        for account in [account for account in self.spend if is_removed(account.owner)]:
            del self.spend[account]


def group_call_records(call_records: dict[UnitKey, list[CallRecord]]) -> Iterator[dict[UnitKey, list[CallRecord]]]:
    """Yield copies of the non-empty logs in `call_records`, in order and in groups.

    The keys decide where a group ends. So the next resume forms the same groups, except where a unit has
    changed, and finds their blobs already stored.
    """
    mean_size = max(_MIN_MEAN_GROUP_SIZE, 1 << (len(call_records) // _GROUPS_PER_CHECKPOINT).bit_length())
    group: dict[UnitKey, list[CallRecord]] = {}
    for key, records in call_records.items():
        if records:
            group[key] = list(records)
            if crc32(str(key).encode()) % mean_size == 0:
                yield group
                group = {}
    if group:
        yield group


class Question(Struct, frozen=True, kw_only=True):
    """An open question. `task` is the address to answer it by."""

    task: str
    message: str
    mode: str = "confirm"
    risk: str | None = None
    choices: list[Any] | None = None
    schema: dict[str, Any] | None = None
    default: Any = None
    key: str = ""  # the printed key of the unit that asks
    step: int = 0
    hash: str = ""


class Wait(Struct, frozen=True, omit_defaults=True):
    """A unit that needs a person. `task` is its address."""

    task: str
    reason: WaitReason
    message: str
    files: list[str] | None = None  # for a stale approval, the files that changed
    from_task: str | None = None  # for a stale approval, the argument of --from that reviews them again
