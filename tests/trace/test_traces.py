import json
import random
import stat
from pathlib import Path

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE

from nika.trace.reader import verify_trace

TWO_TASK_WORKFLOW = """
    nika: two
    model: openai/m
    permits: {exec: [echo]}
    tasks:
      ask: {infer: {prompt: hi}}
      say: {with: {x: "${{ tasks.ask.output }}"}, exec: {command: [echo, "${{ with.x }}"]}}
    outputs: {said: "${{ tasks.say.output }}"}
"""


@pytest.fixture
def lines(project):
    return Path(project.run(TWO_TASK_WORKFLOW).trace).read_bytes().splitlines(keepends=True)


def verify_bytes(tmp_path, data, head=None):
    (tmp_path / "t.ndjson").write_bytes(data)
    return verify_trace(str(tmp_path / "t.ndjson"), head)


def test_verify_distinguishes_clean_incomplete_forged_and_refused(lines, tmp_path):
    trace_bytes = b"".join(lines)
    assert verify_bytes(tmp_path, trace_bytes).verdict == verify_bytes(tmp_path, trace_bytes[:-1]).verdict == "clean"
    assert (
        verify_bytes(tmp_path, b"".join(lines[:-1])).verdict
        == verify_bytes(tmp_path, trace_bytes[:-30]).verdict
        == "incomplete"
    )
    without_fourth_line = verify_bytes(tmp_path, b"".join(lines[:3] + lines[4:]))
    assert (without_fourth_line.verdict, without_fourth_line.line) == ("forged", 4)
    assert verify_bytes(tmp_path, trace_bytes + b'{"chain').verdict == "forged"
    assert "CRLF" in verify_bytes(tmp_path, trace_bytes.replace(b"\n", b"\r\n")).detail
    assert {verify_bytes(tmp_path, data).verdict for data in (b"", b"nika: two\n", b"\xff\xfe", b"[1]\n")} == {
        "refused"
    }


def test_verify_with_head_detects_any_flipped_bit(lines, tmp_path):
    trace_bytes, rng = b"".join(lines), random.Random(1)
    head = verify_bytes(tmp_path, trace_bytes).head
    assert verify_bytes(tmp_path, trace_bytes, head).verdict == "clean"
    for _ in range(400):
        changed = bytearray(trace_bytes)
        changed[rng.randrange(len(trace_bytes))] ^= 1 << rng.randrange(8)
        assert verify_bytes(tmp_path, bytes(changed), head).verdict in ("forged", "refused")


def test_blob_is_verified_and_removed_with_its_trace(project, model):
    model.set_answers(Answer("word " * 200_000, tokens=5))
    trace = project.run("nika: big\ntasks: {a: {infer: {model: openai/m, prompt: hi}}}").trace
    assert json.loads(project.run_cli("trace", "outputs", "last", "a").stdout) == "word " * 200_000
    blob = next((project.root / ".nika/traces").glob("*.blobs/*"))
    blob.write_bytes(blob.read_bytes().replace(b"word", b"ward", 1))
    assert verify_trace(trace).verdict == "forged"
    blob.unlink()
    assert verify_trace(trace).verdict == "refused"
    assert project.run_cli("trace", "rm", "last").returncode == 0
    assert not list((project.root / ".nika/traces").iterdir())


def test_json_output_equals_trace_and_state_directory_is_private(project):
    project.write_workflow(TWO_TASK_WORKFLOW)
    assert project.run_cli("run", WORKFLOW_FILE, "--json").stdout == project.trace.read_text()
    assert stat.S_IMODE((project.root / ".nika").stat().st_mode) == 0o700
    assert project.read(".nika/.gitignore") == "*\n"


def test_run_is_listed_shown_and_exported(project):
    result = project.run(TWO_TASK_WORKFLOW)
    project.write(".nika/traces/0-junk.ndjson", "not a trace")
    summaries = json.loads(project.run_cli("trace", "ls", "--json").stdout)
    assert [(run["workflow"], run["state"]) for run in summaries] == [("two", "success"), ("", "unreadable")]
    assert "✔ say" in project.run_cli("trace", "show", result.id[-6:]).stdout
    assert json.loads(project.run_cli("trace", "outputs").stdout) == {"said": "ok"}
    spans = json.loads(project.run_cli("trace", "export").stdout)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    names = {span["spanId"]: span["name"] for span in spans}
    parents = {span["name"]: names.get(span.get("parentSpanId")) for span in spans}
    run_name = "invoke_workflow two"
    assert parents == {run_name: None, "ask": run_name, "say": run_name, "chat m": "ask", "process": "say"}


def test_rm_refuses_file_that_is_not_a_trace(project):
    project.write_workflow(TWO_TASK_WORKFLOW)
    assert project.run_cli("trace", "rm", WORKFLOW_FILE).returncode == 2
    assert project.read(WORKFLOW_FILE)
    assert project.run_cli("trace", "show", "nothing").returncode == 3


def test_zero_cost_is_shown_and_exported(project):
    project.run("""
        nika: free
        tasks:
          ask: {infer: {model: mock/echo, prompt: hi}}
          compute: {invoke: {tool: "nika:jq", args: {expression: "1"}}}
    """)
    tasks = json.loads(project.run_cli("trace", "show", "last", "--json").stdout)["tasks"]
    assert tasks["compute"]["spend"] == {"cost_usd": 0.0, "tool_calls": 1}
    spans = json.loads(project.run_cli("trace", "export").stdout)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    priced_spans = {span["name"] for span in spans if any(a["key"] == "nika.cost_usd" for a in span["attributes"])}
    assert priced_spans == {"invoke_workflow free", "chat echo"}
