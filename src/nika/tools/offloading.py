"""Keeps long operations from blocking the event loop, without the cost of a thread for short ones."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

_MAX_INLINE_BYTES = 128 << 10
_TIME_SLICE_SECONDS = 0.01


async def offload_if_large[**P, T](size_bytes: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function`, which must have no side effects: in a thread if `size_bytes` is large, otherwise inline."""
    return (
        function(*args, **kwargs)
        if size_bytes < _MAX_INLINE_BYTES
        else await asyncio.to_thread(function, *args, **kwargs)
    )


async def run_shielded[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function` in a thread. Cancellation waits for it, so that no side effect occurs after its task ends."""
    future = asyncio.get_running_loop().run_in_executor(None, lambda: function(*args, **kwargs))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await wait_until_done(future)
        raise


async def wait_until_done[T](future: asyncio.Future[T]) -> None:
    """Wait for `future`, ignoring further cancellations. The caller must already be cancelled."""
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    future.exception()  # suppresses the "exception was never retrieved" warning


class PeriodicYielder:
    """Makes a long loop yield to the event loop periodically, so that it can be cancelled between iterations."""

    def __init__(self) -> None:
        self._slice_end = monotonic() + _TIME_SLICE_SECONDS

    async def yield_if_due(self) -> None:
        """Yield to the event loop if the current time slice has elapsed."""
        if monotonic() > self._slice_end:
            await asyncio.sleep(0)
            self._slice_end = monotonic() + _TIME_SLICE_SECONDS
