"""What the page says of runs, tasks and items is true and complete."""

import difflib
import json
import re
import threading

from playwright.sync_api import expect
from support.browser import *  # noqa: F403
from support.browser import PHONE_VIEWPORT, click_and_confirm, get_button, get_state_badge
from support.model_server import Answer, build_tool_call
from support.project import PRICED_SETTINGS, WORKFLOW_FILE

AGENT_WORKFLOW = """
    nika: agent
    model: openai/m
    permits: {tools: ["nika:log"]}
    tasks:
      work: {agent: {prompt: The original prompt, tools: ["nika:log"], max_turns: 50}}
"""
ITEMS_WORKFLOW = """
    nika: items
    model: openai/m
    tasks:
      each:
        for_each: {items: [apple, {fruit: banana}, cherry]}
        on_error: {skip: true}
        infer: {prompt: "${{ item }}"}
"""
CHAIN_WORKFLOW = """
    nika: chain
    model: openai/m
    tasks:
      first: {infer: {prompt: one}}
      second: {after: {first: success}, infer: {prompt: two}}
      third: {after: {second: success}, infer: {prompt: three}}
      other: {after: {first: terminal}, infer: {prompt: four}}
"""
ECHO_WORKFLOW = """
    nika: echo
    inputs: {value: {type: string, default: none}}
    tasks:
      echo: {infer: {model: openai/m, prompt: go}}
    outputs: {value: "${{ inputs.value }}"}
"""


def open_run(page, server, run_id, query=""):
    page.goto(f"{server.url}#/run?id={run_id}{query}")
    return page.locator(".panel")


def test_resumed_agent_is_shown_across_its_attempts(project, server, model, page):
    log_call = build_tool_call("nika:log", message="step")
    model.set_answers(log_call, Answer("no", status=400), log_call, "done")
    project.run(AGENT_WORKFLOW)
    result = project.resume()
    panel = open_run(page, server, result.id, "&task=work&kinds=calls")
    expect(panel.locator("[data-key=Input] pre")).to_have_text("The original prompt")
    expect(panel.get_by_text("The model responded")).to_have_count(3)
    expect(panel.get_by_text("Attempt 1 of the run")).to_be_visible()
    expect(panel.locator("dl")).to_contain_text(f"{result.total.tokens:,} tokens")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("2 attempts")])


def test_diff_is_coloured_near_its_buttons_and_kept_after_the_answer(project, server, page):
    old_lines = [f"-- line {number}\n" for number in range(200)]
    diff = "".join(difflib.unified_diff(old_lines, [line.upper() for line in old_lines], "a/x.sql", "b/x.sql"))
    workflow = """
        nika: patch
        inputs: {diff: {type: string}}
        tasks:
          approve: {invoke: {tool: "nika:prompt", args: {message: "Apply? ${{ inputs.diff }}"}}}
    """
    page.set_viewport_size(PHONE_VIEWPORT)
    panel = open_run(page, server, project.run(workflow, inputs={"diff": diff}).id)
    expect(page.locator(".diff .removed")).to_have_count(1)
    expect(page.locator(".diff .added")).to_have_css("font-family", re.compile("monospace"))
    assert page.locator(".question .message").text_content() == f"Apply? {diff}"
    assert get_button(page, "Yes").bounding_box()["y"] < PHONE_VIEWPORT["height"]
    get_button(page, "Yes").click()
    get_button(page, "approve, Succeeded").click()
    expect(panel.locator("[data-key=Question] dd").first).to_have_text("Yes")
    assert panel.locator("[data-key=Question] p.message").text_content() == f"Apply? {diff}"


