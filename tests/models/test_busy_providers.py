"""A provider that refuses calls is retried for a bounded time, and `limits` hold across a project's runs."""

import asyncio
import random
from collections import deque

import pytest
from support.model_calls import build_request
from support.model_server import Answer
from support.project import WORKFLOW_FILE, wait_until
from support.virtual_clock import run_with_virtual_clock

from nika.errors import NikaError
from nika.models.call_errors import build_call_error
from nika.models.dispatcher import CallDispatcher
from nika.models.failures import FailureKind
from nika.models.messages import Reply
from nika.models.shared_limits import SharedLimits
from nika.project.settings import Project, ProviderLimits

REQUEST = build_request("openai/m")
FAN_OUT = """
    nika: busy
    model: openai/m
    tasks:
      each: {for_each: {items: [a, b, c, d]}, infer: {prompt: "${{ item }}", max_tokens: 20}}
"""


def get_time():
    return asyncio.get_running_loop().time()


class SimulatedProvider:
    """Serves a request after about `latency` seconds, if `is_allowed` admits it."""

    def __init__(self, is_allowed, *, latency=0.002, kind=FailureKind.RATE_LIMITED, **details):
        self.is_allowed, self.latency, self.kind, self.details = is_allowed, latency, kind, details
        self.request_times = []
        self.running_count = 0
        self.rng = random.Random(1)

    async def send(self):
        self.request_times.append(get_time())
        if not self.is_allowed():
            await asyncio.sleep(min(self.latency, 0.03))
            raise build_call_error("openai/m", "busy", transient=True, unbilled=True, kind=self.kind, **self.details)
        self.running_count += 1
        await asyncio.sleep(self.latency * self.rng.uniform(0.5, 1.5))
        self.running_count -= 1
        return Reply(text="ok")

    def run_calls(self, call_count, concurrency=64):
        """Return the number of calls that failed, and the virtual seconds that all of them took."""

        async def run_all():
            dispatcher, slots = CallDispatcher(Project(root="", config="")), asyncio.Semaphore(concurrency)

            async def run_call():
                async with slots:
                    return await dispatcher.dispatch(REQUEST, self.send)

            results = await asyncio.gather(*(run_call() for _ in range(call_count)), return_exceptions=True)
            assert all(isinstance(result, Reply | NikaError) for result in results)
            return sum(isinstance(result, NikaError) for result in results), get_time()

        return run_with_virtual_clock(run_all())


def build_sliding_window(request_limit, window_seconds):
    accepted_times = deque()

    def is_allowed():
        while accepted_times and accepted_times[0] <= get_time() - window_seconds:
            accepted_times.popleft()
        if len(accepted_times) >= request_limit:
            return False
        accepted_times.append(get_time())
        return True

    return is_allowed


def build_token_bucket(request_limit, window_seconds):
    full_time = 0.0  # when the bucket will be full again

    def is_allowed():
        nonlocal full_time
        next_full_time = max(full_time, get_time()) + window_seconds / request_limit
        if next_full_time > get_time() + window_seconds:
            return False
        full_time = next_full_time
        return True

    return is_allowed


@pytest.mark.parametrize("build_limit", [build_sliding_window, build_token_bucket])
@pytest.mark.parametrize("details", [{}, {"retry_after_secs": 1}], ids=["no_delay", "delay"])
@pytest.mark.parametrize(
    ("request_limit", "window_seconds", "latency"), [(20, 1, 0.002), (20, 1, 0.3), (20, 1, 2), (5, 1, 1), (300, 60, 1)]
)
def test_fan_out_approaches_the_rate_limit(build_limit, details, request_limit, window_seconds, latency):
    provider = SimulatedProvider(build_limit(request_limit, window_seconds), latency=latency, **details)
    failure_count, seconds = provider.run_calls(1000)
    assert failure_count == 0
    assert 1000 / seconds >= 0.85 * request_limit / window_seconds
    assert 1 - 1000 / len(provider.request_times) < 0.15


@pytest.mark.parametrize("kind", [FailureKind.RATE_LIMITED, FailureKind.OVERLOADED])
def test_fan_out_adapts_to_a_concurrency_limit(kind):
    provider = SimulatedProvider(lambda: provider.running_count < 8, latency=1, kind=kind)
    failure_count, seconds = provider.run_calls(400)
    assert failure_count == 0
    assert seconds < 2 * 400 / 8


