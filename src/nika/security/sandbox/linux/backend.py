"""Starts a process inside the Linux sandbox.

Landlock rules, seccomp filters and capabilities belong to a thread, and its children inherit them. So a short-lived
launcher thread confines itself and spawns: there is no helper program, and no Python runs between fork and exec.
"""

import errno
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, contextmanager, suppress
from subprocess import Popen

from nika.errors import NikaError
from nika.language.globs import get_literal_prefix
from nika.security.sandbox import UNCONFINED_ADVICE
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.interface import (
    EgressRecord,
    LaunchSpec,
    SandboxPolicy,
    SandboxSupport,
    SandboxUnavailableError,
    SpawnedProcess,
)
from nika.security.sandbox.linux import kernel, landlock, seccomp
from nika.security.sandbox.linux.access_checker import AccessChecker
from nika.security.sandbox.linux.broker import Broker
from nika.security.sandbox.linux.file_rules import add_file_rules
from nika.security.sandbox.linux.inode_pool import ExecutableInodePool
from nika.security.sandbox.process_groups import ProcessGroups

_THREAD_EXIT_POLL_SECONDS = 0.00005
_launch_lock = threading.Lock()


class LandlockBackend:
    """The SandboxBackend for Linux 6.7 or later. The constructor raises SandboxUnavailableError elsewhere."""

    name = "landlock"
    start_remedy = "Run the engine outside other sandboxes, with `kernel.yama.ptrace_scope` at 0 or 1."

    def __init__(self) -> None:
        abi_version = landlock.get_abi_version()
        if not abi_version:
            raise SandboxUnavailableError(
                "the kernel has no Landlock, or a container denies it",
                "Use Linux 6.7 or later, with `landlock` in the `lsm=` boot parameter.",
            )
        if abi_version < landlock.MIN_ABI:
            cause = f"Linux {os.uname().release} has Landlock ABI {abi_version}, which cannot confine the network"
            raise SandboxUnavailableError(cause, "Use Linux 6.7 or later.")
        if not seccomp.is_available():
            cause = f"seccomp user notifications are not available on this {os.uname().machine} kernel"
            raise SandboxUnavailableError(cause, "Use a kernel with seccomp, on x86-64 or ARM64.")
        self.version = f"ABI {abi_version}"

    def describe_support(self) -> SandboxSupport:
        mechanism = f"Landlock ({self.version}) and seccomp"
        if landlock.get_abi_version() < landlock.SIGNAL_SCOPE_ABI:
            return SandboxSupport(mechanism, "signals are not confined", "Linux 6.12 confines them.")
        return SandboxSupport(mechanism)

    @contextmanager
    def spawn(self, process: LaunchSpec, policy: SandboxPolicy) -> Iterator[SpawnedProcess]:
        """Start `process` under `policy`, as `SandboxBackend.spawn` specifies."""
        file_policy = FilesystemPolicy(process, policy)
        file_policy.link_home_entries()
        with ExitStack() as stack:
            groups = stack.enter_context(closing(ProcessGroups()))
            ruleset = stack.enter_context(closing(landlock.Ruleset()))
            inode_pool = stack.enter_context(closing(ExecutableInodePool()))
            add_file_rules(ruleset, file_policy)
            if _needs_inode_pool(file_policy, ruleset):
                inode_pool.allocate_inodes(ruleset, file_policy.root)
            checker = AccessChecker(file_policy, ruleset)
            broker = Broker(checker, inode_pool, groups, policy.proxy_port)
            # Root in a container often works in a directory that belongs to the user outside it.
            keep_file_access = os.geteuid() == 0 and os.stat(file_policy.root).st_uid != 0
            listener = stack.enter_context(_run_broker(broker, keep_file_access=keep_file_access))
            child = _launch_confined(process, ruleset, listener, keep_file_access=keep_file_access)

            def build_advice(output: str, egress: Sequence[EgressRecord]) -> str:
                from nika.security.sandbox.permit_suggestions import build_failure_advice

                return build_failure_advice(output, process.cwd, file_policy, checker.denials, egress)

            yield SpawnedProcess(child=child, groups=groups, build_advice=build_advice, write_log=checker.writes)


def _needs_inode_pool(policy: FilesystemPolicy, ruleset: landlock.Ruleset) -> bool:
    """Whether the process could create a readable file that no rule lets it execute."""
    for pattern in policy.permits.write:
        directory = os.path.normpath(os.path.join(policy.root, get_literal_prefix(pattern)))
        has_rule = os.path.isdir(directory) and ruleset.get_path_rights(directory) & landlock.READ_FILE
        if not has_rule and policy.permits.overlaps_pattern("read", pattern, policy.root):
            return True
    return False


@contextmanager
def _run_broker(broker: Broker, *, keep_file_access: bool) -> Iterator[Future[int]]:
    """Run `broker` in a thread. Yield the future on which it waits for the seccomp listener descriptor."""
    listener: Future[int] = Future()
    stop_fd = os.eventfd(0)

    def serve_calls() -> None:
        with suppress(CancelledError):
            listener_fd = listener.result()
            try:
                kernel.drop_privileges(keep_file_access=keep_file_access)
                broker.serve_calls(listener_fd, stop_fd)
            finally:
                os.close(listener_fd)  # from now on every brokered call fails

    with ExitStack() as stack:
        stack.callback(os.close, stop_fd)
        thread = threading.Thread(target=serve_calls, name="nika-broker", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(os.eventfd_write, stop_fd, 1)
        stack.callback(listener.cancel)
        yield listener


def _launch_confined(
    process: LaunchSpec, ruleset: landlock.Ruleset, listener: Future[int], *, keep_file_access: bool
) -> Popen[bytes]:
    child: Future[Popen[bytes]] = Future()

    def launch_process() -> None:
        try:
            _confine_thread(ruleset, listener, keep_file_access=keep_file_access)
            child.set_result(process.start_process(close_fds=False))
        except Exception as error:
            child.set_exception(error)

    launcher = threading.Thread(target=launch_process, name="nika-launch", daemon=True)
    # The launcher shares the child's sandbox, so while it lives the child could inspect the engine through /proc.
    with _launch_lock:
        was_dumpable = kernel.set_dumpable(False)
        try:
            launcher.start()
            launcher.join()
            while os.path.exists(f"/proc/self/task/{launcher.native_id}"):
                time.sleep(_THREAD_EXIT_POLL_SECONDS)
        finally:
            kernel.set_dumpable(was_dumpable)
    return child.result()


def _confine_thread(ruleset: landlock.Ruleset, listener: Future[int], *, keep_file_access: bool) -> None:
    try:
        kernel.drop_privileges(keep_file_access=keep_file_access)
        ruleset.enforce()
        listener_fd = seccomp.install_filter()
        listener.set_result(listener_fd)
        # If the engine died before exec, a child that had inherited the listener would wait on it forever.
        kernel.close_in_thread(listener_fd)
        kernel.close_descriptors_on_exec()  # `close_fds` may list /proc/self/fd, with a brokered call for each few
    except OSError as error:
        cause = "another sandbox already supervises the engine" if error.errno == errno.EBUSY else error.strerror
        raise NikaError("NIKA-EXEC-002", f"the process could not be confined: {cause}. {UNCONFINED_ADVICE}") from None
