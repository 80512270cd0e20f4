"""Whole workflows on a real Ollama, when NIKA_TEST_OLLAMA names one. See .ci/real-models."""

import base64
import os
import random

import pytest

from nika.trace.reader import verify_trace


@pytest.fixture(autouse=True)
def real_ollama(project, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", os.environ.get("NIKA_TEST_OLLAMA") or pytest.skip("NIKA_TEST_OLLAMA is not set"))


def test_infer_returns_an_answer_that_matches_its_schema(project):
    result = project.run("""
        nika: capital
        model: ollama/smol
        tasks:
          ask:
            infer: {prompt: "What is the capital of France?", max_tokens: 60, temperature: 0}
            returns: {object: {city: string}}
    """)
    assert result.tasks["ask"].output == {"city": "Paris"}
    assert result.spend.tokens > 0


def test_agent_runs_the_tool_call_of_a_real_model(project):
    """A small model may invent the path, so this covers only that its call is parsed, dispatched and billed."""
    project.write("notes.txt", "Buy milk.")
    result = project.run("""
        nika: reading
        model: ollama/smol
        permits: {tools: ["nika:read"], fs: {read: [./notes.txt]}}
        tasks:
          look:
            agent:
              prompt: Call the nika_read tool with path notes.txt
              tools: ["nika:read"]
              temperature: 0
              max_turns: 1
              max_tokens_total: 1800
    """)
    assert project.read_frames("tool_invoked")[0]["tool"] == "nika:read"
    assert 0 < result.spend.tokens <= 1800
    assert verify_trace(result.trace).verdict == "clean"


def test_reservation_covers_the_real_token_count_of_dense_text(project):
    prompt = base64.b64encode(random.Random(1).randbytes(600)).decode()
    result = project.run(
        f"nika: dense\ntasks: {{ask: {{infer: {{model: ollama/smol, prompt: '{prompt}', max_tokens: 1}}}}}}"
    )
    assert len(prompt) / 2 < result.spend.tokens <= project.read_frames("effect_started")[0]["spend"]["tokens"]
