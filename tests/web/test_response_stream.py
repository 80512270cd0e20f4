"""The text of a model's answer, through the JSON API."""

import json
import threading

from support.model_server import Answer
from support.project import WORKFLOW_FILE


def test_stream_carries_the_answer_and_ends_with_the_run(server, project, model):
    project.write_workflow("nika: stream\nmodel: openai/m\ntasks:\n  ask: {infer: {prompt: go}}")
    model.set_answers(Answer("One,\ntwo.", hold=(release := threading.Event())))
    path = f"runs/{server.start_run(file=WORKFLOW_FILE)}"
    assert server.get(f"{path}/responses") == {"responses": []}
    with server.http.stream("GET", f"{path}/stream") as response:
        release.set()
        lines = [line for line in response.iter_lines() if line]
    assert "".join(json.loads(line.removeprefix("data: "))["text"] for line in lines[1:-2:2]) == "One,\ntwo."
    assert lines[-2] == "event: end"


def test_stream_of_an_unknown_run_is_not_found(server):
    assert server.http.get("runs/20270101T000000.000000Z-abcdef/stream").status_code == 404
