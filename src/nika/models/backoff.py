"""Adapts a run's calls to a provider that refuses some of them as rate limited or overloaded.

Invariants:
- A provider has one back-off. While it lasts no call is sent, and refusals of calls already in flight do not add to it.
- A back-off halves the concurrency limit, and each success raises it by one.
- After a rate limit, queued calls are spaced at the rate that the provider was accepting. That rate grows
  slowly at first and then fast, so a real limit is rarely hit again and a stray refusal is soon forgotten.
- Once the provider has served nothing for a bounded time, a refused call fails at once, until one succeeds. So a
  task's `retry:` adds one request for each attempt, and never another series.
"""

import asyncio
from collections import deque
from math import inf

from msgspec import Struct

from nika.models.failures import FailureKind

_FIRST_DELAY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 16.0
_MAX_OUTAGE_SECONDS = {FailureKind.OVERLOADED: 20.0, FailureKind.RATE_LIMITED: 70.0}  # most limits are per minute
_MAX_REFUSALS_PER_CALL = 12
_RATE_SAMPLE_SIZE = 128
_RATE_SAMPLE_SECONDS = 60.0
_MIN_RATE_SAMPLES = 4
_RATE_DOUBLING_SECONDS = 8.0  # the rate doubles after this long, and is 16 times as high after twice as long
_PACING_SECONDS = 30.0


class Attempt(Struct):
    """One request of a call."""

    start_time: float
    backoff_count: int  # how many back-offs had begun when it was sent
    is_refused: bool = False


class ProviderBackoff:
    """The back-off, concurrency limit and pace of one provider. It delays nothing before the first refusal."""

    def __init__(self) -> None:
        self._get_time = asyncio.get_running_loop().time
        self._queue_lock = asyncio.Lock()  # held by the first call in the queue
        self._released = asyncio.Event()
        self._queued_count = 0
        self._running_count = 0
        self._concurrency = inf
        self._recent_attempts: deque[Attempt] = deque(maxlen=_RATE_SAMPLE_SIZE)
        self._backoff_count = 0
        self._resume_time = -inf
        self._outage_start: float | None = None  # the first refusal since the last success
        self._delay_seconds = _FIRST_DELAY_SECONDS  # of the next back-off
        self._last_refusal_time = -inf
        self._needs_rate_estimate = False
        self._rate = inf  # requests per second at `_rate_time`
        self._rate_time = -inf
        self._paced_start_time = -inf  # when the latest attempt was due

    def try_acquire(self) -> Attempt | None:
        """Start an attempt if that needs no waiting. The caller must release it."""
        if self._queued_count or self._running_count >= self._concurrency or self._compute_wait() > 0:
            return None
        return self._start_attempt()

    async def acquire(self) -> Attempt:
        """Wait in FIFO order, and start an attempt. The caller must release it."""
        self._queued_count += 1
        try:
            async with self._queue_lock:
                while True:
                    if (wait_seconds := self._compute_wait()) > 0:
                        await asyncio.sleep(min(wait_seconds, 1.0))  # the pace grows meanwhile
                    elif self._running_count >= self._concurrency:
                        self._released.clear()
                        await self._released.wait()
                    else:
                        return self._start_attempt()
        finally:
            self._queued_count -= 1

    def release(self) -> None:
        """End an attempt, whatever its result."""
        self._running_count -= 1
        self._released.set()

    def record_success(self, attempt: Attempt) -> None:
        """Note that the provider served `attempt`."""
        self._concurrency += 1
        self._outage_start = None
        if attempt.backoff_count == self._backoff_count:
            self._delay_seconds = _FIRST_DELAY_SECONDS

    def record_refusal(
        self, attempt: Attempt, kind: FailureKind, requested_delay: float | None, refusal_count: int
    ) -> float | None:
        """Note that the provider refused `attempt`, and return the seconds until its call may be sent again.

        Args:
            attempt: The refused attempt, not yet released.
            kind: RATE_LIMITED or OVERLOADED.
            requested_delay: The wait that the provider asked for, in seconds.
            refusal_count: How often this call has been refused, this time included.

        Returns:
            None if the call must fail instead.
        """
        now, longest_outage = self._get_time(), max(_MAX_OUTAGE_SECONDS.values())
        if self._outage_start is None or now - max(self._last_refusal_time, self._resume_time) > longest_outage:
            self._outage_start, self._delay_seconds = now, _FIRST_DELAY_SECONDS
        attempt.is_refused, self._last_refusal_time = True, now
        is_new = attempt.backoff_count == self._backoff_count
        delay_seconds = max(requested_delay or 0.0, self._delay_seconds if is_new else self._resume_time - now)
        max_outage = _MAX_OUTAGE_SECONDS[kind] if requested_delay is None else longest_outage
        if now + delay_seconds - self._outage_start > max_outage or refusal_count > _MAX_REFUSALS_PER_CALL:
            self._concurrency, self._rate = inf, inf  # the queued calls each get their one request without delay
            return None
        self._needs_rate_estimate |= kind is FailureKind.RATE_LIMITED
        if not is_new:
            self._resume_time = max(self._resume_time, now + delay_seconds)
        elif not self._is_pacing_error(now):
            self._backoff_count += 1
            self._resume_time = now + delay_seconds
            self._delay_seconds = min(2 * self._delay_seconds, _MAX_DELAY_SECONDS)
            self._concurrency = max(1, min(self._concurrency, self._running_count) // 2)
        return delay_seconds

    def _is_pacing_error(self, now: float) -> bool:
        """Return whether a refusal stands alone among paced calls, so that a slower pace is enough."""
        latest = list(self._recent_attempts)[-_MIN_RATE_SAMPLES:]
        return self._compute_rate(now) < inf and sum(attempt.is_refused for attempt in latest) <= 1

    def _compute_rate(self, now: float) -> float:
        elapsed_seconds = now - self._rate_time
        if elapsed_seconds > _PACING_SECONDS:
            return inf
        growth: float = 2 ** ((elapsed_seconds / _RATE_DOUBLING_SECONDS) ** 2)
        return self._rate * growth

    def _compute_wait(self) -> float:
        """Return the seconds until the next attempt may start."""
        if not self._backoff_count:
            return 0.0
        now = self._get_time()
        if now < self._resume_time:
            return self._resume_time - now
        if self._needs_rate_estimate:
            self._estimate_rate(now)
        if self._queued_count + self._running_count <= 1:  # calls made one at a time need no pace
            return 0.0
        return self._paced_start_time + 1 / self._compute_rate(now) - now

    def _estimate_rate(self, now: float) -> None:
        """Set the pace from the recent attempts that were not refused."""
        earliest_time = self._last_refusal_time - _RATE_SAMPLE_SECONDS
        accepted = (attempt for attempt in self._recent_attempts if not attempt.is_refused)
        start_times = [attempt.start_time for attempt in accepted if attempt.start_time > earliest_time]
        has_samples = len(start_times) >= _MIN_RATE_SAMPLES and now > start_times[0]
        self._rate = len(start_times) / (now - start_times[0]) if has_samples else inf
        self._rate_time, self._needs_rate_estimate = now, False

    def _start_attempt(self) -> Attempt:
        now = self._get_time()
        if self._backoff_count:  # a timer that fires late must not slow the pace
            interval = 1 / self._compute_rate(now)
            self._paced_start_time = min(now, max(self._paced_start_time + interval, now - interval / 2))
        self._running_count += 1
        self._recent_attempts.append(attempt := Attempt(now, self._backoff_count))
        return attempt
