"""Continues the trigger queue that a killed server of an earlier release left behind.

An archive is never rewritten. To add a missing one, set NIKA_RECORD_COMMAND to the `nika` executable of the release.
"""

import os
import sqlite3
import tarfile
import threading
from contextlib import closing
from pathlib import Path

import pytest
import support.project
from support.model_server import Answer
from support.nika_server import NikaServer
from support.project import PRICED_SETTINGS, wait_until
from support.triggers import ECHO_WORKFLOW, MODEL_WORKFLOW, SECRET, WEBHOOK, list_outputs, post_webhook

ARCHIVE_DIRECTORY = Path(__file__).parent / "released/triggers"
SETTINGS = f"""{PRICED_SETTINGS}triggers:
  job: {{workflow: job.nika, concurrency: 1, {WEBHOOK}}}
  inbox: {{workflow: echo.nika, files: "inbox/*", settle: 10ms, inputs: {{text: "${{{{ trigger.path }}}}"}}}}
  yearly: {{workflow: echo.nika, schedule: "@yearly", missed: all}}
"""
DELIVERIES = {"finished": "finished", "refused": 7, "interrupted": "interrupted", "queued": "queued"}  # texts by key


def record_archive(project, model, archive):
    for name, text in (("job.nika", MODEL_WORKFLOW), ("echo.nika", ECHO_WORKFLOW), ("nika.yaml", SETTINGS)):
        project.write(name, text)
    project.write("inbox/old.txt", "old")
    release = threading.Event()
    model.script = lambda request: (request.prompt != "second interrupted" or release.wait(60)) and Answer("ok")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(support.project, "COMMAND", [os.environ["NIKA_RECORD_COMMAND"]])
        server = NikaServer(project)
    wait_until(lambda: list_outputs(project))
    for key, text in DELIVERIES.items():
        post_webhook(server.http, server.origin, text, key)
    wait_until(lambda: len(model.requests) == 4)
    server.process.kill()
    server.process.wait()
    release.set()
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "x:gz") as tar:
        for path in project.root.iterdir():
            tar.add(path, path.name)


@pytest.mark.parametrize("release", ["0.3.0"])
def test_stored_queue_is_continued(project, model, monkeypatch, release):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    archive = ARCHIVE_DIRECTORY / f"{release}.tar.gz"
    if not archive.exists():
        record_archive(project, model, archive)
        pytest.fail(f"recorded {archive}; run the test again")
    with tarfile.open(archive) as tar:
        tar.extractall(project.root, filter="data")
    with closing(sqlite3.connect(project.root / ".nika/triggers/queue.sqlite", autocommit=True)) as connection:
        connection.execute("UPDATE schedules SET checked_at = '2023-06-01T00:00:00+00:00'")  # as if it were that old
    project.write("inbox/new.txt", "new")

    server = NikaServer(project)
    wait_until(lambda: server.get("triggers/inbox/deliveries")["total"] >= 2)
    wait_until(lambda: not any(trigger["unfinished"] for trigger in server.get("triggers")["triggers"]))

    states = {delivery["key"]: delivery["state"] for delivery in server.get("triggers/job/deliveries")["deliveries"]}
    assert states == {"finished": "success", "refused": "refused", "interrupted": "success", "queued": "success"}
    assert [request.prompt for request in model.requests] == ["second interrupted", "first queued", "second queued"]
    assert post_webhook(server.http, server.origin, "finished", "finished").status_code == 200
    assert server.get("triggers/inbox/deliveries")["total"] == 2
    assert server.get("triggers/yearly/deliveries", limit=500)["deliveries"][-1]["key"] == "2024-01-01T00:00:00Z"
    server.http.close()
