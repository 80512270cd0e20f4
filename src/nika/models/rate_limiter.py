"""Rate limits, one limiter for each provider.

Calls are admitted in FIFO order. No 60-second window has more requests than the limit. A call's reserved tokens
count while it runs, and the tokens that it used count for 60 seconds after. A call larger than a whole minute's
tokens runs alone, since it could otherwise never run.
"""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from nika.catalog.providers import PROVIDERS

if TYPE_CHECKING:
    from nika.project.settings import ProviderLimits

_WINDOW_SECONDS = 60.0


class _ProviderLimiter:
    def __init__(self, concurrency: int | None, requests_per_minute: float | None, tokens_per_minute: float | None):
        self._concurrency = concurrency
        self._requests_per_minute = requests_per_minute
        self._tokens_per_minute = tokens_per_minute
        self._running_count = 0
        self._tokens = 0  # reserved by running calls, or used in the last minute
        self._request_expiries: deque[float] = deque()  # when each recent request stops counting
        self._token_expiries: deque[tuple[float, int]] = deque()  # likewise for tokens
        self._timer: asyncio.TimerHandle | None = None
        self.waiters: deque[tuple[asyncio.Future[None], int]] = deque()

    def try_acquire(self, tokens: int) -> bool:
        if self._concurrency is not None and self._running_count >= self._concurrency:
            return False
        if self._requests_per_minute or self._tokens_per_minute:
            now = asyncio.get_running_loop().time()
            while self._request_expiries and self._request_expiries[0] <= now:
                self._request_expiries.popleft()
            while self._token_expiries and self._token_expiries[0][0] <= now:
                self._tokens -= self._token_expiries.popleft()[1]
            if self._requests_per_minute and len(self._request_expiries) >= self._requests_per_minute:
                return False
            if self._tokens_per_minute and self._tokens and self._tokens + tokens > self._tokens_per_minute:
                return False
            self._request_expiries.append(now + _WINDOW_SECONDS)
        self._running_count += 1
        self._tokens += tokens
        return True

    def release(self, reserved_tokens: int, used_tokens: int) -> None:
        self._running_count -= 1
        self._tokens -= reserved_tokens
        if self._tokens_per_minute and used_tokens:
            self._tokens += used_tokens
            self._token_expiries.append((asyncio.get_running_loop().time() + _WINDOW_SECONDS, used_tokens))
        if self.waiters:
            self.admit_waiters()

    def admit_waiters(self) -> None:
        """Admit every waiter that now fits, and run again when the oldest request or token count expires."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self.waiters:
            waiter, tokens = self.waiters[0]
            if not waiter.cancelled():
                if not self.try_acquire(tokens):
                    break
                waiter.set_result(None)
            self.waiters.popleft()
        is_saturated = self._concurrency is not None and self._running_count >= self._concurrency
        if self.waiters and not is_saturated and (self._request_expiries or self._token_expiries):
            loop = asyncio.get_running_loop()
            expiries = [self._request_expiries[0]] if self._request_expiries else []
            expiries += [self._token_expiries[0][0]] if self._token_expiries else []
            self._timer = loop.call_later(min(expiries) - loop.time(), self.admit_waiters)


class RateLimiter:
    """The rate limits of one run, by provider."""

    def __init__(self, limits: Mapping[str, ProviderLimits]) -> None:
        self._limits = limits
        self._limiters: dict[str, _ProviderLimiter] = {}

    def try_acquire(self, model: str, tokens: int) -> bool:
        """Acquire a slot and `tokens` for a call to `model` if that needs no waiting. Return whether it did."""
        limiter = self._get_limiter(model)
        return not limiter.waiters and limiter.try_acquire(tokens)

    async def acquire(self, model: str, tokens: int) -> None:
        """Wait for a slot and `tokens`. After a return, the caller must release them; after cancellation, not."""
        if self.try_acquire(model, tokens):
            return
        limiter = self._get_limiter(model)
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        limiter.waiters.append((waiter, tokens))
        if len(limiter.waiters) == 1:
            limiter.admit_waiters()
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                limiter.admit_waiters()
            else:
                limiter.release(tokens, 0)
            raise

    def release(self, model: str, reserved_tokens: int, used_tokens: int) -> None:
        """Release a call's slot and reservation. `used_tokens` count for another minute."""
        self._get_limiter(model).release(reserved_tokens, used_tokens)

    def _get_limiter(self, model: str) -> _ProviderLimiter:
        name = model.partition("/")[0]
        limiter = self._limiters.get(name)
        if limiter is None:
            provider = PROVIDERS.get("ollama" if name == "decision" else name)
            default_concurrency = provider.concurrency if provider else None
            if limit := self._limits.get(name):
                limiter = _ProviderLimiter(
                    limit.concurrency or default_concurrency, limit.requests_per_minute, limit.tokens_per_minute
                )
            else:
                limiter = _ProviderLimiter(default_concurrency, None, None)
            self._limiters[name] = limiter
        return limiter
