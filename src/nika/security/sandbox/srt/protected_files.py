"""Removes the protected files that a process has created. srt cannot deny a path by its name.

The engine does that when the process ends. If the engine dies first, a watchdog runs this module as a program.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from nika.errors import NikaError
from nika.language.globs import escape_glob, get_literal_prefix, normalize_path
from nika.language.permits import Permits
from nika.security.file_guard import FileAccessGuard
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.interface import LaunchSpec, SandboxPolicy
from nika.security.sandbox.srt.path_rules import find_withheld_paths
from nika.storage.layout import StateDirectory

_MAX_LISTED_PATHS = 10
# `read` fails if the engine's end of the pipe closes without a line, which is when the engine dies.
_WATCHDOG_SCRIPT = 'read -r line || exec "$@"'

type _Entry = tuple[bytes, bytes | None]  # a path, and its target if it is a symbolic link


class _WatchdogState(Struct, frozen=True):
    """What the watchdog needs in order to rebuild the policy and find the new entries."""

    write_patterns: tuple[str, ...]
    project_directories: tuple[bytes, ...]
    temporary_directory: str
    initial_entries: set[_Entry]


@contextmanager
def quarantine_new_protected_files(policy: FilesystemPolicy, control_directory: Path) -> Iterator[None]:
    """On exit, move each protected or reserved path that has appeared in a writable directory into `.nika/`.

    They are not deleted, because someone else may have created one meanwhile. The process must not be able to write
    `control_directory`.

    Raises:
        NikaError: NIKA-SEC-004, if there was one.
    """
    if not policy.trees["write"]:
        yield
        return
    state_directory = StateDirectory(policy.root)
    if policy.is_in_tree("write", state_directory.state_directory):
        state_directory.ensure_directory("quarantine")  # srt hides `.nika/` only if it exists
    initial_entries = _list_withheld_entries(policy)
    with _run_watchdog(policy, initial_entries, control_directory / "watchdog"):
        try:
            yield
        finally:
            _quarantine_new_entries(policy, initial_entries)


@contextmanager
def _run_watchdog(policy: FilesystemPolicy, initial_entries: set[_Entry], state_file: Path) -> Iterator[None]:
    directories = tuple(map(os.fsencode, policy.guard.project_directories))
    state = _WatchdogState(policy.permits.write, directories, policy.temporary_directory, initial_entries)
    state_file.write_bytes(msgspec.msgpack.encode(state))
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "nika-watchdog", sys.executable, "-P", "-m", __name__, state_file],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that a signal to the engine's process group does not reach it
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"\n")


def _quarantine_new_entries(policy: FilesystemPolicy, initial_entries: set[_Entry]) -> None:
    paths = sorted(os.fsdecode(path) for path, _ in _list_withheld_entries(policy) - initial_entries)
    if not paths:
        return
    destination = tempfile.mkdtemp(prefix="", dir=StateDirectory(policy.root).ensure_directory("quarantine"))
    for path in paths:
        target = os.path.join(destination, policy.guard.format_path(path).lstrip("/"))
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(path, target)
    names = ", ".join(f"`{escape_glob(policy.guard.format_path(path))}`" for path in paths[:_MAX_LISTED_PATHS])
    raise NikaError(
        "NIKA-SEC-004",
        f"protected files, which no wildcard grants, were created while the process ran: {names}. They are now "
        f"in `{policy.guard.format_path(destination)}`. To let the process create a credential file or a git "
        "setting, add its path to `permits.fs.write`.",
    )


def _list_withheld_entries(policy: FilesystemPolicy) -> set[_Entry]:
    """Return each path with its link target, because no rule stops a process from replacing a symbolic link."""
    paths = map(os.fsencode, find_withheld_paths(policy, "write"))
    return {(path, os.readlink(path) if os.path.islink(path) else None) for path in paths}


def _quarantine_after_crash(state_file: Path) -> None:
    state = msgspec.msgpack.decode(state_file.read_bytes(), type=_WatchdogState)
    root, config = os.fsdecode(state.project_directories[0]), os.fsdecode(state.project_directories[-1])
    # A policy refuses a permit that leads through a symbolic link, and the process may have created such a link.
    prefixes = {pattern: normalize_path(get_literal_prefix(pattern), root) for pattern in state.write_patterns}
    patterns = tuple(pattern for pattern, prefix in prefixes.items() if os.path.realpath(prefix) == prefix)
    guard = FileAccessGuard(Permits(write=patterns), root, config)
    policy = SandboxPolicy(file_guard=guard, temporary_directory=state.temporary_directory, proxy_port=None)
    process = LaunchSpec(argv=(), executable=sys.executable, cwd=root, env={}, stdin_fd=0, stdout_fd=1, stderr_fd=2)
    _quarantine_new_entries(FilesystemPolicy(process, policy), state.initial_entries)


if __name__ == "__main__":
    _quarantine_after_crash(Path(sys.argv[1]))
