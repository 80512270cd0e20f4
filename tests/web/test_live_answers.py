"""Answers to a run that is still executing other tasks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE, wait_until

BUSY_WORKFLOW = """
    nika: busy
    model: openai/m
    tasks:
      sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?", risk: high}}}
      slow: {infer: {prompt: slow}}
      later: {after: {slow: success}, infer: {prompt: later}}
      unrelated: {invoke: {tool: "nika:log", args: {message: unrelated}}}
    outputs: {sure: "${{ tasks.sure.output }}"}
"""


@pytest.fixture
def release_model(project, model):
    project.write_workflow(BUSY_WORKFLOW)
    model.set_answers(Answer("first", hold=(event := threading.Event())), "second")
    yield event
    event.set()


def start_until_question(server, model, **options):
    path = f"runs/{server.start_run(file=WORKFLOW_FILE, **options)}"
    wait_until(lambda: model.requests and server.get(path)["questions"])
    return path


def test_answer_repeats_no_call_and_keeps_breakpoint(server, model, release_model):
    path = start_until_question(server, model, pause_before=["unrelated"])
    assert server.get(path)["answerable"]
    for invalid_answers in ({"sure": "maybe"}, {"slow": True}):
        assert server.post(f"{path}/resume", answers=invalid_answers).json()["error"]["code"] == "NIKA-USAGE-004"
    assert server.get(path)["asked_to"] is None
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(server.post, f"{path}/resume", key="k", answers={"sure": True}) for _ in range(2)]
        wait_until(lambda: server.get(path)["asked_to"] == "pause")
        release_model.set()
        (run_id,) = {future.result().json()["id"] for future in futures}
    resumed = server.wait_for_run(run_id)
    assert [(wait["task"], wait["reason"]) for wait in resumed["waits"]] == [("unrelated", "hold")]
    assert server.get(f"runs/{run_id}/output", task="sure") is True
    assert [request.prompt for request in model.requests] == ["slow", "later"]


def test_answer_does_not_override_stop(server, model, release_model):
    path = start_until_question(server, model)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(server.post, f"{path}/resume", answers={"sure": True})
        wait_until(lambda: server.get(path)["asked_to"] == "pause")
        server.post(f"{path}/control", directive="stop")
        assert (future.result().status_code, future.result().json()["error"]["code"]) == (409, "NIKA-WEB-005")
    assert [run["state"] for run in server.get("runs")["runs"]] == ["cancelled"]


def test_run_of_another_process_is_not_answerable_while_live(project, server, model, release_model):
    project.start("run", WORKFLOW_FILE)
    wait_until(lambda: model.requests)
    path = f"runs/{project.trace.stem}"
    wait_until(lambda: server.get(path)["questions"])
    assert server.post(f"{path}/resume", answers={"sure": True}).json()["error"]["code"] == "NIKA-TRACE-004"
    assert (server.get(path)["answerable"], server.get(path)["asked_to"]) == (False, None)


def test_answer_does_not_override_supervisor_pause(project, server, model, release_model):
    rule = "{owns: [slow], may: [pause], rules: [{watch: failures, after: 1, do: pause}]}"
    project.write_workflow(BUSY_WORKFLOW + f"    fence: {{supervisors: {{watchdog: {rule}}}}}\n")
    model.set_answers(Answer(status=400, hold=release_model))
    path = start_until_question(server, model)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(server.post, f"{path}/resume", answers={"sure": True})
        wait_until(lambda: server.get(path)["asked_to"] == "pause")
        release_model.set()
        assert future.result().json()["error"]["code"] == "NIKA-WEB-005"
    assert server.get("inbox")["runs"][0]["open_questions"] == 1
