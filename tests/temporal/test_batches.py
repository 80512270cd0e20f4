"""Model calls share an activity, and each still starts, ends, times out and is lost on its own."""

import threading
from collections import Counter

import pytest
from support.model_server import Answer
from support.project import wait_until

SLOT_COUNT = 8  # of both workers


@pytest.fixture
def hold(model):
    """The event that the answer to each prompt that starts with `slow` waits for."""
    event = threading.Event()
    model.script = lambda request: Answer(request.prompt, hold=event if request.prompt.startswith("slow") else None)
    yield event
    event.set()


def build_workflow(prompts, other_tasks="", options=""):
    return f"""
        nika: batched
        model: openai/m
        tasks:
          each: {{{options} for_each: {{items: {prompts}, fail_fast: false}}, infer: {{prompt: "${{{{ item }}}}"}}}}
          {other_tasks}
    """


def build_slow_prompts(count):
    return [f"slow {index}" for index in range(count)]


def count_prompts(model):
    return Counter(request.prompt for request in model.requests)


def test_fast_call_does_not_wait_for_slow_call_in_its_batch(cluster, project, model, hold):
    project.write_workflow(build_workflow(["slow", "fast 1", "fast 2"]))
    command = cluster.start()
    wait_until(lambda: model.requests and len(project.read_frames("item_completed")) == 2)
    hold.set()
    assert command.wait() == 0
    assert cluster.fetch_history_text().count('"name": "nika.effect"') == 1


def test_batch_is_spread_over_workers_within_their_concurrency(cluster, project, model, hold):
    prompts = build_slow_prompts(30)
    project.write_workflow(build_workflow(prompts))
    command = cluster.start()
    wait_until(lambda: len(model.requests) >= SLOT_COUNT)
    wait_until(lambda: len(cluster.get_effect_attempts()) >= 3)  # the calls that both workers deferred
    assert len(model.requests) == SLOT_COUNT
    hold.set()
    assert command.wait() == 0
    assert cluster.read_result().tasks["each"].output == prompts
    assert count_prompts(model) == Counter(prompts)


def test_timeout_stops_only_its_own_call_and_frees_its_slot(cluster, project, model, hold):
    other_tasks = """
          kept: {infer: {prompt: slow kept}}
          next: {after: {each: terminal}, infer: {prompt: next}}
    """
    options = "timeout: 2s, on_error: {skip: true},"
    project.write_workflow(build_workflow(build_slow_prompts(SLOT_COUNT - 1), other_tasks, options))
    command = cluster.start()
    wait_until(lambda: count_prompts(model)["next"])
    hold.set()
    assert command.wait() == 0
    assert cluster.read_result().tasks["kept"].output == "slow kept"
    assert count_prompts(model)["slow kept"] == 1


def test_lost_batch_repeats_and_counts_only_calls_in_flight(cluster, project, model, hold):
    prompts = ["fast 1", "fast 2", *build_slow_prompts(SLOT_COUNT + 3)]
    project.write_workflow(build_workflow(prompts))
    command = cluster.start()
    wait_until(lambda: len(model.requests) == SLOT_COUNT + 2)
    lost_prompts = [prompt for prompt in count_prompts(model) if prompt.startswith("slow")]
    for worker in cluster.workers:
        worker.kill()
        worker.wait()
    hold.set()
    cluster.replenish_workers()
    assert command.wait() == 0
    assert count_prompts(model) == Counter(prompts + lost_prompts)
    assert cluster.read_result().total.model_calls == len(model.requests)
