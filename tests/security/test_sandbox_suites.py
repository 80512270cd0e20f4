"""Real build and test tools, under nothing but `fs` permits."""

import json
import shutil
import subprocess
import sys

import pytest
from support.processes import check_output, needs_sandbox, parametrize_backend, run_command, write_files

pytestmark = needs_sandbox
PYTEST = [sys.executable, "-m", "pytest", "-q"]
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
GIT = "git -c user.name=Test -c user.email=test@example.com"
SUITE = """
import http.server, multiprocessing, threading, urllib.request

def test_server(tmp_path, monkeypatch):
    (tmp_path / "page").write_text("served")
    monkeypatch.chdir(tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert urllib.request.urlopen(f"http://localhost:{server.server_port}/page").read() == b"served"

def test_pool():
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]
"""
NODE_SUITE = """
require("node:test")("server", async () => {
  require("node:os").networkInterfaces();
  const server = require("node:http").createServer((_, response) => response.end("served")).listen(0);
  const response = await fetch(`http://localhost:${server.address().port}`);
  require("node:fs").writeFileSync("out/page", await response.text());
  server.close();
});
"""


def test_pytest_runs_with_xdist_a_server_and_forkserver(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    argv = [*PYTEST, "-p", "xdist.plugin", "-n", "2"]
    assert "2 passed" in check_output(tmp_path, argv, read=["./test_it.py"], env=NO_PLUGINS)


def test_failed_assertion_is_not_blamed_on_the_denied_cache_directory(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_socket_connection():\n    assert 'read-only' == 'network'\n")
    result = run_command(tmp_path, PYTEST, env=NO_PLUGINS)
    assert (result.exit_code, result.advice) == (1, "")


@parametrize_backend
def test_python_on_search_path_runs(tmp_path, sandbox):
    assert check_output(tmp_path, "python3 -c 'import json, ssl; print(1 + 1)'", sandbox=sandbox) == "2\n"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
@parametrize_backend
def test_npm_test_runs_with_a_server(tmp_path, sandbox):
    write_files(tmp_path, {"package.json": json.dumps({"scripts": {"test": "node it.js"}}), "it.js": NODE_SUITE})
    check_output(tmp_path, ["npm", "test", "--no-update-notifier"], sandbox=sandbox, write=["./out/**"])
    assert (tmp_path / "out/page").read_text() == "served"


@pytest.mark.skipif(not (shutil.which("make") and shutil.which("cc")), reason="needs make and a C compiler")
@parametrize_backend
def test_make_builds_and_runs_program(tmp_path, sandbox):
    source = 'int puts(const char *);\nint main(void) { puts("hi"); }\n'
    write_files(tmp_path, {"hi.c": source, "Makefile": "run: hi\n\t./hi\n"})
    assert "to `permits.fs.write`" in run_command(tmp_path, ["make"], sandbox=sandbox).advice
    assert check_output(tmp_path, ["make", "-s", "-j2"], sandbox=sandbox, write=["./**"]) == "hi\n"


@parametrize_backend
def test_git_commits_only_the_files_of_the_project(tmp_path, sandbox):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "notes.txt").write_text("notes")
    line = f"git add -A && {GIT} commit -qm first && git ls-files && git status --short"
    assert check_output(tmp_path, line, sandbox=sandbox, write=["./**"]) == "notes.txt\n"
