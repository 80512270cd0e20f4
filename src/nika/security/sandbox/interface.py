"""The contract between the process runner and a sandbox."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from subprocess import Popen
from typing import Any, Protocol

from msgspec import Struct

from nika.security.file_guard import FileAccessGuard
from nika.security.sandbox.process_groups import ProcessGroups
from nika.security.sandbox.write_log import WriteLog

# One host, port and decision of the proxy, as the trace stores it.
type EgressRecord = dict[str, Any]


class LaunchSpec(Struct, frozen=True, kw_only=True):
    """A process that is ready to start. The caller owns the three descriptors."""

    argv: tuple[str, ...]
    executable: str
    cwd: str
    env: dict[str, str]
    stdin_fd: int
    stdout_fd: int
    stderr_fd: int

    def start_process(self, *, close_fds: bool = True) -> Popen[bytes]:
        """Start the process as the leader of a new session, under the restrictions of the calling thread."""
        return Popen(
            self.argv,
            executable=self.executable,
            cwd=self.cwd,
            env=self.env,
            stdin=self.stdin_fd,
            stdout=self.stdout_fd,
            stderr=self.stderr_fd,
            start_new_session=True,
            close_fds=close_fds,
        )


class SandboxPolicy(Struct, frozen=True, kw_only=True):
    """What a process may access, besides the system and its installation."""

    file_guard: FileAccessGuard
    temporary_directory: str  # a real path, which the process may read and write
    proxy_port: int | None  # the loopback port of its proxy; None: no network


class SpawnedProcess(Struct, frozen=True, kw_only=True):
    """A running process, with the process groups that hold its descendants."""

    child: Popen[bytes]
    groups: ProcessGroups
    # Takes the end of a failed process's output and the proxy's records. Returns the permit to add, or "".
    build_advice: Callable[[str, Sequence[EgressRecord]], str]
    # Takes the ended child's output. Raises as `spawn` does, if the child is a wrapper that did not start the program.
    require_started: Callable[[bytes], None] = lambda output: None
    wrapper_count: int = 0  # the backend's own processes, which `fence.resources` does not count
    write_log: WriteLog | None = None  # complete once the process has ended; None if the backend cannot observe writes


class SandboxSupport(Struct, frozen=True):
    """How completely a backend confines processes on this machine, in phrases for `nika doctor`."""

    mechanism: str
    limitation: str | None = None
    remedy: str | None = None  # for the limitation


class SandboxUnavailableError(Exception):
    """A backend cannot confine processes on this machine. `cause` is a clause, and `remedy` a sentence."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy


class SandboxBackend(Protocol):
    """A way to start a process under a policy."""

    @property
    def name(self) -> str:
        """The name that a run's manifest records."""

    @property
    def version(self) -> str:
        """Identifies the mechanism. The self-test is repeated when it changes."""

    @property
    def start_remedy(self) -> str:
        """The likely fix if the backend is installed, but its self-test cannot run."""

    def describe_support(self) -> SandboxSupport:
        """Return the mechanism, and what it fails to confine on this machine."""

    def spawn(self, process: LaunchSpec, policy: SandboxPolicy) -> AbstractContextManager[SpawnedProcess]:
        """Start `process`. Leaving the context kills its descendants and releases the sandbox. Blocks the thread.

        Raises:
            NikaError: `policy` cannot be enforced.
            OSError: the program cannot be executed.
        """
