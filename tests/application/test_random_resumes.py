"""Seeded random workflows, with traces truncated at a random frame: each resumes to the uninterrupted result."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import pytest
from support.project import WORKFLOW_FILE

import nika

CHILD = """
    nika: child
    inputs: {name: {type: string, required: true}}
    permits: {tools: ["mcp:app/*"]}
    tasks:
      one: {invoke: {tool: "mcp:app/act", args: {name: "first of ${{ inputs.name }}"}}}
      two: {after: {one: success}, invoke: {tool: "mcp:app/act", args: {name: "${{ inputs.name }}"}}}
    outputs: {text: "${{ tasks.two.output }}"}
"""


def generate_task(rng, name, previous_names):
    task = {}
    label = name + rng.choice(["", "", " bad"])
    if rng.random() < 0.3:
        task["for_each"] = {"items": ["a", "b", rng.choice(["c", "bad"])], "fail_fast": False}
        label += " ${{ item }}"
    verbs = [
        {"invoke": {"tool": "mcp:app/act", "args": {"name": label}}},
        {"invoke": {"workflow": "./child.nika.yaml", "args": {"name": label}}},
        {"infer": {"prompt": label, "max_tokens": 50}},
        {"invoke": {"tool": "nika:prompt", "args": {"message": label, "mode": "input"}}},
    ]
    task |= rng.choices(verbs, [4, 2, 1, 1])[0]
    for producer in rng.sample(previous_names, min(len(previous_names), rng.randint(0, 2))):
        if rng.random() < 0.3:
            task.setdefault("with", {})[producer] = f"${{{{ tasks.{producer}.status }}}}"
        else:
            task.setdefault("after", {})[producer] = rng.choice(["success", "success", "terminal", "failure"])
    if rng.random() < 0.3:
        task["on_error"] = rng.choice([{"skip": True}, {"recover": "fallback"}])
    return task


def generate_workflow(rng):
    tasks = {}
    for index in range(rng.randint(3, 8)):
        tasks[f"t{index}"] = generate_task(rng, f"t{index}", list(tasks))
    return {"nika": "random", "model": "mock/echo", "permits": {"tools": ["mcp:app/*"]}, "tasks": tasks}


def resume_until_finished(project, result, **options):
    for _ in range(30):
        if result.state != "paused":
            return result.state, {name: (task.status, task.output) for name, task in result.tasks.items()}
        answers = {question.task: f"about {question.message}" for question in result.questions}
        result = project.resume(answers=answers, **options)
    raise AssertionError("the run is still paused after 30 resumes")


@pytest.mark.parametrize("seed", range(int(os.environ.get("NIKA_TEST_SEEDS", 40))))
def test_truncated_trace_resumes_to_same_result_without_repeating_effects(project, seed):
    rng, effects = random.Random(seed), Counter()

    async def act(name: str) -> str:
        effects[name] += 1
        if "bad" in name and not name.startswith("first"):
            raise ValueError(name)
        return name.upper()

    tools = {"app": [act]}
    project.write("child.nika.yaml", CHILD)
    while not nika.check(project.write_workflow(json.dumps(generate_workflow(rng))), cwd=project.root).valid:
        pass
    first = project.run(tools=tools)
    expected = resume_until_finished(project, first, tools=tools)
    succeeded = {name for name in effects if "bad" not in name or name.startswith("first")}
    assert all(effects[name] == 1 for name in succeeded)

    lines = Path(first.trace).read_bytes().splitlines(keepends=True)
    project.root = project.root.with_name("truncated")
    for name in WORKFLOW_FILE, "child.nika.yaml":
        project.write(name, (project.root.with_name("project") / name).read_text())
    project.write(f".nika/traces/{first.id}.ndjson", b"".join(lines[: rng.randrange(1, len(lines))]).decode())
    finished = {frame["value"] for frame in project.read_frames("tool_invoked") if "value" in frame}
    effects.clear()
    resumed = project.resume(tools=tools, retry_interrupted=True)
    assert resume_until_finished(project, resumed, tools=tools) == expected
    assert all(effects[name] == (name.upper() not in finished) for name in succeeded)
