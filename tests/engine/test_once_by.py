# ruff: noqa: F401, F811 (imported fixtures)
"""`for_each.once_by`, and `nika state`."""

import json
import threading

import pytest
from support.model_server import Answer
from support.project import WORKFLOW_FILE, wait_until
from support.web_server import site

import nika

POLL = """
    nika: poll
    model: openai/m
    inputs: {ids: {type: {array: integer}, required: true}}
    tasks:
      handle:
        for_each: {items: "${{ inputs.ids }}", once_by: "${{ item }}", fail_fast: false, max_parallel: 1}
        infer: {prompt: "${{ item }}", max_tokens: 9}
    outputs: {answers: "${{ tasks.handle.output }}"}
"""
GATED = """
    nika: poll
    model: openai/m
    inputs: {ids: {type: {array: integer}, required: true}}
    tasks:
      handle:
        for_each: {items: "${{ inputs.ids }}", once_by: "${{ item }}"}
        invoke:
          tasks:
            ask: {invoke: {tool: "nika:prompt", args: {message: "${{ item }}?"}}}
            act: {after: {ask: success}, infer: {prompt: "${{ item }}", max_tokens: 9}}
"""
POSTING = """
    nika: poll
    inputs: {ids: {type: {array: integer}, required: true}}
    permits: {tools: ["nika:notify"], net: {http: [127.0.0.1]}}
    tasks:
      handle:
        for_each: {items: "${{ inputs.ids }}", once_by: "${{ item }}", max_parallel: 1}
        invoke: {tool: "nika:notify", args: {target: "URL/${{ item }}", message: new}}
"""


@pytest.fixture(autouse=True)
def echoing_model(model):
    model.script = lambda request: request.prompt


def poll(project, *ids, workflow=POLL):
    return project.run(workflow, inputs={"ids": list(ids)})


def list_prompts(model):
    return [request.prompt for request in model.requests]


def fail_item(model, prompt):
    model.script = lambda request: Answer(status=400) if request.prompt == prompt else request.prompt


def hold_item(model, prompt):
    """Make the first request for `prompt` wait for the returned event."""
    release = threading.Event()

    def answer_request(request):
        is_held = request.prompt == prompt and list_prompts(model).count(prompt) == 1
        return Answer(request.prompt, hold=release if is_held else None)

    model.script = answer_request
    return release


def crash_at_item(project, model, prompt, ids):
    project.write_workflow(POLL)
    hold_item(model, prompt)
    project.crash("run", WORKFLOW_FILE, "--var", f"ids={ids}", when=lambda: prompt in list_prompts(model))
    return project.trace.stem


def test_handled_and_repeated_items_are_left_out_with_their_outputs(project, model):
    assert poll(project, 1, 2, 1).outputs == {"answers": ["1", "2"]}
    assert poll(project, 3, 2, 1).outputs == {"answers": ["3"]}
    assert poll(project, 3, 2, 1).tasks["handle"].status == "skipped"
    assert list_prompts(model) == ["1", "2", "3"]


@pytest.mark.parametrize("handler", ["", "on_error: {recover: none}", "on_error: {skip: true}"])
def test_failed_item_is_tried_by_next_run(project, model, handler):
    workflow = POLL.replace("        infer:", f"        {handler}\n        infer:")
    fail_item(model, "2")
    poll(project, 1, 2, workflow=workflow)
    fail_item(model, None)
    assert poll(project, 1, 2, workflow=workflow).outputs == {"answers": ["2"]}


def test_each_workflow_has_its_own_keys(project):
    poll(project, 1)
    assert poll(project, 1, workflow=POLL.replace("nika: poll", "nika: other")).outputs == {"answers": ["1"]}


def test_resume_keeps_its_own_items_and_leaves_out_those_taken_over(project, model):
    fail_item(model, "2")
    failed = poll(project, 1, 2, 3)
    fail_item(model, None)
    poll(project, 1, 2, 3)
    assert project.run(resume=failed.id).outputs == {"answers": ["1", "3"]}
    assert list_prompts(model) == ["1", "2", "3", "2"]


def test_resume_of_succeeded_task_has_same_output(project, model):
    workflow = POLL.replace("        infer:", "        on_error: {recover: none}\n        infer:")
    fail_item(model, "2")
    first = poll(project, 1, 2, workflow=workflow)
    fail_item(model, None)
    poll(project, 1, 2, workflow=workflow)
    assert project.run(resume=first.id).outputs == {"answers": ["1", "none"]}


def test_restart_from_task_repeats_only_items_of_that_run(project, model):
    poll(project, 1)
    poll(project, 1, 2)
    project.resume(from_task="handle")
    assert list_prompts(model) == ["1", "2", "2"]


def test_concurrent_run_leaves_out_claimed_items(project, model):
    project.write_workflow(POLL)
    release = hold_item(model, "1")
    process = project.start("run", WORKFLOW_FILE, "--var", "ids=[1,2]")
    wait_until(lambda: model.requests)
    assert poll(project, 1, 2, 3).outputs == {"answers": ["3"]}
    assert "is using its state" in project.run_cli("state", "rm", "poll").stderr
    release.set()
    assert json.loads(process.communicate()[0]) == {"answers": ["1", "2"]}


