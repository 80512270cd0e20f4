"""Remote MCP servers: `nika login`, expired sessions and malformed text."""

import asyncio
import json
import urllib.request
from pathlib import Path

import keyring
import keyring.backend
import keyring.backends.fail
import pytest
from support.builtins import Builtins
from support.oauth_server import OAuthServer
from support.web_server import run_with_context

from nika.cli.main import main
from nika.errors import NikaError
from nika.language.values import Bytes
from nika.tools.mcp.client import call_tool
from nika.tools.mcp.result_images import split_images

WORKFLOW = """
    nika: remote
    permits: {tools: ["mcp:tickets/echo"]}
    tasks: {echo: {invoke: {tool: mcp:tickets/echo}}}
    outputs: {text: "${{ tasks.echo.output }}"}
"""


class MemoryKeyring(keyring.backend.KeyringBackend):
    priority = 0

    def __init__(self):
        self.passwords = {}

    def get_password(self, service, username):
        return self.passwords.get((service, username))

    def set_password(self, service, username, password):
        self.passwords[service, username] = password


@pytest.fixture
def state_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(directory := tmp_path_factory.mktemp("state")))
    return directory


@pytest.fixture
def server(project, state_directory, monkeypatch):
    """A server named `tickets`, on a machine with a keyring and a browser whose user always proceeds."""
    keyring.set_keyring(MemoryKeyring())
    monkeypatch.setattr("webbrowser.open", lambda url: urllib.request.urlopen(url).close())
    with OAuthServer() as server:
        project.write(".mcp.json", json.dumps({"mcpServers": {"tickets": {"url": server.url}}}))
        monkeypatch.chdir(project.root)
        yield server


def call_echo():
    return run_with_context(".", lambda context: call_tool("mcp:tickets/echo", {}, context))


def read_all_files(directory):
    return "".join(path.read_bytes().decode("latin-1") for path in Path(directory).rglob("*") if path.is_file())


def test_unauthorized_call_advises_login(server):
    with pytest.raises(NikaError, match="nika login tickets"):
        call_echo()


def test_login_authorizes_calls_and_encrypts_tokens(server, state_directory):
    assert main(["login", "tickets"]) == 0
    assert call_echo() == f"Bearer {server.issued_tokens[0]}"
    assert not any(token in read_all_files(state_directory) for token in server.issued_tokens)


def test_rejected_token_is_refreshed_and_reaches_no_trace(server, project):
    main(["login", "tickets"])
    server.access_tokens.clear()
    assert project.run(WORKFLOW).outputs["text"].startswith("Bearer ")
    assert len(server.issued_tokens) == 4
    assert not any(token in read_all_files(project.root) for token in server.issued_tokens)


def test_revoked_sign_in_advises_login(server):
    main(["login", "tickets"])
    server.access_tokens.clear()
    server.refresh_tokens.clear()
    with pytest.raises(NikaError, match="nika login tickets"):
        call_echo()


def test_without_a_keyring_tokens_are_in_a_private_file(server, state_directory, capsys):
    keyring.set_keyring(keyring.backends.fail.Keyring())
    main(["login", "tickets"])
    assert "no keyring" in capsys.readouterr().out
    assert call_echo() == f"Bearer {server.issued_tokens[0]}"
    assert [path.stat().st_mode & 0o777 for path in state_directory.glob("nika/oauth/*/*")] == [0o600]


def test_no_wildcard_grants_the_token_file(server, state_directory):
    main(["login", "tickets"])
    (path,) = state_directory.glob("nika/oauth/*/*.sqlite3")
    assert "credential file" in Builtins(state_directory).get_error("read", path=str(path), binary=True)


def test_run_resumes_after_its_token_was_replaced(server, project):
    main(["login", "tickets"])
    workflow = WORKFLOW.replace(
        "tasks: {", 'tasks: {ask: {after: {echo: success}, invoke: {tool: "nika:prompt", args: {message: Go}}}, '
    )
    project.run(workflow)
    main(["login", "tickets"])
    assert project.resume(answers={"ask": True}).outputs["text"].startswith("Bearer ")
    assert server.call_count == 1


def test_unavailable_keyring_is_named(server):
    main(["login", "tickets"])
    keyring.set_keyring(keyring.backends.fail.Keyring())
    with pytest.raises(NikaError, match="Unlock the keyring"):
        call_echo()


def test_declined_login_keeps_the_earlier_one(server):
    main(["login", "tickets"])
    server.grants_access = False
    assert main(["login", "tickets"]) != 0
    assert call_echo() == f"Bearer {server.issued_tokens[0]}"


def test_logout_revokes_and_deletes_tokens(server, state_directory):
    main(["login", "tickets"])
    assert main(["login", "tickets", "--logout"]) == 0
    assert server.refresh_tokens == set()
    assert list(state_directory.glob("nika/oauth/*")) == []


def test_expired_session_is_initialized_again_once(server):
    server.requires_token, server.reply_text = False, "ok"

    async def call_tools(context):
        await call_tool("mcp:tickets/echo", {}, context)
        server.sessions.clear()
        return await asyncio.gather(*(call_tool("mcp:tickets/echo", {}, context) for _ in range(8)))

    assert run_with_context(".", call_tools) == ["ok"] * 8
    assert (server.call_count, len(server.sessions)) == (9, 1)


@pytest.mark.parametrize("uses_event_stream", [False, True])
def test_lone_surrogate_is_replaced(server, uses_event_stream):
    server.requires_token, server.uses_event_stream, server.reply_text = False, uses_event_stream, "a\ud83d 😀"
    assert call_echo() == "a\ufffd 😀"


def test_images_are_separated_from_text():
    text, images = split_images(["Screenshot:", Bytes(b"\x89PNG"), Bytes(b"ID3")])
    assert text == "Screenshot:\n[image 1: image/png]\n[binary data of 3 bytes, which cannot be shown]"
    assert [image.base64 for image in images] == ["iVBORw=="]
