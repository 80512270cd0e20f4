"""nika:diff and nika:undo. Each covers the files that its own task's `fs.write` does."""

import asyncio
from typing import TYPE_CHECKING, Any

from nika.changes.patch import DiffFormatter
from nika.changes.undo import undo_changes
from nika.errors import NikaError
from nika.tools.context import ToolContext
from nika.tools.offloading import run_shielded

if TYPE_CHECKING:
    from nika.tools.change_recorder import ChangeRecorder


async def get_diff(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Return the run's changes so far, as a unified diff and a list of files."""
    recorder = _require_recorder(context)
    changes = await recorder.list_changes(context.effect.permits)
    diff = await asyncio.to_thread(lambda: DiffFormatter(changes, recorder.log.store).format_all())
    return {"diff": diff.diff, "files": [{"path": file.path, "change": file.change.value} for file in diff.files]}


async def undo_run(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """Restore the files that the run has changed so far. Raises NIKA-CHANGES-001 or -002."""
    recorder = _require_recorder(context)
    changes = await recorder.list_changes(context.effect.permits)
    return {"restored": (await run_shielded(undo_changes, changes, recorder.log)).restored if changes else []}


def _require_recorder(context: ToolContext) -> ChangeRecorder:
    if recorder := context.get_change_recorder():
        return recorder
    raise NikaError("NIKA-CHANGES-003", "file changes are not recorded here. Start the workflow with `nika run`.")
