"""`nika doctor`, always pointed at an Ollama that the test serves."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.processes import needs_sandbox


class OllamaTagsHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.body if self.path == "/api/tags" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def ollama():
    with HTTPServer(("127.0.0.1", 0), OllamaTagsHandler) as server:
        server.body = b'{"models": [{"name": "small:1b"}]}'
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_doctor(tmp_path, ollama):
    def run_doctor(*flags, **env):
        env = {"PATH": os.environ["PATH"], "OLLAMA_HOST": f"127.0.0.1:{ollama.server_port}", **env}
        argv = [sys.executable, "-m", "nika", "doctor", *flags]
        process = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert not process.stderr
        return process

    return run_doctor


def get_problems(process):
    report = json.loads(process.stdout)
    problems = {check["name"]: check for check in report["checks"] if check["status"] == "problem"}
    assert (process.returncode, report["ok"]) == (3, False)
    assert all(check["fix"] for check in problems.values())
    return {name: check["detail"] for name, check in problems.items() if name != "sandbox"}


@needs_sandbox
def test_healthy_setup_names_key_variables_without_values(run_doctor, tmp_path):
    servers = {"files": {"command": "sh"}, "remote": {"url": "${URL}"}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    custom_url = "http://u:hush-3@localhost/v1/chat/completions"
    process = run_doctor(GROQ_API_KEY="hush-1", URL="http://hush-2.invalid/x", NIKA_VLLM_BASE_URL=custom_url)
    assert process.returncode == 0
    assert "hush" not in process.stdout
    assert all(text in process.stdout for text in ("GROQ_API_KEY", "Landlock", "small:1b", "stdio: sh"))
    assert os.listdir(tmp_path) == [".mcp.json"]


def test_every_problem_is_reported_with_a_fix(run_doctor, tmp_path, ollama):
    ollama.body = b"<html>"
    (tmp_path / "nika.yaml").write_text("sandbx: off\n")
    (tmp_path / ".nika").write_text("")
    servers = {"gone": {"command": "no-such-program"}, "unset": {"command": "${UNSET}"}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    problems = get_problems(run_doctor("--json", NIKA_OPENAI_BASE_URL="localhost:8000"))
    assert problems.keys() == {"settings", "state", "provider openai", "ollama", "mcp gone", "mcp unset"}
    assert "sandbx" in problems["settings"]
    assert "UNSET" in problems["mcp unset"]


def test_reports_unreachable_ollama_and_invalid_server_file(run_doctor, tmp_path):
    (tmp_path / ".mcp.json").write_text("{")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        problems = get_problems(run_doctor("--json", OLLAMA_HOST=f"127.0.0.1:{closed_socket.getsockname()[1]}"))
    assert problems.keys() == {"ollama", "mcp"}
    assert "no answer" in problems["ollama"]


@pytest.mark.parametrize("path", ["", "/v1", "/v1/"])
def test_reports_base_url_without_endpoint_path(run_doctor, ollama, path):
    url = f"http://127.0.0.1:{ollama.server_port}{path}"
    assert get_problems(run_doctor("--json", NIKA_OPENAI_BASE_URL=url, NIKA_OLLAMA_BASE_URL=url)).keys() == {
        "provider openai"
    }


@pytest.mark.parametrize(
    ("env", "detail"),
    [
        ({"AZURE_OPENAI_API_KEY": "hush"}, "AZURE_OPENAI_ENDPOINT is not set"),
        ({"AZURE_OPENAI_ENDPOINT": "shop"}, "AZURE_OPENAI_ENDPOINT is not a URL"),
        (
            {"AZURE_OPENAI_API_KEY": "hush", "AZURE_OPENAI_ENDPOINT": "https://shop.invalid/"},
            "https://shop.invalid, with the key in AZURE_OPENAI_API_KEY",
        ),
    ],
)
def test_azure_needs_an_address_and_a_key(run_doctor, env, detail):
    checks = json.loads(run_doctor("--json", **env).stdout)["checks"]
    assert [check["detail"] for check in checks if check["name"] == "provider azure"] == [detail]
