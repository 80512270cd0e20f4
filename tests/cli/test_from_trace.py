"""`nika test --from-trace`: the case ends as the real run did, without its model, programs or files."""

import pytest
import yaml
from support.evaluations import run_main
from support.model_server import Answer, build_tool_call
from support.project import WORKFLOW_FILE

MIXED = """
    nika: mixed
    model: openai/good
    inputs: {topic: {type: string, required: true}}
    permits: {exec: [cat], tools: ["nika:read", "nika:prompt"], fs: {read: [./*.txt]}}
    tasks:
      id: {invoke: {tool: "nika:uuid"}}
      numbers: {exec: {command: [cat, numbers.txt], decode: json}}
      each:
        with: {numbers: "${{ tasks.numbers.output }}"}
        for_each: {items: "${{ with.numbers }}"}
        infer: {prompt: "Double ${{ item }} for ${{ inputs.topic }}"}
      work: {agent: {prompt: Read both., tools: ["nika:read"]}}
      label: {invoke: {tool: "nika:classify", args: {input: Refund me, labels: [bug, billing], model: openai/good}}}
      approve: {after: {work: success}, invoke: {tool: "nika:prompt", args: {message: Go?}}}
    outputs:
      id: ${{ tasks.id.output }}
      doubled: ${{ tasks.each.output }}
      work: ${{ tasks.work.output }}
      label: ${{ tasks.label.output }}
      approved: ${{ tasks.approve.output }}
"""


def respond(request):
    if "Double" in request.text:
        return str(2 * int(request.prompt.split()[1]))
    if "Refund" in request.text:
        return '{"answer_1": "billing", "percent_1": 93}'
    if request.tool_results:
        return " and ".join(request.tool_results)
    return Answer(calls=[("nika:read", {"path": "./a.txt"}), ("nika:read", {"path": "./numbers.txt"})])


def write_case(project, model):
    """Return the case of the last run, after checking that it passes offline."""
    model.requests.clear()
    assert run_main(project, "test", WORKFLOW_FILE, "--from-trace", "last") == 0
    assert run_main(project, "test", WORKFLOW_FILE) == 0
    assert model.requests == []
    (path,) = project.root.glob("flow.test-*.yaml")
    return yaml.safe_load(path.read_text())


def test_case_repeats_a_resumed_run_without_its_files(project, model):
    paths = [project.root / project.write(name, text) for name, text in (("a.txt", "A"), ("numbers.txt", "[3, 1, 2]"))]
    model.script = respond
    project.run(MIXED, inputs={"topic": "tests"})
    result = project.resume(answers={"approve": True})
    for path in paths:
        path.unlink()
    assert write_case(project, model)["expected"]["outputs"] == result.outputs


@pytest.mark.parametrize(
    ("task", "answers"),
    [
        ("{infer: {prompt: Hi}}", [Answer("refused", status=400)]),
        ("{infer: {prompt: Hi, max_tokens: 2}}", [Answer("a long answer that is cut", tokens=50)]),
        ("{infer: {prompt: Hi, schema: {type: object}}}", ["no JSON", "still none"]),
        ("{infer: {prompt: Hi}, timeout: 50ms}", [Answer("late", delay=2)]),
        ("{exec: {command: [cat, missing.txt]}}", [""]),
        ('{agent: {prompt: Hi, tools: ["nika:read"], max_turns: 2}}', [build_tool_call("nika:read", path="./no.txt")]),
    ],
)
def test_case_fails_as_the_run_did(project, model, task, answers):
    model.set_answers(*answers)
    permits = 'permits: {exec: [cat], tools: ["nika:read"], fs: {read: [./*.txt]}}'
    result = project.run(f"nika: fails\nmodel: openai/good\n{permits}\ntasks: {{work: {task}}}")
    assert write_case(project, model)["expected"]["error"] == result.error["code"]


def test_case_holds_no_secret(project, model, monkeypatch):
    monkeypatch.setenv("APP_TOKEN", "hunter2-hunter2")
    model.set_answers("It is hunter2-hunter2")
    project.run("""
        nika: secretive
        model: openai/good
        secrets: {token: {source: env, key: APP_TOKEN}}
        tasks: {ask: {infer: {prompt: Hi}}}
    """)
    assert write_case(project, model)["models"] == {"ask": {"say": "It is ••••••"}}


def test_existing_case_is_not_overwritten(project, model):
    project.run("nika: hello\nmodel: openai/good\ntasks: {ask: {infer: {prompt: Hi}}}")
    write_case(project, model)
    assert run_main(project, "test", WORKFLOW_FILE, "--from-trace", "last") == 3
