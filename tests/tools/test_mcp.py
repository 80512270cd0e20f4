# ruff: noqa: F401, F811 (imported fixtures)
import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.processes import is_running
from support.web_server import run_with_context, site

from nika.errors import NikaError, UsageError
from nika.language.permits import Permits
from nika.language.values import Bytes
from nika.project.settings import load_project
from nika.tools.mcp import session
from nika.tools.mcp.client import call_tool, list_tools
from nika.tools.mcp.config import list_server_names

SERVER_SCRIPT = str(Path(__file__).parents[1] / "support/mcp_stdio.py")


def declare_servers(project_directory, **servers):
    (project_directory / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))


def build_stdio_entry(*flags, **overrides):
    return {"command": sys.executable, "args": ["-S", SERVER_SCRIPT, *flags], **overrides}


@pytest.fixture
def project_directory(tmp_path):
    declare_servers(tmp_path, test=build_stdio_entry())
    return tmp_path


def call_test_tool(project_directory, tool, args=None, **run_options):
    return run_with_context(
        project_directory, lambda context: call_tool(f"mcp:test/{tool}", args or {}, context), **run_options
    )


def get_error(project_directory, tool, args=None, **run_options):
    with pytest.raises(NikaError) as caught:
        call_test_tool(project_directory, tool, args, **run_options)
    return caught.value


def read_started_pids(project_directory):
    return [int(pid) for pid in (project_directory / "starts").read_text().split()]


async def start_hanging_calls(context, count):
    calls = [asyncio.create_task(call_tool("mcp:test/hang", {}, context)) for _ in range(count)]
    while (await call_tool("mcp:test/status", {}, context))["hanging"] < count:
        pass
    return calls


class TestSettings:
    def test_both_config_files_are_read_and_nika_file_wins(self, tmp_path):
        declare_servers(tmp_path, test=build_stdio_entry("--broken"), other={"someone": "else's format"})
        (tmp_path / ".nika").mkdir()
        text = json.dumps({"servers": {"test": build_stdio_entry()}}, indent=1).replace("\n", "\r\n")
        (tmp_path / ".nika/mcp_servers.json").write_text(text, encoding="utf-8-sig")
        assert list_server_names(load_project(str(tmp_path))) == ["other", "test"]
        assert call_test_tool(tmp_path, "add", {"a": 1, "b": 2}) == {"sum": 3}

    @pytest.mark.parametrize(
        ("text", "expected_message"), [('{\n"a": ,}', "line 2"), ('{"servers": {}}', "mcpServers"), ("[]", "look like")]
    )
    def test_invalid_config_file_is_usage_error(self, tmp_path, text, expected_message):
        (tmp_path / ".mcp.json").write_text(text)
        with pytest.raises(UsageError, match=expected_message):
            list_server_names(load_project(str(tmp_path)))

    @pytest.mark.parametrize(
        ("servers", "expected_message"),
        [
            ({"tests": build_stdio_entry()}, "Did you mean `tests`?"),
            ({"test": {}}, "either `command` or `url`"),
            ({"test": build_stdio_entry(args="a b")}, "$.args"),
            ({"test": build_stdio_entry("${NIKA_UNSET}")}, "NIKA_UNSET"),
            ({"test": build_stdio_entry(disabled=True)}, "disabled"),
            ({"test": build_stdio_entry(cwd="nowhere")}, "`cwd`"),
            ({"test": {"command": "no-such-program"}}, "no-such-program: No such file"),
            ({"test": {"url": "example.test"}}, "http://"),
        ],
    )
    def test_unusable_entry_reports_cause(self, tmp_path, servers, expected_message):
        declare_servers(tmp_path, **servers)
        error = get_error(tmp_path, "status")
        assert error.code == "NIKA-MCP-001"
        assert expected_message in error.message
        assert not error.transient

    def test_variables_are_expanded_once_and_masked(self, tmp_path, monkeypatch):
        monkeypatch.setenv("TOKEN", "${HOME}")
        declare_servers(tmp_path, test=build_stdio_entry("${NIKA_UNSET:-usual}", env={"KEY": "a-${TOKEN}"}))
        hidden = []
        status = call_test_tool(tmp_path, "status", register_secret=hidden.append)
        assert (status["argv"], status["env"]["KEY"], hidden) == (["usual"], "a-${HOME}", ["${HOME}"])

    def test_environment_follows_task_permits(self, project_directory, monkeypatch):
        for name in ("PASSED", "AMBIENT", "SHELL"):
            monkeypatch.setenv(name, "1")

        async def call_tools(context):
            narrowed = replace(context, effect=replace(context.effect, permits=Permits()))
            return [
                set((await call_tool("mcp:test/status", {}, task_context))["env"])
                for task_context in (context, narrowed)
            ]

        wide, narrow = run_with_context(project_directory, call_tools, Permits(env=("PASSED",)))
        assert wide - narrow == {"PASSED"}
        assert "PATH" in narrow
        assert not wide & {"AMBIENT", "SHELL"}

    def test_external_config_ignores_checkout_servers(self, project_directory):
        (checkout := project_directory / "checkout").mkdir()
        declare_servers(checkout, test=build_stdio_entry("--broken"))
        assert call_test_tool(checkout, "status", config=project_directory)["cwd"] == str(project_directory)

    def test_sdk_is_imported_lazily(self):
        script = "import sys, nika.tools.mcp.client; sys.exit('mcp' in sys.modules)"
        assert subprocess.run([sys.executable, "-c", script]).returncode == 0


