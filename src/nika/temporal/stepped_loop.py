"""An event loop with no I/O and no clock of its own. The same calls in the same order have the same effects."""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any


class SteppedLoop(asyncio.BaseEventLoop):
    """Runs callbacks only in `run_while`. Its owner advances the clock by setting `now`."""

    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self._ready_handles: deque[asyncio.Handle] = deque()
        self._timer_heap: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._timer_ids = count()
        self._unfinished_tasks: dict[asyncio.Task[Any], None] = {}

    @property
    def next_callback_time(self) -> float | None:
        """The time at which the next callback is due, or None if there is none."""
        while self._timer_heap and self._timer_heap[0][2].cancelled():
            heapq.heappop(self._timer_heap)
        return self.now if self._ready_handles else self._timer_heap[0][0] if self._timer_heap else None

    @contextmanager
    def set_as_running(self) -> Iterator[None]:
        """Make this the thread's running loop. The caller must not be inside a task of another loop."""
        previous_loop = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(previous_loop)

    def run_while(self, condition: Callable[[], bool]) -> None:
        """Run the due callbacks while `condition` holds. Timers come last, so a result of the same step is not late."""
        while (due_time := self.next_callback_time) is not None and due_time <= self.now and condition():
            handle = self._ready_handles.popleft() if self._ready_handles else heapq.heappop(self._timer_heap)[2]
            if not handle.cancelled():
                handle._run()

    def close(self) -> None:
        """Close the unfinished tasks now. The garbage collector would run their `finally` blocks on another loop."""
        self.set_exception_handler(lambda loop, context: None)
        with self.set_as_running():
            while self._unfinished_tasks:
                coroutine = self._unfinished_tasks.popitem()[0].get_coro()
                with suppress(Exception, asyncio.CancelledError):
                    coroutine.close()  # type: ignore[union-attr,unused-ignore]
        super().close()

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        self._ready_handles.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timer_heap, (when, next(self._timer_ids), handle))
        return handle

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        self._unfinished_tasks[task] = None
        task.add_done_callback(lambda done: self._unfinished_tasks.pop(done, None))
        return task
