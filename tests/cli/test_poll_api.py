# ruff: noqa: F401, F811 (imported fixtures)
"""The `poll-api` template."""

import json

import pytest
from support.model_server import Answer
from support.web_server import site

import nika
from nika.starters import copy_starter, load_starter


@pytest.fixture
def poll(project, site, model):
    copy_starter(load_starter("poll-api"), project.root / "orders.nika")
    project.write("nika.yaml", "prices: {openai/m: {input: 1, output: 1}}")
    model.script = lambda request: request.prompt.rpartition(" ")[2]
    inputs = {"api": f"{site.url}/items", "webhook": site.add_page("/hook")}
    return lambda: nika.run("orders.nika", cwd=project.root, inputs=inputs, model="openai/m")


def add_page(site, cursor, ids, next_cursor):
    page = {"items": [{"id": item_id} for item_id in ids], "next_cursor": next_cursor}
    site.add_page(f"/items?cursor={cursor}", json.dumps(page), "application/json")


def list_posted_ids(site):
    messages = (json.loads(request.body)["message"] for request in site.requests if request.method == "POST")
    return sorted(json.loads(message)["id"] for message in messages)


def test_follows_cursor_and_posts_each_item_once(poll, site):
    add_page(site, "", [1, 2], "a&b")
    add_page(site, "a%26b", [2, 3], None)
    assert poll().state == "success"
    add_page(site, "a%26b", [2, 3, 4], 7)
    add_page(site, "7", [], None)
    assert poll().state == "success"
    assert list_posted_ids(site) == [1, 2, 3, 4]
    assert site.paths.count("/items?cursor=") == 1


def test_cursor_waits_for_failed_item(poll, site, model):
    add_page(site, "", [1, 2], "next")
    add_page(site, "next", [], None)
    answer_request = model.script
    model.script = lambda request: Answer(status=400) if ":2" in request.prompt else answer_request(request)
    assert poll().state == "failure"
    model.script = answer_request
    assert poll().state == "success"
    assert list_posted_ids(site) == [1, 2]


def test_has_at_most_forty_lines():
    lines = map(str.strip, load_starter("poll-api").workflow_text.splitlines())
    assert sum(bool(line) and not line.startswith("#") for line in lines) <= 40


def test_try_needs_no_server(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert project.run_cli("try", "poll-api").stderr.count("The webhook received") == 3


def test_response_that_is_not_json_is_named(poll, site):
    site.add_page("/items?cursor=", "<h1>Sign in</h1>")
    assert "is not JSON, which `mode: json` needs" in poll().error["message"]
