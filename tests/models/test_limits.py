import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st
from support.virtual_clock import run_with_virtual_clock

from nika.models.rate_limiter import RateLimiter
from nika.project.settings import ProviderLimits


def get_start_times(limit, calls, model="openai/m"):
    """Return when each of `calls` (tokens reserved, tokens used, seconds) is admitted."""
    limits = RateLimiter({"openai": limit})

    async def run_call(reserved, used, seconds):
        await limits.acquire(model, reserved)
        started = asyncio.get_running_loop().time()
        await asyncio.sleep(seconds)
        limits.release(model, reserved, used)
        return started

    async def run_calls():
        return await asyncio.gather(*(run_call(*call) for call in calls))

    return run_with_virtual_clock(run_calls())


def test_concurrency_is_limited():
    assert get_start_times(ProviderLimits(concurrency=2), [(1, 1, 5)] * 5) == [0, 0, 5, 5, 10]


def test_provider_default_applies_without_a_configured_limit():
    assert [
        get_start_times(ProviderLimits(), [(1, 1, 1)] * 100, model).count(0)
        for model in ("openai/m", "ollama/m", "mock/m")
    ] == [
        64,
        64,
        100,
    ]


def test_requests_per_minute_are_limited():
    assert get_start_times(ProviderLimits(requests_per_minute=2), [(1, 1, 1)] * 5) == [0, 0, 60, 60, 120]


def test_unused_reserved_tokens_are_returned():
    assert get_start_times(ProviderLimits(tokens_per_minute=100), [(80, 10, 1), (80, 80, 1), (80, 80, 1)]) == [0, 1, 62]


def test_call_larger_than_the_token_limit_runs_alone():
    assert get_start_times(ProviderLimits(tokens_per_minute=100), [(10, 10, 1), (500, 500, 1), (10, 10, 1)]) == [
        0,
        61,
        122,
    ]


def test_cancelled_call_releases_its_slot():
    async def cancel_waiters():
        limits = RateLimiter({"openai": ProviderLimits(concurrency=1)})
        assert limits.try_acquire("openai/m", 1)
        assert not limits.try_acquire("openai/m", 1)
        waiting, admitted, last = (asyncio.create_task(limits.acquire("openai/m", 1)) for _ in range(3))
        await asyncio.sleep(0)
        waiting.cancel()
        limits.release("openai/m", 1, 1)
        admitted.cancel()
        await last
        return limits.try_acquire("openai/m", 1)

    assert run_with_virtual_clock(cancel_waiters()) is False


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(1, 90)), max_size=25), st.integers(1, 4), st.integers(1, 5))
def test_no_window_exceeds_a_limit_and_calls_are_fifo(calls, concurrency, requests):
    limit = ProviderLimits(concurrency=concurrency, requests_per_minute=requests, tokens_per_minute=100)
    times = get_start_times(limit, [(tokens, tokens, seconds) for tokens, seconds in calls])
    assert times == sorted(times)
    for now in times:
        window_tokens = [tokens for start, (tokens, _) in zip(times, calls, strict=True) if now - 60 < start <= now]
        running = [start for start, (_, seconds) in zip(times, calls, strict=True) if start <= now < start + seconds]
        assert len(window_tokens) <= requests
        assert sum(window_tokens) <= 100
        assert len(running) <= concurrency
