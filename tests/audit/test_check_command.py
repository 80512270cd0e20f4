import json
import os
import pty
import subprocess
import sys

import pytest
import yaml

CLEAN = 'nika: clean\npermits: {}\ntasks:\n  a: {invoke: {tool: "nika:uuid"}}\n'
HINTED = CLEAN.replace("permits: {}\n", "")
REFUSED = 'nika: refused\ntasks:\n  a: {invoke: {tool: "nika:read", args: {path: "./a: b.txt"}}}\n'


@pytest.fixture
def run_check(tmp_path):
    for name, text in (("clean", CLEAN), ("hinted", HINTED), ("refused", REFUSED)):
        (tmp_path / name).write_text(text)

    def run_command(*args, python=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [sys.executable, *python, "-m", "nika", "check", *args]
        return subprocess.run(command, cwd=tmp_path, encoding="utf-8", check=False, **options)

    return run_command


@pytest.mark.parametrize(
    "args, exit_code",
    [
        (["hinted"], 0),
        (["hinted", "--strict"], 2),
        (["clean", "--strict"], 0),
        (["refused", "clean"], 2),
        (["clean", "--model", "nobody/x"], 3),
        (["-", "--fix"], 3),
    ],
)
def test_exit_codes(run_check, args, exit_code):
    assert run_check(*args).returncode == exit_code


def test_other_files_are_checked_after_unreadable_file(run_check):
    process = run_check("missing", "refused", "-", "--json", input=CLEAN)
    assert process.returncode == 3
    assert "missing" in process.stderr
    refused, piped = json.loads(process.stdout)
    assert piped["valid"]
    assert piped["plan"] == {"waves": [["a"]]}
    expected = {"code": "NIKA-AUTH-006", "namespace": "NIKA-AUTH", "category": "security_error", "file": "refused"}
    assert refused["errors"][0].items() >= {**expected, "task": "a", "line": 3, "column": 22}.items()


def test_inferred_permits_make_file_valid(run_check):
    block = run_check("refused", "--infer-permits").stdout
    assert yaml.safe_load(block) == {"permits": {"fs": {"read": ["./a: b.txt"]}, "tools": ["nika:read"]}}
    assert run_check("-", "--strict", input=REFUSED + block).returncode == 0


def test_sarif_lists_results_locations_and_rules(run_check):
    (run,) = json.loads(run_check("refused", "hinted", "--sarif").stdout)["runs"]
    assert [(result["ruleId"], result["level"]) for result in run["results"]] == [
        ("NIKA-AUTH-006", "error"),
        ("no-permits", "warning"),
    ]
    location = run["results"][0]["locations"][0]["physicalLocation"]
    assert (location["artifactLocation"]["uri"], location["region"]["startLine"]) == ("refused", 3)
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["NIKA-AUTH-006", "no-permits"]


def test_fix_follows_symlink_and_preserves_mode(run_check, tmp_path):
    old = tmp_path / "old"
    old.write_text("nika: v1\nworkflow: old\n# kept\ntasks:\n  - id: a\n    exec: {command: [make]}\n")
    old.chmod(0o640)
    (tmp_path / "link").symlink_to("old")
    assert run_check("link", "--fix", "--portable").returncode == 0
    assert (tmp_path / "link").is_symlink()
    assert old.stat().st_mode & 0o777 == 0o640
    assert "# kept" in old.read_text()
    assert yaml.safe_load(old.read_text())["permits"] == {"exec": ["make"]}


def test_source_text_is_sanitized_and_truncated(run_check):
    padding = "x" * 5000
    text = f'nika: a\ntasks:\n  a: {{with: {{p: "{padding}\u202e"}}, exec: {{command: ["\\e[2J", "{padding}"]}}}}\n'
    output = run_check("-", input=text).stdout
    assert "\x1b" not in output
    assert "\u202e" not in output
    assert max(map(len, output.splitlines())) < 200
    source, underline = [line for line in output.splitlines() if line[2:3] == "|"][:2]
    assert source[underline.index("^") :].startswith("exec")
    assert underline.count("^") == 4


def test_color_is_used_only_on_terminals(run_check):
    controller_fd, terminal_fd = pty.openpty()
    run_check("clean", stdout=terminal_fd, env={**os.environ, "TERM": "xterm", "NO_COLOR": ""})
    os.close(terminal_fd)
    assert b"\x1b[32m" in os.read(controller_fd, 10_000)
    os.close(controller_fd)
    plain = run_check("clean", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert plain.returncode == 0
    assert "\x1b" not in plain.stdout


def test_check_imports_no_heavy_module(run_check):
    imported = {
        line.split("|")[-1].strip() for line in run_check("clean", python=["-X", "importtime"]).stderr.splitlines()
    }
    assert "nika.audit.check" in imported
    assert not imported & {"asyncio", "rich", "pyreqwest", "jsonschema_rs", "genai_prices", "mcp"}
