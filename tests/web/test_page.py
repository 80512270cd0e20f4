"""The page, in a browser, against a real `nika serve`."""

import re
import threading

import pytest
from playwright.sync_api import expect
from support.browser import *  # noqa: F403
from support.browser import PHONE_VIEWPORT, click_and_confirm, get_button, get_state_badge
from support.model_server import Answer
from support.project import WORKFLOW_FILE
from support.scenarios import PROCESS_WORKFLOW, crash_during_effect, pause_for_review, trust_project

import nika

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b id=bold>hi</b> &amp;'
NOTES_WORKFLOW = """
    nika: notes
    model: openai/m
    inputs:
      version: {type: string, required: true}
      build: {type: integer, default: 1}
    fence: {budget: {model_calls: 8}}
    tasks:
      outline: {infer: {prompt: "Outline ${{ inputs.version }} ${{ inputs.build }}"}}
      draft: {after: {outline: success}, infer: {prompt: Draft}}
      approve:
        with: {draft: "${{ tasks.draft.output }}"}
        invoke: {tool: "nika:prompt", args: {message: "Publish ${{ with.draft }}?", risk: high}}
    outputs: {draft: "${{ tasks.draft.output }}", approved: "${{ tasks.approve.output }}"}
"""


def test_start_watch_answer_and_restart(project, server, model, page):
    project.write_workflow(NOTES_WORKFLOW)
    release_model = threading.Event()
    model.set_answers("An outline", Answer(MARKUP, hold=release_model), "A second draft")
    page.goto(server.url)
    page.get_by_role("link", name="notes").click()
    assert server.token not in page.url
    expect(page.get_by_role("region", name="Audit")).to_contain_text("budget 8 model calls")
    page.get_by_label("version").fill("1.10")
    page.get_by_label("build").fill("9007199254740993")
    get_button(page, "Start run").click()

    expect(get_button(page, "draft, Running")).to_be_visible()
    expect(get_button(page, "approve, Pending")).to_be_visible()
    expect(page.get_by_role("meter", name="Model calls")).to_have_attribute("aria-valuenow", "1")
    get_button(page, "outline, Succeeded").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".panel h2")).to_have_text("draft")
    release_model.set()
    expect(get_state_badge(page)).to_have_text("Paused")
    expect(get_button(page, "draft, Succeeded")).to_be_focused()
    assert model.requests[0].prompt == "Outline 1.10 9007199254740993"

    expect(page.locator("[data-key=Output] pre")).to_have_text(MARKUP)
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".inbox-card .message")).to_have_text(f"Publish {MARKUP}?")
    expect(page.locator("main img, main script, #bold")).to_have_count(0)
    get_button(page, "Yes").click()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    assert nika.read("last", cwd=project.root).outputs == {"draft": MARKUP, "approved": True}

    get_button(page, "Timeline").click()
    get_button(page, "draft, Succeeded").click()
    click_and_confirm(page, "Restart from here")
    expect(page.locator(".notice .message")).to_have_text("Publish A second draft?")
    expect(get_button(page, "outline, Succeeded")).to_contain_text("reused")
    get_button(page, "No").click()
    expect(page.locator("[data-key=Outputs]")).to_contain_text('"approved": false')
    assert len(model.requests) == 3


def test_each_question_mode_submits_typed_answer(project, server, page):
    project.write_workflow("""
        nika: four
        tasks:
          remove: {invoke: {tool: "nika:prompt", args: {message: "Remove?"}}}
          colour: {invoke: {tool: "nika:prompt", args: {message: "Which?", mode: choice, choices: [red, "7"]}}}
          dataset: {invoke: {tool: "nika:prompt", args: {message: "Name?", mode: input}}}
          order:
            invoke:
              tool: nika:prompt
              args:
                message: Order?
                mode: form
                schema:
                  type: object
                  required: [size, rush]
                  properties: {size: {type: integer}, rush: {type: boolean}, note: {type: string}}
        outputs:
          all:
            - ${{ tasks.remove.output }}
            - ${{ tasks.colour.output }}
            - ${{ tasks.dataset.output }}
            - ${{ tasks.order.output }}
    """)
    project.run_cli("run", WORKFLOW_FILE)
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(f"{server.url}#/inbox")
    page.get_by_label("No", exact=True).check()
    page.get_by_label("7").check()
    page.get_by_label("Answer").fill("007")
    page.get_by_label("size").fill("02")
    page.get_by_label("note").fill("12")
    get_button(page, "Send answers").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("NIKA-USAGE-004.*rush"))
    page.get_by_label("rush").select_option("true")
    get_button(page, "Send answers").click()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    answers = [False, "7", "007", {"size": 2, "rush": True, "note": "12"}]
    assert nika.read("last", cwd=project.root).outputs == {"all": answers}
    assert page.locator("html").evaluate("root => root.scrollWidth") <= 360