class TestCalls:
    def test_paginated_tool_list_is_read_completely(self, project_directory):
        definitions = run_with_context(project_directory, lambda context: list_tools("test", context))
        assert len(definitions) == 10
        assert definitions[-1].name == "mcp:test/upload"

    def test_large_request_and_reply(self, project_directory):
        assert (
            call_test_tool(project_directory, "large", {"size": 1_000_000, "padding": "x" * 1_000_000})
            == "é" * 1_000_000
        )

    def test_result_content_is_converted(self, project_directory):
        text, image = {"type": "text", "text": "[1]"}, {"type": "image", "mimeType": "image/png", "data": "/wA="}
        link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
        cases = [
            ({"content": [text], "structuredContent": {}}, {}),
            ({"content": [text, {"type": "resource", "resource": {"uri": "a:b", "text": "b"}}]}, "[1]\nb"),
            ({"content": [image], "structuredContent": {"data": "/wA="}}, Bytes(b"\xff\x00")),
            ({"content": [text, image, link]}, ["[1]", Bytes(b"\xff\x00"), link]),
            ({"content": []}, ""),
        ]

        async def call_tools(context):
            return [await call_tool("mcp:test/reply", reply, context) for reply, _ in cases]

        assert run_with_context(project_directory, call_tools) == [output for _, output in cases]

    def test_tool_error_is_reported(self, project_directory):
        error = get_error(
            project_directory, "reply", {"isError": True, "content": [{"type": "text", "text": "no such row"}]}
        )
        assert (error.code, error.transient) == ("NIKA-MCP-002", False)
        assert "no such row" in error.message

    def test_arguments_and_names_are_checked_before_sending(self, project_directory):
        assert get_error(project_directory, "add", {"a": "1", "b": 2}).code == "NIKA-INVOKE-002"
        error = get_error(project_directory, "ad")
        assert error.code == "NIKA-INVOKE-001"
        assert "`mcp:test/add`" in error.message

    def test_bytes_require_base64_parameter(self, project_directory):
        assert call_test_tool(project_directory, "upload", {"data": Bytes(b"\xff\x00")}) == {"data": "/wA="}
        assert get_error(project_directory, "upload", {"other": [Bytes(b"")]}).code == "NIKA-INVOKE-002"

    def test_tool_added_after_start_is_callable(self, project_directory):
        async def call_tools(context):
            await call_tool("mcp:test/add_tool", {}, context)
            return await call_tool("mcp:test/added", {"a": 1}, context)

        assert run_with_context(project_directory, call_tools) == {"a": 1}

    def test_many_calls_share_one_process(self, project_directory):
        async def call_tools(context):
            return await asyncio.gather(*(call_tool("mcp:test/add", {"a": n, "b": n}, context) for n in range(100)))

        assert run_with_context(project_directory, call_tools) == [{"sum": 2 * n} for n in range(100)]
        assert len(read_started_pids(project_directory)) == 1

    def test_cancellation_notifies_server_and_keeps_connection(self, project_directory):
        async def call_tools(context):
            starter = asyncio.create_task(call_tool("mcp:test/status", {}, context))
            await asyncio.sleep(0)
            starter.cancel()
            (waiting,) = await start_hanging_calls(context, 1)
            waiting.cancel()
            await asyncio.wait([waiting])
            return await call_tool("mcp:test/status", {}, context)

        assert run_with_context(project_directory, call_tools)["cancelled"] == 1
        assert len(read_started_pids(project_directory)) == 1


