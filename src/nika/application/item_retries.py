"""The `retry_items` option: the items of a `for_each` that failed run again, even if `on_error` handled the failure."""

from collections.abc import Iterator, Sequence

from nika.application.task_options import parse_address
from nika.engine.workflow_tree import iter_tasks_on_path
from nika.errors import UsageError
from nika.language.model import Workflow
from nika.trace.checkpoint import CallRecord
from nika.trace.events import ItemEnded
from nika.trace.reducer import RunState
from nika.trace.status import TaskStatus
from nika.trace.unit_key import AccountScope, Iteration, UnitKey

_FLAG = "--retry-items"


def drop_item_failures(addresses: Sequence[str], state: RunState, workflow: Workflow) -> None:
    """Drop from the checkpoint of `state` the failure of each item that `addresses` select.

    Raises:
        UsageError: An address selects no failed item.
    """
    items = {item.unit.key: item for address in addresses for item in _find_failed_items(address, state, workflow)}
    checkpoint, restarted_keys = state.checkpoint, set()
    for item in items.values():
        key = _get_failed_key(item, state, workflow)
        if item.status is not TaskStatus.FAILURE and not _drop_failed_calls(checkpoint.call_records.get(key, [])):
            checkpoint.call_records.pop(key, None)  # the calls succeeded, and their results were what failed
            restarted_keys.add(key)
        caller = key
        while caller := caller.caller:
            checkpoint.call_records.pop(caller, None)
    for key in [key for key in state.retained_failures if any(prefix in items for prefix in _iter_prefixes(key))]:
        del checkpoint.call_records.get(key, [])[state.retained_failures.pop(key) :]
    # An agent that starts over gets its `max_tokens_total` back. Budgets never do.
    checkpoint.spend = {
        account: spend
        for account, spend in checkpoint.spend.items()
        if not (account.scope is AccountScope.AGENT and account.owner in restarted_keys)
    }


def _find_failed_items(address: str, state: RunState, workflow: Workflow) -> list[ItemEnded]:
    target = parse_address(workflow, _FLAG, address)
    items = [
        item for item in state.failed_items if item.unit.task_address.matches(target) or item.unit.address == target
    ]
    if not items:
        raise UsageError("NIKA-USAGE-001", f"{_FLAG}: no item of `{address}` failed in that attempt.")
    return items


def _get_failed_key(item: ItemEnded, state: RunState, workflow: Workflow) -> UnitKey:
    """Return the key of `item` or, if it has a loop, of the iteration after the last one that finished."""
    key = item.unit.key
    if not any(task.loop for _, task in list(iter_tasks_on_path(workflow, key))[-1:]):
        return key
    last_index, _ = state.checkpoint.last_iterations.get(key, (-1, 0))
    return key.join(Iteration(last_index + 1))


def _drop_failed_calls(records: list[CallRecord]) -> bool:
    """Remove the failed calls at the end of `records`, and return whether there were any."""
    initial_count = len(records)
    while records and records[-1].error:
        records.pop()
    return len(records) < initial_count


def _iter_prefixes(key: UnitKey) -> Iterator[UnitKey]:
    return (UnitKey(key[:length]) for length in range(1, len(key) + 1))
