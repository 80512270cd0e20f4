"""Answers reach `on_token` while they arrive, without secrets and without filtered text."""

import base64
import json
import random

import pytest
from support.model_server import Answer

from nika.engine.calls.response_stream import ResponseStream
from nika.security.secrets import Secrets
from nika.trace.live_responses import LiveResponses
from nika.trace.unit_key import Unit

SECRET = "sk-live-8f3kQ9zXw2Lm"
WORKFLOW = "nika: stream\nmodel: ollama/m\n{top}\ntasks:\n  ask: {{infer: {{prompt: go}}}}"


def build_chunked_answer(*parts):
    lines = [{"message": {"content": part}} for part in parts] + [{"done": True, "eval_count": 1}]
    return Answer(raw=[json.dumps(line).encode() + b"\n" for line in lines])


def collect_chunks(project, top=""):
    chunks = []
    project.run(WORKFLOW.format(top=top), on_token=chunks.append)
    return chunks


def test_chunks_add_up_to_the_answer_without_its_reasoning(project, model):
    model.set_answers(build_chunked_answer("<thi", "nk>hidden</th", "ink>One, ", "two."))
    chunks = collect_chunks(project)
    assert "".join(chunk.text for chunk in chunks) == "One, two."
    assert (chunks[0].task, chunks[0].offset) == ("ask", 0)


def test_filtered_answer_is_never_streamed(project, model):
    model.set_answers(build_chunked_answer("It is ", "forbid", "den"))
    assert collect_chunks(project, "fence: {deny_answer: [forbidden]}") == []


def test_answer_that_passes_the_filter_arrives_whole(project, model):
    model.set_answers(build_chunked_answer("It is ", "fine"))
    assert [chunk.text for chunk in collect_chunks(project, "fence: {deny_answer: [forbidden]}")] == ["It is fine"]


def test_secret_across_chunks_is_masked(project, model, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    model.set_answers(build_chunked_answer("Key: ", *SECRET, "."))
    chunks = collect_chunks(project, "secrets: {token: {source: env, key: TOKEN}}")
    assert "".join(chunk.text for chunk in chunks) == "Key: ••••••."


def test_exception_in_on_token_is_raised_to_the_caller(project, model):
    with pytest.raises(ZeroDivisionError):
        project.run(WORKFLOW.format(top=""), on_token=lambda chunk: 1 / 0)


def test_any_chunking_publishes_a_prefix_of_the_masked_answer():
    rng, secrets = random.Random(7), Secrets()
    for index, value in enumerate((SECRET, SECRET + "-longer", "line one\nline two", "abababab")):
        secrets.add_value(f"secret{index}", value)
    encoded = base64.b64encode(SECRET.encode()).decode()
    pieces = [SECRET, SECRET[:9], "-longer", "line one\n", "line two", "ab", "abab", " text ", "\n", encoded]
    pieces.append(f"{encoded[:12]}\r\n{encoded[12:]}")
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=8))
        responses, chunks = LiveResponses(), []
        responses.observers.append(chunks.append)
        stream = ResponseStream(responses, Unit.for_task("ask"), secrets, ())
        position = 0
        while position < len(text):
            stream.add_text(text[position : (position := position + rng.randint(1, 12))])
        stream.publish_remainder(text)
        assert "".join(chunk.text for chunk in chunks) == secrets.mask_secrets(text)
