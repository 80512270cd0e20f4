"""Answers the system calls that the seccomp filter sends to the engine.

Invariants:
- A call that continues gains nothing, because Landlock then checks it. So a race with the process cannot widen
  Landlock's rules, and a path that cannot be resolved is left to them.
- The broker acts for the process only on a pinned path that the policy allows, and with no more privilege than it.
- Landlock does not check modes, owners, times, or the type and the peer of a socket. Those calls never continue.
"""

import errno
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress

from nika.security.sandbox.linux.access_checker import AccessChecker
from nika.security.sandbox.linux.entry_calls import EntryCallHandler
from nika.security.sandbox.linux.inode_pool import ExecutableInodePool
from nika.security.sandbox.linux.kernel import AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW
from nika.security.sandbox.linux.notification import (
    BlockingOperation,
    ContinueSyscall,
    NewDescriptor,
    Notification,
    enable_synchronous_wakeup,
    to_c_int,
)
from nika.security.sandbox.linux.open_calls import OpenCallHandler
from nika.security.sandbox.linux.socket_calls import SocketCallHandler
from nika.security.sandbox.process_groups import ProcessGroups

type _Handler = Callable[..., NewDescriptor | BlockingOperation | int | None]

# Each legacy call, as the equivalent general call and its arguments.
_LEGACY_CALLS: dict[str, Callable[[list[int]], tuple[str, list[int]]]] = {
    "open": lambda args: ("openat", [AT_FDCWD, *args[:3]]),
    "creat": lambda args: ("openat", [AT_FDCWD, args[0], os.O_CREAT | os.O_WRONLY | os.O_TRUNC, args[1]]),
    "mkdir": lambda args: ("mkdirat", [AT_FDCWD, *args[:2]]),
    "rmdir": lambda args: ("unlinkat", [AT_FDCWD, args[0], AT_REMOVEDIR]),
    "unlink": lambda args: ("unlinkat", [AT_FDCWD, args[0], 0]),
    "rename": lambda args: ("renameat2", [AT_FDCWD, args[0], AT_FDCWD, args[1], 0]),
    "renameat": lambda args: ("renameat2", [*args[:4], 0]),
    "link": lambda args: ("linkat", [AT_FDCWD, args[0], AT_FDCWD, args[1], 0]),
    "symlink": lambda args: ("symlinkat", [args[0], AT_FDCWD, args[1]]),
    "chmod": lambda args: ("fchmodat2", [AT_FDCWD, *args[:2], 0]),
    "fchmod": lambda args: ("fchmodat2", [args[0], 0, args[1], 0]),
    "fchmodat": lambda args: ("fchmodat2", [*args[:3], 0]),
    "chown": lambda args: ("fchownat", [AT_FDCWD, *args[:3], 0]),
    "lchown": lambda args: ("fchownat", [AT_FDCWD, *args[:3], AT_SYMLINK_NOFOLLOW]),
    "fchown": lambda args: ("fchownat", [args[0], 0, *args[1:3], 0]),
}


class Broker:
    """Dispatches the calls of one process and its descendants.

    A handler returns the call's result (None for 0), raises OSError to fail it, or raises ContinueSyscall.
    """

    def __init__(
        self, checker: AccessChecker, inode_pool: ExecutableInodePool, groups: ProcessGroups, proxy_port: int | None
    ) -> None:
        self._sockets = SocketCallHandler(checker, proxy_port)
        self._checker = checker
        self._groups = groups
        opens, entries = OpenCallHandler(checker, inode_pool, groups), EntryCallHandler(checker)
        self._handlers: dict[str, _Handler] = {
            "openat": opens.handle_open,
            "getdents64": opens.handle_listing,
            "execve": opens.handle_execute,
            "mkdirat": entries.handle_mkdir,
            "unlinkat": entries.handle_unlink,
            "symlinkat": entries.handle_symlink,
            "renameat2": entries.handle_rename,
            "linkat": entries.handle_link,
            "fchmodat2": entries.handle_chmod,
            "fchownat": entries.handle_chown,
            "utimensat": entries.handle_utime,
            "truncate": entries.handle_truncate,
            "socket": self._sockets.handle_socket,
            "bind": self._sockets.handle_bind,
            "listen": self._sockets.handle_listen,
            "connect": self._sockets.handle_connect,
            "setsid": self._handle_setsid,
            "setpgid": self._handle_setpgid,
        }

    def serve_calls(self, listener_fd: int, stop_fd: int) -> None:
        """Answer the calls on `listener_fd` until every process has ended, or `stop_fd` becomes readable."""
        with suppress(OSError):
            enable_synchronous_wakeup(listener_fd)
        poller = select.poll()
        for fd in (listener_fd, stop_fd):
            poller.register(fd, select.POLLIN)
        while poller.poll() == [(listener_fd, select.POLLIN)]:
            with suppress(OSError):  # the process was killed while it waited
                self._dispatch_call(Notification(listener_fd))
        self._sockets.close()
        for path in self._checker.shared_memory_paths:
            with suppress(OSError):
                os.unlink(path)

    def _dispatch_call(self, call: Notification) -> None:
        name, args = _LEGACY_CALLS[call.name](call.args) if call.name in _LEGACY_CALLS else (call.name, call.args)
        _answer_call(call, self._handlers[name], args)

    def _handle_setsid(self, call: Notification, *_: int) -> None:
        self._groups.add_group(call.get_process_id(), is_session_leader=True)
        raise ContinueSyscall

    def _handle_setpgid(self, call: Notification, pid: int, *_: int) -> None:
        if to_c_int(pid) >= 0:
            self._groups.add_group(to_c_int(pid) or call.get_process_id(), is_session_leader=False)
        raise ContinueSyscall


def _answer_call(call: Notification, handler: _Handler, args: list[int]) -> None:
    is_delegated = False
    try:
        result = handler(call, *args)
        if isinstance(result, BlockingOperation):
            call.duplicate_listener()
            threading.Thread(target=_complete_call, args=(call, result), name="nika-broker-call", daemon=True).start()
            is_delegated = True
        elif isinstance(result, NewDescriptor):
            call.send_descriptor(result)
        else:
            call.send_result(result or 0)
    except ContinueSyscall:
        call.send_continue()
    except OSError as error:
        call.send_result(error_number=error.errno or errno.EPERM)
    except ValueError:  # a truncated address, or a /proc file of a process that is exiting
        call.send_result(error_number=errno.EINVAL)
    finally:
        if not is_delegated:
            call.close()


def _complete_call(call: Notification, operation: BlockingOperation) -> None:
    with suppress(OSError):  # the process was killed while it waited
        _answer_call(call, lambda _: operation.perform(), [])