class TestFaultyServers:
    def test_startup_failure_is_cached_and_includes_stderr(self, tmp_path, capfd):
        declare_servers(tmp_path, test=build_stdio_entry("--broken"))

        async def call_tools(context):
            for _ in range(3):
                with pytest.raises(NikaError, match=r"(?s)MCP-001.*status 1.*error: no database"):
                    await list_tools("test", context)

        run_with_context(tmp_path, call_tools)
        assert len(read_started_pids(tmp_path)) == 1
        assert capfd.readouterr().err == ""

    @pytest.mark.parametrize("flags", [[], ["--child"]])
    def test_crash_fails_pending_calls_and_server_restarts(self, tmp_path, flags):
        declare_servers(tmp_path, test=build_stdio_entry(*flags))

        async def call_tools(context):
            calls = await start_hanging_calls(context, 3)
            errors = await asyncio.gather(*calls, call_tool("mcp:test/crash", {}, context), return_exceptions=True)
            return errors, await call_tool("mcp:test/status", {}, context)

        errors, status = run_with_context(tmp_path, call_tools)
        assert [(error.code, error.transient) for error in errors] == [("NIKA-MCP-002", True)] * 4
        assert all(error.message.endswith("fatal: out of memory") for error in errors)
        assert all(len(error.message) < 2200 for error in errors)
        assert status["pid"] == read_started_pids(tmp_path)[1]
        assert status["hanging"] == 0

    @pytest.mark.parametrize("flags", [["--child"], ["--child", "--ignore-sigterm"]])
    def test_server_processes_end_with_run(self, tmp_path, flags):
        declare_servers(tmp_path, test=build_stdio_entry(*flags))
        status = call_test_tool(tmp_path, "status")
        assert not is_running(status["pid"])
        assert not is_running(status["child"])

    def test_server_processes_end_when_engine_is_killed(self, tmp_path):
        declare_servers(tmp_path, test=build_stdio_entry("--child", "--ignore-sigterm"))
        engine = f"""if True:
            import os, sys
            sys.path.insert(0, {str(Path(SERVER_SCRIPT).parents[1])!r})
            from support.web_server import run_with_context
            from nika.tools.mcp.client import call_tool
            async def call_tools(context):
                status = await call_tool("mcp:test/status", {{}}, context)
                print(status["pid"], status["child"], flush=True)
                os.kill(os.getpid(), 9)
            run_with_context(".", call_tools)"""
        pids = subprocess.run([sys.executable, "-c", engine], cwd=tmp_path, capture_output=True).stdout.split()
        for _ in range(500):
            if not any(map(is_running, pids)):
                break
            time.sleep(0.01)
        assert len(pids) == 2
        assert not any(map(is_running, pids))

    def test_startup_times_out(self, tmp_path, monkeypatch):
        monkeypatch.setattr(session, "START_TIMEOUT_SECONDS", 0.2)
        declare_servers(tmp_path, test=build_stdio_entry("--no-reply"))
        error = get_error(tmp_path, "status")
        assert error.code == "NIKA-MCP-001"
        assert "`timeout:`" in error.message

    def test_call_times_out(self, project_directory, monkeypatch):
        monkeypatch.setattr(session, "CALL_TIMEOUT_SECONDS", 0.05)
        error = get_error(project_directory, "hang")
        assert error.code == "NIKA-MCP-002"
        assert "`timeout:`" in error.message

    @pytest.mark.parametrize(("tool", "expected_message"), [("flood", "64 MiB"), ("garble", "not valid JSON-RPC")])
    def test_oversized_or_malformed_reply_fails(self, project_directory, tool, expected_message):
        error = get_error(project_directory, tool)
        assert error.code == "NIKA-MCP-002"
        assert expected_message in error.message


