"""Recognizing a new encoding of a secret redacts more, but changes no call hash.

`stored/encodings-0.1.0.tar.gz` is a project in which release 0.1.0 ran `WORKFLOW` on `ENCODED_TEXTS`, with the model
answering "ok". It recognized none of those texts.
"""

import base64
import hashlib
import html
import json
import tarfile
import textwrap
from pathlib import Path

import pytest

STORED_RUN = Path(__file__).parent / "stored" / "encodings-0.1.0.tar.gz"
SECRETS = {
    "MARKUP_KEY": "dümmy<5c1e>&90ab",
    "SHORT_KEY": "dummy-5c1e",
    "LONG_KEY": "dummy-" + hashlib.sha512().hexdigest()[:114],
}
MARKUP_BYTES = SECRETS["MARKUP_KEY"].encode()


def wrap_base64(secret, prefix_length):
    return base64.encodebytes(b"x" * prefix_length + secret.encode()).decode().strip()


ENCODED_TEXTS = [
    MARKUP_BYTES.hex().upper(),
    textwrap.fill((bytes(20) + MARKUP_BYTES).hex(), 60),
    html.escape(SECRETS["MARKUP_KEY"]),
    repr(MARKUP_BYTES),
    wrap_base64(SECRETS["SHORT_KEY"], 52),
    wrap_base64(SECRETS["LONG_KEY"], 52),
]
WORKFLOW = """
    nika: encodings
    model: openai/m
    secrets:
      markup: {source: env, key: MARKUP_KEY}
      short: {source: env, key: SHORT_KEY}
      long: {source: env, key: LONG_KEY}
    inputs: {texts: {type: {array: string}, required: true}}
    permits: {exec: [wc]}
    tasks:
      items:
        with: {texts: "${{ inputs.texts }}"}
        for_each: {items: "${{ with.texts }}"}
        invoke: {tool: "nika:hash", args: {content: "${{ item }}"}}
      bindings:
        with: {texts: "${{ inputs.texts }}"}
        invoke: {tool: "nika:uuid"}
      process:
        with: {text: "${{ inputs.texts[0] }}"}
        exec: {command: [wc, -c], stdin: "${{ with.text }}"}
      infer:
        with: {text: "${{ inputs.texts[1] }}"}
        infer: {prompt: "${{ with.text }}", max_tokens: 9}
      agent:
        with: {text: "${{ inputs.texts[2] }}"}
        agent: {prompt: "${{ with.text }}", max_tokens_total: 5000}
"""


@pytest.fixture(autouse=True)
def secret_variables(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


def test_released_run_resumes_with_no_call_repeated(project, model):
    with tarfile.open(STORED_RUN) as archive:
        archive.extractall(project.root, filter="data")
    result = project.resume()
    assert result.state == "success"
    assert [name for name, task in result.tasks.items() if not task.cached] == []
    assert model.requests == []


@pytest.mark.parametrize("text", ENCODED_TEXTS, ids=["upper", "hex", "html", "bytes", "short", "long"])
def test_recorded_tool_arguments_are_redacted_in_every_encoding(project, text):
    result = project.run(WORKFLOW, inputs={"texts": [text] * 3})
    assert result.state == "success"
    assert json.dumps(text, ensure_ascii=False)[1:-1].encode() not in project.read_stored_bytes()