def test_cli_run_can_be_controlled_stopped_and_resumed(project, server, model, page):
    project.write_workflow(NOTES_WORKFLOW)
    model.set_answers(Answer(hold=threading.Event()), "ok")
    process = project.start("run", WORKFLOW_FILE, "--var", "version=2")
    page.goto(f"{server.url}#/runs")
    page.get_by_role("link", name="notes").click()
    get_button(page, "approve, Pending").click()
    expect(get_button(page, "Pause before")).to_be_visible()
    expect(get_button(page, "Skip")).to_have_count(0)  # it is a question
    click_and_confirm(page, "Pause before")
    expect(page.locator(".panel")).to_contain_text("to pause before it")
    click_and_confirm(page, "Stop")
    expect(get_state_badge(page)).to_have_text("Cancelled")
    process.wait()
    click_and_confirm(page, "Resume")
    expect(page.get_by_text("Paused before approve")).to_be_visible()
    expect(get_button(page, "draft, Succeeded")).to_be_visible()


@pytest.mark.parametrize(
    "choice, expected_lines", [("It happened: continue after it", "x\n"), ("It did not: do it again", "x\nx\n")]
)
def test_interrupted_effect_can_be_confirmed_or_retried(project, server, page, choice, expected_lines):
    interrupted_run_id = crash_during_effect(project)
    page.goto(f"{server.url}#/run?id={interrupted_run_id}")
    expect(get_state_badge(page)).to_have_text("Interrupted")
    click_and_confirm(page, "Resume")
    page.get_by_label(choice).check()
    get_button(page, "Continue").click()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    expect(get_button(page, "send, Succeeded")).to_be_visible()
    expect(get_button(page, "record, Succeeded")).to_be_visible()
    assert project.read("out/sent") == expected_lines


@pytest.fixture
def stale_approval(project, server, page):
    """The page, after a "Yes" to a question whose reviewed file has since been edited."""
    run_id = pause_for_review(project)
    project.write("docs/<b>notice.txt", "edited")
    page.goto(f"{server.url}#/run?id={run_id}")
    get_button(page, "Yes").click()
    expect(page.get_by_role("list", name="Changed files")).to_have_text("docs/<b>notice.txt")
    assert project.read("out/published") == ""
    return page


def test_stale_approval_can_accept_changes(project, stale_approval):
    get_button(stale_approval, "Yes, and accept the changes").click()
    expect(get_state_badge(stale_approval)).to_have_text("Succeeded")
    assert project.read("out/published") == "edited"


def test_stale_approval_can_restart_review(project, stale_approval):
    click_and_confirm(stale_approval, "Restart from show")
    expect(stale_approval.locator(".notice .message")).to_have_text("Publish edited?")
    get_button(stale_approval, "Yes").click()
    expect(get_state_badge(stale_approval)).to_have_text("Succeeded")
    assert project.read("out/published") == "edited"


def test_stale_approval_can_be_rejected(project, stale_approval):
    get_button(stale_approval, "No").click()
    expect(get_button(stale_approval, "publish, Skipped")).to_be_visible()
    assert project.read("out/published") == ""


def test_page_reports_untrusted_project_and_disabled_sandbox(project, untrusted_server, browser):
    project.write("nika.yaml", "sandbox: off\n")
    project.write_workflow(PROCESS_WORKFLOW)
    with browser.new_page() as page:
        page.goto(f"{untrusted_server.url}#/workflow?file={WORKFLOW_FILE}")
        get_button(page, "Start run").click()
        expect(page.get_by_role("alert")).to_contain_text("nika trust")
        trust_project(project)
        get_button(page, "Start run").click()
        expect(page.locator(".notice")).to_contain_text("The sandbox is off")


def test_page_names_tasks_that_keep_their_own_model(project, server, model, page):
    project.write_workflow(NOTES_WORKFLOW.replace("{prompt: Draft}", "{prompt: Draft, model: openai/fixed}"))
    page.goto(f"{server.url}#/workflow?file={WORKFLOW_FILE}")
    page.get_by_label("version").fill("3")
    page.get_by_text("Options").click()
    page.get_by_label("Model").fill("openai/other")
    get_button(page, "Start run").click()
    expect(get_state_badge(page)).to_have_text("Paused")
    expect(page.get_by_text("These tasks keep their own model: draft (openai/fixed).")).to_be_visible()
    assert [request.model for request in model.requests] == ["other", "fixed"]


def test_panel_navigates_from_item_to_child_task_and_back(project, server, page):
    project.write("child.nika.yaml", 'nika: child\ntasks: {say: {invoke: {tool: "nika:log", args: {message: hi}}}}')
    project.write_workflow("nika: parent\ntasks: {each: {for_each: {items: [a]}, invoke: {workflow: child.nika.yaml}}}")
    run_id = server.wait_for_run(server.start_run(file=WORKFLOW_FILE))["id"]
    page.goto(f"{server.url}#/run?id={run_id}&task=each")
    panel = page.locator(".panel")
    expect(get_button(panel, "Restart from here")).to_be_visible()
    panel.get_by_role("button", name="Item 0").click()
    panel.get_by_text("say", exact=True).click()
    expect(panel.locator("h2")).to_have_text("each[0]/say")
    expect(get_button(page, "each, Succeeded")).to_have_attribute("aria-pressed", "true")
    expect(get_button(panel, "Restart from here")).to_have_count(0)
    get_button(panel, "Attempts").click()
    expect(panel.locator(".activity .title")).to_have_text(["Started", "Succeeded"])
    get_button(panel, "‹ each[0]").click()
    get_button(panel, "‹ each").click()
    expect(panel.locator("h2")).to_have_text("each")


