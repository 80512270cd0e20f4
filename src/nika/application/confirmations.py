"""The `confirm_interrupted` option: a person states that an effect in doubt did happen."""

from collections.abc import Sequence

from nika.application.task_options import parse_address
from nika.engine.workflow_tree import iter_tasks_on_path
from nika.errors import UsageError
from nika.language.model import Agent, Workflow
from nika.trace.reducer import RunState
from nika.trace.status import WaitReason
from nika.trace.unit_key import TaskName, UnitKey

_FLAG = "--confirm-interrupted"


def add_confirmations(addresses: Sequence[str], previous_state: RunState, workflow: Workflow) -> None:
    """Add each unit in doubt at or below `addresses` to the confirmations in the checkpoint of `previous_state`.

    Raises:
        UsageError: An address selects no unit in doubt, or selects a mandatory one.
    """
    checkpoint = previous_state.checkpoint
    confirmations = [key for key in checkpoint.confirmations if key in checkpoint.indeterminate_effects]
    keys_by_address = _find_units_in_doubt(previous_state)
    for address in addresses:
        target = parse_address(workflow, _FLAG, address)
        keys = [key for unit_address, key in keys_by_address.items() if _is_selected(unit_address, target)]
        keys += [key for key in checkpoint.indeterminate_effects if _is_selected(key, target)]
        if not keys:
            alternatives = f"In doubt: {', '.join(map(str, keys_by_address))}." if keys_by_address else "No task is."
            raise UsageError("NIKA-USAGE-001", f"{_FLAG}: `{address}` is not in doubt. {alternatives}")
        for key in keys:
            _require_confirmable(workflow, key)
        confirmations += keys
    checkpoint.confirmations = list(dict.fromkeys(confirmations))


def _find_units_in_doubt(state: RunState) -> dict[UnitKey, UnitKey]:
    """Return the key of each unit in doubt, by its address.

    A trace relates an item's address to its key only if the effect was interrupted in that trace. Otherwise the
    address stands for the key, and the run matches it.
    """
    keys_in_doubt, waits = state.checkpoint.indeterminate_effects, state.ending.waits if state.ending else ()
    addresses = [UnitKey.parse(wait.task) for wait in waits if wait.reason is WaitReason.INDETERMINATE_EFFECT]
    addresses += [key for key in keys_in_doubt if key == key.strip_items_only()]
    units = [effect.unit for effect in state.interrupted_effects if effect.unit.key in keys_in_doubt]
    return {address: address for address in addresses} | {unit.address: unit.key for unit in units}


def _is_selected(path: UnitKey, target: UnitKey) -> bool:
    """Return whether `target` names the unit at `path`, its task or a caller. An omitted item or iteration is any."""
    remaining = list(path)
    for segment in target:
        while isinstance(segment, TaskName) and remaining and not isinstance(remaining[0], TaskName):
            del remaining[0]
        if not remaining or remaining.pop(0) != segment:
            return False
    return True


def _require_confirmable(workflow: Workflow, key: UnitKey) -> None:
    """Confirming a mandatory check would pass it without a verdict. An agent continues to its own end."""
    tasks = [task for _, task in iter_tasks_on_path(workflow, key)]
    if tasks and tasks[-1].fence.mandatory and not isinstance(tasks[-1].verb, Agent):
        raise UsageError(
            "NIKA-FENCE-004",
            f"{_FLAG}: `{tasks[-1].name}` is mandatory, so it must run to its end. "
            "Resume with --retry-interrupted, or remove its `mandatory`.",
        )
