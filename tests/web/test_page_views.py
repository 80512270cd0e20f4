"""The views of file changes, triggers, evaluations and spend, in a browser."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import *  # noqa: F403
from support.browser import PHONE_VIEWPORT, click_and_confirm, get_button, get_state_badge
from support.evaluations import PARITY, answer_parity, build_cases, evaluate
from support.project import PRICED_SETTINGS, wait_until
from support.triggers import SECRET, list_outputs, write_trigger

from nika.storage.daily_spend import DailySpend

MAX_TAB_PRESSES = 40
MARKUP = "<img src=x onerror=alert(1)>"
EDIT_WORKFLOW = f"""
    nika: edit
    permits: {{exec: true, fs: {{read: ["./notes/**"], write: ["./notes/**"]}}}}
    tasks:
      edit: {{exec: {{shell: "cd notes; echo '{MARKUP}' > a.txt; rm b.txt; mv c.txt d.txt"}}}}
"""
PAID_WORKFLOW = """
    nika: paid
    model: openai/paid
    tasks:
      first: {infer: {prompt: one, max_tokens: 9}}
      sure: {after: {first: success}, invoke: {tool: "nika:prompt", args: {message: "Sure?"}}}
      second: {after: {sure: success}, infer: {prompt: two, max_tokens: 9}}
"""
ORIGINAL_NOTES = {"a.txt": "old\n", "b.txt": "draft\n", "c.txt": "moved\n"}


@pytest.fixture(scope="module", autouse=True)
def hook_secret():
    """The shared server reads a webhook's secret from its environment."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        yield


@pytest.fixture(autouse=True)
def phone_width(page):
    """Each test runs at a phone's width, and its last view must fit that."""
    page.set_viewport_size(PHONE_VIEWPORT)
    yield
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def press_with_keyboard(page, control):
    """Press Tab until `control` has the focus, and then Enter."""
    expect(control).to_be_visible()
    element = control.element_handle()
    for _ in range(MAX_TAB_PRESSES):
        if element.evaluate("element => element === document.activeElement"):
            break
        page.keyboard.press("Tab")
    expect(control).to_be_focused()
    page.keyboard.press("Enter")


def record_posts(page):
    urls = []
    page.on("request", lambda request: request.method == "POST" and urls.append(request.url))
    return urls


def read_notes(project):
    return {path.name: path.read_text() for path in (project.root / "notes").iterdir()}


@pytest.fixture
def edit_run(project):
    for name, text in ORIGINAL_NOTES.items():
        project.write(f"notes/{name}", text)
    return Path(project.run(EDIT_WORKFLOW).trace).stem


def test_double_click_undoes_once(project, server, page, edit_run):
    post_urls = record_posts(page)
    page.goto(f"{server.url}#/run?id={edit_run}")
    page.get_by_role("link", name="File changes").click()
    expect(page.locator(".diff .added")).to_have_text(f"+{MARKUP}")

    get_button(page, "Undo all").dblclick()
    get_button(page.get_by_role("dialog"), "Undo all").dblclick()

    expect(page.get_by_text("Restored 4 files.")).to_be_visible()
    expect(get_button(page, "Undo all")).to_have_count(0)
    assert len(post_urls) == 1
    assert read_notes(project) == ORIGINAL_NOTES


def test_undo_names_later_edit_and_replaces_it_only_on_request(project, server, page, edit_run):
    page.goto(f"{server.url}#/run-changes?id={edit_run}")
    expect(get_button(page, "Undo all")).to_be_visible()
    project.write("notes/a.txt", "mine\n")
    dialog = page.get_by_role("dialog")

    click_and_confirm(page, "Undo all")
    expect(dialog).to_contain_text("notes/a.txt changed again after the run wrote it")
    assert read_notes(project) == {"a.txt": "mine\n", "d.txt": "moved\n"}

    dialog.get_by_role("checkbox").check()
    get_button(dialog, "Undo all").click()
    backup_directory = page.locator(".notice code").inner_text()
    assert read_notes(project) == ORIGINAL_NOTES
    assert project.read(f"{backup_directory}/notes/a.txt") == "mine\n"


def test_one_rename_is_undone_by_keyboard_despite_conflict(project, server, page, edit_run):
    project.write("notes/a.txt", "mine\n")
    page.goto(f"{server.url}#/run-changes?id={edit_run}")

    press_with_keyboard(page, get_button(page.get_by_role("region", name="notes/d.txt"), "Undo"))
    press_with_keyboard(page, get_button(page.get_by_role("dialog"), "Undo"))
    expect(page.get_by_text("Restored 2 files.")).to_be_visible()
    assert read_notes(project) == {"a.txt": "mine\n", "c.txt": "moved\n"}

    press_with_keyboard(page, get_button(page, "Blocked (1)"))
    expect(page.locator(".changed-file h2")).to_have_text(["notes/a.txt"])


