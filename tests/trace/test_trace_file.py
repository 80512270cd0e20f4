"""A trace file leaves nothing behind when a sync is cancelled or its writer is killed."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.project import WORKFLOW_FILE

import nika
from nika.trace.file import TraceFile, generate_run_id
from nika.trace.store import TraceStore

PAUSING_WORKFLOW = """
    nika: pausing
    model: openai/m
    tasks:
      large: {invoke: {tool: "nika:jq", args: {expression: '"y" * 700000'}}}
      draft: {infer: {prompt: draft}}
      approve:
        after: {large: success, draft: success}
        invoke: {tool: "nika:prompt", args: {message: "Publish?"}}
"""
KILLED_RESUME = """
import os, signal, sys, nika
from nika.trace.file import TraceFile
setattr(TraceFile, sys.argv[1], lambda self: os.kill(os.getpid(), signal.SIGKILL))
nika.run(sys.argv[2], resume="last")
"""
parametrize_kill_point = pytest.mark.parametrize("kill_point", ["sync", "publish"])


def count_descriptors(path):
    return sum(os.path.realpath(link) == path for link in Path("/proc/self/fd").iterdir())


def list_trace_files(project):
    return sorted(os.listdir(project.root / ".nika/traces"))


def kill_resume(project, kill_point):
    """Kill a resume before (`sync`) or after (`publish`) it is recorded as the successor, and return its run ID."""
    subprocess.run([sys.executable, "-c", KILLED_RESUME, kill_point, WORKFLOW_FILE], cwd=project.root)
    [unpublished] = [name for name in list_trace_files(project) if name.endswith(".part")]
    run_id = unpublished.removesuffix(".ndjson.part")
    return run_id


def test_cancelled_syncs_close_their_descriptors(tmp_path, monkeypatch):
    disk_ready = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: disk_ready.wait(60))

    async def cancel_syncs():
        file = TraceFile(TraceStore(str(tmp_path)), generate_run_id())
        file.publish()
        for _ in range(100):  # more than there are threads, so most are cancelled while they are queued
            sync = asyncio.ensure_future(file.sync())
            await asyncio.sleep(0)
            sync.cancel()
            await asyncio.wait([sync])
        disk_ready.set()
        await file.sync()
        file.close()
        async with asyncio.timeout(20):
            while count_descriptors(file.path):
                await asyncio.sleep(0.01)
        return file.path

    assert count_descriptors(asyncio.run(cancel_syncs())) == 0


@parametrize_kill_point
def test_next_resume_removes_files_of_killed_resume(project, model, kill_point):
    project.run(PAUSING_WORKFLOW)
    killed_id = kill_resume(project, kill_point)

    assert project.resume(answers={"approve": True}).state == "success"
    assert [name for name in list_trace_files(project) if killed_id in name] == []
    assert len(model.requests) == 1


@parametrize_kill_point
def test_unrelated_resume_removes_files_of_killed_resume_and_original_stays_resumable(project, model, kill_point):
    paused = project.run(PAUSING_WORKFLOW)
    killed_id = kill_resume(project, kill_point)

    project.write("other.nika.yaml", "nika: other\ntasks: {a: {infer: {model: mock/echo, prompt: hi}}}")
    nika.run("other.nika.yaml", cwd=project.root)
    nika.run("other.nika.yaml", cwd=project.root, resume="last")

    assert [name for name in list_trace_files(project) if killed_id in name] == []
    assert project.run(resume=paused.id, answers={"approve": True}).state == "success"
    assert len(model.requests) == 1


def test_removing_a_trace_removes_files_of_its_killed_resume(project):
    project.run(PAUSING_WORKFLOW)
    kill_resume(project, "publish")

    assert project.run_cli("trace", "rm", "last", "--force").returncode == 0  # the run is paused
    assert list_trace_files(project) == []


def test_unpublished_trace_of_live_writer_is_kept(tmp_path):
    store = TraceStore(str(tmp_path))
    file = TraceFile(store, generate_run_id())
    file.write(b"opening\n")

    store.remove_abandoned_traces()

    file.publish()
    file.close()
    assert Path(file.path).read_bytes() == b"opening\n"


def test_buffered_opening_is_complete_and_in_order_once_published(tmp_path):
    lines = [b"%d\n" % number for number in range(30_000)]
    file = TraceFile(TraceStore(str(tmp_path)), generate_run_id())
    for line in lines:
        file.write(line)

    file.publish()
    file.write(b"after\n")

    assert Path(file.path).read_bytes() == b"".join(lines) + b"after\n"
    file.close()
