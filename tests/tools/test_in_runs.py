"""Tool behaviour that depends on the run: who makes the call, and what a resume restores."""

import json

import pytest
from support.model_server import build_tool_call

LOOKALIKE = {"$nika:bytes": "bm90IGJpbmFyeQ=="}
SOURCE = "retries = 1\nworkers = 1\nshards = 1\n"
EDIT_PERMITS = 'permits: {tools: ["nika:edit"], fs: {read: [./app.conf], write: [./app.conf]}}'
AGENT_WORKFLOW = f"""
    nika: edit
    model: openai/m
    {EDIT_PERMITS}
    tasks:
      change: {{agent: {{prompt: Raise a limit, tools: ["nika:edit"]}}}}
"""


def test_agent_is_told_the_match_count_of_an_ambiguous_edit(project, model):
    project.write("app.conf", SOURCE)
    model.set_answers(build_tool_call("nika:edit", path="app.conf", find="= 1", replace="= 2"), "done")
    project.run(AGENT_WORKFLOW)
    assert project.read("app.conf") == SOURCE
    assert "`find` has 3 matches" in model.requests[-1].tool_results[0]


@pytest.mark.parametrize(
    ("arguments", "replacement_count"),
    [({"find": "ers = 1"}, 1), ({"find": "= 1", "count": 1}, 1), ({"find": "= 1", "count": 3}, 3)],
)
def test_agent_edit_applies_with_a_unique_match_or_a_count(project, model, arguments, replacement_count):
    project.write("app.conf", SOURCE)
    model.set_answers(build_tool_call("nika:edit", path="app.conf", replace="= 2", **arguments), "done")
    project.run(AGENT_WORKFLOW)
    assert project.read("app.conf").count("= 2") == replacement_count


def test_invoke_edit_replaces_every_match(project):
    project.write("app.conf", SOURCE)
    project.run(f"""
        nika: edit
        {EDIT_PERMITS}
        tasks:
          change: {{invoke: {{tool: "nika:edit", args: {{path: app.conf, find: "= 1", replace: "= 2"}}}}}}
    """)
    assert project.read("app.conf") == SOURCE.replace("= 1", "= 2")


@pytest.mark.parametrize("padding_length", [0, 600_000], ids=["inline", "blob"])
def test_resumes_keep_binary_data_and_its_lookalike_distinct(project, monkeypatch, padding_length):
    monkeypatch.setenv("API_TOKEN", "a-secret-value")
    (project.root / "in.bin").write_bytes(b"\xff\x00")
    project.write_workflow("""
        nika: mixed
        inputs: {document: {type: {map: {union: [string, {map: string}]}}, required: true}}
        secrets: {token: {source: env, key: API_TOKEN}}
        permits: {tools: ["nika:read", "nika:write"], fs: {read: [./in.bin], write: ["./out/**"]}}
        tasks:
          load: {invoke: {tool: "nika:read", args: {path: ./in.bin, binary: true}}}
          both:
            with: {data: "${{ tasks.load.output }}"}
            invoke:
              tool: "nika:json_merge_patch"
              args: {target: "${{ inputs.document }}", patch: {binary: "${{ with.data }}"}}
          save_json:
            with: {value: "${{ tasks.both.output.json }}"}
            invoke: {tool: "nika:write", args: {path: ./out/json, content: "${{ with.value }}"}}
          save_binary:
            after: {save_json: success}
            with: {value: "${{ tasks.both.output.binary }}"}
            invoke: {tool: "nika:write", args: {path: ./out/binary, content: "${{ with.value }}"}}
        outputs: {from_input: "${{ inputs.document.json }}", from_task: "${{ tasks.both.output.json }}"}
    """)
    document = {"json": LOOKALIKE, "padding": "x" * padding_length}
    assert project.run(inputs={"document": document}, pause_before=["save_json"]).state == "paused"
    assert project.resume(pause_before=["save_binary"]).state == "paused"
    assert project.resume().outputs == {"from_input": LOOKALIKE, "from_task": LOOKALIKE}
    assert json.loads(project.read("out/json")) == LOOKALIKE
    assert (project.root / "out/binary").read_bytes() == b"\xff\x00"


def test_proposed_edit_with_several_matches_changes_nothing(project, model):
    project.write("app.conf", SOURCE)
    model.set_answers(build_tool_call("nika:edit", path="app.conf", find="= 1", replace="= 2"))
    result = project.run(f"""
        nika: edit
        model: openai/m
        {EDIT_PERMITS}
        tasks:
          plan: {{infer: {{prompt: Raise a limit, propose: ["nika:edit"]}}}}
          apply:
            with: {{action: "${{{{ tasks.plan.output.actions[0] }}}}"}}
            invoke: {{request: "${{{{ with.action }}}}", allow: ["nika:edit"]}}
    """)
    assert "`find` has 3 matches" in result.error["message"]
    assert project.read("app.conf") == SOURCE
