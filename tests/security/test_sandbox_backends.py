"""The selection and self-test of a backend, and what only srt refuses."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import needs_sandbox, needs_srt, run_command, snapshot_files, write_files
from support.project import wait_until

from nika.errors import NikaError
from nika.security.sandbox.interface import SandboxUnavailableError
from nika.security.sandbox.selection import NoSandboxError, find_working_backend
from nika.security.sandbox.self_test import run_self_test
from nika.security.sandbox.unconfined import UnconfinedBackend

WRITE_WORKFLOW = """
    nika: writer
    permits: {exec: true, fs: {write: ["./out/**"]}}
    tasks:
      write: {exec: {shell: "echo a > out/a; cat out/a"}}
"""


def kill_engine_during_command(directory, line, *write_patterns):
    """Run the shell `line` under srt, and kill the engine's process group at the first output."""
    call = f"run_command('.', {line!r}, sandbox='srt', write={list(write_patterns)!r}, on_output=print)"
    argv = [sys.executable, "-u", "-c", f"from support.processes import run_command; {call}"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(argv, cwd=directory, env=env, stdout=subprocess.PIPE, process_group=0) as engine:
        assert engine.stdout.readline()
        os.killpg(engine.pid, signal.SIGKILL)


@pytest.fixture
def without_landlock(monkeypatch):
    monkeypatch.setattr("nika.security.sandbox.linux.landlock.get_abi_version", lambda: 2)


def test_self_test_rejects_a_backend_that_confines_nothing():
    with pytest.raises(SandboxUnavailableError) as raised:
        run_self_test(UnconfinedBackend())
    assert "read a file and write a file and connect to a port and connect to a Unix socket" in raised.value.cause


@needs_sandbox
def test_self_test_runs_once_for_a_machine_and_version(tmp_path, monkeypatch):
    tested_versions = []
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr("nika.security.sandbox.self_test.run_self_test", lambda b: tested_versions.append(b.version))
    for abi_version in (4, 4, 5):
        monkeypatch.setattr("nika.security.sandbox.linux.landlock.get_abi_version", lambda v=abi_version: v)
        find_working_backend(None, repeat_self_test=False)
    assert tested_versions == ["ABI 4", "ABI 5"]


@needs_srt
def test_srt_is_selected_without_a_recent_landlock(without_landlock):
    assert find_working_backend(None, repeat_self_test=True).name == "srt"


def test_error_without_any_backend_gives_each_cause_and_install_command(tmp_path, monkeypatch, without_landlock):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NoSandboxError) as raised:
        find_working_backend(None, repeat_self_test=False)
    for text in ("Landlock ABI 2", "sandbox-runtime@0.0.84", "install bubblewrap socat ripgrep", "`sandbox: off`"):
        assert text in raised.value.message


@needs_srt
def test_other_version_of_srt_is_refused(tmp_path, monkeypatch):
    write_files(tmp_path, {"package.json": json.dumps({"version": "0.0.1"}), "dist/srt": ""})
    (tmp_path / "dist/srt").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/dist", prepend=os.pathsep)
    with pytest.raises(NoSandboxError, match=r"is version 0\.0\.1"):
        find_working_backend("srt", repeat_self_test=False)


@needs_srt
def test_project_selects_srt_by_name(project):
    project.write("nika.yaml", "sandbox: srt\n")
    assert project.run(WRITE_WORKFLOW).tasks["write"].output == "a"
    (trace,) = (project.root / ".nika/traces").glob("*.ndjson")
    assert '"srt"' in trace.read_text().splitlines()[0]


@needs_srt
@pytest.mark.parametrize(
    "permits, advice",
    [
        ({"write": ["./out/*.md"]}, "Grant `./out/**` instead"),
        ({"write": ["./out/new.md"]}, "Grant `./out/**` instead"),
        ({"write": ["./out/**"], "read": ["./data/**"]}, "Add it to `permits.fs.read` too"),
    ],
)
def test_srt_refuses_write_permit_that_it_cannot_enforce(tmp_path, permits, advice):
    with pytest.raises(NikaError, match="NIKA-SEC-004") as raised:
        run_command(tmp_path, "true", sandbox="srt", **permits)
    assert advice in raised.value.message


@needs_srt
@pytest.mark.parametrize("name, cause", [("./missing", "no such file"), ("./plain", "chmod")])
def test_start_failure_under_srt_names_its_cause(tmp_path, name, cause):
    (tmp_path / "plain").write_text("echo hi")
    with pytest.raises(NikaError, match=f"NIKA-EXEC-002.*{cause}"):
        run_command(tmp_path, [name], sandbox="srt")


@needs_srt
def test_srt_keeps_existing_protected_files_unchanged(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    write_files(tmp_path, {"nika.yaml": "nika: mine", "api/.env": "dummy", ".nika/.gitignore": "*\n"})
    (tmp_path / ".nika/quarantine").mkdir()
    original = snapshot_files(tmp_path)
    line = """
        for path in nika.yaml api/.env .git/config .git/hooks/pre-push .nika/.gitignore; do
          echo x >> $path; chmod 0 $path; rm -f $path
        done
    """
    run_command(tmp_path, line, sandbox="srt", write=["./**"])
    assert snapshot_files(tmp_path) == original


@needs_srt
def test_srt_quarantines_protected_files_that_a_process_creates(tmp_path):
    names = ["nika.yaml", "sub/.envrc", "sub/.git/config"]
    with pytest.raises(NikaError, match=r"NIKA-SEC-004.*`./nika.yaml`, `./sub/.envrc`, `./sub/.git/config`"):
        run_command(tmp_path, f"mkdir -p sub/.git; touch {' '.join(names)}", sandbox="srt", write=["./**"])
    assert not any((tmp_path / name).exists() for name in names)
    (quarantine,) = (tmp_path / ".nika/quarantine").iterdir()
    assert all((quarantine / name).exists() for name in names)


@needs_srt
def test_background_process_under_srt_does_not_outlive_the_task(tmp_path):
    line = "exec 9> out/lock; flock 9; setsid sleep 600 >/dev/null 2>&1 &"
    assert run_command(tmp_path, line, sandbox="srt", write=["./out/**"]).exit_code == 0
    with open(tmp_path / "out/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


@needs_srt
def test_process_under_srt_dies_with_killed_engine(tmp_path):
    kill_engine_during_command(tmp_path, "exec 9> out/lock; flock 9; echo started; setsid sleep 600", "./out/**")
    subprocess.run(["flock", "--timeout", "20", tmp_path / "out/lock", "true"], check=True)


@needs_srt
def test_srt_quarantines_protected_files_when_the_engine_is_killed(tmp_path):
    write_files(tmp_path, {".env": "mine"})
    line = "mkdir sub; touch nika.yaml sub/.envrc; rmdir out; ln -s /usr out; echo started; sleep 600"
    kill_engine_during_command(tmp_path, line, "./**", "./out/**")
    wait_until(lambda: list(tmp_path.glob(".nika/quarantine/*/sub/.envrc")))
    assert [(tmp_path / name).exists() for name in (".env", "nika.yaml", "sub/.envrc")] == [True, False, False]
