"""Running a process: its inputs, its result, and the cleanup after it."""

import asyncio
import os
import select
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import pytest
from support.processes import BACKENDS, check_output, is_running, needs_sandbox, run_command, run_command_async

import nika
from nika.errors import NikaError
from nika.language.resource_limits import ResourceLimits

parametrize_sandbox = pytest.mark.parametrize("sandbox", [pytest.param(True, marks=needs_sandbox), False])
parametrize_every_backend = pytest.mark.parametrize("sandbox", [*BACKENDS, False])


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@parametrize_every_backend
def test_streams_and_exit_code_are_returned(tmp_path, sandbox):
    result = run_command(tmp_path, "cat; echo err >&2; exit 3", stdin="é" * 300_000, sandbox=sandbox)
    assert (result.exit_code, result.stdout.decode(), result.stderr) == (3, "é" * 300_000, b"err\n")
    assert (
        check_output(tmp_path, "echo a; echo b >&2; echo c > /dev/stdout", merge=True, sandbox=sandbox) == "a\nb\nc\n"
    )
    assert check_output(tmp_path, "true", stdin="x" * 300_000, sandbox=sandbox) == ""
    assert (
        check_output(tmp_path, "cat", sandbox=sandbox) == check_output(tmp_path, "cat", stdin="", sandbox=sandbox) == ""
    )
    assert run_command(tmp_path, "kill -9 $$", sandbox=sandbox).exit_code == 137


@parametrize_every_backend
def test_environment_has_only_base_permitted_and_task_variables(tmp_path, monkeypatch, sandbox):
    for name in ("AMBIENT", "PASSED", "BOTH", "BASH_ENV"):
        monkeypatch.setenv(name, "engine")
    task_env = {"BOTH": "task", "LD_PRELOAD": "x.so"}
    text = check_output(
        tmp_path, ["env"], env=task_env, env_permits=["PASSED", "BOTH", "BASH_ENV", "UNSET"], sandbox=sandbox
    )
    env = dict(line.split("=", 1) for line in text.splitlines())
    base_names = {"PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ", "USER", "LOGNAME"}
    assert {name: env[name] for name in env.keys() - base_names} == {"PASSED": "engine", "BOTH": "task"}


@parametrize_every_backend
def test_process_inherits_no_descriptor_of_the_engine(tmp_path, sandbox):
    with tempfile.TemporaryFile() as file:
        os.set_inheritable(file.fileno(), True)
        code = "import os; print([fd for fd in range(1024) if os.path.exists(f'/dev/fd/{fd}')])"
        assert check_output(tmp_path, [sys.executable, "-S", "-c", code], sandbox=sandbox) == "[0, 1, 2]\n"


@parametrize_sandbox
def test_temporary_directory_is_removed(tmp_path, sandbox):
    line = 'cd "$TMPDIR" && mkdir d && touch d/f && chmod 500 d && pwd'
    assert not os.path.exists(check_output(tmp_path, line, sandbox=sandbox).strip())


@parametrize_sandbox
@pytest.mark.parametrize(
    "argv, options, cause",
    [
        (["no-such-program"], {}, "no program `no-such-program` on PATH"),
        (["./missing"], {}, "no such file"),
        (["./plain"], {}, "chmod"),
        (["true"], {"cwd": "nowhere"}, "`cwd: nowhere` is not a directory"),
        (["echo", "a\0b"], {}, "NUL"),
        (["echo", "x" * 200_000], {}, "stdin"),
    ],
)
def test_start_failure_names_its_cause(tmp_path, argv, options, cause, sandbox):
    (tmp_path / "plain").write_text("echo hi")
    with pytest.raises(NikaError) as raised:
        run_command(tmp_path, argv, sandbox=sandbox, **options)
    assert raised.value.code == "NIKA-EXEC-002"
    assert cause in raised.value.message


def test_output_size_is_reported_while_process_runs(tmp_path):
    sizes = []

    def record_size(size):
        sizes.append(size)
        (tmp_path / "reported").touch()

    check_output(
        tmp_path,
        "printf ab; until test -e reported; do sleep 0.01; done; printf c >&2",
        sandbox=False,
        on_output=record_size,
    )
    assert sizes == [2, 3]