def test_thousand_tasks_and_ten_thousand_items_are_paginated(project, server, page):
    chain = "".join(
        f"  t{index}: {{after: {{t{index - 1}: success}}, infer: {{prompt: x}}}}\n" for index in range(1, 1000)
    )
    project.write_workflow(
        "nika: large\nmodel: mock/echo\ninputs: {numbers: {type: {array: integer}}}\ntasks:\n"
        '  t0: {for_each: {items: "${{ inputs.numbers }}"}, infer: {prompt: "n${{ item }}"}}\n' + chain,
    )
    project.run_cli("run", WORKFLOW_FILE, "--var", f"numbers={list(range(10_000))}")
    page.goto(f"{server.url}#/run?id={project.trace.stem}")
    get_button(page, "t0, Succeeded").click()
    get_button(page.locator("[data-key=Items]"), "Last page").click()
    page.get_by_role("button", name="Item 9999").click()
    expect(page.locator("[data-key=Input] pre")).to_have_text("n9999")
    assert page.locator("*").count() < 3000
    page.get_by_role("searchbox").press_sequentially("t999")
    get_button(page, "t999, Succeeded").click()
    expect(get_button(page.locator(".panel"), "t998")).to_be_visible()


@pytest.mark.parametrize("break_request", [lambda route: route.abort(), lambda route: route.fulfill(body='{"runs": [')])
def test_page_requires_token_and_reports_lost_connection(server, page, break_request):
    page.goto(server.origin)
    expect(page.get_by_text("This page needs a token")).to_be_visible()
    page.goto(f"{server.url}#/runs")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.route("**/api/**", break_request)
    expect(page.get_by_text("The server is not responding")).to_be_visible()
    page.unroute("**/api/**")
    expect(page.get_by_text("The server is not responding")).to_be_hidden()


def test_question_can_be_answered_while_other_tasks_run(project, server, model, page):
    project.write_workflow(
        NOTES_WORKFLOW.replace('"${{ tasks.draft.output }}"}\n        invoke', "it}\n        invoke")
    )
    release_model = threading.Event()
    model.set_answers(Answer("An outline", hold=release_model), "A draft")
    page.goto(f"{server.url}#/run?id={server.start_run(file=WORKFLOW_FILE, inputs={'version': '1'})}")
    expect(get_button(page, "outline, Running")).to_be_visible()
    get_button(page, "Yes").click()
    expect(page.get_by_text("Pausing, once")).to_be_visible()
    expect(page.locator(".notice form")).to_have_attribute("aria-busy", "true")
    release_model.set()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    assert nika.read("last", cwd=project.root).outputs == {"draft": "A draft", "approved": True}
    assert len(model.requests) == 2


def test_open_page_reflects_edited_file(project, server, page):
    project.write_workflow(NOTES_WORKFLOW)
    page.goto(f"{server.url}#/workflow?file={WORKFLOW_FILE}")
    page.get_by_label("version").fill("2")
    project.write_workflow(NOTES_WORKFLOW.replace("model_calls: 8", "model_calls: 7"))
    expect(page.get_by_role("region", name="Audit")).to_contain_text("budget 7 model calls")
    get_button(page, "Start run").click()  # with what was typed before the edit
    expect(get_state_badge(page)).to_have_text("Paused")
    project.write_workflow(NOTES_WORKFLOW)
    expect(page.get_by_text("The file has changed since this run")).to_be_visible()


def test_restart_explains_why_approval_is_needed_again(project, server, page):
    project.write_workflow("""
        nika: once
        permits: {tools: ["nika:write"], fs: {write: [./out.txt]}}
        tasks:
          sure: {invoke: {tool: "nika:prompt", args: {message: "Write?", risk: high}}}
          save:
            with: {sure: "${{ tasks.sure.output }}"}
            when: ${{ with.sure == true }}
            invoke: {tool: "nika:write", args: {path: ./out.txt, content: x}}
    """)
    page.goto(f"{server.url}#/run?id={server.start_run(file=WORKFLOW_FILE)}")
    expect(get_state_badge(page)).to_have_text("Paused")
    get_button(page, "Yes").click()
    get_button(page, "save, Succeeded").click()
    click_and_confirm(page, "Restart from here")
    expect(page.get_by_text("A new approval is needed to run save again.")).to_be_visible()
    expect(get_button(page, "Yes")).to_be_visible()
