"""Creates the trace of a prepared run, for any backend."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from nika.application.control import ControlQueue
from nika.application.preparation import PreparedRun
from nika.errors import UsageError
from nika.trace.file import TraceFile
from nika.trace.store import TraceStore


@asynccontextmanager
async def open_trace(
    prepared: PreparedRun, write_opening: Callable[[TraceFile], Awaitable[None]]
) -> AsyncIterator[TraceFile]:
    """Create and publish the trace of `prepared`, and keep it open during the block.

    A resumed run becomes the successor of the previous one only when all that it carries over is on disk. If anything
    fails before that, no trace remains and the previous run can be resumed again.

    Args:
        prepared: The run.
        write_opening: Writes the opening events to the unpublished file.

    Raises:
        UsageError: The trace cannot be written.
    """
    store, resume_lock = TraceStore(prepared.project.root), prepared.resume_lock
    file = None
    try:
        file = TraceFile(store, prepared.spec.id, prepared.spec.manifest.first_run_id)
        await write_opening(file)
        if resume_lock:
            await file.sync()
            resume_lock.set_successor(prepared.spec.id)
        file.publish()
    except BaseException as error:
        if file:
            if resume_lock:
                resume_lock.set_successor("")
            file.discard()
        if isinstance(error, OSError):
            message = f"cannot write a trace in {store.traces_directory}: {error.strerror}."
            raise UsageError("NIKA-TRACE-001", message) from None
        raise
    if previous_run_id := prepared.spec.manifest.resumed_from:
        ControlQueue(store, previous_run_id).close()  # a crash leaves it behind
    try:
        yield file
    finally:
        file.close()
