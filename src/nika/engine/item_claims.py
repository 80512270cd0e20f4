"""`for_each.once_by`: selects the items that no other run has handled or claimed, and reports how they ended.

The selection is the first recorded call of the task's own unit. A resume never adds to it, since the tasks downstream
would run again. Until the task has succeeded, a resume claims the selection again, and so leaves out the items that
another run has taken over in the meantime.
"""

from hashlib import sha256
from typing import Any

from nika.catalog.formatting import format_count
from nika.engine.calls.admission import check_effect_allowed
from nika.engine.context import Scope, UnitContext
from nika.engine.effects import ClaimingTask, ClaimItemsEffect, EffectResult, ReleaseItemsEffect, unwrap_result
from nika.engine.outcome import Outcome
from nika.engine.verbs.settings import build_type_error
from nika.language.templates import TemplatedValue, iter_references, render_value
from nika.language.values import to_sorted_json
from nika.trace.events import ItemsSelected
from nika.trace.status import TaskStatus
from nika.trace.unit_key import ItemHash, Unit

_MAX_KEY_LENGTH = 200  # a longer key is stored as its hash


class ItemClaims:
    """The claims of one task. `context` is that of the task's own unit."""

    def __init__(self, context: UnitContext) -> None:
        self._context = context
        spec = context.run.spec
        self._task = ClaimingTask(spec.manifest.workflow_name, str(context.unit.key.strip_items()), spec.id)
        self._call_hash = ""
        self._indexes: list[int] = []
        self._is_complete = False  # the task succeeded in an earlier attempt, and has no claim left
        self._has_succeeded: dict[str, bool] = {}  # by the printed key of each item that has ended

    async def select_items(self, items: list[Any], scope: Scope, item_bindings: dict[str, TemplatedValue]) -> list[Any]:
        """Claim and return the new ones among `items`. Of several with one key, only the first is returned.

        Raises:
            NikaError: An item has no valid key, or the stored keys are unusable.
        """
        calls, keys = self._context.calls, self._render_keys(items, scope, item_bindings)
        self._call_hash = calls.compute_hash(to_sorted_json(("once_by", keys)))
        if record := calls.find_recorded_result(self._call_hash):
            self._indexes, self._is_complete = record.value["indexes"], record.value["complete"]
            if not self._is_complete:
                self._indexes = await self._claim_items(self._indexes, keys, items)
        else:
            check_effect_allowed(self._context)
            first_indexes = {key: index for index, key in reversed(list(enumerate(keys)))}
            self._indexes = await self._claim_items(sorted(first_indexes.values()), keys, items)
            self._record_selection()
        calls.commit_results()
        return [items[index] for index in self._indexes]

    def note_outcome(self, item: Unit, outcome: Outcome) -> None:
        """Note how `item` ended. One whose failure `on_error` handled has not succeeded."""
        self._has_succeeded[item.key_text] = outcome.status is TaskStatus.SUCCESS and outcome.error is None

    async def release_items(self, *, has_task_succeeded: bool) -> None:
        """End the claims on the items that have ended. If this fails, the next run ends them from the trace."""
        if self._is_complete:
            return
        if has_task_succeeded:
            self._is_complete = True
            self._context.calls.rollback_results(restart=True)
            self._record_selection()
        if self._has_succeeded:
            await self._context.execute_effect(ReleaseItemsEffect(self._task, self._has_succeeded))

    def _record_selection(self) -> None:
        event = ItemsSelected(self._context.unit, call_hash=self._call_hash)
        value = {"indexes": self._indexes, "complete": self._is_complete}
        self._context.calls.record_result(event, EffectResult(value), is_new_work=False)

    async def _claim_items(self, indexes: list[int], keys: list[str], items: list[Any]) -> list[int]:
        """Return those of `indexes` whose keys this run now owns."""
        context, run, unit = self._context, self._context.run, self._context.unit
        item_units = {
            keys[index]: unit.for_item(index, ItemHash(run.compute_item_digest(items[index]))).key_text
            for index in indexes
        }
        first_run_id = run.spec.manifest.first_run_id or run.spec.id
        effect = ClaimItemsEffect(self._task, first_run_id, unit.key_text, item_units)
        owned_keys, retained_counts = unwrap_result(await context.execute_effect(effect))
        for run_id, count in retained_counts.items():
            context.warn_once(
                (self._task.path, run_id),
                f"run {run_id} stopped in the middle of {format_count(count, 'item')}, after an effect that is unsafe "
                f"to repeat, so no other run handles them. Resume it, or see `nika state show {self._task.workflow}`.",
            )
        owned_key_set = set(owned_keys)
        return [index for index in indexes if keys[index] in owned_key_set]

    def _render_keys(self, items: list[Any], scope: Scope, item_bindings: dict[str, TemplatedValue]) -> list[str]:
        for_each = self._context.task.definition.for_each
        assert for_each is not None
        paths = [reference.path[:1] for reference in iter_references(for_each.once_by) if reference.root == "with"]
        bindings = {name: value for name, value in item_bindings.items() if (name,) in paths or () in paths}
        keys = []
        for index, item in enumerate(items):
            item_scope = {**scope, "item": item}
            if bindings:
                item_scope["with"] = {**scope["with"], **render_value(bindings, item_scope)}
            keys.append(self._format_key(render_value(for_each.once_by, item_scope), index))
        return keys

    def _format_key(self, value: Any, index: int) -> str:
        if value is None or isinstance(value, bool) or value in ("", [], {}):
            raise build_type_error(f"for_each.once_by` of item `{index}", value, "a value that identifies the item")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        encoded = self._context.run.secrets.serialize_for_hash(value)
        key = value if isinstance(value, str) else encoded.decode()
        is_printable = len(key) <= _MAX_KEY_LENGTH and key.isprintable()
        if is_printable and self._context.run.secrets.mask_secrets(key) == key:
            return key
        return f"sha256:{sha256(encoded).hexdigest()}"
