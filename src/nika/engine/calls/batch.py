"""Lets one unit make many model calls at once, as a decision step over a list of inputs does.

A call log holds one call at a time, so each entry of a batch is a unit of its own, keyed by its content. It has the
address, budgets and timeout of the unit that owns the batch.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from hashlib import sha256
from typing import Any

from nika.engine.context import DEFAULT_MAX_PARALLEL, UnitContext
from nika.engine.effects import EffectResult, unwrap_result
from nika.errors import NikaError
from nika.trace.events import ToolInvoked
from nika.trace.unit_key import ITEM_DIGEST_LENGTH

type Entry = tuple[Any, Callable[[UnitContext], Awaitable[None]]]  # what identifies it, and its work


async def run_entries(context: UnitContext, entries: Sequence[Entry]) -> None:
    """Run `entries` concurrently. After a failure no other starts, and those in flight finish, since they are paid for.

    Raises:
        NikaError, RunAborted, TaskSuspended: The first that an entry raised.
    """
    queue = iter(entries)
    failures: list[Exception] = []
    worker_count = 1 if context.run.seed is not None else min(DEFAULT_MAX_PARALLEL, len(entries))
    workers = [asyncio.ensure_future(_run_queue(context, queue, failures)) for _ in range(worker_count)]
    await asyncio.gather(*workers, return_exceptions=True)  # when cancelled, it waits for every worker
    if failures:
        raise failures[0]


async def _run_queue(context: UnitContext, queue: Iterator[Entry], failures: list[Exception]) -> None:
    while not failures and (entry := next(queue, None)):
        try:
            await _run_entry(context, *entry)
        except Exception as error:
            failures.append(error)


async def _run_entry(context: UnitContext, identity: Any, work: Callable[[UnitContext], Awaitable[None]]) -> None:
    digest = sha256(context.run.secrets.serialize_for_hash(identity)).hexdigest()[:ITEM_DIGEST_LENGTH]
    entry_context = UnitContext(context.task, context.unit.for_entry(digest), context)
    with entry_context.attach_to_caller():
        try:
            await work(entry_context)
        except NikaError:
            if not entry_context.calls.is_replaying:
                raise
            # The owner's own log decides whether a failure is final, and it has let the batch run again.
            entry_context.calls.rollback_results()
            await work(entry_context)


async def run_recorded_step(
    context: UnitContext, tool: str, identity: Any, produce: Callable[[], Awaitable[Any]]
) -> Any:
    """Return the recorded result of the step `identity` of `tool`, or else record that of `produce`, a JSON value."""
    calls = context.calls
    call_hash = calls.compute_hash(context.run.secrets.serialize_for_hash((tool, identity)))
    if record := calls.find_recorded_result(call_hash):
        return unwrap_result(record)
    calls.pending_call = event = ToolInvoked(context.unit, tool=tool, call_hash=call_hash)
    try:
        result = EffectResult(await produce())
    except NikaError as error:
        result = EffectResult(error=error.to_record())
    calls.record_result(event, result)
    return unwrap_result(result)
