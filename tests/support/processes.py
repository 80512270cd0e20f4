"""Runs a process as the `exec` verb does, in a directory and under permits that the test chooses."""

import asyncio
import os
from contextlib import suppress

import pytest

from nika.language.permits import Permits
from nika.language.resource_limits import DEFAULT_RESOURCE_LIMITS
from nika.project.settings import Project
from nika.security.sandbox.selection import NoSandboxError, select_backend
from nika.tools.context import EffectContext, create_standalone_context
from nika.tools.process import Process, run_process

SRT_DIRECTORY = os.environ.get("NIKA_TEST_SRT")  # see .ci/real-srt
if SRT_DIRECTORY:
    os.environ["PATH"] += f"{os.pathsep}{SRT_DIRECTORY}/node_modules/.bin"


def _has_landlock():
    with suppress(NoSandboxError):
        return bool(select_backend("landlock"))
    return False


needs_sandbox = pytest.mark.skipif(not _has_landlock(), reason="needs Landlock")
needs_srt = pytest.mark.skipif(not SRT_DIRECTORY, reason="needs NIKA_TEST_SRT")
BACKENDS = [pytest.param("landlock", marks=needs_sandbox), pytest.param("srt", marks=needs_srt)]
parametrize_backend = pytest.mark.parametrize("sandbox", BACKENDS)


async def run_command_async(
    root,
    command,
    *,
    sandbox=True,
    config=None,
    read=(),
    write=(),
    hosts=(),
    env_permits=(),
    limits=DEFAULT_RESOURCE_LIMITS,
    on_output=None,
    **fields,
):
    """Run `command`, a shell line or an argument list, and return its result.

    `sandbox` is a boolean or the name of a backend, and `fields` are those of `Process`.
    """
    root, config = os.path.realpath(root), os.path.realpath(config or root)
    permits = Permits(read=tuple(read), write=tuple(write), hosts=tuple(hosts), env=tuple(env_permits), exec=True)
    backend_name = sandbox if isinstance(sandbox, str) else None
    project = Project(root=root, config=config, sandbox=bool(sandbox), sandbox_backend=backend_name)
    context = create_standalone_context(project, EffectContext(permits=permits, resource_limits=limits))
    argv = ("/bin/sh", "-c", command) if isinstance(command, str) else tuple(map(str, command))
    return await run_process(Process(argv=argv, **fields), context, on_output)


def run_command(root, command, **options):
    """The blocking form of `run_command_async`."""
    return asyncio.run(run_command_async(root, command, **options))


def check_output(root, command, **options):
    """Return the stdout of a command that must succeed."""
    result = run_command(root, command, **options)
    assert result.exit_code == 0, result
    return result.stdout.decode()


def write_files(directory, contents):
    """Create the files of `contents`, a mapping from relative path to text, with their parent directories."""
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def snapshot_files(directory):
    """Return the content, mode and modification time of every file beneath `directory`."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) for path in paths}


def is_running(pid):
    """Whether the process `pid` exists and is not a zombie."""
    try:
        with open(f"/proc/{int(pid)}/stat") as file:
            return file.read().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False
