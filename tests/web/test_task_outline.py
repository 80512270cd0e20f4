"""A run's graph is drawn from its outline while the trace is indexed, and actions wait for the chain check."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import *  # noqa: F403
from support.browser import get_button

MIXED_WORKFLOW = """
    nika: mixed
    model: mock/echo
    inputs: {text: {type: string, default: short}}
    tasks:
      each: {for_each: {items: [a, b, c]}, infer: {prompt: "${{ item }} ${{ inputs.text }}"}}
      log: {invoke: {tool: "nika:log", args: {message: m, data: {kind: task_failed}}}}
      child: {for_each: {items: [1, 2]}, invoke: {workflow: ./child.nika}}
      never: {when: false, infer: {prompt: x}}
      approve:
        after: {each: success, log: success, child: success}
        invoke: {tool: "nika:prompt", args: {message: Go}}
      last: {after: {approve: success}, infer: {prompt: x}}
"""
CHILD_WORKFLOW = "nika: child\ntasks:\n  say: {infer: {model: mock/echo, prompt: x}}\n"


def run_mixed_workflow(project, **options):
    project.write("child.nika", CHILD_WORKFLOW)
    return project.run(MIXED_WORKFLOW, **options)


def assert_outline_matches_index(server, run_id):
    outline, tasks = server.get(f"runs/{run_id}/outline")["tasks"], server.get(f"runs/{run_id}")["tasks"]
    assert outline == [{name: task[name] for name in outline[0]} for task in tasks]


@pytest.mark.parametrize("text_length", [1, 400_000])
def test_outline_matches_the_index_in_each_attempt(project, server, text_length):
    paused = run_mixed_workflow(project, inputs={"text": "x" * text_length})
    resumed = project.run(resume=paused.id, answers={"approve": True})
    assert_outline_matches_index(server, paused.id)
    assert_outline_matches_index(server, resumed.id)


def test_outline_of_a_truncated_trace_matches_the_index(project, server):
    run = run_mixed_workflow(project)
    data = Path(run.trace).read_bytes()
    Path(run.trace).write_bytes(data[: data.index(b'"kind":"task_completed"') + 30])
    assert_outline_matches_index(server, run.id)


def test_graph_has_no_action_until_the_chain_is_checked(project, server, page):
    run = run_mixed_workflow(project)
    page.route("**/progress", lambda route: route.fulfill(json={"indexed": 0.5}))
    page.goto(f"{server.url}#/run?id={run.id}")
    expect(get_button(page, "each, Succeeded")).to_contain_text("3 items")
    expect(get_button(page, "Yes")).to_have_count(0)
    get_button(page, "each, Succeeded").click()
    page.unroute("**/progress")
    expect(page.locator(".panel h2")).to_have_text("each")
    expect(get_button(page, "Yes")).to_be_visible()


def test_broken_chain_replaces_the_outline(project, server, page):
    run = run_mixed_workflow(project)
    Path(run.trace).write_bytes(Path(run.trace).read_bytes().replace(b"b short", b"z short"))
    page.route("**/progress", lambda route: route.fulfill(json={"indexed": 0.5}))
    page.goto(f"{server.url}#/run?id={run.id}")
    expect(get_button(page, "each, Succeeded")).to_be_visible()
    page.unroute("**/progress")
    expect(page.get_by_text("the chain breaks here")).to_be_visible()
    expect(page.locator(".node")).to_have_count(0)
