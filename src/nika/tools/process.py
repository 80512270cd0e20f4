"""Runs one process: builds its environment, starts it in the sandbox, and cleans up after it.

Each process is supervised by its own thread, so the event loop never blocks on the file system or on a spawn.
"""

import asyncio
import errno
import os
import resource
import shutil
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from nika.errors import NikaError
from nika.language.permits import Permits, is_dangerous_env
from nika.security.sandbox.interface import EgressRecord, LaunchSpec, SandboxPolicy
from nika.security.sandbox.selection import select_backend
from nika.security.sandbox.unconfined import UnconfinedBackend
from nika.tools.offloading import wait_until_done
from nika.tools.pipes import OutputCounter, ProcessPipes

if TYPE_CHECKING:
    from nika.security.sandbox.proxy import EgressProxy
    from nika.tools.context import ToolContext

GRACE_SECONDS = 1.0  # between SIGTERM and SIGKILL
_BASE_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ", "USER", "LOGNAME")
_DESCRIPTOR_LIMIT = 2**16
_ADVICE_WINDOW_BYTES = 16 * 1024
_PROGRESS_INTERVAL_SECONDS = 0.05
_START_FAILURE_CAUSES = {
    errno.E2BIG: "a value is longer than the system allows (128 KiB each). Pass it through `stdin`",
    errno.EACCES: "permission denied. Make it executable (chmod +x), and check that `cwd` can be entered",
    errno.ENOENT: "there is no such file, or the interpreter on its `#!` line is missing",
    errno.ENOEXEC: "it is not a program. A script needs a `#!` line",
    errno.EMFILE: "too many files are open. Lower `max_parallel`, or raise `ulimit -n`",
}