class TestOverHttp:
    @pytest.fixture(params=["http", "sse"])
    def remote(self, request):
        import uvicorn
        from mcp.server.mcpserver import Context, MCPServer

        server = MCPServer("test", log_level="ERROR")

        @server.tool()
        def who(n: int, ctx: Context) -> dict[str, str]:
            return {"key": ctx.request_context.request.headers["authorization"], "n": "n" * n}

        app = server.streamable_http_app() if request.param == "http" else server.sse_app()
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=web.run, args=([listener],))
            thread.start()
            path = "mcp" if request.param == "http" else "sse"
            yield {"type": request.param, "url": f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"}
            web.should_exit = True
            thread.join()

    def test_large_concurrent_calls_send_headers(self, tmp_path, remote, monkeypatch, site):
        monkeypatch.setenv("TOKEN", "t0ken")
        monkeypatch.setenv("HTTP_PROXY", site.url)
        declare_servers(tmp_path, test={**remote, "headers": {"Authorization": "Bearer ${TOKEN}"}})
        sizes = [1, 2, 3, 2_000_000]

        async def call_tools(context):
            return await asyncio.gather(*(call_tool("mcp:test/who", {"n": n}, context) for n in sizes))

        assert run_with_context(tmp_path, call_tools) == [{"key": "Bearer t0ken", "n": "n" * n} for n in sizes]

    @pytest.mark.parametrize(("status", "transient"), [(401, False), (503, True)])
    def test_http_error_reports_status(self, tmp_path, site, status, transient):
        declare_servers(tmp_path, test={"url": site.add_page("/mcp", status=status, Retry_After="3")})
        error = get_error(tmp_path, "who")
        assert (error.code, error.transient, error.details["status_code"]) == ("NIKA-MCP-001", transient, status)
        assert error.details.get("retry_after_secs") == (3 if transient else None)

    def test_reply_without_content_length_is_limited(self, tmp_path, site, monkeypatch):
        monkeypatch.setattr("nika.tools.mcp.remote.MAX_REPLY_BYTES", 1 << 20)
        url = site.add_page("/mcp", " " * (2 << 20), "application/json", Content_Length=None, Connection="close")
        declare_servers(tmp_path, test={"url": url})
        assert "more than 1 MiB" in get_error(tmp_path, "who").message

    def test_connection_failure_is_transient(self, tmp_path):
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            declare_servers(tmp_path, test={"url": f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp"})
            error = get_error(tmp_path, "who")
        assert (error.code, error.transient) == ("NIKA-MCP-001", True)


@pytest.mark.skipif(not os.environ.get("NIKA_TEST_MCP"), reason="NIKA_TEST_MCP names a directory made by .ci/real-mcp")
class TestRealServers:
    installed = Path(os.environ.get("NIKA_TEST_MCP", "")).absolute()

    def test_filesystem_server(self, tmp_path):
        declare_servers(
            tmp_path, files={"command": str(self.installed / "node_modules/.bin/mcp-server-filesystem"), "args": ["."]}
        )
        (tmp_path / "dot.png").write_bytes(b"\x89PNG\xff")
        note, text = str(tmp_path / "note.txt"), "é\n" * 100_000

        async def call_tools(context):
            await call_tool("mcp:files/write_file", {"path": note, "content": text}, context)
            with pytest.raises(NikaError, match=r"MCP-002.*ENOENT"):
                await call_tool("mcp:files/read_text_file", {"path": f"{note}.absent"}, context)
            picture = await call_tool("mcp:files/read_media_file", {"path": str(tmp_path / "dot.png")}, context)
            return await call_tool("mcp:files/read_text_file", {"path": note}, context), picture

        assert run_with_context(tmp_path, call_tools) == ({"content": text}, Bytes(b"\x89PNG\xff"))

    def test_git_server(self, tmp_path):
        declare_servers(tmp_path, git={"command": str(self.installed / "venv/bin/mcp-server-git")})
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
        (tmp_path / "new.txt").touch()

        async def call_tools(context):
            assert "mcp:git/git_status" in [definition.name for definition in await list_tools("git", context)]
            return await call_tool("mcp:git/git_status", {"repo_path": str(tmp_path)}, context)

        assert "new.txt" in run_with_context(tmp_path, call_tools)
