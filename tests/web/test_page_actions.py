"""A gesture on the page does what the user meant, once, and loses nothing that they typed."""

import threading

import pytest
from playwright.sync_api import expect
from support.browser import *  # noqa: F403
from support.browser import click_and_confirm, get_button, get_state_badge
from support.model_server import Answer
from support.nika_server import NikaServer
from support.project import WORKFLOW_FILE, wait_until

import nika

GREET_WORKFLOW = """
    nika: greet
    model: openai/m
    inputs: {recipient: {type: string, default: you}, count: {type: number, default: 1}}
    tasks:
      greet: {infer: {prompt: "${{ inputs.recipient }} ${{ inputs.count }}"}}
"""
APPROVAL_WORKFLOW = """
    nika: approval
    inputs: {patch: {type: string, required: true}}
    tasks:
      approve: {invoke: {tool: "nika:prompt", args: {message: "Apply ${{ inputs.patch }}?"}}}
"""
TWO_QUESTIONS_WORKFLOW = """
    nika: two
    tasks:
      title: {invoke: {tool: "nika:prompt", args: {message: "Title?", mode: input}}}
      sure: {invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}
"""
COPY_WORKFLOW = """
    nika: triage
    permits: {tools: ["nika:read", "nika:write"], fs: {read: [./messages.csv], write: [./sorted.csv]}}
    tasks:
      read: {invoke: {tool: "nika:read", args: {path: ./messages.csv}}}
      write:
        with: {text: "${{ tasks.read.output }}"}
        invoke: {tool: "nika:write", args: {path: ./sorted.csv, content: "${{ with.text }}"}}
      sure: {after: {write: success}, invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}
"""


@pytest.fixture
def start_form(project, server, page):
    project.write_workflow(GREET_WORKFLOW)
    page.goto(f"{server.url}#/workflow?file={WORKFLOW_FILE}")
    return page


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


# Wrong actions


def test_clicks_before_the_run_is_shown_start_one_run(server, start_form):
    held_requests = []
    start_form.route("**/progress", lambda route: held_requests.append(route))
    center = get_center(get_button(start_form, "Start run"))
    with start_form.expect_request("**/progress"):
        start_form.mouse.dblclick(*center)
    start_form.mouse.click(*center)
    start_form.keyboard.press("Enter")
    held_requests[0].continue_()
    expect(get_state_badge(start_form)).to_have_text("Succeeded")
    assert server.get("runs")["total"] == 1


def test_second_click_of_a_double_click_submits_nothing(server, start_form):
    start_form.get_by_label("recipient").fill("first")
    get_button(start_form, "Start run").dispatch_event("click", {"detail": 2})
    start_form.get_by_label("recipient").fill("second")
    get_button(start_form, "Start run").click()
    expect(start_form.locator("[data-key=Inputs]")).to_contain_text("second")
    assert server.get("runs")["total"] == 1


def test_inbox_card_stays_in_position_when_answered_elsewhere(project, server, page):
    first = project.run(APPROVAL_WORKFLOW, inputs={"patch": "read"})
    second = project.run(inputs={"patch": "unread"})
    page.goto(f"{server.url}#/inbox")
    expect(get_button(page, "Yes")).to_have_count(2)
    centers = [get_center(button) for button in get_button(page, "Yes").all()]
    project.run(resume=first.id, answers={"approve": False})
    project.run(inputs={"patch": "new"})
    expect(page.locator(".inbox-card [role=status]")).to_have_text(["Answered or resumed", "Paused", "Paused"])
    assert [get_center(button) for button in get_button(page, "Yes").all()[:2]] == centers
    expect(get_button(page, "Yes").first).to_be_disabled()
    page.mouse.click(*centers[0])
    assert server.get(f"runs/{second.id}")["resumed_by"] is None


def test_confirming_a_command_after_the_server_is_killed_runs_the_later_tasks(project, page):
    project.write("out/sent", "")
    project.write_workflow("""
        nika: send
        permits: {exec: true, fs: {write: [./out/**]}}
        tasks:
          send:
            for_each: {items: [invoice-7]}
            exec: {shell: "echo x >> out/sent; sleep 30"}
          record: {after: {send: success}, invoke: {tool: "nika:log", args: {message: sent}}}
    """)
    killed_server = NikaServer(project)
    killed_server.start_run(file=WORKFLOW_FILE)
    wait_until(lambda: project.read("out/sent"))
    killed_server.process.kill()
    killed_server.http.close()
    restarted_server = NikaServer(project)
    restarted_server.http.close()
    page.goto(f"{restarted_server.url}#/inbox")
    expect(page.locator(".inbox-card [role=status]")).to_have_text("Interrupted")
    page.get_by_role("link", name="See why").click()
    click_and_confirm(page, "Resume")
    expect(page.locator(".question legend")).to_contain_text("invoice-7")
    page.get_by_label("It happened").check()
    get_button(page, "Continue").click()
    expect(get_button(page, "record, Succeeded")).to_be_visible()
    assert project.read("out/sent") == "x\n"


