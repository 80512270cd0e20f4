"""`WorkflowService`: preparation off the event loop, background runs and idempotency keys."""

import asyncio
import os
import subprocess
import sys
from functools import partial

import pytest
from support.project import WORKFLOW_FILE

import nika
from nika.application.backend import RunRequest
from nika.application.project_directory import ProjectDirectory
from nika.application.service import WorkflowService

LOG_WORKFLOW = 'nika: log\ntasks: {log: {invoke: {tool: "nika:log", args: {message: hello}}}}'
SLOW_WORKFLOW = """
    nika: slow
    tasks:
      sleep: {invoke: {tool: "nika:wait", args: {duration: 10m}}}
      clean_up: {after: {sleep: unwind}, invoke: {tool: "nika:log", args: {message: cleaned}}}
"""
QUESTION_WORKFLOW = 'nika: ask\ntasks: {sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}}'
REQUEST = RunRequest(WORKFLOW_FILE, {})


@pytest.fixture
def service(project):
    return WorkflowService(ProjectDirectory(project.root))


async def open_fifo_for_writing(path):
    """Return once a reader is blocked on the FIFO. This polls, so it needs a responsive event loop."""
    while True:
        try:
            return open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w")
        except OSError:
            await asyncio.sleep(0.01)


def test_check_does_not_import_asyncio(project):
    project.write_workflow(LOG_WORKFLOW)
    program = f"import sys, nika; print(nika.check({WORKFLOW_FILE!r}).valid, 'asyncio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=project.root, text=True) == "True False\n"


def test_event_loop_stays_responsive_while_run_is_prepared(project):
    os.mkfifo(project.root / WORKFLOW_FILE)

    async def main():
        run = asyncio.create_task(nika.arun(WORKFLOW_FILE, cwd=project.root))
        with await open_fifo_for_writing(project.root / WORKFLOW_FILE) as fifo:
            fifo.write(LOG_WORKFLOW)
        return await run

    assert asyncio.run(main()).state == "success"


def test_cancellation_during_preparation_releases_resume_lock(project):
    paused = project.run(QUESTION_WORKFLOW)
    os.mkfifo(project.root / "fifo.nika.yaml")

    async def main():
        resume = partial(nika.arun, cwd=project.root, resume=paused.id, answers={"sure": True})
        run = asyncio.create_task(resume("fifo.nika.yaml"))
        with await open_fifo_for_writing(project.root / "fifo.nika.yaml") as fifo:
            run.cancel()
            fifo.write(QUESTION_WORKFLOW)
        with pytest.raises(asyncio.CancelledError):
            await run
        return await resume(WORKFLOW_FILE)

    assert asyncio.run(main()).state == "success"


def test_handle_exposes_state_and_question_handler_answers(project, service):
    project.write_workflow(QUESTION_WORKFLOW)
    messages = []

    async def answer(question):
        messages.append(question.message)
        return True

    async def main():
        handle = await service.start_run(REQUEST, question_handler=answer)
        assert handle.state.tasks["sure"].status == "pending"
        return handle, await handle.wait()

    handle, result = asyncio.run(main())
    assert messages == ["Sure?"]
    assert (result.id, result.tasks["sure"].output) == (handle.id, True)


def test_close_cancels_background_runs_after_unwind_and_rejects_new_runs(project, service):
    project.write_workflow(SLOW_WORKFLOW)

    async def main():
        run_id = await service.submit_run(REQUEST)
        while service.get_run(run_id).tasks["sleep"].status != "running":
            await asyncio.sleep(0.01)
        await service.aclose()
        with pytest.raises(nika.NikaError, match="NIKA-WORKSPACE-003"):
            await service.submit_run(REQUEST)
        return service.get_run(run_id)

    result = asyncio.run(main())
    assert (result.state, result.tasks["clean_up"].status) == ("cancelled", "success")
    assert service.background_run_count == 0


def test_failing_start_hook_leaves_previous_run_resumable(project, service):
    paused = project.run(QUESTION_WORKFLOW)

    async def fail(prepared):
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        asyncio.run(service.resume_run(paused.id, {"answers": {"sure": True}}, fail))
    assert [(run.id, run.resumed_by) for run in service.list_runs()] == [(paused.id, None)]


def start_with_key(project, start_run=None):
    """Submit `REQUEST` to a new service under a fixed idempotency key, as a restarted server would."""
    service = WorkflowService(ProjectDirectory(project.root))

    async def main():
        try:
            return await service.start_once(
                "key", "body", partial(start_run or WorkflowService.submit_run, service, REQUEST)
            )
        finally:
            await service.aclose()

    return asyncio.run(main())


def test_key_is_reusable_after_failure_before_trace_exists(project):
    project.write_workflow(LOG_WORKFLOW)

    async def fail_before_trace(service, request, record_key):
        async def record_key_and_fail(prepared):
            await record_key(prepared)
            raise OSError("crash")

        return await service.submit_run(request, record_key_and_fail)

    with pytest.raises(OSError, match="crash"):
        start_with_key(project, fail_before_trace)
    assert start_with_key(project).is_new
    assert len(nika.runs(cwd=project.root)) == 1


def test_key_names_its_run_after_failure_once_trace_exists(project):
    project.write_workflow(LOG_WORKFLOW)

    async def fail_after_trace(service, request, record_key):
        await service.submit_run(request, record_key)
        raise OSError("crash")

    with pytest.raises(OSError, match="crash"):
        start_with_key(project, fail_after_trace)
    assert start_with_key(project).run_id == project.trace.stem
    assert len(nika.runs(cwd=project.root)) == 1


def test_key_starts_no_second_run_after_trace_is_removed(project):
    project.write_workflow(LOG_WORKFLOW)
    first = start_with_key(project)
    project.trace.unlink()
    repeated = start_with_key(project)
    assert (repeated.run_id, repeated.is_new) == (first.run_id, False)
