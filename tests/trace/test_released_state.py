# ruff: noqa: F401, F811 (imported fixtures)
"""Every later release must read the keys, the spend and the alerts that an earlier one stored.

Each archive is a project in which item 1 is handled, item 2 is claimed by a paused run whose alert is still queued, and
a killed run has finished item 3 and not item 4. `NIKA_RECORD=1` adds the archive of this release, if it is missing.
"""

import json
import os
import tarfile
import threading
from pathlib import Path

import pytest
from support.model_server import Answer
from support.project import PRICED_SETTINGS, WORKFLOW_FILE
from support.web_server import site

import nika
from nika.catalog.version import VERSION
from nika.storage.daily_spend import read_daily_costs

ARCHIVE_DIRECTORY = Path(__file__).parent / "released/state"
WORKFLOW = """
    nika: poll
    model: openai/paid
    inputs: {ids: {type: {array: integer}, required: true}}
    tasks:
      handle:
        for_each: {items: "${{ inputs.ids }}", once_by: "${{ item }}", max_parallel: 1}
        invoke:
          tasks:
            act: {infer: {prompt: "${{ item }}", max_tokens: 9}}
            ask:
              after: {act: success}
              when: ${{ item == 2 }}
              invoke: {tool: "nika:prompt", args: {message: "Go on?"}}
"""


@pytest.fixture(params=sorted(ARCHIVE_DIRECTORY.glob("*.tar.gz")), ids=lambda archive: archive.name)
def stored_project(request, project, site, monkeypatch):
    monkeypatch.setenv("ALERT_URL", site.add_page("/"))
    with tarfile.open(request.param) as stored:
        stored.extractall(project.root, filter="data")
    return project


@pytest.mark.skipif(not os.environ.get("NIKA_RECORD"), reason="NIKA_RECORD is not set")
def test_record_archive(project, model, monkeypatch):
    archive = ARCHIVE_DIRECTORY / f"{VERSION}.tar.gz"
    if not archive.exists():
        monkeypatch.delenv("ALERT_URL", raising=False)
        project.write("nika.yaml", f"{PRICED_SETTINGS}daily_cost_usd: 5\nalerts: {{url_env: ALERT_URL}}\n")
        model.script = lambda request: Answer("ok", hold=threading.Event() if request.prompt == "4" else None)
        project.run(WORKFLOW, inputs={"ids": [1, 2]})
        project.crash("run", WORKFLOW_FILE, "--var", "ids=[3,4]", when=lambda: len(model.requests) == 4)
        with tarfile.open(archive, "w:gz") as stored:
            stored.add(project.root, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))
    assert archive.exists()


def test_stored_keys_and_claims_still_hold(stored_project, model):
    _, paused = nika.runs(cwd=stored_project.root)
    assert stored_project.run(inputs={"ids": [1, 2, 3, 4]}).state == "success"
    assert stored_project.run(resume=paused.id, answers={"handle[1]/ask": True}).state == "success"
    assert [request.prompt for request in model.requests] == ["4"]


def test_stored_spend_is_read(stored_project):
    traced_cost = sum(
        nika.read(run.id, cwd=stored_project.root).spend.cost_usd for run in nika.runs(cwd=stored_project.root)
    )
    assert sum(read_daily_costs(str(stored_project.root)).values()) == pytest.approx(traced_cost)


def test_stored_alert_is_delivered(stored_project, site):
    stored_project.run(inputs={"ids": []})
    assert [json.loads(request.body)["data"]["message"] for request in site.requests] == ["Go on?"]