def test_ambiguous_working_directory_must_be_chosen(project, server, page):
    project.write("messages.csv", "root")
    project.write("sub/messages.csv", "sub")
    project.write("sub/triage.nika", COPY_WORKFLOW)
    page.goto(f"{server.url}#/workflow?file=sub/triage.nika")
    get_button(page, "Start run").click()
    expect(page.get_by_role("radio", checked=False)).to_have_count(2)
    assert server.get("runs")["total"] == 0
    page.get_by_label(str(project.root / "sub")).check()
    get_button(page, "Start run").click()
    expect(get_state_badge(page)).to_have_text("Paused")
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".inbox-card")).to_contain_text("sub/triage.nika")
    get_button(page, "Yes").click()
    get_button(page, "sorted.csv").click()
    expect(page.get_by_role("dialog").locator("pre")).to_have_text("sub")
    assert project.read("sorted.csv") == ""
    assert nika.read("last", cwd=project.root / "sub").state == "success"


@pytest.mark.parametrize(
    "files, expected_cwd",
    [(["messages.csv"], "."), (["sub/messages.csv"], "sub"), ([], None), (["sub/messages.csv", "nika.yaml"], None)],
)
def test_working_directory_is_suggested_only_when_clear(project, server, files, expected_cwd):
    project.write("sub/triage.nika", COPY_WORKFLOW)
    for file in files:
        project.write(file, "nika: scratch")
    assert server.get("workflows/sub/triage.nika")["suggested_cwd"] == expected_cwd


@pytest.mark.parametrize("cwd", ["..", "/", "other", "sub/.nika"])
def test_other_working_directories_are_refused(project, server, cwd):
    project.write("sub/triage.nika", COPY_WORKFLOW)
    assert "`cwd` must be `.` or `sub`" in server.post("runs", file="sub/triage.nika", cwd=cwd).text


def test_numbers_are_read_exactly_or_refused(server, model, start_form):
    alert, cost_limit = start_form.get_by_role("alert"), start_form.get_by_label("Cost limit")
    for text, message in [("0,05", "with no comma or unit, and is “0,05”"), ("-1", "must be zero or more")]:
        start_form.get_by_text("Options").click()
        cost_limit.press_sequentially(text)
        start_form.get_by_text("Options").click()
        get_button(start_form, "Start run").click()
        expect(alert).to_contain_text(message)
        expect(cost_limit).to_be_focused()
        cost_limit.fill("")
        start_form.get_by_text("Options").click()
    start_form.get_by_label("count").press_sequentially("1,5")
    get_button(start_form, "Start run").click()
    expect(alert).to_contain_text("count must be a number")
    start_form.get_by_label("count").fill(" .5")
    get_button(start_form, "Start run").click()
    expect(get_state_badge(start_form)).to_have_text("Succeeded")
    assert [request.prompt for request in model.requests] == ["you 0.5"]


def test_model_that_reaches_no_task_is_refused_in_the_terms_of_the_page(project, server, page):
    project.write_workflow(GREET_WORKFLOW.replace("{prompt:", "{model: openai/fixed, prompt:"))
    page.goto(f"{server.url}#/workflow?file={WORKFLOW_FILE}")
    page.get_by_text("Options").click()
    for text, message in [("openai/other", "or leave the Model field empty."), ("other", "The Model field takes")]:
        page.get_by_label("Model").fill(text)
        get_button(page, "Start run").click()
        expect(page.get_by_role("alert")).to_contain_text(message)
        expect(page.get_by_role("alert")).not_to_contain_text("--model")


# Lost input


def test_inputs_survive_a_broken_file_a_missing_file_and_going_back(project, start_form):
    recipient = start_form.get_by_label("recipient")
    recipient.fill("typed")
    project.write_workflow(GREET_WORKFLOW.replace("nika: greet", 'nika: "greet'))
    expect(start_form.locator(".findings")).to_contain_text("line 1")
    expect(start_form.locator(".findings")).to_contain_text("Add a closing")
    (project.root / WORKFLOW_FILE).unlink()
    expect(start_form.get_by_text("This cannot be shown")).to_be_visible()
    project.write_workflow(GREET_WORKFLOW)
    expect(recipient).to_have_value("typed")
    get_button(start_form, "Start run").click()
    expect(get_state_badge(start_form)).to_have_text("Succeeded")
    start_form.go_back()
    expect(recipient).to_have_value("typed")
    get_button(start_form, "Clear").click()
    start_form.reload()
    expect(recipient).to_have_value("")


