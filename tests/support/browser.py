"""A real browser on a real `nika serve`. The tests of a module share the browser, the server and the scripted model.

A module imports every fixture with `from support.browser import *`. `NIKA_TEST_BROWSER=firefox` selects Firefox, which
Playwright drives over WebDriver BiDi. That needs `playwright<1.63`: later releases send a command that Firefox lacks.
"""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright
from support.model_server import ModelServer
from support.nika_server import NikaServer
from support.project import Project, wait_until

__all__ = ["browser", "model", "page", "project", "server", "shared_model", "shared_project", "shared_server"]

IS_FIREFOX = os.environ.get("NIKA_TEST_BROWSER") == "firefox"
PHONE_VIEWPORT = {"width": 360, "height": 700}
_CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,  # the server has a numeric address
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}

expect.set_options(timeout=30_000)


class _ThreadedProject(Project):
    """Playwright's event loop is running in the test's thread, where `nika.run` would refuse to block."""

    def run(self, text=None, **options):
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(partial(super().run, text, **options)).result()


def launch_browser(playwright):
    """Return the selected browser, with its background networking off, or skip the test if it is not installed."""
    names = ("firefox-esr", "firefox") if IS_FIREFOX else ("chromium", "chromium-browser")
    path = next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]} on PATH")
    if IS_FIREFOX:
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=_FIREFOX_PREFERENCES
        )
    return playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS.split())


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def click_and_confirm(page, name):
    get_button(page, name).click()
    get_button(page.get_by_role("dialog"), name).click()


def get_state_badge(page):
    return page.locator(".heading [role=status]")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, launch_browser(playwright) as launched_browser:
        yield launched_browser


@pytest.fixture(scope="module")
def shared_model():
    with pytest.MonkeyPatch.context() as monkeypatch, ModelServer() as model_server:
        monkeypatch.delenv("NIKA_OLLAMA_BASE_URL", raising=False)
        for name, value in model_server.env.items():
            monkeypatch.setenv(name, value)
        yield model_server


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, shared_model):
    return _ThreadedProject(tmp_path_factory.mktemp("page") / "project")


@pytest.fixture(scope="module")
def shared_server(shared_project):
    nika_server = NikaServer(shared_project)
    shared_project.processes.remove(nika_server.process)
    yield nika_server
    nika_server.http.close()
    nika_server.stop()


@pytest.fixture
def model(shared_model):
    shared_model.requests.clear()
    shared_model.set_answers("ok")
    return shared_model


@pytest.fixture
def project(shared_project, shared_server, model):
    """The shared project. After each test, its runs are stopped, and its files and traces removed."""
    yield shared_project
    while shared_project.processes:
        process = shared_project.processes.pop()
        process.kill()
        process.communicate()
    for run in shared_server.get("runs", state="running")["runs"]:
        shared_server.post(f"runs/{run['id']}/control", directive="stop")
    wait_until(lambda: shared_server.get("server")["live_runs"] == 0)
    for path in (*shared_project.root.iterdir(), *shared_project.root.glob(".nika/traces/*")):
        if path.is_file():
            path.unlink()
        elif path.name != ".nika":
            shutil.rmtree(path)


@pytest.fixture
def server(shared_server, project):
    return shared_server


@pytest.fixture
def page(browser, server):
    """A page that fails the test on an exception, a CSP violation or a request to another host."""
    page, errors = browser.new_page(), []
    local_prefixes = ("http://127.0.0.1:", "blob:")
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Failed to load resource" in message.text or errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(local_prefixes) or errors.append(request.url))
    yield page
    page.close()
    assert not errors