def test_failed_items_show_their_values_and_can_be_rerun(project, server, model, page):
    model.script = lambda request: Answer("no", status=400) if "banana" in request.prompt else "ok"
    panel = open_run(page, server, project.run(ITEMS_WORKFLOW).id, "&task=each")
    expect(page.locator(".notice .list-row")).to_have_text([re.compile('Item 1 {"fruit":"banana"}')])
    expect(panel.locator(".item-value")).to_have_text(["apple", '{"fruit":"banana"}', "cherry"])
    get_button(panel, "Failed 1").click()
    for go_back in (page.go_back, get_button(panel, "‹ each").click):
        panel.get_by_role("button", name="Item 1").click()
        expect(panel.locator("h2")).to_have_text("each[1]")
        go_back()
        expect(get_button(panel, "Failed 1")).to_have_attribute("aria-pressed", "true")
    model.set_answers("ok")
    get_button(page.locator(".notice"), "Rerun the failed item").click()
    get_button(page.get_by_role("dialog"), "Rerun the failed item").click()
    expect(page.get_by_text("in 2 attempts")).to_be_visible()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    expect(page.locator(".notice")).to_have_count(0)
    assert [request.prompt for request in model.requests[3:]] == ['{"fruit":"banana"}']


def test_secret_in_an_item_is_masked_before_truncation(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", secret := "sk-" + "0123456789" * 4)
    project.run(
        ITEMS_WORKFLOW.replace("apple", '"${{ inputs.text }}"') + "    inputs: {text: {type: string}}",
        inputs={"text": "x" * 100 + secret},
    )
    assert secret[:15].encode() not in project.read_stored_bytes()


def test_dialogs_name_the_tasks_that_they_affect(project, server, page):
    open_run(page, server, project.run(CHAIN_WORKFLOW, pause_before=["second"]).id, "&task=second")
    dialog = page.get_by_role("dialog")
    get_button(page, "Skip and resume").click()
    expect(dialog).to_contain_text("Cancelled, because they need its success: third")
    get_button(dialog, "Skip and resume").click()
    expect(page.locator(".stat").first).to_have_text("Tasks succeeded2 of 4 · 1 skipped · 1 cancelled")
    get_button(page, "first, Succeeded").click()
    get_button(page, "Restart from here").click()
    expect(dialog.locator("p:has(b)")).to_have_text(
        [
            "Also run again: other",
            "Still skipped, as requested earlier: second",
            "Still cancelled by an earlier skip: third",
        ]
    )


def test_live_activity_follows_new_events(project, server, model, page):
    project.write_workflow(AGENT_WORKFLOW)
    calls = [build_tool_call("nika:log", message=f"step {number}") for number in range(12)]
    first_answer = Answer(calls=calls[0].calls, hold=threading.Event())
    model.set_answers(first_answer, *calls[1:], Answer(hold=threading.Event()))
    panel = open_run(page, server, server.start_run(file=WORKFLOW_FILE), "&task=work")
    expect(panel.get_by_text("Turn 1", exact=True)).to_be_visible()
    first_answer.hold.set()
    expect(panel.get_by_text("Turn 13", exact=True)).to_be_visible()
    get_button(panel, "First page").click()
    expect(panel.get_by_text("Turn 1", exact=True)).to_be_visible()


def test_long_result_can_be_read_in_full(project, server, model, page):
    model.set_answers(Answer("word " * 30_000 + "the end", tokens=1))
    panel = open_run(page, server, project.run(ECHO_WORKFLOW).id, "&task=echo")
    dialog = page.get_by_role("dialog")
    for section in ("Output", "Activity"):
        get_button(panel.locator(f"[data-key={section}]"), "Show all").click()
        get_button(dialog, "Last page").click()
        expect(dialog.locator("pre")).to_contain_text("the end")
        page.keyboard.press("Escape")


def test_list_of_records_is_a_table(project, server, page):
    records = [{"id": 9007199254740993 + number, "note": "<b>text</b>"} for number in range(150)]
    workflow = ECHO_WORKFLOW.replace("string, default: none", "{array: {object: {id: integer, note: string}}}")
    page.set_viewport_size(PHONE_VIEWPORT)
    outputs = open_run(page, server, project.run(workflow, inputs={"value": records}).id).locator("[data-key=Outputs]")
    expect(outputs.get_by_role("columnheader")).to_have_text(["#", "id", "note"])
    assert page.locator("html").evaluate("root => root.scrollWidth") <= PHONE_VIEWPORT["width"]
    get_button(outputs, "Open the table").click()
    get_button(page.get_by_role("dialog"), "Last page").click()
    expect(page.locator("dialog tr").last.get_by_role("cell")).to_have_text(["149", "9007199254741142", "<b>text</b>"])


def test_only_files_that_the_run_wrote_can_be_opened(project, server):
    project.write("private.txt", "not an output")
    run = project.run("""
        nika: write
        permits: {tools: ["nika:write"], fs: {write: [./out.html]}}
        tasks:
          save: {invoke: {tool: "nika:write", args: {path: ./out.html, content: <b>hi</b>}}}
    """)
    response = server.http.get(f"runs/{run.id}/file", params={"path": "out.html"})
    assert (response.text, response.headers["content-type"]) == ("<b>hi</b>", "application/octet-stream")
    assert server.http.get(f"runs/{run.id}/file", params={"path": "private.txt"}).status_code == 404
    (project.root / "out.html").unlink()
    (project.root / "out.html").symlink_to(project.write("../outside.txt", "not in the project"))
    assert server.http.get(f"runs/{run.id}/file", params={"path": "out.html"}).status_code == 403


def test_runs_can_be_searched_and_filtered_by_file(project, server, page):
    project.run(ECHO_WORKFLOW, inputs={"value": "Order 1042"})
    project.run(inputs={"value": "Order 7"})
    project.write("other.nika", CHAIN_WORKFLOW)
    server.start_run(file="other.nika")
    page.goto(f"{server.url}#/runs")
    page.get_by_label("Runs by file").select_option(WORKFLOW_FILE)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("searchbox").press_sequentially("order 1042")
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"{WORKFLOW_FILE}.*Order 1042.*openai/m")])