def test_live_run_cannot_be_undone(project, server, page):
    project.write("notes/a.txt", "old\n")
    run_id = server.start_run(file=project.write_workflow(EDIT_WORKFLOW.replace("rm b.txt;", "sleep 60;")))
    page.goto(f"{server.url}#/run-changes?id={run_id}")
    expect(page.locator(".changed-file h2")).to_have_text(["notes/a.txt"])
    expect(page.get_by_text("The run is still running")).to_be_visible()
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)


def test_schedule_shows_next_times_and_runs_once(project, server, page):
    write_trigger(project, 'schedule: "@yearly"')
    post_urls = record_posts(page)
    page.goto(f"{server.url}#/triggers")
    expect(page.get_by_text("0 0 1 1 * (UTC)")).to_be_visible()

    get_button(page, "Run now").dblclick()
    get_button(page.get_by_role("dialog"), "Run now").dblclick()

    expect(page.locator("dd time")).to_have_count(3)
    expect(page.locator("tbody tr").first).to_contain_text("Succeeded")
    press_with_keyboard(page, page.locator("a.row-link").first)
    expect(get_state_badge(page)).to_have_text("Succeeded")
    assert len(post_urls) == 1


def test_webhook_runs_with_exact_body(project, server, page):
    write_trigger(project, 'webhook: {secret_env: HOOK_SECRET}, inputs: {text: "id ${{ trigger.body.id }}"}')
    page.goto(f"{server.url}#/trigger?name=job")
    expect(page.get_by_text("POST /hooks/job")).to_be_visible()
    dialog = page.get_by_role("dialog")

    get_button(page, "Run now").click()
    dialog.get_by_role("textbox").fill("{")
    get_button(dialog, "Run now").click()
    expect(dialog.get_by_role("alert")).to_contain_text("not valid JSON")

    dialog.get_by_role("textbox").fill('{"id": 9007199254740993}')
    get_button(dialog, "Run now").click()
    wait_until(lambda: list_outputs(project))
    assert list_outputs(project) == ["id 9007199254740993"]

    get_button(page, "Run now").click()
    expect(dialog.get_by_role("textbox")).to_have_value('{"id": 9007199254740993}')
    dialog.get_by_role("textbox").fill("{}")
    get_button(dialog, "Run now").click()
    expect(page.locator("tbody tr").first).to_contain_text("Refused")
    expect(get_button(page, "Retry refused")).to_be_visible()


def test_evaluation_plots_models_and_lists_changed_cases(project, model, server, page):
    project.write("nika.yaml", "prices: {openai/good: {input: 9, output: 9}, openai/bad: {input: 1, output: 1}}")
    project.write_workflow(PARITY)
    model.script = lambda request: (
        MARKUP if request.model == "bad" and "-1 " in request.text else answer_parity(request)
    )
    with ThreadPoolExecutor(1) as executor:  # Playwright's event loop is running in this thread
        executor.submit(evaluate, project, build_cases(4)).result()
        executor.submit(
            evaluate, project, build_cases(4), models=["openai/good", "openai/bad"], baseline="last"
        ).result()
    page.goto(f"{server.url}#/evaluations")

    press_with_keyboard(page, page.locator("a.row-link").first)
    press_with_keyboard(page, get_button(page, "openai/bad"))

    good, bad = (page.locator(f".marker[title^='openai/{name}:']").bounding_box() for name in ("good", "bad"))
    assert bad["x"] < good["x"]
    assert bad["y"] > good["y"]
    expect(page.get_by_role("region", name="Cases").locator("td.numeric")).to_have_text(["100% → 0%"] * 2)
    press_with_keyboard(page, get_button(page, "Case 1"))
    expect(page.get_by_role("dialog")).to_contain_text(json.dumps(MARKUP))


def test_spend_counts_each_attempt_once_on_its_own_day(project, server, page):
    project.write("nika.yaml", PRICED_SETTINGS)
    first_attempt = project.run(PAID_WORKFLOW)
    total_cost = first_attempt.spend.cost_usd + project.resume(answers={"sure": True}).spend.cost_usd
    trace = Path(first_attempt.trace)
    interrupted_lines = trace.read_bytes().splitlines(keepends=True)[:-1]
    shutil.copy(trace, trace.with_stem("20200102T000000.000000Z-000001"))
    trace.with_stem("20200101T000000.000000Z-000002").write_bytes(b"".join(interrupted_lines))

    days = server.get("spend")["days"]
    assert sum(day["cost_usd"] for day in days[:-2]) == pytest.approx(total_cost)
    assert [day["cost_usd"] for day in days[-2:]] == [first_attempt.spend.cost_usd] * 2

    project.write("nika.yaml", f"{PRICED_SETTINGS}daily_cost_usd: 5")
    with closing(DailySpend(project.root)) as ledger:
        ledger.try_reserve(5, 2, 2)
    page.goto(f"{server.url}#/spend")
    expect(page.get_by_role("meter")).to_have_attribute("aria-valuenow", "2")
    expect(page.locator("tbody tr").last).to_contain_text("paid $")
    expect(page.locator(".bars > div")).to_have_count(30)