def test_endless_output_uses_bounded_memory(tmp_path):
    tracemalloc.start()
    try:
        with pytest.raises(NikaError, match="NIKA-EXEC-003"):
            run_command(tmp_path, "trap '' TERM; yes", sandbox=False)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_output_is_capped(tmp_path):
    assert len(run_command(tmp_path, f"head -c {2**26} /dev/zero", sandbox=False).stdout) == 2**26
    with pytest.raises(NikaError, match=r"NIKA-EXEC-003.*64 MiB"):
        run_command(tmp_path, ["yes"], sandbox=False)


@parametrize_sandbox
def test_background_child_neither_blocks_nor_outlives_task(tmp_path, sandbox):
    assert not is_running(check_output(tmp_path, "sleep 600 & echo $!", sandbox=sandbox))


@needs_sandbox
@pytest.mark.parametrize("prefix", ["setsid", "timeout 600"])
def test_child_in_another_process_group_is_terminated(tmp_path, prefix):
    line = f"cd $TMPDIR; mkfifo pid; {prefix} sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 & cat pid"
    assert not is_running(check_output(tmp_path, line))


@parametrize_sandbox
def test_cancellation_sends_sigterm_then_sigkill(tmp_path, sandbox):
    line = """
        trap 'echo cleaned > out/note; exit' TERM
        sh -c "trap '' TERM; echo \\$\\$ > out/new; mv out/new out/pid; exec sleep 600" &
        wait
    """
    (tmp_path / "out").mkdir()

    async def cancel_once_started():
        task = asyncio.create_task(run_command_async(tmp_path, line, write=["./out/**"], sandbox=sandbox))
        await asyncio.to_thread(wait_until, (tmp_path / "out/pid").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not is_running((tmp_path / "out/pid").read_text())

    asyncio.run(cancel_once_started())
    assert (tmp_path / "out/note").read_text() == "cleaned\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a group to the engine")
@parametrize_sandbox
def test_processes_die_with_killed_engine(tmp_path, sandbox):
    (tmp_path / "out").mkdir()
    (tmp_path / "tmp").mkdir()

    def start_engine(line):
        call = f"run_command('.', {line!r}, write=['./out/**'], sandbox={sandbox}, stdin='go')"
        code = f"from support.processes import run_command; {call}"
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(tmp_path / "tmp")}
        return subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=env)

    # Standard input arrives only once the engine tracks the process, which without a sandbox is after it starts.
    with start_engine("cat; trap '' TERM; sleep 600 & echo $$ $! > out/new; mv out/new out/pids; wait") as engine:
        wait_until((tmp_path / "out/pids").exists)
        engine.kill()
    wait_until(lambda: not any(map(is_running, (tmp_path / "out/pids").read_text().split())))
    (abandoned,) = (tmp_path / "tmp").iterdir()
    os.utime(abandoned, (0, 0))
    assert start_engine("true").wait() == 0
    assert not abandoned.exists()


