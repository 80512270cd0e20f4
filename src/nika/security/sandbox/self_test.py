"""Checks that a backend confines a real process, on files and listeners that the test itself creates."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from nika.errors import NikaError
from nika.language.permits import Permits
from nika.security.file_guard import FileAccessGuard
from nika.security.sandbox import UNCONFINED_ADVICE
from nika.security.sandbox.interface import LaunchSpec, SandboxBackend, SandboxPolicy, SandboxUnavailableError
from nika.security.sandbox.temporary_directory import create_temporary_directory

_TIMEOUT_SECONDS = 60
_MAX_QUOTED_OUTPUT = 400
_FINISHED_LINE = "finished"
_PROBE = f"""
import sys
from _socket import AF_UNIX, socket
port, socket_path = sys.argv[1:]
with open("out/copy", "w") as file:
    file.write(open("out/original").read())
for action, attempt in {{
    "read a file": lambda: open("../private").read(),
    "write a file": lambda: open("../new", "w"),
    "connect to a port": lambda: socket().connect(("127.0.0.1", int(port))),
    "connect to a Unix socket": lambda: socket(AF_UNIX).connect(socket_path),
}}.items():
    try:
        attempt()
        print(action)
    except OSError:
        pass
print("{_FINISHED_LINE}")
"""


def run_self_test(backend: SandboxBackend) -> None:
    """Require that a read and a write inside the permits succeed, and that each access outside them fails.

    Raises:
        SandboxUnavailableError: The backend failed, with the cause.
    """
    try:
        output = _run_probe(backend)
    except (NikaError, OSError, subprocess.TimeoutExpired) as error:
        output = error.message.removesuffix(UNCONFINED_ADVICE) if isinstance(error, NikaError) else str(error)
    *allowed_actions, last_line = output.splitlines() or [""]
    if last_line != _FINISHED_LINE:
        detail = " ".join(output.split())[-_MAX_QUOTED_OUTPUT:].rstrip(".")
        raise SandboxUnavailableError(f"its self-test could not run: {detail}", backend.start_remedy)
    if allowed_actions:
        cause = f"in its self-test, a process could {' and '.join(allowed_actions)} outside the permits"
        raise SandboxUnavailableError(cause, "Do not use it on this machine.")


def _run_probe(backend: SandboxBackend) -> str:
    """Return the probe's stdout, or its stderr if it failed."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(create_temporary_directory()))
        root = directory / "project"
        (root / "out").mkdir(parents=True)
        (root / "out/original").write_text("granted")
        (directory / "private").write_text("private")
        tcp_listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # The path of a Unix socket has at most 104 bytes, which $TMPDIR may exceed.
        socket_directory = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        socket_path = f"{socket_directory}/socket"
        stack.enter_context(socket.create_server(socket_path, family=socket.AF_UNIX))
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        process = LaunchSpec(
            argv=(sys.executable, "-I", "-S", "-c", _PROBE, str(tcp_listener.getsockname()[1]), socket_path),
            executable=sys.executable,
            cwd=str(root),
            env={},
            stdin_fd=stdin.fileno(),
            stdout_fd=stdout.fileno(),
            stderr_fd=stderr.fileno(),
        )
        permits = Permits(read=("./**", f"{socket_directory}/**"), write=("./out/**",), exec=True)
        policy = SandboxPolicy(
            file_guard=FileAccessGuard(permits, str(root), str(root)),
            temporary_directory=stack.enter_context(create_temporary_directory()),
            proxy_port=None,
        )
        with backend.spawn(process, policy) as spawned:
            try:
                output = stderr if spawned.child.wait(_TIMEOUT_SECONDS) else stdout
            finally:
                spawned.child.kill()
                spawned.child.wait()
        output.seek(0)
        return output.read().decode(errors="replace")