def test_next_run_takes_over_only_unfinished_items_of_killed_run(project, model):
    killed_id = crash_at_item(project, model, "2", [1, 2, 3])
    assert poll(project, 1, 2, 3).outputs == {"answers": ["2", "3"]}
    assert project.run(resume=killed_id).outputs == {"answers": ["1"]}
    assert list_prompts(model) == ["1", "2", "2", "3"]


def test_removing_trace_of_killed_run_keeps_its_handled_keys(project, model):
    project.run_cli("trace", "rm", crash_at_item(project, model, "2", [1, 2]))
    assert poll(project, 1, 2).outputs == {"answers": ["2"]}


def test_item_with_indeterminate_effect_waits_for_resume(project, site):
    for item in 1, 2, 3:
        site.add_page(f"/{item}", delay=60 if item == 2 else 0)
    project.write_workflow(POSTING.replace("URL", site.url))
    project.crash("run", WORKFLOW_FILE, "--var", "ids=[1,2,3]", when=lambda: "/2" in site.paths)
    killed_id = project.trace.stem
    poll(project, 1, 2, 3, workflow=None)
    assert site.paths == ["/1", "/2", "/3"]
    assert killed_id in project.read_frames("task_logged")[0]["message"]
    site.add_page("/2")
    project.run(resume=killed_id, retry_interrupted=True)
    poll(project, 1, 2, 3, workflow=None)
    assert site.paths == ["/1", "/2", "/3", "/2"]


def test_paused_run_keeps_its_claims(project, model):
    paused = poll(project, 1, workflow=GATED)
    assert [question.message for question in poll(project, 1, 2, workflow=GATED).questions] == ["2?"]
    assert project.run(resume=paused.id, answers={"handle[0]/ask": True}).state == "success"
    assert poll(project, 1, 2, workflow=GATED).state == "success"
    assert list_prompts(model) == ["1"]


def test_deadline_keeps_finished_items(project, model):
    hold_item(model, "2")
    workflow = POLL.replace("max_parallel: 1", "max_parallel: 1, deadline: 1s")
    assert poll(project, 1, 2, workflow=workflow).error["code"] == "NIKA-TIMEOUT-001"
    assert project.resume(POLL).outputs == {"answers": ["1", "2"]}
    assert list_prompts(model) == ["1", "2", "2"]


def test_offline_test_neither_reads_nor_stores_keys(project):
    workflow = POLL.replace("required: true", "default: [1, 2, 2]")
    poll(project, 1, workflow=workflow)
    project.run_cli("test", WORKFLOW_FILE, "--update")
    (case_file,) = project.root.glob("*.test.yaml")
    assert case_file.read_text().count("handle[") == 2
    assert poll(project, 1, 2, workflow=workflow).outputs == {"answers": ["2"]}


def test_item_without_key_fails_before_any_call(project, model):
    workflow = POLL.replace('"${{ inputs.ids }}"', "[{id: 1}, {id: null}]").replace(
        'once_by: "${{ item', 'once_by: "${{ item.id'
    )
    assert "of item `1`" in poll(project, workflow=workflow).error["message"]
    assert not model.requests


def test_secret_in_key_is_not_stored(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "swordfish-7d1c")
    workflow = (
        POLL.replace('once_by: "', 'once_by: "${{ secrets.token }}-')
        + "    secrets: {token: {source: env, key: TOKEN}}\n"
    )
    assert poll(project, 1, workflow=workflow).state == "success"
    assert b"swordfish" not in project.read_stored_bytes()


@pytest.mark.parametrize("key", ["id", "${{ index }}", "${{ inputs.ids }}", "${{ item }}${{ with.unknown }}"])
def test_key_that_does_not_identify_item_is_refused(project, key):
    project.write_workflow(POLL.replace('once_by: "${{ item }}"', f'once_by: "{key}"'))
    assert not nika.check(WORKFLOW_FILE, cwd=project.root).valid


def test_portable_check_refuses_once_by(project):
    project.write_workflow(POLL)
    assert "once_by" in nika.check(WORKFLOW_FILE, cwd=project.root, portable=True).errors[0].detail


def test_state_is_listed_shown_and_removed(project):
    poll(project, 1, 2)
    project.write(".nika/state/poll/cursor", "page-7")
    assert project.run_cli("state", "ls").stdout.split()[4:] == ["poll", "2", "0", "1"]
    assert "page-7" in project.run_cli("state", "show", "poll").stdout
    assert project.run_cli("state", "rm", "poll", "--key", "2").stderr == "Removed 1 key and 0 files.\n"
    assert poll(project, 1, 2).outputs == {"answers": ["2"]}
    assert project.run_cli("state", "rm", "..").returncode == 3
    assert project.run_cli("state", "rm", "poll").stderr == "Removed 2 keys and 1 file.\n"
    assert json.loads(project.run_cli("state", "ls", "--json").stdout) == []