@parametrize_sandbox
def test_concurrent_processes_leak_no_descriptors_or_directories(tmp_path, sandbox, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    async def run_concurrently():
        return await asyncio.gather(*(run_command_async(tmp_path, ["echo", n], sandbox=sandbox) for n in range(30)))

    run_command(tmp_path, ["echo"], sandbox=sandbox)  # the first process opens the paths that later ones reuse
    initial_fd_count = len(os.listdir("/dev/fd"))
    assert [int(result.stdout) for result in asyncio.run(run_concurrently())] == list(range(30))
    assert len(os.listdir("/dev/fd")) <= initial_fd_count
    assert not os.listdir(tmp_path)


@parametrize_every_backend
@pytest.mark.parametrize(
    "line, limits, message",
    [
        ("for i in 1 2 3 4 5 6 7 8; do setsid sleep 9 & done; wait", ResourceLimits(processes=6), r"\d processes.* 6,"),
        (
            f"for i in 1 2 3; do {sys.executable} -c 'import time; x = bytes(1) * 2**25; time.sleep(9)' & done; wait",
            ResourceLimits(memory=80 << 20),
            "MiB of memory and its limit is 80MiB",
        ),
    ],
    ids=["processes", "memory"],
)
def test_command_over_a_resource_limit_is_stopped(tmp_path, sandbox, line, limits, message):
    with pytest.raises(NikaError, match=f"NIKA-EXEC-005.*{message}"):
        run_command(tmp_path, line if sandbox else line.replace("setsid", ""), sandbox=sandbox, limits=limits)


@parametrize_every_backend
def test_command_at_its_limits_runs_with_shared_and_reserved_memory(tmp_path, sandbox):
    code = "import mmap, os, time; m = mmap.mmap(-1, 2**30); x = b'1' * 2**25; os.fork(); os.fork(); time.sleep(0.6)"
    limits = ResourceLimits(memory=80 << 20, processes=4)
    assert run_command(tmp_path, [sys.executable, "-S", "-c", code], sandbox=sandbox, limits=limits).exit_code == 0


@pytest.mark.skipif(not os.path.exists("/bin/ps"), reason="needs ps")
def test_measurement_for_macos_finds_descendants():
    from nika.security.sandbox.process_groups import ProcessGroups
    from nika.security.sandbox.resource_monitor import measure_with_ps

    groups = ProcessGroups()
    with subprocess.Popen(
        "sleep 600 & echo $!; wait", shell=True, stdout=subprocess.PIPE, start_new_session=True
    ) as shell:
        groups.add_group(shell.pid, is_session_leader=True)
        try:
            child_id = int(shell.stdout.readline())
            assert set(measure_with_ps(groups)) == {shell.pid, child_id}
        finally:
            groups.close()


@pytest.mark.parametrize(
    "memory, message", [("12", "a size with a unit"), ("2G", "a size with a unit"), ("0MiB", "at least `1MiB`")]
)
def test_invalid_memory_limit_is_rejected(project, memory, message):
    project.write(
        "w.nika", f"nika: w\nfence: {{resources: {{memory: {memory}}}}}\ntasks: {{t: {{exec: {{shell: ls}}}}}}"
    )
    finding = nika.check(project.root / "w.nika").errors[0]
    assert message in finding.detail
    assert 'Write "' not in finding.fix


@pytest.mark.parametrize("task_memory", ["4GiB", "32MiB"])
def test_lowest_resource_limit_of_the_enclosing_fences_applies(project, task_memory):
    workflow_memory = "32MiB" if task_memory == "4GiB" else "4GiB"
    result = project.run(f"""
        nika: limited
        permits: {{exec: true}}
        fence: {{resources: {{memory: {workflow_memory}}}}}
        tasks:
          allocate:
            fence: {{resources: {{memory: {task_memory}, processes: 4}}}}
            exec: {{command: ["{sys.executable}", -c, "import time; x = b'1' * 2**26; time.sleep(9)"]}}
    """)
    assert "its limit is 32MiB" in result.tasks["allocate"].error["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the sandbox")
def test_engine_killed_during_spawn_leaves_no_child(tmp_path):
    code = (
        "import asyncio, pathlib; from support.processes import run_command_async\n"
        "async def spawn():\n"
        "    while True: await run_command_async(pathlib.Path('.'), 'true'); print(flush=True)\n"
        "async def main(): await asyncio.gather(*(spawn() for _ in range(8)))\n"
        "asyncio.run(main())"
    )
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(tmp_path)}
    for spawn_count in range(1, 13):
        read_fd, write_fd = os.pipe()
        engine = subprocess.Popen(
            [sys.executable, "-c", code], cwd=tmp_path, env=env, stdout=subprocess.PIPE, pass_fds=[write_fd]
        )
        os.close(write_fd)
        with engine, open(read_fd, "rb") as pipe:
            assert engine.stdout.read(spawn_count)
            engine.kill()
            assert select.select([pipe], [], [], 30)[0]
