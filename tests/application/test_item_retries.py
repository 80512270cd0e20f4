"""`retry_items`: the failed items of a `for_each` run again, and nothing else does."""

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE

import nika

CHILD_WORKFLOW = """
    nika: child
    model: openai/m
    inputs: {name: {type: string, required: true}}
    tasks:
      greet: {infer: {prompt: "hello ${{ inputs.name }}"}}
      ask: {after: {greet: success}, infer: {prompt: "${{ inputs.name }}"}}
"""
INFER = 'infer: {prompt: "${{ item }}"}'


def write_workflow(project, verb, on_error="{skip: true}"):
    project.write("child.nika.yaml", CHILD_WORKFLOW)
    project.write_workflow(f"""
        nika: items
        model: openai/m
        tasks:
          each: {{for_each: {{items: [a, b, c]}}, on_error: {on_error}, {verb}}}
        outputs: {{all: "${{{{ tasks.each.output }}}}"}}
    """)


def fail_first_attempt(project, model, answer):
    model.script = lambda request: answer if request.prompt == "b" else "1"
    assert project.run().state == "success"
    model.requests.clear()
    model.set_answers("2")


@pytest.mark.parametrize(
    "verb",
    [
        INFER,
        'agent: {prompt: "${{ item }}"}',
        'invoke: {workflow: child.nika.yaml, args: {name: "${{ item }}"}}',
        f"loop: {{max_iterations: 1}}, {INFER}",
    ],
)
def test_only_the_failed_call_is_repeated(project, model, verb):
    write_workflow(project, verb)
    fail_first_attempt(project, model, Answer("no", status=400))
    result = project.resume(retry_items=["each"])
    assert [request.prompt for request in model.requests] == ["b"]
    assert result.tasks["each"].failures == []


def test_recovered_item_is_replaced_from_the_command_line(project, model):
    write_workflow(project, INFER, on_error="{recover: unknown}")
    fail_first_attempt(project, model, Answer("no", status=400))
    project.run_cli("run", WORKFLOW_FILE, "--resume", "last", "--retry-items", "each[1]")
    assert nika.read("last", cwd=project.root).outputs == {"all": ["1", "2", "1"]}


def test_item_whose_result_was_invalid_starts_over(project, model):
    write_workflow(project, 'infer: {prompt: "${{ item }}", schema: {type: object, required: [n]}}')
    model.script = lambda request: '{"n": 1}' if request.prompt[0] in "ac" and len(request.prompt) < 2 else "text"
    project.run()
    model.set_answers('{"n": 2}')
    assert project.resume(retry_items=["each"]).outputs["all"][1] == {"n": 2}


def test_task_without_failed_items_is_refused(project):
    write_workflow(project, INFER)
    project.run()
    with pytest.raises(nika.NikaError, match="no item of `each` failed"):
        project.resume(retry_items=["each"])
