"""The process groups of one task, which must not outlive the task or the engine."""

import fcntl
import os
import signal
import sys
import threading
from contextlib import suppress


class ProcessGroups:
    """Tracks and signals process groups. Thread-safe.

    On Linux each group is the signal owner of a pipe that only the engine holds. When either end of that pipe closes,
    the kernel sends SIGKILL to the group. So the group dies with the engine, however the engine dies, and a reused
    process id is never signalled.
    """

    def __init__(self) -> None:
        self._pipes: dict[int, tuple[int, int]] = {}  # by group id
        self._session_ids: set[int] = set()
        self._lock = threading.Lock()

    def add_group(self, leader: int, *, is_session_leader: bool) -> None:
        """Track the group that the process `leader` leads, or is about to lead.

        With `is_session_leader`, it starts a session too. Otherwise a process outside the tracked sessions is ignored.
        """
        with self._lock:
            if is_session_leader:
                self._session_ids.add(leader)
            elif not self.has_process(leader):
                return
            for group_id in list(self._pipes):
                if not self._has_members(group_id) and not _try_signal(group_id, 0):
                    self._release_group(group_id)
            if leader not in self._pipes:
                self._pipes[leader] = os.pipe()
            if sys.platform == "linux":
                for pipe_fd in self._pipes[leader]:
                    with suppress(ProcessLookupError):
                        fcntl.fcntl(pipe_fd, fcntl.F_SETOWN, -leader)
                    fcntl.fcntl(pipe_fd, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(pipe_fd, fcntl.F_SETFL, os.O_ASYNC)

    def has_process(self, pid: int) -> bool:
        """Whether the process `pid` is in a tracked session. Raises ProcessLookupError if it does not exist."""
        return os.getsid(pid) in self._session_ids

    def send_signal(self, signal_number: int) -> bool:
        """Signal every group, and return whether any still had a process."""
        with self._lock:
            results = [_try_signal(-group_id, signal_number) for group_id in self._pipes if self._has_members(group_id)]
        return any(results)

    def has_running_process(self) -> bool:
        """Whether any group has a process that is not a zombie."""
        with self._lock:
            group_ids = {group_id for group_id in self._pipes if self._has_members(group_id)}
        return _has_live_process(group_ids)

    def close(self) -> None:
        """Kill every group, and stop tracking it."""
        self.send_signal(signal.SIGKILL)
        with self._lock:
            for group_id in list(self._pipes):
                self._release_group(group_id)

    def _has_members(self, group_id: int) -> bool:
        if sys.platform != "linux":
            return _try_signal(-group_id, 0)
        owner = fcntl.fcntl(self._pipes[group_id][0], fcntl.F_GETOWN_EX, bytes(8))
        return any(owner[4:])  # the id in `struct f_owner_ex` is 0 once the group is empty

    def _release_group(self, group_id: int) -> None:
        for pipe_fd in self._pipes.pop(group_id):
            os.close(pipe_fd)


def _has_live_process(group_ids: set[int]) -> bool:
    """Zombies do not count: in a container, an orphan may not be reaped for a long time."""
    if not group_ids or sys.platform != "linux":
        return any(_try_signal(-group_id, 0) for group_id in group_ids)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getpgid(int(pid)) in group_ids:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    if not file.read().rpartition(b") ")[2].startswith(b"Z"):
                        return True
    return False


def _try_signal(pid: int, signal_number: int) -> bool:
    try:
        os.kill(pid, signal_number)
    except ProcessLookupError, PermissionError:
        return False
    return True
