"""`nika.run(temporal=...)` and `nika serve --temporal`, against a real Temporal server."""

import asyncio
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model_server import Answer
from support.nika_server import NikaServer, get_error
from support.project import WORKFLOW_FILE, wait_until
from support.scenarios import pause_for_review

import nika

APPROVAL_WORKFLOW = """
    nika: approval
    model: openai/m
    tasks:
      draft: {infer: {prompt: draft}}
      sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?", risk: high}}}
      polish: {after: {draft: success}, infer: {prompt: polish}}
    outputs: {sure: "${{ tasks.sure.output }}", text: "${{ tasks.polish.output }}"}
"""
# Only the workers have SHOP_TOKEN, so this succeeds only on the cluster.
WORKER_ONLY_WORKFLOW = """
    nika: worker-only
    model: openai/m
    secrets: {token: {source: env, key: SHOP_TOKEN}}
    tasks: {greet: {infer: {prompt: hello}}}
    outputs: {text: "${{ tasks.greet.output }}"}
"""


@pytest.fixture
def address(cluster):
    return cluster.server.address


@pytest.fixture
def release_model(model):
    """An event that lets the first model call return."""
    event = threading.Event()
    model.set_answers(Answer("first", hold=event), "second")
    yield event
    event.set()


def test_run_executes_on_workers_and_reports_every_frame(project, cluster, address):
    kinds = []
    result = project.run(WORKER_ONLY_WORKFLOW, temporal=address, on_frame=lambda frame: kinds.append(frame.kind))
    assert result.outputs == {"text": "ok"}
    assert kinds == [frame["kind"] for frame in project.read_frames()]
    assert cluster.read_result() == result


def test_paused_run_resumes_with_answer_and_repeats_no_call(project, model, address):
    assert project.run(APPROVAL_WORKFLOW, temporal=address).state == "paused"
    result = project.resume(answers={"sure": True}, temporal={"address": address, "task_queue": "nika"})
    assert result.outputs == {"sure": True, "text": "ok"}
    assert len(model.requests) == 2


def test_stale_approval_is_withheld_on_cluster(project, address):
    pause_for_review(project)
    project.write("docs/<b>notice.txt", "edited")
    assert [wait["reason"] for wait in project.resume(answers={"approve": True}, temporal=address).waits] == ["stale"]
    assert project.resume(answers={"approve": True}, accept_changes=True, temporal=address).state == "success"
    assert project.read("out/published") == "edited"


def test_cancelling_arun_cancels_run_on_cluster(project, model, address, release_model):
    project.write_workflow(WORKER_ONLY_WORKFLOW)

    async def main():
        run = asyncio.create_task(nika.arun(WORKFLOW_FILE, cwd=project.root, temporal=address))
        await asyncio.to_thread(wait_until, lambda: model.requests)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    assert nika.read("last", cwd=project.root).state == "cancelled"


def test_functions_are_rejected_before_run_starts(project, address):
    def ping() -> str:
        return "pong"

    with pytest.raises(nika.UsageError, match="`tools` cannot be used"):
        project.run(APPROVAL_WORKFLOW, temporal=address, tools={"app": [ping]})
    assert nika.runs(cwd=project.root) == []


@pytest.mark.parametrize("temporal", ["", "no-port", 7233, {}, {"address": "no-port", "queue": "batch"}])
def test_invalid_temporal_argument_raises_usage_error(project, temporal):
    with pytest.raises(nika.UsageError, match="NIKA-USAGE-001"):
        project.run(APPROVAL_WORKFLOW, temporal=temporal)


def test_served_run_survives_server_restart_and_keeps_its_key(project, model, cluster, release_model):
    project.write_workflow(WORKER_ONLY_WORKFLOW)
    web = NikaServer(project, *cluster.flags)
    run_id = web.start_run(key="order-1", file=WORKFLOW_FILE)
    wait_until(lambda: model.requests)
    web.stop()
    restarted = NikaServer(project, *cluster.flags)
    assert restarted.get(f"runs/{run_id}")["state"] == "running"
    assert restarted.post("runs", key="order-1", file=WORKFLOW_FILE).json() == {"id": run_id}
    release_model.set()
    assert restarted.wait_for_run(run_id)["state"] == "success"
    assert len(model.requests) == 1


def test_served_run_is_answered_while_other_tasks_execute(project, model, cluster, release_model):
    project.write_workflow(APPROVAL_WORKFLOW)
    web = NikaServer(project, *cluster.flags)
    path = f"runs/{web.start_run(file=WORKFLOW_FILE)}"
    wait_until(lambda: model.requests and web.get(path)["questions"])
    with ThreadPoolExecutor() as pool:
        resume = pool.submit(web.start_run, f"{path}/resume", answers={"sure": True})
        wait_until(lambda: web.get(path)["asked_to"] == "pause")
        release_model.set()
        resumed_id = resume.result()
    assert web.wait_for_run(resumed_id)["state"] == "success"
    assert web.get(f"runs/{resumed_id}/output") == {"sure": True, "text": "second"}
    assert [request.prompt for request in model.requests] == ["draft", "polish"]


def test_server_does_not_accumulate_descriptors_for_finished_runs(project, cluster):
    project.write_workflow(WORKER_ONLY_WORKFLOW)
    web = NikaServer(project, *cluster.flags)

    def count_descriptors_after(run_count):
        for _ in range(run_count):
            web.wait_for_run(web.start_run(file=WORKFLOW_FILE))
        wait_until(lambda: web.get("server")["live_runs"] == 0)
        return len(os.listdir(f"/proc/{web.process.pid}/fd"))

    initial_count = count_descriptors_after(1)
    assert count_descriptors_after(6) < initial_count + 6


def test_unreachable_cluster_is_reported_and_starts_no_run(project):
    project.write_workflow(APPROVAL_WORKFLOW)
    with socket.socket() as closed_port:  # bound but not listening, so connections are refused
        closed_port.bind(("127.0.0.1", 0))
        web = NikaServer(project, "--temporal", f"127.0.0.1:{closed_port.getsockname()[1]}")
        assert get_error(web.post("runs", file=WORKFLOW_FILE)) == (503, "NIKA-TEMPORAL-001")
    assert web.get("runs")["total"] == 0