def test_one_refusal_costs_a_fan_out_little_time():
    provider = SimulatedProvider(lambda: len(provider.request_times) != 100, latency=1, retry_after_secs=1)
    failure_count, seconds = provider.run_calls(2000)
    assert (failure_count, len(provider.request_times)) == (0, 2001)
    assert seconds < 1.25 * 2000 / 64


def test_no_call_is_sent_during_the_requested_delay():
    provider = SimulatedProvider(lambda: get_time() > 0, retry_after_secs=45)
    assert provider.run_calls(10, concurrency=3)[0] == 0
    assert min(provider.request_times[3:]) >= 45


@pytest.mark.parametrize(("kind", "max_seconds"), [(FailureKind.OVERLOADED, 21), (FailureKind.RATE_LIMITED, 71)])
@pytest.mark.parametrize("concurrency", [1, 64])
def test_outage_costs_one_series_of_retries_in_all(kind, max_seconds, concurrency):
    provider = SimulatedProvider(lambda: False, kind=kind)
    failure_count, seconds = provider.run_calls(200, concurrency)
    assert failure_count == 200
    assert seconds < max_seconds
    assert len(provider.request_times) <= 200 + 2 * concurrency + 10


@pytest.mark.parametrize(
    "fields", [{"kind": FailureKind.QUOTA_EXHAUSTED}, {"kind": None}, {"retry_after_secs": 600}], ids=str
)
def test_refusal_that_no_short_wait_ends_is_not_retried(fields):
    provider = SimulatedProvider(lambda: False, **fields)
    assert provider.run_calls(1)[0] == 1
    assert len(provider.request_times) == 1


@pytest.mark.parametrize("status", [429, 503, 529])
def test_busy_status_is_retried_without_a_retry_key(project, model, status):
    model.set_answers(Answer(status=status), "ok")
    result = project.run(FAN_OUT)
    assert result.tasks["each"].output == ["ok"] * 4
    assert result.spend.model_calls == 4


def test_concurrency_limit_holds_across_processes(project, model):
    project.write("nika.yaml", "nika: p\nlimits: {openai: {concurrency: 2}}")
    project.write_workflow(FAN_OUT)
    model.set_answers(Answer("ok", delay=0.4))
    processes = [project.start("run", WORKFLOW_FILE)]
    wait_until(lambda: model.requests)
    assert project.run().state == "success"
    assert [process.wait(60) for process in processes] == [0]
    assert (len(model.requests), model.peak_concurrency) == (8, 2)


def get_second_start_time(root, limits, *, used_tokens=0, is_killed=False):
    """Return when another process's call of 60 tokens starts, after a first call that lasts 25 seconds."""

    async def run_calls():
        first, second = SharedLimits(str(root), get_time), SharedLimits(str(root), get_time)
        call_id = await first.acquire("openai", limits, 60)
        if is_killed:
            await first.aclose()
        else:
            asyncio.get_running_loop().call_later(25, first.release, call_id, used_tokens)
        await second.acquire("openai", limits, 60)
        await first.aclose()
        await second.aclose()
        return round(get_time())

    return run_with_virtual_clock(run_calls())


@pytest.mark.parametrize(
    ("limits", "options", "expected_time"),
    [
        (ProviderLimits(concurrency=2), {}, 0),
        (ProviderLimits(concurrency=1), {}, 25),
        (ProviderLimits(concurrency=1), {"is_killed": True}, 10),
        (ProviderLimits(requests_per_minute=1), {}, 60),
        (ProviderLimits(tokens_per_minute=100), {"used_tokens": 40}, 25),
        (ProviderLimits(tokens_per_minute=100), {"used_tokens": 50}, 85),
    ],
)
def test_shared_limit_delays_another_process(tmp_path, limits, options, expected_time):
    assert get_second_start_time(tmp_path, limits, **options) == expected_time


def test_damaged_limits_file_is_named(project, model):
    project.write("nika.yaml", "nika: p\nlimits: {openai: {concurrency: 2}}")
    project.write(".nika/limits/calls.sqlite", "not a database" * 100)
    assert "calls.sqlite is unusable" in project.run(FAN_OUT).error["message"]
    assert not model.requests