class Process(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A process as a task requests it."""

    argv: tuple[str, ...]
    cwd: str | None = None  # relative to the working directory
    env: dict[str, str] = {}  # the task's `env:`
    stdin: str | None = None
    merge: bool = False  # whether stderr goes to stdout


class ProcessResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The result of a process that has ended."""

    exit_code: int  # 128 + N after signal N, as a shell reports it
    stdout: bytes = b""
    stderr: bytes = b""
    advice: str = ""  # the permit to add, if the process failed and the sandbox is the likely cause
    egress: list[EgressRecord] = []


def build_environment(permits: Permits, overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the base variables, then `permits.env`, then `overrides`, without the variables that load other code."""
    inherited = {name: os.environ[name] for name in (*_BASE_VARIABLES, *permits.env) if name in os.environ}
    return {name: value for name, value in {**inherited, **overrides}.items() if not is_dangerous_env(name)}


async def run_process(
    process: Process, context: ToolContext, on_output: Callable[[int], None] | None = None
) -> ProcessResult:
    """Run `process` under the permits of `context`. Cancellation terminates it, and waits for the cleanup.

    Args:
        on_output: Is called on the event loop with the number of bytes printed so far.

    Raises:
        NikaError: The process could not be confined or started, or it exceeded a limit.
    """
    _raise_descriptor_limit()
    async with AsyncExitStack() as stack:
        proxy = None
        if context.project.sandbox and context.effect.permits.hosts:
            from nika.security.sandbox.proxy import EgressProxy

            proxy = await stack.enter_async_context(EgressProxy(context.effect.permits))
        try:
            stop_read_fd, stop_write_fd = os.pipe()  # closing the write end stops the process
        except OSError as error:
            raise _build_start_error(process, error) from None
        result: Future[ProcessResult] = Future()
        counter, reported_bytes = OutputCounter(), 0
        supervise = partial(_supervise_process, process, context, proxy, stop_read_fd, counter)
        threading.Thread(target=_run_thread, args=(process, supervise, stop_read_fd, result), name="nika-exec").start()
        completion = asyncio.wrap_future(result)
        try:
            while not completion.done():
                await asyncio.wait([completion], timeout=_PROGRESS_INTERVAL_SECONDS if on_output else None)
                if on_output and counter.byte_count > reported_bytes:
                    on_output(reported_bytes := counter.byte_count)
        finally:
            os.close(stop_write_fd)
            await wait_until_done(completion)
        return completion.result()


@cache
def _raise_descriptor_limit() -> None:
    """A process needs up to thirty descriptors, so the usual soft limit would stop a wide fan-out."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft_limit < _DESCRIPTOR_LIMIT:
        new_limit = min(hard_limit, _DESCRIPTOR_LIMIT) if hard_limit > 0 else _DESCRIPTOR_LIMIT
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def _run_thread(
    process: Process, supervise: Callable[[], ProcessResult], stop_fd: int, result: Future[ProcessResult]
) -> None:
    try:
        with open(stop_fd, "rb", buffering=0):  # closes it
            process_result = supervise()
        result.set_result(process_result)
    except (OSError, ValueError) as error:
        result.set_exception(_build_start_error(process, error))
    except Exception as error:
        result.set_exception(error)


def _supervise_process(
    process: Process,
    context: ToolContext,
    proxy: EgressProxy | None,
    stop_fd: int,
    counter: OutputCounter,
) -> ProcessResult:
    from nika.security.sandbox.temporary_directory import create_temporary_directory

    backend = select_backend(context.project.sandbox_backend) if context.project.sandbox else UnconfinedBackend()
    cwd = os.path.realpath(os.path.join(context.project.root, process.cwd or "."))
    if not os.path.isdir(cwd):
        raise NikaError("NIKA-EXEC-002", f"`cwd: {process.cwd}` is not a directory. Create it first, or correct it.")
    stdin = None if process.stdin is None else process.stdin.encode(errors="replace")
    with ExitStack() as stack:
        temporary_directory = stack.enter_context(create_temporary_directory())
        pipes = stack.enter_context(ProcessPipes(stdin, merge_stderr=process.merge, counter=counter))
        env = _build_process_environment(process, context, temporary_directory, proxy)
        launch_spec = LaunchSpec(
            argv=process.argv,
            executable=_find_executable(process.argv[0], env.get("PATH", os.defpath), cwd),
            cwd=cwd,
            env=env,
            stdin_fd=pipes.child_stdin_fd,
            stdout_fd=pipes.child_stdout_fd,
            stderr_fd=pipes.child_stderr_fd,
        )
        proxy_port = proxy.port if proxy else None
        policy = SandboxPolicy(
            file_guard=context.file_guard, temporary_directory=temporary_directory, proxy_port=proxy_port
        )
        spawned = stack.enter_context(backend.spawn(launch_spec, policy))
        if spawned.write_log:
            context.write_logs.append(spawned.write_log)
        stdout, stderr = pipes.communicate(spawned, context.effect.resource_limits, stop_fd, GRACE_SECONDS)
    egress = proxy.records if proxy else []
    return_code, advice = spawned.child.returncode, ""
    if return_code:
        output = b"\n".join((stdout[-_ADVICE_WINDOW_BYTES:], stderr[-_ADVICE_WINDOW_BYTES:]))
        advice = spawned.build_advice(output.decode(errors="replace"), egress)
    exit_code = return_code if return_code >= 0 else 128 - return_code
    return ProcessResult(exit_code=exit_code, stdout=stdout, stderr=stderr, advice=advice, egress=egress)


def _build_process_environment(
    process: Process, context: ToolContext, temporary_directory: str, proxy: EgressProxy | None
) -> dict[str, str]:
    permits = context.effect.permits
    overrides = {"TMPDIR": temporary_directory}
    if context.project.sandbox and "HOME" not in permits.env:
        overrides["HOME"] = temporary_directory
    overrides |= process.env
    if proxy:
        overrides |= proxy.build_environment()
    return build_environment(permits, overrides)


def _find_executable(name: str, search_path: str, cwd: str) -> str:
    if "/" in name:
        return os.path.join(cwd, name)
    path = shutil.which(name, path=":".join(os.path.join(cwd, directory) for directory in search_path.split(":")))
    if path is None:
        advice = "Give each argument its own item in `command:`." if " " in name else "Install it, or correct the name."
        raise NikaError("NIKA-EXEC-002", f"there is no program `{name}` on PATH. {advice}")
    return path


def _build_start_error(process: Process, error: OSError | ValueError) -> NikaError:
    if isinstance(error, ValueError):
        cause = "an argument or a variable contains an invalid character, such as NUL. Pass the value through `stdin`"
    else:
        cause = _START_FAILURE_CAUSES.get(error.errno or 0, str(error))
    return NikaError("NIKA-EXEC-002", f"`{process.argv[0]}` could not be started: {cause}.")
