"""Kills a run at one of 200 points, then resumes it. NIKA_TEST_CRASHES=all tests every point."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from support.model_server import Answer, build_tool_call
from support.project import wait_until

import nika
from nika.trace.reader import TraceReader, verify_trace
from nika.trace.store import is_live

CHILD = """
    nika: child
    model: openai/m
    inputs: {name: {type: string, required: true}}
    permits: {exec: true, fs: {write: ["./out/**"]}}
    tasks:
      mark: {exec: {shell: "echo child-${{ inputs.name }} >> out/effects"}}
      ask: {after: {mark: success}, infer: {prompt: "child ${{ inputs.name }}", max_tokens: 50}}
    outputs: {text: "${{ tasks.ask.output }}"}
"""
WORKFLOW = """
    nika: mixed
    model: openai/m
    fence: {budget: {tokens: 900000}}
    permits: {exec: true, tools: ["nika:write", "mcp:app/*"], fs: {write: ["./out/**"]}}
    tasks:
      start: {exec: {shell: "echo start >> out/effects; echo begun"}}
      rows:
        after: {start: success}
        for_each: {items: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13], max_parallel: 3}
        infer: {prompt: "row ${{ item }}", max_tokens: 50}
        extract: {loud: ascii_upcase}
      flaky:
        after: {start: success}
        on_error: {recover: fallback}
        exec: {shell: "echo flaky >> out/effects; exit 1"}
      cleanup: {after: {flaky: unwind}, exec: {shell: "echo cleanup >> out/effects"}}
      children:
        with: {text: "${{ tasks.flaky.output }}"}
        for_each: {items: [a, b]}
        invoke: {workflow: ./child.nika.yaml, args: {name: "${{ item }}"}}
      loop:
        after: {children: success}
        agent: {prompt: count, tools: ["mcp:app/append_note"], max_tokens_total: 500000}
      save:
        with: {rows: "${{ tasks.rows.loud }}", loop: "${{ tasks.loop.output }}"}
        invoke: {tool: "nika:write", args: {path: ./out/saved.json, content: ["${{ with.rows }}", "${{ with.loop }}"]}}
    outputs:
      all: ["${{ tasks.start.output }}", "${{ tasks.flaky.output }}", "${{ tasks.children.output }}"]
"""
SELF_KILLING_PROGRAM = """
import os, signal, sys, threading, nika

frame_number, delay = int(sys.argv[1]), float(sys.argv[2])
frame_count = 0

def append_note(text: str) -> str:
    with open("out/effects", "a") as file:
        file.write(text + "\\n")
    return "noted"

def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)

def on_frame(frame):
    global frame_count
    frame_count += 1
    if frame_count == frame_number:
        threading.Timer(delay, kill_self).start() if delay else kill_self()

nika.run("flow.nika.yaml", on_frame=on_frame, tools={"app": [append_note]})
if frame_count < frame_number:
    sys.exit(f"a whole run has only {frame_count} frames")
"""
EFFECTS = ["start", "flaky", "cleanup", "child-a", "child-b", "note-0", "note-1", "note-2"]
MODEL_CALL_COUNT = 14 + 2 + 4
FRAME_COUNT = 100  # a whole run has a few more
KILL_POINTS = [(frame, delay) for frame in range(9, 9 + FRAME_COUNT) for delay in (0, 0.001 + frame % 7 * 0.002)]


def answer_request(request):
    if request.prompt != "count":
        return Answer(f"about {request.prompt}", delay=0.003)
    return (
        build_tool_call("mcp:app/append_note", text=f"note-{len(request.tool_results)}")
        if len(request.tool_results) < 3
        else "three"
    )


@pytest.mark.parametrize(
    "frame, delay", KILL_POINTS if os.environ.get("NIKA_TEST_CRASHES") == "all" else KILL_POINTS[3::17]
)
def test_resume_after_kill_gives_same_result_without_repeating_finished_effects(project, model, frame, delay):
    def append_note(text: str) -> str:
        with (project.root / "out/effects").open("a") as file:
            file.write(text + "\n")
        return "noted"

    model.script = answer_request
    project.write("child.nika.yaml", CHILD)
    project.write_workflow(WORKFLOW)
    killed_process = subprocess.run(
        [sys.executable, "-c", SELF_KILLING_PROGRAM, str(frame), str(delay)], cwd=project.root, timeout=60
    )
    assert killed_process.returncode == -9
    wait_until(lambda: not is_live(str(project.trace)))  # a child that was just being forked holds the lock briefly
    crashed_state = TraceReader(str(project.trace)).read_state()
    unsafe_effects = [effect.description for effect in crashed_state.interrupted_effects if effect.is_unsafe]
    lost_call_count = sum(effect.model is not None for effect in crashed_state.interrupted_effects)

    result = project.resume(tools={"app": [append_note]})
    assert (result.state == "paused") == bool(unsafe_effects)
    if unsafe_effects:
        result = project.resume(tools={"app": [append_note]}, retry_interrupted=True)

    children = [{"text": "about child a"}, {"text": "about child b"}]
    assert result.outputs == {"all": ["begun", "fallback", children]}
    assert project.read("out/saved.json").count("ABOUT ROW") == 14
    assert "three" in project.read("out/saved.json")
    effects = Counter(project.read("out/effects").split())
    assert sorted(effects) == sorted(EFFECTS)
    assert effects.total() <= len(EFFECTS) + len(unsafe_effects)
    for name, execution_count in effects.items():
        assert execution_count == 1 or any(name.partition("-")[0] in description for description in unsafe_effects)
    assert len(model.requests) <= result.total.model_calls == MODEL_CALL_COUNT + lost_call_count
    assert {verify_trace(run.trace).verdict for run in nika.runs(cwd=project.root)} <= {"clean", "incomplete"}
