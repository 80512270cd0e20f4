"""Measures the processes of one command against `fence.resources`.

The kernel's limits do not fit: a cgroup needs delegation, RLIMIT_NPROC counts all processes of the user, and RLIMIT_AS
applies to each process and counts the address space that Node.js and the JVM only reserve. So the monitor samples, and
a command can exceed a limit until the next sample.
"""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from nika.errors import NikaError
from nika.language.resource_limits import DEFAULT_MAX_PROCESSES, ResourceLimits, format_memory_size
from nika.security.sandbox.process_groups import ProcessGroups

_MIN_INTERVAL_SECONDS = 0.025 if sys.platform == "linux" else 0.25
_MAX_INTERVAL_SECONDS = 0.5
_INTERVAL_PER_SAMPLE_TIME = 100  # so that sampling takes about 1% of a core
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PRIVATE_MEMORY_FIELDS = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")


class ResourceMonitor:
    """Samples the processes of `groups` and their descendants, apart from the first `wrapper_count` of a backend."""

    def __init__(self, limits: ResourceLimits, groups: ProcessGroups, wrapper_count: int) -> None:
        self._max_bytes = limits.get_memory_bytes()
        self._max_processes = limits.processes or DEFAULT_MAX_PROCESSES
        self._groups = groups
        self._wrapper_count = wrapper_count
        self._next_sample_time = time.monotonic() + _MIN_INTERVAL_SECONDS

    def get_seconds_until_sample(self) -> float:
        """Return the delay after which `enforce_limits` takes its next sample."""
        return max(self._next_sample_time - time.monotonic(), 0)

    def enforce_limits(self) -> None:
        """Take a sample if one is due. Raises NIKA-EXEC-005 if it exceeds a limit; the caller ends the processes."""
        if self.get_seconds_until_sample():
            return
        start_time = time.thread_time()
        measure = _measure_with_proc if sys.platform == "linux" else measure_with_ps
        resident_bytes = dict(list(measure(self._groups).items())[self._wrapper_count :])
        if len(resident_bytes) > self._max_processes:
            raise _build_limit_error("processes", f"had {len(resident_bytes):,} processes", f"{self._max_processes:,}")
        if sum(resident_bytes.values()) > self._max_bytes:
            used_bytes = sum(_measure_private_bytes(pid, size) for pid, size in resident_bytes.items())
            if used_bytes > self._max_bytes:
                usage = f"used {format_memory_size(used_bytes)} of memory"
                raise _build_limit_error("memory", usage, format_memory_size(self._max_bytes))
        interval = (time.thread_time() - start_time) * _INTERVAL_PER_SAMPLE_TIME
        self._next_sample_time = time.monotonic() + min(max(interval, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)


def measure_with_ps(groups: ProcessGroups) -> dict[int, int]:
    """Return the resident bytes of each process of `groups` and each descendant, parents first, without /proc."""
    table = subprocess.run(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss="], capture_output=True).stdout
    children: defaultdict[int, list[int]] = defaultdict(list)
    resident_bytes = {}
    for line in table.splitlines():
        pid, parent_id, kibibytes = map(int, line.split())
        children[parent_id].append(pid)
        resident_bytes[pid] = kibibytes * 1024
    pids = _list_task_processes(resident_bytes, groups, children.__getitem__)
    return {pid: resident_bytes[pid] for pid in pids if resident_bytes[pid]}


def _measure_with_proc(groups: ProcessGroups) -> dict[int, int]:
    resident_bytes = {}
    for pid in _list_task_processes(map(int, filter(str.isdigit, os.listdir("/proc"))), groups, _read_children):
        with suppress(OSError):
            if page_count := int(_read_file(f"/proc/{pid}/statm").split()[1]):  # a zombie has none
                resident_bytes[pid] = page_count * _PAGE_BYTES
    return resident_bytes


def _list_task_processes(
    all_pids: Iterable[int], groups: ProcessGroups, get_children: Callable[[int], list[int]]
) -> list[int]:
    pids = []
    for pid in all_pids:
        with suppress(OSError):
            if groups.has_process(pid):
                pids.append(pid)
    visited = set(pids)
    for pid in pids:  # grows while it is iterated
        new_children = [child for child in get_children(pid) if child not in visited]
        visited.update(new_children)
        pids += new_children
    return pids


def _read_children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread_id in os.listdir(f"/proc/{pid}/task"):
            children += map(int, _read_file(f"/proc/{pid}/task/{thread_id}/children").split())
    return children


def _measure_private_bytes(pid: int, resident_bytes: int) -> int:
    """Return the memory of `pid` without mapped files, and with only its share of the pages that a fork shares."""
    try:
        lines = _read_file(f"/proc/{pid}/smaps_rollup").splitlines()
    except ProcessLookupError:
        return 0
    except OSError:
        return resident_bytes
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(_PRIVATE_MEMORY_FIELDS))


def _read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _build_limit_error(key: str, usage: str, limit: str) -> NikaError:
    return NikaError(
        "NIKA-EXEC-005",
        f"the command {usage} and its limit is {limit}, so it was stopped. "
        f"If it needs more, raise `fence.resources.{key}`, also in each enclosing fence that sets it.",
    )
