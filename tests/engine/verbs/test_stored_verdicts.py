"""A resume reaches the verdict that an earlier release reached on each stored reply, although the rules have changed.

`stored/verdicts-0.2.0.tar.gz` is a project in which release 0.2.0 ran `WORKFLOW` against `answer_by_prompt`.
"""

import tarfile
from pathlib import Path

from support.model_server import Answer, build_tool_call

STORED_RUN = Path(__file__).parent / "stored" / "verdicts-0.2.0.tar.gz"
WORKFLOW = """
    nika: verdicts
    model: openai/m
    permits: {}
    tasks:
      truncated: {infer: {prompt: truncated, max_tokens: 2}}
      truncated_number: {infer: {prompt: digits, max_tokens: 1, schema: {type: integer}}}
      text: {agent: {prompt: chatty, tools: ["nika:done"]}}
      empty: {agent: {prompt: silent}, on_error: {recover: nothing}}
      wrapper:
        agent:
          prompt: unwrapped
          tools: ["nika:done"]
          schema: {type: object, required: [names], properties: {names: {type: array}}}
"""
STORED_OUTPUTS = {
    "truncated": "one two ",
    "truncated_number": 1234,
    "text": "All is well.",
    "empty": "nothing",
    "wrapper": {"names": ["last"]},
}


def answer_by_prompt(request):
    if "unwrapped" in request.text:
        return build_tool_call("nika:done", result={"names": ["last"]} if len(request.tool_results) > 3 else ["first"])
    texts = {"truncated": "one two three four", "digits": "123456789", "chatty": "All is well.", "silent": ""}
    return Answer(next(text for prompt, text in texts.items() if prompt in request.text))


def test_stored_replies_give_the_stored_outputs_without_a_call(project, model):
    with tarfile.open(STORED_RUN) as archive:
        archive.extractall(project.root, filter="data")
    result = project.resume(WORKFLOW)
    assert {name: task.output for name, task in result.tasks.items()} == STORED_OUTPUTS
    assert model.requests == []


def test_recovered_truncation_is_recovered_again_by_a_resume(project, model):
    model.script = answer_by_prompt
    workflow = WORKFLOW.replace("max_tokens: 2}}", "max_tokens: 2}, on_error: {recover: cut}}")
    project.run(workflow)
    assert project.resume().tasks["truncated"].output == "cut"
