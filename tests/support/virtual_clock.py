"""An event loop whose clock jumps to the next timer instead of waiting."""

import asyncio
import selectors


class VirtualClockSelector(selectors.DefaultSelector):
    """Advances the clock instead of waiting."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock"
        self.now += timeout
        return []


def run_with_virtual_clock(coroutine):
    selector = VirtualClockSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()