def test_answer_survives_a_new_token_and_another_answer(project, server, page):
    project.run(TWO_QUESTIONS_WORKFLOW)
    page.goto(f"{server.url}#/inbox")
    page.get_by_label("Answer").fill("A long title")
    page.goto(f"{server.origin}/?token=that-of-an-earlier-server#/inbox")
    expect(page.get_by_text("This page needs a token")).to_be_visible()
    project.resume(answers={"sure": True})
    page.goto(f"{server.url}#/inbox")
    expect(page.get_by_label("Answer")).to_have_value("A long title")


def test_draft_is_not_applied_to_another_question(project, server, page):
    project.run(TWO_QUESTIONS_WORKFLOW)
    page.goto(f"{server.url}#/inbox")
    page.get_by_label("Yes").check()
    project.resume(TWO_QUESTIONS_WORKFLOW.replace("Sure?", "Delete everything?"))
    project.run(TWO_QUESTIONS_WORKFLOW)
    page.reload()
    expect(page.get_by_role("radio", checked=False)).to_have_count(4)


def test_answers_on_all_pages_are_sent(project, server, page):
    run = project.run(f"""
        nika: many
        tasks:
          ask:
            for_each: {{items: {list(range(30))}}}
            invoke: {{tool: "nika:prompt", args: {{message: "Keep ${{{{ item }}}}?"}}}}
    """)
    page.goto(f"{server.url}#/run?id={run.id}")
    for index in (0, 1, 19):
        page.get_by_label("Yes").nth(index).check()
    get_button(page, "Clear").nth(1).click()
    get_button(page, "Next page").click()
    expect(page.get_by_text("Keep 20?")).to_be_visible()
    page.get_by_label("No", exact=True).first.check()
    get_button(page, "Send answers").click()
    expect(page.get_by_text("1–20 of 27")).to_be_visible()
    open_tasks = {question.task for question in nika.read("last", cwd=project.root).questions}
    assert open_tasks == {f"ask[{index}]" for index in range(30) if index not in (0, 19, 20)}


def test_run_again_has_the_options_of_that_run(project, server, model, page):
    run = project.run(GREET_WORKFLOW, inputs={"recipient": "a\nb", "count": 9007199254740993}, model="openai/other")
    page.goto(f"{server.url}#/run?id={run.id}")
    page.get_by_role("link", name="Run again").click()
    expect(page.get_by_label("Model")).to_be_visible()
    get_button(page, "Start run").click()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    assert [(request.model, request.prompt) for request in model.requests] == [("other", "a\nb 9007199254740993")] * 2


def test_live_question_is_in_the_inbox_and_is_answered_by_keyboard(project, server, model, page):
    project.write_workflow(APPROVAL_WORKFLOW + "      slow: {infer: {model: openai/m, prompt: go}}")
    model.set_answers(Answer("done", hold=(release_model := threading.Event())))
    server.start_run(file=WORKFLOW_FILE, inputs={"patch": "it"})
    page.goto(f"{server.url}#/inbox")
    expect(page.locator(".inbox-card [role=status]")).to_have_text("Running")
    page.get_by_role("link", name="approval").focus()
    expect(page.locator(".form-buttons")).not_to_have_attribute("inert", "")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    release_model.set()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    assert nika.read("last", cwd=project.root).tasks["approve"].output is True


def press_tab_until(page, locator):
    """Move the focus to `locator` with the Tab key alone."""
    locator.wait_for()
    for _ in range(60):
        if locator.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {locator}")


def test_run_can_be_started_inspected_and_restarted_by_keyboard(project, server, model, page):
    project.write_workflow(GREET_WORKFLOW.replace("{infer:", "{for_each: {items: [a]}, infer:"))
    page.goto(server.url)
    press_tab_until(page, page.get_by_role("link", name="greet"))
    page.keyboard.press("Enter")
    press_tab_until(page, page.get_by_label("recipient"))
    page.keyboard.type("keys")
    for locator in (
        get_button(page, "Start run"),
        get_button(page, "greet, Succeeded"),
        page.get_by_role("button", name="Item 0"),
        get_button(page, "‹ greet"),
        get_button(page, "Restart from here"),
        get_button(page.get_by_role("dialog"), "Restart from here"),
    ):
        press_tab_until(page, locator)
        page.keyboard.press("Enter")
    expect(page.get_by_text("in 2 attempts")).to_be_visible()
    expect(get_state_badge(page)).to_have_text("Succeeded")
    assert [request.prompt for request in model.requests] == ["keys 1"] * 2