def test_workflows_list_shows_a_new_file(project, server, page):
    page.goto(server.url)
    expect(page.get_by_text("No workflows yet")).to_be_visible()
    project.write_workflow(CHAIN_WORKFLOW)
    expect(page.get_by_role("link", name="chain")).to_be_visible()


def test_errors_name_the_controls_of_the_page_and_keep_file_names(project, server, page):
    project.write("nika.yaml", PRICED_SETTINGS)
    run = project.run(AGENT_WORKFLOW.replace("openai/m", "openai/paid"), max_cost_usd=0.0001)
    open_run(page, server, run.id)
    expect(page.locator(".notice .error")).to_contain_text("The cost limit is exhausted")
    project.write_workflow("nika: agent\nunknown: 1")
    click_and_confirm(page, "Resume")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f" {WORKFLOW_FILE}:"))


def test_loop_lists_its_iterations_and_restarts_from_one(project, server, model, page):
    model.set_answers("draft one", "draft two", "final")
    run = project.run("""
        nika: rounds
        tasks:
          revise: {loop: {max_iterations: 3}, infer: {model: openai/m, prompt: go}}
    """)
    iterations = open_run(page, server, run.id, "&task=revise").locator("[data-key=Iterations]")
    expect(iterations.locator("pre")).to_have_text(["draft one", "draft two", "final"])
    get_button(iterations, "Restart").nth(1).click()
    get_button(page.get_by_role("dialog"), "Restart").click()
    expect(page.get_by_text("in 2 attempts")).to_be_visible()
    get_button(page, "revise, Succeeded").click()
    expect(iterations.locator("pre")).to_have_text(["draft one", "final", "final"])


def test_answer_is_shown_while_it_arrives(project, server, model, page):
    release_model = threading.Event()

    def iter_chunks():
        chunk = {"choices": [{"delta": {"content": "The first words of it, and more"}}]}
        yield f"data: {json.dumps(chunk)}\n\n".encode()
        release_model.wait()

    project.write_workflow(ECHO_WORKFLOW)
    model.set_answers(Answer(raw=iter_chunks(), headers={"Content-Type": "text/event-stream"}))
    panel = open_run(page, server, server.start_run(file=WORKFLOW_FILE))
    expect(panel.locator(".streaming")).to_contain_text("The first words")
    get_button(page, "echo, Running").click()
    expect(page.get_by_label("Task", exact=True).locator(".streaming")).to_contain_text("The first words")
    release_model.set()
    expect(panel.locator(".streaming")).to_have_count(0)
